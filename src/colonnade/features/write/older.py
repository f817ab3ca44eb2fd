"""Fills in the fields that an older writer does not declare, and checks its rows by the table's rules.

A field that it does not know keeps its value where the key and event time are already stored, and is
otherwise null. With no event time, the key is enough.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from colonnade.features.declarations.table import Table
from colonnade.features.storage.evolution import as_ints, broken_rules, looser_writer_error, widened
from colonnade.features.storage.stored import StoredTable
from colonnade.features.storage.versions import Shortfall

if TYPE_CHECKING:
    import polars as pl

Cells = Mapping[str, Any]
Change = tuple[str, int, Cells | None]
"""A key, an event time, and the cells of a put or `None` for a delete."""


def own_cells(stored: StoredTable, table: Table[Any], cells: Cells) -> dict[str, Any]:
    """A stored row as the writer's contract has it, to be updated."""
    own = {name: cells[name] for name in table.description.names}
    return as_ints(own, widened(table.schema, stored.schema))


def completed_rows(
    stored: StoredTable, shortfall: Shortfall, rows: Sequence[Change], held: Mapping[str, bytes | None]
) -> Iterator[Change]:
    """The changes with every field of the table. `held` has each key's current row."""
    kept: dict[tuple[str, int], Cells] = {}
    late = set()
    for key, event_us, cells in rows if shortfall.fields else ():
        if cells is not None and (packed := held[key]) is not None:
            row = stored.codec.unpack(packed)
            if stored.schema.event_time is None or (row.event_us == event_us and not row.deleted):
                kept[key, event_us] = stored.codec.named(row.cells)
            elif row.event_us >= event_us:
                late.add((key, event_us))
    if late and (late := stored.may_have(late)):
        kept |= _from_history(stored, shortfall.fields, list(late))
    for key, event_us, cells in rows:
        if cells is not None:
            cells = stored.codec.storable({**kept.get((key, event_us), {}), **cells})
            for problem in broken_rules(shortfall.rules, cells) if shortfall.rules else ():
                raise looser_writer_error(stored.name, key, problem)
        yield key, event_us, cells


def completed_changes(stored: StoredTable, changes: pl.DataFrame, *, until_us: int | None) -> pl.DataFrame:
    """As `completed_rows`, for sorted changes. Those with no event time follow the rows up to `until_us`."""
    import polars as pl

    from colonnade.features.storage.columns import DELETED, EVENT, KEY, history_schema, with_fields
    from colonnade.features.storage.rechecking import first_broken

    if (shortfall := stored.shortfall) is None:
        return changes
    schema = stored.schema
    dtypes = history_schema(schema, schema.features)
    if changes.is_empty():
        return dtypes.to_frame().select(KEY, EVENT, DELETED, *schema.features)
    if shortfall.fields:
        changes = _with_stored(stored, shortfall.fields, changes, until_us)
    changes = changes.select(KEY, EVENT, DELETED, *(changes[n].cast(dtypes[n]) for n in schema.features))
    if shortfall.rules:
        rows = with_fields(changes.filter(~pl.col(DELETED)), schema)
        if broken := first_broken(shortfall.rules, rows):
            raise looser_writer_error(stored.name, *broken)
    return changes


def _from_history(
    stored: StoredTable, fields: Sequence[str], puts: Sequence[tuple[str, int]]
) -> dict[tuple[str, int], Cells]:
    import polars as pl

    from colonnade.features.storage.columns import EVENT, KEY

    keys = [stored.schema.history_key(key) for key, _event_us in puts]
    asked = pl.DataFrame({KEY: keys, EVENT: [event_us for _key, event_us in puts]})
    return dict(zip(puts, _with_stored(stored, fields, asked, None).select(fields).to_dicts(), strict=True))


def _with_stored(
    stored: StoredTable, fields: Sequence[str], changes: pl.DataFrame, until_us: int | None
) -> pl.DataFrame:
    """The changes, each beside these fields of the stored row that it replaces."""
    import polars as pl

    from colonnade.features.storage.columns import DELETED, EVENT, KEY, last_of
    from colonnade.features.storage.history import History

    if until_us is None:
        span = changes.select(first=pl.min(EVENT), last=pl.max(EVENT)).row(0)
        log, on, counts = stored.log().with_events_between(*span), [KEY, EVENT], ~pl.col(DELETED)
    else:
        log, on, counts = stored.log(), [KEY], pl.col(EVENT) <= until_us
    history, found = History(stored, log, standing=True), []
    for keys in history.ranges():
        if len(wanted := changes.select(on).filter(keys.holds())):
            rows = history.read(keys.narrowed_to(wanted[KEY]), features=fields).filter(counts)
            found.append(rows.filter(last_of(*on)).join(wanted, on=on, how="semi").select(*on, *fields))
    return changes.join(pl.concat(found), on=on, how="left", maintain_order="left")
