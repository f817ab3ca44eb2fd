from datetime import date, timedelta

import polars as pl
import pytest
from pydantic import Field, ValidationError

import colonnade as cn
from colonnade.contracts.frames.by_column import LONG

AWKWARD = [
    None,
    "",
    "2023-02-29",
    "2024-2-29",
    " 2024-02-29",
    "2024-02-29T00:00:00",
    "1999-12-31",
    "20240229",
]


class Day(cn.Contract):
    day: date | None = Field(le=date(9999, 12, 30))


def as_a_record(text):
    try:
        return Day(day=text).day
    except ValidationError as error:
        return error.errors()[0]["type"]


@pytest.mark.parametrize("first", [date(2024, 1, 1), date(1969, 11, 1), date(9999, 1, 6), date(999, 9, 1)])
def test_a_long_column_of_days_gets_the_verdicts_of_its_records(first):
    texts = [(first + timedelta(days=row // 7 % 360)).isoformat() for row in range(LONG)]
    texts[1 : 1 + len(AWKWARD)] = AWKWARD
    column = pl.Series("day", texts)
    checked = Day.check_frame(column.to_frame())
    refused, valid = dict(checked.errors.select("row", "type").rows()), iter(checked.valid["day"])
    assert [refused.get(row) or next(valid) for row in range(LONG)] == list(map(as_a_record, texts))
