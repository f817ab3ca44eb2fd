"""Polars expressions that convert a column to a field's type.

Each gives the very value that pydantic would, or null where that is not certain.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial

import polars as pl

from colonnade.contracts.column_types import NARROW
from colonnade.contracts.fields import DECIMAL_DIGITS, EPOCH_SECONDS, ValueType, zone_named
from colonnade.contracts.frames.dtypes import dtype_of, in_python_range

_TRUE_TEXTS = ["true", "True", "TRUE", "1", "yes", "Yes", "t", "y", "Y"]
_FALSE_TEXTS = ["false", "False", "FALSE", "0", "no", "No", "f", "n", "N"]

# Polars also parses padding, signs, short fields and leap seconds, so text must first have the exact shape.
ISO_DAY = "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
ISO_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
ISO_OFFSET = "Z|[+-](?:0[0-9]|1[0-4]):[0-5][0-9]"

#: The sets of codes that Polars and Python read alike, each code being in a Format once.
_PLAIN_CODES = {"date": ("Ydm",), "datetime": ("Ydm", "HMYdm", "HMSYdm"), "time": ()}
_PLAIN_CODES["naive"] = _PLAIN_CODES["datetime"]
_IPV4 = r"\A(?:B\.){3}B\z".replace("B", "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])")
_LAST_EPOCH_SECOND = 253_402_300_799
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def converted(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    """`raw` in the type's column, which is `raw` itself if nothing changes. None if Polars cannot help."""
    if dtype == pl.Null:
        return raw.cast(dtype_of(value_type))
    if value_type.form in NARROW:
        return _to_narrow(value_type, dtype, raw)
    if dtype in (pl.Categorical, pl.Enum):
        dtype, raw = pl.String(), raw.cast(pl.String)
    if value_type.choices and value_type.kind != "str":
        return _to_int(value_type, dtype, raw) if value_type.kind == "int" and dtype.is_integer() else None
    if value_type.format and not dtype.is_temporal():
        return _formatted(value_type, value_type.format, dtype, raw)
    if value_type.unit and dtype == pl.String:
        raw = _without_unit(raw, value_type.unit)
    return _CONVERSIONS[value_type.kind](value_type, dtype, raw)


def _to_narrow(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    """By way of the wide type, as a record goes. An int that does not fit is null, and a float infinite."""
    if dtype == dtype_of(value_type):
        return raw.fill_nan(None) if value_type.nullable and dtype.is_float() else raw
    wide = converted(replace(value_type, form=None), dtype, raw)
    return None if wide is None else wide.cast(dtype_of(value_type), strict=False)


def _without_unit(text: pl.Expr, unit: str) -> pl.Expr:
    text = text.str.strip_chars(" ")
    number = (
        pl.when(text.str.ends_with(unit))
        .then(text.str.strip_suffix(unit))
        .otherwise(text.str.strip_prefix(unit))
    )
    return number.str.strip_chars(" ")


def _to_int(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    number = raw.cast(pl.Int64, strict=False)
    if dtype.is_integer():
        return raw if dtype == pl.Int64 else number
    if value_type.strict:
        return None
    if dtype.is_float():
        return pl.when((raw == raw.floor()) & (raw.cast(pl.Float64).abs() < 2.0**63)).then(number)
    return pl.when(raw.str.len_bytes() <= 20).then(number) if dtype == pl.String else None


def _to_float(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype.is_float():
        number = raw if dtype == pl.Float64 else raw.cast(pl.Float64)
        return number.fill_nan(None) if value_type.nullable else number
    if dtype.is_integer() or (dtype == pl.String and not value_type.strict):
        return raw.cast(pl.Float64, strict=False)
    return None


def _to_bool(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Boolean:
        return raw
    if value_type.strict:
        return None
    if dtype == pl.String:
        return pl.when(raw.is_in(_TRUE_TEXTS)).then(True).when(raw.is_in(_FALSE_TEXTS)).then(False)
    return pl.when(raw.is_between(0, 1)).then(raw == 1) if dtype.is_integer() else None


def _to_str(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype != pl.String:
        return None
    if value_type.form:
        return pl.when(raw.str.contains(_IPV4)).then(raw)
    return raw.str.strip_chars() if "strip_whitespace" in value_type.rules else raw


def _to_bytes(_: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    return raw if dtype == pl.Binary else None


def _to_uuid(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    version = value_type.rules.get("version")
    middle = f"{version}xxx-[89ab]xxx" if version else "xxxx-xxxx"
    canonical = f"^x{{8}}-x{{4}}-{middle}-x{{12}}$".replace("x", "[0-9a-f]")
    return pl.when(raw.str.contains(canonical)).then(raw) if dtype == pl.String else None


def _to_decimal(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    places = value_type.decimal_places
    whole_digits = value_type.rules.get("max_digits", DECIMAL_DIGITS) - places
    if whole_digits < 1:
        return None
    if isinstance(dtype, pl.Decimal) and dtype.scale <= places:
        return raw.cast(pl.Decimal(whole_digits + places, places), strict=False).cast(dtype_of(value_type))
    if value_type.strict or not (dtype == pl.String or dtype.is_integer()):
        return None
    text, fraction = raw.cast(pl.String), rf"(\.[0-9]{{1,{places}}})?" if places else ""
    exact = text.str.contains(f"^-?[0-9]{{1,{whole_digits}}}{fraction}$")
    return pl.when(exact).then(text.cast(dtype_of(value_type), strict=False))


def _to_list(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if not isinstance(dtype, pl.List | pl.Array) or value_type.item is None:
        return None
    element = pl.element()
    item = converted(value_type.item, inner_dtype(dtype), element)
    if item is None:
        return None
    lists = raw if dtype == pl.List else raw.arr.to_list()
    lists = lists if item is element else lists.list.eval(item)
    return lists.list.unique().list.sort() if value_type.form == "set" else lists


def _to_dict(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    """Only if the keys stay as they are, since two might become one."""
    key = value_type.fields[0].type
    if not isinstance(dtype, pl.Map) or converted(key, pl.Schema({"": dtype.key})[""], raw) is not raw:
        return None
    entries = converted(value_type.entries, entries_dtype(dtype), raw.map.entries())
    return None if entries is None else entries.cast(dtype_of(value_type))


def entries_dtype(dtype: pl.Map) -> pl.DataType:
    return pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))


def inner_dtype(dtype: pl.List | pl.Array) -> pl.DataType:
    return dtype.inner if isinstance(dtype.inner, pl.DataType) else dtype.inner()


def _to_struct(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    dtypes = pl.Schema(dtype.to_schema()) if isinstance(dtype, pl.Struct) else pl.Schema()
    if not dtypes or set(dtypes) != {spec.name for spec in value_type.fields}:
        return None
    parts = {
        spec.name: converted(spec.type, dtypes[spec.name], raw.struct.field(spec.name))
        for spec in value_type.fields
    }
    known = [part.alias(name) for name, part in parts.items() if part is not None]
    return pl.when(raw.is_not_null()).then(pl.struct(known)) if len(known) == len(parts) else None


def _to_date(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Date:
        return raw
    if value_type.strict:
        return None
    if dtype == pl.String:
        return pl.when(raw.str.contains(f"^{ISO_DAY}$")).then(
            raw.str.to_date("%Y-%m-%d", strict=False, cache=False)
        )
    if isinstance(dtype, pl.Datetime) and dtype.time_zone in (None, "UTC"):
        ticks, per_day = raw.to_physical(), 86_400 * _TICKS_PER_SECOND[dtype.time_unit]
        return (
            pl.when(ticks % per_day == 0).then((ticks // per_day).cast(pl.Int32, strict=False)).cast(pl.Date)
        )
    return None


def _to_datetime(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == dtype_of(value_type):
        return raw
    if isinstance(dtype, pl.Datetime):
        microseconds = _microseconds(raw, dtype)
        if dtype.time_zone is None:
            return localised(value_type, microseconds.cast(pl.Datetime("us")))
        return None if value_type.kind == "naive" else microseconds.cast(dtype_of(value_type))
    if value_type.strict:
        return None
    if dtype == pl.Date:
        return localised(value_type, pl.when(in_python_range(raw, dtype)).then(raw).cast(pl.Datetime("us")))
    return _from_iso(value_type, raw) if dtype == pl.String else None


def _to_time(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Time:
        return pl.when(raw.to_physical() % 1000 == 0).then(raw)
    if dtype == pl.String and not value_type.strict:
        return pl.when(raw.str.contains(f"^{ISO_CLOCK}$")).then(raw.str.to_time("%H:%M:%S", strict=False))
    return None


def _to_timedelta(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    return _microseconds(raw, dtype).cast(dtype_of(value_type)) if isinstance(dtype, pl.Duration) else None


def _formatted(value_type: ValueType, pattern: str, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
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
    if value_type.kind == "naive":
        return zoneless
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
        exact = pl.when(text.str.contains(rf"^{ISO_DAY}[T ]{ISO_CLOCK}(?:\.[0-9]{{1,6}})?{ending}$")).then(
            text
        )
        return exact.str.replace(" ", "T", literal=True).str.to_datetime(
            f"%Y-%m-%dT%H:%M:%S%.f{code}", time_unit="us", strict=False, cache=False
        )

    if value_type.kind == "naive":
        return parsed("", "")
    zoned, zoneless = parsed(f"(?:{ISO_OFFSET})", "%#z"), localised(value_type, parsed("", ""))
    return zoned if zoneless is None else zoned.fill_null(zoneless)


def _microseconds(raw: pl.Expr, dtype: pl.Datetime | pl.Duration) -> pl.Expr:
    ticks = raw.to_physical()
    if dtype.time_unit == "ns":
        return pl.when((ticks >= 0) | (ticks % 1000 == 0)).then(ticks // 1000)
    return pl.when(in_python_range(raw, dtype)).then(ticks * 1000 if dtype.time_unit == "ms" else ticks)


_CONVERSIONS: dict[str, Callable[[ValueType, pl.DataType, pl.Expr], pl.Expr | None]] = {
    "int": _to_int,
    "float": _to_float,
    "bool": _to_bool,
    "str": _to_str,
    "bytes": _to_bytes,
    "uuid": _to_uuid,
    "decimal": _to_decimal,
    "date": _to_date,
    "datetime": _to_datetime,
    "naive": _to_datetime,
    "time": _to_time,
    "timedelta": _to_timedelta,
    "list": _to_list,
    "struct": _to_struct,
    "dict": _to_dict,
}
#: The rules that a conversion applies itself, so that no test of its result is needed.
RULES_APPLIED = {
    "str": ("strip_whitespace",),
    "datetime": ("tz_constraint",),
    "decimal": ("max_digits", "decimal_places"),
    "uuid": ("version",),
}
