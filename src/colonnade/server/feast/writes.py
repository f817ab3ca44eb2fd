"""Feast's `/write-to-online-store` and `/push`. Each row passes its contract, and reaches history too."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import partial
from typing import Any

from pydantic_core import from_json
from starlette.responses import Response

from colonnade.contracts import ValueType
from colonnade.contracts.time_text import read_time
from colonnade.errors import UsageError, did_you_mean
from colonnade.features import Table
from colonnade.server.bodies import write_limits
from colonnade.server.endpoints import Call, JsonResponse, Routes
from colonnade.server.feast.messages import (
    ROWS_DEPTH,
    Columns,
    FeastPush,
    FeastWrite,
    check_lengths,
    parsed,
    require,
)
from colonnade.serving.backend import Backend
from colonnade.serving.checking import SHOWN_CHARACTERS, BadRequestError, BadValue
from colonnade.serving.tables import TableService, put_all

# Feast's `remote` client gives its two time columns these names, whatever the view calls them.
_EVENT_TIME, _CREATED = "event_timestamp", "created"


def add_writes(routes: Routes, tables: Mapping[str, TableService], backend: Backend) -> None:
    push_sources = {name: [name] for name in tables} | backend.settings.push_sources
    for source, names in push_sources.items():
        for name in set(names) - tables.keys():
            raise UsageError(f'push source "{source}" names no table "{name}"{did_you_mean(name, tables)}')
    limits = write_limits(backend.settings, rows_depth=ROWS_DEPTH)
    post = partial(routes.add, "POST", pool="write", right="write", limits=limits, gives={"type": "null"})

    def write_to(names: Sequence[str], columns: Columns) -> Response:
        check_lengths(columns, "df")
        targets = {tables[name]: tables[name].table for name in names}
        beside = list(targets.values())
        put_all(
            {each: _records_in(columns, table, beside=beside) for each, table in targets.items()}, backend
        )
        return JsonResponse(b"null")

    @post(
        "/write-to-online-store",
        "Feast: write rows to a table",
        takes={"allOf": [FeastWrite], "properties": {"feature_view_name": {"enum": list(tables)}}},
    )
    def write_to_online_store(call: Call) -> Response:
        request = parsed(call.body, FeastWrite)
        require("table", request.feature_view_name, tables)
        return write_to([request.feature_view_name], request.df)

    @post(
        "/push",
        "Feast: write rows to the tables of a push source",
        takes={"allOf": [FeastPush], "properties": {"push_source_name": {"enum": list(push_sources)}}},
    )
    def push(call: Call) -> Response:
        request = parsed(call.body, FeastPush)
        require("push source", request.push_source_name, push_sources)
        return write_to(push_sources[request.push_source_name], request.df)


def _records_in(columns: Columns, table: Table[Any], *, beside: Sequence[Table[Any]]) -> list[dict[str, Any]]:
    """A data frame's rows as the table's records, less the columns meant only for the tables `beside` it."""
    types = _types_by_column(table)
    elsewhere = {_CREATED, _EVENT_TIME, *(name for other in beside for name in _types_by_column(other))}
    own = {name: values for name, values in columns.items() if name in types or name not in elsewhere}
    if (zone := table.schema.timezone) not in (None, "UTC"):
        for name in own.keys() & types.keys() - {_EVENT_TIME, _CREATED}:
            if types[name].innermost.kind == "datetime":
                _refuse_zoneless(name, own[name], zone)
    event = table.contract.describe()[table.event_time]
    if _EVENT_TIME in columns and own.keys().isdisjoint((event.name, *event.aliases)):
        own[event.name] = columns[_EVENT_TIME]
    for name in own.keys() & types.keys():
        if types[name].innermost.kind in ("date", "datetime", "struct"):
            own[name] = [_from_feast(value, types[name]) for value in own[name]]
    return [dict(zip(own, row, strict=True)) for row in zip(*own.values(), strict=True)]


def _types_by_column(table: Table[Any]) -> dict[str, ValueType]:
    fields = table.contract.describe().fields
    return {name: spec.type for spec in fields for name in (spec.name, *spec.aliases)}


def _refuse_zoneless(name: str, values: list[Any], zone: str | None) -> None:
    for row, value in enumerate(values):
        for each in value if isinstance(value, list) else [value]:
            if (
                isinstance(each, str)
                and isinstance(moment := read_time(each), datetime)
                and not moment.tzinfo
            ):
                message = f"With no zone this is UTC to Feast, but {zone} to the contract; give its offset"
                raise BadRequestError(
                    [BadValue(row, name, "timezone_aware", each[:SHOWN_CHARACTERS], message)]
                )


def _from_feast(value: Any, value_type: ValueType) -> Any:
    """Reads Feast's times, and its structs as JSON text. The rest is left for the contract to refuse."""
    with suppress(ValueError, OverflowError, OSError):
        if value_type.item and isinstance(value, list):
            return [_from_feast(item, value_type.item) for item in value]
        if value_type.kind == "struct" and isinstance(value, str):
            return from_json(value)
        if value_type.kind in ("date", "datetime") and (moment := _moment(value, value_type)):
            is_day = value_type.kind == "date" and moment.astimezone(UTC).time() == time()
            return moment.astimezone(UTC).date() if is_day else moment
    return value


def _moment(value: Any, value_type: ValueType) -> datetime | None:
    """In Feast a time is epoch seconds, or text that means UTC unless it has an offset."""
    if type(value) is int and value_type.format is None:
        return datetime.fromtimestamp(value, UTC)
    if isinstance(value, str) and isinstance(moment := read_time(value), datetime):
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
