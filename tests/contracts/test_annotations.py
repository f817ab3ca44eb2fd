import asyncio
import inspect
from typing import Annotated

import polars as pl
import pytest
from pydantic import AfterValidator, Field, model_validator

import colonnade as cn
from colonnade.errors import UsageError


class Loan(cn.Contract):
    amount: float = Field(gt=0)


GOOD, BAD = pl.DataFrame({"amount": ["5", "7"]}), pl.DataFrame({"amount": [5, -1]})


@pytest.fixture
def rate():
    class Rate(cn.Contract):
        rate: Annotated[float, AfterValidator(lambda percent: percent / 100)]

    return Rate


def test_a_function_is_given_the_typed_frame_and_a_bad_one_names_its_parameter():
    @cn.checked
    def total(loans: cn.Frame[Loan], *, times: int = 1) -> float:
        """Adds them up."""
        return loans["amount"].sum() * times

    assert (total(GOOD), total(loans=GOOD, times=2), total(GOOD.to_pandas())) == (12, 24, 12)
    assert (total.__doc__, list(inspect.signature(total).parameters)) == ("Adds them up.", ["loans", "times"])
    with pytest.raises(cn.ContractError, match=r"(?s)greater than 0.*in loans of .*total\(\)"):
        total(BAD)


def test_a_result_is_checked_also_when_it_is_awaited():
    @cn.checked
    async def less(loans: "cn.Frame[Loan]", by: "NotImported") -> "cn.Frame[Loan]":  # noqa: F821
        return loans - by

    assert inspect.iscoroutinefunction(less)
    assert asyncio.run(less(GOOD, 1))["amount"].to_list() == [4, 6]
    with pytest.raises(cn.ContractError, match=r"in the result of .*less\(\)"):
        asyncio.run(less(GOOD, 5))


def test_frames_are_found_beside_none_and_in_containers():
    @cn.checked(extra="keep")
    def split(
        first: cn.Frame[Loan] | None, *rest: cn.Frame[Loan], **named: list[cn.Frame[Loan]]
    ) -> tuple[cn.Frame[Loan], int]:
        return rest[0], len(named)

    frame, count = split(None, GOOD.with_columns(label=1), more=[GOOD])
    assert (frame.rows(), count) == ([(5.0, 1), (7.0, 1)], 1)
    for args, named in [((BAD, GOOD), {}), ((None, GOOD, BAD), {}), ((None, GOOD), {"more": [GOOD, BAD]})]:
        with pytest.raises(cn.ContractError):
            split(*args, **named)


def test_no_validator_is_applied_twice_down_a_pipeline(rate):
    class Scored(rate):
        score: float = Field(le=1)

    @cn.checked
    def high(rates: cn.Frame[rate]) -> cn.Frame[rate]:
        return rates.filter(pl.col("rate") > 0.04).sort("rate", descending=True)

    @cn.checked
    def scored(rates: cn.Frame[rate], times: float) -> cn.Frame[Scored]:
        return rates.with_columns(score=pl.col("rate") * times)

    raw = pl.DataFrame({"rate": [0.0, 5.0, 50.0]})
    for given in (raw, rate.validate_frame(raw), raw):
        assert scored(high(high(given)), 2).rows() == [(0.5, 1.0), (0.05, 0.1)]
    with pytest.raises(cn.ContractError, match="score"):
        scored(raw, 3)


def test_a_validator_of_whole_rows_sees_rows_that_were_put_together_anew():
    class Span(cn.Contract):
        start: int
        end: int

        @model_validator(mode="after")
        def in_order(self):
            if self.end < self.start:
                raise ValueError("ends before it starts")
            return self

    @cn.checked
    def shuffled(spans: cn.Frame[Span]) -> cn.Frame[Span]:
        return spans.with_columns(pl.col("end").reverse())

    with pytest.raises(cn.ContractError, match="ends before it starts"):
        shuffled(pl.DataFrame({"start": ["1", "5"], "end": ["2", "6"]}))


@pytest.mark.parametrize(
    ("annotation", "fix"),
    [
        (pl.DataFrame, "no annotation is a Frame"),
        (cn.Frame, "names no contract"),
        (cn.Frame[Loan] | int, "cannot check"),
        ("cn.Frame[Unknown]", "define or import it"),
    ],
)
def test_an_annotation_that_would_check_nothing_is_refused(annotation, fix):
    @cn.checked
    def use(loans: annotation):
        return loans

    with pytest.raises(UsageError, match=fix):
        use(GOOD)
