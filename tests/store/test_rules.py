"""Each rule, by example, on every engine."""

import math
import pickle
import sys
from contextlib import closing
from dataclasses import FrozenInstanceError
from datetime import timedelta
from types import SimpleNamespace

import pytest

from colonnade.errors import ColonnadeError
from colonnade.store import (
    Column,
    ColumnNotFoundError,
    InvalidTTLError,
    Keyspace,
    RowNotFoundError,
    Tombstone,
    edits,
)
from colonnade.store.engines import open_engine


def test_the_newest_timestamp_wins_and_a_tie_goes_to_the_later_call(grades):
    assert grades.put("alice", Column("math", 91, timestamp=2)) is True
    assert grades.put("alice", Column("math", 50, timestamp=1)) is False
    assert grades.put("alice", Column("math", 92, timestamp=2)) is True
    assert grades.get_column("alice", "math") == Column("math", 92, 2.0)


def test_put_row_counts_the_cells_that_landed_and_leaves_the_rest_alone(grades):
    assert grades.put_row("alice", {"math": 91, "art": 70}, timestamp=2) == 2
    assert grades.put_row("alice", {"math": 50, "music": 60}, timestamp=1) == 1
    assert grades.get_row("alice") == {"art": 70, "math": 91, "music": 60}
    assert grades.put_row("bob", {}) == 0
    assert grades.row_keys() == ["alice"]


def test_a_write_that_loses_does_not_bring_its_ttl(grades, clock):
    grades.put("alice", Column("math", 91, timestamp=2))
    grades.put("alice", Column("math", 50, timestamp=1), ttl=10)
    clock.advance(days=1)
    assert grades.get_row("alice") == {"math": 91}


@pytest.mark.parametrize("future", [4e9, sys.float_info.max])
def test_a_write_with_no_timestamp_lands_even_on_a_delete_from_the_future(grades, future):
    grades.put("alice", Column("math", 1, timestamp=future))
    assert grades.put("alice", Column("math", 2))
    grades.delete_row("alice")
    assert grades.put("alice", Column("math", 3))
    column = grades.get_column("alice", "math")
    assert column.value == 3
    assert future <= column.timestamp < math.inf


def test_a_deleted_row_is_missing_before_and_after_compaction(grades):
    grades.put("alice", Column("math", 91))
    grades.delete_column("alice", "math")
    for forgotten in (1, 0):
        with pytest.raises(RowNotFoundError, match=r'^family "grades" has no live row "alice"$'):
            grades.get_row("alice")
        with pytest.raises(RowNotFoundError):
            grades.get_column("alice", "math")
        assert (grades.has_row("alice"), grades.get_rows(["alice"]), grades.row_count()) == (False, {}, 0)
        assert grades.compact(grace=0) == forgotten


def test_an_old_delete_crosses_out_a_newer_cell_and_keeps_its_own_time(grades):
    grades.put("alice", Column("math", 91, timestamp=1))
    grades.delete_row("alice", timestamp=0)
    assert grades.get_tombstones() == [Tombstone("alice", "math", 0.0)]
    assert grades.put("alice", Column("math", 92, timestamp=0.5))


def test_a_delete_wins_a_tie(grades):
    grades.put("alice", Column("math", 91, timestamp=1))
    grades.delete_column("alice", "math")
    assert not grades.put("alice", Column("math", 91, timestamp=1))


def test_deleting_what_is_not_live_raises_and_leaves_no_mark(grades, clock):
    grades.put("alice", Column("math", 91))
    grades.put("alice", Column("art", 70), ttl=1)
    clock.advance(1)
    with pytest.raises(RowNotFoundError, match='"bob"'):
        grades.delete_row("bob")
    with pytest.raises(ColumnNotFoundError, match='row "alice" has no live column "art"; choose from math'):
        grades.delete_column("alice", "art")
    assert grades.get_tombstones() == []


def test_a_ttl_counts_from_the_clock_and_ends_exactly(grades, clock):
    grades.put("alice", Column("math", 91, timestamp=1), ttl=timedelta(hours=1))
    clock.advance(3599.5)
    assert grades.has_row("alice")
    clock.advance(0.5)
    assert not grades.has_row("alice")


def test_a_write_that_lands_replaces_the_ttl(grades, clock):
    grades.put("alice", Column("math", 91), ttl=1)
    grades.put("alice", Column("math", 92))
    clock.advance(2)
    assert grades.has_row("alice")


def test_an_expired_cell_beats_older_writes_until_it_is_compacted(grades, clock):
    grades.put("alice", Column("math", 91, timestamp=2), ttl=1)
    clock.advance(1)
    assert not grades.put("alice", Column("math", 50, timestamp=1))
    grades.compact(grace=0)
    assert grades.put("alice", Column("math", 50, timestamp=1))


@pytest.mark.parametrize(
    "ttl", [0, -1, math.nan, math.inf, timedelta(0), True, "60", pytest.param(10**400, id="huge")]
)
def test_a_bad_ttl_is_refused_before_anything_is_written(in_memory, ttl):
    with pytest.raises(InvalidTTLError, match="positive, finite"):
        in_memory.put("alice", Column("math", 91), ttl=ttl)
    assert in_memory.row_count() == 0


def test_the_grace_is_ten_days_by_the_clock_whatever_the_timestamp(school, grades, clock):
    grades.put("alice", Column("math", 91, timestamp=1))
    grades.delete_row("alice")
    clock.advance(days=10, seconds=-1)
    assert (school.compact(), grades.compact()) == (0, 0)
    clock.advance(1)
    assert school.compact() == 1


def test_no_grace_forgets_a_tombstone_even_if_the_clock_stepped_back(grades, clock):
    grades.put("alice", Column("math", 91))
    grades.delete_row("alice")
    clock.advance(-60)
    assert grades.compact(grace=0.5) == 0
    assert grades.compact(grace=0) == 1


def test_a_family_compacts_only_itself(school, grades):
    clubs = school.create_column_family("clubs")
    for family in (grades, clubs):
        family.put_row("alice", {"a": 1, "b": 2})
        family.delete_row("alice")
    assert grades.compact(grace=0) == 2
    assert len(clubs.get_tombstones()) == 2


def test_nothing_that_goes_in_or_comes_out_can_change_the_store(grades):
    column, values = Column("math", 91), {"art": 70}
    grades.put("alice", column)
    grades.put_row("alice", values)
    values["art"] = 0
    row = grades.get_row("alice")
    for written_or_read in (column, row.columns["math"]):
        with pytest.raises(FrozenInstanceError):
            written_or_read.value = 0
    for mapping in (row, row.columns):
        with pytest.raises(TypeError):
            mapping["math"] = 0
    with pytest.raises(AttributeError):
        row.key = "bob"
    assert grades.get_row("alice") == {"art": 70, "math": 91}


def test_a_row_is_a_mapping_in_name_order(in_memory):
    in_memory.put_row("alice", {"math": 91, "art": None}, timestamp=1)
    row = in_memory.get_row("alice")
    assert repr(row) == "Row('alice', {'art': None, 'math': 91})"
    assert (row.key, len(row), "art" in row, "music" in row) == ("alice", 2, True, False)
    assert (row.get("music", 0), row.get("math")) == (0, 91)
    assert list(row.columns.values()) == [Column("art", None, 1.0), Column("math", 91, 1.0)]
    assert len({row, in_memory.get_row("alice")}) == 1
    with pytest.raises(KeyError, match='did you mean "math"'):
        row["maths"]


def test_rows_and_errors_survive_pickling(in_memory):
    in_memory.put("alice", Column("math", 91))
    row = in_memory.get_row("alice")
    assert pickle.loads(pickle.dumps(row)).columns == row.columns
    with pytest.raises(ColonnadeError) as caught:
        row["art"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_compaction_keeps_a_row_that_is_written_again_after_it_was_found_dead(path, clock):
    with Keyspace(path, clock=clock) as school, closing(open_engine(path)) as engine:
        grades = school.create_column_family("grades")
        grades.put_row("alice", {"math": 1}, ttl=1)
        clock.advance(1)

        def scan_then_write(family):
            for page in engine.scan(family):
                grades.put_row("alice", {"math": 2})
                yield page

        overtaken = SimpleNamespace(scan=scan_then_write, change=engine.change, reclaim=engine.reclaim)
        assert edits.compact(overtaken, engine.families().values(), 0, clock()) == 0
        assert grades.get_row("alice") == {"math": 2}
