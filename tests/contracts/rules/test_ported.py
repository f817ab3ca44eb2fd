"""Each kind of check that the guides of dataframely and pandera show, said in a contract."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

import pandas as pd
import polars as pl
import pytest
from pydantic import AfterValidator, Field, computed_field, create_model, model_validator
from scipy.stats import ttest_ind

import colonnade as cn
from colonnade.contracts import subset


def problems(contract, references=None, **columns):
    """Each error's row and type. The row is None where the frame fails as a whole."""
    try:
        errors = contract.check_frame(pl.DataFrame(columns), references=references).errors
    except cn.ContractError as failure:
        errors = failure.errors
    return errors.select("row", "type").rows()


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (int, 1, None),
        (Annotated[int, Field(ge=1, le=12)], 12, 13),
        (Annotated[Decimal, Field(gt=0)], "0.01", "0"),
        (Literal["tram", "bus"], "bus", "boat"),
        (Literal[0], 0, 1),
        (Annotated[str, Field(min_length=3)], "abc", "ab"),
        (Annotated[str, Field(pattern="^line-")], "line-4", "route-4"),
        (Annotated[int, Field(strict=True)], 1, None),
        (Annotated[list[float], Field(max_length=1)], [1.0], [1.0, 2.0]),
    ],
)
def test_nulls_bounds_choices_lengths_and_patterns(annotation, good, bad):
    contract = create_model("One", __base__=cn.Contract, x=(annotation, ...))
    assert [row for row, _ in problems(contract, x=[good, bad])] == [1]


def test_coercion_optional_columns_defaults_and_order():
    class Trip(cn.Contract):
        year: int
        line: Annotated[str, Field(coerce_numbers_to_str=True, alias="Line no.")]
        seats: int = 40
        fare: float | None = None

    valid = Trip.validate_frame(pl.DataFrame({"Line no.": [4], "year": ["2024"]}))
    assert list(valid.row(0, named=True).items()) == [
        ("year", 2024),
        ("line", "4"),
        ("seats", 40),
        ("fare", None),
    ]


def test_rules_between_columns():
    class Repair(cn.Contract, timezone="UTC"):
        opened: date
        closed: date
        billed_at: datetime
        parts: int
        hours: int

        @cn.rule
        def in_order(self):
            return self.closed >= self.opened

        @cn.rule
        def billed_later(self):
            return self.billed_at.date() >= self.closed

        @cn.rule
        def in_proportion(self):
            ratio = self.parts / self.hours
            return 1 / 4 <= ratio <= 4

    closed = ["2024-05-02", "2024-04-30", "2024-05-09", "2024-05-02"]
    found = problems(
        Repair, opened="2024-05-01", closed=closed, billed_at="2024-05-03T09:00", parts=[1, 1, 1, 5], hours=1
    )
    assert found == [(1, "in_order"), (2, "billed_later"), (3, "in_proportion")]


def test_keys_that_refuse_the_later_rows_the_earlier_ones_or_all():
    class Seat(cn.Contract):
        car: int
        seat: int
        holder: str | None

    class KeepsFirst(Seat, unique=[("car", "seat")]):
        holder: Annotated[str | None, cn.Unique()]

    class KeepsLast(Seat):
        @cn.frame_rule
        def is_last():
            return pl.struct("car", "seat").is_last_distinct()

    class KeepsNone(Seat):
        @cn.frame_rule
        def is_alone():
            return pl.len().over("car", "seat") == 1

    columns = {"car": 1, "seat": [1, 1, 2, 3, 4], "holder": [None, None, None, "ada", "ada"]}
    found = [[row for row, _ in problems(each, **columns)] for each in (KeepsFirst, KeepsLast, KeepsNone)]
    assert found == [[1, 4], [0], [0, 1]]


def test_rules_on_groups():
    class Crew(cn.Contract):
        boat: str
        is_captain: bool

        @cn.frame_rule
        def is_a_pair():
            return pl.len().over("boat") >= 2

        @cn.frame_rule
        def has_one_captain():
            return pl.col("is_captain").sum().over("boat") == 1

    found = problems(Crew, boat=list("aabcc"), is_captain=[True, False, True, True, True])
    assert found == [(2, "is_a_pair"), (3, "has_one_captain"), (4, "has_one_captain")]


def test_each_child_has_a_parent_and_each_parent_a_child():
    class Boat(cn.Contract):
        boat: str

    class Sailor(cn.Contract):
        boat: Annotated[str, cn.References(Boat, "boat")]

    class CrewedBoat(Boat):
        boat: Annotated[str, cn.References(Sailor, "boat")]

    boats, sailors = pl.DataFrame({"boat": ["a", "b"]}), pl.DataFrame({"boat": ["a", "a", "z"]})
    assert problems(Sailor, {Boat: boats}, **sailors.to_dict()) == [(2, "references")]
    assert problems(CrewedBoat, {Sailor: sailors}, **boats.to_dict()) == [(1, "references")]


def test_statistics_of_a_column_of_two_groups_and_a_hypothesis():
    def minutes_by(mode):
        return pl.col("minutes").filter(pl.col("mode") == mode)

    def is_longer(samples):
        return bool(ttest_ind(*(each.to_numpy() for each in samples), alternative="greater").pvalue < 0.05)

    class Commute(cn.Contract):
        mode: str
        minutes: float

        @cn.frame_rule
        def is_brief():
            return pl.col("minutes").mean() < 30

        @cn.frame_rule
        def buses_are_slower():
            return minutes_by("bus").median() > minutes_by("tram").median()

        @cn.frame_rule
        def surely_so():
            return pl.map_batches(
                [minutes_by("bus"), minutes_by("tram")], is_longer, pl.Boolean, returns_scalar=True
            )

    modes = ["bus"] * 3 + ["tram"] * 4
    assert problems(Commute, mode=modes, minutes=[30, 31, 32, 10, 11, 12, 13]) == []
    assert problems(Commute, mode=modes, minutes=[5, 21, 40, 10, 19, 20, 30]) == [(None, "surely_so")]
    assert len(problems(Commute, mode=modes, minutes=[30, 31, 32, 40, 41, 42, 43])) == 3


def test_one_check_on_the_columns_that_match_a_pattern():
    class Readings(cn.Contract):
        @cn.frame_rule
        def are_positive():
            return pl.all_horizontal(pl.col("^sensor_.*$") > 0)

    columns = {"sensor_1": [1, 1], "sensor_2": [1, -1], "offset": [-1, -1]}
    contract = create_model("Wide", __base__=Readings, **dict.fromkeys(columns, (float, ...)))
    assert problems(contract, **columns) == [(1, "are_positive")]


def test_parsers_and_derived_columns():
    class Review(cn.Contract):
        stars: Annotated[int, AfterValidator(lambda stars: min(stars, 5))]
        text: str

        @model_validator(mode="before")
        @classmethod
        def filled(cls, row):
            return row | {"text": row["text"] or "*" * row["stars"]}

        @computed_field
        def length(self) -> int:
            return len(self.text)

    assert Review.validate_frame(pl.DataFrame({"stars": [7], "text": [""]})).rows() == [(5, "*******", 7)]


def test_an_index_a_lone_column_and_columns_added_or_removed():
    class Stop(cn.Contract):
        code: str = Field(pattern="^S")
        riders: int = Field(ge=0)

    class Sheltered(Stop):
        has_roof: bool

    frame = pd.DataFrame({"riders": [1, -1, 1]}, index=pd.Index(["S1", "S2", "X3"], name="code"))
    assert Stop.check_frame(frame.reset_index()).errors["row"].to_list() == [1, 2]
    assert subset(Stop, ["riders"]).check_frame(frame).valid.index.to_list() == ["S1", "X3"]
    assert problems(Sheltered, code=["S1"], riders=[1]) == [(None, "missing")]
