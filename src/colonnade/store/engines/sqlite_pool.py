"""SQLite connections, lent to one thread at a time, and closed before a fork can copy them."""

import os
import queue
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import sqlite_file

FORK_WAIT_S = 10.0


class Link:
    """A connection, with its place in the queue of writers."""

    __slots__ = ("connection", "cursor", "turnstile", "__weakref__")

    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection
        self.cursor = connection.cursor()
        self.turnstile: int | None = None

    def close(self) -> None:
        self.connection.close(force=True)
        self.leave_queue()

    def leave_queue(self) -> None:
        if self.turnstile is not None:
            os.close(self.turnstile)
            self.turnstile = None

    __del__ = leave_queue


class MemoryPool:
    """A database in memory has one connection, so threads take turns."""

    where = "the keyspace in memory"

    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[Link] = queue.SimpleQueue()
        self._idle.put(Link(sqlite_file.connect_to_memory()))
        self._closed = False
        self._paused: Link | None = None
        self.give_back = self._idle.put
        _watch_for_forks(self)

    def borrow(self) -> Link:
        if self._closed:
            raise _closed(self.where)
        return self._idle.get()

    @contextmanager
    def writers_turn(self, link: Link) -> Iterator[None]:
        yield

    def close(self) -> None:
        self._closed = True
        link = self._idle.get()
        link.close()
        self._idle.put(link)

    def pause(self) -> None:
        try:
            self._paused = self._idle.get(timeout=FORK_WAIT_S)
        except queue.Empty:
            self._paused = None

    def resume(self, *, in_child: bool) -> None:
        if in_child:
            self._idle = queue.SimpleQueue()
            self.give_back = self._idle.put
            self._closed |= self._paused is None
        if self._paused is not None:
            self._idle.put(self._paused)


class FilePool:
    """As many connections as there are threads at work, so that a reader never waits."""

    def __init__(self, path: Path) -> None:
        self.where = self._path = path
        self._links: list[Link] = []
        self._idle: list[Link] = []
        # Emptying this alone sends every borrower to `_connect`, where a pause can hold them up.
        self._lendable = self._idle
        self._connecting = threading.Lock()
        self._closed = False
        _watch_for_forks(self)

    def borrow(self) -> Link:
        try:
            return self._lendable.pop()
        except IndexError:
            return self._connect()

    def give_back(self, link: Link) -> None:
        self._idle.append(link)
        if self._closed:
            self._close_idle()

    @contextmanager
    def writers_turn(self, link: Link) -> Iterator[None]:
        """Queue in the kernel. SQLite alone would poll, and could starve a writer or time it out."""
        if _writers.get(self._path) == threading.get_ident():
            raise UsageError(
                f"this thread is in a transaction on {self.where} through another object, "
                "so this write would wait for ever; use the same object, or end that transaction"
            )
        if link.turnstile is None:
            # The log is the one file of the three that SQLite does not lock itself.
            link.turnstile = os.open(link.connection.filename_wal, os.O_RDONLY)
        try:
            sqlite_file.take_turn(link.turnstile)
            _writers[self._path] = threading.get_ident()
            try:
                yield
            finally:
                _writers.pop(self._path, None)
        finally:
            sqlite_file.end_turn(link.turnstile)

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
        while self._links and time.monotonic() < deadline_s:
            time.sleep(0.001)
            self._close_idle()

    def resume(self, *, in_child: bool) -> None:
        if in_child and self._links:
            self._abandon_links()
        if not self._closed:
            self._lendable = self._idle
        self._connecting.release()

    def _connect(self) -> Link:
        with self._connecting:
            if self._closed:
                raise _closed(self.where)
            if self._path in _inherited:
                raise PersistenceError(
                    f"this process was forked during a transaction or snapshot on {self.where}, "
                    "so it cannot lock the file; fork outside them, or start processes with spawn"
                )
            link = Link(sqlite_file.connect(self._path))
            self._links.append(link)
            return link

    def _close_idle(self) -> None:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return
            link.close()
            self._links.remove(link)

    def _abandon_links(self) -> None:
        """Closing the parent's connection would roll back its transaction in the memory that we share."""
        import ctypes

        _inherited.add(self._path)
        for link in self._links:
            link.leave_queue()
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(link))
        self._links.clear()
        self._idle.clear()


def _closed(where: object) -> UsageError:
    return UsageError(f"{where} is closed; open it again")


_pools: weakref.WeakSet[MemoryPool | FilePool] = weakref.WeakSet()
_pools_lock = threading.Lock()
_paused: list[MemoryPool | FilePool] = []
_writers: dict[Path, int] = {}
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
    if in_child:
        _writers.clear()
    while _paused:
        _paused.pop().resume(in_child=in_child)
    _pools_lock.release()
