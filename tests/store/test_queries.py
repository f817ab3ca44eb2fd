import polars as pl
import pytest

from colonnade.errors import UsageError


def keys(rows):
    return [row.key for row in rows]


@pytest.fixture
def marks(grades):
    grades.put_row("alice", {"math": 91, "art": 70})
    grades.put_row("bob", {"math": 40})
    grades.put_row("carol", {"art": 88})
    return grades


def test_a_range_includes_both_ends_unless_told_otherwise(marks):
    assert keys(marks.range_query("alice", "carol")) == ["alice", "bob", "carol"]
    assert keys(marks.range_query("alice", "carol", inclusive_start=False, inclusive_end=False)) == ["bob"]
    assert keys(marks.range_query("carol", "alice")) == []
    assert keys(marks.range_query("alice", "bob", reverse=True)) == ["bob", "alice"]


def test_keys_sort_by_code_point(grades):
    ordered = ["", "\0", "10", "9", "Z", "a", "a\0", "a\0b", "é", "\uffff", "😀"]
    for key in reversed(ordered):
        grades.put_row(key, {"n": 1})
    assert (grades.row_keys(), grades.row_count()) == (ordered, len(ordered))
    assert list(grades.get_rows(reversed(ordered))) == ordered[::-1]


def test_a_prefix_finds_just_the_keys_that_start_with_it(in_memory):
    ends = ["", "X", "Y", "\ud7ff", "\ue000", "\U0010ffff", "\U0010ffff" * 2, " ", " X"]
    everything = sorted({first + end for first in ("a", "b", "c", "\U0010ffff") for end in ends})
    for key in everything:
        in_memory.put_row(key, {"n": 1})
    for prefix in ["", *everything]:
        assert keys(in_memory.range_query(prefix=prefix)) == [
            key for key in everything if key.startswith(prefix)
        ]


def test_a_filter_returns_each_named_column_once_and_skips_rows_with_none(marks):
    found = marks.query_with_filter(["math", "math"])
    assert [(row.key, list(row.items())) for row in found] == [
        ("alice", [("math", 91)]),
        ("bob", [("math", 40)]),
    ]


def test_where_sees_the_whole_row_and_the_limit_counts_what_passes(marks):
    assert list(marks.query_with_filter(["art"], where=lambda row: row.get("math", 0) > 90)) == [{"art": 70}]
    assert keys(marks.query_with_filter(["math"], where=lambda row: row["math"] < 50, limit=1)) == ["bob"]
    assert keys(marks.query_with_filter(["math"], limit=1)) == ["alice"]


@pytest.mark.parametrize("flag", ["inclusive_start", "inclusive_end"])
def test_a_filter_takes_the_bounds_of_a_range(marks, flag):
    names = ["math", "art"]
    assert keys(marks.query_with_filter(names, "bob", "bob")) == ["bob"]
    assert keys(marks.query_with_filter(names, "bob", "bob", **{flag: False})) == []
    assert keys(marks.query_with_filter(names, prefix="c")) == ["carol"]
    assert keys(marks.query_with_filter(names, reverse=True, limit=2**70)) == ["carol", "bob", "alice"]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_of_many_pages_gives_each_row_once(grades, reverse):
    expected = [f"{number:04}" for number in range(2500)]
    grades.put_frame(pl.DataFrame({"key": expected, "n": 1}), key="key")
    assert keys(grades.range_query(reverse=reverse)) == sorted(expected, reverse=reverse)


def test_a_family_can_be_changed_and_compacted_during_its_own_scan(marks):
    for row in marks.range_query():
        marks.delete_row(row.key)
        marks.compact(grace=0)
    assert marks.row_count() == 0


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda family: family.range_query(5), "row key 5 is int, not text"),
        (lambda family: family.range_query(limit=-1), "limit -1 is not a count"),
        (lambda family: family.range_query(limit=True), "limit True is not a count"),
        (
            lambda family: family.query_with_filter("math"),
            r"^column_names is a list; for one, write \['math'\]",
        ),
        (lambda family: family.query_with_filter(["math"], where="math > 5"), "where is a function"),
        (lambda family: family.get_rows("alice"), r"^row_keys is a list; for one, write \['alice'\]"),
        (lambda family: family.get_rows(None), "row_keys is a list"),
    ],
)
def test_a_bad_query_is_refused_at_the_call(in_memory, ask, message):
    with pytest.raises(UsageError, match=message):
        ask(in_memory)
