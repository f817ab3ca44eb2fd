"""`/health`, `/ready`, `/metrics` and `/openapi.json`: what programs ask about the server itself."""

from contextlib import suppress
from functools import cache

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.server.endpoints import TEXT, Call, JsonResponse, Routes, object_of
from colonnade.server.errors import HttpError, logger
from colonnade.server.openapi import document
from colonnade.serving.gauges import gauges
from colonnade.serving.health import Monitor

_STATUS = object_of(status=TEXT)


def add_status(routes: Routes, monitor: Monitor) -> None:
    backend = monitor.backend

    @routes.add("GET", "/health", "Whether the server runs", pool=None, right=None, gives=_STATUS)
    def health(_call: Call) -> Response:
        return JsonResponse(b'{"status":"up"}')

    @routes.add("GET", "/ready", "Whether it can serve", pool="probe", right=None, gives=_STATUS)
    def ready(_call: Call) -> Response:
        try:
            backend.check_ready()
            backend.check_writable()
        except ColonnadeError as error:
            # Anyone may ask, so the reason goes only to the operator.
            logger.warning("not ready: %s", error)
            raise HttpError("the store cannot be read or written; the server's log says why", 503) from None
        if backend.recorder.failure or backend.reload_failure:
            return JsonResponse(b'{"status":"degraded"}')
        return JsonResponse(b'{"status":"ready"}')

    @routes.add("GET", "/metrics", "Prometheus metrics", pool="report", media_type="text/plain")
    def metrics(_call: Call) -> Response:
        facts = []
        with suppress(PersistenceError):  # The counters matter most when the store is down.
            facts = list(gauges(monitor.health()))
        return Response(backend.metrics.exposition(facts), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def add_openapi(routes: Routes, *, needs_token: bool) -> None:
    body = cache(lambda: as_json(document(routes.values(), needs_token=needs_token)))

    @routes.add("GET", "/openapi.json", "This document", pool="report", gives={"type": "object"})
    def openapi(_call: Call) -> Response:
        return JsonResponse(body())
