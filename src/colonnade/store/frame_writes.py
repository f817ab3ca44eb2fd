"""Writing a frame: in key order, a batch at a time, with no Python step for each cell."""

from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from typing import Any

import polars as pl

from colonnade.store import rules
from colonnade.store.codec import pack_columns, packable, unpack
from colonnade.store.edits import edit, edited
from colonnade.store.engines import Engine
from colonnade.store.frame_checks import CheckedFrame
from colonnade.store.limits import MAX_ROW_BYTES

BATCH_ROWS = 8192
BATCH_BYTES = 8 * 2**20
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def write_frame(engine: Engine, family: int, frame: CheckedFrame, write: rules.Write) -> int:
    """Write the rows, and count the cells that landed."""
    if frame.cells.is_empty():
        return 0
    order = frame.keys.to_frame("key").select(pl.arg_sort_by("key", maintain_order=True)).to_series()
    row_bytes = int(frame.cells.estimated_size() // len(order)) + 1
    batch_rows = min(BATCH_ROWS, BATCH_BYTES // row_bytes + 1)
    return sum(
        _write_batch(engine, family, frame.at(order.slice(start, batch_rows)), write)
        for start in range(0, len(order), batch_rows)
    )


def _write_batch(engine: Engine, family: int, batch: CheckedFrame, write: rules.Write) -> int:
    keys = batch.keys.to_list()
    times_s = repeat(write.time_s) if batch.timestamps_s is None else batch.timestamps_s.to_list()
    rows = pack_columns({column.name: _packable(column) for column in batch.cells}, times_s, write.expires_s)
    if _all_new(engine, family, batch.keys) and max(map(len, rows)) <= MAX_ROW_BYTES:
        engine.write(family, zip(keys, rows, strict=True))
        return len(keys) * batch.cells.width

    incoming: dict[str, list[bytes]] = {}
    for key, row in zip(keys, rows, strict=True):
        incoming.setdefault(key, []).append(row)

    def merge(key: str, stored: bytes | None) -> tuple[bytes | None, int]:
        landed = 0
        for row in incoming[key]:
            stored, count = _merged(stored, row, write, own_timestamp=batch.timestamps_s is not None)
            landed += count
        return stored, landed

    return edit(engine, family, list(incoming), merge)


def _all_new(engine: Engine, family: int, sorted_keys: pl.Series) -> bool:
    """Without a transaction, another writer could come between this look and the write."""
    return (
        engine.transactional
        and not (sorted_keys[1:] == sorted_keys[:-1]).any()
        and not any(engine.scan(family, sorted_keys[0], sorted_keys[-1] + "\0"))
    )


def _merged(
    stored: bytes | None, row: bytes, write: rules.Write, *, own_timestamp: bool
) -> tuple[bytes | None, int]:
    new = unpack(row)
    if stored is None or unpack(stored).is_covered_by(new):
        return row, len(new.values)
    if own_timestamp:
        write = write._replace(timestamp_s=new.timestamp_s)
    return edited(stored, partial(rules.put, values=new.values, write=write))


def _packable(column: pl.Series) -> list[Any]:
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone == "UTC":
        return utc_datetimes(column)
    values = column.to_list()
    return list(map(packable, values)) if column.dtype in (pl.Date, pl.Datetime, pl.Object) else values


def utc_datetimes(column: pl.Series) -> list[datetime | None]:
    """Instants in Python's own UTC, which is far quicker to make and to pack than the zone of that name."""
    elapsed = column.dt.epoch("us").cast(pl.Duration("us")).to_list()
    return [None if since is None else EPOCH + since for since in elapsed]
