"""One connection to PostgreSQL. It sends many statements in a round trip, and no wait of its is endless.

psycopg makes the connection and reads the rows. Its cursors have no deadline, so the rest is libpq's.
"""

import os
import select
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import count
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import timeout_from_conninfo
from psycopg.errors import ConnectionTimeout, error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus

Rows = list[Any]
Statement = tuple[str, Sequence[Any]]
"""A query and its values. Bytes are sent as they are, and anything else as its text."""

# The keepalives free the locks of a client that vanishes. Every query here is a walk of a primary key, and
# must be one whatever the statistics say. $1 is whether the settings end with the transaction.
_SETTINGS = """
    SELECT set_config('tcp_keepalives_idle', '10', $1), set_config('tcp_keepalives_interval', '5', $1),
        set_config('tcp_keepalives_count', '3', $1), set_config('tcp_user_timeout', '30s', $1),
        set_config('enable_seqscan', 'off', $1), set_config('enable_bitmapscan', 'off', $1),
        set_config('enable_sort', 'off', $1), set_config('enable_hashjoin', 'off', $1),
        set_config('enable_mergejoin', 'off', $1), set_config('jit', 'off', $1),
        set_config('plan_cache_mode', 'force_generic_plan', $1),
        CASE current_setting('synchronous_commit') WHEN 'off'
            THEN set_config('synchronous_commit', 'on', $1) END,
        CASE current_setting('lock_timeout') WHEN '0' THEN set_config('lock_timeout', '10min', $1) END
"""
_IS_IDLE = "SELECT FROM pg_catalog.pg_stat_activity WHERE pid = $1::int AND state LIKE 'idle%'"

_ROWS, _FAILED, _END = map(int, (ExecStatus.TUPLES_OK, ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC))

# Closing a connection that came through a fork would end the parent's session too.
_inherited: list["Session"] = []


class Session:
    """One connection, for one thread at a time.

    Behind a pooler, each transaction may have another connection to the server, which other programs use
    too. So nothing is prepared there, and `settings` must be sent in each transaction.
    """

    def __init__(self, options: dict[str, Any], *, is_probe: bool = False) -> None:
        self._options, self._is_probe = options, is_probe
        self._quiet_ms = 500 * timeout_from_conninfo(options)
        self._connection = psycopg.connect(**options)
        self.pid = os.getpid()
        self.settings: list[Statement] = [(_SETTINGS, (True,))]
        self._wire, self._loader = self._connection.pgconn, Transformer(self._connection)
        self._prepared: dict[str, bytes] = {}
        self._serial = count()
        self._is_copying = False
        # A pooler makes up the process id that it greets a client with.
        if self.run([("SELECT pg_backend_pid()", ())]) == [(self._wire.backend_pid,)]:
            self.run([(_SETTINGS, (False,))])
            self.settings = []

    @property
    def status(self) -> int:
        """A `TransactionStatus`, which is `UNKNOWN` once the connection is lost."""
        return self._wire.transaction_status

    @property
    def is_lost(self) -> bool:
        return self.status == TransactionStatus.UNKNOWN

    def run(self, statements: Iterable[Statement]) -> Rows:
        """The rows of the last statement that has a result. None runs after one that fails."""
        self._finish_copy()
        wire, prepared, last, failed = self._wire, dict[str, bytes](), None, None
        try:
            wire.enter_pipeline_mode()
            for query, values in statements:
                self._send(query, values, prepared)
            wire.pipeline_sync()
            while (result := self._result()) is None or (status := result.status) != _END:
                if result is not None and status == _ROWS:
                    last = result
                elif result is not None and status == _FAILED:
                    failed = failed or error_from_result(result)
            wire.exit_pipeline_mode()
        except BaseException as error:
            self.close()
            # A server that ends the connection says why first.
            if not (failed and isinstance(error, psycopg.Error)):
                raise
        if failed:
            raise failed
        self._prepared |= prepared
        if last is None:
            return []
        self._loader.set_pgresult(last)
        return self._loader.load_rows(0, last.ntuples, tuple)

    def start_copy(self, statement: str, data: bytes) -> None:
        """Send rows without waiting, so that the server stores them while the caller prepares the next."""
        self._finish_copy()
        self._wire.send_query(statement.encode())
        if (result := self._result()).status == _FAILED:
            self._result()
            raise error_from_result(result)
        self._wire.put_copy_data(data)
        self._wire.put_copy_end()
        self._is_copying = True

    def close(self) -> None:
        if self.pid == os.getpid():
            self._connection.close()
        else:
            _inherited.append(self)

    def _send(self, query: str, values: Sequence[Any], prepared: dict[str, bytes]) -> None:
        sent = [value if value is None or type(value) is bytes else str(value).encode() for value in values]
        formats = [type(value) is bytes for value in values]
        if self.settings or not values:
            self._wire.send_query_params(query.encode(), sent, None, formats, Format.BINARY)
            return
        if not (name := self._prepared.get(query) or prepared.get(query)):
            name = prepared[query] = b"colonnade%d" % next(self._serial)
            self._wire.send_prepare(name, query.encode())
        self._wire.send_query_prepared(name, sent, formats, Format.BINARY)

    def _finish_copy(self) -> None:
        if self._is_copying:
            self._is_copying = False
            for result in list(iter(self._result, None)):
                if result.status == _FAILED:
                    raise error_from_result(result)

    def _result(self) -> Any:
        """libpq's next result. The server may take any time over it, as long as it shows signs of life."""
        wire, was_idle = self._wire, False
        try:
            while (is_sending := wire.flush()) or wire.is_busy():
                socket = select.poll()
                socket.register(wire.socket, select.POLLIN | select.POLLOUT * is_sending)
                if socket.poll(self._quiet_ms):
                    was_idle = False
                    wire.consume_input()
                elif was_idle:
                    raise psycopg.OperationalError("the server is up, but has not answered this connection")
                else:
                    was_idle = self._seems_idle()
            if self.is_lost:
                raise psycopg.OperationalError("the connection is lost")
            return wire.get_result()
        except BaseException:
            self.close()
            raise

    def _seems_idle(self) -> bool:
        """Ask through another connection, since silence alone may be long work or a wait for a lock."""
        if self._is_probe:
            raise ConnectionTimeout("connection timeout expired")
        try:
            with closing(Session(self._options, is_probe=True)) as probe:
                return not self.settings and bool(probe.run([(_IS_IDLE, (self._wire.backend_pid,))]))
        except ConnectionTimeout:
            raise
        except psycopg.Error:
            return False  # A refusal, such as of one client too many, is a sign of life.
