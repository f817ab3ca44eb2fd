"""Changed code is caught by what it does, in a contract or a plain function."""

import random
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

import msgspec
import pytest
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)

from colonnade import Contract
from colonnade.contracts import ValueType
from colonnade.contracts.behaviour import Behaviour, Code, changes, code_of, record
from tests.model.test_parity import Everything

REGIONS, MOVED = {"Oregon": "west", "Maine": "east"}, {"Oregon": "north", "Maine": "east"}


def one(annotation, validator):
    return create_model("One", __base__=Contract, x=(Annotated[annotation, validator], ...))


def saved(contract):
    return msgspec.msgpack.encode(record(code_of(contract)))


def changed(old, new):
    return changes(msgspec.msgpack.decode(saved(old), type=dict[str, Behaviour]), code_of(new))


@pytest.mark.parametrize(
    ("annotation", "when", "old", "new"),
    [
        (float, AfterValidator, lambda v: v / 100, lambda v: v / 1000),
        (float, AfterValidator, lambda v: min(v, 3e10), lambda v: min(v, 4e10)),
        (int, AfterValidator, lambda v: int(v > 650), lambda v: int(v >= 650)),
        (float | None, AfterValidator, lambda v: v or 0.0, lambda v: 1.0 if v is None else v),
        (Annotated[float, Field(gt=0.1, lt=0.11)], AfterValidator, lambda v: v * v, lambda v: v),
        (Decimal, AfterValidator, lambda v: v * 2, lambda v: v * 3),
        (str, AfterValidator, str.lower, str.upper),
        (str, AfterValidator, lambda v: REGIONS.get(v, "other"), lambda v: MOVED.get(v, "other")),
        (Annotated[str, Field(pattern=r"^X\d{9}$")], AfterValidator, lambda v: v[:3], lambda v: v[:4]),
        (int, BeforeValidator, lambda v: int(v[: v.index("wk")]), lambda v: int(v[: v.index("wk")]) * 7),
        (date, AfterValidator, lambda v: v.replace(day=1), lambda v: v.replace(day=2)),
        (
            date,
            BeforeValidator,
            lambda v: datetime.strptime(v, "%b-%Y").date(),
            lambda v: datetime.strptime(v, "%b-%Y").date().replace(day=15),
        ),
        (str | None, AfterValidator, lambda v: v and v[40], lambda v: v and v[41]),
        (list[float], AfterValidator, sorted, lambda v: v),
        (int, AfterValidator, lambda v: date.today().year - v, lambda v: date.today().year + v),
        (float, AfterValidator, lambda v: v + random.random(), lambda v: v * random.random()),
    ],
)
def test_an_edit_is_caught_and_the_same_code_passes(annotation, when, old, new):
    assert changed(one(annotation, when(old)), one(annotation, when(old))) == {}
    assert list(changed(one(annotation, when(old)), one(annotation, when(new)))) == ["x"]


def test_a_refactoring_passes():
    assert not changed(
        one(float, AfterValidator(lambda v: v / 100)), one(float, AfterValidator(lambda v: v * 0.1 * 0.1))
    )


def test_code_that_reads_the_clock_is_not_held_to_todays_answers():
    [behaviour] = record(code_of(one(int, AfterValidator(lambda v: date.today().year - v)))).values()
    assert behaviour.probes == []


def test_no_text_of_the_code_is_kept_readable():
    kept = saved(one(str, AfterValidator(lambda v: v.removeprefix("pepper") if v not in REGIONS else v)))
    assert (b"pepper" in kept, b"Oregon" in kept) == (False, False)


def order(tax, swap):
    class Order(Contract):
        code: str = Field(pattern=r"^X\d{9}$", alias="Code")
        low: float = Field(gt=0)
        high: float

        @computed_field
        @property
        def gross(self) -> float:
            return (self.low + self.high) * tax

        @model_validator(mode="before")
        @classmethod
        def in_order(cls, row):
            return row | {"low": row["high"], "high": row["low"]} if swap else row

    return Order


def test_code_that_sees_a_whole_row_is_caught():
    assert not changed(order(1.2, swap=False), order(1.2, swap=False))
    assert list(changed(order(1.2, swap=False), order(1.25, swap=False))) == ["gross"]
    assert "model_validators" in changed(order(1.2, swap=False), order(1.2, swap=True))


def test_every_type_of_field_can_be_asked():
    class Watched(Everything):
        @field_validator("*")
        @classmethod
        def same(cls, value):
            return value

        @model_validator(mode="after")
        def whole(self):
            return self

    assert all(behaviour.probes for behaviour in record(code_of(Watched)).values())
    assert (len(code_of(Watched)), changed(Watched, Watched)) == (len(Everything.model_fields) + 1, {})


def test_an_edited_default_factory_is_caught():
    old, new = (
        create_model("One", __base__=Contract, x=(int, Field(default_factory=factory)))
        for factory in (lambda: 1, lambda: 2)
    )
    assert (changed(old, old), list(changed(old, new))) == ({}, ["x.default"])


def test_a_plain_function_is_caught():
    def code(function):
        takes = {"a": ValueType("float"), "b": ValueType("float")}
        return {"share": Code(lambda row: function(**row), takes, [function])}

    recorded = record(code(lambda a, b: a / (a + b)))
    assert not changes(recorded, code(lambda a, b: a / (b + a)))
    assert "and now gives" in changes(recorded, code(lambda a, b: b / (a + b)))["share"]
