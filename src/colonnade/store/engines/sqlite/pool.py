"""SQLite connections, lent to one thread at a time, and closed before a fork can copy them."""

import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NoReturn, cast

import apsw

from colonnade.errors import PersistenceError
from colonnade.store.engines import refusals
from colonnade.store.engines.sqlite import file, locks
from colonnade.store.engines.sqlite.guard import Guard

FORK_WAIT_S = 10.0


class PooledConnection:
    """A connection, with its place in the queue of writers."""

    def __init__(self, connection: apsw.Connection, guard: Guard | None = None) -> None:
        self.connection = connection
        self._guard = guard
        self.cursor = connection.cursor()
        self.turnstile: int | None = None
        self.holder: int | None = None
        """The thread whose transaction or snapshot this is."""

    def take_turn(self) -> None:
        """Take the write lock, queueing in the kernel. SQLite alone would poll, and could starve a writer."""
        if self.turnstile is not None:
            locks.queue_for_turn(self.turnstile)

    def end_turn(self) -> None:
        if self.turnstile is not None:
            locks.end_turn(self.turnstile)

    def lock(self, tables: Sequence[str], *, alone: bool, wait: bool) -> bool:
        return self.turnstile is None or locks.lock_tables(self.turnstile, tables, alone=alone, wait=wait)

    def unlock(self, tables: Sequence[str] = ()) -> None:
        if self.turnstile is not None:
            locks.unlock_tables(self.turnstile, tables)

    def close(self) -> None:
        if self._guard is None:
            self.connection.close(force=True)
        else:
            self._guard.disconnect(self.connection)
        self._leave_queue()

    def abandon(self, where: Path) -> None:
        """Leak the connection in a forked child, where closing it would undo the parent's transaction."""
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.cursor))
        self.connection = self.cursor = cast(Any, _Inherited(where))
        self._guard = None
        self._leave_queue()

    def _leave_queue(self) -> None:
        if self.turnstile is not None:
            os.close(self.turnstile)
            self.turnstile = None

    __del__ = _leave_queue


class _Inherited:
    """What a child has in place of a connection that was in use at the fork."""

    in_transaction = False

    def __init__(self, where: Path) -> None:
        self._where = where

    def close(self, *, force: bool) -> None:
        pass

    def __getattr__(self, _name: str) -> NoReturn:
        raise _forked(self._where)


class MemoryPool:
    """The one connection to a database in memory, at which threads take turns. A child gets a copy."""

    where = "the keyspace in memory"
    guard = None

    def __init__(self) -> None:
        self._link = PooledConnection(file.connect_to_memory())
        self._turn = threading.RLock()
        self._closed = False
        self._paused = False
        _watch_for_forks(self)

    def borrow(self) -> PooledConnection:
        if self._closed:
            raise refusals.closed(self.where)
        self._turn.acquire()
        return self._link

    def give_back(self, link: PooledConnection) -> None:
        self._turn.release()

    def writer(self, link: PooledConnection) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with self._turn:
                self._link.close()

    def pause(self) -> None:
        self._paused = self._turn.acquire(timeout=FORK_WAIT_S)

    def resume(self, *, in_child: bool) -> None:
        if self._paused:
            self._turn.release()
        elif in_child:
            self._closed = True


class FilePool:
    """Connections to a file: one for each thread at work, so that a reader never waits."""

    def __init__(self, path: Path, *, checksums: bool) -> None:
        if path in _inherited:
            raise _forked(path)
        self.where = self._path = path
        self.guard = Guard.of(path)
        self._checksums = checksums
        self._deadlock_check = refusals.DeadlockCheck(path, path)
        self._links: list[PooledConnection] = []
        self._idle: list[PooledConnection] = []
        # Emptying this alone sends every borrower to `_connect`, where a pause can hold them up.
        self._lendable = self._idle
        self._connecting = threading.Lock()
        self._closed = False
        weakref.finalize(self, _close_idle, self._idle, self._links)
        _watch_for_forks(self)

    def borrow(self) -> PooledConnection:
        try:
            return self._lendable.pop()
        except IndexError:
            return self._connect()

    def give_back(self, link: PooledConnection) -> None:
        self._idle.append(link)
        if self._closed:
            self._close_idle()

    def writer(self, link: PooledConnection) -> AbstractContextManager[None]:
        """Make a connection ready to take locks."""
        if link.turnstile is None:
            link.turnstile = _open_turnstile(link.connection)
        return self._deadlock_check

    def close(self) -> None:
        """A connection that another thread is using closes when it comes back."""
        self._closed = True
        self._lendable = []
        self._close_idle()

    def pause(self) -> None:
        self._connecting.acquire()
        self._lendable = []
        deadline_s = time.monotonic() + FORK_WAIT_S
        self._close_idle()
        while (
            any(link.holder != threading.get_ident() for link in self._links)
            and time.monotonic() < deadline_s
        ):
            time.sleep(0.001)
            self._close_idle()

    def resume(self, *, in_child: bool) -> None:
        if in_child:
            for link in self._links:
                link.abandon(self._path)
                _inherited.add(self._path)
        if not self._closed:
            self._lendable = self._idle
        self._connecting.release()

    def _connect(self) -> PooledConnection:
        with self._connecting:
            if self._closed:
                raise refusals.closed(self.where)
            if self._path in _inherited:
                raise _forked(self._path)
            link = PooledConnection(self.guard.connect(checksums=self._checksums), self.guard)
            self._links.append(link)
            return link

    def _close_idle(self) -> None:
        _close_idle(self._idle, self._links)


def _close_idle(idle: list[PooledConnection], links: list[PooledConnection]) -> None:
    while True:
        try:
            link = idle.pop()
        except IndexError:
            return
        link.close()
        links.remove(link)


def _forked(where: Path) -> PersistenceError:
    return PersistenceError(
        f"this process was forked during a transaction or snapshot on {where}, "
        "so it cannot lock the file; fork outside them, or start processes with spawn"
    )


_pools: weakref.WeakSet[MemoryPool | FilePool] = weakref.WeakSet()
_pools_lock = threading.Lock()
_paused: list[MemoryPool | FilePool] = []
_inherited: set[Path] = set()
_watching = False


def _watch_for_forks(pool: MemoryPool | FilePool) -> None:
    """A child inherits SQLite's record of its locks but not the locks, so no connection may cross a fork."""
    global _watching
    with _pools_lock:
        if not _watching and hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=_pause_all,
                after_in_parent=lambda: _resume_all(in_child=False),
                after_in_child=lambda: _resume_all(in_child=True),
            )
            _watching = True
        _pools.add(pool)


def _pause_all() -> None:
    _pools_lock.acquire()
    for pool in list(_pools):
        _paused.append(pool)
        pool.pause()


def _resume_all(*, in_child: bool) -> None:
    while _paused:
        _paused.pop().resume(in_child=in_child)
    _pools_lock.release()


def _open_turnstile(connection: apsw.Connection) -> int:
    """A descriptor for writers to queue on. Of the store's three files, SQLite locks all but the log."""
    try:
        return os.open(connection.filename_wal, os.O_RDWR)
    except OSError as error:
        raise PersistenceError(f"cannot open {connection.filename_wal}: {error.strerror}") from error
