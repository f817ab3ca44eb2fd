"""What PostgreSQL adds to the interface: transactions, one clock, and a server that can go away."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import psycopg
import pytest

from colonnade import FeatureStore
from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import Commit, open_engine
from colonnade.store.engines.postgres.clock import ServerClock
from colonnade.store.errors import ColumnFamilyNotFoundError
from tests.locations import needs, new_keyspace_on
from tests.servers import Postgres, wait_until
from tests.store.engines.accounts import account, accounts

pytestmark = pytest.mark.service


@pytest.fixture
def location(postgres):
    return new_keyspace_on(postgres)


@pytest.fixture
def other(location):
    with closing(open_engine(location)) as opened:
        yield opened


@pytest.fixture
def sql(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        yield connection.execute


def elsewhere(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def test_the_test_server_would_sort_text_in_another_order(sql):
    assert sql("SELECT 'a' < 'B'").fetchone() == (True,)


def test_a_failed_transaction_leaves_nothing(engine, family):
    with pytest.raises(ZeroDivisionError), engine.transaction():
        engine.write(family, [("a", b"1")])
        engine.append(family, b"label", b"blob")
        engine.stamp(1.0)
        raise ZeroDivisionError
    assert (engine.read(family, "a"), engine.entries(family), engine.last_commit()) == (None, [], None)


def test_a_failed_inner_block_takes_only_its_own_writes_and_stamp(engine, family):
    with engine.transaction():
        engine.write(family, [("outer", b"1")])
        with suppress(ZeroDivisionError), engine.transaction():
            engine.write(family, [("inner", b"1")])
            engine.stamp(9.0)
            raise ZeroDivisionError
        assert engine.stamp(5.0) == engine.stamp(6.0) == Commit(1, 5.0)
    assert engine.read_across([(family, "inner"), (family, "outer")]) == [None, b"1"]


def test_a_swallowed_database_error_cannot_pass_for_a_commit(engine, family):
    with pytest.raises(PersistenceError, match="nothing was written"), engine.transaction():
        engine.write(family, [("a", b"1")])
        with suppress(PersistenceError):
            engine.entries(family, after=2**70)
    assert engine.read(family, "a") is None


def test_a_snapshot_is_taken_as_it_opens_and_never_waits(engine, other, family):
    with engine.snapshot():
        other.write(family, [("a", b"1")])
        assert engine.read(family, "a") is None
    with other.transaction():
        other.write(family, [("a", b"2")])
        assert engine.read(family, "a") == b"1"


def test_commit_numbers_and_times_follow_commit_order(location, engine, family):
    def write(_):
        with closing(open_engine(location)) as own:
            for _ in range(20):
                with own.transaction():
                    own.append(family, b"%d %r" % own.stamp(None), b"")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    numbers, times = zip(*(map(float, entry.label.split()) for entry in engine.entries(family)), strict=True)
    assert list(numbers) == list(range(1, 81))
    assert list(times) == sorted(times)


def test_times_come_from_the_server_whatever_this_machine_says(location, sql, monkeypatch):
    def server_s():
        return sql("SELECT extract(epoch FROM clock_timestamp())::float8").fetchone()[0]

    monkeypatch.setattr(time, "time", lambda: 5.0)
    before_s = server_s()
    with closing(open_engine(location)) as engine, engine.transaction():
        commit = engine.stamp(None)
        assert before_s <= commit.time_s <= server_s()
        assert engine.now_s() >= commit.time_s


def test_the_clock_is_set_again_each_minute_and_outlives_the_server(clock):
    ahead_s = [100]

    def ask():
        if not ahead_s:
            raise PersistenceError("away")
        return clock() + ahead_s[0]

    now_s, shown = ServerClock(ask, steady=clock), []
    for ahead_s[:], wait_s in ([200], 59), ([200], 2), ([], 61):
        clock.advance(wait_s)
        now_s()
        if now_s.setting:
            now_s.setting.join()
        shown.append(now_s() - clock())
    assert shown == [100, 200, 200]


def test_a_log_keeps_restored_positions_and_appends_past_them(engine, family):
    engine.restore_blobs(family, [(7, b"a", b"one"), (3, b"b", b"three")])
    last = engine.append(family, b"c", b"")
    assert engine.entries(family, after=3) == [(7, b"a", 3), (last, b"c", 0)]
    assert engine.read_blobs(family, [7, 3]) == [b"one", b"three"]
    engine.remove_blobs(family, [7])
    with pytest.raises(PersistenceError, match="missing"):
        engine.read_blobs(family, [7, 3])
    engine.drop_family(family)
    for use in lambda: engine.append(family, b"", b""), lambda: engine.read_across([(family, "a")]):
        with pytest.raises(ColumnFamilyNotFoundError):
            use()


def test_what_would_deadlock_or_mislead_is_refused(engine, other, family, tmp_path):
    with engine.transaction():
        for misuse in engine.reclaim, engine.close, lambda: engine.backup(tmp_path / "b.db"):
            with pytest.raises(UsageError, match="inside a transaction"):
                misuse()
        with pytest.raises(UsageError, match="would wait for ever"):
            other.write(family, [("a", b"1")])
    with engine.snapshot():
        for misuse in lambda: engine.write(family, [("a", b"1")]), lambda: engine.stamp(None):
            with pytest.raises(UsageError, match="transaction"):
                misuse()


def test_a_writer_that_cannot_get_its_turn_is_told_so(location, engine, family):
    with closing(open_engine(f"{location}&options=-c%20lock_timeout%3D1ms")) as hasty, engine.transaction():
        with pytest.raises(PersistenceError, match="another writer held the store"):
            elsewhere(lambda: hasty.write(family, [("a", b"1")]))
        assert hasty.read(family, "a") is None


def test_a_schema_with_other_tables_is_left_alone(postgres, sql):
    sql("CREATE SCHEMA shop; CREATE TABLE shop.orders ()")
    with pytest.raises(PersistenceError, match="not a Colonnade store"):
        open_engine(f"{postgres.url}?keyspace=shop")


def test_a_newer_format_is_refused(location, engine, sql):
    sql(f"UPDATE {location.rpartition('=')[2]}.colonnade_state SET format = 3")
    with pytest.raises(PersistenceError, match=r"format 3.*upgrade"):
        open_engine(location)


def test_a_role_needs_only_its_schema_to_write_and_select_to_read(postgres, sql):
    sql(
        "CREATE ROLE writer LOGIN PASSWORD 'w@/%'; CREATE SCHEMA owned AUTHORIZATION writer;"
        " CREATE ROLE reader LOGIN PASSWORD 'r' IN ROLE pg_read_all_data"
    )
    address = f"{postgres.url.partition('@')[2]}?keyspace=owned"
    with closing(open_engine(f"postgresql://writer:w%40%2F%25@{address}")) as writer:
        writer.write(family := writer.create_family("rows"), [("a", b"1")])
    with closing(open_engine(f"postgres://reader:r@{address}")) as reader:
        assert reader.read(family, "a") == b"1"
        for rows in 1, 1000:
            with pytest.raises(PersistenceError, match="permission denied"):
                reader.write(family, [(str(n), b"") for n in range(rows)])


def test_an_erase_by_a_role_that_may_not_vacuum_says_what_remains(postgres, location, sql, clock, tmp_path):
    sql("CREATE ROLE clerk LOGIN PASSWORD 'c' IN ROLE pg_read_all_data, pg_write_all_data")
    with (
        FeatureStore(location, clock=clock) as owner,
        FeatureStore(f"postgresql://clerk:c@{location.partition('@')[2]}", clock=clock) as clerk,
    ):
        owner.put_many(accounts, [account(user, 1, clock) for user in (1, 2)])
        with pytest.raises(PersistenceError, match=r"bytes remain.*may not VACUUM"):
            clerk.erase(accounts, 1)
        assert owner.get(accounts, 1) is None
        clerk.backup(tmp_path / "backup.db")
        sql("GRANT pg_maintain TO clerk")
        assert "VACUUM FULL" in str(clerk.erase(accounts, 2))


def test_a_crash_under_load_loses_nothing_acknowledged_and_tears_nothing(full):
    acknowledged, errors, stop, serial = [], [], threading.Event(), count()

    def write():
        while not stop.is_set():
            key = str(next(serial))
            try:
                with engine.transaction():
                    engine.write(family, [(key, b"row")])
                    engine.append(family, key.encode(), b"")
                acknowledged.append(key)
            except PersistenceError as error:
                errors.append(str(error))

    with (
        needs(Postgres)() as server,
        closing(open_engine(server.url)) as engine,
        ThreadPoolExecutor() as pool,
    ):
        family = engine.create_family("rows")
        writers = [pool.submit(write) for _ in range(3)]
        try:
            for _ in range(20 if full else 2):
                wait_until(lambda seen=len(acknowledged): len(acknowledged) > seen + 50, "writes land")  # noqa: B008
                server.crash()
                server.start()
        finally:
            stop.set()
        for writer in writers:
            writer.result()
        stored = {key for page in engine.scan(family) for key, _ in page}
        assert stored >= set(acknowledged)
        assert stored == {entry.label.decode() for entry in engine.entries(family)}
        assert errors and not any(server.password in error for error in errors)

        server.crash()
        server.start()
        assert engine.read(family, acknowledged[0]) == b"row"
