"""`/`, the home page: the tables and how fresh they are, all else that is served, and each model's skew."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.responses import HTMLResponse, Response
from starlette.types import Scope

from colonnade.features import FeatureSet, FeatureStore
from colonnade.features.times import show_span, to_datetime
from colonnade.phrases import counted
from colonnade.server.endpoints import Call, Routes
from colonnade.server.errors import HttpError
from colonnade.serving.backend import Backend
from colonnade.serving.traffic import NothingLoggedError, logged_rows
from colonnade.theme import render

if TYPE_CHECKING:
    from colonnade.model import Model
    from colonnade.skew import SkewReport

SKEW_ROWS = 20_000
SKEW_KEPT_S = 10
_HEADERS = {"cache-control": "no-store", "content-security-policy": "frame-ancestors 'none'"}


def add_home(
    routes: Routes, feature_sets: Sequence[FeatureSet], models: Mapping[str, Model], backend: Backend
) -> None:
    skew = _SkewCache(backend.store)

    @routes.add("GET", "/", "The home page", pool="report", media_type="text/html")
    def home(_call: Call) -> Response:
        page = render(
            "colonnade.server",
            "home.html",
            tables=backend.freshness(),
            aggregates=backend.aggregates,
            feature_sets=feature_sets,
            models=models,
            reports={name: skew.report(name, model) for name, model in models.items()},
            log=backend.store.served.summary(),
            ago=partial(_ago, now=to_datetime(backend.now_us())),
            counted=counted,
            show_span=show_span,
        )
        return HTMLResponse(page, headers=_HEADERS)


class _SkewCache:
    """Keeps each report for a while, so that reloading the page cannot take the server's time."""

    def __init__(self, store: FeatureStore) -> None:
        self._store = store
        self._reports: dict[str, tuple[float, SkewReport]] = {}
        self._lock = threading.Lock()

    def report(self, name: str, model: Model) -> SkewReport | None:
        with self._lock:
            now_s = self._store.clock()
            if name not in self._reports or now_s - self._reports[name][0] >= SKEW_KEPT_S:
                try:
                    self._reports[name] = now_s, model.skew(logged_rows(self._store, model, limit=SKEW_ROWS))
                except NothingLoggedError:
                    return None
            return self._reports[name][1]


def _ago(moment: datetime, *, now: datetime) -> str:
    for unit in (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)):
        if whole := max(now - moment, timedelta(0)) // unit:
            return f"{show_span(whole * unit)} ago"
    return "just now"


def error_page(error: HttpError, scope: Scope) -> Response:
    """An error as a page, for a person in a browser."""
    context = {"phrase": HTTPStatus(error.status).phrase, "root": scope.get("root_path", "")}
    page = render("colonnade.server", "error.html", error=error, **context)
    return HTMLResponse(
        page.encode(errors="backslashreplace"), error.status, {**_HEADERS, **(error.headers or {})}
    )
