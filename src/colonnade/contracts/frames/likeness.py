"""Which refused values of a column are refused in the same words.

Pydantic gives a verdict on a million values quickly, but takes ten times as long to word its errors.
So each value gets its verdict, and one of each likeness is worded.
"""

from dataclasses import replace

import polars as pl

from colonnade.contracts.fields import ValueType
from colonnade.contracts.frames.acceptance import accepted, is_missing, rule_checks
from colonnade.contracts.frames.conversions import converted
from colonnade.contracts.messages import NUMBER_WITH_UNIT
from colonnade.contracts.scalars import DIGITS_ALONE
from colonnade.contracts.time_text import MAY_BE_A_DAY

_IN_NO_NUMBER = "[a-df-zA-DF-Z!-*,/:-@]"
_NUMBERS = ("int", "float", "decimal")
_RAW, _VALUE, _SAME = pl.col("raw"), pl.col("value"), pl.lit("same")


def likeness(value_type: ValueType, raw: pl.Series, value: pl.Series | None) -> pl.LazyFrame | None:
    """A query for a key that refused values share only if their errors read the same; null if unknown.

    `value` is what Polars converted `raw` to, if it could.
    """
    dtype = raw.dtype
    if not value_type.vectorised or not (dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime)):
        return None
    found = (
        None if value is None or not value.count() else _by_rules(value_type, dtype),
        _zoneless(value_type, dtype),
        _unreadable(value_type, dtype),
    )
    if not (keys := [key for key in found if key is not None]):
        return None
    columns = pl.LazyFrame({"raw": raw} if value is None else {"raw": raw, "value": value})
    key = pl.when(~is_missing(dtype, _RAW)).then(pl.coalesce(keys))
    return columns.select(key)


def _by_rules(value_type: ValueType, dtype: pl.DataType) -> pl.Expr | None:
    """Values of the right type are alike if they pass the same rules."""
    checks = list(rule_checks(value_type, _VALUE))
    if not checks or value_type.kind not in ("int", "float", "str", "date", "datetime"):
        return None
    passed = pl.sum_horizontal(check.cast(pl.UInt32) * 2**bit for bit, check in enumerate(checks))
    return pl.when(accepted(ValueType(value_type.kind), dtype, _RAW, _VALUE)).then(passed.cast(pl.String))


def _zoneless(value_type: ValueType, dtype: pl.DataType) -> pl.Expr | None:
    """Times that could be read if only the contract had a zone. Those with their own are not meant."""
    if value_type.kind != "datetime" or value_type.timezone:
        return None
    with_zone = converted(replace(value_type, timezone="UTC", rules={}), dtype, _RAW)
    if with_zone is None:
        return None
    readable, without = (
        accepted(ValueType("datetime"), dtype, _RAW, with_zone),
        converted(value_type, dtype, _RAW),
    )
    return pl.when(readable if without is None else readable & without.is_null()).then(pl.lit("zoneless"))


def _unreadable(value_type: ValueType, dtype: pl.DataType) -> pl.Expr | None:
    kind = value_type.kind
    if value_type.format:
        return None
    if dtype == pl.String:
        return _unreadable_text(value_type)
    if dtype.is_numeric() and kind in ("str", "date", "datetime", "time"):
        return _SAME
    if dtype.is_float() and kind == "int":
        return pl.when(_RAW.floor() != _RAW).then(_SAME)
    return None


def _unreadable_text(value_type: ValueType) -> pl.Expr | None:
    kind = value_type.kind
    if kind == "int" and value_type.choices:
        # An Enum has another error for digits beyond 64 bits.
        return pl.when(_RAW.str.len_bytes() <= 18).then(_SAME)
    if kind == "bool" or value_type.choices or (kind in _NUMBERS and value_type.strict):
        return _SAME
    if kind in _NUMBERS:
        return _not_a_number(value_type)
    if kind in ("date", "datetime"):
        digits = pl.when(_RAW.str.contains(DIGITS_ALONE)).then(pl.lit("digits")).otherwise(_SAME)
        # Python lets a pattern's `$` match before a last line break, and Polars does not.
        return pl.when(~_RAW.str.contains(MAY_BE_A_DAY) & ~_RAW.str.ends_with("\n")).then(digits)
    return None


def _not_a_number(value_type: ValueType) -> pl.Expr:
    """Text that is no number is alike if it seems to have the same unit, which the message names."""
    hopeless = _RAW.str.contains(_IN_NO_NUMBER + (r"|\.[0-9]*[1-9]" if value_type.kind == "int" else ""))
    # A Decimal ignores underscores, even in the middle of "nan".
    unsure = r"(?i)inf|nan|_|\n"
    if value_type.unit:
        # The field's reader takes off its own unit, and any padding, before the message is made.
        unsure += rf"|{pl.escape_regex(value_type.unit)}|[^ -~]|^ *[+-] "
    has_unit = _RAW.str.contains(NUMBER_WITH_UNIT)
    unit = pl.when(has_unit).then(_RAW).str.strip_chars(" +-.,0123456789").fill_null("no unit")
    return pl.when(hopeless & ~_RAW.str.contains(unsure) & (_RAW.str.len_bytes() < 1000)).then(unit)
