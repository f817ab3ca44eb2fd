"""`colonnade cells`: the wide-column store by itself."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli import cell_text
from colonnade.cli.cell_text import read_duration_s, read_timestamp_s, word
from colonnade.cli.options import json_option, show, store_option
from colonnade.cli.stores import command_settings, project_option
from colonnade.errors import UsageError
from colonnade.phrases import counted

if TYPE_CHECKING:
    from colonnade.store import Keyspace

timestamp_option = click.option(
    "--timestamp", type=read_timestamp_s, metavar="TIME", help="Seconds, or a time such as 2024-01-15T09:00Z."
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
    "--ttl", type=read_duration_s, metavar="DURATION", help="Expire after this long: 90, 15m, 12h, 30d."
)
@store_option
@project_option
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

    values = cell_text.read_values(assignments)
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
@project_option
@json_option
def get(family: str, row_key: str, names: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """Print a row's live cells with their timestamps."""
    with _open(store) as keyspace:
        row = keyspace.get_column_family(family).get_row(row_key)
    columns = [row.column(name) for name in dict.fromkeys(names or row)]
    show("\n".join(map(cell_text.column_line, columns)), cell_text.as_data(row.key, columns), as_json=as_json)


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
@project_option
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
            show("\n".join(map(word, found)) or "no families", found, as_json=as_json)
            return
        source = keyspace.get_column_family(family)
        if tombstones:
            marks = source.get_tombstones()
            show("\n".join(map(cell_text.tombstone_line, marks)) or "no tombstones", marks, as_json=as_json)
            return
        rows = source.query_with_filter(names, **bounds) if names else source.range_query(**bounds)
        sys.stdout.writelines(cell_text.json_lines(rows) if as_json else map(cell_text.row_line, rows))


@cells.command()
@click.argument("family")
@click.argument("row_key")
@click.argument("name", required=False)
@timestamp_option
@store_option
@project_option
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
    what = f"row {word(row_key)}" if name is None else f"{word(name)} from row {word(row_key)}"
    show(f"deleted {what}", {"key": row_key, "column": name}, as_json=as_json)


@cells.command()
@click.argument("family", required=False)
@click.option(
    "--grace",
    type=read_duration_s,
    metavar="DURATION",
    help="Keep what died more recently than this. [default: 10d]",
)
@store_option
@project_option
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
@project_option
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
@project_option
@json_option
def load(file: str, store: str | None, as_json: bool) -> None:
    """Fill a new store from a save file."""
    from colonnade.store import Keyspace

    with Keyspace.load(file, command_settings(store=store).store) as keyspace:
        names = keyspace.column_family_names()
    show(f"loaded {_families(names)} from {file}", {"file": file, "families": names}, as_json=as_json)


def _open(store: str | None, *, create: bool = False) -> "Keyspace":
    from colonnade.store import Keyspace

    return Keyspace(command_settings(store=store).store, create=create)


def _families(names: list[str]) -> str:
    return counted(len(names), "family", "families")
