"""Connections to PostgreSQL: one for each thread at work, replaced when they break.

`psycopg_pool` connects in the background, so it would report a wrong password or a server that is down only
as a timeout, and after the whole wait.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout
from psycopg.pq import TransactionStatus

from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit
from colonnade.store.engines.postgres.session import Rows, Session, Statement
from colonnade.store.engines.url import ServerUrl, redacted

MAX_QUEUED_BYTES = 2**20

# A server that vanishes is noticed within half a minute. The location's own options win.
_CONNECTION_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "colonnade",
}

_savepoints = count()


@dataclass
class OpenTransaction:
    """An open transaction. It takes a session for its first round trip, and owns that until it ends."""

    writes: bool
    queued: list[Statement]
    """What goes to the server ahead of the next statement whose answer is needed."""
    queued_bytes: int = 0
    pid: int = field(default_factory=os.getpid)
    session: Session | None = None
    commit: Commit | None = None
    depth: int = 0


class _Current(threading.local):
    """The calling thread's open transaction."""

    transaction: OpenTransaction | None = None


class ConnectionPool:
    """Runs each query in the calling thread's open transaction, else on any idle connection."""

    def __init__(self, url: ServerUrl) -> None:
        self._shown = url.shown
        self._options = _CONNECTION_DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
        self._idle: list[Session] = []
        self._current = _Current()
        self._closer = weakref.finalize(self, _close_all, self._idle)
        self._watch: threading.Thread | None = None
        """Waits for a server that has stopped answering, so that no caller has to."""

    @property
    def transaction(self) -> OpenTransaction | None:
        current = self._current.transaction
        return current if current and current.pid == os.getpid() else None

    @property
    def is_writing(self) -> bool:
        return self.transaction is not None and self.transaction.writes

    def fetch(self, query: str, values: Sequence[Any] = (), *, alone: bool = False) -> Rows:
        """A query's rows. `alone` is for one that PostgreSQL runs in no transaction, even an implied one."""
        try:
            if current := self.transaction:
                return self._send(current, (query, values))
            current = OpenTransaction(False, [])
            try:
                return self._start(current, [(query, values)], settings_at=None if alone else 0)
            finally:
                self._give_back(current.session)
        except psycopg.Error as error:
            raise self._failure(error) from error

    def queue(self, query: str, values: Sequence[Any] = ()) -> None:
        """Run a statement with the open transaction's next round trip, which is where a failure shows."""
        current = self.transaction
        assert current is not None
        current.queued_bytes += len(query) + sum(len(each) for each in values if type(each) is bytes)
        if current.queued_bytes > MAX_QUEUED_BYTES:
            self.fetch(query, values)
        else:
            current.queued.append((query, values))

    def copy(self, statement: str, data: bytes) -> None:
        """Copy rows in the open transaction, after a `fetch`. A failure may show only at the next one."""
        current = self.transaction
        assert current and current.session and not current.queued
        with self._explaining():
            current.session.start_copy(statement, data)

    @contextmanager
    def begin(self, statements: list[Statement], *, writes: bool, lazily: bool = False) -> Iterator[None]:
        """Give this thread the transaction that `statements` open, and commit it if the block succeeds."""
        current = self._current.transaction = OpenTransaction(writes, statements)
        try:
            if not lazily:
                with self._explaining():
                    self._send(current)
            yield
            if writes and self.transaction is current:
                self.commit()
        finally:
            self._current.transaction = None
            if current.pid == os.getpid():
                self._give_back(current.session)

    def commit(self, *last: Statement) -> Rows:
        """End the open transaction in one round trip, and return the rows of its `last` statement."""
        current = self.transaction
        assert current is not None
        with self._explaining():
            if current.session is None:
                # Only what holds no COMMIT may be sent again on another connection.
                self._send(current)
            assert current.session is not None
            # PostgreSQL answers the COMMIT of a failed transaction with a rollback, and no error.
            if current.session.status in (TransactionStatus.INERROR, TransactionStatus.UNKNOWN):
                raise PersistenceError(
                    f"{self._shown}: a step of the transaction failed, so nothing was written"
                )
        try:
            rows = self._send(current, *last, ("COMMIT", ()))
        except psycopg.Error as error:
            failure = self._failure(error)
            if current.session.is_lost:
                failure = PersistenceError(
                    f"{self._shown}: a commit got no answer, so it is there whole or not at all;"
                    " repeat the write"
                )
            raise failure from error
        self._current.transaction = None
        return rows

    @contextmanager
    def savepoint(self, current: OpenTransaction) -> Iterator[None]:
        """A nested transaction, whose failure undoes only its own writes."""
        # If an earlier write fails on the way, this savepoint is never made, and no other may stand in.
        name, stamped = f"nested{next(_savepoints)}", current.commit
        current.queued.append(made := (f"SAVEPOINT {name}", ()))
        current.depth += 1
        try:
            yield
            current.queued.append((f"RELEASE {name}", ()))
        except BaseException:
            current.commit = stamped
            if made in current.queued:
                del current.queued[current.queued.index(made) :]
            else:
                current.queued = []
                # If this fails, so has the transaction, and the first error says why.
                with suppress(psycopg.Error):
                    self._send(current, (f"ROLLBACK TO {name}", ()), (f"RELEASE {name}", ()))
            raise
        finally:
            current.depth -= 1

    def close(self) -> None:
        self._closer()

    def _send(self, current: OpenTransaction, *statements: Statement) -> Rows:
        sent = [*current.queued, *statements]
        try:
            return current.session.run(sent) if current.session else self._start(current, sent, settings_at=1)
        finally:
            # With no connection yet, nothing was sent, and BEGIN must stay first in line.
            if current.session:
                current.queued, current.queued_bytes = [], 0

    def _start(self, current: OpenTransaction, sent: list[Statement], *, settings_at: int | None) -> Rows:
        """Make a first round trip. An idle connection may have outlived its server, and is passed over."""
        while True:
            idle = self._take_idle()
            session = current.session = idle or self._connect()
            settings, at = ([], 0) if settings_at is None else (session.settings, settings_at)
            try:
                return session.run([*sent[:at], *settings, *sent[at:]])
            except psycopg.Error as error:
                if not (idle and session.is_lost) or isinstance(error, ConnectionTimeout):
                    raise

    def _take_idle(self) -> Session | None:
        with suppress(IndexError):
            while (session := self._idle.pop()).pid != os.getpid():
                session.close()
            return session
        return None

    def _connect(self) -> Session:
        if not self._closer.alive:
            raise refusals.closed(self._shown)
        if self._watch and self._watch.is_alive():
            raise ConnectionTimeout
        return Session(self._options)

    def _give_back(self, session: Session | None) -> None:
        if session is None:
            return
        if session.status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):
                session.run([("ROLLBACK", ())])
        if session.status == TransactionStatus.IDLE and self._closer.alive:
            self._idle.append(session)
        else:
            session.close()

    def _await_answer(self) -> None:
        with suppress(psycopg.Error):
            while self._closer.alive:
                with suppress(ConnectionTimeout):
                    Session(self._options, is_probe=True).close()
                    return

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: psycopg.Error) -> ColonnadeError:
        if isinstance(error, psycopg.errors.DivisionByZero):
            return refusals.dropped()  # See `Statements.write`.
        if isinstance(error, ConnectionTimeout):
            if not (self._watch and self._watch.is_alive()):
                watch = threading.Thread(target=self._await_answer, name="colonnade-watch", daemon=True)
                watch.start()
                self._watch = watch
                _close_all(self._idle)
            return PersistenceError(
                f"{self._shown}: the server did not answer within connect_timeout; check that it is running"
            )
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return PersistenceError(
                f"{self._shown}: another writer held the store or the table for longer than lock_timeout;"
                " nothing was written, so try again"
            )
        # Only the first line: the details can quote stored values.
        cause = " ".join(str(error).partition("\n")[0].split())
        if "no password supplied" in cause:
            cause += "; set PGPASSWORD or ~/.pgpass on this machine (a join sends its workers no password)"
        return PersistenceError(f"{self._shown}: {cause}")


def _parse(url: ServerUrl) -> dict[str, Any]:
    """libpq's complaint may quote the password, so it is asked about the address without one first."""
    try:
        conninfo_to_dict(redacted(url.for_driver))
    except (psycopg.Error, UnicodeError) as error:
        raise UsageError(f"{url.shown} is not a PostgreSQL address: {str(error).strip()}") from None
    with suppress(psycopg.Error, UnicodeError):
        return conninfo_to_dict(url.for_driver)
    raise UsageError(f"{url.shown}: percent-encode the password: write % as %25 and a space as %20")


def _close_all(sessions: list[Session]) -> None:
    with suppress(IndexError):
        while True:
            sessions.pop().close()
