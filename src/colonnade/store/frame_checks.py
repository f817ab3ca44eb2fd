"""Checking a frame against the store's limits, a column at a time, before any of it is written."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import Any

import polars as pl

from colonnade.errors import UsageError, did_you_mean
from colonnade.store import limits

_TEXT = (pl.String, pl.Categorical, pl.Enum)


@dataclass(frozen=True)
class CheckedFrame:
    """Row keys, their cells, and each row's own timestamp if the frame gave one."""

    keys: pl.Series
    cells: pl.DataFrame
    timestamps_s: pl.Series | None

    @classmethod
    def of(cls, frame: Any, *, key: str, timestamp: str | None) -> "CheckedFrame":
        columns = _columns_of(frame)
        keys = _keys(_take(columns, key, "key"))
        timestamps_s = None if timestamp is None else _timestamps(_take(columns, timestamp, "timestamp"))
        cells = {limits.checked_name(name): _storable(column) for name, column in columns.items()}
        return cls(keys, pl.DataFrame(cells).rechunk(), timestamps_s)

    def at(self, rows: pl.Series) -> "CheckedFrame":
        timestamps_s = None if self.timestamps_s is None else self.timestamps_s[rows]
        return CheckedFrame(self.keys[rows], self.cells[rows], timestamps_s)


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
