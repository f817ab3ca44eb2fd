"""Connections to PostgreSQL: one for each thread at work, replaced when they break.

`psycopg_pool` connects in the background, so it would report a wrong password or a server that is down only
as a timeout, and after the whole wait.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit
from colonnade.store.engines.postgres.binary import ByteaArray, ByteaArrayDumper
from colonnade.store.engines.url import ServerUrl, redacted

Rows = list[Any]

# A server that vanishes is noticed within half a minute. The location's own options win.
_CONNECTION_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "colonnade",
}

# The keepalives free the write lock of a client that vanishes. Every query here is a walk of a primary
# key, and a plan that is cached while a table is small must still be one when it has grown.
_SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '30s';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET plan_cache_mode = force_generic_plan;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config('lock_timeout', '10min', false) WHERE current_setting('lock_timeout') = '0'
"""

# Closing a connection that came through a fork would end the parent's session too.
_inherited: list["Session"] = []


class Session:
    """One connection, for one thread at a time."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.connection = psycopg.connect(**options, autocommit=True, prepare_threshold=2)
        self.connection.adapters.register_dumper(ByteaArray, ByteaArrayDumper)
        self.cursor = psycopg.RawCursor(self.connection)
        self.pid = os.getpid()
        self.copying: ExitStack | None = None

    def fetch(self, query: str, values: Sequence[Any] | None) -> Rows:
        """The rows of a query or, with no `values`, nothing from a script of several statements."""
        if self.copying:
            self.finish_copy()
        if values is None:
            self.cursor.execute(query, prepare=False)
            return []
        return self.cursor.execute(query, values, binary=True).fetchall()

    def start_copy(self, statement: str, data: bytes) -> None:
        """Send rows without waiting, so that the server stores them while the caller prepares the next."""
        self.finish_copy()
        with ExitStack() as stack:
            stack.enter_context(self.cursor.copy(statement)).write(data)
            self.copying = stack.pop_all()

    def finish_copy(self) -> None:
        copying, self.copying = self.copying, None
        if copying:
            copying.close()

    def close(self) -> None:
        if self.pid == os.getpid():
            self.connection.close()
        else:
            _inherited.append(self)


@dataclass
class OpenTransaction:
    """An open transaction, which owns a session until it ends."""

    session: Session
    writes: bool
    commit: Commit | None = None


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

    @property
    def transaction(self) -> OpenTransaction | None:
        current = self._current.transaction
        return current if current and current.session.pid == os.getpid() else None

    @property
    def is_writing(self) -> bool:
        return self.transaction is not None and self.transaction.writes

    def fetch(self, query: str, values: Sequence[Any] | None = ()) -> Rows:
        try:
            if current := self.transaction:
                return current.session.fetch(query, values)
            session, rows = self._start(query, values)
            self._give_back(session)
            return rows
        except psycopg.Error as error:
            raise self._failure(error) from error

    def copy(self, statement: str, data: bytes) -> None:
        """Copy rows in the open transaction. A failure may show only at its next statement, or its end."""
        assert self.transaction is not None
        with self._explaining():
            self.transaction.session.start_copy(statement, data)

    @contextmanager
    def begin(self, script: str, *, writes: bool) -> Iterator[None]:
        """Give this thread the transaction that `script` opens, and commit it if the block succeeds."""
        with self._explaining():
            session, _ = self._start(script, None)
        self._current.transaction = OpenTransaction(session, writes=writes)
        try:
            yield
            if writes and session.pid == os.getpid():
                self._commit(session)
        finally:
            self._current.transaction = None
            if session.pid == os.getpid():
                with suppress(psycopg.Error):
                    session.finish_copy()
            self._give_back(session)

    def savepoint(self, current: OpenTransaction) -> Iterator[None]:
        """The body of a nested transaction, whose failure undoes only its own writes."""
        stamped = current.commit
        self.fetch("SAVEPOINT nested", None)
        try:
            yield
            self.fetch("RELEASE nested", None)
        except BaseException:
            current.commit = stamped
            # If the connection is gone, so is the transaction, and the first error says why.
            with suppress(PersistenceError):
                self.fetch("ROLLBACK TO nested; RELEASE nested", None)
            raise

    def close(self) -> None:
        self._closer()

    def _commit(self, session: Session) -> None:
        with self._explaining():
            session.finish_copy()
        # PostgreSQL answers the COMMIT of a failed transaction with a rollback, and no error.
        if session.connection.pgconn.transaction_status != TransactionStatus.INTRANS:
            raise PersistenceError(f"{self._shown}: a step of the transaction failed, so nothing was written")
        try:
            session.connection.commit()
        except psycopg.Error as error:
            raise PersistenceError(
                f"{self._shown}: a commit got no answer, so it is there whole or not at all; repeat the write"
            ) from error

    def _start(self, query: str, values: Sequence[Any] | None) -> tuple[Session, Rows]:
        """Run a first query. An idle connection may have outlived its server, so those are passed over."""
        while True:
            idle = self._take_idle()
            session = idle or self._connect()
            try:
                return session, session.fetch(query, values)
            except BaseException:
                stale = idle and session.connection.broken
                session.close()
                if not stale:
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
        session = Session(self._options)
        try:
            session.fetch(_SETTINGS, None)
        except BaseException:
            session.close()
            raise
        return session

    def _give_back(self, session: Session) -> None:
        state = session.connection.pgconn
        if state.transaction_status == TransactionStatus.INTRANS and session.pid == os.getpid():
            # psycopg forgets its prepared statements at a rollback that it sees.
            state.exec_(b"ROLLBACK")
        if state.transaction_status == TransactionStatus.IDLE and self._closer.alive:
            self._idle.append(session)
        else:
            session.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: psycopg.Error) -> PersistenceError:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return PersistenceError(
                f"{self._shown}: another writer held the store for longer than lock_timeout;"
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
    while sessions:
        sessions.pop().close()
