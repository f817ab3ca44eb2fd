"""Feast's `/get-online-features`. Unlike in Feast, an expired value is null."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from starlette.responses import Response

from colonnade.errors import did_you_mean
from colonnade.features import FeatureSet, View
from colonnade.server.feast.answers import ANSWER, Plan, Source
from colonnade.server.feast.envelopes import ROWS_DEPTH, FeastRead, check_lengths, opened, require
from colonnade.server.operations import Backend, Call, Operation, Pending
from colonnade.server.reads import TableReads
from colonnade.server.refusals import Refusal

# A remembered plan keeps its request's names in memory.
_REMEMBERED_BYTES = 256 << 10


class FeastReads:
    def __init__(
        self, reads: Mapping[str, TableReads], feature_sets: Sequence[FeatureSet], backend: Backend
    ) -> None:
        self._reads = reads
        self._services = {feature_set.name: feature_set.views for feature_set in feature_sets}
        self._backend = backend
        # A client asks for the same features again and again, with other keys.
        self._plan_for = lru_cache(maxsize=64)(self._plan)

    def operations(self) -> list[Operation]:
        return [
            Operation(
                "POST",
                "/get-online-features",
                "Feast: read features, or a feature set's",
                self._handle,
                "read",
                limits=self._backend.read_limits(rows_depth=ROWS_DEPTH),
                takes=FeastRead,
                gives=ANSWER,
            )
        ]

    def _handle(self, call: Call) -> Response | Pending:
        request = opened(call.body, FeastRead)
        entities, service = request.entities, request.feature_service
        check_lengths(entities, "entities")
        features = request.features if service is None else None
        plan_for = self._plan_for if len(call.body) <= _REMEMBERED_BYTES else self._plan
        plan = plan_for(service, features, tuple(entities), request.full_feature_names)
        if len(next(iter(entities.values()), ())) * plan.null_row_bytes > self._backend.max_answer_bytes:
            raise self._backend.answer_too_large()
        if len(plan.sources) == 1:
            (source,) = plan.sources
            keys = source.keys_in(entities)
            return Pending(source.reads.read, keys, partial(plan.answer, entities, [keys]))
        asked = [source.keys_in(entities) for source in plan.sources]
        with self._backend.store.engine.snapshot():
            found = [source.reads.read(keys) for source, keys in zip(plan.sources, asked, strict=True)]
        return plan.answer(entities, asked, *found)

    def _plan(
        self, service: str | None, features: Sequence[str] | None, entities: Sequence[str], full_names: bool
    ) -> Plan:
        if service is not None:
            require("feature set", service, self._services)
        views = self._views_of(features) if service is None else self._services[service]
        names = list(entities)
        for view in views:
            for column in set(view.key) - set(entities):
                raise Refusal(f'entities lacks "{column}", the key of table "{view.table.name}"; add it')
            names += [f"{view.name}__{field}" if full_names else name for field, name in view.columns.items()]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise Refusal(f'two columns of the answer would be "{name}"; set "full_feature_names": true')
        return Plan(names, [Source(view, self._reads[view.table.name]) for view in views])

    def _views_of(self, features: Sequence[str] | None) -> list[View]:
        if not features:
            raise Refusal('name the features, as in "features": ["table:field"], or a "feature_service"')
        fields: dict[str, dict[str, str]] = {}
        for reference in features:
            name, _, field = reference[:400].partition(":")
            require("table", name, self._reads)
            if field not in (description := self._reads[name].table.contract.describe()):
                raise Refusal(
                    f'table "{name}" has no field "{field}"{did_you_mean(field, description.names)}'
                )
            fields.setdefault(name, {})[field] = field
        return [replace(View.of(self._reads[name].table), columns=each) for name, each in fields.items()]
