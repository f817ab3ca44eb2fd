"""`/`, the home page: what is wrong, the traffic, the tables, the models, and a request for each endpoint."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import Scope

from colonnade.contracts import Description
from colonnade.features import FeatureSet
from colonnade.features.times import show_span
from colonnade.server.endpoints import Call, Routes
from colonnade.server.errors import HttpError
from colonnade.server.examples import CurlExamples, typical_values
from colonnade.serving.backend import Backend
from colonnade.serving.health import Monitor, Traffic, ago, utc_time
from colonnade.theme import render

if TYPE_CHECKING:
    from colonnade.model import Model

_HEADERS = {"cache-control": "no-store", "content-security-policy": "frame-ancestors 'none'"}
_FEAST = ("/get-online-features", "/write-to-online-store", "/push")


def add_home(
    routes: Routes, feature_sets: Sequence[FeatureSet], monitor: Monitor, *, needs_token: bool
) -> None:
    backend, models = monitor.backend, monitor.models
    tokens = {"read": "COLONNADE_TOKEN"} if needs_token else {}
    if needs_token or backend.settings.write_token:
        tokens["write"] = "COLONNADE_WRITE_TOKEN"
    subjects = list(_subjects(backend, feature_sets, models))

    @routes.add("GET", "/", "The home page", pool="report", media_type="text/html")
    def home(call: Call) -> Response:
        health, base, typical = monitor.health(), _base_of(call.scope), typical_values(models.values())
        examples = CurlExamples(backend.tables, feature_sets, typical=typical, now=health.now)
        return _page(
            "home.html",
            health=health,
            day=Traffic(backend, steps=48, step_s=1800),
            tables=backend.tables,
            aggregates=backend.aggregates,
            feature_sets=feature_sets,
            log=backend.store.served.summary(),
            is_logging=backend.recorder.is_on,
            subjects=subjects,
            # A table's put comes first, so that the requests after it find its row.
            endpoints=sorted(
                routes.values(), key=lambda each: (each.method, each.right) != ("POST", "write")
            ),
            example_of=lambda each: examples.of(each, base=base, token=tokens.get(each.right)),
            base=base,
            ago=ago,
            utc_time=utc_time,
            show_span=show_span,
            quality_plots=lambda report: render("colonnade.report", "quality_plots.html", report=report),
        )


def error_page(error: HttpError, scope: Scope) -> Response:
    """An error as a page, for a person in a browser."""
    phrase, root = HTTPStatus(error.status).phrase, scope.get("root_path", "")
    response = _page("error.html", error=error, phrase=phrase, root=root)
    response.status_code = error.status
    response.headers.update(error.headers or {})
    return response


def _page(template: str, **context: Any) -> Response:
    page = render("colonnade.server", template, **context)
    return HTMLResponse(page.encode(errors="backslashreplace"), headers=_HEADERS)


def _base_of(scope: Scope) -> str:
    """The address that the reader came by."""
    request = Request(scope)
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
    return f"{scheme}://{request.url.netloc}{scope.get('root_path', '')}"


def _subjects(
    backend: Backend, feature_sets: Sequence[FeatureSet], models: Mapping[str, Model]
) -> Iterator[tuple[str, str, str, Description | None, str | tuple[str, ...]]]:
    """All that has endpoints: its kind, its name, a note, a request's contract, and how its paths start."""
    requests = {each.name: each.request.describe() for each in feature_sets}
    for name, model in models.items():
        contract = requests.get(model.feature_set or "", model.description)
        yield "model", name, f"Predicts {model.target}", contract, f"/models/{name}/"
    for each in feature_sets:
        parts = {"Adds": [view.name for view in each.views], "Derives": [it.name for it in each.derived]}
        note = " ".join(f"{verb} {', '.join(names)}." for verb, names in parts.items() if names)
        yield (
            "feature set",
            each.name,
            note,
            requests[each.name],
            f"/feature-sets/{each.name}/",
        )
    for table in backend.tables:
        yield (
            "table",
            table.name,
            f"By {' and '.join(table.key)}",
            table.contract.describe(),
            f"/tables/{table.name}/",
        )
    for aggregate in backend.aggregates:
        windows = "; ".join(f"{window.name}: {window}" for window in aggregate.definition.windows)
        note = f"Rows of {aggregate.table.name}, by {' and '.join(aggregate.by)}. {windows}"
        yield "aggregate", aggregate.name, note, aggregate.description, f"/tables/{aggregate.name}/"
    if backend.tables:
        yield "protocol", "Feast", "For Feast's clients", None, _FEAST
