"""Writing a frame: checked a column at a time, then packed without a Python step for each cell."""

import sys
from datetime import date
from functools import partial
from typing import Any

import polars as pl

from colonnade.errors import UsageError, did_you_mean
from colonnade.store import limits, rules
from colonnade.store.codec import pack_columns, packable, unpack
from colonnade.store.edits import edited
from colonnade.store.engines import Engine

BATCH_ROWS = 8192
BATCH_BYTES = 8 * 2**20

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))


class FrameWrite:
    """A frame that has passed every check, in key order."""

    def __init__(
        self, frame: Any, *, key: str, timestamp: float | str | None, ttl: limits.Duration | None
    ) -> None:
        self._ttl_s = None if ttl is None else limits.checked_ttl(ttl)
        columns = _columns_of(frame)
        keys = _keys(_take(columns, key, "key"))
        self._order = keys.to_frame("key").select(pl.arg_sort_by("key", maintain_order=True)).to_series()
        self._keys = keys
        self._timestamp_s = (
            None if timestamp is None or isinstance(timestamp, str) else limits.checked_timestamp(timestamp)
        )
        self._timestamps = (
            _timestamps(_take(columns, timestamp, "timestamp")) if isinstance(timestamp, str) else None
        )
        self._cells = pl.DataFrame(
            {limits.checked_name(name): _storable(column) for name, column in columns.items()}
        ).rechunk()

    def run(self, engine: Engine, family: int, now_s: float) -> int:
        """Write the rows, and count the cells that landed."""
        if self._cells.is_empty():
            return 0
        size_bytes = self._cells.estimated_size()
        batch_rows = max(1, min(BATCH_ROWS, int(BATCH_BYTES * len(self._keys) // (size_bytes + 1))))
        write = rules.Write(self._timestamp_s, self._ttl_s, now_s)
        return sum(
            self._write_batch(engine, family, self._order.slice(start, batch_rows), write)
            for start in range(0, len(self._keys), batch_rows)
        )

    def _write_batch(self, engine: Engine, family: int, rows: pl.Series, write: rules.Write) -> int:
        keys = self._keys.gather(rows).to_list()
        packed = self._packed(rows, write)
        if max(map(len, packed)) > limits.MAX_ROW_BYTES:
            list(map(limits.checked_row, packed, keys))
        all_new = engine.transactional and not any(engine.scan(family, keys[0], keys[-1] + "\0"))
        if all_new and len(set(keys)) == len(keys):
            engine.write(family, zip(keys, packed, strict=True))
            return len(keys) * self._cells.width
        incoming: dict[str, list[bytes]] = {}
        for key, row in zip(keys, packed, strict=True):
            incoming.setdefault(key, []).append(row)
        landed: dict[str, int] = {}

        def merge(key: str, stored: bytes | None) -> bytes | None:
            landed[key] = 0
            for row in incoming[key]:
                stored, count = self._merged(stored, row, write)
                landed[key] += count
            return stored and limits.checked_row(stored, key)

        engine.change(family, list(incoming), merge)
        return sum(landed.values())

    def _merged(self, stored: bytes | None, packed: bytes, write: rules.Write) -> tuple[bytes | None, int]:
        if stored is None:
            return packed, self._cells.width
        old, new = unpack(stored), unpack(packed)
        # A reload mostly beats every cell of the old row, and then nothing needs packing again.
        if (
            old.own_times is None
            and old.timestamp_s <= new.timestamp_s
            and old.values.keys() <= new.values.keys()
        ):
            return packed, self._cells.width
        if self._timestamps is not None:
            write = write._replace(timestamp_s=new.timestamp_s)
        return edited(stored, partial(rules.put, values=new.values, write=write))

    def _packed(self, rows: pl.Series, write: rules.Write) -> list[bytes]:
        columns = {column.name: _packable(column) for column in self._cells[rows]}
        times_s = write.time_s if self._timestamps is None else self._timestamps.gather(rows).to_list()
        return pack_columns(columns, times_s, write.expires_s)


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
    if column.dtype != object:
        try:
            return pl.Series(pl.from_pandas(column))
        except (pl.exceptions.PolarsError, TypeError, ValueError, NotImplementedError):
            raise _unstorable(column.name, column.dtype) from None
    # Arrow would cast mixed values to one type.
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
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return column.dt.epoch("us") / 1e6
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
        raise _unstorable(column.name, dtype)
    return column


def _check_times(column: pl.Series) -> None:
    if not column.cast(pl.Date).to_physical().is_between(_FIRST_DAY, _LAST_DAY).all():
        raise UsageError(f'column "{column.name}" has a time outside the years 1 to 9999')
    if getattr(column.dtype, "time_unit", None) == "ns" and (column.to_physical() % 1000).max():
        raise UsageError(f'column "{column.name}" has nanoseconds; round it to microseconds')


def _unstorable(name: str, dtype: object) -> UsageError:
    return UsageError(f'column "{name}": cannot store {dtype}; cast it to numbers, text or bytes, or drop it')


def _packable(column: pl.Series) -> list[Any]:
    values = column.to_list()
    return list(map(packable, values)) if column.dtype in (pl.Date, pl.Datetime, pl.Object) else values
