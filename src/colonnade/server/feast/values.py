"""Values as Feast spells them, on their way in and out. Its times are UTC, and often epoch seconds."""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Any

from pydantic_core import from_json

from colonnade.contracts import Contract, FieldSpec, ValueType
from colonnade.contracts.json_spelling import as_json
from colonnade.contracts.time_text import read_time
from colonnade.features.times import to_us
from colonnade.server.feast.messages import Columns
from colonnade.serving.answers import json_writer
from colonnade.serving.checking import SHOWN_CHARACTERS, BadRequestError, BadValue

# NumPy's "not a time", as Feast's client sends it.
_NULL_TIME = -(2**63)


def types_by_column(contract: type[Contract]) -> dict[str, ValueType]:
    return {name: spec.type for spec in contract.describe().fields for name in (spec.name, *spec.aliases)}


def records_in(columns: Columns, types: Mapping[str, ValueType]) -> list[dict[str, Any]]:
    read = dict(columns)
    for name in read.keys() & types.keys():
        if types[name].innermost.kind in ("date", "datetime", "struct"):
            read[name] = [from_feast(value, types[name]) for value in read[name]]
    return [dict(zip(read, row, strict=True)) for row in zip(*read.values(), strict=True)]


def refuse_zoneless(columns: Columns, types: Mapping[str, ValueType]) -> None:
    """A time with no zone reads two ways where its contract declares one other than UTC."""
    for name in sorted(columns.keys() & types.keys()):
        inner = types[name].innermost
        if inner.kind != "datetime" or inner.timezone in (None, "UTC"):
            continue
        message = f"With no zone this is UTC to Feast, but {inner.timezone} to the contract; give its offset"
        for row, value in enumerate(columns[name]):
            for text in filter(_is_zoneless, value if isinstance(value, list) else [value]):
                raise BadRequestError(
                    [BadValue(row, name, "timezone_aware", text[:SHOWN_CHARACTERS], message)]
                )


def _is_zoneless(value: Any) -> bool:
    return isinstance(value, str) and isinstance(moment := read_time(value), datetime) and not moment.tzinfo


def from_feast(value: Any, value_type: ValueType) -> Any:
    """Reads Feast's times, and its structs as JSON text. The rest is left for the contract to refuse."""
    with suppress(ValueError, OverflowError, OSError):
        if value_type.item and isinstance(value, list):
            return [from_feast(item, value_type.item) for item in value]
        if value == _NULL_TIME and value_type.kind in ("date", "datetime"):
            return None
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


def column_writer(spec: FieldSpec) -> Callable[[Sequence[Any]], bytes]:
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
