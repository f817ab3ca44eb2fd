"""Small inputs and their right answers, each through both edges."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import inf, nan
from typing import Annotated, Literal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, PlainValidator, SkipValidation

from colonnade import Format, Unit
from tests.contracts.edges import Refused, message, verdict
from tests.contracts.generated import Colour, Level

Percent = Annotated[float, Unit("%")]
UpToFive = Annotated[int, Field(le=5)]
NOON = datetime(2024, 1, 15, 12, tzinfo=UTC)


def strict(base):
    return Annotated[base, Field(strict=True)]


def written(base, pattern):
    return Annotated[base, Format(pattern)]


@pytest.mark.parametrize(
    ("annotation", "value", "answer"),
    [
        (float, "45000", 45000.0),
        (float, " 45000 ", 45000.0),
        (float, 45000, 45000.0),
        (float, "forty-five", Refused("float_parsing")),
        (float, True, Refused("float_type")),
        (float, np.True_, Refused("float_type")),
        (float, inf, Refused("finite_number")),
        (float, nan, Refused("float_type")),
        (float | None, "nan", Refused("finite_number")),
        (Annotated[float, Field(allow_inf_nan=True)], inf, inf),
        (Annotated[float, Field(ge=0)], -0.0, -0.0),
        (Annotated[float, Field(gt=0)], -0.0, Refused("greater_than")),
        (strict(float), "45000", Refused("float_type")),
        (int, "5", 5),
        (int, 5.0, 5),
        (int, "5.0", 5),
        (UpToFive, 5.9, Refused("int_from_float")),
        (UpToFive, True, Refused("int_type")),
        (UpToFive, 2**63, Refused("less_than_equal")),
        (int, 2**63, Refused("less_than_equal")),
        (int, -(2**63) - 1, Refused("greater_than_equal")),
        (Annotated[int, Field(le=2**70)], 2**63, Refused("less_than_equal")),
        (strict(int), np.int64(5), 5),
        (Literal[1, 2], True, Refused("literal_error")),
        (Level, True, Refused("enum")),
        (Level, "2", Level.HIGH),
        (Colour, "red", Colour.RED),
        (bool, "yes", True),
        (bool, "0", False),
        (bool, 2, Refused("bool_parsing")),
        (bool, 0.5, Refused("bool_type")),
        (str, 123, Refused("string_type")),
        (str, "\ud800", Refused("string_unicode")),
        (Annotated[str, Field(pattern="^[a-z]+$")], "abc\n", Refused("string_pattern_mismatch")),
        (Annotated[str, Field(pattern=re.compile("^a(?!b)", re.IGNORECASE))], "Ac", "Ac"),
        (Annotated[str, Field(max_length=3)], "日本語", "日本語"),
        (bytes, "é", "é".encode()),
        (Decimal, "1.10", Decimal("1.1")),
        (Decimal, True, Refused("decimal_type")),
        (Decimal, "1e-19", Refused("decimal_max_places")),
        (Decimal, "1e20", Refused("decimal_whole_digits")),
        (UUID, "A" * 32, UUID("a" * 32)),
        (timedelta, 90, timedelta(seconds=90)),
        (timedelta, timedelta.max, Refused("less_than_equal")),
        (time, "10:30", time(10, 30)),
        (time, "10:30:00Z", Refused("timezone_naive")),
        (list[float], np.array([1, 2], dtype=np.float32), [1.0, 2.0]),
        (list[float], [1.0, True], Refused("float_type")),
        (list[float | None], [1.0, nan], [1.0, None]),
        (tuple[int, ...], ["1", 2], (1, 2)),
    ],
)
def test_a_value_gets_its_right_answer(annotation, value, answer):
    outcome = verdict(annotation, value)
    assert (outcome, type(outcome)) == (answer, type(answer))


@pytest.mark.parametrize("missing", [None, nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "ns")])
@pytest.mark.parametrize("base", [float, int, str, bool, date, datetime, Colour, Literal["a"], list[int]])
def test_every_spelling_of_missing_is_none_where_allowed_and_else_an_error(base, missing):
    assert verdict(base | None, missing) is None
    assert message(base, missing).startswith("A value is required")


def test_nan_is_missing_for_a_literal_that_lists_none():
    assert verdict(Literal["a", None], nan) is None


@pytest.mark.parametrize(
    ("annotation", "value", "answer"),
    [
        (date, datetime(2024, 1, 15, 10, 30), Refused("date_from_datetime_inexact")),
        (date, pd.Timestamp("2024-01-15"), date(2024, 1, 15)),
        (date, np.datetime64("2024-01-15"), date(2024, 1, 15)),
        (date, "20240115", Refused("date_type")),
        (date, b"86400", Refused("date_type")),
        (datetime, 1705276800, Refused("datetime_type")),
        (datetime, Decimal(5), Refused("datetime_type")),
        (time, 3600, Refused("time_type")),
        (datetime, "2024-01-15T13:00:00+01:00", NOON),
        (datetime, pd.Timestamp("2024-01-15 21:00:00.000000001", tz="Asia/Tokyo"), NOON),
        (datetime, "2024-01-15T12:00:00", Refused("timezone_aware")),
        (datetime, datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), Refused("datetime_range")),
        (written(date, "%d/%m/%Y"), "01/02/2024", date(2024, 2, 1)),
        (written(date, "%d/%m/%Y"), "2024-02-01", date(2024, 2, 1)),
        (written(date, "%d/%m/%Y"), "02/13/2024", Refused("date_parsing")),
        (written(date, "%Y-%d-%m"), "2024-01-13", Refused("date_parsing")),
        (written(date, "%b-%Y"), "Dec-2011", date(2011, 12, 1)),
        (written(date, "%Y%m%d"), 20240115, date(2024, 1, 15)),
        (written(date, "%Y%m%d"), 20240115.0, date(2024, 1, 15)),
        (written(date, "%Y%m%d"), "2024115", Refused("date_parsing")),
        (written(datetime, "%s"), 1705320000, NOON),
        (written(datetime, "%s"), "1705320000.5", NOON + timedelta(seconds=0.5)),
        (written(datetime, "%s"), 1705320000000, Refused("datetime_parsing")),
        (written(datetime, "%s"), True, Refused("datetime_parsing")),
        (written(datetime, "%d/%m/%Y %H:%M %z"), "15/01/2024 13:00 +0100", NOON),
        (written(time, "%H%M"), "0930", time(9, 30)),
    ],
)
def test_a_time_is_never_guessed(annotation, value, answer):
    outcome = verdict(annotation, value)
    assert (outcome, type(outcome)) == (answer, type(answer))
    assert not isinstance(outcome, datetime) or outcome.tzinfo is UTC


def test_a_zoneless_time_is_read_in_the_declared_zone():
    assert verdict(datetime, "2024-01-15 13:00:00", timezone="Europe/Paris") == NOON
    assert verdict(datetime, date(2024, 1, 15), timezone="UTC") == NOON.replace(hour=0)
    assert verdict(AwareDatetime, "2024-01-15 13:00:00", timezone="UTC") == Refused("timezone_aware")


@pytest.mark.parametrize("moment", [datetime(2024, 3, 31, 2, 30), datetime(2024, 10, 27, 2, 30)])
def test_a_time_that_the_clocks_skipped_or_repeated_is_refused(moment):
    assert verdict(datetime, moment, timezone="Europe/Paris") == Refused("timezone_ambiguous")


def test_a_zoneless_bound_is_read_in_the_declared_zone():
    from_one = Annotated[datetime, Field(ge=datetime(2024, 1, 15, 13))]
    assert verdict(from_one, NOON, timezone="Europe/Paris") == NOON
    assert verdict(from_one, NOON, timezone="UTC") == Refused("greater_than_equal")


@pytest.mark.parametrize(
    ("annotation", "value", "answer"),
    [
        (Percent, " 10.65%", 10.65),
        (Percent, 10.65, 10.65),
        (Percent, "10.65", 10.65),
        (Percent, "10.65 bps", Refused("float_parsing")),
        (Percent, "%", Refused("float_parsing")),
        (Percent, "%5%", Refused("float_parsing")),
        (Annotated[int | None, Unit("months")], " 36 months", 36),
        (Annotated[Decimal, Unit("$")], "-$12.50", Decimal("-12.5")),
        (list[Percent], ["1%", 2], [1.0, 2.0]),
    ],
)
def test_text_may_carry_the_declared_unit_and_no_other(annotation, value, answer):
    assert verdict(annotation, value) == answer


@pytest.mark.parametrize(
    ("annotation", "value", "fix"),
    [
        (float, "10.65%", 'Annotated[float, Unit("%")]'),
        (int, "$1200", 'Annotated[int, Unit("$")]'),
        (Percent, "5 kg", 'the unit "kg"'),
        (date, "15/01/2024", "Annotated[date, Format("),
        (date, 20240115, 'Format("%Y%m%d")'),
        (datetime, "2024-01-15 10:00", 'class C(Contract, timezone="UTC")'),
        (strict(int), "5", "strict"),
        (int, None, "| None"),
    ],
)
def test_a_message_names_the_fix(annotation, value, fix):
    assert fix in message(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "value", "answer"),
    [
        (Annotated[float, AfterValidator(round)], 1.4, 1.0),
        (Annotated[float | None, AfterValidator(lambda _: nan)], 1.0, None),
        (Annotated[int, AfterValidator(lambda _: 2**64)], 1, Refused("less_than_equal")),
        (Annotated[int, AfterValidator(lambda _: None)], 1, Refused("int_type")),
        (Annotated[int, PlainValidator(len)], "abc", 3),
        (Annotated[int, SkipValidation], "x", Refused("int_parsing")),
        (Annotated[str, AfterValidator(str.strip), Field(min_length=2)], " a ", Refused("too_short")),
        (Annotated[bool, BeforeValidator(lambda value: value is None)], nan, True),
        (Annotated[tuple[Colour, ...], AfterValidator(lambda _: ["red"])], [], (Colour.RED,)),
    ],
)
def test_what_a_validator_returns_still_fits_the_column(annotation, value, answer):
    outcome = verdict(annotation, value)
    assert (outcome, type(outcome)) == (answer, type(answer))


def test_settings_of_the_class_hold_on_both_edges():
    assert verdict(str, " Ab ", str_strip_whitespace=True, str_to_lower=True) == "ab"
    assert verdict(str, "abc", str_max_length=2) == Refused("string_too_long")
    assert verdict(str, 5, coerce_numbers_to_str=True) == "5"
    assert verdict(str | None, nan, coerce_numbers_to_str=True) is None
    assert verdict(int, "5", strict=True) == Refused("int_type")
    assert verdict(Colour, "red", use_enum_values=True) == "red"
    assert verdict(Annotated[Colour, AfterValidator(str)], "red", use_enum_values=True) == "red"
