"""A long transaction on a file, against dictionaries: what it reads, what others see, and what it leaves."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import deepcopy
from random import Random

import pytest

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import open_engine
from colonnade.store.engines.sqlite import locks
from tests.store.steps import (
    STUCK_S,
    as_a_kill_leaves_it,
    between_steps,
    leftovers,
    needs_steps,
    take_tiny_steps,
)

pytestmark = needs_steps

KEYS = ["", *map(str, range(12))]


@pytest.fixture
def engine(path, monkeypatch):
    take_tiny_steps(monkeypatch)
    with closing(open_engine(path)) as engine:
        engine.create_family("shared")
        yield engine


@pytest.fixture
def other(engine, path):
    with closing(open_engine(path)) as other:
        yield other


def contents(engine):
    """Each family's rows and blobs, which every way of reading must agree on."""
    found = {}
    with engine.snapshot():
        for name, family in engine.families().items():
            values = engine.read_many(family, KEYS)
            assert values == engine.read_across([(family, key) for key in KEYS])
            rows = {key: value for key, value in zip(KEYS, values, strict=True) if value is not None}
            if name != "shared":
                assert [row for page in engine.scan(family) for row in page] == sorted(rows.items())
            entries = engine.entries(family)
            blobs = engine.read_blobs(family, [entry.position for entry in entries])
            assert [entry.size_bytes for entry in entries] == list(map(len, blobs))
            found[name] = rows, [(*entry[:2], blob) for entry, blob in zip(entries, blobs, strict=True)]
    return found


def write_anything(engine, model, random):
    name, chance = random.choice(["shared", "a", "a", "b"]), random.random()
    if name not in model:
        assert engine.create_family(name)
        model[name] = {}, []
    family, (rows, log) = engine.families()[name], model[name]
    if chance < 0.06 and name != "shared":
        engine.drop_family(family)
        del model[name]
    elif chance < 0.6:
        values = [None, b"", random.randbytes(20), random.randbytes(3000)]
        written = [(random.choice(KEYS), random.choice(values)) for _ in range(5)]
        engine.write(family, written)
        model[name] = {key: value for key, value in (rows | dict(written)).items() if value is not None}, log
    elif chance < 0.85 or not log:
        label, blob = random.randbytes(3), random.randbytes(random.choice([0, 10, 5000]))
        position = engine.append(family, label, blob)
        assert all(position > each for each, *_ in log)
        log.append((position, label, blob))
    else:
        engine.remove_blobs(family, [log.pop(random.randrange(len(log)))[0]])


@pytest.mark.parametrize("seed", range(12))
def test_it_reads_its_own_writes_and_others_see_all_or_none(engine, other, path, seed):
    random, committed = Random(seed), contents(engine)
    for fails in (False, True, False, True):
        model, seen = deepcopy(committed), []

        def look(seen=seen):
            other.verify()
            seen.append(contents(other))

        with between_steps(look), suppress(InterruptedError), engine.long_transaction("t", shared="shared"):
            for _ in range(15):
                write_anything(engine, model, random)
                if random.random() < 0.3:
                    assert contents(engine) == model
            if fails:
                raise InterruptedError
        after = committed if fails else model
        unchanged = seen.count(committed)
        assert unchanged > 2
        assert seen == [committed] * unchanged + [after] * (len(seen) - unchanged)
        assert contents(other) == after
        assert leftovers(path) == []
        committed = after


def test_small_work_is_one_commit(engine):
    family, turns = engine.create_family("a"), []
    with (
        between_steps(lambda: turns.append(leftovers(engine.path))),
        engine.long_transaction("t", shared="shared"),
    ):
        engine.write(family, [("a", b"1")])
    assert turns == [[], []]


def test_a_nested_block_that_fails_undoes_the_whole(engine):
    family = engine.create_family("a")
    with (
        pytest.raises(PersistenceError, match="run it again"),
        engine.long_transaction("t", shared="shared"),
        suppress(InterruptedError),
        engine.transaction(),
    ):
        engine.write(family, [("a", bytes(5000))])
        raise InterruptedError
    assert engine.read(family, "a") is None


def test_a_write_through_another_object_in_its_thread_is_refused(engine, other):
    with engine.long_transaction("t", shared="shared"), pytest.raises(UsageError, match="wait for ever"):
        other.create_family("a")


@pytest.mark.parametrize("tables", [("t",), ("u", "t"), ("nested",), ()], ids=str)
@pytest.mark.parametrize("is_long", [False, True])
def test_a_writer_of_its_tables_waits_and_holds_up_no_other(engine, other, monkeypatch, tables, is_long):
    family, is_waiting, lock = engine.create_family("a"), threading.Event(), locks._lock

    def tell_of_waiting(file, kind, start, length, *, wait=False):
        if wait and start > 1:
            is_waiting.set()
        return lock(file, kind, start, length, wait=wait)

    def read_as_writer(*names):
        with other.long_transaction(*names, shared="shared") if is_long else other.transaction(*names):
            return other.read(family, "a")

    monkeypatch.setattr(locks, "_lock", tell_of_waiting)
    with ThreadPoolExecutor(2) as threads, engine.long_transaction("t", shared="shared"):
        with engine.transaction("nested"):
            engine.write(family, [("a", bytes(5000))])
        waiter = threads.submit(read_as_writer, *tables)
        assert is_waiting.wait(STUCK_S)
        assert threads.submit(read_as_writer, "u").result(STUCK_S) is None
    assert waiter.result() == bytes(5000)


def test_what_a_killed_writer_staged_is_left_to_a_writer_of_its_table(engine, path, tmp_path):
    family, unrelated = engine.create_family("a"), engine.create_family("b")
    engine.write(family, [("a", b"old")])
    with engine.long_transaction("t", shared="shared"):
        engine.write(family, [("a", b"new"), ("b", bytes(5000))])
        copy = as_a_kill_leaves_it(path, tmp_path / "killed")
    with closing(open_engine(copy)) as opened:
        with opened.transaction("u"):
            opened.write(unrelated, [("a", b"goes on")])
        assert leftovers(copy)
        with opened.transaction("t"):
            opened.write(family, [("c", b"next")])
        assert opened.read_many(family, ["a", "b", "c"]) == [b"old", None, b"next"]
    assert leftovers(copy) == []


def test_small_work_leaves_the_clearing_of_a_large_table_to_whoever_is_at_it(engine, other, path):
    family, unrelated, left = engine.create_family("a"), engine.create_family("b"), []
    engine.write(family, [(str(number), b"") for number in range(5000)])

    def write():
        with other.long_transaction("u", shared="shared"):
            other.write(unrelated, [("a", b"")])
        left.append(bool(leftovers(path)))

    turns = iter([lambda: None] * 2)  # The lock and the commit.
    with between_steps(lambda: next(turns, write)()), engine.long_transaction("t", shared="shared"):
        engine.drop_family(family)
    assert sum(left) > 5
    assert leftovers(path) == []


def test_a_read_of_a_staged_family_searches_and_never_scans(engine, other):
    family, keys = engine.create_family("a"), [f"{number:05}" for number in range(5000)]
    engine.write(family, [(key, bytes(1000 if key < "01" else 10)) for key in keys])

    def instructions():
        counted = []
        with other.snapshot(), other._transactions.connection() as connection:
            connection.set_progress_handler(lambda: bool(counted.append(1)), 100)
            assert all(other.read_many(family, [keys[7], keys[-7]]))
            assert other.read(family, keys[7]) and next(other.scan(family, keys[500]))
            connection.set_progress_handler(None)
        return 100 * len(counted)

    with engine.long_transaction("t", shared="shared"):
        engine.write(family, [(key, bytes(1001)) for key in keys[:2000]])
        instructions()  # The first also reads the schema.
        assert instructions() < 2000
        engine.write(family, [(f"{key}+{number}", b"new") for key in keys[::1000] for number in range(1500)])
        engine.write(family, [(key, None) for key in keys[3000:4500]] + [("last", bytes(5000))])
        for reverse in (False, True):
            pages = other.scan(family, reverse=reverse)
            assert [key for page in pages for key, _ in page] == sorted(keys, reverse=reverse)


@pytest.mark.parametrize("largest_bytes", [100, 800, 6000])
def test_a_removed_row_leaves_no_image_in_the_pages_that_it_moved_through(path, largest_bytes):
    """An erase counts on this. SQLite 3.40 fails it, even with `secure_delete`."""
    random = Random(0)
    with closing(open_engine(path)) as engine:
        family = engine.create_family("a")
        numbers = [random.randrange(8000) for _ in range(30_000)]
        sizes = [random.randint(14, largest_bytes) // 7 * (random.random() > 0.3) for _ in numbers]
        engine.write(
            family, ((str(n), b"<%d>" % n * size or None) for n, size in zip(numbers, sizes, strict=True))
        )
        engine.write(family, [(str(number), None) for number in range(0, 8000, 2)])
    assert {int(digit) for digit in re.findall(rb"><\d*(\d)><", path.read_bytes())} == {1, 3, 5, 7, 9}
