"""Cells into values: each column is decided once, and never by a guess."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BeforeValidator, Field

from colonnade import Format, Unit
from colonnade.contracts.files import AmbiguousFileError, columns
from tests.contracts.files.reading import column, contract, rows
from tests.contracts.files.test_layout import reusing_fixtures

BAD = "rejected"


class Grade(Enum):
    A = "a"


def strict(annotation):
    return Annotated[annotation, Field(strict=True)]


@pytest.fixture
def read(save):
    def values(annotation, cells, *, separator=","):
        result = contract(n=int, x=annotation).check_frame(save(column(cells, separator=separator)))
        valid = dict(result.valid.rows())
        return [valid.get(number, BAD) for number in range(len(cells))]

    return values


@pytest.mark.parametrize(
    ("annotation", "cells", "values"),
    [
        (str, ["NA", "007", " x ", "null", ""], ["NA", "007", " x ", "null", BAD]),
        (int | None, ["", " ", "NA", "n/a", "null", "NaN", " 5 "], [None] * 6 + [5]),
        (int, ["NA", "5.0", "5.5", "1.200e3", "1.2E+11", "9" * 19], [BAD, 5, BAD, 1200, BAD, BAD]),
        (int, ["1,234", "950"], [1234, 950]),
        (float, ["1,234", "1,234.5", "12,34,567", "1'234", "−2"], [1234, 1234.5, 1234567, 1234, -2]),
        (float, ["1,234", "2,5", "1.000,25", "1.234", "1,5e3"], [1.234, 2.5, 1000.25, 1234, 1500]),
        (float, ["1.234", "2.345"], [1.234, 2.345]),
        (float, ["1.5", "2.5", "1.234", "2,5", "1,2,3", "inf"], [1.5, 2.5, 1.234, BAD, BAD, BAD]),
        (float, ["10.65%", "$5", "(5)", "#DIV/0!"], [BAD] * 4),
        (Annotated[float, Unit("$")], ["$1,200", "-$5", "€5"], [1200, -5, BAD]),
        (Annotated[float, Unit("€")], ["1.200,50 €", "3 €"], [1200.5, 3]),
        (Decimal, ["1.200,10", "0,3"], [Decimal("1200.10"), Decimal("0.3")]),
        (bool | None, ["TRUE", " Yes", "n", "0", "NA", "maybe"], [True, True, False, False, None, BAD]),
        (Literal["car", "NA"] | None, ["CAR ", "NA", "n/a", "van"], ["car", "NA", None, BAD]),
        (Literal["us", "US"], ["us", "US", "Us"], ["us", "US", BAD]),
        (Literal["café"], ["Cafe\u0301"], ["café"]),
        (Literal[36, 60], ["36", " 60", "48", "x"], [36, 60, BAD, BAD]),
        (
            time,
            ["9:30 pm", "12:05 AM", "09:30:15.5", "25:00"],
            [time(21, 30), time(0, 5), time(9, 30, 15, 500_000), BAD],
        ),
        (list[float] | None, ["[1, 2.5]", "", "[1,", "[true]"], [[1, 2.5], None, BAD, BAD]),
        (strict(int), ["5", "5.0", "five"], [5, BAD, BAD]),
        (strict(float), ["5", "1,200.5", "x"], [5, 1200.5, BAD]),
        (strict(bool), ["TRUE", "false", "1"], [True, False, BAD]),
        (strict(date), ["2024-01-15", "soon"], [date(2024, 1, 15), BAD]),
        (strict(Decimal), ["1.10", "x"], [Decimal("1.10"), BAD]),
        (strict(timedelta), ["PT1H"], [timedelta(hours=1)]),
        (strict(bytes), ["TkE=", "NA"], [b"NA", BAD]),
        (strict(Grade), ["A", "z"], ["a", BAD]),
        (date, ["01/02/2024", "13/02/2024", "30/02/2024"], [date(2024, 2, 1), date(2024, 2, 13), BAD]),
        (date, ["1/2/2024", "2/13/2024"], [date(2024, 1, 2), date(2024, 2, 13)]),
        (date, ["15.01.2024", "16.01.24", "2024-01-17"], [date(2024, 1, day) for day in (15, 16, 17)]),
        (date, ["01/01/2024", "02/02/2024"], [date(2024, 1, 1), date(2024, 2, 2)]),
        (date, ["Dec-2011", "2011-12", "12/2011", "December 2011"], [date(2011, 12, 1)] * 4),
        (date, ["45306", "20240115", "2024-01-15 10:30", "0000-01-01", "Smarch 2024"], [BAD] * 5),
        (Annotated[date, Format("%d/%m/%Y")], ["01/02/2024", "2024-02-01"], [date(2024, 2, 1)] * 2),
        (Annotated[int, BeforeValidator(lambda text: int(text, 16))], ["10", "ff"], [16, 255]),
    ],
)
def test_cells_read_as_their_field_expects(read, annotation, cells, values):
    assert read(annotation, cells) == values


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "15.01.2024",
            "Jan 15, 2024",
            "2024/01/15",
            "15-Jan-24",
            "15th January 2024",
            "1/15/24",
            "2024-1-15",
        ),
        *("Monday, January 15, 2024", "2024-01-15 00:00:00", "1/15/2024 12:00 AM"),
    ],
)
def test_a_day_is_read_in_any_ordinary_spelling(read, cell):
    assert read(date, [cell]) == [date(2024, 1, 15)]


def test_instants_keep_their_offsets_and_get_no_zone_that_they_lack(read):
    cells = [
        "2024-01-15T14:30:00Z",
        "2024-01-15 20:00+0530",
        "Jan 15, 2024 9:30 AM -05:00",
        "15.01.2024 14:30 UTC",
    ]
    instant = datetime(2024, 1, 15, 14, 30, tzinfo=UTC)
    assert read(datetime, cells) == [instant] * 4
    assert (
        read(datetime, [*cells, "2024-01-15 14:30:00", "15.01.2024 14:30 EST"]) == [instant] * 4 + [BAD] * 2
    )


@pytest.mark.parametrize(
    ("annotation", "cells", "said"),
    [
        (
            date,
            ["01/02/2024", "03/04/2024"],
            ["1 February 2024", "2 January 2024", 'Format("%d/%m/%Y")', "%m/%d/%Y"],
        ),
        (date, ["01/02/2024", "13/01/2024", "01/14/2024"], ["1 February 2024", "2 January 2024"]),
        (date, ["16-Jun"], ["16 June of an unknown year", "June 2016", 'Format("%y-%b")']),
        (date, ["24-01-15"], ["24 January 2015", "15 January 2024"]),
        (date, ["1/15/55"], ["15 January 2055", "15 January 1955"]),
        (datetime, ["1/2/2024 9:30 PM"], ['Format("%m/%d/%Y %I:%M %p")']),
        (float, ["1,234", "5,678"], ["1234 or 1.234", "--decimal ,"]),
        (float, ["1,250", "2"], ["1250 or 1.250"]),
        (int, ["1,234"], ["1234 or 1.234"]),
        (int, ["1.000", "2.000"], ["1.000 or 1000"]),
        (float, ["1,234", "1.234"], ["1234 or 1.234"]),
        (float, ["1,234", "2.5", "2,5"], ["1234 or 1.234"]),
    ],
)
def test_a_column_that_reads_two_ways_is_refused_with_both_readings_and_the_fix(
    read, annotation, cells, said
):
    with pytest.raises(AmbiguousFileError) as refusal:
        read(annotation, cells)
    assert f'data.csv, line 2, x: "{cells[0]}"' in str(refusal.value)
    assert [words for words in said if words not in str(refusal.value)] == []


def test_points_are_in_doubt_where_the_file_hints_at_decimal_commas(save):
    Pair = contract(a=float, b=float)
    assert rows(save("a;b\n1.234;2.5\n"), Pair) == [{"a": 1.234, "b": 2.5}]
    for content in ["a;b\n1.234;1\n950;2\n", "a;b\n1.234;2\n", "a\tb\n1.234\t2,5\n"]:
        with pytest.raises(AmbiguousFileError, match=r"1\.234 or 1234"):
            rows(save(content), Pair)


def test_the_last_cell_of_a_long_file_decides_for_the_first(read, small_blocks):
    assert read(date, ["01/02/2024"] * 20 + ["01/13/2024"])[0] == date(2024, 1, 2)
    assert read(float, ["1,234"] * 20 + ["2,5"])[0] == 1.234


def test_a_cell_that_the_sample_missed_still_has_its_say(read):
    cells = ["13/01/2024", "01/14/2024", *["01/02/2024"] * 3000]
    with pytest.raises(AmbiguousFileError):
        read(date, cells)
    assert read(float, ["1,234", "2,5", *["1,234"] * 3000])[0] == 1.234


def test_a_late_decimal_comma_never_leaves_earlier_rows_misread(read, small_blocks):
    with pytest.raises(AmbiguousFileError, match="line 2"):
        read(float, ["1.234"] * 20 + ["2,5"])


@reusing_fixtures
@given(
    numbers=st.lists(st.integers(-(10**10), 10**10) | st.integers(0, 10**7), min_size=1, max_size=5),
    places=st.integers(0, 4),
    marks=st.sampled_from([(",", "."), ("", "."), (".", ","), ("", ","), ("\xa0", ","), ("'", ".")]),
)
def test_a_column_of_numbers_is_read_rightly_or_refused(read, numbers, places, marks):
    values = [Decimal(number).scaleb(-places) for number in numbers]
    cells = [f"{value:,f}".translate({ord(","): marks[0], ord("."): marks[1]}) for value in values]
    try:
        assert read(float, cells, separator=";") == list(map(float, values))
    except AmbiguousFileError:
        assert places in (0, 3)


@reusing_fixtures
@given(
    days=st.lists(st.dates(date(1969, 1, 1), date(2068, 12, 31)), min_size=1, max_size=4),
    pattern=st.sampled_from(
        ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%y/%m/%d", "%d %B %Y", "%d-%b-%y"]
    ),
)
def test_a_column_of_days_is_read_rightly_or_refused(read, days, pattern):
    try:
        assert read(date, [day.strftime(pattern) for day in days]) == days
    except AmbiguousFileError:
        assert "%y" in pattern or all(day.day <= 12 for day in days)


def test_a_choice_in_another_case_is_found_at_the_end_of_a_long_file(save):
    path = save("state\n" + "CA\nNY\n" * (columns._LONG_ROWS // 2) + "ny\n CA\n")
    assert rows(path, contract(state=Literal["CA", "NY"]))[-2:] == [{"state": "NY"}, {"state": "CA"}]


def test_long_columns_are_decided_and_read_as_short_ones_are(save):
    lines = "01.02.2024;1,5;7\n15.02.2024;2.000,25;8\n;3;9\n 01.02.2024 ;n/a;1.000\n" * 40
    loans, times = contract(day=date | None, amount=float | None, count=int), columns._LONG_ROWS // 150
    short, long = (loans.check_frame(save(f"day;amount;count\n{lines * n}soon;4;5")) for n in (1, times))
    assert long.valid.rows()[1:4] == [
        (date(2024, 2, 15), 2000.25, 8),
        (None, 3, 9),
        (date(2024, 2, 1), None, 1000),
    ]
    assert long.valid.rows() == short.valid.rows() * times
    assert long.errors.with_columns(pl.col("row", "line") - 160 * (times - 1)).rows() == short.errors.rows()
    assert long.errors["value"].to_list() == ["soon"]
