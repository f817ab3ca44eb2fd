"""A contract as a value: printed, stored, compared, settled and built again."""

import json
import pickle
import random
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FutureDate,
    PrivateAttr,
    ValidationError,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)

from colonnade import Contract, Format, PersistenceError, Unique, Unit
from colonnade.contracts import Description, cells_of, field_checker, from_cells, revise, subset
from colonnade.contracts.core.instances import trusted
from colonnade.contracts.frames.dtypes import frame_of
from colonnade.errors import UsageError
from tests.contracts.edges import contract_of
from tests.contracts.generated import Colour, a_case


class Part(Contract):
    colour: Colour = Colour.RED


class Loan(Contract, timezone="UTC"):
    id: Annotated[UUID, Unique()]
    rate: Annotated[float, Unit("%"), Field(gt=0, le=100, alias="Rate")]
    issued: Annotated[date, Format("%b-%Y")] = date(2011, 12, 1)
    price: Decimal = Field(default=Decimal("1.5"), decimal_places=2)
    seen: datetime | None = None
    parts: tuple[Part, ...] = (Part(),)
    blob: bytes = b"\xff"


class Cents(Contract):
    key: Annotated[str, Unique()]
    amount: float = Field(ge=100)
    limit: float = 10

    @field_validator("key")
    @classmethod
    def lower(cls, key):
        return key.lower()

    @field_validator("amount")
    @classmethod
    def to_dollars(cls, cents):
        return cents / 100

    @model_validator(mode="after")
    def within_limit(self):
        if self.amount > self.limit:
            raise ValueError("over the limit")
        return self

    @computed_field
    def left(self) -> float:
        return self.limit - self.amount


def stored(description):
    return Description.from_json(json.loads(json.dumps(description.to_json(), allow_nan=False)))


def test_a_description_shows_each_fields_type_rules_and_path():
    class Shown(Contract):
        rate: Annotated[float, Unit("%"), Field(gt=0, le=100, alias="Rate")]
        step: float | None = Field(default=None, multiple_of=0.5)
        sizes: list[Annotated[int, Field(strict=True)]] = Field(max_length=3)

    assert str(Shown.describe()).splitlines() == [
        "Shown",
        "  field  type          rules                                path",
        '  rate   float         > 0, <= 100, unit "%", alias "Rate"  vectorised',
        "  step   float | None  multiple of 0.5, default None        each value",
        "  sizes  list[int]     length <= 3, each strict             vectorised",
    ]
    assert "each row\nmodel validator: after within_limit" in str(Cents.describe())
    with pytest.raises(UsageError, match='did you mean "rate"'):
        Shown.describe()["rat"]


def test_the_stored_form_is_stable():
    assert contract_of(Annotated[int | None, Unit("kg"), Field(ge=0, alias="X")]).describe().to_json() == {
        "version": 1,
        "name": "One",
        "fields": [
            {
                "name": "x",
                "type": {"kind": "int", "nullable": True, "rules": {"ge": 0}, "unit": "kg"},
                "sources": [["X"], ["x"]],
            }
        ],
        "model_validators": [],
        "feature_set": None,
    }


@given(st.integers(0, 2**32))
def test_any_contract_survives_storing_and_its_rebuilt_class_is_described_alike(seed):
    description = a_case(random.Random(seed), 1)[0].describe()
    assert stored(description) == description
    settled = stored(description.without_validators())
    assert settled.build().describe() == settled
    if not description.has_validators:
        assert description.changes_to(stored(description).build().describe()) == ()


def test_a_rebuilt_class_judges_alike_and_its_instances_can_be_pickled():
    rebuilt = stored(Loan.describe()).build()
    record = {"id": "a" * 32, "Rate": "5%", "issued": "Jan-2012", "seen": "2024-01-15"}
    record["parts"] = [Part(colour="green"), {"colour": Colour.RED}]
    assert rebuilt.validate_frame([record]).equals(Loan.validate_frame([record]))
    instance = rebuilt.model_validate(record)
    assert pickle.loads(pickle.dumps(instance)).model_dump() == instance.model_dump()


def test_a_contract_with_python_in_it_cannot_be_rebuilt():
    with pytest.raises(UsageError, match="use the class itself"):
        Cents.describe().build()


@pytest.mark.parametrize(
    "damage",
    [
        lambda value: None,
        lambda value: value | {"version": 3},
        lambda value: value | {"fields": [{"name": "x"}]},
        lambda value: value | {"fields": [{"name": "x", "type": {"kind": "eval"}}]},
        lambda value: value | {"fields": [{"name": "x", "type": {"kind": "list"}}]},
        lambda value: value | {"fields": [{"name": "x", "type": {"kind": "int", "cls": "os.system"}}]},
        lambda value: value | {"fields": [{"name": "x", "type": {"kind": "int", "rules": {"ge": "a"}}}]},
        lambda value: value | {"fields": [{"name": "x", "type": {"kind": "int", "rules": {"type": "any"}}}]},
        lambda value: value | {"fields": [{"name": "__init__", "type": {"kind": "int"}}]},
    ],
)
def test_a_damaged_description_is_a_persistence_error(damage):
    with pytest.raises(PersistenceError):
        Description.from_json(damage(Loan.describe().to_json()))


def one(annotation, default=..., **options):
    return create_model("C", __base__=Contract, x=(annotation, Field(default, **options)))


@pytest.mark.parametrize(
    ("old", "new", "kind", "message"),
    [
        (one(int), one(float), "type", "x: type was int, now float"),
        (one(list[int]), one(list[str]), "type", "x[]: type was int, now str"),
        (one(Decimal, decimal_places=2), one(Decimal, decimal_places=3), "type", "with 2 places"),
        (one(int), one(Annotated[int, Unit("kg")]), "unit", "x: unit was none, now kg"),
        (one(int), one(int | None), "looser", "x: may now be None"),
        (one(int | None), one(int), "tighter", "x: may no longer be None"),
        (one(int, ge=0), one(int, ge=1), "tighter", "x: rule was >= 0, now >= 1"),
        (one(int, le=1), one(int, le=2), "looser", "x: rule was <= 1, now <= 2"),
        (one(int, le=1), one(int), "looser", "now none"),
        (one(str, pattern="a"), one(str, pattern="b"), "tighter", "pattern b"),
        (one(float), one(float, allow_inf_nan=True), "looser", "allow inf nan"),
        (one(str), contract_of(str, str_to_lower=True), "other", "to lower"),
        (one(Literal["a"]), one(Literal["a", "b"]), "looser", "x: now allows 'b'"),
        (one(Literal["a", "b"]), one(Literal["a"]), "tighter", "x: no longer allows 'b'"),
        (one(Literal["c", "d"]), one(Literal["d", "c"]), "other", "order of choices"),
        (one(str), one(Literal["a"]), "tighter", "choices was none"),
        (one(int), one(int, 1), "other", "x: was required, now default 1"),
        (one(int), one(int, alias="X"), "other", "x: read from was (x), now (X, x)"),
        (one(int), one(int, strict=True), "other", "x: strict was off, now on"),
        (one(int), one(Annotated[int, AfterValidator(abs)]), "other", "after abs"),
        (one(int), create_model("C", __base__=one(int), y=(int | None, None)), "added_optional", "y: added"),
        (one(int), create_model("C", __base__=one(int), y=(int, 0)), "added", "y: added (int, default 0)"),
        (create_model("C", __base__=one(int), y=(int, 0)), one(int), "removed", "y: removed (was int)"),
        (one(Part), one(create_model("P", __base__=Part, y=(int | None, None))), "type", "x.y: added"),
    ],
)
def test_a_change_is_named_and_classed(old, new, kind, message):
    (change,) = old.describe().changes_to(new.describe())
    assert change.kind == kind
    assert message in str(change)


def test_a_new_order_is_a_change_and_a_new_class_name_is_not():
    description = Loan.describe()
    assert description.changes_to(replace(description, name="Other")) == ()
    (change,) = description.changes_to(replace(description, fields=description.fields[::-1]))
    assert str(change).startswith("order of fields was (id, rate")


def test_a_settled_contract_takes_typed_rows_without_transforming_them_again():
    typed = Cents.validate_frame([{"key": "A", "amount": 250}])
    assert typed.rows() == [("a", 2.5, 10.0, 7.5)]
    assert (
        Cents.describe().without_validators().build().validate_frame(pl.concat([typed, typed])).rows()
        == typed.rows() * 2
    )


def test_settling_keeps_the_rules_that_still_hold():
    def rules(annotation):
        return contract_of(annotation).describe().without_validators()["x"].type.rules

    assert rules(Annotated[int, Field(ge=0), BeforeValidator(int)]) == {"ge": 0}
    assert rules(Annotated[int, Field(ge=0), AfterValidator(int)]) == {}
    assert rules(FutureDate) == {}


def test_a_looked_up_field_may_be_missing_but_must_be_given():
    field = Loan.describe().without_validators()["price"].nullable_required()
    contract = Description("risk", (field,), feature_set="risk").build()
    assert contract(price=None).price is None
    assert "of the feature set risk" in str(contract.describe())
    with pytest.raises(ValidationError, match="Field required"):
        contract()


def test_cells_are_the_rows_of_the_frame_and_give_the_instance_back():
    for instance in (Loan(id="a" * 32, rate=5), Cents(key="A", amount=250)):
        contract = type(instance)
        cells = cells_of(contract)(instance)
        assert frame_of(contract, [instance]).rows(named=True) == [cells]
        assert from_cells(contract)(cells).model_dump() == instance.model_dump()


def test_a_trusted_instance_equals_a_validated_one():
    class Cached(Contract):
        x: int
        _seen: list = PrivateAttr(default_factory=list)

    assert trusted(Cached)({"x": 1}) == Cached(x=1)
    assert trusted(Part)({"colour": Colour.GREEN}) == Part(colour="green")


def test_revising_validates_the_changes_and_transforms_nothing_else():
    instance = Cents(key="a", amount=250)
    assert revise(instance, {"limit": "3"}) == Cents(key="a", amount=250, limit=3)
    assert revise(instance, {"amount": 300}).amount == 3
    assert revise(Loan(id="a" * 32, rate=5), {"Rate": "6%"}).rate == 6
    with pytest.raises(ValidationError, match="over the limit"):
        revise(instance, {"limit": 2})
    with pytest.raises(ValidationError, match='did you mean "limit"'):
        revise(instance, {"limt": 2})


def test_some_fields_can_be_judged_alone_by_their_own_validators():
    assert subset(Cents, ["key"]).validate_frame([{"key": "A"}] * 2).rows() == [("a",), ("a",)]
    assert field_checker(Cents, "key")("A") == "a"
    with pytest.raises(ValidationError, match=r"key\n  A value is required"):
        field_checker(Cents, "key")(None)
    with pytest.raises(UsageError, match="is computed"):
        subset(Cents, ["left"])
