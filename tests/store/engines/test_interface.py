"""Each engine keeps the `Engine` interface, beneath the store's rules."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.errors import UsageError
from colonnade.store.engines import open_engine
from colonnade.store.errors import ColumnFamilyNotFoundError, StoreNotFoundError

keys = st.text(st.sampled_from("aAbB _-{}\0\x7féÿ\uffff😀"), max_size=3)


def scanned(engine, *arguments, **options):
    return list(chain.from_iterable(engine.scan(*arguments, **options)))


def count_up(_key, row):
    return b"%d" % (int(row or 0) + 1)


def test_keys_of_any_text_sort_by_code_point_in_any_locale(keyspace_locations):
    with closing(open_engine(keyspace_locations.new())) as engine:

        @settings(max_examples=30)
        @given(
            st.dictionaries(keys, st.binary(max_size=3)), st.none() | keys, st.none() | keys, st.booleans()
        )
        def check(rows, start, stop, reverse):
            family = engine.create_family("rows")
            engine.write(family, rows.items())
            inside = [
                row for row in rows.items() if (start or "") <= row[0] and (stop is None or row[0] < stop)
            ]
            found = scanned(engine, family, start, stop, reverse=reverse)
            read = engine.read_many(family, [*rows, "absent", *rows])
            engine.drop_family(family)
            assert found == sorted(inside, reverse=reverse)
            assert read == [*rows.values(), None, *rows.values()]

        check()


def test_a_bulk_write_replaces_removes_and_adds(engine, family):
    engine.write(family, ((f"{n:05}", b"old") for n in range(5000)))
    engine.write(family, ((f"{n:05}", b"new" if n % 2 else None) for n in range(2000, 7000)))
    kept = [(f"{n:05}", b"old" if n < 2000 else b"new") for n in range(7000) if n < 2000 or n % 2]
    assert scanned(engine, family) == kept
    assert scanned(engine, family, reverse=True) == kept[::-1]
    engine.verify()


def test_a_row_set_again_in_one_long_write_keeps_its_last_value(engine, family):
    engine.write(family, ((f"{n % 300}", b"%d" % n + bytes(10_000)) for n in range(1500)))
    assert engine.read(family, "0") == b"1200" + bytes(10_000)


def test_the_longest_key_and_long_rows_come_back(engine, family):
    rows = [(f"{n}{os.urandom(449).hex()}", os.urandom(3 * 2**20)) for n in range(4)]
    engine.write(family, rows)
    assert scanned(engine, family) == rows


def test_a_key_named_twice_is_changed_twice(engine, family):
    engine.change(family, ["a", "b", "a"], count_up)
    assert engine.read_many(family, ["a", "b"]) == [b"2", b"1"]


def test_racing_changes_lose_no_update(engine, family):
    def add(writer):
        for _ in range(25):
            engine.change(family, ["tally"], lambda _key, row: (row or b"") + b"%d" % writer)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(4)))
    assert sorted(engine.read(family, "tally")) == sorted(b"0123" * 25)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on(engine, family):
    child = os.fork()
    try:
        for _ in range(20):
            engine.change(family, ["parent" if child else "child"], count_up)
    finally:
        if not child:
            engine.close()
            os._exit(0)
    os.waitpid(child, 0)
    assert engine.read_many(family, ["parent", "child"]) == [b"20", b"20"]


def test_a_name_is_taken_once_even_in_a_race(location):
    together = threading.Barrier(4)

    def create(_):
        together.wait()
        with closing(open_engine(location)) as engine:
            return engine.create_family("rows")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(create, range(4))).count(None) == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda engine, family: engine.read(family, "a"),
        lambda engine, family: engine.read_many(family, ["a"]),
        lambda engine, family: scanned(engine, family),
        lambda engine, family: engine.write(family, [("a", b"1")]),
        lambda engine, family: engine.write(family, [(str(n), b"1") for n in range(300)]),
        lambda engine, family: engine.change(family, ["a"], count_up),
        lambda engine, family: engine.drop_family(family),
    ],
)
def test_a_dropped_family_stays_dropped_when_its_name_is_used_again(engine, family, use):
    engine.write(family, [("a", b"1")])
    engine.drop_family(family)
    again = engine.create_family("rows")
    with pytest.raises(ColumnFamilyNotFoundError):
        use(engine, family)
    assert scanned(engine, again) == []


def test_reading_never_creates_a_store(location):
    for _ in range(2):
        with pytest.raises(StoreNotFoundError):
            open_engine(location, create=False)


def test_a_closed_engine_says_so(engine, family):
    engine.close()
    with pytest.raises(UsageError, match="is closed"):
        engine.read(family, "a")
