"""What a load balancer and Prometheus ask: is it up, can it serve, and how is it doing."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric
from starlette.responses import Response

from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.features import FeatureStore, Table, TableNotFoundError
from colonnade.server.metrics import gauge_by_table
from colonnade.server.operations import Backend, Call, JsonResponse, Operation
from colonnade.server.refusals import Refusal, logger
from colonnade.server.schemas import TEXT, holding


class Status:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def operations(self) -> list[Operation]:
        status = holding(status=TEXT)
        return [
            Operation("GET", "/health", "Whether the server runs", _health, None, right=None, gives=status),
            Operation("GET", "/ready", "Whether it can serve", self._ready, "read", right=None, gives=status),
            Operation(
                "GET", "/metrics", "Prometheus metrics", self._metrics, "report", media_type="text/plain"
            ),
        ]

    def _ready(self, _call: Call) -> Response:
        try:
            check_tables(self._backend.store, self._backend.tables)
        except ColonnadeError as error:
            # Anyone may ask, so the reason goes only to the operator.
            logger.warning("not ready: %s", error)
            raise Refusal("the store cannot be read; the server's log says why", 503) from None
        return JsonResponse(b'{"status":"ready"}')

    def _metrics(self, _call: Call) -> Response:
        gauges: list[Metric] = []
        with suppress(PersistenceError):  # The counters matter most when the store is down.
            gauges = self._gauges()
        return Response(self._backend.metrics.exposition(gauges), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _gauges(self) -> list[Metric]:
        tables, now_s = self._backend.store.tables(), self._backend.store.clock()

        def age_s(moment: datetime | None) -> float | None:
            return None if moment is None else now_s - moment.timestamp()

        return [
            gauge_by_table("rows", "Keys that hold a row.", {table.name: table.rows for table in tables}),
            gauge_by_table(
                "event_age_seconds",
                "Time since the newest event.",
                {table.name: age_s(table.newest_event) for table in tables},
            ),
            gauge_by_table(
                "write_age_seconds",
                "Time since the last commit.",
                {table.name: age_s(table.last_write) for table in tables},
            ),
        ]


def check_tables(store: FeatureStore, tables: Sequence[Table[Any]]) -> None:
    """Raise unless the store answers, and each table that it holds fits its declaration."""
    with store.engine.snapshot():
        store.engine.last_commit()
    store.tables()
    for table in tables:
        with suppress(TableNotFoundError):
            store.read(table, [])


def _health(_call: Call) -> Response:
    return JsonResponse(b'{"status":"up"}')
