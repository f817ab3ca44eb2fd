"""Feast's `/get-online-features`. Unlike in Feast, an expired value is null."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import did_you_mean
from colonnade.features import FeatureSet, View
from colonnade.features.times import show_time
from colonnade.server.feast.envelopes import ROWS_DEPTH, Columns, FeastRead, opened, require, row_count
from colonnade.server.feast.values import RESPELLED, outgoing
from colonnade.server.operations import (
    TEXT,
    Backend,
    Call,
    JsonResponse,
    Operation,
    Pending,
    holding,
    list_of,
)
from colonnade.server.reads import Found, TableReads
from colonnade.server.refusals import Refusal

_NO_TIME = "1970-01-01T00:00:00Z"
_STATUSES = {"found": "PRESENT", "expired": "OUTSIDE_MAX_AGE", "missing": "NOT_FOUND", "deleted": "NOT_FOUND"}
_RECEIPTS_SHOWN = 32


class _Part(NamedTuple):
    """What is asked of one table: the entity columns that hold its key, and which fields to respell."""

    reads: TableReads
    key: tuple[str, ...]
    respelled: Mapping[str, bool]


class _Plan(NamedTuple):
    names: list[str]
    parts: list[_Part]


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
        column = holding(values={"type": "array"}, statuses=list_of(TEXT), event_timestamps=list_of(TEXT))
        return [
            Operation(
                "POST",
                "/get-online-features",
                "Feast: read features, or a feature set's",
                self._handle,
                "read",
                limits=self._backend.read_limits(rows_depth=ROWS_DEPTH),
                takes=FeastRead,
                gives=holding(results=list_of(column), metadata=holding(feature_names=list_of(TEXT))),
            )
        ]

    def _handle(self, call: Call) -> Response | Pending:
        request = opened(call.body, FeastRead)
        entities, service = request.entities, request.feature_service
        row_count(entities, "entities")
        features = request.features if service is None else None
        plan = self._plan_for(service, features, tuple(entities), request.full_feature_names)
        keys = [_keys(part, entities) for part in plan.parts]
        if len(keys) == 1:
            return Pending(
                plan.parts[0].reads.read, keys[0], lambda one: _answer(plan, entities, keys, [one])
            )
        with self._backend.store.engine.snapshot():
            found = [part.reads.read(each) for part, each in zip(plan.parts, keys, strict=True)]
        return _answer(plan, entities, keys, found)

    def _plan(
        self, service: str | None, features: Sequence[str] | None, entities: Sequence[str], full_names: bool
    ) -> _Plan:
        if service is not None:
            require("feature set", service, self._services)
        views = self._views_of(features) if service is None else self._services[service]
        names, parts = list(entities), []
        for view in views:
            for column in set(view.key) - set(entities):
                raise Refusal(f'entities lacks "{column}", the key of table "{view.table.name}"; add it')
            names += [f"{view.name}__{field}" if full_names else name for field, name in view.columns.items()]
            description = view.table.contract.describe()
            respelled = {field: description[field].kind in RESPELLED for field in view.columns}
            parts.append(_Part(self._reads[view.table.name], view.key, respelled))
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise Refusal(f'two columns of the answer would be "{name}"; set "full_feature_names": true')
        return _Plan(names, parts)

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


def _keys(part: _Part, entities: Columns) -> list[Any]:
    columns = [entities[column] for column in part.key]
    return part.reads.keys.in_json(
        columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))
    )


def _answer(
    plan: _Plan, entities: Columns, keys: Sequence[list[Any]], found: Sequence[Sequence[Found]]
) -> Response:
    results = [
        {
            "values": values,
            "statuses": ["PRESENT"] * len(values),
            "event_timestamps": [_NO_TIME] * len(values),
        }
        for values in entities.values()
    ]
    for part, its_keys, its_found in zip(plan.parts, keys, found, strict=True):
        part.reads.recorded(its_keys, its_found)
        results += _columns(part, its_found)
    # Feast's body has no place for receipts, and a strict client refuses a field that it does not know.
    receipts = list({shown["receipt"]: None for each in found for _, shown in each})
    header = b"colonnade-receipts", ", ".join(receipts[:_RECEIPTS_SHOWN]).encode()
    return JsonResponse(as_json({"results": results, "metadata": {"feature_names": plan.names}}), header)


def _columns(part: _Part, found: Sequence[Found]) -> list[dict[str, Any]]:
    rows, statuses = [shown["row"] for _, shown in found], [_STATUSES[answer.status] for answer, _ in found]
    # As text once, rather than once for each column.
    times = [
        _NO_TIME if status == "NOT_FOUND" else show_time(answer.event_us or 0)
        for (answer, _), status in zip(found, statuses, strict=True)
    ]
    columns = []
    for field, respell in part.respelled.items():
        values = [None if row is None else row[field] for row in rows]
        columns.append(
            {
                "values": outgoing(values) if respell else values,
                "statuses": statuses,
                "event_timestamps": times,
            }
        )
    return columns
