"""The ASGI app: finds a request's endpoint, checks access, reads the body, runs the handler and times it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from time import perf_counter
from typing import TYPE_CHECKING

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from colonnade.errors import UsageError, did_you_mean
from colonnade.features import FeatureSet, FeatureStore
from colonnade.features.read.current import Readable
from colonnade.server.access import Access
from colonnade.server.batching import Reply, RequestBatcher, reply_to
from colonnade.server.bodies import read_body
from colonnade.server.endpoints import Call, Endpoint, PoolName, Routes
from colonnade.server.errors import HttpError, logger
from colonnade.server.routes import all_routes
from colonnade.server.routes.home import error_page
from colonnade.serving.backend import Backend
from colonnade.serving.views import all_sources
from colonnade.settings import Settings

if TYPE_CHECKING:
    from colonnade.model import Model

PROBE_TIMEOUT_S = 2.0


def create_app(
    store: FeatureStore,
    *,
    tables: Iterable[Readable] = (),
    feature_sets: Iterable[FeatureSet] = (),
    models: Mapping[str, Model] | None = None,
    shadows: Mapping[str, Model] | None = None,
    settings: Settings | None = None,
    check_access: bool = True,
) -> App:
    """An ASGI app that serves tables and aggregates, feature sets with theirs, and models by name.

    The store is created if it does not exist, since the serving log lives in it, and each aggregate is built.
    Each of `shadows` is scored and logged beside the model of its name, and never answers.
    `check_access=False` leaves the question of who may call to the app that mounts this one.
    """
    settings = settings or Settings()
    app = App(Backend(store, [], settings), Access(settings) if check_access else None)
    app.reload(tables=tables, feature_sets=feature_sets, models=models, shadows=shadows)
    return app


class App:
    """The app that `create_app` makes. An app that mounts it should use its `lifespan`, to flush the log."""

    def __init__(self, backend: Backend, access: Access | None) -> None:
        self._routes = Routes()
        self._backend = backend
        self._models: Mapping[str, Model] = {}
        self._access = access
        self._pools: dict[tuple[PoolName, str], RequestBatcher] = {}
        self._others = Router(lifespan=self.lifespan)

    def reload(
        self,
        *,
        tables: Iterable[Readable] = (),
        feature_sets: Iterable[FeatureSet] = (),
        models: Mapping[str, Model] | None = None,
        shadows: Mapping[str, Model] | None = None,
    ) -> None:
        """Serve these in place of all that was served. If it raises, nothing has changed.

        A request that is under way ends as it began.
        """
        old, feature_sets, models = self._backend, list(feature_sets), models or {}
        for name in (shadows or {}).keys() - models.keys():
            raise UsageError(f'there is no model "{name}" to shadow{did_you_mean(name, models)}')
        for name in sorted(models.keys() & self._models.keys()):
            _refuse_unlike(name, self._models[name], models[name])
        backend = Backend(old.store, all_sources(tables, feature_sets), old.settings, previous=old)
        backend.shadows = dict(shadows or {})
        needs_token = self._access is not None and old.settings.token is not None
        routes = all_routes(backend, feature_sets, models, needs_token=needs_token)
        backend.prepare()
        self._routes, self._backend, self._models = routes, backend, dict(models)

    def reload_failed(self, message: str) -> None:
        """Say, on standard error and the home page, why what is served is not what the files hold."""
        logger.error("the new files were not loaded, and the old ones still serve: %s", message)
        self._backend.reload_failure = self._backend.store.clock(), message

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._others(scope, receive, send)
        started_s = perf_counter()
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        endpoint = self._routes.get(("GET" if scope["method"] == "HEAD" else scope["method"], path))
        try:
            reply = await self._reply(endpoint, path, scope, receive)
        except ClientDisconnect:
            return None
        except HttpError as error:
            reply = error
        response = self._error_response(reply, endpoint, scope) if isinstance(reply, HttpError) else reply
        name, status, backend = endpoint.name if endpoint else "unknown", response.status_code, self._backend
        if endpoint and endpoint.right and endpoint.pool != "report":
            verdict = "answered" if status < 400 else "refused" if status < 500 else "failed"
            backend.recorder.count("requests", (name, endpoint.subject, verdict))
            if status == 503 and endpoint.right == "write":
                backend.needs_trial_write = True
        backend.metrics.latency(name, status).observe(perf_counter() - started_s)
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
        infos = {info.name: info for info in self._backend.store.tables()}
        served = {table.name: infos.get(table.name) for table in self._backend.tables}
        return {
            name: "expired" if info and info.rows else "empty"
            for name, info in served.items()
            if not (info and info.live)
        }

    async def _reply(self, endpoint: Endpoint | None, path: str, scope: Scope, receive: Receive) -> Reply:
        headers = dict(scope["headers"])
        if self._access and (right := endpoint.right if endpoint else "read"):
            client = (scope.get("client") or ("localhost",))[0]
            self._access.admit(right, headers, client=client, http_version=scope.get("http_version", "1.1"))
        if endpoint is None:
            raise self._unknown(scope["method"], path)
        body = await read_body(receive, headers, endpoint.limits) if endpoint.limits else b""
        call = Call(scope["query_string"], body, scope)
        if endpoint.pool is None:
            return reply_to(endpoint.handle, call)
        lane = endpoint.pool, endpoint.lane(call)
        pool = self._pools.get(lane) or self._pools.setdefault(lane, self._new_pool(endpoint.pool))
        if endpoint.pool != "probe":
            return await pool.run(endpoint.handle, call)
        try:
            return await asyncio.wait_for(pool.run(endpoint.handle, call), PROBE_TIMEOUT_S)
        except TimeoutError:
            return HttpError(f"the store has not answered in {PROBE_TIMEOUT_S:g} seconds", 503)

    def _new_pool(self, name: PoolName) -> RequestBatcher:
        return RequestBatcher(
            name,
            threads={"read": 4, "write": 4, "change": 16, "probe": 1}.get(name, 2),
            batches=name in ("read", "score", "write"),
            inline=name == "read" and self._backend.store.is_file,
        )

    def _error_response(self, error: HttpError, endpoint: Endpoint | None, scope: Scope) -> Response:
        if endpoint and error.refusal:
            self._backend.recorder.refused(
                endpoint.name, endpoint.subject, error.refusal, version=endpoint.version
            )
        if b"text/html" in dict(scope["headers"]).get(b"accept", b""):
            return error_page(error, scope)
        return Response(error.body(), error.status, error.headers, "application/json")

    def _unknown(self, method: str, path: str) -> HttpError:
        if allowed := ", ".join(known for known, at in self._routes if at == path):
            return HttpError(f"{path} takes {allowed}, not {method}", 405, headers={"allow": allowed})
        if path.startswith("/materialize"):
            return HttpError("there is nothing to materialize: `colonnade ingest` serves rows at once", 404)
        parent = "/".join(path.split("/")[:3]) + "/"
        if siblings := [each.name for each in self._routes.values() if each.path.startswith(parent)]:
            return HttpError(f"there is nothing at {path[:200]}; choose from {', '.join(siblings)}", 404)
        paths = dict.fromkeys(at for _, at in self._routes)
        return HttpError(f"there is nothing at {path[:200]}{did_you_mean(path[:200], paths)}", 404)


def _refuse_unlike(name: str, old: Model, new: Model) -> None:
    from colonnade.model.target import are_alike

    if not are_alike(old.classes, new.classes):
        raise UsageError(
            f'model "{name}" would predict "{new.target}", another kind of answer than its callers get for '
            f'"{old.target}"; check the file, or restart the server to serve it'
        )
