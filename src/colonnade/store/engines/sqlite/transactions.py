"""Transactions and snapshots on SQLite: which connection a thread uses, and what a failure becomes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from time import monotonic
from typing import Any

import apsw

from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit
from colonnade.store.engines.sqlite import failures, file, locks, revision, staging
from colonnade.store.engines.sqlite.buffer import Buffer
from colonnade.store.engines.sqlite.pool import FilePool, MemoryPool, PooledConnection

STEP_S = 0.02
"""How long a step of long work goes on before it commits."""
BUFFER_BYTES = 4 * 2**20
LAST_STEP_BYTES = 2**19
"""Less than this is written with the commit, so small work is never staged."""


class _ThreadState(threading.local):
    """The calling thread's open transaction or snapshot."""

    link: PooledConnection | None = None
    writing = False
    commit: Commit | None = None
    has_trash = False
    buffer: Buffer | None = None
    """Of a long transaction, until its last step."""
    last_step: ExitStack
    is_spoiled = False


class Transactions:
    """Runs SQL on the connection of the calling thread's transaction or snapshot, else on any idle one."""

    def __init__(self, pool: MemoryPool | FilePool) -> None:
        self.pool = pool
        self.thread = _ThreadState()
        self._guard = pool.guard

    def query(self, sql: str, parameters: Sequence[Any] = (), *, scalar: bool = False) -> Any:
        """The rows of a statement or, with `scalar`, its one value, which is `None` if there is no row."""
        held = self.thread.link
        try:
            link = held or self.pool.borrow()
            try:
                cursor = link.cursor.execute(sql, parameters)
                found = cursor.get if scalar else cursor.fetchall()
                # After the read, so that a change during it is seen. A transaction checks as it commits.
                if (guard := self._guard) and monotonic() > guard.trusted_until_s and not self.thread.writing:
                    guard.check()
                return found
            finally:
                if held is None:
                    self.pool.give_back(link)
        except failures.FAILURES as error:
            raise self.explained(error) from error

    def write(self, sql: str, parameters: Sequence[Any]) -> Any:
        """Run one statement that writes. That is atomic, so inside a transaction it needs no savepoint."""
        if self.thread.writing:
            self.stop_buffering()
            self._require_open()
            return self.query(sql, parameters)
        with self.transaction():
            return self.query(sql, parameters)

    @contextmanager
    def connection(self) -> Iterator[apsw.Connection]:
        """This thread's connection, for the length of the block."""
        try:
            with self._link() as link:
                yield link.connection
                if not self.thread.writing:
                    self.check_file()
        except failures.FAILURES as error:
            raise self.explained(error) from error

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self.thread.link is not None:
            yield
            return
        with self._link():
            try:
                seen = self.query(f"BEGIN; {revision.CURRENT_SQL}", scalar=True)
                yield
                if self._guard is not None:
                    self._guard.check_snapshot(revision.Revision.find(str(seen).encode()))
            finally:
                self._roll_back("ROLLBACK")

    @contextmanager
    def transaction(self, tables: Sequence[str] = ()) -> Iterator[None]:
        """One of SQLite's transactions, or a savepoint. Inside a long transaction, it ends the buffering."""
        thread = self.thread
        if thread.writing:
            self.stop_buffering()
            self._require_open()
            with self._all_or_none("SAVEPOINT inner", "ROLLBACK TO inner; RELEASE inner"):
                yield
                self._require_open()
                self.query("RELEASE inner")
            return
        with self.writer() as link:
            try:
                self._lock(link, tables, alone=False)
                with self._committing(link, always=False):
                    yield
            finally:
                link.unlock()
                link.end_turn()
            if thread.has_trash:
                self._try_to_tidy()

    @contextmanager
    def long_transaction(self, tables: Sequence[str], shared: int) -> Iterator[None]:
        """Hold the tables throughout, and the file only for short steps and for the commit."""
        thread = self.thread
        with self.writer() as link, ExitStack() as cleanup:
            cleanup.callback(self._try_to_tidy)
            cleanup.callback(link.unlock)
            self._lock_alone(tables)
            with ExitStack() as thread.last_step:
                thread.buffer, thread.is_spoiled = Buffer(self.query, list(tables), shared), False
                try:
                    yield
                    self.stop_buffering()
                    if thread.is_spoiled:
                        raise self._undone()
                finally:
                    thread.buffer = None

    @contextmanager
    def buffering(self, tables: Sequence[str] = ()) -> Iterator[None]:
        """A block inside a long transaction. It cannot be undone alone, so its failure undoes the whole."""
        try:
            buffer = self.thread.buffer
            if buffer and buffer.locks and (more := [name for name in tables if name not in buffer.locks]):
                self._lock_alone(more)
                buffer.locks += more
            yield
        except BaseException:
            self.thread.is_spoiled = True
            raise

    def count_buffered(self, buffer: Buffer, size_bytes: int) -> None:
        buffer.size_bytes += size_bytes
        if buffer.size_bytes >= BUFFER_BYTES:
            self.spill(buffer)

    def spill(self, buffer: Buffer) -> None:
        self.thread.has_trash = True
        # With triggers, SQLite journals each statement, which on disk would double what is written.
        self.query("PRAGMA temp_store = MEMORY")
        try:
            self.in_steps(buffer.spilling())
        finally:
            self.query("PRAGMA temp_store = DEFAULT")

    def stop_buffering(self) -> None:
        """Begin a long transaction's last step, which holds the file until the commit."""
        if (buffer := self.thread.buffer) is not None:
            with self.buffering():
                if buffer.size_bytes >= LAST_STEP_BYTES:
                    self.spill(buffer)
                self.thread.buffer = None
                self.thread.last_step.enter_context(self._step(always=False))
                buffer.finish()

    def in_steps(self, work: Iterator[None]) -> None:
        """Run a generator in short transactions, between which other writers have their turns."""
        is_done = False
        while not is_done:
            with self.buffering(), self._step(always=True):
                until_s = monotonic() + STEP_S
                is_done = all(monotonic() < until_s for _ in work)

    def tidy(self) -> None:
        """Clear what finished, failed or killed work has left. Call it with no table locked."""
        for tables in staging.staged(self.query).values():
            self._undo(tables, wait=False)
        if staging.first_trash(self.query):
            self.in_steps(staging.clearing(self.query))
            self.in_steps(staging.shrinking(self.query))
        self.thread.has_trash = False

    @contextmanager
    def writer(self) -> Iterator[PooledConnection]:
        if self.thread.link is not None:
            raise refusals.write_in_snapshot()
        with self._link() as link, self.pool.writer(link):
            self.thread.writing = True
            try:
                yield link
            finally:
                self.thread.writing, self.thread.commit = False, None

    @contextmanager
    def turn(self) -> Iterator[PooledConnection]:
        link = self._own_link()
        try:
            link.take_turn()
            yield link
        finally:
            link.end_turn()

    def upkeep(self, *, wait: bool) -> AbstractContextManager[bool]:
        turnstile = self._own_link().turnstile
        return nullcontext(True) if turnstile is None else locks.upkeep(turnstile, wait=wait)

    def _own_link(self) -> PooledConnection:
        assert self.thread.link is not None
        return self.thread.link

    def _lock(self, link: PooledConnection, tables: Sequence[str], *, alone: bool) -> None:
        """Take a turn, with the tables locked and nothing of theirs staged.

        The turn is first, or small writers in its queue would keep a table from long work for ever.
        """
        while True:
            link.take_turn()
            if not link.lock(tables, alone=alone, wait=False):
                link.end_turn()
                link.lock(tables, alone=alone, wait=True)
                link.take_turn()
            for theirs in staging.staged(self.query).values():
                if not (tables and theirs and set(tables).isdisjoint(theirs)):
                    break
            else:
                return
            link.unlock(tables)
            link.end_turn()
            self._undo(theirs, wait=True)

    def _lock_alone(self, tables: Sequence[str]) -> None:
        link = self._own_link()
        try:
            self._lock(link, tables, alone=True)
        finally:
            link.end_turn()

    def _undo(self, tables: Sequence[str], *, wait: bool) -> None:
        link = self._own_link()
        try:
            if link.lock(tables, alone=True, wait=wait):
                self.in_steps(staging.undoing(self.query, tables))
                self.thread.has_trash = True
        finally:
            link.unlock(tables)

    def _try_to_tidy(self) -> None:
        """The write's own outcome stands. What is left harms no reader, and later work clears it."""
        with suppress(ColonnadeError), self.upkeep(wait=False) as is_alone:
            # A small write must not stay to help with another's large table.
            if is_alone or self.thread.has_trash:
                self.tidy()

    @contextmanager
    def _step(self, *, always: bool) -> Iterator[None]:
        with self.turn() as link, self._committing(link, always=always):
            yield

    @contextmanager
    def _committing(self, link: PooledConnection, *, always: bool) -> Iterator[None]:
        """`always` counts the commit even if no row changes, as when only tables or pages move."""
        changes = -1 if always else link.connection.total_changes()
        with self._all_or_none("BEGIN IMMEDIATE", "ROLLBACK"):
            yield
            self._require_open()
            self._commit(link.connection, changes)

    def _commit(self, connection: apsw.Connection, changes_before: int) -> None:
        """Commit with a new revision. The file is checked first, since a commit may checkpoint, and after."""
        self.check_file()
        guard = self._guard
        try:
            if guard is None or connection.total_changes() == changes_before:
                connection.execute("COMMIT")
                return
            (revision.advance if guard.has_epoch else revision.begin_epoch)(connection)
            connection.execute("COMMIT")
        except failures.FAILURES as error:
            raise self.explained(error) from error
        guard.check()
        if not guard.has_epoch:
            guard.has_epoch = True
            # The file now differs from every copy that was made of it while it was closed.
            with suppress(*failures.FAILURES):
                file.try_to_empty_log(connection)
            guard.check()

    def check_file(self) -> None:
        """Raise if the file has been removed or replaced."""
        if self._guard is not None:
            self._guard.check()

    def explained(self, error: Exception) -> ColonnadeError:
        if isinstance(error, apsw.SQLError) and "no such table: family_" in str(error):
            return refusals.dropped()
        if isinstance(error, apsw.ConnectionClosedError | apsw.CursorClosedError):
            return refusals.closed(self.pool.where)
        self.check_file()
        return failures.explained(error, self.pool.where)

    @contextmanager
    def _all_or_none(self, begin: str, roll_back: str) -> Iterator[None]:
        stamped = self.thread.commit
        self.query(begin)
        try:
            yield
        except BaseException:
            self.thread.commit = stamped
            self._roll_back(roll_back)
            raise

    def _is_open(self) -> bool:
        return self.thread.link is not None and self.thread.link.connection.in_transaction

    def _require_open(self) -> None:
        # SQLite rolls back by itself on a full disk. Writes after that would each commit alone.
        if not self._is_open():
            raise self._undone()

    def _undone(self) -> PersistenceError:
        return PersistenceError(f"a failed write to {self.pool.where} undid this transaction; run it again")

    def _roll_back(self, sql: str) -> None:
        if self._is_open():
            self.query(sql)

    @contextmanager
    def _link(self) -> Iterator[PooledConnection]:
        if self.thread.link is not None:
            yield self.thread.link
            return
        try:
            link = self.pool.borrow()
        except failures.FAILURES as error:
            raise self.explained(error) from error
        self.thread.link, link.holder = link, threading.get_ident()
        try:
            yield link
        finally:
            self.thread.link = link.holder = None
            self.pool.give_back(link)
