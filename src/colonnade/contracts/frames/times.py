"""The conversions of dates, times and durations. Each gives null wherever pydantic might differ."""

import re
from datetime import datetime, time, timedelta
from functools import partial

import polars as pl

from colonnade.contracts.fields import EPOCH_SECONDS, ValueType, zone_named
from colonnade.contracts.frames.dtypes import dtype_of, in_python_range

# Polars also parses padding, signs, short fields and leap seconds, so text must first have the exact shape.
DAY = "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
OFFSET = "Z|[+-](?:0[0-9]|1[0-4]):[0-5][0-9]"

#: The sets of codes that Polars and Python read alike, each code being in a Format once.
_PLAIN_CODES = {"date": ("Ydm",), "datetime": ("Ydm", "HMYdm", "HMSYdm"), "time": ()}
_LAST_EPOCH_SECOND = 253_402_300_799
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def to_date(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Date:
        return raw
    if value_type.strict:
        return None
    if dtype == pl.String:
        return pl.when(raw.str.contains(f"^{DAY}$")).then(
            raw.str.to_date("%Y-%m-%d", strict=False, cache=False)
        )
    if isinstance(dtype, pl.Datetime) and dtype.time_zone in (None, "UTC"):
        ticks, per_day = raw.to_physical(), 86_400 * _TICKS_PER_SECOND[dtype.time_unit]
        return (
            pl.when(ticks % per_day == 0).then((ticks // per_day).cast(pl.Int32, strict=False)).cast(pl.Date)
        )
    return None


def to_datetime(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == dtype_of(value_type):
        return raw
    if isinstance(dtype, pl.Datetime):
        microseconds = _microseconds(raw, dtype)
        if dtype.time_zone is None:
            return localised(value_type, microseconds.cast(pl.Datetime("us")))
        return microseconds.cast(dtype_of(value_type))
    if value_type.strict:
        return None
    if dtype == pl.Date:
        return localised(value_type, pl.when(in_python_range(raw, dtype)).then(raw).cast(pl.Datetime("us")))
    return _from_iso(value_type, raw) if dtype == pl.String else None


def to_time(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Time:
        return pl.when(raw.to_physical() % 1000 == 0).then(raw)
    if dtype == pl.String and not value_type.strict:
        return pl.when(raw.str.contains(f"^{CLOCK}$")).then(raw.str.to_time("%H:%M:%S", strict=False))
    return None


def to_timedelta(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    return _microseconds(raw, dtype).cast(dtype_of(value_type)) if isinstance(dtype, pl.Duration) else None


def formatted(value_type: ValueType, pattern: str, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if not (dtype == pl.String or dtype.is_integer()):
        return None
    text = raw.cast(pl.String)
    if pattern == EPOCH_SECONDS and value_type.kind == "datetime":
        seconds = pl.when(text.str.contains("^[0-9]{1,12}$")).then(raw.cast(pl.Int64, strict=False))
        return pl.when(seconds <= _LAST_EPOCH_SECOND).then(seconds * 10**6).cast(dtype_of(value_type))
    codes = "".join(sorted(re.findall("%(.)", pattern)))
    if codes not in _PLAIN_CODES[value_type.kind] or not re.fullmatch(r"%.([-/.:T ]?%.)*", pattern):
        return None
    shape = pl.escape_regex(pattern).replace("%Y", "[1-9][0-9]{3}").replace("%S", "[0-5][0-9]")
    exact = pl.when(text.str.contains(f"^{re.sub('%.', '[0-9]{2}', shape)}$"))
    if value_type.kind == "date":
        return exact.then(text.str.to_date(pattern, strict=False, cache=False))
    return localised(
        value_type, exact.then(text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))
    )


def localised(value_type: ValueType, zoneless: pl.Expr) -> pl.Expr | None:
    """Zoneless times as instants, if the contract says in which zone to read them."""
    if value_type.timezone is None or "tz_constraint" in value_type.rules:
        return None
    if value_type.timezone != "UTC":
        in_utc = partial(_less_offset, value_type.timezone)
        zoneless = zoneless.map_batches(in_utc, pl.Datetime("us"), is_elementwise=True)
    return zoneless.to_physical().cast(dtype_of(value_type))


def _less_offset(zone_name: str, times: pl.Series) -> pl.Series:
    """By Python's zone rules, as Polars may carry another edition. A day when the clocks change is null."""
    zone, days = zone_named(zone_name), times.dt.date()
    offsets: dict[object, timedelta | None] = {}
    for day in days.filter(days.dt.year().is_between(2, 9998)).unique():
        ends = (
            datetime.combine(day, end).replace(fold=fold) for end in (time.min, time.max) for fold in (0, 1)
        )
        if len(steady := set(map(zone.utcoffset, ends))) == 1:
            offsets[day] = steady.pop()
    known = (
        pl.Series(list(offsets), dtype=pl.Date),
        pl.Series(list(offsets.values()), dtype=pl.Duration("us")),
    )
    return times - days.replace_strict(*known, default=None, return_dtype=pl.Duration("us"))


def _from_iso(value_type: ValueType, text: pl.Expr) -> pl.Expr:
    def parsed(ending: str, code: str) -> pl.Expr:
        exact = pl.when(text.str.contains(rf"^{DAY}[T ]{CLOCK}(?:\.[0-9]{{1,6}})?{ending}$")).then(text)
        return exact.str.replace(" ", "T", literal=True).str.to_datetime(
            f"%Y-%m-%dT%H:%M:%S%.f{code}", time_unit="us", strict=False, cache=False
        )

    zoned, zoneless = parsed(f"(?:{OFFSET})", "%#z"), localised(value_type, parsed("", ""))
    return zoned if zoneless is None else zoned.fill_null(zoneless)


def _microseconds(raw: pl.Expr, dtype: pl.Datetime | pl.Duration) -> pl.Expr:
    ticks = raw.to_physical()
    if dtype.time_unit == "ns":
        return pl.when((ticks >= 0) | (ticks % 1000 == 0)).then(ticks // 1000)
    return pl.when(in_python_range(raw, dtype)).then(ticks * 1000 if dtype.time_unit == "ms" else ticks)
