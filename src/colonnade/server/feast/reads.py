"""Feast's `/get-online-features`: a column for each entity and feature, with a status and a time per cell.

Unlike in Feast, an expired value is null.
"""

import base64
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache, partial
from itertools import islice, repeat
from typing import Any, NamedTuple

from msgspec.json import encode
from starlette.responses import Response

from colonnade.contracts import FieldSpec
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import did_you_mean
from colonnade.features import FeatureSet, View
from colonnade.features.declarations.assembly import Assembly, Stage
from colonnade.features.times import to_us
from colonnade.server.bodies import read_limits
from colonnade.server.endpoints import TEXT, Batchable, Call, JsonResponse, Routes, list_of, object_of
from colonnade.server.errors import HttpError
from colonnade.server.feast.messages import ROWS_DEPTH, Columns, FeastRead, check_lengths, parsed, require
from colonnade.serving.backend import Backend
from colonnade.serving.tables import Found, TableService, json_writer
from colonnade.serving.views import table_names

_COLUMN = object_of(values={"type": "array"}, statuses=list_of(TEXT), event_timestamps=list_of(TEXT))
_ANSWER = object_of(results=list_of(_COLUMN), metadata=object_of(feature_names=list_of(TEXT)))

_NO_TIME = "1970-01-01T00:00:00Z"
_STATUSES = {"found": "PRESENT", "expired": "OUTSIDE_MAX_AGE", "missing": "NOT_FOUND", "deleted": "NOT_FOUND"}
_RECEIPTS_SHOWN = 32
_NULL_CELL_BYTES = len(f'null,"NOT_FOUND","{_NO_TIME}",')
# A cached layout keeps its request's names in memory.
_CACHED_BODY_BYTES = 256 << 10


def add_reads(
    routes: Routes, tables: Mapping[str, TableService], feature_sets: Sequence[FeatureSet], backend: Backend
) -> None:
    services = {feature_set.name: feature_set.views for feature_set in feature_sets}

    def new_layout(
        service: str | None, features: Sequence[str] | None, entities: Sequence[str], full_names: bool
    ) -> _AnswerLayout:
        if service is None:
            return _AnswerLayout(_views_of(features, tables), tables, entities, full_names=full_names)
        require("feature set", service, services)
        return _AnswerLayout(services[service], tables, entities, full_names=full_names)

    # A client asks for the same features again and again, with other keys.
    cached_layout = lru_cache(maxsize=64)(new_layout)

    @routes.add(
        "POST",
        "/get-online-features",
        "Feast: read features, or a feature set's",
        pool="read",
        limits=read_limits(backend.settings, rows_depth=ROWS_DEPTH),
        takes=FeastRead,
        gives=_ANSWER,
    )
    def get_online_features(call: Call) -> Response | Batchable:
        request = parsed(call.body, FeastRead)
        entities, service = request.entities, request.feature_service
        check_lengths(entities, "entities")
        features = request.features if service is None else None
        layout_for = cached_layout if len(call.body) <= _CACHED_BODY_BYTES else new_layout
        layout = layout_for(service, features, tuple(entities), request.full_feature_names)
        if len(next(iter(entities.values()), ())) * layout.null_row_bytes > backend.max_answer_bytes:
            raise backend.answer_too_large()
        if len(layout.parts) == 1:
            (part,) = layout.parts
            keys = part.keys_in(entities)
            return Batchable(part.service.read, keys, partial(layout.answer_one, entities, keys))
        with backend.store.engine.snapshot():
            columns, reads = layout.assemble(entities, _TableColumns.read)
        return layout.answer(entities, columns, reads)


def _views_of(features: Sequence[str] | None, tables: Mapping[str, TableService]) -> list[View]:
    """A view of each table that the `table:field` references name, with just those fields."""
    if not features:
        raise HttpError('name the features, as in "features": ["table:field"], or a "feature_service"')
    fields: dict[str, dict[str, str]] = {}
    for reference in features:
        name, _, field = reference[:400].partition(":")
        require("table", name, tables)
        if field not in (description := tables[name].description):
            raise HttpError(f'table "{name}" has no field "{field}"{did_you_mean(field, description.names)}')
        fields.setdefault(name, {})[field] = field
    return [replace(View.of(tables[name].table), columns=each) for name, each in fields.items()]


class _Read(NamedTuple):
    """The keys that one table was asked for, and what it had."""

    keys: list[Any]
    found: Sequence[Found]


class _AnswerLayout:
    """The columns of the answer to every request for the same features, whatever its keys."""

    def __init__(
        self,
        views: Sequence[View],
        tables: Mapping[str, TableService],
        entities: Sequence[str],
        *,
        full_names: bool,
    ) -> None:
        names, table_of = list(entities), table_names(views)
        if full_names:
            views = [
                replace(view, columns={field: f"{view.name}__{field}" for field in view.columns})
                for view in views
            ]
        for view in views:
            for column in set(view.key) - set(entities):
                raise HttpError(
                    f'entities lacks "{column}", the key of table "{table_of[view.name]}"; add it'
                )
            names += view.features
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise HttpError(
                    f'two columns of the answer would be "{name}"; set "full_feature_names": true'
                )
        self.parts = [_TableColumns(view, tables[table_of[view.name]]) for view in views]
        self.null_row_bytes = len(names) * _NULL_CELL_BYTES
        self._names = encode(names)
        self._assembly = Assembly.of(views)

    def assemble(
        self, entities: Columns, read: Callable[["_TableColumns", Columns], _Read]
    ) -> tuple[Columns, dict[int, _Read]]:
        """The entities beside their features, and what was read for each of `parts`."""
        columns, reads = dict(entities), {}

        def read_stage(stage: Stage) -> Iterator[list[dict[str, Any]]]:
            for view in stage:
                reads[view] = read(self.parts[view], columns)
                yield [self.parts[view].values(reads[view].found)]

        self._assembly.fill([columns], read_stage)
        return columns, reads

    def answer_one(self, entities: Columns, keys: list[Any], found: Sequence[Found]) -> Response:
        """The answer from a lone table, whose read was shared with other requests."""
        return self.answer(entities, *self.assemble(entities, lambda _part, _columns: _Read(keys, found)))

    def answer(self, entities: Columns, columns: Columns, reads: Mapping[int, _Read]) -> Response:
        count = len(next(iter(entities.values()), ()))
        receipts: dict[str, None] = {}
        results = _columns(map(encode, entities.values()), ["PRESENT"] * count, [_NO_TIME] * count)
        for place, part in enumerate(self.parts):
            keys, found = reads[place]
            part.service.log_answer(keys, found)
            results += part.as_json(columns, found)
            for _, shown in found:
                receipts[shown["receipt"]] = None
        # Feast's body has no place for receipts, and a strict client refuses a field that it does not know.
        header = b"colonnade-receipts", ", ".join(islice(receipts, _RECEIPTS_SHOWN)).encode()
        body = b'{"results":[%b],"metadata":{"feature_names":%b}}' % (results[:-1], self._names)
        return JsonResponse(body, header)


class _TableColumns:
    """The columns of an answer that come from one table."""

    def __init__(self, view: View, service: TableService) -> None:
        self.service = service
        self._key, self._fields, self._names = view.key, tuple(view.columns), view.features
        self._writers = [_column_writer(service.description[field]) for field in view.columns]
        # `itemgetter` gives a tuple only for two names or more. Those past the fields are left out.
        self._pick = operator.itemgetter(*[*view.columns, *service.table.key, service.table.event_time])
        self._no_row = dict.fromkeys(service.description.names)

    def keys_in(self, entities: Columns) -> list[Any]:
        if len(self._key) == 1:
            return self.service.decoded_keys(entities[self._key[0]])
        parts = zip(*(entities[column] for column in self._key), strict=True)
        return self.service.decoded_keys(list(map(list, parts)))

    def read(self, columns: Columns) -> _Read:
        keys = self.keys_in(columns)
        return _Read(keys, self.service.read(keys))

    def values(self, found: Sequence[Found]) -> dict[str, Any]:
        """A column for each field."""
        rows = [self._pick(shown["row"] or self._no_row) for _, shown in found]
        return dict(zip(self._fields, zip(*rows, strict=True) if rows else repeat(()), strict=False))

    def as_json(self, columns: Columns, found: Sequence[Found]) -> bytes:
        statuses, times = [], []
        for answer, _ in found:
            statuses.append(status := _STATUSES[answer.status])
            times.append(_NO_TIME if status == "NOT_FOUND" else answer.event_time)
        values = map(columns.__getitem__, self._names)
        return _columns(map(operator.call, self._writers, values), statuses, times)


def _columns(values: Iterable[bytes], statuses: list[str], times: Sequence[object]) -> bytes:
    """Columns as JSON, each before a comma. They share their statuses and times, which are spelled once."""
    start, end = b'{"values":', b',"statuses":%b,"event_timestamps":%b},' % (encode(statuses), encode(times))
    joined = (end + start).join(values)
    return joined and start + joined + end


def _column_writer(spec: FieldSpec) -> Callable[[Sequence[Any]], bytes]:
    if spec.type.innermost.kind in ("date", "datetime", "bytes"):
        return lambda values: as_json(list(map(_as_feast, values)))
    return json_writer([spec])


def _as_feast(value: Any) -> Any:
    """In Feast a time is epoch seconds, and bytes are standard base64."""
    if isinstance(value, date):
        return to_us(value) // 1_000_000
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return list(map(_as_feast, value)) if isinstance(value, list) else value
