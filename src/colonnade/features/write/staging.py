"""The first half of an ingest: checks its rows and sorts them, on disk if they are many. It takes no lock."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from colonnade.contracts import ContractError, subset
from colonnade.contracts.frames import CheckedBatch, accepted_batches, check_batches
from colonnade.errors import UsageError
from colonnade.features.declarations.table import Table
from colonnade.features.problems import BadRows, future_problem, judged
from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    changes_of,
    from_locals,
    in_order,
    key_of,
    memory_bytes,
    time_us,
)
from colonnade.features.storage.history import EVERY_KEY, History, KeySelection
from colonnade.features.storage.runs import RunWriter
from colonnade.features.storage.stored import Clock, StoredTable, TableState
from colonnade.features.times import Moment, from_seconds
from colonnade.features.write.changes import KEY_REWRITTEN
from colonnade.progress import progress
from colonnade.store.engines import open_engine
from colonnade.store.limits import MAX_KEY_BYTES

SORT_BYTES = 128 * 2**20
MAX_DELETED = 0.5


@dataclass(frozen=True)
class LoadOptions:
    """The options of an ingest that a table with no event time takes."""

    as_of_us: int | None = None
    snapshot: bool = False
    max_deleted: float = MAX_DELETED

    @classmethod
    def checked(
        cls,
        table: Table[Any],
        *,
        as_of: Moment | None,
        snapshot: bool,
        max_deleted: float | None,
        clock: Clock,
    ) -> "LoadOptions":
        if table.event_time is not None and (snapshot or as_of is not None):
            raise UsageError(
                f"{'snapshot' if snapshot else 'as_of'} is for a table with no event time, and the rows of "
                f'{table.title} are dated by "{table.event_time}"; leave it out'
            )
        if snapshot and table.ttl is not None:
            raise UsageError(f"{table.title} has a ttl, so keys that stop coming expire; leave out snapshot")
        if max_deleted is not None and not (
            snapshot and type(max_deleted) in (int, float) and 0 <= max_deleted <= 1
        ):
            raise UsageError(
                f"max_deleted is {max_deleted!r}; give it with snapshot, as a share of the keys from 0 to 1"
            )
        as_of_us = (
            None if as_of is None else table.given_us(as_of, argument="as_of", now_us=from_seconds(clock()))
        )
        return cls(as_of_us, snapshot, MAX_DELETED if max_deleted is None else max_deleted)


class Staged:
    """Checked rows that wait to be committed. Those that do not fit in memory are runs of a scratch table."""

    def __init__(self, table: Table[Any], options: LoadOptions, cleanup: ExitStack) -> None:
        self.options = options
        self.rows = 0
        self.rejected = 0
        self.unreadable = 0
        """The rejected lines that could not be split into cells, and so have no known key."""
        self.defaulted: dict[str, tuple[pl.Series, list[str]]] = {}
        """Each feature that had no column while others went unused: its default, and those columns."""
        self._table, self._schema = table, table.schema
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
        if self.options.snapshot and batch.rejected_count:
            self.unreadable += batch.input.unreadable.height if batch.input.file else 0
            changes = pl.concat([changes, _rejected_keys(batch, self._table)], how="diagonal")
        self._held.append(changes)
        self._held_bytes += memory_bytes(changes)

    def finish(self) -> None:
        if self._scratch is None:
            self._held = [in_order(pl.concat(self._held))]
        else:
            self._spill()

    def ranges(self) -> Iterator[tuple[KeySelection, pl.DataFrame]]:
        """Ranges that cover every key, each with its sorted changes."""
        if self._scratch is None:
            yield EVERY_KEY, self._held[0]
        else:
            history = History(self._scratch)
            yield from ((keys, history.read(keys).drop(COMMIT, COMMITTED)) for keys in history.ranges())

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
    table: Table[Any],
    data: Any,
    options: LoadOptions,
    *,
    clock: Clock,
    **checks: Any,
) -> Iterator[Staged]:
    """The rows that pass, for as long as the block lasts. `checks` are options of `accepted_batches`."""
    rule = partial(_refuse_unstorable, table=table, clock=clock)
    with ExitStack() as cleanup:
        staged = Staged(table, options, cleanup)
        with progress("checking") as advance:
            for batch in accepted_batches(table.contract, data, rule=rule, **checks):
                staged.add(batch)
                advance(batch.size)
        if not staged.rows + staged.rejected:
            _refuse_spent(data, batch)
        staged.finish()
        yield staged


def _refuse_unstorable(batch: CheckedBatch, *, table: Table[Any], clock: Clock) -> CheckedBatch:
    schema = table.schema
    for field in table.key if schema.description.model_validators else ():
        if (given := batch.given(field)) is not None:
            as_read, _refused = judged(given, subset(table.contract, [field]))
            rewritten = (as_read != batch.valid[field]).fill_null(False)
            batch = BadRows(rewritten, given.alias(field), "key_rewritten", KEY_REWRITTEN).refused_in(batch)
    if (time := schema.event_time) is not None:
        events_us = from_locals(batch.valid.select(time_us(time)).to_series(), schema.event_zone)
        batch = future_problem(events_us, batch.valid[time], from_seconds(clock())).refused_in(batch)
    if schema.has_int_key:
        return batch
    keys = batch.valid.select(key_of(schema, schema.key)).to_series().alias(", ".join(schema.key))
    message = f"A key should have at most {MAX_KEY_BYTES} bytes"
    return BadRows(keys.str.len_bytes() > MAX_KEY_BYTES, keys, "key_too_long", message).refused_in(batch)


def _rejected_keys(batch: CheckedBatch, table: Table[Any]) -> pl.DataFrame:
    """A delete for each rejected row whose key can be read, which tells a snapshot to keep that key."""
    keys = []
    if batch.kept is not None:
        rejected, contract = replace(batch, kept=~batch.kept).raw, subset(table.contract, table.key)
        with suppress(ContractError):  # No rejected record has the key's fields.
            checked = check_batches(contract, rejected, ignore_extra=True)
            keys = [each.valid.select(key_of(table.schema, table.key)) for each in checked]
    marks = pl.lit(0, pl.Int64).alias(EVENT), pl.lit(True).alias(DELETED)
    return pl.concat(keys).with_columns(marks) if keys else pl.DataFrame()


def _refuse_spent(data: object, batch: CheckedBatch) -> None:
    """A stream with no rows may have been read already. One that gave an empty frame has not."""
    is_cursor = hasattr(data, "fetchmany") or hasattr(data, "read_next_batch")
    if is_cursor or (isinstance(data, Iterator) and isinstance(batch.input.data, list)):
        raise UsageError(
            f"the {type(data).__name__} gave nothing to ingest, and may have been read already; open it "
            "again, or if it can be empty, pass its rows as a list or a frame"
        )
