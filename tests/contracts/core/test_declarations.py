"""Everything that a pydantic class can say holds on a frame, or is refused by name."""

from __future__ import annotations

import pickle
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID

import cloudpickle
import pandas as pd
import polars as pl
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    PrivateAttr,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from colonnade import Contract, ContractError, Format, Unique, Unit
from colonnade.contracts import explain
from colonnade.errors import UsageError
from tests.contracts.edges import contract_of
from tests.contracts.generated import Colour

T = TypeVar("T")


class Loan(Contract):
    annual_inc: float = Field(ge=0)
    purpose: str = "car"


class Address(BaseModel):
    zip: int
    moved: datetime | None = None


def problems(contract, data, **options):
    return contract.check_frame(data, **options).errors.select("row", "field", "type").rows()


def test_an_unknown_field_is_refused_with_the_nearest_one():
    for attempt in (
        lambda: Loan(anual_inc=1),
        lambda: Loan.model_validate({"anual_inc": 1}),
        lambda: Loan.model_validate_json('{"anual_inc": 1}'),
    ):
        with pytest.raises(ValidationError) as raised:
            attempt()
        error = pickle.loads(pickle.dumps(raised.value))
        assert [problem["type"] for problem in error.errors()] == ["missing", "extra_forbidden"]
        assert explain(error).splitlines()[1] == 'anual_inc: Unknown field; did you mean "annual_inc"?'


def test_an_unknown_field_of_a_nested_contract_gets_a_suggestion_too():
    with pytest.raises(ValidationError, match='did you mean "purpose"'):
        contract_of(list[Loan])(x=[{"annual_inc": 1, "porpose": "car"}])


def test_explain_shows_text_on_one_short_line():
    with pytest.raises(ValidationError) as raised:
        Loan(annual_inc="forty\nfive" * 100)
    assert explain(raised.value).startswith('annual_inc: "forty\\nfiveforty\\nfive')
    assert len(explain(raised.value)) < 150


def test_a_contract_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        Loan(annual_inc=1).annual_inc = 2


def test_the_safe_defaults_hold_wherever_the_class_is_used():
    class Outer(BaseModel):
        loan: Loan

    with pytest.raises(ValidationError, match="true or false"):
        Outer(loan={"annual_inc": True})
    with pytest.raises(ValidationError, match="true or false"):
        TypeAdapter(list[Loan]).validate_json('[{"annual_inc": true}]')


def test_a_pandas_row_works_as_a_record():
    frame = pd.DataFrame({"annual_inc": [5], "purpose": ["house"]})
    expected = Loan(annual_inc=5, purpose="house")
    assert Loan.model_validate(frame.iloc[0]) == expected
    assert Loan.model_validate(next(frame.itertuples(index=False))) == expected


def test_a_strict_contract_reads_its_own_json():
    class Exact(Contract, strict=True):
        day: date
        moment: datetime
        id: UUID
        price: Decimal
        colour: Colour
        sizes: tuple[int, ...]

    moment = datetime(2024, 1, 15, tzinfo=UTC)
    exact = Exact(
        day=moment.date(), moment=moment, id=UUID(int=1), price=Decimal(1), colour=Colour.RED, sizes=(1,)
    )
    assert Exact.model_validate_json(exact.model_dump_json()) == exact
    with pytest.raises(ValidationError) as refusal:
        Exact.model_validate(exact.model_dump(mode="json"))
    # The other three are just as their columns hold them.
    assert [problem["loc"] for problem in refusal.value.errors()] == [("day",), ("moment",), ("price",)]


def test_a_field_validator_is_never_skipped():
    class Never(Contract):
        x: int

        @field_validator("x")
        @classmethod
        def refuse(cls, value):
            raise ValueError("no")

    assert problems(Never, pl.DataFrame({"x": [1]})) == [(0, "x", "value_error")]


def test_a_refused_record_runs_its_validators_once():
    calls = []

    class Counted(Contract):
        x: Annotated[int, Field(gt=0)]
        y: int

        @field_validator("x")
        @classmethod
        def note(cls, value):
            calls.append(value)
            return value

    with pytest.raises(ValidationError):
        Counted(x=1, y="a")
    assert calls == [1]


def test_a_validator_can_read_earlier_fields():
    class Span(Contract):
        low: int
        high: int

        @field_validator("high")
        @classmethod
        def above_low(cls, value, info):
            assert value >= info.data["low"]
            return value

    assert problems(Span, pl.DataFrame({"low": [1, 3], "high": [2, 2]})) == [(1, "high", "assertion_error")]


def test_a_model_validator_judges_each_row():
    class Span(Contract):
        low: int
        high: int

        @model_validator(mode="after")
        def ordered(self):
            if self.low > self.high:
                raise ValueError("low is above high")
            return self

    frame = pl.DataFrame({"low": [1, 3], "high": [2, 2], "note": "x"})
    assert problems(Span, frame, ignore_extra=True) == [(1, None, "value_error")]
    with pytest.raises(ContractError, match=r"\(whole row\) +Value error, low is above high +1 +row 1"):
        Span.validate_frame(frame.drop("note"))


def test_a_validator_that_reshapes_records_sees_every_column_once_with_none_for_missing():
    seen = []

    class Renamed(Contract):
        amount: float | None

        @model_validator(mode="before")
        @classmethod
        def from_cents(cls, record):
            seen.append(record)
            rest = {key: value for key, value in record.items() if key != "cents"}
            return {**rest, "amount": record["cents"] and record["cents"] / 100}

    frame = pd.DataFrame({"cents": [150, None], "note": "x"})
    assert pl.from_pandas(Renamed.validate_frame(frame, ignore_extra=True)).rows() == [(1.5,), (None,)]
    assert [record["cents"] for record in seen] == [150, None]
    assert problems(Renamed, frame.head(1)) == [(0, "note", "extra_forbidden")]
    assert contract_of(Renamed)(x={"cents": 100}).x == Renamed(cents=100)


def test_computed_fields_are_the_last_columns():
    class Ratio(Contract):
        debt: int
        income: int

        @computed_field
        def share(self) -> float:
            return self.debt / self.income if self.income else float("inf")

    typed = Ratio.validate_frame(pl.DataFrame({"income": [4], "debt": [1]}))
    assert typed.rows(named=True) == [Ratio(debt=1, income=4).model_dump()]
    assert Ratio.validate_frame(typed, ignore_extra=True).equals(typed)
    assert Ratio.validate_frame(typed).equals(typed)
    with pytest.raises(ContractError, match="is computed"):
        Ratio.validate_frame(typed.with_columns(share=0.5))
    with pytest.raises(UsageError, match="share is declared as float, but gave inf"):
        Ratio.validate_frame([{"debt": 1, "income": 0}])


def test_defaults_are_filled_in_typed_and_factories_run_for_each_row():
    numbers = count()

    class Filled(Contract):
        x: int
        rate: float = 1
        tags: list[str] = Field(default_factory=list)
        serial: float = Field(default_factory=lambda: next(numbers))

    typed = Filled.validate_frame(pl.DataFrame({"x": [7, 7]}))
    assert typed.rows() == [(7, 1.0, [], 0.0), (7, 1.0, [], 1.0)]
    assert [type(value) for _, value in Filled(x=7)] == [int, float, list, float]


def test_a_default_passes_its_validators_only_when_asked_to():
    class Halved(Contract):
        x: int
        asked: float = Field(default="50", validate_default=True)
        unasked: float = 50
        twice: int = Field(default_factory=lambda data: 2 * data["x"])

        @field_validator("asked", "unasked")
        @classmethod
        def halve(cls, value):
            return value / 2

    assert Halved.validate_frame(pl.DataFrame({"x": [1]})).rows() == [(1, 25.0, 50.0, 2)]


def test_aliases_are_read_and_fields_come_out_by_name():
    class Aliased(Contract, alias_generator=to_camel):
        loan_amnt: int
        rate: float = Field(validation_alias=AliasChoices("*", "apr"))

    typed = Aliased.validate_frame(pl.DataFrame({"loanAmnt": [1], "*": [2]}))
    assert typed.rows(named=True) == [{"loan_amnt": 1, "rate": 2.0}]
    assert Aliased.validate_frame(typed).equals(typed)
    assert problems(Aliased, pl.DataFrame({"loanAmnt": ["x"], "apr": [2]})) == [
        (0, "loanAmnt", "int_parsing")
    ]
    with pytest.raises(ContractError, match="given twice"):
        Aliased.check_frame(typed.with_columns(apr=3))


def test_an_alias_may_reach_into_a_nested_column():
    class Point(Contract):
        x: int = Field(validation_alias=AliasPath("point", 0))
        y: int = Field(validation_alias=AliasPath("point", 1))

    checked = Point.check_frame(pl.DataFrame({"point": [[1, 2], [3]]}))
    assert checked.valid.rows() == [(1, 2)]
    assert checked.errors.select("field", "type").rows() == [("point.1", "missing")]


@pytest.mark.parametrize("bases", [(Address, Contract), (Contract, Address)])
def test_an_existing_model_becomes_a_contract_by_inheritance(bases):
    contract = create_model("Home", __base__=bases, __cls_kwargs__={"timezone": "UTC"})
    assert problems(contract, [{"zip": True}, {"zip": 1, "moved": "2024-01-15"}]) == [(0, "zip", "int_type")]
    assert Address(zip=True).zip == 1


def test_a_subclass_inherits_the_timezone_and_has_its_own_fields():
    class Child(contract_of(datetime, timezone="Asia/Tokyo")):
        y: int = 0

    assert Child(x="2024-01-15 09:00").x == datetime(2024, 1, 15, tzinfo=UTC)
    assert Child.describe().names == ("x", "y")


def test_a_nested_plain_model_gets_the_safe_defaults_even_as_an_instance():
    contract = contract_of(Address, timezone="UTC")
    assert problems(contract, [{"x": {"zip": True}}]) == [(0, "x.zip", "int_type")]
    assert contract(x=Address(zip=1, moved="2024-01-15")).x.moved == datetime(2024, 1, 15, tzinfo=UTC)


def test_a_type_not_yet_defined_fails_loudly_until_the_class_is_rebuilt():
    class Early(Contract):
        x: Later

    for use in (lambda: Early(x=1), lambda: Early.check_frame(pl.DataFrame({"x": [1]})), Early.describe):
        with pytest.raises(PydanticUserError, match="not fully defined"):
            use()
    Later = int
    Early.model_rebuild()
    assert problems(Early, pl.DataFrame({"x": [True]})) == [(0, "x", "int_type")]
    Early.model_rebuild(force=True)
    assert Early(x="1").x == Later(1)
    with pytest.raises(ValidationError):
        Early(x=True)


def test_a_generic_contract_works_once_it_has_its_types():
    class Reading(Contract, Generic[T]):
        value: T

    assert problems(Reading[int], pl.DataFrame({"value": [1.0, 1.5]})) == [(1, "value", "int_from_float")]
    with pytest.raises(UsageError, match="Reading is generic"):
        Reading.describe()


def test_inputs_that_the_class_hides_stay_out_of_errors():
    contract = contract_of(int, hide_input_in_errors=True)
    assert "secret" not in repr(contract.check_frame(pl.DataFrame({"x": ["secret"]})))
    with pytest.raises(ValidationError) as raised:
        contract(x=1, y="secret")
    assert "secret" not in str(raised.value)


def test_a_class_from_a_notebook_can_be_sent_to_a_worker():
    contract = contract_of(Annotated[float, Unit("%")])
    contract.check_frame(pl.DataFrame({"x": ["a"]}))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(x='5%').x)"
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=cloudpickle.dumps(contract)).strip()
        == b"5.0"
    )


def test_private_attributes_are_no_columns():
    class Cached(Contract):
        x: int
        _seen: list = PrivateAttr(default_factory=list)

    assert Cached.validate_frame(pl.DataFrame({"x": [1]})).columns == ["x"]


def test_a_field_may_have_a_name_that_data_often_has():
    names = ["name", "fields", "model_id", "valid", "errors", "timezone", "description"]
    contract = create_model("Common", __base__=Contract, **dict.fromkeys(names, (int, ...)))
    assert contract.validate_frame([dict.fromkeys(names, 1)]).columns == names


@pytest.mark.parametrize(
    ("declared", "reason"),
    [
        ((dict[str, Any], ...), "say what it holds"),
        ((dict[float, int], ...), "keys are text"),
        ((set[tuple[int, int]], ...), "use a list"),
        ((int | str, ...), "choose one type"),
        ((Any, ...), "no column can hold"),
        ((list, ...), "no column can hold"),
        ((complex, ...), "no column can hold"),
        ((Literal[1, "a"], ...), "all text, or all ints"),
        ((Literal[2**64], ...), "64 bits"),
        ((Decimal, Field(max_digits=40)), "38 digits"),
        ((Decimal, Field(allow_inf_nan=True)), "use a float"),
        ((int, Field(gt=0.5)), "bound 0.5"),
        ((int, None), r"declare it as int \| None"),
        ((float, Unit("%")), "a marker goes in the type"),
        ((int, Field(default=-1, ge=0)), "change the default"),
        ((Annotated[str, Unit("%")], ...), "Unit is for"),
        ((Annotated[int, Format("%Y")], ...), "Format is for"),
        ((Annotated[date, Format("%d/%m")], ...), "has no year"),
        ((Annotated[list[int], Unique()], ...), "single values"),
        ((create_model("Open", __config__={"extra": "allow"}), ...), "declare each field"),
    ],
)
def test_what_no_column_can_hold_is_refused_by_name(declared, reason):
    with pytest.raises(UsageError, match=rf"^Bad\.odd: .*{reason}"):
        create_model("Bad", __base__=Contract, odd=declared)


def test_a_contract_that_contains_itself_is_refused():
    with pytest.raises(UsageError, match=r"Node\.next: .*contains itself"):

        class Node(Contract):
            next: Node | None


@pytest.mark.parametrize(
    "declare",
    [
        lambda: contract_of(Annotated[int, Unique]),
        lambda: Unit(""),
        lambda: Unit(5),
        lambda: Format("dd/mm/yyyy"),
        lambda: Format("%Y %Q"),
        lambda: Format("%Y %Z"),
        lambda: contract_of(datetime, timezone="Paris"),
        lambda: contract_of(int, extra="allow"),
    ],
)
def test_a_marker_or_a_setting_that_cannot_work_is_refused_at_once(declare):
    with pytest.raises(UsageError):
        declare()


def test_checking_a_record_loads_no_frame_library():
    script = (
        "import sys, colonnade\n"
        "class C(colonnade.Contract):\n  x: float\n"
        "C(x='1'); str(C.describe().build().describe())\n"
        "print({'polars', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
