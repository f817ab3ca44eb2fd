"""Polars expressions that give the very value that pydantic would, or null where that is not certain."""

from collections.abc import Callable

import polars as pl

from colonnade.contracts.fields import DECIMAL_DIGITS, ValueType
from colonnade.contracts.frames import times
from colonnade.contracts.frames.dtypes import dtype_of

TRUE_TEXTS = ["true", "True", "TRUE", "1", "yes", "Yes", "t", "y", "Y"]
FALSE_TEXTS = ["false", "False", "FALSE", "0", "no", "No", "f", "n", "N"]


def converted(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr | None:
    """`raw` in the type's column, which is `raw` itself if nothing changes. None if Polars cannot help."""
    if dtype == pl.Null:
        return raw.cast(dtype_of(value_type))
    if dtype in (pl.Categorical, pl.Enum):
        dtype, raw = pl.String(), raw.cast(pl.String)
    if value_type.choices and value_type.kind != "str":
        return _to_int(value_type, dtype, raw) if value_type.kind == "int" and dtype.is_integer() else None
    if value_type.format and not dtype.is_temporal():
        return times.formatted(value_type, value_type.format, dtype, raw)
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
        return pl.when(raw.is_in(TRUE_TEXTS)).then(True).when(raw.is_in(FALSE_TEXTS)).then(False)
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
    "date": times.to_date,
    "datetime": times.to_datetime,
    "time": times.to_time,
    "timedelta": times.to_timedelta,
    "list": _to_list,
    "struct": _to_struct,
}
