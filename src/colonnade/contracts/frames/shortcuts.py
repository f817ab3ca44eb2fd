"""Cheaper expressions for a long column, chosen from a sample of it.

Each accepts only what the field's general expressions would, and those get whatever it misses. A shortcut
belongs here only if it saves a tenth of the time of checking a whole frame of real data.
"""

import re

import polars as pl

from colonnade.contracts.column_types import BOUNDS
from colonnade.contracts.fields import ValueType
from colonnade.contracts.frames.acceptance import accepted, finite_within
from colonnade.contracts.frames.conversions import ISO_CLOCK, ISO_DAY, ISO_OFFSET, localised
from colonnade.contracts.frames.dtypes import dtype_of

_SAMPLE_ROWS = 1000
_MOST_COMPARED = 8
_MOST_LOOKED_UP = 200


def shortcut_value(value_type: ValueType, column: pl.Series, text: pl.Expr) -> pl.Expr | None:
    """Converts the times that are spelt like the first. Polars parses parts of a fixed width far faster."""
    if value_type.kind != "datetime" or column.dtype != pl.String or value_type.strict or value_type.format:
        return None
    first = str(column.first(ignore_nulls=True))
    parts = re.fullmatch(rf"{ISO_DAY}([T ]){ISO_CLOCK}(?:\.([0-9]{{3}}|[0-9]{{6}}))?({ISO_OFFSET})?", first)
    if parts is None:
        return None
    separator, digits, offset = parts[1], len(parts[2] or ""), parts[3] or ""
    shape = ISO_DAY + separator + ISO_CLOCK + (rf"\.[0-9]{{{digits}}}" if digits else "") + re.escape(offset)
    codes = f"%Y-%m-%d{separator}%H:%M:%S{f'.%{digits}f' if digits else ''}{offset}"
    parsed = text.str.to_datetime(codes, time_unit="us", strict=False, cache=False)
    moment = pl.when(text.str.contains(f"^{shape}$")).then(parsed)
    if not offset:
        return localised(value_type, moment)
    ahead_minutes = 0 if offset == "Z" else int(offset[:3]) * 60 + int(offset[0] + offset[4:])
    return (moment.to_physical() - ahead_minutes * 60 * 10**6).cast(dtype_of(value_type))


def shortcut_test(value_type: ValueType, column: pl.Series, cell: pl.Expr) -> pl.Expr | None:
    """Accepts the cells that are known to be valid as they stand."""
    kind, rules, valid = value_type.kind, value_type.rules, None
    if value_type.form:
        return None
    if kind == "float" and column.dtype == pl.Float64 and value_type.nullable and rules.keys() <= {*BOUNDS}:
        # With no NaN to turn into null, the column need not be copied.
        valid = None if _sample(column).is_nan().any() else finite_within(value_type, cell)
    elif kind == "str" and column.dtype == pl.String and "strip_whitespace" not in rules:
        valid = _seen_to_pass(value_type, column, cell) if value_type.choices or "pattern" in rules else None
    return None if valid is None else valid.fill_null(value_type.nullable)


def _seen_to_pass(value_type: ValueType, column: pl.Series, text: pl.Expr) -> pl.Expr | None:
    """Whether the text is one of a few values that the general test accepts. Null only where the text is."""
    seen = pl.Series(column.name, value_type.choices) if value_type.choices else _sample(column)
    if len(seen) > _MOST_LOOKED_UP:
        return None
    passed = seen.to_frame().filter(accepted(value_type, pl.String(), text, text)).to_series().to_list()
    if len(passed) > _MOST_COMPARED:
        return text.is_in(passed)
    return pl.any_horizontal(text == known for known in passed) if passed else None


def _sample(column: pl.Series) -> pl.Series:
    # Even steps would see the same few values of a column that repeats, such as the hours of a day.
    return column.sample(_SAMPLE_ROWS, with_replacement=True, seed=0).drop_nulls().unique()
