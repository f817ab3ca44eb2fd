"""Feast's `/get-online-features`: a column for each entity and feature, with a status and a time per cell.

Unlike in Feast, an expired value is null.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, repeat
from typing import Any, NamedTuple

from msgspec.json import encode
from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import did_you_mean
from colonnade.features import Answer, FeatureSet, LookupResult, Receipt, View
from colonnade.features.declarations.assembly import Assembly, Stage
from colonnade.server.bodies import read_limits
from colonnade.server.endpoints import (
    TEXT,
    Batchable,
    Call,
    JsonResponse,
    Routes,
    lane_of,
    list_of,
    object_of,
)
from colonnade.server.errors import HttpError
from colonnade.server.feast.messages import (
    ROWS_DEPTH,
    Columns,
    FeastRead,
    check_lengths,
    names_in,
    parsed,
    require,
)
from colonnade.server.feast.values import (
    column_writer,
    from_feast,
    records_in,
    refuse_zoneless,
    types_by_column,
)
from colonnade.serving.backend import Backend
from colonnade.serving.lookups import FeatureSetService
from colonnade.serving.tables import ReadRow, ReadService
from colonnade.serving.views import key_specs

_COLUMN = object_of(values={"type": "array"}, statuses=list_of(TEXT), event_timestamps=list_of(TEXT))
_ANSWER = object_of(results=list_of(_COLUMN), metadata=object_of(feature_names=list_of(TEXT)))

_NO_TIME = "1970-01-01T00:00:00Z"
_STATUSES = {"found": "PRESENT", "expired": "OUTSIDE_MAX_AGE", "missing": "NOT_FOUND", "deleted": "NOT_FOUND"}
_RECEIPTS_SHOWN = 32
_NULL_CELL_BYTES = len(f'null,"NOT_FOUND","{_NO_TIME}",')
# A cached layout keeps its request's names in memory.
_CACHED_BODY_BYTES = 256 << 10


def add_reads(
    routes: Routes,
    tables: Mapping[str, ReadService],
    feature_sets: Mapping[str, FeatureSetService],
    backend: Backend,
) -> None:
    services = {name: each.feature_set.views for name, each in feature_sets.items()}
    lookups = {name: _Lookup(each) for name, each in feature_sets.items() if _needs_request(each.feature_set)}

    def new_layout(
        service: str | None, features: Sequence[str] | None, entities: Sequence[str], full_names: bool
    ) -> _AnswerLayout:
        if service is None:
            return _AnswerLayout(_views_of(features, tables), tables, entities, full_names=full_names)
        require("feature set", service, services)
        return _AnswerLayout(services[service], tables, entities, full_names=full_names)

    # A client asks for the same features again and again, with other keys.
    cached_layout = lru_cache(maxsize=64)(new_layout)

    def lane(call: Call) -> str:
        if backend.store.is_file:
            return ""
        asked = names_in(call.body)
        if asked.feature_service in services:
            return lane_of(view.source for view in services[asked.feature_service])
        names = {feature.partition(":")[0] for feature in asked.features or ()}
        return lane_of(tables[name].source for name in names & tables.keys())

    @routes.add(
        "POST",
        "/get-online-features",
        "Feast: read features, or a feature set's",
        pool="read",
        lane=lane,
        limits=read_limits(backend.settings, rows_depth=ROWS_DEPTH),
        takes=FeastRead,
        gives=_ANSWER,
    )
    def get_online_features(call: Call) -> Response | Batchable:
        request = parsed(call.body, FeastRead)
        entities, service = request.entities, request.feature_service
        check_lengths(entities, "entities")
        if service in lookups:
            return lookups[service].work(entities, full_names=request.full_feature_names)
        features = request.features if service is None else None
        layout_for = cached_layout if len(call.body) <= _CACHED_BODY_BYTES else new_layout
        layout = layout_for(service, features, tuple(entities), request.full_feature_names)
        entities = dict(zip(layout.entities, entities.values(), strict=True))
        if len(next(iter(entities.values()), ())) * layout.null_row_bytes > backend.max_answer_bytes:
            raise backend.answer_too_large()
        if len(layout.parts) == 1:
            (part,) = layout.parts
            keys = part.keys_in(entities)
            return Batchable(part.service.read, keys, partial(layout.answer_one, entities, keys))
        # The online copy has no snapshots, and must answer while the store is away.
        with nullcontext() if backend.store.has_copy else backend.store.engine.snapshot():
            columns, reads = layout.assemble(entities)
        return layout.answer(entities, columns, reads)


def _views_of(features: Sequence[str] | None, tables: Mapping[str, ReadService]) -> list[View]:
    """A view of each table that the `table:field` references name, with just those fields."""
    if not features:
        raise HttpError('name the features, as in "features": ["table:field"], or a "feature_service"')
    fields: dict[str, dict[str, str]] = {}
    for reference in features:
        name, _, field = reference[:400].partition(":")
        require("table", name, tables)
        if field not in (description := tables[name].description):
            title = tables[name].source.title
            raise HttpError(f'{title} has no field "{field}"{did_you_mean(field, description.names)}')
        fields.setdefault(name, {})[field] = field
    return [replace(View.of(tables[name].source), columns=each) for name, each in fields.items()]


class _Read(NamedTuple):
    """The keys that one table was asked for, and what it had."""

    keys: list[Any]
    found: Sequence[ReadRow]


class _AnswerLayout:
    """The columns of the answer to every request for the same features, whatever its keys."""

    def __init__(
        self,
        views: Sequence[View],
        tables: Mapping[str, ReadService],
        entities: Sequence[str],
        *,
        full_names: bool,
    ) -> None:
        self.entities = _as_keys(entities, {column for view in views for column in view.key})
        names = list(self.entities)
        if full_names:
            views = list(map(_fully_named, views))
        for view in views:
            for column in set(view.key) - set(self.entities):
                raise HttpError(f'entities lacks "{column}", the key of {view.source.title}; add it')
            names += view.features
        _refuse_repeats(names)
        self.parts = [_TableColumns(view, tables[view.source.name]) for view in views]
        self.null_row_bytes = len(names) * _NULL_CELL_BYTES
        self._names = encode(names)
        self._assembly = Assembly.of(views)

    def assemble(self, entities: Columns) -> tuple[Columns, dict[int, _Read]]:
        """The entities beside their features, and what was read for each of `parts`."""
        columns, reads = dict(entities), {}

        def read_stage(stage: Stage) -> Iterator[list[dict[str, Any]]]:
            for view in stage:
                reads[view] = self.parts[view].read(columns)
                yield [self.parts[view].values(reads[view].found)]

        self._assembly.fill([columns], read_stage)
        return columns, reads

    def answer_one(self, entities: Columns, keys: list[Any], found: Sequence[ReadRow]) -> Response:
        """The answer from a lone table, whose read was shared with other requests."""
        (part,) = self.parts
        part.service.log_answer(keys, found)
        results = part.as_json(part.columns(found), found)
        return _response(entities, results, self._names, [shown["receipt"] for _, shown in found])

    def answer(self, entities: Columns, columns: Columns, reads: Mapping[int, _Read]) -> Response:
        results, receipts = b"", []
        for place, part in enumerate(self.parts):
            keys, found = reads[place]
            part.service.log_answer(keys, found)
            results += part.as_json(map(columns.__getitem__, part.names), found)
            receipts += [shown["receipt"] for _, shown in found]
        return _response(entities, results, self._names, receipts)


class _TableColumns:
    """The columns of an answer that come from one table."""

    def __init__(self, view: View, service: ReadService) -> None:
        self.service = service
        self._key, self._fields, self.names = view.key, tuple(view.columns), view.features
        self._writers = [column_writer(service.description[field]) for field in view.columns]
        # `itemgetter` gives a tuple only for two names or more. Those past the fields are left out.
        self._pick = operator.itemgetter(*[*view.columns, *view.key_fields * 2])
        self._times = {
            column: spec.type
            for column, spec in zip(view.key, key_specs(service.source), strict=True)
            if spec.kind in ("date", "datetime")
        }
        self._no_row = dict.fromkeys(service.description.names)

    def keys_in(self, entities: Columns) -> list[Any]:
        for column, value_type in self._times.items():
            refuse_zoneless({column: entities[column]}, {column: value_type})
            entities = entities | {column: [from_feast(value, value_type) for value in entities[column]]}
        if len(self._key) == 1:
            return self.service.decoded_keys(entities[self._key[0]])
        parts = zip(*(entities[column] for column in self._key), strict=True)
        return self.service.decoded_keys(list(map(list, parts)))

    def read(self, columns: Columns) -> _Read:
        keys = self.keys_in(columns)
        return _Read(keys, self.service.read(keys))

    def columns(self, found: Sequence[ReadRow]) -> Iterable[Sequence[Any]]:
        """A column for each field, followed by spare ones from `_pick` that callers ignore."""
        rows = [self._pick(shown["row"] or self._no_row) for _, shown in found]
        return zip(*rows, strict=True) if rows else repeat(())

    def values(self, found: Sequence[ReadRow]) -> dict[str, Any]:
        return dict(zip(self._fields, self.columns(found), strict=False))

    def as_json(self, columns: Iterable[Sequence[Any]], found: Sequence[ReadRow]) -> bytes:
        values = map(operator.call, self._writers, columns)
        return _columns(values, *_statuses_and_times([(answer, shown["receipt"]) for answer, shown in found]))


class _Lookup:
    """Answers for a feature set by looking up whole requests, whose fields come as the entities."""

    def __init__(self, service: FeatureSetService) -> None:
        self._service = service
        self._feature_set = feature_set = service.feature_set
        self._types = types_by_column(feature_set.request)
        self._writers = {spec.name: column_writer(spec) for spec in feature_set.contract.describe().fields}

    def work(self, entities: Columns, *, full_names: bool) -> Batchable:
        feature_set, names = self._feature_set, _as_keys(entities, self._types)
        entities = dict(zip(names, entities.values(), strict=True))
        for view in feature_set.views:
            names += _fully_named(view).features if full_names else view.features
        names += [f"{feature_set.name}__" * full_names + each.name for each in feature_set.derived]
        _refuse_repeats(names)
        # As for any other feature set, a column that is not asked for is only echoed.
        takes_all = feature_set.request.describe().reshapes_records
        asked = {name: values for name, values in entities.items() if takes_all or name in self._types}
        refuse_zoneless(asked, self._types)
        records = records_in(asked, self._types) or [{} for _ in next(iter(entities.values()), ())]
        answer = partial(self._answer, entities, encode(names), as_json(records))
        return Batchable(self._service.serve, self._service.checker.check(records), answer)

    def _answer(
        self, entities: Columns, names: bytes, request: bytes, lookups: Sequence[LookupResult]
    ) -> Response:
        self._service.log.together(request, lookups, as_list=True)
        rows, results = [self._service.cells(lookup.row) for lookup in lookups], b""

        def values_of(fields: Iterable[str]) -> list[bytes]:
            return [self._writers[field]([row[field] for row in rows]) for field in fields]

        for view in self._feature_set.views:
            answers = [(lookup.answers[view.name], lookup.receipt) for lookup in lookups]
            results += _columns(values_of(view.features), *_statuses_and_times(answers))
        results += _timeless(values_of(each.name for each in self._feature_set.derived), len(rows))
        return _response(entities, results, names, [lookup.receipt for lookup in lookups])


def _needs_request(feature_set: FeatureSet) -> bool:
    """Whether its features depend on more than the keys that its views name."""
    return bool(feature_set.at or feature_set.derived or any(view.hops for view in feature_set.views))


def _as_keys(entities: Collection[str], keys: Collection[str]) -> list[str]:
    """Feast takes an entity's name for its key. No table knows it, but by custom `a` has key `a_id`."""
    lacking = {key.removesuffix("_id"): key for key in keys if key not in entities}
    return [name if name in keys else lacking.get(name, name) for name in entities]


def _fully_named(view: View) -> View:
    return replace(view, columns={field: f"{view.name}__{field}" for field in view.columns})


def _refuse_repeats(names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise HttpError(f'two columns of the answer would be "{name}"; set "full_feature_names": true')


def _statuses_and_times(answers: Iterable[tuple[Answer, str]]) -> tuple[list[str], Sequence[object]]:
    """Feast's status and time for each answer and receipt. An aggregate's time is that of the read."""
    statuses, times = [], []
    for answer, receipt in answers:
        statuses.append(status := _STATUSES[answer.status])
        times.append(_NO_TIME if status == "NOT_FOUND" else answer.event_time or Receipt.parse(receipt).time)
    return statuses, times


def _response(entities: Columns, features: bytes, names: bytes, receipts: Iterable[str]) -> Response:
    results = _timeless(map(encode, entities.values()), len(next(iter(entities.values()), ()))) + features
    # Feast's body has no place for receipts, and a strict client refuses a field that it does not know.
    header = b"colonnade-receipts", ", ".join(islice(dict.fromkeys(receipts), _RECEIPTS_SHOWN)).encode()
    return JsonResponse(b'{"results":[%b],"metadata":{"feature_names":%b}}' % (results[:-1], names), header)


def _timeless(values: Iterable[bytes], count: int) -> bytes:
    return _columns(values, ["PRESENT"] * count, [_NO_TIME] * count)


def _columns(values: Iterable[bytes], statuses: list[str], times: Sequence[object]) -> bytes:
    """Columns as JSON, each before a comma. They share their statuses and times, which are spelled once."""
    start, end = b'{"values":', b',"statuses":%b,"event_timestamps":%b},' % (encode(statuses), encode(times))
    joined = (end + start).join(values)
    return joined and start + joined + end
