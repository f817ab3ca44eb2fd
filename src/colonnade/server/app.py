"""The ASGI app: finds a request's operation, guards it, runs it in its lane, and times it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import did_you_mean
from colonnade.features import FeatureSet, FeatureStore, Table
from colonnade.server.access import Access
from colonnade.server.bodies import read_body
from colonnade.server.declared import all_tables
from colonnade.server.feast import FeastReads, FeastWrites
from colonnade.server.freshness import table_states
from colonnade.server.home import Home
from colonnade.server.lanes import Lane, Outcome, outcome_of
from colonnade.server.lookups import Lookups
from colonnade.server.metrics import Metrics
from colonnade.server.openapi import document
from colonnade.server.operations import Backend, Call, Endpoints, JsonResponse, LaneName, Operation
from colonnade.server.reads import TableReads
from colonnade.server.recorder import Recorder
from colonnade.server.refusals import Refusal
from colonnade.server.scores import Scores
from colonnade.server.status import Status, check_tables
from colonnade.server.writes import TableWrites
from colonnade.settings import Settings

if TYPE_CHECKING:
    from colonnade.model import Model


def create_app(
    store: FeatureStore,
    *,
    tables: Iterable[Table[Any]] = (),
    feature_sets: Iterable[FeatureSet] = (),
    models: Mapping[str, Model] | None = None,
    settings: Settings | None = None,
    check_access: bool = True,
) -> App:
    """An ASGI app that serves the tables, the feature sets with their tables, and the models by name.

    The store is created if it does not exist, since the serving log lives in it. `check_access=False`
    leaves the question of who may call to the app that mounts this one.
    """
    settings, feature_sets, metrics = settings or Settings(), list(feature_sets), Metrics()
    access = Access(settings) if check_access else None
    tables = all_tables(tables, feature_sets)
    backend = Backend(store, tables, settings, metrics, Recorder(store, settings, metrics))
    reads = {table.name: TableReads(table, backend) for table in tables}
    writes = {table.name: TableWrites(table, backend) for table in tables}
    lookups = {each.name: Lookups(each, backend) for each in feature_sets}
    groups: tuple[Endpoints, ...] = (
        *reads.values(),
        *writes.values(),
        *lookups.values(),
        *(Scores(name, model, lookups, backend) for name, model in (models or {}).items()),
        FeastReads(reads, feature_sets, backend),
        FeastWrites(writes, backend),
        Status(backend),
        Home(feature_sets, models or {}, backend),
    )
    store.create()
    check_tables(store, tables)
    return App([operation for group in groups for operation in group.operations()], backend, access)


class App:
    """Made by `create_app`. An app that mounts it should use its `lifespan`, which flushes the log."""

    def __init__(self, operations: list[Operation], backend: Backend, access: Access | None) -> None:
        describe = Operation(
            "GET", "/openapi.json", "This document", self._openapi, "report", gives={"type": "object"}
        )
        self._operations = {(each.method, each.path): each for each in (*operations, describe)}
        self._backend = backend
        self._access = access
        self._lanes: dict[LaneName, Lane] = {
            "read": Lane("read", threads=4, gathers=True, quick=backend.store.is_file),
            "score": Lane("score", threads=2, gathers=True),
            "write": Lane("write", threads=4),
            "report": Lane("report", threads=2),
        }
        self._others = Router(lifespan=self.lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._others(scope, receive, send)
        started_s = perf_counter()
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        operation = self._operations.get(("GET" if scope["method"] == "HEAD" else scope["method"], path))
        try:
            outcome = await self._outcome(operation, path, scope, receive)
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            outcome = refusal
        response = self._refusing(outcome) if isinstance(outcome, Refusal) else outcome
        name = operation.name if operation else "unknown"
        self._backend.metrics.latency(name, response.status_code).observe(perf_counter() - started_s)
        return await response(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        self._backend.recorder.start()
        try:
            yield
        finally:
            self._backend.recorder.stop()

    def flush(self) -> None:
        """Write the buffered part of the serving log now, rather than in a moment."""
        self._backend.recorder.flush()

    def idle_tables(self) -> dict[str, str]:
        """Each table that has no live row, and why: "empty" or "expired"."""
        states = table_states(self._backend.store, self._backend.tables)
        return {each.table.name: each.state for each in states if each.state != "serving"}

    async def _outcome(
        self, operation: Operation | None, path: str, scope: Scope, receive: Receive
    ) -> Outcome:
        headers = dict(scope["headers"])
        if self._access and (right := operation.right if operation else "read"):
            client = (scope.get("client") or ("localhost",))[0]
            self._access.admit(right, headers, client=client, http_version=scope.get("http_version", "1.1"))
        if operation is None:
            raise self._unknown(scope["method"], path)
        body = await read_body(receive, headers, operation.limits) if operation.limits else b""
        call = Call(scope["query_string"], body)
        if operation.lane is None:
            return outcome_of(operation, call)
        return await self._lanes[operation.lane].run(operation, call)

    def _refusing(self, refusal: Refusal) -> Response:
        for labels in refusal.rejections:
            self._backend.metrics.rejections(*labels).inc()
        return Response(refusal.body(), refusal.status, refusal.headers, "application/json")

    def _unknown(self, method: str, path: str) -> Refusal:
        if allowed := ", ".join(known for known, at in self._operations if at == path):
            return Refusal(f"{path} takes {allowed}, not {method}", 405, headers={"allow": allowed})
        if path.startswith("/materialize"):
            return Refusal("there is nothing to materialize: `colonnade ingest` serves rows at once", 404)
        parent = "/".join(path.split("/")[:3]) + "/"
        if siblings := [each.name for each in self._operations.values() if each.path.startswith(parent)]:
            return Refusal(f"there is nothing at {path[:200]}; choose from {', '.join(siblings)}", 404)
        paths = dict.fromkeys(at for _, at in self._operations)
        return Refusal(f"there is nothing at {path[:200]}{did_you_mean(path[:200], paths)}", 404)

    def _openapi(self, _call: Call) -> Response:
        return JsonResponse(self._document)

    @cached_property
    def _document(self) -> bytes:
        needs_token = self._access is not None and self._backend.settings.token is not None
        return as_json(document(list(self._operations.values()), needs_token=needs_token))
