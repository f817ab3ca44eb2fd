"""Rows that have been checked are never changed by their validators again."""

from enum import Enum
from typing import Annotated
from uuid import UUID

import polars as pl
import pytest
from pydantic import AfterValidator, Field, computed_field, create_model

from colonnade import Contract
from colonnade.contracts.frames import marking
from colonnade.errors import UsageError

RAW = pl.DataFrame({"id": range(6), "rate": [5.0, 7.0, 9.0, 11.0, 13.0, 15.0]})


def loans(validator=lambda value: value / 100, **rules):
    rate = Annotated[float, Field(**rules), AfterValidator(validator)]
    return create_model("Loan", __base__=Contract, id=(int, ...), rate=(rate, ...))


@pytest.mark.parametrize(
    "reshape",
    [
        lambda frame: frame,
        lambda frame: frame.filter(pl.col("id") > 2),
        lambda frame: frame[4:5],
        lambda frame: frame.with_columns(pl.col("id") + 100).reverse().lazy(),
        lambda frame: frame.to_pandas(),
        lambda frame: frame.to_dicts(),
        lambda frame: frame.cast(pl.String),
    ],
)
@pytest.mark.parametrize("rules", [{}, {"ge": 1}])
def test_a_checked_frame_that_would_change_or_fail_reads_two_ways(reshape, rules):
    contract = loans(**rules)
    checked = contract.validate_frame(RAW)
    with pytest.raises(UsageError, match=r"reads two ways: rate .* _checked_by"):
        contract.check_frame(reshape(checked))
    assert contract.validate_frame(RAW).equals(checked)


def test_the_column_says_which_way_the_rows_read():
    contract = loans()
    checked = contract.validate_frame(RAW)
    assert contract.validate_frame(checked.with_columns(_checked_by=pl.lit("Loan"))).equals(checked)
    assert contract.validate_frame(checked.with_columns(_checked_by=pl.lit("")))["rate"][0] == 0.0005
    with pytest.raises(UsageError, match="reads two ways"):
        loans().validate_frame(checked.with_columns(_checked_by=pl.lit("Other")))
    with pytest.raises(UsageError, match="only some rows"):
        contract.validate_frame(checked.with_columns(_checked_by=pl.Series(["Loan", None] * 3)))


def test_a_raw_value_that_happens_to_equal_an_earlier_result_passes():
    contract = loans()
    contract.validate_frame(pl.DataFrame({"id": 1, "rate": 100.0}))
    assert contract.validate_frame(pl.DataFrame({"id": 2, "rate": 1.0}))["rate"][0] == 0.01


@pytest.mark.parametrize("validator", [lambda value: value, lambda value: min(value, 10)])
def test_validators_that_only_judge_or_are_idempotent_need_nothing_said(validator):
    contract = loans(validator)
    checked = contract.validate_frame(RAW)
    assert contract.validate_frame(checked).equals(checked)
    assert marking(contract)(checked).columns == ["id", "rate"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson"])
def test_a_file_of_checked_rows_is_read_once_by_a_process_that_never_saw_them(tmp_path, suffix):
    contract, path = loans(), tmp_path / f"good.{suffix}"
    checked = contract.validate_frame(RAW)
    getattr(marking(contract)(checked), f"write_{suffix}")(path)
    assert loans().validate_frame(path).equals(checked)


class Colour(Enum):
    RED = "red"


class Box(Contract):
    side: float

    @computed_field
    def area(self) -> float:
        return self.side**2


class Parcel(Contract, strict=True):
    id: UUID
    colour: Colour
    sizes: tuple[int, ...]
    box: Box

    @computed_field
    def count(self) -> int:
        return len(self.sizes)


def test_a_checked_frame_with_computed_and_strict_fields_passes_again():
    checked = Parcel.validate_frame(
        [Parcel(id=UUID(int=1), colour=Colour.RED, sizes=(1,), box=Box(side=0.1))]
    )
    for again in (checked, checked.to_dicts()):
        assert Parcel.validate_frame(again).equals(checked)
    stale = checked.with_columns(count=5)
    assert Parcel.check_frame(stale).errors["type"].to_list() == ["computed"]
    assert Parcel.validate_frame(stale, ignore_extra=True).equals(checked)
