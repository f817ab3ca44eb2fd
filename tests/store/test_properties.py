from contextlib import contextmanager

from hypothesis import given
from hypothesis import strategies as st

from colonnade.store import Column, Keyspace
from colonnade.testing import FakeClock
from tests.store import strategies as some
from tests.store.model import Model, cells_in, contents_of, exactly, outcome


@contextmanager
def after(story):
    """A keyspace, its one family and a model, once the story has been played on them."""
    clock = FakeClock(some.START_S)
    with Keyspace(clock=clock) as school:
        grades, model = school.create_column_family("grades"), Model(clock)
        for step in story:
            step.play(clock, grades, model)
        yield school, grades, model


def every_read(grades):
    return repr(
        [
            [outcome(grades.get_column, key, name) for key in some.KEYS for name in some.NAMES],
            [outcome(lambda key: cells_in(grades.get_row(key).columns), key) for key in some.KEYS],
            [grades.has_row(key) for key in some.KEYS],
            grades.get_rows(some.KEYS),
            grades.row_keys(),
            grades.row_count(),
            grades.to_frame().rows(named=True),
            [cells_in(row.columns) for row in grades.range_query()],
            list(grades.query_with_filter(["math", "art"])),
        ]
    )


@given(some.stories, some.graces)
def test_compaction_never_changes_a_read(story, grace):
    """Compaction never changes what any read returns, errors and timestamps included."""
    with after(story) as (school, grades, _):
        before = every_read(grades)
        school.compact(grace=grace)
        assert every_read(grades) == before


@given(some.stories)
def test_compaction_without_grace_leaves_nothing_dead(story):
    """After `compact(grace=0)` nothing deleted or expired is left, and the count says how much went."""
    with after(story) as (school, grades, model):
        dead = [
            (key, name) for key, cells in model.rows.items() for name in cells if name not in model.live(key)
        ]
        assert school.compact(grace=0) == len(dead)
        assert grades.get_tombstones() == []
        for key, name in dead:
            assert grades.put(key, Column(name, "nothing is left to beat", timestamp=-1))


@given(some.stories)
def test_a_late_write_stays_refused_within_the_grace(story):
    """A cell that has been dead for less than the grace still refuses older writes after compaction."""
    with after(story) as (school, grades, model):
        assert school.compact(grace=model.clock() - some.START_S + 1) == 0
        for key, cells in model.rows.items():
            for name, cell in cells.items():
                assert not grades.put(key, Column(name, "late", timestamp=cell.timestamp - 0.5))


@given(story=some.stories, others=st.sets(st.text(max_size=3), max_size=2))
def test_loading_gives_back_what_was_saved(tmp_path_factory, story, others):
    """Save then load gives the same families, rows, columns, tombstones and expiries."""
    file = tmp_path_factory.getbasetemp() / "round-trip.json"
    with after(story) as (school, grades, model):
        for name in others:
            school.create_column_family(name)
        school.save(file)
        with Keyspace.load(file, clock=model.clock) as copy:
            assert copy.column_family_names() == sorted(["grades", *others])
            loaded = copy.get_column_family("grades")
            for _ in range(6):
                assert contents_of(loaded) == contents_of(grades)
                assert loaded.compact(grace=5) == grades.compact(grace=5)
                model.clock.advance(1)


@given(
    st.dictionaries(some.awkward_keys, st.booleans(), max_size=30),
    some.ranges(some.awkward_keys),
    some.limits,
)
def test_a_range_holds_exactly_the_live_keys_inside_it(is_live, bounds, limit):
    """For any bounds and flags, `range_query` gives exactly the live keys inside them, in order."""
    ends = [key for key in (bounds.get("start"), bounds.get("end"), bounds.get("prefix")) if key is not None]
    with after([]) as (_, grades, model):
        for key, live in (dict.fromkeys(ends, True) | is_live).items():
            for target in (grades, model):
                target.put_row(key, {"math": 1})
                if not live:
                    target.delete_row(key)
        assert [row.key for row in grades.range_query(**bounds, limit=limit)] == model.keys_in(**bounds)[
            :limit
        ]


@given(some.values)
def test_a_value_comes_back_as_it_went_in(value):
    """Each value reads back with its type, its sign and its offset from UTC."""
    with after([]) as (_, grades, _):
        grades.put("alice", Column("math", value))
        assert exactly(grades.get_row("alice")["math"]) == exactly(value)
