"""The second half of an ingest: commits its staged rows to a table, as one run of history."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from itertools import chain, compress, repeat
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from msgspec.msgpack import Ext

from colonnade.contracts import ContractError
from colonnade.contracts.frames import ErrorRow, errors_frame
from colonnade.errors import UsageError
from colonnade.features.connection import Connection
from colonnade.features.declarations.table import Table
from colonnade.features.errors import SnapshotError
from colonnade.features.reports import IngestReport
from colonnade.features.storage.columns import (
    DELETED,
    EVENT,
    INSTANT,
    KEY,
    RANK,
    Ints,
    last_of,
    page_rows,
    with_fields,
)
from colonnade.features.storage.history import History
from colonnade.features.storage.positions import Move, move_position
from colonnade.features.storage.runs import RunWriter, fold_deltas, merge_newest
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import EARLIEST_US, LATEST_US, from_seconds, show_time
from colonnade.features.windows.bulk import BulkWriter
from colonnade.features.write.current import CurrentRows, wins
from colonnade.features.write.differences import Dating, differences
from colonnade.features.write.older import completed_changes
from colonnade.features.write.staging import LoadOptions, Staged
from colonnade.phrases import counted
from colonnade.progress import progress
from colonnade.store.frames import utc_datetimes

# Pages that share one write, so that a server stores each while the next is packed.
PAGES_PER_WRITE = 8
TIMESTAMP_EXT = -1
# A load with the `as_of` of an earlier one follows it, though each tie moved a row on by a microsecond.
TIES_US = 1000
BLANKING = (
    "Missing column, so its default would take the place of values that the table has; add it, even if it "
    "holds only the default, or rename the column that holds it (unused: {})"
)


def commit(
    connection: Connection, table: Table[Any], staged: Staged, move: Move | None = None
) -> IngestReport:
    """Commit the staged rows, with the position that they bring the table's source to."""
    if staged.rows or (staged.options.snapshot and table.name in connection.catalog(create=True).names()):
        with connection.writing(table, long=True) as (stored, state):
            move_position(stored.engine, table.name, move)
            return _write_run(stored, state, staged, now_us=from_seconds(connection.clock()))
    if move:
        move_position(connection.catalog(create=True).engine, table.name, move)
    return IngestReport(table=table.name, commit=None, written=0, rejected=staged.rejected)


def _write_run(stored: StoredTable, state: TableState, staged: Staged, *, now_us: int) -> IngestReport:
    fold_deltas(stored, state)
    merge_newest(stored, state)
    earlier, before = History(stored, standing=True), copy(state)
    dating = None if stored.schema.event_time else _dating(stored, state, staged.options, now_us)
    if staged.defaulted:
        _refuse_blanking(earlier, staged.defaulted)
    writer, counts = RunWriter(stored, state), Counter[str](written=0)
    aggregates = [BulkWriter(stored, aggregate) for aggregate in stored.aggregates]
    with progress("writing", total=staged.rows) as advance:
        for span, given in staged.ranges():
            counts["duplicated"] += given.select(
                (~last_of(KEY, EVENT, DELETED) & ~pl.col(DELETED)).sum()
            ).item()
            new = completed_changes(stored, given, until_us=dating.follows_us if dating else None)
            for changes in filter(len, differences(earlier, span, new, dating, counts)):
                rows = changes
                with writer.adding(changes):
                    if changes[DELETED].any():
                        _delete(stored, state, changes.filter(DELETED))
                        rows = changes.filter(~pl.col(DELETED))
                    if rows.height:
                        counts["late"] += _replace_current(
                            stored, state, rows, aggregates, are_new=not before.changes
                        )
                        state.count_rows(*rows.select(first=pl.min(EVENT), last=pl.max(EVENT)).row(0))
                counts["written"] += rows.height
                state.changes += changes.height
            advance(given.height)
    _refuse_deleting(stored, staged, counts["deleted"], held=before.rows)
    if state.changes == before.changes:
        number = stored.leave_unchanged(state, had_rows=staged.rows > 0)
    else:
        if dating and dating.at_us >= (before.first_event_us or 0):
            _refuse_going_back(stored, before, dating.at_us)
        for aggregate in aggregates:
            aggregate.flush()
        stored.stamp(state, fed=counts["written"] > counts["late"] or bool(dating and staged.rows))
        writer.finish(number := state.commit, state.time_us)
    counts.update(rejected=staged.rejected, unchanged=staged.rows - counts["written"])
    return IngestReport(table=stored.name, commit=number, **counts)


def _dating(stored: StoredTable, state: TableState, options: LoadOptions, now_us: int) -> Dating:
    """Date a load. With no `as_of` it replaces all that the table holds, whatever the clock says."""
    loaded_us = EARLIEST_US if state.loaded_us is None else state.loaded_us
    if (at_us := options.as_of_us) is None:
        dating = Dating(max(now_us, loaded_us), LATEST_US, options.snapshot)
    else:
        dating = Dating(at_us, at_us + TIES_US, options.snapshot)
    if options.snapshot:
        _refuse_going_back(stored, state, dating.at_us)
    state.loaded_us = max(dating.at_us, loaded_us)
    return dating


def _refuse_going_back(stored: StoredTable, state: TableState, at_us: int) -> None:
    """Refuse a load dated before the last. That stored no unchanged row, so older ones could beat them."""
    if state.loaded_us is not None and at_us < state.loaded_us and stored.schema.ttl_us is None:
        first = show_time(state.first_event_us or state.loaded_us)
        raise UsageError(
            f'as_of is {show_time(at_us)}, and table "{stored.name}" has been loaded as of '
            f"{show_time(state.loaded_us)}; load it in order of time. To give it a past, ingest rows without "
            f"snapshot, as of a time before its first, {first}"
        )


def _refuse_deleting(stored: StoredTable, staged: Staged, deleted: int, *, held: int) -> None:
    lacks = (
        f'table "{stored.name}" is unchanged: the snapshot lacks {deleted:,} of its {counted(held, "key")}'
    )
    if deleted and staged.unreadable:
        raise SnapshotError(
            f"{lacks}, which may be in the {counted(staged.unreadable, 'line')} that could not be read; "
            "mend or remove those, which the rejects list"
        )
    if held and deleted / held > staged.options.max_deleted:
        share = min(ceil(100 * deleted / held) / 100, 1)
        raise SnapshotError(
            f"{lacks}; check that it is whole, and if they are to be deleted, give max_deleted={share:g} "
            f"(--max-deleted {share:g})"
        )


def _refuse_blanking(earlier: History, defaulted: Mapping[str, tuple[pl.Series, list[str]]]) -> None:
    """Refuse a default for a field that has stored values, since an unused column may be it, renamed."""
    description = earlier.stored.schema.description
    for keys in earlier.ranges():
        stored = earlier.read(keys, features=list(defaulted))
        errors = [
            ErrorRow(None, description[name].column, "missing", None, BLANKING.format(", ".join(unused[:5])))
            for name, (default, unused) in defaulted.items()
            if stored[name].drop_nulls().ne_missing(default).any()
        ]
        if errors:
            raise ContractError(description.name, errors_frame(errors))


def _replace_current(
    stored: StoredTable,
    state: TableState,
    changes: pl.DataFrame,
    aggregates: list[BulkWriter],
    *,
    are_new: bool,
) -> int:
    """Make each key's strongest row its current one, if that wins. Returns how many rows were late."""
    ends = changes.select(last_of(KEY)).to_series().arg_true().to_numpy()
    ranks = changes.select(RANK).to_series().to_numpy()
    keys, fields = changes[KEY].gather(ends).cast(pl.String), with_fields(changes, stored.schema)
    # History has an int key in the order of its number, and an engine is fastest in that of its text.
    order, page = keys.arg_sort().to_numpy(), page_rows(changes)
    before = np.empty(len(ends), np.int64)
    for some in _cut(order, page * PAGES_PER_WRITE):
        current = CurrentRows(
            stored, state, keys.gather(some).to_list(), are_new=are_new, aggregates=aggregates
        )
        before[some] = current.ranks
        won = wins(ranks[ends[some]], before[some])
        # Lazy, so that only a page of them is held as Python objects.
        pages = (_packed(stored, fields[places]) for places in _cut(ends[some][won], page))
        frame = fields[ends[some][won]] if aggregates else None
        current.replace(won.tolist(), chain.from_iterable(pages), frame=frame)
    return len(ranks) - int(wins(ranks, np.repeat(before, np.diff(ends, prepend=-1))).sum())


def _delete(stored: StoredTable, state: TableState, deletes: pl.DataFrame) -> None:
    for page in deletes.select(pl.col(KEY).cast(pl.String), EVENT, RANK.alias("rank")).iter_slices():
        keys, events_us, ranks = page.sort(KEY).to_dict(as_series=False).values()
        current = CurrentRows(stored, state, keys)
        won = list(map(wins, ranks, current.ranks))
        marks = [stored.codec.pack(each, None, version=stored.version) for each in compress(events_us, won)]
        current.replace(won, marks, not_rows=len(marks))


def _cut(places: Ints, size: int) -> list[Ints]:
    return [places[start : start + size] for start in range(0, len(places), size)]


def _packed(stored: StoredTable, changes: pl.DataFrame) -> list[bytes]:
    columns = [_cells(changes[name]) for name in stored.schema.description.names]
    rows = stored.codec.pack_columns(changes[EVENT].to_list(), columns, version=stored.version)
    stored.check_sizes(rows)
    return rows


def _cells(column: pl.Series) -> list[Any]:
    """A column's cells to pack. Instants go straight to msgpack's form, since a `datetime` is slow."""
    if column.dtype != INSTANT:
        return column.to_list()
    if column.has_nulls():
        return utc_datetimes(column)
    whole_s, fraction_us = np.divmod(column.to_physical().to_numpy(), 1_000_000)
    # That form has 34 bits for the seconds since 1970.
    if (whole_s >> 34).any():
        return utc_datetimes(column)
    packed = (fraction_us * 1000 << 34 | whole_s).astype(">i8").view("V8")
    return list(map(Ext, repeat(TIMESTAMP_EXT), packed.tolist()))
