"""However an instance was made, each of its values passes the contract exactly once."""

import copy
import pickle
from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, ValidationError, field_validator, model_validator

from colonnade import Contract
from colonnade.contracts import from_cells, revise
from colonnade.errors import UsageError

Percent = Annotated[float, AfterValidator(lambda value: value / 100)]


class Home(Contract):
    rooms: int = Field(ge=1)
    tax: Percent = 0


class Person(Contract):
    age: int = Field(ge=0)
    rate: Percent
    home: Home | None = None
    scores: list[Annotated[int, Field(ge=0)]] = Field(default_factory=list)
    shares: list[Percent] = Field(default_factory=list)


class Plain(Contract):
    age: int = Field(ge=0)
    scores: list[Annotated[int, Field(ge=0)]] = Field(default_factory=list)


class Looser(Person):
    age: int


def ada(**changes):
    return Person(**{"age": 30, "rate": 5, **changes})


def appended(instance, field, value):
    getattr(instance, field).append(value)
    return instance


BAD = {
    "copied": lambda: ada().model_copy(update={"age": -5}),
    "copied twice": lambda: ada().model_copy(update={"age": -5}).model_copy(update={"rate": 1}, deep=True),
    "misspelt": lambda: ada().model_copy(update={"agee": 5}),
    "pickled": lambda: pickle.loads(pickle.dumps(copy.deepcopy(ada().model_copy(update={"age": -5})))),
    "constructed": lambda: Person.model_construct(age=-5, rate=5),
    "incomplete": lambda: Person.model_construct(age=5),
    "nested": lambda: ada().model_copy(update={"home": Home.model_construct(rooms=0)}),
    "subclass": lambda: Looser(age=-5, rate=5),
    "appended": lambda: appended(ada(), "scores", -1),
    "appended, then copied": lambda: appended(ada(), "scores", -1).model_copy(update={"age": 1}),
}


@pytest.mark.parametrize("make", BAD.values(), ids=BAD)
def test_a_bad_instance_is_refused_as_a_record_and_as_a_row(make):
    with pytest.raises(ValidationError):
        Person.model_validate(make())
    assert Person.check_frame([ada(), make()]).errors["row"].to_list() == [1]


def test_a_bad_instance_is_refused_with_no_validator_in_the_contract_too():
    for bad in (Plain(age=1).model_copy(update={"age": -1}), appended(Plain(age=1), "scores", -1)):
        with pytest.raises(ValidationError, match="greater than or equal to 0"):
            Plain.model_validate(bad)


def test_a_bad_nested_instance_is_refused_inside_a_mapping():
    with pytest.raises(ValidationError, match=r"home\.rooms"):
        ada(home=Home(rooms=1).model_copy(update={"rooms": 0}))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ada(home=Home(rooms=1, tax=20), shares=[50]),
        lambda: ada(home=Home(rooms=1, tax=20), shares=[50]).model_copy(update={"age": "30"}),
        lambda: ada(rate=1).model_copy(update={"rate": 5, "shares": [50], "home": {"rooms": 1, "tax": 20}}),
        lambda: Person.model_construct(
            age=30, rate=5, shares=[50], home=Home.model_construct(rooms=1, tax=20)
        ),
        lambda: Looser(age=30, rate=5, shares=[50], home=Home(rooms=1, tax=20)),
        lambda: appended(ada(home=Home(rooms=1, tax=20), shares=[50]), "scores", 1),
    ],
)
def test_each_value_passes_its_validators_once(make):
    row = Person.model_validate(Person.model_validate(make()))
    assert (row.age, row.rate, row.shares, row.home.tax) == (30, 0.05, [0.5], 0.2)
    assert Person.validate_frame([make()]).select("rate", "shares").row(0) == (0.05, [0.5])


def test_a_list_of_checked_and_unchecked_items_is_refused():
    stored = from_cells(Person)({"age": 1, "rate": 0.05, "home": None, "scores": [], "shares": [0.5]})
    for row in (ada(shares=[50]), stored):
        with pytest.raises(UsageError, match="shares was changed in place"):
            Person.model_validate(appended(row, "shares", 50))


def test_a_subclass_cannot_switch_a_validator_off():
    class Even(Contract):
        n: int

        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            assert n % 2 == 0, "odd"
            return n

    class Any(Even):
        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            return n

    assert Even.model_validate(Any(n=2)).n == 2
    with pytest.raises(ValidationError, match="odd"):
        Even.model_validate(Any(n=3))


def test_an_assignment_to_a_contract_that_is_not_frozen_is_checked():
    class Thawed(Contract, frozen=False):
        age: int = Field(ge=0)

    row = Thawed(age=1)
    row.age = -1
    with pytest.raises(ValidationError):
        Thawed.model_validate(row)


def test_a_nested_plain_model_must_pass_its_validators_and_keeps_its_values():
    class Span(BaseModel):
        low: Percent
        high: int

        @model_validator(mode="after")
        def is_ordered(self):
            assert self.low <= self.high, "low is above high"
            return self

    class Outer(Contract):
        span: Span

    assert Outer(span=Span(low=50, high=1)).span.low == 0.5
    with pytest.raises(ValidationError, match="low is above high"):
        Outer(span=Span.model_construct(low=500, high=1))


def with_model_validator(change, mode="after", **fields):
    def in_place(self):
        vars(self).update(change(dict(vars(self)) if mode == "after" else self))
        return self

    validator = {
        "after": model_validator(mode="after")(in_place),
        "copy": model_validator(mode="after")(lambda self: self.model_copy(update=change(vars(self)))),
        "before": model_validator(mode="before")(classmethod(lambda _, data: {**data, **change(data)})),
    }[mode]
    return type("Row", (Contract,), {"__annotations__": fields, "validator": validator})


MODES = pytest.mark.parametrize("mode", ["after", "copy", "before"])


@MODES
def test_an_update_runs_a_model_validator_that_orders_two_fields(mode):
    def ordered(row):
        return {"lo": min(row["lo"], row["hi"]), "hi": max(row["lo"], row["hi"])}

    contract = with_model_validator(ordered, mode, lo=int, hi=int)
    row = contract(lo=5, hi=1)
    assert vars(row) == {"lo": 1, "hi": 5}
    assert vars(revise(row, {"lo": 9})) == {"lo": 5, "hi": 9}
    assert vars(contract.model_validate(row.model_copy(update={"lo": 9}))) == {"lo": 5, "hi": 9}


@MODES
def test_an_update_derives_a_field_again(mode):
    contract = with_model_validator(lambda row: {"double": 2 * row["a"]}, mode, a=int, double=int)
    assert revise(contract(a=1, double=0), {"a": 10}).double == 20


@MODES
def test_an_update_never_scales_a_kept_value_twice(mode):
    def in_cents(row):
        return {"cents": row["cents"] * 100, "over": row["cents"] * 100 > row["limit"]}

    contract = with_model_validator(in_cents, mode, cents=int, limit=int, over=bool, note=str, at=datetime)
    row = contract(cents=5, limit=100, over=False, note="", at=datetime(2024, 1, 1, tzinfo=UTC))
    assert contract.model_validate(row).cents == 500
    assert revise(row, {"note": "x"}, passed={"at": datetime(2024, 1, 2, tzinfo=UTC)}).cents == 500
    assert revise(row, {"cents": 7}).cents == 700
    with pytest.raises(UsageError, match="checked value of cents"):
        revise(row, {"limit": 1000})


def test_an_update_is_judged_by_a_kept_field_that_reads_the_row():
    class Stay(Contract):
        start: int
        end: int

        @field_validator("end")
        @classmethod
        def is_later(cls, end, info):
            assert end > info.data["start"], "ends first"
            return end

    with pytest.raises(ValidationError, match="ends first"):
        revise(Stay(start=1, end=5), {"start": 9})


def test_what_a_model_validator_sets_must_fit_its_column():
    with pytest.raises(ValidationError, match="valid integer"):
        with_model_validator(lambda _: {"a": "many"}, a=int)(a=1)
