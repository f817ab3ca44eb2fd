"""Which refused values of a column are refused in the same words.

Pydantic gives a verdict on a million values quickly, but takes ten times as long to word its errors.
So each value gets its verdict, and one of each likeness is worded.
"""

import polars as pl

from colonnade.contracts.fields import ValueType
from colonnade.contracts.frames.acceptance import is_missing, rule_checks
from colonnade.contracts.messages import NUMBER_WITH_UNIT, STARTS_AS_ISO
from colonnade.contracts.scalars import DIGITS_ALONE

_IN_NO_NUMBER = "[a-df-zA-DF-Z!-*,/:-@]"
_NUMBERS = ("int", "float", "decimal")


def likeness(value_type: ValueType, raw: pl.Series, value: pl.Series | None) -> pl.Series | None:
    """A key that refused values share only if their errors read the same, and null where that is unknown."""
    dtype = raw.dtype
    if not value_type.vectorised or not (dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime)):
        return None
    key = _unconverted(value_type, dtype, pl.col("raw"))
    columns = {"raw": raw}
    if (
        value is not None
        and (checks := list(rule_checks(value_type, pl.col("value"))))
        and value_type.kind in ("int", "float", "str")
    ):
        columns["value"] = value
        sound = pl.col("value").is_finite() if value_type.kind == "float" else pl.col("value").is_not_null()
        passed = pl.sum_horizontal(check.cast(pl.UInt32) * 2**bit for bit, check in enumerate(checks))
        key = pl.when(sound).then(passed.cast(pl.String)).otherwise(key)
    return (
        pl.LazyFrame(columns)
        .select(pl.when(~is_missing(dtype, pl.col("raw"))).then(key))
        .collect()
        .to_series()
    )


def _unconverted(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr:
    kind = value_type.kind
    unknown, same = pl.lit(None, pl.String), pl.lit("same")
    if value_type.choices or value_type.format:
        return unknown
    if dtype == pl.String:
        if kind == "bool" or (kind in _NUMBERS and value_type.strict):
            return same
        if kind in _NUMBERS:
            return _not_a_number(value_type, raw)
        if kind in ("date", "datetime"):
            digits = pl.when(raw.str.contains(DIGITS_ALONE)).then(pl.lit("digits")).otherwise(same)
            return pl.when(~raw.str.contains(STARTS_AS_ISO) & ~raw.str.ends_with("\n")).then(digits)
    elif dtype.is_numeric() and kind in ("str", "date", "datetime", "time"):
        return same
    elif dtype.is_float() and kind == "int":
        return pl.when(raw != raw.floor()).then(same)
    elif (
        dtype == pl.Datetime(time_zone=None, time_unit=getattr(dtype, "time_unit", "us"))
        and kind == "datetime"
    ):
        return unknown if value_type.timezone else pl.when(raw.dt.year().is_between(1, 9999)).then(same)
    return unknown


def _not_a_number(value_type: ValueType, text: pl.Expr) -> pl.Expr:
    hopeless = text.str.contains(_IN_NO_NUMBER + (r"|\.[0-9]*[1-9]" if value_type.kind == "int" else ""))
    unsure = r"(?i)inf|nan|\n" + (f"|{pl.escape_regex(value_type.unit)}" if value_type.unit else "")
    unit = pl.when(text.str.contains(NUMBER_WITH_UNIT)).then(text.str.strip_chars(" +-.,0123456789"))
    if value_type.unit:
        # The field's reader strips any padding before the message is made.
        unsure += r"|[^ -~]|^[+-] "
    return pl.when(hopeless & ~text.str.contains(unsure) & (text.str.len_bytes() < 1000)).then(
        "unit " + unit.fill_null("")
    )
