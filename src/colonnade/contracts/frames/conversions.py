"""Polars expressions that give the very value that pydantic would, or null where that is not certain."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta

import polars as pl

from colonnade.contracts.fields import DECIMAL_DIGITS, ValueType
from colonnade.contracts.frames.dtypes import dtype_of, in_python_range
from colonnade.contracts.markers import EPOCH_SECONDS, zone_named

_TRUE, _FALSE = (
    ["true", "True", "TRUE", "1", "yes", "t", "y"],
    ["false", "False", "FALSE", "0", "no", "f", "n"],
)
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_ISO_PARTS = rf"{_DAY}([T ]){_CLOCK}(\.[0-9]{{1,6}})?(Z|[+-][0-9]{{2}}:[0-9]{{2}})?"
# Polars and Python read these codes of a Format alike.
_PLAIN_FORMAT = r"(%[YmdHMS]|[-/.:T ])+"
_LAST_EPOCH_SECOND = 253_402_300_799


def spelling_of(text: str | None) -> tuple[str, str | None] | None:
    """How an ISO time is written: what follows its date, and its offset's first character."""
    match = re.fullmatch(_ISO_PARTS, text or "")
    return (match[1], match[3] and match[3][0].replace("-", "+")) if match else None


def converted(
    value_type: ValueType, dtype: pl.DataType, raw: pl.Expr, spelling: tuple[str, str | None] | None = None
) -> pl.Expr | None:
    """`raw` in the type's column, which is `raw` itself if nothing changes. None if Polars cannot help."""
    if dtype == pl.Null:
        return raw.cast(dtype_of(value_type))
    if dtype in (pl.Categorical, pl.Enum):
        dtype, raw = pl.String(), raw.cast(pl.String)
    if value_type.choices and value_type.kind != "str":
        return _to_int(value_type, dtype, raw) if value_type.kind == "int" and dtype.is_integer() else None
    if value_type.kind == "datetime" and dtype == pl.String and not value_type.format:
        return _iso_instant(value_type, raw, spelling) if spelling and not value_type.strict else None
    if value_type.format and not dtype.is_temporal():
        return _formatted(value_type, dtype, raw)
    if value_type.unit and dtype == pl.String:
        raw = _without_unit(raw, value_type.unit)
    return _CONVERSIONS[value_type.kind](value_type, dtype, raw)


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
        return pl.when(raw.is_in(_TRUE)).then(True).when(raw.is_in(_FALSE)).then(False)
    return pl.when(raw.is_between(0, 1)).then(raw == 1) if dtype.is_integer() else None


def _to_str(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype != pl.String:
        return None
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


def _to_date(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Date:
        return raw
    if value_type.strict:
        return None
    if dtype == pl.String:
        return pl.when(raw.str.contains(f"^{_DAY}$")).then(raw.str.to_date("%Y-%m-%d", strict=False))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone in (None, "UTC"):
        per_day = 86_400 * {"ms": 10**3, "us": 10**6, "ns": 10**9}[dtype.time_unit]
        midnight = raw.to_physical() % per_day == 0
        return (
            pl.when(midnight).then((raw.to_physical() // per_day).cast(pl.Int32, strict=False)).cast(pl.Date)
        )
    return None


def _to_datetime(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Date and not value_type.strict:
        return _localised(value_type, pl.when(in_python_range(raw, dtype)).then(raw).cast(pl.Datetime("us")))
    if not isinstance(dtype, pl.Datetime):
        return None
    if dtype == dtype_of(value_type):
        return raw
    microseconds = _microseconds(raw, dtype)
    if dtype.time_zone is None:
        return _localised(value_type, microseconds.cast(pl.Datetime("us")))
    return microseconds.cast(dtype_of(value_type))


def _microseconds(raw: pl.Expr, dtype: pl.Datetime | pl.Duration) -> pl.Expr:
    count = raw.to_physical()
    if dtype.time_unit == "ns":
        return pl.when((count >= 0) | (count % 1000 == 0)).then(count // 1000)
    return pl.when(in_python_range(raw, dtype)).then(count * 1000 if dtype.time_unit == "ms" else count)


def _localised(value_type: ValueType, zoneless: pl.Expr) -> pl.Expr | None:
    if value_type.timezone is None or "tz_constraint" in value_type.rules:
        return None
    if value_type.timezone != "UTC":
        zone = value_type.timezone
        zoneless = zoneless.map_batches(
            lambda times: _less_offset(times, zone), pl.Datetime("us"), is_elementwise=True
        )
    return zoneless.to_physical().cast(dtype_of(value_type))


def _less_offset(times: pl.Series, zone_name: str) -> pl.Series:
    """Python's zone rules, not those built into Polars, which may be of another year's edition."""
    zone = zone_named(zone_name)
    days = times.dt.date()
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


def _iso_instant(value_type: ValueType, text: pl.Expr, spelling: tuple[str, str | None]) -> pl.Expr | None:
    separator, offset = spelling
    pattern, code = {None: ("", ""), "Z": ("Z", "Z"), "+": ("[+-](?:0[0-9]|1[0-4]):[0-5][0-9]", "%:z")}[
        offset
    ]
    exact = text.str.contains(
        rf"^[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}{separator}{_CLOCK}(?:\.[0-9]{{1,6}})?{pattern}$"
    )
    moment = pl.when(exact).then(
        text.str.to_datetime(f"%Y-%m-%d{separator}%H:%M:%S%.f{code}", time_unit="us", strict=False)
    )
    return moment.to_physical().cast(dtype_of(value_type)) if offset else _localised(value_type, moment)


def _formatted(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    pattern = value_type.format or ""
    if not (dtype == pl.String or dtype.is_integer()):
        return None
    if pattern == EPOCH_SECONDS and value_type.kind == "datetime":
        seconds = pl.when(raw.cast(pl.String).str.contains("^[0-9]{1,12}$")).then(
            raw.cast(pl.Int64, strict=False)
        )
        return pl.when(seconds <= _LAST_EPOCH_SECOND).then(seconds * 10**6).cast(dtype_of(value_type))
    codes = sorted(re.findall("%(.)", pattern))
    whole = list("Ydm") if value_type.kind == "date" else list("HMSYdm")
    if (
        not re.fullmatch(_PLAIN_FORMAT, pattern)
        or codes not in (whole, list("Ydm"), list("HMYdm"))
        or value_type.kind == "time"
        or (value_type.kind == "date" and codes != whole)
    ):
        return None
    shape = re.escape(pattern).replace(r"\ ", " ").replace("%Y", "[1-9][0-9]{3}").replace("%S", "[0-5][0-9]")
    text = raw.cast(pl.String)
    exact = pl.when(text.str.contains(f"^{re.sub('%.', '[0-9]{2}', shape)}$"))
    if value_type.kind == "date":
        return exact.then(text.str.to_date(pattern, strict=False))
    return _localised(value_type, exact.then(text.str.to_datetime(pattern, time_unit="us", strict=False)))


def _to_time(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if dtype == pl.Time:
        return pl.when(raw.to_physical() % 1000 == 0).then(raw)
    if dtype == pl.String and not value_type.strict:
        return pl.when(raw.str.contains(f"^{_CLOCK}$")).then(raw.str.to_time("%H:%M:%S", strict=False))
    return None


def _to_timedelta(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    return _microseconds(raw, dtype).cast(dtype_of(value_type)) if isinstance(dtype, pl.Duration) else None


def _to_list(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    if not isinstance(dtype, pl.List | pl.Array) or value_type.item is None:
        return None
    element = pl.element()
    item = converted(value_type.item, inner_dtype(dtype), element)
    if item is None:
        return None
    lists = raw if dtype == pl.List else raw.arr.to_list()
    return lists if item is element else lists.list.eval(item)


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
    "time": _to_time,
    "timedelta": _to_timedelta,
    "list": _to_list,
    "struct": _to_struct,
}
