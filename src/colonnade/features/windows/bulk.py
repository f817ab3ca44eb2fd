"""Keeps an aggregate in step with an ingest, whose rows are at hand as columns."""

from collections.abc import Sequence
from operator import ne

import polars as pl

from colonnade.features.storage.aggregates import StoredAggregate
from colonnade.features.storage.columns import KEY, memory_bytes, page_rows, time_us
from colonnade.features.storage.stored import StoredTable
from colonnade.features.windows.keeping import AggregateWriter, Rows

MAX_HELD_BYTES = 128 * 2**20
PAGES_PER_WRITE = 8

_TIME = "_time_us"


class BulkWriter(AggregateWriter):
    """Holds new rows as frames, which take a tenth of the room, and adds them in order of group and time."""

    def __init__(self, stored: StoredTable, aggregate: StoredAggregate) -> None:
        super().__init__(stored, aggregate)
        definition, known = aggregate.definition, stored.schema.description
        self._has_groups = all(field in known for field in (*definition.by, definition.time))
        self._fields = [field for field in known.names if field in self._layout.value_fields]
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0

    def change(self, keys: Sequence[str], old: Rows, new: Rows, frame: pl.DataFrame | None = None) -> None:
        assert frame is not None
        if not self._has_groups:
            return
        rows = frame.select(KEY, time_us(self._layout.definition.time).alias(_TIME), *self._fields)
        if any(old):
            self._unpack_into(self._removed, keys, old, unless=new)
            rows = rows.filter(pl.Series(list(map(ne, old, new))))
        self._held.append(rows)
        self._held_bytes += memory_bytes(rows)
        if self._held_bytes >= MAX_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        rows = pl.concat(self._held)
        self._held, self._held_bytes = [], 0
        rows = rows.sort(*self._layout.definition.by, _TIME)
        # A row's old event must be gone before its new one comes, which may have the same time and key.
        self._write_waiting()
        for page in rows.iter_slices(page_rows(rows) * PAGES_PER_WRITE):
            cells = page.to_dict(as_series=False)
            self._gather(self._added, self._layout.events_of_columns(cells[KEY], cells[_TIME], cells))
            self._write_waiting()
