"""Transactions and snapshots on SQLite: which connection a thread uses, and what a failure becomes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import apsw

from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit
from colonnade.store.engines.sqlite import failures, file, revision
from colonnade.store.engines.sqlite.pool import FilePool, MemoryPool, PooledConnection


class _ThreadState(threading.local):
    """The calling thread's open transaction or snapshot."""

    link: PooledConnection | None = None
    writing = False
    commit: Commit | None = None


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
    def transaction(self) -> Iterator[None]:
        if self.thread.writing:
            self._require_open()
            yield from self._all_or_none(
                "SAVEPOINT inner", lambda: self.query("RELEASE inner"), "ROLLBACK TO inner; RELEASE inner"
            )
            return
        with self.only_writer() as connection:
            changes = connection.total_changes()
            self.thread.writing = True
            try:
                yield from self._all_or_none(
                    "BEGIN IMMEDIATE", lambda: self._commit(connection, changes), "ROLLBACK"
                )
            finally:
                self.thread.writing, self.thread.commit = False, None

    @contextmanager
    def only_writer(self) -> Iterator[apsw.Connection]:
        if self.thread.link is not None:
            raise refusals.write_in_snapshot()
        with self._link() as link, self.pool.writers_turn(link):
            yield link.connection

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

    def _all_or_none(self, begin: str, commit: Callable[[], object], roll_back: str) -> Iterator[None]:
        stamped = self.thread.commit
        self.query(begin)
        try:
            yield
            self._require_open()
            commit()
        except BaseException:
            self.thread.commit = stamped
            self._roll_back(roll_back)
            raise

    def _is_open(self) -> bool:
        return self.thread.link is not None and self.thread.link.connection.in_transaction

    def _require_open(self) -> None:
        # SQLite rolls back by itself on a full disk. Writes after that would each commit alone.
        if not self._is_open():
            raise PersistenceError(
                f"a failed write to {self.pool.where} undid this transaction; run it again"
            )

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
