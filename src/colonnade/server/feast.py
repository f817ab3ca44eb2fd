"""The three endpoints of Feast's feature server, in its shapes: a feature view is a table here."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError, did_you_mean
from colonnade.features import FeatureSet, Reading, View
from colonnade.server.bodies import parse_json
from colonnade.server.feast_values import NO_TIME, feast_columns, records_in
from colonnade.server.operations import TEXT, Backend, Call, Operation, holding, json_response, list_of
from colonnade.server.reads import TableReads
from colonnade.server.refusals import Refusal, problems_in
from colonnade.server.writes import TableWrites

_Body = TypeVar("_Body", bound=BaseModel)
# A column of rows is a list, in an object, in the body.
_ROWS_DEPTH = 3
_RECEIPTS_SHOWN = 32


class FeastRead(BaseModel):
    entities: dict[str, list[Any]]
    features: list[str] | None = None
    feature_service: str | None = None
    full_feature_names: bool = False


class FeastWrite(BaseModel):
    feature_view_name: str
    df: dict[str, list[Any]]


class FeastPush(BaseModel):
    push_source_name: str
    df: dict[str, list[Any]]
    to: Literal["online", "offline", "online_and_offline"] = "online"


class _FeastRefusal(Refusal):
    """Feast's client reads this form, JSON inside a JSON text, and raises the class that it names."""

    def __init__(self, message: str, status: int = 404, *, raised_as: str = "") -> None:
        super().__init__(message, status)
        self.raised_as = raised_as

    def body(self) -> bytes:
        return as_json(json.dumps({"module": "feast.errors", "class": self.raised_as, "message": str(self)}))


class FeastEndpoints:
    def __init__(
        self,
        reads: Mapping[str, TableReads],
        writes: Mapping[str, TableWrites],
        feature_sets: Sequence[FeatureSet],
        backend: Backend,
    ) -> None:
        self._reads = reads
        self._writes = writes
        self._services = {feature_set.name: feature_set.views for feature_set in feature_sets}
        self._backend = backend
        self._push_sources = {name: [name] for name in writes} | backend.settings.push_sources
        for source, names in self._push_sources.items():
            for name in set(names) - writes.keys():
                raise UsageError(
                    f'push source "{source}" names no table "{name}"{did_you_mean(name, writes)}'
                )

    def operations(self) -> list[Operation]:
        column = holding(values={"type": "array"}, statuses=list_of(TEXT), event_timestamps=list_of(TEXT))
        writing = self._backend.write_limits(rows_depth=_ROWS_DEPTH)
        write = Operation(
            "POST",
            "/write-to-online-store",
            "Feast: write rows to a table",
            self._write,
            "write",
            right="write",
            limits=writing,
            takes=FeastWrite,
            gives={"type": "null"},
        )
        return [
            Operation(
                "POST",
                "/get-online-features",
                "Feast: read features, or a feature set's",
                self._read,
                "read",
                limits=self._backend.read_limits(rows_depth=_ROWS_DEPTH),
                takes=FeastRead,
                gives=holding(results=list_of(column), metadata=holding(feature_names=list_of(TEXT))),
            ),
            write,
            replace(write, path="/push", summary="Feast: push rows", handle=self._push, takes=FeastPush),
        ]

    def _read(self, call: Call) -> Response:
        request = _parsed(call, FeastRead)
        views, rows = self._views(request), _row_count(request.entities, "entities")
        names = [*request.entities, *_feature_names(views, full=request.full_feature_names)]
        _refuse_repeats(names)
        present = {"statuses": ["PRESENT"] * rows, "event_timestamps": [NO_TIME] * rows}
        results = [{"values": values, **present} for values in request.entities.values()]
        keys = [self._keys(view, request.entities) for view in views]
        with self._backend.store.engine.snapshot():
            found = [self._reads[view.table.name].read(each) for view, each in zip(views, keys, strict=True)]
        for view, view_keys, (reading, answers) in zip(views, keys, found, strict=True):
            self._reads[view.table.name].record(view_keys, reading, as_json(answers))
            results += feast_columns(view, reading, answers)
        response = json_response(as_json({"results": results, "metadata": {"feature_names": names}}))
        response.headers["colonnade-receipts"] = _receipts([reading for reading, _ in found])
        return response

    def _views(self, request: FeastRead) -> Sequence[View]:
        if (service := request.feature_service) is not None:
            _require("feature set", service, self._services, raised_as="FeatureServiceNotFoundException")
            return self._services[service]
        if not request.features:
            raise Refusal('name the features, as in "features": ["table:field"], or a "feature_service"')
        fields: dict[str, dict[str, str]] = {}
        for reference in request.features:
            name, _, field = reference.partition(":")
            _require("table", name, self._reads, raised_as="FeatureViewNotFoundException")
            known = self._reads[name].table.contract.describe().names
            if field not in known:
                raise Refusal(
                    f'table "{name}" has no field "{field[:200]}"{did_you_mean(field[:200], known)}'
                )
            fields.setdefault(name, {})[field] = field
        return [replace(View.of(self._reads[name].table), columns=each) for name, each in fields.items()]

    def _keys(self, view: View, entities: Mapping[str, list[Any]]) -> list[Any]:
        for column in view.key:
            if column not in entities:
                raise Refusal(f'entities lacks "{column}", the key of table "{view.table.name}"; add it')
        parts = zip(*(entities[column] for column in view.key), strict=True)
        return self._reads[view.table.name].keys.in_json(list(map(list, parts)))

    def _write(self, call: Call) -> Response:
        request = _parsed(call, FeastWrite)
        _require("table", request.feature_view_name, self._writes, raised_as="FeatureViewNotFoundException")
        return self._write_to([request.feature_view_name], request.df)

    def _push(self, call: Call) -> Response:
        request = _parsed(call, FeastPush)
        source = request.push_source_name
        _require(
            "push source", source, self._push_sources, raised_as="PushSourceNotFoundException", status=422
        )
        return self._write_to(self._push_sources[source], request.df)

    def _write_to(self, names: Sequence[str], columns: Mapping[str, list[Any]]) -> Response:
        _row_count(columns, "df")
        writes = [self._writes[name] for name in names]
        tables = [each.table for each in writes]
        accepted = [each.accept(records_in(columns, each.table, beside=tables)) for each in writes]
        for each, instances in zip(writes, accepted, strict=True):
            each.write(instances)
        return json_response(b"null")


def _parsed(call: Call, shape: type[_Body]) -> _Body:
    try:
        return shape.model_validate(parse_json(call.body))
    except ValidationError as error:
        raise Refusal.of(problems_in(error, row=None)) from None


def _require(kind: str, name: str, known: Mapping[str, object], *, raised_as: str, status: int = 404) -> None:
    if name not in known:
        message = f'there is no {kind} "{name[:200]}"{did_you_mean(name[:200], known)}'
        raise _FeastRefusal(message, status, raised_as=raised_as)


def _row_count(columns: Mapping[str, list[Any]], name: str) -> int:
    lengths = {len(values): column for column, values in columns.items()}
    if len(lengths) > 1:
        shown = ", ".join(f'"{column}" has {length}' for length, column in list(lengths.items())[:3])
        raise Refusal(f"the columns of {name} differ in length ({shown}); give each a value for every row")
    return next(iter(lengths), 0)


def _feature_names(views: Sequence[View], *, full: bool) -> list[str]:
    if full:
        return [f"{view.name}__{field}" for view in views for field in view.columns]
    return [column for view in views for column in view.columns.values()]


def _refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        ((repeated, _),) = Counter(names).most_common(1)
        raise Refusal(f'two columns of the answer would be "{repeated}"; set "full_feature_names": true')


def _receipts(readings: Sequence[Reading]) -> str:
    """One for each table. Feast's body has no place for them, and strict clients refuse an unknown field."""
    distinct = dict.fromkeys(receipt for reading in readings for receipt in reading.receipts)
    return ", ".join(list(distinct)[:_RECEIPTS_SHOWN])
