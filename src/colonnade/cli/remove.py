"""`colonnade delete` and `colonnade erase`: the two ways to remove a key."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.options import definitions_option, json_option, store_option
from colonnade.cli.stores import (
    confirm,
    key_argument,
    open_store,
    show_written,
    table_argument,
    typed_key,
    yes_option,
)
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.features.read.current import Readable

SHOWN_KEYS = 5


@click.command()
@table_argument
@key_argument
@click.option("--event-time", metavar="TIME", help="When the key stopped being true. [default: now]")
@store_option
@definitions_option
@json_option
def delete(
    table_name: str,
    key: tuple[str, ...],
    event_time: str | None,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Stop serving KEY. Earlier labels still see its history."""
    from colonnade.cli.definitions import load

    table = load(definitions).table(table_name)
    typed = typed_key(table, key)
    with open_store(store) as features:
        # A delete may be a table's first write, but at a prompt that is a mistyped store or table.
        known = features.read(table, [typed]).answers[0].status != "missing"
        report = features.delete(table, typed, event_time=event_time)
    note = "" if known else "\nThe key had no row. The delete is kept, to stop an older row that comes late."
    show_written(report, features, note=note, as_json=as_json)


@click.command()
@table_argument
@click.argument("words", metavar="[KEY]...", nargs=-1)
@click.option(
    "--keys", metavar="FILE", type=click.Path(), help="A data file with a column for each field of the key."
)
@yes_option
@store_option
@definitions_option
@json_option
def erase(
    table_name: str,
    words: tuple[str, ...],
    keys: str | None,
    yes: bool,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Remove every byte of each KEY, for good, in one pass.

    Its row, its history and its entries in the serving log all go, so past training sets can no longer be
    rebuilt with it. If TABLE is an aggregate, every row that was ever in the group KEY goes. Backups are
    not touched. A key of several fields takes a word for each. With more than one key, it asks first.
    """
    from colonnade.cli.definitions import load

    if not words and keys is None:
        raise UsageError("name the keys to erase, or a file of them with --keys")
    table = load(definitions).source(table_name)
    size = len(table.key_fields)
    typed = [typed_key(table, words[start : start + size]) for start in range(0, len(words), size)]
    typed += [] if keys is None else _keys_in(keys, table)
    with open_store(store) as features:
        if len(typed) > 1:
            shown = ", ".join(map(repr, table.key_texts(typed[:SHOWN_KEYS])))
            shown += ", ..." if len(typed) > SHOWN_KEYS else ""
            confirm(f"This erases {len(typed):,} keys of {table.title} for good: {shown}", yes=yes)
        report = features.erase_many(table, typed)
    show_written(report, features, as_json=as_json)


def _keys_in(file: str, source: Readable) -> list[tuple[Any, ...]]:
    """The keys as the file gives them, since the erase runs their validators."""
    from colonnade.contracts import subset
    from colonnade.contracts.frames import accepted_batches

    fields, keys = source.key_fields, list[tuple[Any, ...]]()
    for batch in accepted_batches(subset(source.contract, fields), file, ignore_extra=True):
        columns = (batch.valid[field] if (given := batch.given(field)) is None else given for field in fields)
        keys += zip(*columns, strict=True)
    return keys
