"""Every endpoint. To add one, declare it with `@routes.add` in the module for its subject, and list any new
`add_` function below. A handler only translates HTTP: the work is done in `colonnade.serving`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from colonnade.features import FeatureSet
from colonnade.server import feast
from colonnade.server.endpoints import Routes
from colonnade.server.routes import home, scoring, status, tables
from colonnade.serving.backend import Backend
from colonnade.serving.health import Monitor
from colonnade.serving.lookups import FeatureSetService
from colonnade.serving.scoring import Scorer
from colonnade.serving.tables import ReadService, TableService

if TYPE_CHECKING:
    from colonnade.model import Model


def all_routes(
    backend: Backend, feature_sets: Sequence[FeatureSet], models: Mapping[str, Model], *, needs_token: bool
) -> Routes:
    routes, settings = Routes(), backend.settings
    table_services = {table.name: TableService(table, backend) for table in backend.tables}
    readers = table_services | {each.name: ReadService(each, backend) for each in backend.aggregates}
    lookups = {each.name: FeatureSetService(each, backend) for each in feature_sets}
    for reader in readers.values():
        tables.add_reads(routes, reader, settings)
    for table in table_services.values():
        tables.add_writes(routes, table, settings)
    for lookup in lookups.values():
        scoring.add_lookup(routes, lookup, settings)
    for name, model in models.items():
        looked_up = next((each for each in feature_sets if each.name == model.feature_set), None)
        shadow = backend.shadows.get(name)
        scorer = Scorer(backend.store, looked_up, model, name=name, shadow=shadow, backend=backend)
        scoring.add_score(routes, scorer, settings)
    feast.add_reads(routes, readers, lookups, backend)
    feast.add_writes(routes, table_services, backend)
    monitor = Monitor(backend, models)
    status.add_status(routes, monitor)
    home.add_home(routes, feature_sets, monitor, needs_token=needs_token)
    status.add_openapi(routes, needs_token=needs_token)
    return routes
