"""Declarations and data on which a contract could be silently wrong."""

import os
import subprocess
import sys
from datetime import UTC, date, datetime
from enum import Enum
from itertools import count
from typing import Annotated

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    computed_field,
    create_model,
    model_validator,
)
from pydantic_core import PydanticUseDefault

from colonnade import Contract, Unique
from colonnade.contracts import ContractError, Description
from colonnade.contracts.frames import accepted_batches, check_batches
from colonnade.errors import UsageError
from tests.contracts.edges import Refused, contract_of, verdict

Id = Annotated[int | None, Unique()]


@pytest.mark.parametrize("base", [Contract, BaseModel])
def test_unique_is_refused_in_a_nested_class(base):
    with pytest.raises(UsageError, match=r"One\.x\.id: Unique\(\) does not hold"):
        contract_of(list[create_model("Inner", __base__=base, id=(Id, ...))])


def test_unique_is_refused_on_a_computed_field():
    with pytest.raises(UsageError, match="computed field"):

        class Row(Contract):
            @computed_field
            def id(self) -> Id:
                return 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("keyword", "fix"), [("unique", "Unique"), ("isin", "Literal"), ("gte", "keyword")])
def test_a_keyword_that_checks_nothing_is_refused(keyword, fix):
    marked = Annotated[int, Field(**{keyword: 1})]
    for annotation in (marked, list[marked]):
        with pytest.raises(UsageError, match=f"{keyword}=.*checks nothing.*{fix}"):
            contract_of(annotation)
    assert verdict(Annotated[int, Field(json_schema_extra={f"x-{keyword}": 1})], 1) == 1


def test_two_fields_cannot_be_read_from_one_name():
    with pytest.raises(UsageError, match='customer: "id" would also fill id'):

        class Row(Contract):
            id: int | None = Field(None, alias="row_id")
            customer: int = Field(alias="id")


def test_a_stored_description_builds_though_its_class_could_not_be_declared():
    inner = create_model("Inner", __base__=Contract, id=(Id, ...)).describe().to_json()
    stored = {**inner, "fields": [{"name": "x", "type": {"kind": "struct", "fields": inner["fields"]}}]}
    assert Description.from_json(stored).build()(x={"id": 1}).x.id == 1


def test_a_row_that_a_rule_refuses_takes_no_unique_value(tmp_path):
    def rule(batch):
        return batch.refuse(batch.rows == 0, field="x", type="early", message="", values=batch.rows)

    data = pl.DataFrame({"x": [1, 1, 1]})
    [batch] = accepted_batches(contract_of(Id), data, rule=rule, rejects=tmp_path / "bad.csv")
    assert batch.errors.select("row", "type").rows() == [(0, "early"), (2, "unique")]


@given(
    rows=st.lists(st.tuples(*[st.none() | st.integers(0, 4)] * 2), min_size=1, max_size=12),
    order=st.sampled_from(["ab", "ba"]),
    batch_rows=st.integers(1, 12),
)
def test_a_row_is_refused_for_each_unique_value_that_a_kept_row_has(rows, order, batch_rows):
    kept, expected = [], []
    for number, row in enumerate(rows):
        clashes = [n for n in (0, 1) if row[n] is not None and any(row[n] == other[n] for other in kept)]
        expected += [(number, "ab"[n]) for n in clashes]
        kept += [] if clashes else [row]
    contract = create_model("Row", __base__=Contract, **dict.fromkeys(order, (Id, ...)))
    data = pl.DataFrame(rows, schema={"a": pl.Int64, "b": pl.Int64}, orient="row")
    errors = pl.concat(batch.errors for batch in check_batches(contract, data, batch_rows=batch_rows))
    assert sorted(errors.select("row", "field").rows()) == expected


def on_the_second(at):
    assert at.date() == date(2020, 1, 2)
    return at


class JudgedWhole(Contract, timezone="Europe/Paris"):
    x: datetime

    @model_validator(mode="after")
    def same_day(self):
        on_the_second(self.x)
        return self


@pytest.mark.parametrize("at", ["2020-01-02T00:30:00+01:00", "2020-01-02T00:30:00"])
def test_a_validator_sees_the_time_as_given_and_the_result_is_utc(at):
    expected = datetime(2020, 1, 1, 23, 30, tzinfo=UTC)
    by_field = verdict(Annotated[datetime, AfterValidator(on_the_second)], at, timezone="Europe/Paris")
    for result in (
        by_field,
        JudgedWhole(x=at).x,
        JudgedWhole.validate_frame(pl.DataFrame({"x": at}))["x"][0],
    ):
        assert (result, result.hour) == (expected, 23)


@pytest.mark.parametrize("rows", [1, 3000])
def test_a_validator_may_ask_for_the_default(rows):
    def blank_is_default(value):
        if value == "":
            raise PydanticUseDefault
        return value

    contract = create_model(
        "Row", __base__=Contract, x=(Annotated[int, BeforeValidator(blank_is_default)], 7)
    )
    assert contract.validate_frame(pl.DataFrame({"x": ["", "1"] * rows}))["x"].to_list() == [7, 1] * rows


def test_a_validator_that_remembers_runs_for_every_row():
    numbers = count()
    contract = contract_of(Annotated[int, AfterValidator(lambda _: next(numbers))])
    assert contract.validate_frame(pl.DataFrame({"x": [0] * 3000}))["x"].to_list() == list(range(3000))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["red", "blue"])])
def test_a_strict_enum_takes_a_column_of_its_values(dtype, tmp_path):
    contract = contract_of(Enum("Colour", {"RED": "red"}), strict=True)
    frame = pl.DataFrame({"x": pl.Series(["red", "blue"], dtype=dtype)})
    frame.write_parquet(file := tmp_path / "colours.parquet")
    for checked in map(contract.check_frame, (frame, file)):
        assert (checked.valid["x"].to_list(), checked.errors["row"].to_list()) == (["red"], [1])


def test_a_strict_enum_takes_no_value_of_another_type():
    assert verdict(Enum("Level", {"LOW": 1}), 1.0, strict=True) == Refused("is_instance_of")


@pytest.mark.parametrize("bound", [0.1, 0.7])
@pytest.mark.parametrize(("rule", "passes"), [("le", True), ("ge", True), ("lt", False), ("gt", False)])
def test_a_float32_at_a_bound_is_judged_as_the_bound(bound, rule, passes):
    number, column = Annotated[float, Field(**{rule: bound})], pl.Series("x", [bound], pl.Float32)
    assert contract_of(number).check_frame(column.to_frame()).passed is passes
    assert contract_of(list[number]).check_frame(column.implode().to_frame()).passed is passes
    assert isinstance(verdict(number, column.to_numpy()[0]), Refused) is not passes


def test_a_checked_frame_is_true_only_if_every_row_passed():
    good, bad = (contract_of(int).check_frame([{"x": 1}, {"x": value}]) for value in (2, "two"))
    assert (bool(good), good.passed, bool(bad), bad.passed) == (True, True, False, False)


def test_zones_work_on_a_system_that_has_none():
    code = (
        "import datetime, colonnade\n"
        "class C(colonnade.Contract, timezone='Europe/Paris'):\n    at: datetime.datetime\n"
        "print(C.validate_frame([{'at': '2024-01-01T01:00'}])['at'][0])"
    )
    environment = os.environ | {"PYTHONTZPATH": ""}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout == "2024-01-01 00:00:00+00:00\n"


def test_only_the_first_of_very_many_unknown_fields_are_reported():
    class Reshaped(Contract):
        x: int

        @model_validator(mode="before")
        @classmethod
        def same(cls, record):
            return record

    flat = contract_of(int)
    record = {f"k{n}": n for n in range(100_000)} | {"x": 1}
    for contract, given_record in ((flat, record), (Reshaped, record), (contract_of(flat), {"x": record})):
        with pytest.raises(ValidationError) as refusal:
            contract.model_validate(given_record)
        assert refusal.value.error_count() == 100
    with pytest.raises(ContractError) as whole:
        flat.check_frame([record])
    checked = flat.check_frame([{"x": 1}, record])
    assert (whole.value.errors.height, checked.errors.height, checked.valid.height) == (100, 100, 1)
