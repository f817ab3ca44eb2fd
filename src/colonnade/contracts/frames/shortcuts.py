"""Cheaper tests for a long column, chosen from a sample of it.

Each accepts only what the field's general expressions would, and those get whatever it misses.
"""

import re

import polars as pl

from colonnade.contracts.fields import ValueType
from colonnade.contracts.frames.acceptance import accepted, finite_within
from colonnade.contracts.frames.conversions import FALSE_TEXTS, TRUE_TEXTS
from colonnade.contracts.frames.dtypes import dtype_of
from colonnade.contracts.frames.times import CLOCK, DAY, OFFSET, localised

_SAMPLE_ROWS = 1000
_MOST_COMPARED = 8
_MOST_LOOKED_UP = 200
_ROWS_PER_DAY = 20
_INTS_BY_BYTES = {1: pl.UInt8, 2: pl.UInt16, 4: pl.UInt32, 8: pl.UInt64}
_YEAR_1000, _END_OF_9999 = -354_285, 2_932_896


def shortcut_value(value_type: ValueType, column: pl.Series, text: pl.Expr) -> pl.Expr | None:
    """Converts the values that are spelt like the first, or the days that are near those of a sample."""
    if column.dtype != pl.String or value_type.strict or value_type.format:
        return None
    if value_type.kind not in ("bool", "date", "datetime"):
        return None
    if value_type.kind == "date":
        return _day_near(column, text)
    first = str(column.first(ignore_nulls=True))
    if value_type.kind == "datetime":
        return _instant_like(value_type, first, text)
    for true, false in zip(TRUE_TEXTS, FALSE_TEXTS, strict=True):
        if first in (true, false):
            return pl.when(text == true).then(True).when(text == false).then(False)
    return None


def _day_near(column: pl.Series, text: pl.Expr) -> pl.Expr | None:
    """Looking a day up among the spellings of a span of days is three times faster than parsing it."""
    seen = _sample(column).str.to_date("%Y-%m-%d", strict=False).drop_nulls().to_physical().sort()
    if seen.is_empty():
        return None
    margin = (seen[-1] - seen[0]) // 50
    first, last = int(seen[0] - margin), int(seen[-1] + margin)
    if first < _YEAR_1000 or last > _END_OF_9999 or (last - first) * _ROWS_PER_DAY > len(column):
        return None
    days = pl.int_range(first, last + 1, dtype=pl.Int32, eager=True).cast(pl.Date).cast(pl.String)
    return (text.cast(pl.Enum(days), strict=False).to_physical().cast(pl.Int32) + first).cast(pl.Date)


def _sample(column: pl.Series) -> pl.Series:
    # Even steps would see the same few values of a column that repeats, such as the hours of a day.
    return column.sample(_SAMPLE_ROWS, with_replacement=True, seed=0).drop_nulls().unique()


def _instant_like(value_type: ValueType, first: str, text: pl.Expr) -> pl.Expr | None:
    """Polars parses a time eight times faster if every part of it has a fixed width."""
    parts = re.fullmatch(rf"{DAY}([T ]){CLOCK}(?:\.([0-9]{{3}}|[0-9]{{6}}))?({OFFSET})?", first)
    if parts is None:
        return None
    separator, digits, offset = parts[1], len(parts[2] or ""), parts[3] or ""
    shape = DAY + separator + CLOCK + (rf"\.[0-9]{{{digits}}}" if digits else "") + re.escape(offset)
    codes = f"%Y-%m-%d{separator}%H:%M:%S{f'.%{digits}f' if digits else ''}{offset}"
    parsed = text.str.to_datetime(codes, time_unit="us", strict=False, cache=False)
    moment = pl.when(text.str.contains(f"^{shape}$")).then(parsed)
    if not offset:
        return localised(value_type, moment)
    ahead_minutes = 0 if offset == "Z" else int(offset[:3]) * 60 + int(offset[0] + offset[4:])
    return (moment.to_physical() - ahead_minutes * 60 * 10**6).cast(dtype_of(value_type))


def shortcut_test(value_type: ValueType, column: pl.Series, cell: pl.Expr) -> pl.Expr | None:
    """Accepts the cells that are known to be valid as they stand."""
    valid = None
    if value_type.kind == "str" and column.dtype == pl.String and "strip_whitespace" not in value_type.rules:
        valid = _text_test(value_type, column, cell)
    elif value_type.kind == "float" and column.dtype == pl.Float64 and value_type.nullable:
        # With no NaN to turn into null, the column need not be copied.
        valid = None if _sample(column).is_nan().any() else finite_within(value_type, cell)
    return None if valid is None else valid.fill_null(value_type.nullable)


def _text_test(value_type: ValueType, column: pl.Series, text: pl.Expr) -> pl.Expr | None:
    rules = value_type.rules
    if value_type.choices:
        return among(text, list(value_type.choices))
    if "pattern" in rules:
        return _seen_to_pass(value_type, column, text)
    if "max_length" in rules and rules.get("min_length", 0) <= 1:
        # Text has no more characters than bytes, and its bytes need no counting.
        return text.str.len_bytes().is_between(rules.get("min_length", 0), rules["max_length"])
    return None


def _seen_to_pass(value_type: ValueType, column: pl.Series, text: pl.Expr) -> pl.Expr | None:
    seen = _sample(column)
    if len(seen) > _MOST_LOOKED_UP:
        return None
    passed = seen.to_frame().filter(accepted(value_type, pl.String(), text, text)).to_series().to_list()
    return among(text, passed) if passed else None


def among(text: pl.Expr, known: list[str]) -> pl.Expr:
    """Whether the text is one of those that are `known`. Null only where the text is."""
    codes = [choice.encode() for choice in known]
    if len(set(map(len, codes))) == 1 and (dtype := _INTS_BY_BYTES.get(len(codes[0]))):
        # Codes such as "CA" are found twice as fast by the numbers that their bytes make.
        numbers = pl.Series([int.from_bytes(code, "little") for code in codes], dtype=dtype)
        found = text.cast(pl.Binary).bin.reinterpret(dtype=dtype).is_in(numbers.implode())
        return pl.when(text.is_not_null()).then(found.fill_null(False))
    if len(known) > _MOST_COMPARED:
        return text.is_in(known)
    return pl.any_horizontal(text == choice for choice in known)
