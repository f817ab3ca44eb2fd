"""No rule is left to Polars unless Polars enforces it."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import polars as pl
import pytest
from pydantic import UUID1, AwareDatetime, Field, StringConstraints

from colonnade.contracts import ValueType
from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES, LENGTHS
from colonnade.contracts.frames.acceptance import accepted
from tests.contracts import parity
from tests.contracts.edges import contract_of

BROKEN = {
    "multiple_of": (Annotated[int, Field(multiple_of=2)], 7),
    "pattern": (Annotated[str, Field(pattern="^bus$")], "car"),
    "strip_whitespace": (Annotated[str, StringConstraints(strip_whitespace=True)], " car "),
    "tz_constraint": (AwareDatetime, datetime(2021, 3, 14)),
    "max_digits": (Annotated[Decimal, Field(max_digits=3, decimal_places=1)], Decimal("123.5")),
    "decimal_places": (Annotated[Decimal, Field(decimal_places=1)], Decimal("1.25")),
    "version": (UUID1, str(UUID(int=1, version=4))),
}


def broken(kind, rule):
    """A field with this rule, and a value that the rule refuses or changes."""
    python, value = (
        (list[int], [1]) if kind == "list" else (COLUMN_TYPES[kind].python, COLUMN_TYPES[kind].example)
    )
    if rule in LENGTHS:
        return Annotated[python, Field(**{rule: len(value) + (1 if rule == "min_length" else -1)})], value
    if rule not in BOUNDS:
        return BROKEN[rule]
    more = (
        value.replace(hour=23)
        if kind == "time"
        else value + (timedelta(days=1) if kind in ("date", "datetime", "naive", "timedelta") else 1)
    )
    bound, value = (more, value) if rule in ("gt", "ge") else (value, more)
    return Annotated[python, Field(**{rule: bound})], value


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        *((kind, rule) for kind, column in COLUMN_TYPES.items() for rule in column.vectorised_rules),
        *(("list", rule) for rule in LENGTHS),
    ],
)
def test_each_listed_rule_is_enforced_in_a_frame(kind, rule):
    annotation, value = broken(kind, rule)
    contract, frame = contract_of(annotation, timezone="UTC"), pl.DataFrame({"x": [value]})
    assert contract.describe()["x"].type.vectorised
    valid, errors = parity.by_frame(contract, frame)
    assert (valid, errors) == parity.by_records(contract, [{"x": value}])
    assert errors or rule == "strip_whitespace"


@pytest.mark.parametrize(
    ("kind", "rule"), [("float", "multiple_of"), ("str", "to_lower"), ("date", "now_op")]
)
def test_a_rule_with_no_expression_is_never_accepted(kind, rule):
    with pytest.raises(NotImplementedError, match=rule):
        accepted(ValueType(kind, rules={rule: 2}), pl.Null(), pl.col("x"), pl.col("x"))
