import random
import sys
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import HealthCheck, find, given, settings
from hypothesis import strategies as st
from pydantic import AliasPath, Field, FutureDate, field_validator, model_validator

import colonnade.testing
from colonnade import Contract, Unique
from colonnade.errors import MissingExtraError, UsageError
from colonnade.testing import frames, instances, records
from tests.contracts.edges import contract_of
from tests.contracts.generated import a_case


class Loan(Contract):
    id: Annotated[int, Unique(), Field(ge=0, lt=30)]
    state: str = Field(pattern="^[A-Z]{2}$", alias="State")
    step: float = Field(gt=0, multiple_of=0.25)
    due: FutureDate
    low: int | None = None
    term: int

    @field_validator("term", mode="before")
    @classmethod
    def months(cls, text):
        return str(text).removesuffix(" months")

    @model_validator(mode="after")
    def ordered(self):
        if self.low is not None and self.low > self.id:
            raise ValueError("low is above id")
        return self


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**32), st.data())
def test_the_records_and_frames_of_any_contract_pass_it(seed, data):
    contract = a_case(random.Random(seed), 1)[0]
    assert isinstance(data.draw(instances(contract)), contract)
    frame = data.draw(frames(contract, min_size=1, max_size=3))
    assert contract.validate_frame(frame).height == frame.height


@settings(max_examples=10)
@given(frames(Loan, min_size=3, max_size=6, fields={"term": st.sampled_from(["36 months", "60 months"])}))
def test_frames_respect_unique_validators_and_the_strategies_given(frame):
    typed = Loan.validate_frame(frame)
    assert 3 <= typed.height <= 6
    assert set(typed["term"]) <= {36, 60}
    assert typed["due"].min() > date.today()


def test_the_strategies_reach_the_bounds_and_missing_values():
    contract = contract_of(Annotated[int, Field(gt=2, le=9)] | None)
    for wanted in (3, 9, None):
        assert find(records(contract), lambda record, wanted=wanted: record["x"] == wanted) == {"x": wanted}


def test_what_cannot_be_drawn_is_refused_with_the_fix():
    with pytest.raises(UsageError, match="fields="):
        records(contract_of(Annotated[str, Field(pattern=r"\p{Greek}")]))
    with pytest.raises(UsageError, match="AliasPath"):
        records(
            contract_of(Annotated[int, Field(validation_alias=AliasPath("a", 0))], validate_by_name=False)
        )
    with pytest.raises(UsageError, match='did you mean "term"'):
        records(Loan, fields={"terms": st.none()})


def test_without_hypothesis_the_strategies_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    with pytest.raises(MissingExtraError, match='"testing" extra'):
        colonnade.testing.records  # noqa: B018


@given(st.data())
def test_a_drawn_decimal_has_the_digits_that_its_column_holds(data):
    class Price(Contract):
        amount: Annotated[Decimal, Field(decimal_places=4)]

    record = data.draw(records(Price))
    assert str(record["amount"]) == str(Price.validate_frame([record]).item())
