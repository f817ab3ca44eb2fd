"""Loads any amount of data into a table, as one commit.

The rows are checked and sorted first, on disk if they are many. Only then is the store's write lock taken.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from msgspec.msgpack import Ext

from colonnade.contracts import ContractError, subset
from colonnade.contracts.frames import CheckedBatch, ErrorRow, accepted_batches, errors_frame
from colonnade.errors import UsageError
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.declarations.table import Table
from colonnade.features.problems import BadRows, future_problem, judged
from colonnade.features.reports import IngestReport
from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    INSTANT,
    KEY,
    RANK,
    Ints,
    changes_of,
    from_locals,
    in_order,
    key_of,
    last_of,
    memory_bytes,
    page_rows,
    time_us,
    with_fields,
)
from colonnade.features.storage.history import History
from colonnade.features.storage.runs import RunWriter, fold_deltas, merge_newest
from colonnade.features.storage.stored import Clock, StoredTable, TableState
from colonnade.features.times import from_seconds
from colonnade.features.windows.bulk import BulkWriter
from colonnade.features.write.changes import KEY_REWRITTEN
from colonnade.features.write.current import CurrentRows, wins
from colonnade.paths import FilePath
from colonnade.progress import progress
from colonnade.store.engines import open_engine
from colonnade.store.frames import utc_datetimes
from colonnade.store.limits import MAX_KEY_BYTES

SORT_BYTES = 128 * 2**20
# Pages that share one write, so that a server stores each while the next is packed.
PAGES_PER_WRITE = 8
TIMESTAMP_EXT = -1
BLANKING = (
    "Missing column, so its default would take the place of values that the table has; add it, even if it "
    "holds only the default, or rename the column that holds it (unused: {})"
)


class Staged:
    """Checked rows that wait to be committed. Those that do not fit in memory are runs of a scratch table."""

    def __init__(self, schema: TableSchema, cleanup: ExitStack) -> None:
        self.rows = 0
        self.rejected = 0
        self.defaulted: dict[str, tuple[pl.Series, list[str]]] = {}
        """Each feature that had no column while others went unused: its default, and those columns."""
        self._schema = schema
        self._cleanup = cleanup
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._scratch: StoredTable | None = None
        self._scratch_state = TableState()

    def add(self, batch: CheckedBatch) -> None:
        if self._held_bytes >= SORT_BYTES:
            self._spill()
        changes = changes_of(batch.valid, self._schema)
        self.rows += changes.height
        self.rejected += batch.rejected_count
        if changes.height and (unused := batch.unused) and not self._schema.description.reshapes_records:
            absent = (spec.name for spec in batch.absent if spec.name in self._schema.features)
            self.defaulted |= {name: (changes[name].gather(0), unused) for name in absent}
        self._held.append(changes)
        self._held_bytes += memory_bytes(changes)

    def finish(self) -> None:
        if self._scratch is None:
            self._held = [in_order(pl.concat(self._held))]
        else:
            self._spill()

    def ranges(self) -> Iterator[pl.DataFrame]:
        """The sorted changes. All those of one key come together."""
        if self._scratch is None:
            yield from self._held
        else:
            history = History(self._scratch)
            yield from (history.read(keys).drop(COMMIT, COMMITTED) for keys in history.ranges())

    def _spill(self) -> None:
        self._scratch = self._scratch or self._open_scratch()
        with self._scratch.engine.transaction():
            writer = RunWriter(self._scratch, self._scratch_state)
            writer.add(in_order(pl.concat(self._held)))
            writer.finish(0, 0)
        self._held, self._held_bytes = [], 0

    def _open_scratch(self) -> StoredTable:
        folder = self._cleanup.enter_context(TemporaryDirectory(prefix="colonnade-"))
        engine = self._cleanup.enter_context(closing(open_engine(Path(folder, "sorting.db"))))
        family = engine.create_family("sorting") or 0
        return StoredTable(
            engine=engine, family=family, catalog_family=family, id="", version=1, schema=self._schema
        )


@contextmanager
def staging(
    table: Table[Any], data: Any, *, ignore_extra: bool, rejects: FilePath | None, clock: Clock
) -> Iterator[Staged]:
    rule = partial(_refuse_unstorable, table=table, clock=clock)
    with ExitStack() as cleanup:
        staged = Staged(table.schema, cleanup)
        with progress("checking") as advance:
            for batch in accepted_batches(
                table.contract,
                data,
                ignore_extra=ignore_extra,
                rejects=rejects,
                rule=rule,
            ):
                staged.add(batch)
                advance(batch.size)
        if not staged.rows + staged.rejected:
            _refuse_spent(data, batch)
        staged.finish()
        yield staged


def commit_staged(stored: StoredTable, state: TableState, staged: Staged) -> IngestReport:
    """Commit the staged rows as one run. Call it inside a transaction."""
    fold_deltas(stored, state)
    merge_newest(stored, state)
    earlier, was_empty = History(stored), state.changes == 0
    if staged.defaulted:
        _refuse_blanking(earlier, staged.defaulted)
    writer, counts = RunWriter(stored, state), Counter[str]()
    aggregates = [BulkWriter(stored, aggregate) for aggregate in stored.aggregates]
    with progress("writing", total=staged.rows) as advance:
        for changes in filter(len, staged.ranges()):
            counts.update(_count_repeats(changes, earlier))
            with writer.adding(changes):
                counts["late"] += _offer(stored, state, changes, aggregates, are_new=was_empty)
            state.count_changes(changes.height, newest_event_us=changes.select(pl.max(EVENT)).item())
            advance(changes.height)
    for aggregate in aggregates:
        aggregate.flush()
    stored.stamp(state)
    writer.finish(state.commit, state.time_us)
    return IngestReport(
        table=stored.name, commit=state.commit, written=staged.rows, rejected=staged.rejected, **counts
    )


def _refuse_spent(data: object, batch: CheckedBatch) -> None:
    """A stream with no rows may have been read already. One that gave an empty frame has not."""
    is_cursor = hasattr(data, "fetchmany") or hasattr(data, "read_next_batch")
    if is_cursor or (isinstance(data, Iterator) and isinstance(batch.input.data, list)):
        raise UsageError(
            f"the {type(data).__name__} gave nothing to ingest, and may have been read already; open it "
            "again, or if it can be empty, pass its rows as a list or a frame"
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


def _refuse_unstorable(batch: CheckedBatch, *, table: Table[Any], clock: Clock) -> CheckedBatch:
    schema = table.schema
    for field in table.key if schema.description.model_validators else ():
        if (given := batch.given(field)) is not None:
            as_read, _refused = judged(given, subset(table.contract, [field]))
            rewritten = (as_read != batch.valid[field]).fill_null(False)
            batch = BadRows(rewritten, given.alias(field), "key_rewritten", KEY_REWRITTEN).refused_in(batch)
    events_us = from_locals(batch.valid.select(time_us(schema.event_time)).to_series(), schema.event_zone)
    batch = future_problem(events_us, batch.valid[schema.event_time], from_seconds(clock())).refused_in(batch)
    if schema.has_int_key:
        return batch
    keys = batch.valid.select(key_of(schema, schema.key)).to_series().alias(", ".join(schema.key))
    message = f"A key should have at most {MAX_KEY_BYTES} bytes"
    return BadRows(keys.str.len_bytes() > MAX_KEY_BYTES, keys, "key_too_long", message).refused_in(batch)


def _offer(
    stored: StoredTable,
    state: TableState,
    changes: pl.DataFrame,
    aggregates: list[BulkWriter],
    *,
    are_new: bool,
) -> int:
    """Offer each key the last of its sorted changes. Returns how many changes were late."""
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


def _cut(places: Ints, size: int) -> list[Ints]:
    return [places[start : start + size] for start in range(0, len(places), size)]


def _packed(stored: StoredTable, changes: pl.DataFrame) -> list[bytes]:
    columns = [_cells(changes[name]) for name in stored.schema.description.names]
    rows = stored.codec.pack_columns(changes[EVENT].to_list(), columns, version=stored.version)
    stored.check_sizes(rows)
    return rows


def _cells(column: pl.Series) -> list[Any]:
    """A `datetime` costs as much as thirty numbers, so instants go straight to msgpack's 64-bit form."""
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


def _count_repeats(changes: pl.DataFrame, earlier: History) -> Counter[str]:
    """Rows with the key and event time of another: of a later one in the batch, or of a stored one."""
    is_last = changes.select(last_of(KEY, EVENT)).to_series()
    counts = Counter(duplicated=changes.height - int(is_last.sum()))
    first_us, last_us = changes.select(first=pl.min(EVENT), last=pl.max(EVENT)).row(0)
    overlapping = History(earlier.stored, earlier.log.with_events_between(first_us, last_us))
    if not overlapping.log.runs:
        return counts
    features = earlier.stored.schema.features
    same = pl.all_horizontal(True, *(pl.col(name).eq_missing(pl.col(f"{name}/stored")) for name in features))
    lasts = changes.filter(is_last)
    for keys in overlapping.ranges():
        if (new := lasts.filter(keys.holds())).height:
            keys = replace(keys, start=new[KEY][0]).narrowed_to(new[KEY])
            old = overlapping.read(keys).filter(~pl.col(DELETED)).filter(last_of(KEY, EVENT))
            pairs = new.join(old, on=[KEY, EVENT], suffix="/stored")
            redelivered = pairs.filter(same).height
            counts.update(duplicated=redelivered, rewritten=pairs.height - redelivered)
    return counts
