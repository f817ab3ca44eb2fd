"""Changes as a frame: a key, an event time, a commit and the features.

A contract's fields never start with an underscore, so the names here cannot clash with them.
"""

from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.contracts.frames import dtype_of, series_of
from colonnade.features.declarations.keys import key_part_columns, key_text_column
from colonnade.features.declarations.rows import RowCodec, rank
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.times import from_local

KEY = "_key"
EVENT = "_event_us"
DELETED = "_deleted"
COMMIT = "_commit"
COMMITTED = "_committed_us"

PAGE_BYTES = 4 * 2**20
PAGE_ROWS = 4096

Ints = NDArray[np.int64]
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

INSTANT = pl.Datetime("us", "UTC")
RANK: pl.Expr = rank(pl.col(EVENT), pl.col(DELETED).cast(pl.Int64))


def history_schema(schema: TableSchema, features: Sequence[str]) -> pl.Schema:
    own = {KEY: key_dtype(schema), EVENT: pl.Int64(), DELETED: pl.Boolean(), COMMIT: pl.Int64()}
    fields = {name: dtype_of(schema.description[name].type) for name in features}
    return pl.Schema(own | {COMMITTED: pl.Int64()} | fields)


def key_dtype(schema: TableSchema) -> pl.DataType:
    return pl.Int64() if schema.has_int_key else pl.String()


def key_of(schema: TableSchema, columns: Sequence[str]) -> pl.Expr:
    """History's key from the columns that hold its parts: a lone int as a number, and any other as text."""
    if schema.has_int_key:
        return pl.col(columns[0]).cast(pl.Int64).alias(KEY)
    return key_text_column(columns, _key_kinds(schema)).alias(KEY)


def time_us(column: str) -> pl.Expr:
    """A column of instants or dates, as microseconds."""
    return pl.col(column).dt.epoch("us")


def from_locals(local_us: pl.Series, timezone: str | None) -> pl.Series:
    """`from_local` for a column. Its times are days, and so few are distinct."""
    if timezone is None:
        return local_us
    distinct = local_us.drop_nulls().unique().to_list()
    instants = [from_local(each, timezone) for each in distinct]
    return local_us.replace_strict(distinct, instants, default=None, return_dtype=pl.Int64)


def changes_of(rows: pl.DataFrame, schema: TableSchema) -> pl.DataFrame:
    """Checked rows as changes that are not yet committed. With no event time, they have yet to be dated."""
    event = pl.lit(0, pl.Int64) if schema.event_time is None else time_us(schema.event_time)
    return rows.select(
        key_of(schema, schema.key), event.alias(EVENT), pl.lit(False).alias(DELETED), *schema.features
    )


def with_fields(changes: Frame, schema: TableSchema) -> Frame:
    """Adds the fields that history holds only as its key and its event time."""
    event = pl.col(EVENT).cast(INSTANT)
    event = event.dt.date() if schema.is_date(schema.event_time) else event
    parts = key_part_columns(pl.col(KEY), _key_kinds(schema))
    dated = {} if schema.event_time is None else {schema.event_time: event}
    dtypes = {name: dtype_of(schema.description[name].type) for name in schema.key}
    return changes.with_columns(**dated | dict(zip(schema.key, parts, strict=True))).cast(pl.Schema(dtypes))


def unpacked(codec: RowCodec, keys: Sequence[str], packed: Sequence[bytes]) -> pl.DataFrame:
    """Packed rows as changes, with no commit."""
    schema = codec.schema
    rows = list(map(codec.unpack, packed))
    cells = codec.columns(rows)
    return pl.DataFrame(
        [
            pl.Series(KEY, keys, pl.String).cast(key_dtype(schema)),
            pl.Series(EVENT, [row.event_us for row in rows], pl.Int64),
            pl.Series(DELETED, [row.deleted for row in rows], pl.Boolean),
            *(series_of(schema.description[name].type, cells[name]).alias(name) for name in schema.features),
        ]
    )


def keys_at(block: bytes, events_us: Collection[int]) -> list[tuple[str, int]]:
    """The key's text and the event time of each of a block's changes that has one of these times."""
    changes = pl.read_parquet(block, columns=[KEY, EVENT])
    keys, times_us = changes[KEY], changes[EVENT].to_numpy()
    rows = np.flatnonzero(np.isin(times_us, list(events_us))).tolist()
    return [(str(keys[row]), int(times_us[row])) for row in rows]


def in_order(changes: pl.DataFrame) -> pl.DataFrame:
    """Changes that are in order of arrival, sorted by key and then from the weakest to the winner."""
    return changes.sort(KEY, RANK, maintain_order=True)


def picked(frame: pl.DataFrame, places: NDArray[np.integer]) -> pl.DataFrame:
    """The rows at these places. Polars is twice as quick from one chunk, with indices of its own width."""
    return frame.rechunk()[pl.Series(places.astype(np.uint32))]


def last_of(*names: str) -> pl.Expr:
    """In sorted rows, marks the last of those that agree on these columns."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in names)


def memory_bytes(frame: pl.DataFrame) -> int:
    # Polars leaves out the 16-byte view that each text has.
    views = sum(dtype in (pl.String, pl.Binary) for dtype in frame.dtypes)
    return int(frame.estimated_size()) + 16 * views * frame.height


def page_rows(frame: pl.DataFrame) -> int:
    """How many rows to turn into Python objects at once, since those take ten times the room."""
    return min(PAGE_BYTES * frame.height // max(memory_bytes(frame), 1) + 1, PAGE_ROWS)


def _key_kinds(schema: TableSchema) -> list[str]:
    return [schema.description[field].kind for field in schema.key]
