"""The online copy serves what the store holds, and comes back to it from any state."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from itertools import count
from types import SimpleNamespace

import polars as pl
import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import FeatureStore, Table
from colonnade.errors import PersistenceError, UsageError
from colonnade.features import connection
from colonnade.features.online import OnlineCopy, buckets, trust
from colonnade.features.online import delivery as deliveries
from colonnade.features.online.delivery import Delivery, OvertakenError
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.stored import MAX_MARKS, StoredTable, TableState, bucket_of
from colonnade.store.engines.url import ServerUrl
from colonnade.store.engines.valkey.nodes import Nodes
from colonnade.testing import FakeClock
from tests.locations import needs, new_keyspace_on
from tests.servers import Postgres, Valkey, wait_until
from tests.store.engines.accounts import Account, account, accounts, balances

pytestmark = pytest.mark.service


class Copy:
    """A keyspace on Valkey, seen and damaged from outside."""

    def __init__(self, server):
        self.server, self.url = server, new_keyspace_on(server)

    def places(self):
        pattern = f"{{{self.url.rpartition('=')[2]}:online:*"
        return [
            (port, key) for port in self.server.primaries() for key in self.server.call(port, "KEYS", pattern)
        ]

    def dump(self):
        return {place: self.server.call(place[0], "DUMP", place[1]) for place in self.places()}

    def roll_back(self, dump, chosen=lambda _key: True):
        """What a failover to a replica that was behind does to some of the keys."""
        for port, key in self.places():
            if chosen(key):
                earlier = dump.get((port, key))
                self.server.call(
                    port, *(("RESTORE", key, 0, earlier, "REPLACE") if earlier else ("DEL", key))
                )

    def users(self):
        fields = (self.server.call(port, "HKEYS", key) for port, key in self.places() if b"index" not in key)
        return sorted(int(field) for some in fields for field in some if not field.startswith(b"\xff"))


@pytest.fixture(scope="module")
def single():
    with needs(Valkey)(primaries=0) as server:
        yield server


@pytest.fixture(autouse=True)
def waits_s(monkeypatch):
    """What writers would have slept for."""
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=time.time, sleep=(waits := []).append))
    return waits


@pytest.fixture
def copy(valkey):
    return Copy(valkey)


@pytest.fixture
def opened(tmp_path, clock):
    with ExitStack() as stack:
        yield lambda online, name="store.db": stack.enter_context(
            FeatureStore(tmp_path / name, clock=clock, online=online)
        )


@pytest.fixture
def store(opened, copy):
    return opened(copy.url)


def settle():
    for thread in threading.enumerate():
        if thread.name == "colonnade-online":
            thread.join()


@contextmanager
def only_the_copy():
    settle()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnlineCopy, "_read_primary", lambda *_: pytest.fail("the store was read"))
        yield


@contextmanager
def dying_before_the_copy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnlineCopy, "catch_up", lambda *_, **__: None)
        yield


def read_and_replayed(store, users):
    reading = store.read(accounts, users)
    return [
        (user, answer.row and answer.row.balance, receipt)
        for user, answer, receipt in zip(users, *reading, strict=True)
    ]


def assert_receipts_replay(store, reads):
    labels = pl.DataFrame(
        reads, schema={"user": pl.Int64, "served": pl.Int64, "receipt": pl.String}, orient="row"
    )
    replayed = store.join(labels, accounts, receipts="receipt")
    assert replayed["balance"].to_list() == labels["served"].to_list()


def test_an_acknowledged_write_is_served_by_the_copy_to_everyone(store, opened, copy, clock):
    store.ingest(accounts, [account(user, 1, clock) for user in range(3)])
    reader = opened(copy.url)
    with only_the_copy():
        assert balances(reader, [0, 1, 2, 3]) == [1, 1, 1, None]
        store.put(accounts, account(3, 2, clock))
        store.update(accounts, 0, {"balance": 2})
        store.delete(accounts, 1)
        assert balances(reader, [0, 1, 2, 3]) == [2, None, 1, 2]
        clock.advance(days=30)
        assert balances(reader, [0, 1, 2, 3]) == [None] * 4


@pytest.mark.parametrize("through_the_copy", [True, False])
def test_an_erased_key_leaves_the_copy(store, opened, copy, clock, through_the_copy):
    store.ingest(accounts, [account(user, 1, clock) for user in range(3)])
    with nullcontext() if through_the_copy else dying_before_the_copy():
        store.erase(accounts, 1)
    clock.advance(1)
    assert balances(store, [0, 1]) == [1, None]
    settle()
    assert copy.users() == [0, 2]


def test_more_erasures_than_the_primary_lists_all_reach_the_copy(store, opened, copy, clock):
    store.ingest(accounts, [account(user, 1, clock) for user in range(20)])
    with dying_before_the_copy():
        for user in range(1, 20):
            store.erase(accounts, user)
    store.put(accounts, account(20, 1, clock))
    assert copy.users() == [0, 20]


def test_keys_that_retention_drops_leave_the_copy(single, opened, clock):
    copy = Copy(single)
    store, day = opened(copy.url), timedelta(days=1)
    brief = Table("accounts", Account, key="user", event_time="seen_at", ttl=day, retention=day)
    store.put(brief, account(1, 1, clock))
    clock.advance(days=3)
    store.put(brief, account(2, 1, clock))
    store.compact()
    assert copy.users() == [2]


def test_a_reader_alone_makes_up_for_a_writer_that_crashed_between_the_two(store, opened, clock):
    store.put(accounts, account(1, 1, clock))
    opened(None).put(accounts, account(1, 2, clock))
    clock.advance(1)
    assert balances(store, [1]) == [2]
    with only_the_copy():
        assert balances(store, [1]) == [2]


def test_a_flushed_copy_is_never_taken_for_missing_keys_and_fills_again(store, copy, clock):
    store.ingest(accounts, [account(user, user, clock) for user in range(50)])
    assert balances(store, [1]) == [1]
    copy.roll_back({})
    assert balances(store, range(50)) == list(range(50))
    with only_the_copy():
        assert balances(store, range(50)) == list(range(50))


def test_rows_of_a_long_delivery_are_served_as_they_land_with_exact_receipts(
    store, opened, copy, clock, monkeypatch
):
    users, reads = list(range(20)), []
    store.ingest(accounts, [account(user, 1, clock) for user in users])
    reader, add = opened(copy.url), Delivery.add

    def add_slowly(delivery, rows):
        for row in rows:
            add(delivery, [row])
            clock.advance(1)
            with only_the_copy():
                reads.extend(read_and_replayed(reader, users))

    monkeypatch.setattr(Delivery, "STEP_BYTES", 0)
    monkeypatch.setattr(Delivery, "add", add_slowly)
    store.ingest(accounts, [account(user, 2, clock) for user in users])
    assert {balance for _, balance, _ in reads} == {1, 2}
    assert_receipts_replay(store, reads)


def test_while_one_process_repairs_the_others_read_the_primary_and_leave_it_to_it(
    store, opened, copy, clock, monkeypatch
):
    store.put(accounts, account(1, 1, clock))
    opened(None).put_many(accounts, [account(user, 2, clock) for user in range(deliveries.LONG_REPAIR_ROWS)])
    reader, add, seen = opened(copy.url), Delivery.add, []

    def read_then_add(delivery, rows):
        if not rows:
            return
        monkeypatch.setattr(Delivery, "add", lambda *_: seen.append("a second repair"))
        seen.extend(balances(reader, [1]))
        settle()
        add(delivery, rows)

    monkeypatch.setattr(Delivery, "add", read_then_add)
    store.verify()
    assert seen == [2]


@pytest.mark.parametrize("mishap", ["a step is lost", "a newer write overtakes", "an erase overtakes"])
def test_a_delivery_that_is_disturbed_starts_again(store, opened, copy, clock, monkeypatch, mishap):
    store.put(accounts, account(1, 1, clock))
    before, other, add = copy.dump(), opened(copy.url), Delivery.add

    def disturbed(delivery, rows):
        monkeypatch.setattr(Delivery, "add", add)
        add(delivery, rows := list(rows))
        if mishap == "a step is lost":
            copy.roll_back(before)
            return
        with ThreadPoolExecutor(1) as thread:
            write = partial(other.put, accounts, account(1, 3, clock))
            # An erase also rewrites the file, and that would wait for this delivery's snapshot.
            monkeypatch.setattr(other.engine, "reclaim", lambda *_, **__: True)
            thread.submit(write if "newer" in mishap else partial(other.erase, accounts, 1)).result()
        add(delivery, rows)

    monkeypatch.setattr(Delivery, "STEP_BYTES", 0)
    monkeypatch.setattr(Delivery, "add", disturbed)
    store.put(accounts, account(1, 2, clock))
    with only_the_copy():
        assert balances(store, [1]) == [2 if "lost" in mishap else 3 if "newer" in mishap else None]


def test_a_slow_delivery_cannot_bring_back_a_key_that_is_being_erased(store, opened, copy, clock):
    opened(None).put(accounts, account(1, 1, clock))
    stored = Catalog(store.engine).stored("accounts")
    table, empty = buckets.Buckets(copy.url.rpartition("=")[2], stored), buckets.Index()
    with closing(Nodes(ServerUrl.parse(copy.url))) as nodes:
        states = TableState(commit=1, marks=b"1" * 8), TableState(commit=2, marks=b"2" * 8 + b"1" * 8)
        slow, erasing = (Delivery(nodes, table, state, empty, {}) for state in states)
        slow.add([("1", b"row")])
        erasing.begin([bucket_of("1")])
        with pytest.raises(OvertakenError):
            slow.finish()
    assert copy.users() == []


@pytest.mark.parametrize("change", ["put", "erase"])
def test_a_write_mends_its_bucket_before_it_builds_on_it(store, copy, clock, change):
    neighbour = next(user for user in count(2) if bucket_of(str(user)) == bucket_of("1"))
    store.put(accounts, account(1, 1, clock))
    before = copy.dump()
    _write(store, change, 1, account(1, 2, clock))
    copy.roll_back(before, lambda key: b"index" not in key)
    store.put(accounts, account(neighbour, 3, clock))
    with only_the_copy():
        assert balances(store, [1, neighbour]) == [2 if change == "put" else None, 3]


def test_an_index_that_falls_back_during_a_write_does_not_forget_a_bucket(
    store, opened, copy, clock, monkeypatch
):
    store.put(accounts, account(1, 1, clock))
    before, add = copy.dump(), Delivery.add
    store.put(accounts, account(1, 2, clock))

    def fail_over_then_add(delivery, rows):
        monkeypatch.setattr(Delivery, "add", add)
        copy.roll_back(before)
        add(delivery, rows)

    monkeypatch.setattr(Delivery, "add", fail_over_then_add)
    store.put(accounts, account(2, 3, clock))
    with only_the_copy():
        assert balances(opened(copy.url), [1, 2]) == [2, 3]


users = st.sampled_from([1, 2, 3])
steps = st.one_of(
    st.tuples(st.sampled_from(["put", "delete", "erase", "ingest"]), users, st.booleans()),
    st.tuples(st.just("fail over"), st.integers(0, 9), st.integers(0, 255)),
)


def test_after_any_losses_receipts_are_exact_and_a_second_later_so_are_reads(single, tmp_path, full):
    @settings(max_examples=500 if full else 30)
    @given(st.lists(st.tuples(steps, st.booleans()), min_size=4, max_size=10))
    def check(story):
        copy, clock, path = Copy(single), FakeClock(), tmp_path / f"{next(serial)}.db"
        with (
            FeatureStore(path, clock=clock, online=copy.url) as store,
            FeatureStore(path, clock=clock) as primary,
        ):
            store.put(accounts, account(1, 0, clock))
            dumps, reads = [{}], []
            for balance, ((action, which, how), wait) in enumerate(story, 1):
                dumps.append(copy.dump())
                if action == "fail over":
                    copy.roll_back(dumps[which % len(dumps)], lambda key, how=how: how >> _shard(key) & 1)
                else:
                    with nullcontext() if how else dying_before_the_copy():
                        _write(store, action, which, account(which, balance, clock))
                clock.advance(1 if wait else 0.001)
                seen = read_and_replayed(store, [1, 2, 3])
                settle()
                if wait:
                    assert [balance for _, balance, _ in seen] == balances(primary, [1, 2, 3])
                erased = {which for (action, which, _), _ in story if action == "erase"}
                reads += [read for read in seen if read[0] not in erased]
            assert_receipts_replay(primary, reads)
            store.verify()
        single.call(single.ports[0], "FLUSHALL")

    serial = count()
    check()


def _shard(key):
    return sum(key.rpartition(b":")[2]) % 8


def _write(store, action, user, row):
    if action == "put":
        store.put(accounts, row)
    elif action == "ingest":
        store.ingest(accounts, [row, row | {"user": user % 3 + 1}])
    else:
        getattr(store, action)(accounts, user)


def test_two_stores_that_share_a_copy_by_mistake_each_read_their_own_rows(store, opened, copy, clock):
    other = opened(copy.url, "other.db")
    store.put(accounts, account(1, 1, clock))
    other.put(accounts, account(1, 2, clock))
    with only_the_copy():
        assert (balances(store, [1]), balances(other, [1])) == ([1], [2])


@pytest.mark.parametrize("index_is_lost_too", [False, True])
@pytest.mark.parametrize("new_commits", [0, 1, 2, 3])
def test_a_restored_store_never_reads_the_writes_that_it_lost(
    single, opened, clock, tmp_path, new_commits, index_is_lost_too
):
    copy = Copy(single)
    store = opened(copy.url)
    store.put(accounts, account(1, 1, clock))
    store.backup(tmp_path / "restored.db")
    before = copy.dump()
    store.put(accounts, account(1, 2, clock))
    store.put(accounts, account(2, 2, clock))
    if index_is_lost_too:
        copy.roll_back(before, lambda key: b"index" in key)
    for _ in range(new_commits):
        opened(copy.url, "restored.db").put(accounts, account(3, 3, clock))
    reader, expected = opened(copy.url, "restored.db"), [1, None, 3 if new_commits else None]
    assert balances(reader, [1, 2, 3]) == expected
    with only_the_copy():
        assert balances(reader, [1, 2, 3]) == expected
    assert 2 not in copy.users()


def test_a_write_is_never_built_on_a_bucket_that_holds_a_lost_row(single, opened, clock, tmp_path):
    copy = Copy(single)
    store, neighbour = opened(copy.url), next(n for n in count(2) if bucket_of(str(n)) == bucket_of("1"))
    store.put(accounts, account(1, 1, clock))
    store.backup(tmp_path / "restored.db")
    before = copy.dump()
    store.put(accounts, account(1, 2, clock))
    copy.roll_back(before, lambda key: b"index" in key)
    restored = opened(copy.url, "restored.db")
    for user in 0, neighbour:
        restored.put(accounts, account(user, 3, clock))
    with only_the_copy():
        assert balances(restored, [1, neighbour]) == [1, 3]


def test_two_forks_of_a_store_on_one_copy_each_read_their_own_rows(single, tmp_path, full):
    @settings(max_examples=300 if full else 12)
    @given(st.lists(st.tuples(st.integers(0, 1), users, st.booleans()), min_size=3, max_size=6))
    def check(story):
        url, clock, paths = Copy(single).url, FakeClock(), [tmp_path / f"{next(serial)}.db" for _ in "ab"]
        with FeatureStore(paths[0], clock=clock, online=url) as first:
            first.put_many(accounts, [account(user, 0, clock) for user in (1, 2, 3)])
        shutil.copy(*paths)
        with ExitStack() as stack:
            forks = [stack.enter_context(FeatureStore(path, clock=clock, online=url)) for path in paths]
            written = [dict.fromkeys([1, 2, 3], 0) for _ in forks]
            for balance, (which, user, wait) in enumerate(story, 1):
                forks[which].put(accounts, account(user, balance, clock))
                written[which][user] = balance
                clock.advance(1 if wait else 0.001)
                for fork, expected in zip(forks, written, strict=True):
                    assert balances(fork, [1, 2, 3]) == list(expected.values())
                    settle()

    serial = count()
    check()


def test_a_copy_that_is_further_behind_than_the_marks_go_is_filled_anew(store, opened, clock):
    store.put(accounts, account(1, 1, clock))
    other = opened(None)
    for balance in range(MAX_MARKS + 1):
        other.put(accounts, account(2, balance, clock))
    store.put(accounts, account(3, 3, clock))
    with only_the_copy():
        assert balances(store, [1, 2, 3]) == [1, MAX_MARKS, 3]


def test_a_reader_on_a_lagging_standby_never_goes_back(single, clock, caplog):
    copy = Copy(single)
    with needs(Postgres)() as primary, FeatureStore(primary.url, clock=clock, online=copy.url) as writer:
        writer.put(accounts, account(1, 1, clock))
        with (
            primary.standby() as standby,
            psycopg.connect(standby.url, autocommit=True) as sql,
            FeatureStore(standby.url, clock=clock, online=copy.url) as reader,
        ):
            assert balances(reader, [1]) == [1]
            sql.execute("SELECT pg_wal_replay_pause()")
            state = "SELECT pg_get_wal_replay_pause_state()"
            wait_until(lambda: sql.execute(state).fetchone() == ("paused",), "the standby stops")
            writer.put(accounts, account(1, 2, clock))
            for _ in range(3):
                assert balances(reader, [1]) == [2]
                clock.advance(1)
            with pytest.raises(UsageError, match="from the primary"):
                reader.rebuild_online()

            copy.roll_back({})
            with pytest.raises(PersistenceError, match="standby is at commit 1, behind commit 2"):
                balances(reader, [1])
            settle()
            assert copy.users() == [] and "rebuild" not in caplog.text
            sql.execute("SELECT pg_wal_replay_resume()")
            with FeatureStore(standby.url, clock=clock) as direct:
                wait_until(lambda: balances(direct, [1]) == [2], "the standby catches up")
            assert balances(reader, [1]) == [2]


def test_a_write_that_misses_the_copy_is_acknowledged_only_once_readers_see_it(
    store, opened, copy, clock, waits_s, caplog
):
    store.put(accounts, account(1, 1, clock))
    assert balances(store, [1]) == [1] and not waits_s
    other = opened(None)
    for balance in 2, 3:
        other.put(accounts, account(1, balance, clock))
        clock.advance(waits_s.pop())
        assert balances(store, [1]) == [balance]
        settle()
    assert caplog.text.count("COLONNADE_ONLINE") == 1 and copy.server.password not in caplog.text


@pytest.mark.parametrize("filled_by", ["a writer", "a reader"])
@pytest.mark.parametrize("with_another_copy", [False, True])
def test_an_erase_that_cannot_reach_the_copy_is_refused(single, opened, clock, filled_by, with_another_copy):
    copy = Copy(single)
    opened(copy.url if filled_by == "a writer" else None).put(accounts, account(1, 1, clock))
    assert balances(opened(copy.url), [1]) == [1]
    settle()
    other = opened(Copy(single).url if with_another_copy else None)
    with pytest.raises(UsageError, match=f"nothing was erased.*{single.ports[0]}") as refusal:
        other.erase(accounts, 1)
    assert balances(opened(None), [1]) == copy.users() == [1]
    stored = [row for family in other.engine.families().values() for row in other.engine.scan(family)]
    assert single.password not in f"{refusal.value} {stored}"


def test_a_copy_is_known_under_another_spelling_of_its_address(single, opened, clock, waits_s):
    copy = Copy(single)
    opened(copy.url).put(accounts, account(1, 1, clock))
    erased = opened(copy.url.replace("valkey://", "redis://")).erase(accounts, 1)
    assert copy.users() == waits_s == []
    assert "BGREWRITEAOF" in str(erased)


@pytest.mark.parametrize(("option", "left"), [("--drop", []), ("--forget", [1])])
def test_a_copy_that_is_given_up_holds_nothing_back(single, opened, clock, cli, waits_s, option, left):
    copy = Copy(single)
    opened(copy.url).put(accounts, account(1, 1, clock))
    named = copy.url if option == "--drop" else ServerUrl.parse(copy.url).address
    assert cli("copy", "store.db", named, option).exit_code == 0
    assert opened(None).erase(accounts, 1).remains == ()
    assert (copy.users(), waits_s) == (left, [])


def test_rows_in_the_first_layout_do_not_outlive_an_erase(single, opened, clock):
    copy, plain = Copy(single), opened(None)
    plain.put(accounts, account(1, 1, clock))
    table = f"{copy.url.rpartition('=')[2]}:online:accounts:1:{Catalog(plain.engine).stored('accounts').id}"
    single.call(single.ports[0], "HSET", f"{{{table}:{bucket_of('1')}}}", "1", b"12345678 a row")
    opened(copy.url).erase(accounts, 1)
    assert copy.users() == []


def test_verify_finds_a_changed_row_and_the_command_rebuilds_it(store, copy, clock, cli):
    store.put(accounts, account(1, 1, clock))
    [(port, key)] = [place for place in copy.places() if b"index" not in place[1]]
    copy.server.call(port, "HSET", key, "1", b"12345678 not the row")
    with pytest.raises(PersistenceError, match="differs from the store at key '1'"):
        store.verify()
    printed = cli("copy", "store.db", copy.url).output
    assert "accounts: 1 keys" in printed and copy.server.password not in printed
    assert json.loads(cli("copy", "store.db", copy.url, "--json").output) == {"keys": {"accounts": 1}}
    with only_the_copy():
        assert balances(store, [1]) == [1]


def test_only_valkey_can_be_the_copy(opened, clock):
    with pytest.raises(UsageError, match="not a valkey://"):
        opened("online.db").put(accounts, account(1, 1, clock))


def test_while_valkey_is_down_reads_go_on_and_a_write_says_where_it_is(opened, clock, caplog, monkeypatch):
    monkeypatch.setattr(trust, "Nodes", partial(Nodes, patience_s=0))
    with needs(Valkey)(primaries=0) as server:
        store = opened(server.url)
        store.put(accounts, account(1, 1, clock))
        server.kill(server.ports[0])
        for _ in range(3):
            assert balances(store, [1]) == [1]
            settle()
            clock.advance(1)
        assert caplog.text.count("not its online copy") == 1 and server.password not in caplog.text
        with pytest.raises(PersistenceError, match="safe in the store"):
            store.put(accounts, account(1, 2, clock))
        server.start(server.ports[0])
        assert balances(store, [1]) == [2]
        with only_the_copy():
            assert balances(store, [1]) == [2]


def test_while_postgresql_is_down_the_copy_still_serves(copy, clock):
    with needs(Postgres)() as server, FeatureStore(server.url, clock=clock, online=copy.url) as store:
        store.put(accounts, account(1, 1, clock))
        assert balances(store, [1]) == [1]
        server.crash()
        clock.advance(5)
        assert balances(store, [1]) == [1]


def test_a_store_whose_answers_all_come_late_still_keeps_an_erased_key_from_being_served(
    postgres, copy, clock, monkeypatch
):
    def answers_come():
        asking = [each for each in threading.enumerate() if each.name == "colonnade-check"]
        for _ in asking:
            is_slow.release()
        for thread in asking:
            thread.join()

    def state(stored):
        assert threading.current_thread().name != "colonnade-check" or is_slow.acquire(timeout=60)
        return own_state(stored)

    location, is_slow, own_state = new_keyspace_on(postgres), threading.Semaphore(0), StoredTable.state
    tables = accounts, Table("ledger", Account, key="user", event_time="seen_at")
    with ExitStack() as stack:
        writer, reader = (
            stack.enter_context(FeatureStore(location, clock=clock, online=copy.url)) for _ in "ab"
        )
        for table in tables:
            writer.put(table, account(1, 1, clock))
            assert reader.get(table, 1)
        settle()
        with dying_before_the_copy():
            writer.erase(tables[1], 1)
        monkeypatch.setattr(trust, "PRIMARY_TIMEOUT_S", 0)
        monkeypatch.setattr(StoredTable, "state", state)
        for _ in range(2):
            clock.advance(1)
            served = [bool(reader.get(table, 1)) for table in tables]
            answers_come()
        assert served == [True, False]


def test_an_erase_that_misses_the_copy_asks_to_be_repeated(store, copy, clock, monkeypatch):
    def away(*_):
        raise PersistenceError("the store went away")

    store.put(accounts, account(1, 1, clock))
    with (
        monkeypatch.context() as patch,
        pytest.raises(PersistenceError, match="repeat the erase: the store went"),
    ):
        patch.setattr(deliveries.CatchUp, "run", away)
        store.erase(accounts, 1)
    assert copy.users() == [1]
    store.erase(accounts, 1)
    assert copy.users() == []


def test_a_frozen_server_does_not_hang_a_read(single, opened, clock, monkeypatch):
    monkeypatch.setattr(trust, "READ_TIMEOUT_S", 0.05)
    store = opened(Copy(single).url)
    store.put(accounts, account(1, 1, clock))
    with single.frozen(single.ports[0]):
        assert balances(store, [1]) == [1]


def test_killing_a_primary_under_load_fails_no_call_and_loses_no_write(postgres, full):
    acknowledged, reads, stop, url = {}, [], threading.Event(), new_keyspace_on(postgres)

    def write(users):
        with FeatureStore(url, online=cluster.url) as own:
            for balance in count(1):
                if stop.is_set():
                    return
                user = users[balance % len(users)]
                own.put(accounts, account(user, balance, FakeClock(own.clock())))
                acknowledged[user] = balance
                reads.extend(read_and_replayed(store, [user, 39 - user]))

    with (
        needs(Valkey)(node_timeout_ms=1000) as cluster,
        FeatureStore(url, online=cluster.url) as store,
        ThreadPoolExecutor() as pool,
    ):
        store.put(accounts, account(0, 0, FakeClock(store.clock() - 60)))
        writers = [pool.submit(write, range(first, 40, 2)) for first in (0, 1)]

        def wait_for_writes():
            enough = len(reads) + 200
            wait_until(lambda: len(reads) > enough or any(each.done() for each in writers), "writes land")

        try:
            for _ in range(6 if full else 1):
                wait_for_writes()
                cluster.kill(victim := cluster.primaries()[0])
                wait_for_writes()
                cluster.start(victim)
                cluster.wait_for_replicas()
        finally:
            stop.set()
        for writer in writers:
            writer.result()
        store.verify()
        with only_the_copy():
            assert balances(store, list(acknowledged)) == list(acknowledged.values())
        assert_receipts_replay(store, reads)
