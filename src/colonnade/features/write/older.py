"""Completes the rows of a writer that does not declare all that its table holds, and holds them to its rules.

A field that it does not know keeps its value where the key and event time are already stored, and is
otherwise null. With no event time, the key is enough.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from colonnade.features.declarations.table import Table
from colonnade.features.storage.evolution import broken_rules, looser_writer_error, widened
from colonnade.features.storage.stored import StoredTable
from colonnade.features.storage.versions import Shortfall

if TYPE_CHECKING:
    import polars as pl

Cells = Mapping[str, Any]


def own_cells(stored: StoredTable, table: Table[Any], cells: Cells) -> dict[str, Any]:
    """A stored row as the writer's contract has it, to be updated."""
    own = {name: cells[name] for name in table.description.names}
    floats = (name for name in widened(table.schema, stored.schema) if own[name] is not None)
    return own | {name: int(own[name]) for name in floats if own[name].is_integer()}


def completed_cells(
    stored: StoredTable, shortfall: Shortfall, rows: Sequence[tuple[str, int, Cells | None]]
) -> list[Cells | None]:
    """Each row has its key, its event time and its cells. Only one that comes late needs history."""
    puts = {(key, event_us) for key, event_us, cells in rows if cells and shortfall.fields}
    kept: dict[tuple[str, int], Cells] = {}
    late = []
    for put, packed in zip(puts, stored.engine.read_many(stored.family, [k for k, _ in puts]), strict=True):
        if packed is not None:
            row = stored.codec.unpack(packed)
            if stored.schema.event_time is None or (row.event_us == put[1] and not row.deleted):
                kept[put] = stored.codec.named(row.cells)
            elif row.event_us >= put[1]:
                late.append(put)
    if late:
        kept |= _from_history(stored, shortfall.fields, late)
    completed: list[Cells | None] = []
    for key, event_us, cells in rows:
        if cells is not None:
            cells = stored.codec.storable({**kept.get((key, event_us), {}), **cells})
            for problem in broken_rules(shortfall.rules, cells) if shortfall.rules else ():
                raise looser_writer_error(stored.name, key, problem)
        completed.append(cells)
    return completed


def completed_changes(stored: StoredTable, changes: pl.DataFrame, *, until_us: int | None) -> pl.DataFrame:
    """As `completed_cells`, for sorted changes. Those with no event time follow the rows up to `until_us`."""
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
