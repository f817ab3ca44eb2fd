"""Polars expressions that accept what is certainly valid. They never reject: the rest goes to pydantic."""

import math
import operator
import sys
from collections.abc import Iterator
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import reduce
from typing import Any

import polars as pl

from colonnade.contracts.column_types import BOUNDS
from colonnade.contracts.fields import DECIMAL_DIGITS, ValueType
from colonnade.contracts.frames.conversions import RULES_APPLIED, converted, entries_dtype, inner_dtype
from colonnade.contracts.frames.dtypes import dtype_of, in_python_range


def accepted(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr, value: pl.Expr) -> pl.Expr:
    """True where `raw`, converted to `value`, is certainly valid, and never null."""
    if isinstance(dtype, pl.Map):
        entries = replace(value_type.entries, nullable=value_type.nullable)
        return accepted(entries, entries_dtype(dtype), raw.map.entries(), value.map.entries())
    checks = [*_type_checks(value_type, dtype, raw, value), *_rule_checks(value_type, value)]
    valid = reduce(operator.and_, checks).fill_null(False) if checks else value.is_not_null()
    return valid | _is_missing(dtype, raw) if value_type.nullable else valid


def _is_missing(dtype: pl.DataType, raw: pl.Expr) -> pl.Expr:
    return raw.is_nan().fill_null(True) if dtype.is_float() else raw.is_null()


def finite_within(value_type: ValueType, value: pl.Expr) -> pl.Expr:
    """Whether a float is finite and within its bounds. Polars orders NaN above infinity."""
    rules, most = value_type.rules, sys.float_info.max
    if value_type.form == "Float32":
        bounds = (_within(value_type, value, name, rules[name]) for name in BOUNDS if name in rules)
        return reduce(operator.and_, bounds, value.is_finite())
    low = max(-most, rules.get("ge", -most), math.nextafter(rules.get("gt", -math.inf), math.inf))
    high = min(most, rules.get("le", most), math.nextafter(rules.get("lt", math.inf), -math.inf))
    within = value.is_between(low, high)
    for rounded in value_type.float32_bounds:
        within = within & (value != rounded) if low <= rounded <= high else within
    return within


def _type_checks(
    value_type: ValueType, dtype: pl.DataType, raw: pl.Expr, value: pl.Expr
) -> Iterator[pl.Expr]:
    """What must hold of any value of the type. A float's bounds are tested in the same pass."""
    if value_type.kind == "float":
        yield finite_within(value_type, value)
    elif value_type.kind in ("date", "datetime", "naive"):
        yield in_python_range(value, dtype_of(value_type))
    elif value_type.item and isinstance(dtype, pl.List | pl.Array):
        items = _inner(value_type.item, inner_dtype(dtype), pl.element())
        yield (raw if dtype == pl.List else raw.arr.to_list()).list.eval(items).list.all()
    elif isinstance(dtype, pl.Struct):
        yield raw.is_not_null()
        dtypes = pl.Schema(dtype.to_schema())
        yield from (
            _inner(spec.type, dtypes[spec.name], raw.struct.field(spec.name)) for spec in value_type.fields
        )


def _inner(value_type: ValueType, dtype: pl.DataType, raw: pl.Expr) -> pl.Expr:
    value = converted(value_type, dtype, raw)
    assert value is not None, "the whole converts only if each part does"
    return accepted(value_type, dtype, raw, value)


def _rule_checks(value_type: ValueType, value: pl.Expr) -> Iterator[pl.Expr]:
    """The tests of the field's rules. A rule with no implementation raises, so it can never pass unseen."""
    kind = value_type.kind
    if value_type.choices:
        yield value.is_in(pl.lit(list(value_type.choices), pl.List(dtype_of(value_type))))
    for name, rule in value_type.rules.items():
        if name in RULES_APPLIED.get(kind, ()) or (name in BOUNDS and kind == "float"):
            continue
        if name in BOUNDS:
            yield _within(value_type, value, name, rule)
        elif name == "multiple_of" and kind == "int":
            yield value % rule == 0 if 0 < rule <= value_type.int_range[1] else value == 0
        elif name == "pattern":
            yield value.str.contains(rule)
        elif name == "min_length":
            yield _length(value_type, value) >= rule
        elif name == "max_length":
            yield _length(value_type, value) <= rule
        else:
            raise NotImplementedError(f"{name} is listed as vectorised for {kind}, but has no expression")


def _within(value_type: ValueType, value: pl.Expr, name: str, bound: Any) -> pl.Expr:
    compare = getattr(operator, name)
    least, most = value_type.int_range
    if value_type.kind == "int" and not least <= bound <= most:
        return pl.when(value.is_not_null()).then(compare(0, bound))
    if value_type.kind == "decimal":
        if abs(bound) >= 10 ** (DECIMAL_DIGITS - value_type.decimal_places - 1):
            return pl.when(value.is_not_null()).then(False)
        rounding = ROUND_CEILING if name in ("ge", "lt") else ROUND_FLOOR
        step = Decimal(1).scaleb(-value_type.decimal_places)
        bound = bound.quantize(step, context=Context(prec=DECIMAL_DIGITS, rounding=rounding))
    checked: pl.Expr = compare(value, pl.lit(bound, dtype_of(value_type)))
    return checked


def _length(value_type: ValueType, value: pl.Expr) -> pl.Expr:
    if value_type.kind == "list":
        return value.list.len()
    if value_type.kind == "dict":
        return value.map.len()
    return value.bin.size() if value_type.kind == "bytes" else value.str.len_chars()
