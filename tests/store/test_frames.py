from datetime import UTC, date, datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from colonnade.errors import UsageError
from colonnade.store import Column, InvalidTTLError
from colonnade.store.frames import READ_BATCH_ROWS
from tests.store.model import exactly

NOON = datetime(2024, 1, 15, 12, tzinfo=UTC)
LAST_INSTANT = datetime.max.replace(tzinfo=UTC)
EVERY_TYPE = pl.DataFrame(
    {
        "key": ["alice", "bob"],
        "a": [True, None],
        "b": [2**63 - 1, None],
        "c": [0.5, None],
        "d": ["é", None],
        "e": [b"\0", None],
        "f": [date(1, 1, 1), None],
        "g": [NOON, None],
        "h": [None, None],
    }
)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.reverse,
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
    ],
)
def test_a_frame_of_any_kind_comes_back_the_same(grades, convert):
    assert grades.put_frame(convert(EVERY_TYPE), key="key") == 16
    assert_frame_equal(grades.to_frame(), EVERY_TYPE)


@pytest.mark.parametrize("width", [1, 7, 8, 15, 16, 200])
def test_a_frame_of_any_width_and_names_comes_back_the_same(in_memory, width):
    names = sorted(["*", "^.*$", "", '"\\', *map(str, range(width))][:width])
    frame = pl.DataFrame({"key": ["a", "b"]} | {name: [number, None] for number, name in enumerate(names)})
    in_memory.put_frame(frame, key="key")
    assert in_memory.to_frame().to_dicts() == frame.to_dicts()


def test_narrow_zoned_and_categorical_columns_become_plain_values(in_memory):
    frame = pl.select(
        key=pl.lit("alice", pl.Categorical),
        a=pl.lit(5, pl.UInt8),
        b=pl.lit("x", pl.Enum(["x"])),
        c=pl.lit(NOON).dt.cast_time_unit("ns").dt.convert_time_zone("Asia/Tokyo"),
    )
    in_memory.put_frame(frame, key="key")
    row = in_memory.get_row("alice")
    assert (row["a"], row["b"], row["c"].isoformat()) == (5, "x", "2024-01-15T21:00:00+09:00")
    assert in_memory.to_frame()["c"].to_list() == [NOON]


def test_a_mixed_column_is_never_cast_on_the_way_in_or_out(in_memory):
    mixed = [1, 2.5, True, "x", date(2024, 1, 1), None]
    in_memory.put_frame(pd.DataFrame({"key": pd.Series(list("abcdef"), dtype=object), "v": mixed}), key="key")
    assert list(map(exactly, in_memory.to_frame()["v"])) == list(map(exactly, mixed))


def test_a_column_that_changes_type_between_batches_is_never_cast(in_memory):
    mixed = [1] * READ_BATCH_ROWS + [2.5] + [None] * (2 * READ_BATCH_ROWS - 1) + [True]
    columns = {"mixed": mixed, "late": [None] * (len(mixed) - 1) + [NOON]}
    for place in range(len(mixed)):
        in_memory.put_row(f"{place:05}", {name: values[place] for name, values in columns.items()})
    frame = in_memory.to_frame()
    assert list(map(exactly, frame["mixed"])) == list(map(exactly, columns["mixed"]))
    assert (frame["late"].dtype, frame["late"].to_list()) == (pl.Datetime("us", "UTC"), columns["late"])


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_column_in_utc_is_stored_as_put_row_stores_its_values(in_memory, unit):
    times = [NOON, datetime(1969, 12, 31, 23, 59, 59, 999000, tzinfo=UTC), None]
    in_memory.put_frame(
        pl.DataFrame({"key": list("abc"), "at": pl.Series(times).dt.cast_time_unit(unit)}), key="key"
    )
    assert [exactly(row["at"]) for row in in_memory.range_query()] == list(map(exactly, times))


def test_pandas_times_with_an_offset_of_half_an_hour_are_stored(in_memory):
    times = pd.to_datetime(["2024-01-15T17:30+05:30"])
    in_memory.put_frame(pd.DataFrame({"key": ["a"], "seen": times, "at": times}), key="key", timestamp="at")
    seen = in_memory.get_column("a", "seen")
    assert (seen.value.isoformat(), seen.timestamp) == ("2024-01-15T17:30:00+05:30", NOON.timestamp())


def test_rows_without_a_column_have_a_null_there(in_memory):
    assert in_memory.to_frame().schema == {"key": pl.String}
    in_memory.put_frame(pl.select(key=pl.int_range(5000).cast(pl.String), math=1), key="key")
    in_memory.put("zoe", Column("key", 7))
    assert in_memory.to_frame(key="student").tail(2).rows() == [("999", None, 1), ("zoe", 7, None)]
    with pytest.raises(UsageError, match='a column is named "key"'):
        in_memory.to_frame()


def test_a_column_of_times_decides_between_repeated_keys(grades):
    hours = [NOON + timedelta(hours=hour) for hour in (2, 1, 2)]
    frame = pl.DataFrame({"key": "alice", "at": hours, "math": [1, 2, 3]})
    assert grades.put_frame(frame, key="key", timestamp="at") == 2
    assert dict(grades.get_row("alice").columns) == {"math": Column("math", 3, hours[2].timestamp())}


def test_a_column_of_datetimes_gives_exactly_pythons_timestamps(in_memory):
    times = [NOON + timedelta(microseconds=number) for number in range(100, 200)]
    frame = pl.DataFrame({"key": list(map(str, times)), "at": times, "n": 1})
    in_memory.put_frame(frame, key="key", timestamp="at")
    assert [row.column("n").timestamp for row in in_memory.range_query()] == list(
        map(datetime.timestamp, times)
    )


def test_a_reload_merges_into_the_rows_that_are_there(grades):
    grades.put_row("alice", {"math": 1}, timestamp=1)
    grades.put_row("bob", {"math": 1, "art": 1}, timestamp=1)
    grades.put_row("carol", {"math": 1}, timestamp=3)
    frame = pl.DataFrame({"key": ["alice", "bob", "carol", "dan"], "math": 2})
    assert grades.put_frame(frame, key="key", timestamp=2) == 3
    assert grades.to_frame().rows() == [
        ("alice", None, 2),
        ("bob", 1, 2),
        ("carol", None, 1),
        ("dan", None, 2),
    ]


def test_a_key_repeated_across_batches_keeps_its_last_row(in_memory):
    in_memory.put_frame(pl.select(key=pl.lit("alice"), n=pl.int_range(9000)), key="key")
    assert in_memory.get_row("alice") == {"n": 8999}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"key": "keys"}, 'no key column "keys"; did you mean "key"'),
        ({"key": [1, 2]}, {}, "is Int64, not text; cast it"),
        ({"key": ["a", None]}, {}, "null in row 1"),
        ({"key": ["a", "k" * 901]}, {}, "901 bytes"),
        ({"v": [[1], [2]]}, {}, 'column "v": cannot store List'),
        ({"v": pl.Series([0, 2**63], dtype=pl.UInt64)}, {}, "more than 64 bits"),
        ({"v": [datetime(2024, 1, 1)] * 2}, {}, "no time zone"),
        ({"v": pl.Series([0, 1]).cast(pl.Datetime("ns", "UTC"))}, {}, "nanoseconds"),
        ({"v": pl.Series([0, 10**7]).cast(pl.Date)}, {}, "outside the years"),
        ({"v": pl.Series([0, 2**62]).cast(pl.Datetime("ms", "UTC"))}, {}, "outside the years"),
        ({"v": pl.Series([NOON, LAST_INSTANT]).dt.convert_time_zone("Asia/Tokyo")}, {}, "outside the years"),
        (
            {"at": pl.Series([0, 2**62]).cast(pl.Datetime("ms", "UTC"))},
            {"timestamp": "at"},
            "outside the years",
        ),
        ({"v": ["", "x" * (2**24 + 1)]}, {}, "shorten it"),
        ({"at": [1.0, float("nan")]}, {"timestamp": "at"}, "finite seconds"),
        ({"at": [datetime(2024, 1, 1)] * 2}, {"timestamp": "at"}, "with a time zone"),
        ({}, {"timestamp": float("nan")}, "not a finite number"),
    ],
)
def test_a_bad_frame_is_named_and_writes_nothing(in_memory, columns, options, message):
    with pytest.raises(UsageError, match=message):
        in_memory.put_frame(pl.DataFrame({"key": ["a", "b"], "n": 1} | columns), **{"key": "key"} | options)
    assert in_memory.row_count() == 0


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ([{"key": "a"}], "not list"),
        (pd.DataFrame([["a", 1, 2]], columns=["key", "n", "n"]), 'two columns named "n"'),
        (pa.table([["a"], [1], [2]], names=["key", "n", "n"]), "cannot read the frame"),
        (pd.DataFrame({"key": ["a"], 0: [1]}), "column name 0 is int"),
        (pd.DataFrame({"key": ["a"], "n": [1j]}), "cannot store the complex"),
        (pd.DataFrame({"key": ["\ud800"], "n": [1]}, dtype=object), "not valid Unicode"),
    ],
)
def test_what_is_not_a_usable_frame_is_refused(in_memory, frame, message):
    with pytest.raises(UsageError, match=message):
        in_memory.put_frame(frame, key="key")


def test_a_bad_ttl_is_refused_even_for_an_empty_frame(in_memory):
    empty = pl.DataFrame({"key": [], "n": []})
    assert in_memory.put_frame(empty, key="key") == 0
    with pytest.raises(InvalidTTLError):
        in_memory.put_frame(empty, key="key", ttl=0)
