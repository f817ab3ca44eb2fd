"""`/tables/NAME/...`: reading a table or an aggregate, and writing a table, which ends once on disk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json, record_reader
from colonnade.errors import did_you_mean
from colonnade.server.bodies import read_limits, write_limits
from colonnade.server.endpoints import (
    STATUS,
    TEXT,
    Batchable,
    Call,
    FieldOf,
    JsonResponse,
    Routes,
    in_lane,
    lane_of,
    list_of,
    object_of,
    one_or_many,
)
from colonnade.server.errors import HttpError
from colonnade.serving.checking import BadValue, parse_json
from colonnade.serving.tables import ReadService, TableService
from colonnade.serving.views import key_specs
from colonnade.settings import Settings

_COUNT = {"type": "integer"}
_WRITTEN = object_of(
    table=TEXT, commit={"type": ["integer", "null"]}, rows=_COUNT, late=_COUNT, unchanged=_COUNT
)


def add_reads(routes: Routes, service: ReadService, settings: Settings) -> None:
    path, query = f"/tables/{service.source.name}", _KeyQuery(service)
    row = replace(service.description.without_validators(), name=f"{service.description.name}Row")
    answer = object_of(row={"anyOf": [row, {"type": "null"}]}, status=STATUS, receipt=TEXT)
    key_forms = [object_of(**query.schemas), *(query.schemas.values() if len(query.schemas) == 1 else ())]
    add = partial(routes.add, pool="read", lane=in_lane(lane_of([service.source])))

    @add("GET", f"{path}/rows", "Read one key", query=query.schemas, gives=answer)
    def read_one(call: Call) -> Batchable:
        keys = [query.key_in(call.query)]
        return Batchable(
            service.read, keys, lambda found: JsonResponse(service.log_answer(keys, found, as_list=False))
        )

    @add(
        "POST",
        f"{path}/read",
        "Read a list of keys, from one snapshot",
        limits=read_limits(settings),
        takes=list_of({"anyOf": key_forms}),
        gives=list_of(answer),
    )
    def read_many(call: Call) -> Batchable:
        given, is_list = call.items()
        if not is_list:
            example = ", ".join(f'"{field}": ...' for field in query.schemas)
            raise HttpError(f"the body must be a list of keys, such as [{{{example}}}]")
        keys = service.decoded_keys(given)
        return Batchable(service.read, keys, lambda found: JsonResponse(service.log_answer(keys, found)))


def add_writes(routes: Routes, service: TableService, settings: Settings) -> None:
    table, query, limits = service.table, _KeyQuery(service), write_limits(settings)
    path = f"/tables/{table.name}/rows"
    changeable = {
        spec.name: FieldOf(table.contract, spec.name)
        for spec in service.description.fields
        if not spec.computed and spec.name not in table.key
    }
    # In a key, the event time says which row to delete, and not when.
    dated_by = [] if table.event_time is None or table.event_time in table.key else [table.event_time]
    add = partial(routes.add, pool="change", lane=in_lane(table.name), right="write", gives=_WRITTEN)

    @add(
        "POST",
        path,
        "Write a record, or a list of them: all or none",
        pool="write",
        limits=limits,
        takes=one_or_many(table.contract),
    )
    def put(call: Call) -> Batchable:
        rows = service.check_records(call.items()[0])
        return Batchable(
            service.put_each, [rows], lambda outcomes: JsonResponse(as_json(service.written(rows, *outcomes)))
        )

    @add(
        "PATCH",
        path,
        "Change some fields of the row being served",
        query=query.schemas,
        limits=limits,
        takes={"type": "object", "properties": changeable},
    )
    def update(call: Call) -> Response:
        service.check_keys([key := query.key_in(call.query)])
        if not isinstance(changes := parse_json(call.body), dict):
            raise HttpError('the body must be an object of fields and their new values: {"field": value}')
        return JsonResponse(as_json(service.update(key, changes)))

    @add(
        "DELETE",
        path,
        "Stop serving a key" + (", from the given event time or from now" if dated_by else ""),
        query=query.schemas | {field: FieldOf(table.contract, field) for field in dated_by},
        optional_query=dated_by,
    )
    def delete(call: Call) -> Response:
        key = query.fields_in(call.query, optional=dated_by)
        event_time = key.pop(dated_by[0], None) if dated_by else None
        service.check_keys([key])
        return JsonResponse(as_json(service.delete(key, event_time=event_time)))


class _KeyQuery:
    """Reads a key from a query string."""

    def __init__(self, service: ReadService) -> None:
        source = service.source
        self.schemas = {field: FieldOf(source.key_contract(field), field) for field in source.key_fields}
        self._service = service
        self._read = record_reader(key_specs(source), all_text=True)

    def fields_in(self, query: bytes, *, optional: Sequence[str] = ()) -> dict[str, Any]:
        """The key's fields, and any of the `optional` parameters."""
        pairs = _parameters(query.decode(errors="replace"))
        given: dict[str, Any] = dict(pairs)
        if len(given) < len(pairs) or given.keys() - optional != self.schemas.keys():
            raise self._service.checker.error(self._misnamed(pairs, optional))
        return given if self._read is None else self._read(given)

    def key_in(self, query: bytes) -> Any:
        """The key alone: its value, which is quicker to check, if it has one field."""
        given = self.fields_in(query)
        return given.popitem()[1] if len(given) == 1 else given

    def _misnamed(self, pairs: list[tuple[str, str]], optional: Sequence[str]) -> list[BadValue]:
        known, seen, values = [*self.schemas, *optional], set(), []
        for name, value in pairs[: len(known) + 10]:
            if name not in known:
                message = f"Unknown parameter{did_you_mean(name[:200], known)}"
                values.append(BadValue(0, name, "extra_forbidden", value, message))
            elif name in seen:
                message = (
                    f"This is given twice; POST several keys to /tables/{self._service.source.name}/read"
                )
                values.append(BadValue(0, name, "repeated", value, message))
            seen.add(name)
        return values + [
            BadValue(0, field, "missing", None, f"A key is required; add ?{field}=... to the address")
            for field in self.schemas
            if field not in seen
        ]


def _parameters(query: str) -> list[tuple[str, str]]:
    pairs = [part.partition("=")[::2] for part in query.split("&") if part]
    if "%" in query or "+" in query:
        return [(unquote_plus(name), unquote_plus(value)) for name, value in pairs]
    return pairs
