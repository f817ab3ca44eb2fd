"""The parts of the file engine that a feature store uses and a keyspace does not."""

import os
from contextlib import closing
from itertools import product

import apsw
import pytest

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import Commit, LogEntry, open_engine
from colonnade.store.engines.sqlite import file


@pytest.fixture(params=["memory", "file"])
def engine(request, path):
    with closing(open_engine(path if request.param == "file" else None)) as engine:
        yield engine


@pytest.fixture
def family(engine):
    return engine.create_family("rows")


def test_a_row_can_grow_shrink_and_go_at_any_size(engine, family):
    for size in (0, 5000, 10, *range(980, 992), 100_000, None):
        value = None if size is None else os.urandom(size)
        engine.write(family, [("a", b"overwritten"), ("a", value), ("b", b"short")])
        assert engine.read(family, "a") == value
        assert engine.read_many(family, ["b", "a", "c", "a"]) == [b"short", value, None, value]
        assert engine.read_across([(family, "a"), (family, "b")]) == [value, b"short"]
        engine.verify()
    assert engine.read_across([]) == engine.read_many(family, []) == []


def test_one_write_keeps_the_last_of_a_keys_values_whatever_their_sizes(engine, family):
    for number, values in enumerate(product([None, b"short", bytes(5000)], repeat=3)):
        engine.write(family, [(str(number), value) for value in values])
        assert engine.read(family, str(number)) == values[-1]
    engine.verify()


def test_a_write_holds_only_a_few_long_rows_at_a_time(engine, family):
    def rows():
        for number in range(3):
            yield str(number), bytes(5000)
            assert engine.read(family, str(number)) is not None

    engine.write(family, rows())


def test_a_write_that_fails_halfway_leaves_none_of_its_rows(engine, family):
    def rows():
        yield from ((str(number), b"new") for number in range(1000))
        raise InterruptedError

    with engine.transaction(), pytest.raises(InterruptedError):
        engine.write(family, rows())
    assert list(engine.scan(family)) == []


def test_a_page_of_a_scan_is_bounded_in_bytes(engine, family):
    engine.write(family, [(key, bytes(3 * 2**20)) for key in "abcde"])
    assert ["".join(key for key, _ in page) for page in engine.scan(family)] == ["ab", "cd", "e"]


def test_commits_never_go_backwards_and_a_rollback_spends_none(engine):
    assert engine.last_commit() is None
    with engine.transaction():
        assert engine.stamp(10) == engine.stamp(20) == Commit(1, 10)
    with engine.transaction():
        with pytest.raises(InterruptedError), engine.transaction():
            engine.stamp(30)
            raise InterruptedError
        assert engine.stamp(5) == Commit(2, 10)
    before_s = engine.now_s()
    with engine.transaction():
        assert engine.stamp(None).time_s >= before_s
    with pytest.raises(UsageError, match="inside transaction"):
        engine.stamp(1)


def test_log_positions_only_grow(engine, family):
    engine.restore_blobs(family, [(7, b"old", b"1")])
    assert engine.append(family, b"new", b"22") == 8
    assert engine.entries(family, after=7) == [LogEntry(8, b"new", 2)]
    assert engine.read_blobs(family, [8, 7]) == [b"22", b"1"]
    engine.remove_blobs(family, [7, 8])
    engine.reclaim()
    assert engine.append(family, b"", b"") == 9
    with pytest.raises(PersistenceError, match="missing"):
        engine.read_blobs(family, [8])


def test_a_backup_is_a_whole_store_and_never_overwrites(engine, family, tmp_path):
    rows = [(f"{number:05}", os.urandom(500)) for number in range(10_000)]
    engine.write(family, rows)
    target = str(tmp_path / "backup.db")
    engine.backup(target)
    with closing(open_engine(target, create=False)) as copy:
        copy.verify()
        assert [row for page in copy.scan(family) for row in page] == rows
    with pytest.raises(UsageError, match="never overwrites"):
        engine.backup(target)
    with engine.transaction(), pytest.raises(UsageError, match="inside a transaction"):
        engine.backup(str(tmp_path / "other.db"))


def test_a_write_that_finds_no_room_says_that_the_disk_is_full(engine, family):
    engine.write(family, [("a", b"old")])
    engine._query("PRAGMA max_page_count = 1")
    with pytest.raises(PersistenceError, match="the disk is full"):
        engine.write(family, [("a", b"new"), ("b", bytes(100_000))])
    assert engine.read(family, "a") == b"old"


def test_reclaiming_says_so_if_a_reader_keeps_removed_rows_on_disk(path, monkeypatch):
    monkeypatch.setattr(file, "BUSY_TIMEOUT_S", 0)
    with closing(open_engine(path)) as engine, closing(open_engine(path)) as reader:
        with reader.snapshot(), pytest.raises(PersistenceError, match="a long read"):
            engine.reclaim()
        engine.reclaim()


def test_a_lock_held_by_another_program_is_named(path, monkeypatch):
    monkeypatch.setattr(file, "BUSY_TIMEOUT_S", 0)
    with closing(open_engine(path)) as engine, closing(apsw.Connection(str(path))) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(PersistenceError, match="another program has held"):
            engine.create_family("rows")


def test_the_programs_other_databases_keep_their_own_file_system(engine, tmp_path):
    with closing(apsw.Connection(str(tmp_path / "theirs.db"))) as theirs:
        assert theirs.open_vfs != "cksmvfs"
