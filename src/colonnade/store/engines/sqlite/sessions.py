"""Transactions and snapshots on SQLite: which connection a thread uses, and what a failure becomes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import apsw

from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit
from colonnade.store.engines.sqlite import file
from colonnade.store.engines.sqlite.pool import FilePool, Link, MemoryPool


class _Thread(threading.local):
    link: Link | None = None
    writing = False
    commit: Commit | None = None


class Sessions:
    """Runs SQL on the connection of the calling thread's transaction or snapshot, else on any idle one."""

    def __init__(self, pool: MemoryPool | FilePool) -> None:
        self.pool = pool
        self.thread = _Thread()

    def query(self, sql: str, parameters: tuple[Any, ...] = ()) -> list[Any]:
        held = self.thread.link
        try:
            link = held or self.pool.borrow()
            try:
                return link.cursor.execute(sql, parameters).fetchall()
            finally:
                if held is None:
                    self.pool.give_back(link)
        except file.FAILURES as error:
            raise self.explained(error) from error

    @contextmanager
    def connection(self) -> Iterator[apsw.Connection]:
        """This thread's connection, for the length of the block."""
        try:
            with self._link() as link:
                yield link.connection
        except file.FAILURES as error:
            raise self.explained(error) from error

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self.thread.link is not None:
            yield
            return
        with self._link():
            try:
                self.query("BEGIN; SELECT count(*) FROM last_commit")
                yield
            finally:
                self._roll_back("ROLLBACK")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self.thread.writing:
            self._require_open()
            yield from self._all_or_none(
                "SAVEPOINT inner", "RELEASE inner", "ROLLBACK TO inner; RELEASE inner"
            )
            return
        with self.only_writer():
            self.thread.writing = True
            try:
                yield from self._all_or_none("BEGIN IMMEDIATE", "COMMIT", "ROLLBACK")
            finally:
                self.thread.writing, self.thread.commit = False, None

    @contextmanager
    def only_writer(self) -> Iterator[None]:
        if self.thread.link is not None:
            raise refusals.write_in_snapshot()
        with self._link() as link, self.pool.writers_turn(link):
            yield

    def explained(self, error: Exception) -> ColonnadeError:
        if isinstance(error, apsw.SQLError) and "no such table: family_" in str(error):
            return refusals.dropped()
        if isinstance(error, apsw.ConnectionClosedError | apsw.CursorClosedError):
            return refusals.closed(self.pool.where)
        return file.explained(error, self.pool.where)

    def _all_or_none(self, begin: str, commit: str, roll_back: str) -> Iterator[None]:
        stamped = self.thread.commit
        self.query(begin)
        try:
            yield
            self._require_open()
            self.query(commit)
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
    def _link(self) -> Iterator[Link]:
        if self.thread.link is not None:
            yield self.thread.link
            return
        try:
            link = self.pool.borrow()
        except file.FAILURES as error:
            raise self.explained(error) from error
        self.thread.link, link.holder = link, threading.get_ident()
        try:
            yield link
        finally:
            self.thread.link = link.holder = None
            self.pool.give_back(link)
