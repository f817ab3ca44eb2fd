"""Between Feast's columns and a table's rows. In Feast a time is epoch seconds, or text that means UTC."""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Any

from pydantic_core import from_json

from colonnade.contracts import ValueType
from colonnade.features import Table
from colonnade.features.times import to_us
from colonnade.server.refusals import SHOWN_CHARACTERS, Problem, Refusal

# Feast's `remote` client gives its two time columns these names, whatever the view calls them.
_EVENT_TIME, _CREATED = "event_timestamp", "created"
RESPELLED = ("date", "datetime", "bytes", "list", "struct")


def records_in(
    columns: Mapping[str, list[Any]], table: Table[Any], *, beside: Sequence[Table[Any]]
) -> list[dict[str, Any]]:
    """A data frame's rows as the table's records, less the columns meant only for the tables `beside` it."""
    types = _types_by_column(table)
    elsewhere = {_CREATED, _EVENT_TIME, *(name for other in beside for name in _types_by_column(other))}
    own = {name: values for name, values in columns.items() if name in types or name not in elsewhere}
    if (zone := table.shape.timezone) not in (None, "UTC"):
        for name in own.keys() & types.keys() - {_EVENT_TIME, _CREATED}:
            if types[name].innermost.kind == "datetime":
                _refuse_zoneless(name, own[name], zone)
    event = table.contract.describe()[table.event_time]
    if _EVENT_TIME in columns and own.keys().isdisjoint((event.name, *event.aliases)):
        own[event.name] = columns[_EVENT_TIME]
    for name in own.keys() & types.keys():
        if types[name].kind in RESPELLED:
            own[name] = [_incoming(value, types[name]) for value in own[name]]
    return [dict(zip(own, row, strict=True)) for row in zip(*own.values(), strict=True)]


def _refuse_zoneless(name: str, values: list[Any], zone: str | None) -> None:
    for row, value in enumerate(values):
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and re.fullmatch(r"\d{4}-\d\d-\d\d[T ][\d:.,]+", each):
                message = f"With no zone this is UTC to Feast, but {zone} to the contract; give its offset"
                raise Refusal.of([Problem(row, name, "timezone_aware", each[:SHOWN_CHARACTERS], message)])


def _types_by_column(table: Table[Any]) -> dict[str, ValueType]:
    fields = table.contract.describe().fields
    return {name: spec.type for spec in fields for name in (spec.name, *spec.aliases)}


def outgoing(value: Any) -> Any:
    if isinstance(value, date):
        return to_us(value) // 1_000_000
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return list(map(outgoing, value)) if isinstance(value, list) else value


def _incoming(value: Any, value_type: ValueType) -> Any:
    """What cannot be read is left for the contract to refuse."""
    with suppress(ValueError, OverflowError, OSError):
        if value_type.item and isinstance(value, list):
            return [_incoming(item, value_type.item) for item in value]
        if value_type.kind == "struct" and isinstance(value, str):
            return from_json(value)
        if value_type.kind in ("date", "datetime") and (moment := _moment(value, value_type)):
            is_day = value_type.kind == "date" and moment.astimezone(UTC).time() == time()
            return moment.astimezone(UTC).date() if is_day else moment
    return value


def _moment(value: Any, value_type: ValueType) -> datetime | None:
    if type(value) is int and value_type.format is None:
        return datetime.fromtimestamp(value, UTC)
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[T ]", value):
        moment = datetime.fromisoformat(value)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
