import math
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from colonnade.errors import UsageError
from colonnade.store import Column, Keyspace
from tests.store.model import exactly

MIB = 2**20


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, 2], r"cannot store the list \[1, 2\]"),
        (Decimal(1), "cannot store the Decimal"),
        (bytearray(b"x"), "cannot store the bytearray"),
        (np.datetime64("2024-01-01T00:00:00.000000000"), "cannot store the datetime64"),
        (2**63, "more than 64 bits"),
        (-(2**63) - 1, "more than 64 bits"),
        ("\ud800", "not valid Unicode"),
        (datetime(2024, 1, 1), "no time zone"),
        (pd.NaT, "no time zone"),
        (pd.Timestamp(1, tz=UTC), "nanoseconds"),
        (datetime(2024, 1, 1, tzinfo=timezone(timedelta(microseconds=1))), "not whole seconds"),
        (datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), "outside the years"),
    ],
)
def test_a_value_that_could_not_come_back_is_refused_with_its_whole_row(in_memory, value, message):
    with pytest.raises(UsageError, match=f'column "bad".*{message}'):
        in_memory.put_row("alice", {"math": 91, "bad": value})
    assert in_memory.row_count() == 0


@pytest.mark.parametrize("timestamp", [math.nan, math.inf, "1", True, datetime(2024, 1, 1, tzinfo=UTC)])
def test_a_timestamp_is_a_finite_number(in_memory, timestamp):
    in_memory.put("alice", Column("math", 91))
    with pytest.raises(UsageError, match="not a finite number"):
        in_memory.put("alice", Column("math", 0, timestamp))
    with pytest.raises(UsageError, match="not a finite number"):
        in_memory.delete_row("alice", timestamp=timestamp)
    assert in_memory.get_row("alice") == {"math": 91}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda family: family.put(5, Column("math", 1)), "row key 5 is int, not text"),
        (lambda family: family.get_row(b"alice"), "is bytes, not text"),
        (lambda family: family.put("a", Column(["math"], 1)), "column name .* is list"),
        (lambda family: family.delete_column("a", None), "column name None"),
        (lambda family: family.put("é" * 451, Column("math", 1)), "902 bytes; shorten it to 900"),
        (lambda family: family.put("k" * 901, Column("math", 1)), "901 bytes; shorten it to 900"),
        (lambda family: family.put("a", Column("n" * 256, 1)), "256 bytes; shorten it to 255"),
        (lambda family: family.put("a", Column("n", bytes(16 * MIB + 1))), "shorten it to 16,777,216"),
        (lambda family: family.put("a", Column("n", "x" * (16 * MIB + 1))), "shorten it to 16,777,216"),
        (
            lambda family: family.put_row("a", dict.fromkeys("abcd", bytes(16 * MIB))),
            'row "a" with this change .* shorten it to 67,108,864',
        ),
        (lambda family: family.put("a", {"math": 1}), "takes a Column.*not dict; or use put_row"),
        (lambda family: family.put_row("a", [Column("math", 1)]), "takes a mapping.*not list"),
        (lambda family: family.compact(grace=-1), "grace -1 is not a duration"),
        (lambda family: family.compact(grace=None), "grace None is not a duration"),
    ],
)
def test_a_misuse_is_named_and_writes_nothing(in_memory, misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(in_memory)
    assert in_memory.row_count() == 0


def test_the_largest_key_name_and_value_are_stored(grades):
    grades.put("😀" * 225, Column("n" * 255, bytes(16 * MIB)))
    assert grades.get_rows(["😀" * 225]) == {"😀" * 225: {"n" * 255: bytes(16 * MIB)}}


def test_numpy_and_pandas_scalars_are_stored_as_their_python_values(in_memory):
    student = StrEnum("Student", ["alice"]).alice
    scalars = {
        "a": np.int32(5),
        "b": np.float64(0.5),
        "c": np.True_,
        "d": np.str_("x"),
        "e": pd.Timestamp(0, tz=UTC),
    }
    in_memory.put_row(student, scalars, timestamp=np.float32(1), ttl=np.int64(5))
    plain = [5, 0.5, True, "x", datetime(1970, 1, 1, tzinfo=UTC)]
    assert list(map(exactly, in_memory.get_row("alice").values())) == list(map(exactly, plain))


def test_a_time_in_a_repeated_hour_keeps_its_offset(in_memory):
    second_time = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    in_memory.put("alice", Column("seen", second_time))
    assert in_memory.get_row("alice")["seen"].isoformat() == "2024-10-27T02:30:00+01:00"


def test_a_clock_must_be_a_function_that_gives_finite_seconds():
    with pytest.raises(UsageError, match="clock is a function"):
        Keyspace(clock=5.0)
    with Keyspace(clock=lambda: math.nan) as school, pytest.raises(UsageError, match="not a finite number"):
        school.create_column_family("grades").put("alice", Column("math", 91))
