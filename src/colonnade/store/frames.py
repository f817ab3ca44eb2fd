"""Data frames into and out of a column family: `put_frame` and `to_frame`.

A frame is checked against the limits a column at a time, before any of it is written. It is then written in
key order, a batch at a time, with no Python step for each cell.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from itertools import islice, repeat
from typing import Any, get_args

import polars as pl

from colonnade.errors import UsageError, did_you_mean
from colonnade.store import limits, rules
from colonnade.store.codec import pack_columns, packable, unpack
from colonnade.store.edits import edit, edited
from colonnade.store.engines import Engine
from colonnade.store.values import Row

WRITE_BATCH_ROWS = 8192
WRITE_BATCH_BYTES = 8 * 2**20
READ_BATCH_ROWS = 1024
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_SCALARS = frozenset(get_args(limits.Value))
_TEXT = (pl.String, pl.Categorical, pl.Enum)


@dataclass(frozen=True)
class CellFrame:
    """Row keys, their cells, and each row's own timestamp if the frame gave one."""

    keys: pl.Series
    cells: pl.DataFrame
    timestamps_s: pl.Series | None

    @classmethod
    def of(cls, frame: Any, *, key: str, timestamp: str | None) -> "CellFrame":
        columns = _columns_of(frame)
        keys = _keys(_take(columns, key, "key"))
        timestamps_s = None if timestamp is None else _timestamps(_take(columns, timestamp, "timestamp"))
        cells = {limits.checked_name(name): _storable(column) for name, column in columns.items()}
        return cls(keys, pl.DataFrame(cells).rechunk(), timestamps_s)

    def at(self, rows: pl.Series) -> "CellFrame":
        timestamps_s = None if self.timestamps_s is None else self.timestamps_s[rows]
        return CellFrame(self.keys[rows], self.cells[rows], timestamps_s)


def _columns_of(frame: Any) -> dict[str, pl.Series]:
    try:
        return _as_polars(frame).to_dict()
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"cannot read the frame: {error}") from error


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        if not frame.columns.is_unique:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise UsageError(f'the frame has two columns named "{twice}"; rename one')
        return pl.DataFrame({limits.checked_name(name): _from_pandas(frame[name]) for name in frame.columns})
    if hasattr(frame, "__arrow_c_stream__"):
        return pl.DataFrame(frame)
    raise UsageError(f"put_frame takes a Polars, pandas or Arrow frame, not {type(frame).__name__}")


def _from_pandas(column: Any) -> pl.Series:
    # Arrow would cast mixed objects to one type, and Polars lacks some dtypes, such as an offset of 5:30.
    if column.dtype != object:
        with suppress(pl.exceptions.PolarsError, TypeError, ValueError, NotImplementedError):
            return pl.Series(pl.from_pandas(column))
    values = [
        None if missing else limits.checked_value(value, column.name)
        for value, missing in zip(column, column.isna(), strict=True)
    ]
    return pl.Series(values, dtype=pl.String if set(map(type, values)) <= {str, type(None)} else pl.Object)


def _take(columns: dict[str, pl.Series], name: str, role: str) -> pl.Series:
    if limits.checked_name(name) not in columns:
        raise UsageError(f'the frame has no {role} column "{name}"{did_you_mean(name, columns)}')
    column = columns.pop(name)
    if column.has_nulls():
        raise UsageError(
            f'{role} column "{name}" is null in row {column.is_null().arg_max()}; fill or drop it'
        )
    return column


def _keys(column: pl.Series) -> pl.Series:
    if column.is_empty():
        return pl.Series(dtype=pl.String)
    if column.dtype not in _TEXT:
        raise UsageError(f'key column "{column.name}" is {column.dtype}, not text; cast it to String')
    keys = column.cast(pl.String).rechunk()
    limits.checked_key(keys[keys.str.len_bytes().arg_max() or 0])
    return keys


def _timestamps(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Object:
        times = (time.timestamp() if isinstance(time, datetime) else time for time in _storable(column))
        return pl.Series(map(limits.checked_timestamp, times), dtype=pl.Float64)
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        _check_years(column)
        # Polars' division can differ in the last bit from `datetime.timestamp`, which would break a tie.
        return pl.Series([us / 10**6 for us in column.dt.epoch("us")], dtype=pl.Float64)
    if column.is_empty() or (column.dtype.is_numeric() and column.cast(pl.Float64).is_finite().all()):
        return column.cast(pl.Float64)
    raise UsageError(
        f'timestamp column "{column.name}" must hold finite seconds, or datetimes with a time zone'
    )


def _storable(column: pl.Series) -> pl.Series:
    """The column, once the values that could break a limit have passed."""
    dtype, check = column.dtype, partial(limits.checked_value, name=column.name)
    if dtype == pl.Object:
        return pl.Series(list(map(check, column)), dtype=pl.Object)
    if column.null_count() == len(column) or dtype == pl.Boolean or dtype.is_float():
        return column
    if dtype in _TEXT:
        column = column.cast(pl.String)
        check(column[column.str.len_bytes().arg_max() or 0])
    elif dtype == pl.Binary:
        check(column[column.bin.size().arg_max() or 0])
    elif dtype.is_integer() or dtype in (pl.Date, pl.Datetime):
        if dtype.is_temporal():
            _check_times(column)
        check(column.min())
        check(column.max())
    else:
        raise UsageError(
            f'column "{column.name}": cannot store {dtype}; cast it to numbers, text or bytes, or drop it'
        )
    return column


def _check_times(column: pl.Series) -> None:
    _check_years(column)
    if isinstance(column.dtype, pl.Datetime):
        _check_years(column.dt.replace_time_zone(None))
        if column.dtype.time_unit == "ns" and (column.to_physical() % 1000).max():
            raise UsageError(f'column "{column.name}" has nanoseconds; round it to microseconds')


def _check_years(column: pl.Series) -> None:
    days = column.drop_nulls().cast(pl.Date, strict=False)
    if days.has_nulls() or not days.is_between(date.min, date.max).all():
        raise UsageError(f'column "{column.name}" has a time outside the years 1 to 9999')


def write_frame(engine: Engine, family: int, frame: CellFrame, write: rules.Write) -> int:
    """Write the rows, and count the cells that landed."""
    if frame.cells.is_empty():
        return 0
    order = frame.keys.to_frame("key").select(pl.arg_sort_by("key", maintain_order=True)).to_series()
    row_bytes = int(frame.cells.estimated_size() // len(order)) + 1
    batch_rows = min(WRITE_BATCH_ROWS, WRITE_BATCH_BYTES // row_bytes + 1)
    return sum(
        _write_batch(engine, family, frame.at(order.slice(start, batch_rows)), write)
        for start in range(0, len(order), batch_rows)
    )


def _write_batch(engine: Engine, family: int, batch: CellFrame, write: rules.Write) -> int:
    keys = batch.keys.to_list()
    times_s = repeat(write.time_s) if batch.timestamps_s is None else batch.timestamps_s.to_list()
    rows = pack_columns({column.name: _packable(column) for column in batch.cells}, times_s, write.expires_s)
    if _all_new(engine, family, batch.keys) and max(map(len, rows)) <= limits.MAX_ROW_BYTES:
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
    """Whether no key is repeated or stored. Only a transaction keeps that true until the write."""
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


def frame_of(rows: Iterator[Row], *, key: str) -> pl.DataFrame:
    """Rows as a frame, built in batches since Python's objects take many times the room of columns."""
    batches = [_columns(batch, key) for batch in iter(lambda: list(islice(rows, READ_BATCH_ROWS)), [])]
    if not batches:
        return pl.DataFrame(schema={key: pl.String})
    names = [key, *sorted(set[str]().union(*batches) - {key})]
    return pl.DataFrame({name: _joined([_part(batch, name, key) for batch in batches]) for name in names})


def _columns(rows: list[Row], key: str) -> dict[str, pl.Series]:
    records = [row._values for row in rows]
    names = set[str]().union(*records)
    if key in names:
        raise UsageError(
            f'a column is named "{key}"; give the row keys another name: to_frame(key="row_key")'
        )
    columns = {name: _series(list(map(dict.get, records, repeat(name)))) for name in names}
    return columns | {key: _series([row._key for row in rows])}


def _part(batch: dict[str, pl.Series], name: str, key: str) -> pl.Series:
    return batch[name] if name in batch else pl.Series(dtype=pl.Null).clear(len(batch[key]))


def _series(values: list[Any]) -> pl.Series:
    """A column of mixed types stays Python objects, because any cast would change some value."""
    types = set(map(type, values)) - {type(None)}
    if datetime in types:
        values = [value.astimezone(UTC) if type(value) is datetime else value for value in values]
    return pl.Series(values, dtype=None if len(types) <= 1 and types <= _SCALARS else pl.Object)


def _joined(parts: list[pl.Series]) -> pl.Series:
    dtypes = {part.dtype for part in parts} - {pl.Null()}
    if len(dtypes) > 1 or pl.Object() in dtypes:
        return _series([value for part in parts for value in part.to_list()])
    dtype = next(iter(dtypes), pl.Null())
    return pl.concat([part.cast(dtype) for part in parts], rechunk=True)
