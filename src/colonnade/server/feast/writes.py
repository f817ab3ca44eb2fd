"""Feast's `/write-to-online-store` and `/push`. Each row passes its contract, and reaches history too."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from starlette.responses import Response

from colonnade.errors import UsageError, did_you_mean
from colonnade.features import Table
from colonnade.server.bodies import write_limits
from colonnade.server.endpoints import Batchable, Call, JsonResponse, Routes
from colonnade.server.feast.messages import (
    ROWS_DEPTH,
    Columns,
    FeastPush,
    FeastWrite,
    check_lengths,
    names_in,
    parsed,
    require,
)
from colonnade.server.feast.values import records_in, refuse_zoneless, types_by_column
from colonnade.serving.backend import Backend
from colonnade.serving.tables import TableService, put_all

# Feast's `remote` client gives its two time columns these names, whatever the view calls them.
_EVENT_TIME, _CREATED = "event_timestamp", "created"
_FEASTS_TIMES = {_EVENT_TIME, _CREATED, "created_timestamp"}


def add_writes(routes: Routes, tables: Mapping[str, TableService], backend: Backend) -> None:
    push_sources = {name: [name] for name in tables} | backend.settings.push_sources
    for source, names in push_sources.items():
        for name in set(names) - tables.keys():
            raise UsageError(f'push source "{source}" names no table "{name}"{did_you_mean(name, tables)}')
    limits = write_limits(backend.settings, rows_depth=ROWS_DEPTH)

    def lane(call: Call) -> str:
        asked = names_in(call.body)
        names = push_sources.get(asked.push_source_name, [asked.feature_view_name])
        return " ".join(name for name in names if name in tables)

    post = partial(
        routes.add, "POST", pool="write", lane=lane, right="write", limits=limits, gives={"type": "null"}
    )

    def write_to(names: Sequence[str], columns: Columns) -> Response | Batchable:
        check_lengths(columns, "df")
        targets = {tables[name]: tables[name].table for name in names}
        beside = list(targets.values())
        records = {each: _records_in(columns, table, beside=beside) for each, table in targets.items()}
        if len(records) > 1:
            put_all(records, backend)
            return JsonResponse(b"null")
        [(service, own)] = records.items()
        rows = service.check_records(own)

        def respond(outcomes: Sequence[Any]) -> Response:
            service.written(rows, *outcomes)
            return JsonResponse(b"null")

        return Batchable(service.put_each, [rows], respond)

    @post(
        "/write-to-online-store",
        "Feast: write rows to a table",
        takes={"allOf": [FeastWrite], "properties": {"feature_view_name": {"enum": list(tables)}}},
    )
    def write_to_online_store(call: Call) -> Response | Batchable:
        request = parsed(call.body, FeastWrite)
        require("table", request.feature_view_name, tables)
        return write_to([request.feature_view_name], request.df)

    @post(
        "/push",
        "Feast: write rows to the tables of a push source",
        takes={"allOf": [FeastPush], "properties": {"push_source_name": {"enum": list(push_sources)}}},
    )
    def push(call: Call) -> Response | Batchable:
        request = parsed(call.body, FeastPush)
        require("push source", request.push_source_name, push_sources)
        return write_to(push_sources[request.push_source_name], request.df)


def _records_in(columns: Columns, table: Table[Any], *, beside: Sequence[Table[Any]]) -> list[dict[str, Any]]:
    """A data frame's rows as the table's records, less the columns meant only for the tables `beside` it."""
    types = types_by_column(table.contract)
    elsewhere = _FEASTS_TIMES.union(*(types_by_column(other.contract) for other in beside))
    own = {name: values for name, values in columns.items() if name in types or name not in elsewhere}
    refuse_zoneless({name: own[name] for name in own.keys() - _FEASTS_TIMES}, types)
    if table.event_time is not None and _EVENT_TIME in columns:
        event = table.contract.describe()[table.event_time]
        if own.keys().isdisjoint((event.name, *event.aliases)):
            own[event.name] = columns[_EVENT_TIME]
    return records_in(own, types)
