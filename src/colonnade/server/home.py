"""The home page: the tables and how fresh they are, their contracts, and each model's skew."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from starlette.responses import HTMLResponse, Response

from colonnade.features import FeatureSet
from colonnade.features.times import show_span
from colonnade.phrases import counted
from colonnade.server.freshness import table_states
from colonnade.server.operations import Backend, Call, Operation
from colonnade.server.traffic import NothingLoggedError, logged_rows
from colonnade.theme import render

if TYPE_CHECKING:
    from colonnade.model import Model
    from colonnade.skew import SkewReport

SKEW_ROWS = 20_000
SKEW_KEPT_S = 10
_HEADERS = {"cache-control": "no-store", "content-security-policy": "frame-ancestors 'none'"}


class Home:
    def __init__(
        self,
        feature_sets: Sequence[FeatureSet],
        models: Mapping[str, Model],
        backend: Backend,
    ) -> None:
        self._feature_sets = feature_sets
        self._models = models
        self._backend = backend
        self._reports: dict[str, tuple[float, SkewReport]] = {}
        self._comparing = threading.Lock()

    def operations(self) -> list[Operation]:
        return [Operation("GET", "/", "The home page", self._page, "report", media_type="text/html")]

    def _page(self, _call: Call) -> Response:
        store = self._backend.store
        page = render(
            "colonnade.server",
            "home.html",
            tables=table_states(store, self._backend.tables),
            feature_sets=self._feature_sets,
            models=self._models,
            reports={name: self._skew(name) for name in self._models},
            log=store.served.summary(),
            counted=counted,
            show_span=show_span,
        )
        return HTMLResponse(page, headers=_HEADERS)

    def _skew(self, name: str) -> SkewReport | None:
        """Kept for a while, so that reloading the page cannot take the server's time from its requests."""
        store, model = self._backend.store, self._models[name]
        with self._comparing:
            if name not in self._reports or store.clock() - self._reports[name][0] >= SKEW_KEPT_S:
                try:
                    self._reports[name] = (
                        store.clock(),
                        model.skew(logged_rows(store, model, limit=SKEW_ROWS)),
                    )
                except NothingLoggedError:
                    return None
            return self._reports[name][1]
