"""Cells, times and durations as `colonnade cells` reads them from arguments and prints them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from colonnade.errors import UsageError
from colonnade.phrases import printable
from colonnade.spans import read_span

if TYPE_CHECKING:
    from colonnade.store import Column, Row, Tombstone

_TYPES: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bytes": bytes.fromhex,
    "date": lambda text: _time_of(text, date),
    "datetime": lambda text: _time_of(text, datetime),
}


def read_duration_s(text: str) -> float:
    if re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()):
        return float(text)
    if (span := read_span(text)) is not None:
        return span.total_seconds()
    raise ValueError(f'"{text}" is not a duration; write seconds, or a number with s, m, h or d, such as 10d')


def read_timestamp_s(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    with suppress(ValueError):
        if (time := _time_of(text, datetime)).tzinfo:
            return float(time.timestamp())
    raise ValueError(f'"{text}" is not a time; write seconds, or one with a zone, such as 2024-01-15T09:00Z')


def _time_of(text: str, cls: type[date]) -> Any:
    from colonnade.contracts.time_text import read_time

    moment = read_time(text)
    if type(moment) is date and cls is datetime:
        return datetime(moment.year, moment.month, moment.day)
    if type(moment) is not cls:
        raise ValueError(f"write it like 2024-01-15{'T09:00Z' if cls is datetime else ''}")
    return moment


def read_values(assignments: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not (name and equals):
            raise UsageError(f'"{assignment}" is not NAME=VALUE; write it without spaces, such as math=91')
        stem, _, kind = name.rpartition(":")
        name, read = (stem, _TYPES[kind]) if stem and kind in _TYPES else (name, _guessed)
        if name in values:
            raise UsageError(f'column "{name}" is given twice; keep one')
        try:
            values[name] = read(text)
        except ValueError as error:
            raise UsageError(f'column "{name}": cannot read "{text}" ({error})') from None
    return values


def _guessed(text: str) -> Any:
    """Only a plain spelling is a number, so `007` and `1e5` stay text."""
    if re.fullmatch(r"0|-?[1-9][0-9]*", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text):
        return float(text)
    return {"true": True, "false": False, "null": None}.get(text, text)


def row_line(row: "Row") -> str:
    cells = [f"  {_name(name)}={_spelt(value)}" for name, value in row.items()]
    return f"{word(row.key)}{''.join(cells)}\n"


def column_line(column: "Column") -> str:
    return f"{word(column.name)}={_spelt(column.value)}  @ {column.timestamp}"


def tombstone_line(mark: "Tombstone") -> str:
    return f"{word(mark.row_key)}  {word(mark.column_name)}  @ {mark.deleted_at}"


def json_lines(rows: "Iterable[Row]") -> Iterator[str]:
    """One JSON array, written a row at a time."""
    from pydantic_core import to_json

    yield "["
    for index, row in enumerate(rows):
        data = to_json(
            as_data(row.key, map(row.column, row)),
            bytes_mode="base64",
            inf_nan_mode="strings",
            ensure_ascii=True,
        )
        yield f"{',' if index else ''}\n{data.decode()}"
    yield "\n]\n"


def as_data(key: str, columns: "Iterable[Column]") -> dict[str, Any]:
    return {
        "key": key,
        "columns": {each.name: {"value": each.value, "timestamp": each.timestamp} for each in columns},
    }


def word(text: str) -> str:
    """A key or a name, in quotes only if it would not be seen whole without them."""
    return text if text and text.isprintable() and " " not in text else _spelt(text)


def _spelt(value: Any) -> str:
    if type(value) is float or type(value) is int:
        return repr(value)
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, date):
        return value.isoformat()
    # Escapes keep a stored control character from reaching the terminal.
    return printable(_json(value))


_name = lru_cache(maxsize=4096)(word)
_json = json.JSONEncoder(ensure_ascii=False).encode
