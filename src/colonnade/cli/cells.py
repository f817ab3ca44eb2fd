"""`colonnade cells`: the wide-column store by itself."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.options import json_option, show, store_option
from colonnade.errors import UsageError
from colonnade.phrases import counted

if TYPE_CHECKING:
    from colonnade.store import Column, Keyspace, Row

_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _duration_s(text: str) -> float:
    if match := re.fullmatch(r"([0-9]*\.?[0-9]+)\s*([smhd]?)", text.strip()):
        return float(match[1]) * _UNITS_S[match[2]]
    raise ValueError(f'"{text}" is not a duration; write seconds, or a number with s, m, h or d, such as 10d')


def _timestamp_s(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time.timestamp()
    raise ValueError(f'"{text}" is not a time; write seconds, or one with a zone, such as 2024-01-15T09:00Z')


def _guessed(text: str) -> Any:
    """Only a plain spelling is a number, so `007` and `1e5` stay text."""
    if re.fullmatch(r"0|-?[1-9][0-9]*", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text):
        return float(text)
    return {"true": True, "false": False, "null": None}.get(text, text)


_TYPES: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bytes": bytes.fromhex,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}

timestamp_option = click.option(
    "--timestamp", type=_timestamp_s, metavar="TIME", help="Seconds, or a time such as 2024-01-15T09:00Z."
)


@click.group()
def cells() -> None:
    """Read and write the wide-column store directly."""


@cells.command()
@click.argument("family")
@click.argument("row_key")
@click.argument("assignments", metavar="NAME[:TYPE]=VALUE...", nargs=-1, required=True)
@timestamp_option
@click.option(
    "--ttl", type=_duration_s, metavar="DURATION", help="Expire after this long: 90, 15m, 12h, 30d."
)
@store_option
@json_option
def put(
    family: str,
    row_key: str,
    assignments: tuple[str, ...],
    timestamp: float | None,
    ttl: float | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Write cells to a row.

    The store and the family are created if need be.

    91, 3.5, true, false and null are read as such, and anything else is text. To choose, add a type:
    zip:str=10001, born:date=2009-05-01. The types are str, int, float, bytes (in hex), date and datetime.
    """
    from colonnade.store import ColumnFamilyAlreadyExistsError, Keyspace

    values = _values(assignments)
    # A trial in memory refuses bad input before it can leave an empty store or family behind.
    with Keyspace() as trial:
        trial.create_column_family(family).put_row(row_key, values, timestamp=timestamp, ttl=ttl)
    with _open(store, create=True) as keyspace:
        with suppress(ColumnFamilyAlreadyExistsError):
            keyspace.create_column_family(family)
        written = keyspace.get_column_family(family).put_row(row_key, values, timestamp=timestamp, ttl=ttl)
    lost = len(values) - written
    text = f"wrote {counted(written, 'cell')}" + (f"; {lost} lost to a newer write or delete" if lost else "")
    show(text, {"written": written, "lost": lost}, as_json=as_json)


@cells.command()
@click.argument("family")
@click.argument("row_key")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@store_option
@json_option
def get(family: str, row_key: str, names: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """Print a row's live cells with their timestamps."""
    with _open(store) as keyspace:
        row = keyspace.get_column_family(family).get_row(row_key)
    columns = [row.column(name) for name in dict.fromkeys(names or row)]
    lines = [f"{_word(column.name)}={_spelt(column.value)}  @ {column.timestamp}" for column in columns]
    show("\n".join(lines), _as_data(row.key, columns), as_json=as_json)


@cells.command()
@click.argument("family", required=False)
@click.option("--start", metavar="KEY", help="The first key, inclusive.")
@click.option("--end", metavar="KEY", help="The last key, inclusive.")
@click.option("--prefix", metavar="TEXT", help="Only keys that start with this.")
@click.option(
    "--column", "-c", "names", metavar="NAME", multiple=True, help="Only this column. May be repeated."
)
@click.option("--reverse", is_flag=True, help="Last key first.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many rows.")
@click.option("--tombstones", is_flag=True, help="List the family's tombstones instead.")
@store_option
@json_option
def scan(
    family: str | None,
    names: tuple[str, ...],
    tombstones: bool,
    store: str | None,
    as_json: bool,
    **bounds: Any,
) -> None:
    """Print a family's live rows in key order. With no FAMILY, list the families."""
    if (tombstones or family is None) and (
        names or any(value is not None and value is not False for value in bounds.values())
    ):
        raise UsageError(
            "bounds, --column and --limit choose rows: name a family, and leave out --tombstones"
        )
    with _open(store) as keyspace:
        if family is None:
            found = keyspace.column_family_names()
            show("\n".join(map(_word, found)) or "no families", found, as_json=as_json)
            return
        source = keyspace.get_column_family(family)
        if tombstones:
            marks = source.get_tombstones()
            lines = [
                f"{_word(each.row_key)}  {_word(each.column_name)}  @ {each.deleted_at}" for each in marks
            ]
            show("\n".join(lines) or "no tombstones", marks, as_json=as_json)
            return
        rows = source.query_with_filter(names, **bounds) if names else source.range_query(**bounds)
        sys.stdout.writelines(_json_lines(rows) if as_json else map(_line, rows))


@cells.command()
@click.argument("family")
@click.argument("row_key")
@click.argument("name", required=False)
@timestamp_option
@store_option
@json_option
def delete(
    family: str, row_key: str, name: str | None, timestamp: float | None, store: str | None, as_json: bool
) -> None:
    """Delete one cell, or with no NAME the whole row.

    Later writes must be newer than --timestamp: by default, each cell's own.
    """
    with _open(store) as keyspace:
        source = keyspace.get_column_family(family)
        if name is None:
            source.delete_row(row_key, timestamp=timestamp)
        else:
            source.delete_column(row_key, name, timestamp=timestamp)
    what = f"row {_word(row_key)}" if name is None else f"{_word(name)} from row {_word(row_key)}"
    show(f"deleted {what}", {"key": row_key, "column": name}, as_json=as_json)


@cells.command()
@click.argument("family", required=False)
@click.option(
    "--grace",
    type=_duration_s,
    metavar="DURATION",
    help="Keep what died more recently than this. [default: 10d]",
)
@store_option
@json_option
def compact(family: str | None, grace: float | None, store: str | None, as_json: bool) -> None:
    """Forget old tombstones and expired cells.

    With no FAMILY, every family is compacted. The space is given back.
    """
    with _open(store) as keyspace:
        target = keyspace if family is None else keyspace.get_column_family(family)
        forgotten = target.compact() if grace is None else target.compact(grace=grace)
    show(f"forgot {counted(forgotten, 'dead cell')}", {"forgotten": forgotten}, as_json=as_json)


@cells.command()
@click.argument("file", type=click.Path())
@store_option
@json_option
def save(file: str, store: str | None, as_json: bool) -> None:
    """Write the whole keyspace to a portable JSON file."""
    with _open(store) as keyspace:
        keyspace.save(file)
        names = keyspace.column_family_names()
    show(f"saved {_families(names)} to {file}", {"file": file, "families": names}, as_json=as_json)


@cells.command()
@click.argument("file", type=click.Path())
@store_option
@json_option
def load(file: str, store: str | None, as_json: bool) -> None:
    """Fill a new store from a save file."""
    from colonnade.settings import Settings
    from colonnade.store import Keyspace

    with Keyspace.load(file, Settings(store=store).store) as keyspace:
        names = keyspace.column_family_names()
    show(f"loaded {_families(names)} from {file}", {"file": file, "families": names}, as_json=as_json)


def _open(store: str | None, *, create: bool = False) -> "Keyspace":
    from colonnade.settings import Settings
    from colonnade.store import Keyspace

    return Keyspace(Settings(store=store).store, create=create)


def _values(assignments: tuple[str, ...]) -> dict[str, Any]:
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


def _line(row: "Row") -> str:
    return "  ".join([_word(row.key), *(f"{_word(name)}={_spelt(row[name])}" for name in row)]) + "\n"


def _json_lines(rows: "Iterable[Row]") -> Iterator[str]:
    """One JSON array, written a row at a time."""
    from pydantic_core import to_json

    yield "["
    for index, row in enumerate(rows):
        data = to_json(
            _as_data(row.key, row.columns.values()),
            bytes_mode="base64",
            inf_nan_mode="strings",
            ensure_ascii=True,
        )
        yield f"{',' if index else ''}\n{data.decode()}"
    yield "\n]\n"


def _as_data(key: str, columns: "Iterable[Column]") -> dict[str, Any]:
    return {
        "key": key,
        "columns": {each.name: {"value": each.value, "timestamp": each.timestamp} for each in columns},
    }


def _spelt(value: Any) -> str:
    if type(value) in (int, float):
        return repr(value)
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, date):
        return value.isoformat()
    # Escapes keep a stored control character from reaching the terminal.
    return json.dumps(value, ensure_ascii=not str(value).isprintable(), default=str)


def _word(text: str) -> str:
    return text if text and text.isprintable() and " " not in text else _spelt(text)


def _families(names: list[str]) -> str:
    return counted(len(names), "family", "families")
