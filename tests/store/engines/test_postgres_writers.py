"""Many writers on one PostgreSQL: who waits for whom, in how many round trips, and in what order."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest

from colonnade import Aggregate, Count, FeatureStore, Table
from colonnade.errors import PersistenceError
from colonnade.features.serving_log import Exchange, ExchangeBatch
from colonnade.features.storage.stored import StoredTable
from colonnade.store.engines import open_engine
from colonnade.store.errors import ColumnFamilyNotFoundError
from tests.locations import new_keyspace_on
from tests.relay import Relay
from tests.store.engines.accounts import Account, account, accounts, balances

pytestmark = pytest.mark.service

others = Table("others", Account, key="user", event_time="seen_at")


@pytest.fixture
def location(postgres):
    return new_keyspace_on(postgres)


@pytest.fixture
def store(location, clock):
    with FeatureStore(location, clock=clock) as opened:
        yield opened


@pytest.fixture
def hasty(location, clock):
    """Another writer, to which any wait for a lock is an error."""
    with FeatureStore(f"{location}&options=-c%20lock_timeout%3D200ms", clock=clock) as opened:
        yield opened


@contextmanager
def paused(monkeypatch, owner, name, work):
    """Do some work in a thread, and hold it at its first call of a method for the length of the block."""
    method, reached, go_on = getattr(owner, name), threading.Event(), threading.Event()

    def held(*arguments, **options):
        if not reached.is_set():
            reached.set()
            go_on.wait()
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, held)
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        working.add_done_callback(lambda _: reached.set())
        try:
            reached.wait()
            assert not working.done(), working.result()
            yield
        finally:
            go_on.set()
        working.result()


def log_a_read(store, clock, user=1):
    read = Exchange(clock(), "read", "accounts", {"accounts": [str(user)]}, [], b"{}", b"{}", {})
    return store.served.append(ExchangeBatch([read]), max_bytes=2**30)


BIG_WORK = {
    "ingest": (
        lambda store, clock: store.ingest(accounts, [account(user, 2, clock) for user in range(300)]),
        "stamp",
    ),
    "compact": (lambda store, clock: store.compact(accounts), "save"),
    "build": (
        lambda store, clock: store.get(Aggregate("n", accounts, by="balance", features={"n": Count()}), 1),
        "save",
    ),
    "apply": (
        lambda store, clock: store.apply(Aggregate("n", accounts, by="balance", features={"n": Count()})),
        "save",
    ),
    "erase": (lambda store, clock: store.erase(accounts, 1), "stamp"),
    "revert": (lambda store, clock: store.revert(accounts, 1), "stamp"),
    "drop": (lambda store, clock: store.drop(accounts), "save"),
    "rename": (lambda store, clock: store.rename(accounts, "ledger"), "save"),
}


@pytest.mark.parametrize("kind", BIG_WORK)
def test_big_work_holds_up_only_its_own_table(kind, store, hasty, clock, monkeypatch):
    work, last_step = BIG_WORK[kind]
    store.put(accounts, account(1, 1, clock))
    with paused(monkeypatch, StoredTable, last_step, lambda: work(store, clock)):
        for user in 1, 2:
            assert hasty.put(others, account(user, 5, clock)).commit == 1 + user
        if kind not in ("erase", "drop"):
            assert log_a_read(hasty, clock) == 1
        with pytest.raises(PersistenceError, match="another writer held"):
            hasty.put(accounts, account(7, 7, clock))
    store.verify()


def test_the_first_ingest_of_a_store_holds_up_no_other_tables_first_write(store, hasty, clock, monkeypatch):
    with paused(monkeypatch, StoredTable, "stamp", lambda: store.ingest(accounts, [account(1, 1, clock)])):
        assert hasty.put(others, account(1, 5, clock)).commit == 1
    assert {info.name: info.commit for info in store.tables()} == {"others": 1, "accounts": 2}


def test_an_erase_takes_the_serving_log_only_to_purge_it_and_the_counter_after_that(
    store, hasty, clock, monkeypatch
):
    store.put(accounts, account(1, 1, clock))
    with paused(monkeypatch, type(store.served), "erase", lambda: store.erase(accounts, 1)):
        assert log_a_read(hasty, clock) == 1
        assert hasty.put(others, account(1, 5, clock)).commit == 2
    assert store.served.summary().exchanges == 0


def test_a_transaction_on_the_whole_store_and_one_on_a_table_wait_for_each_other(store, hasty, clock):
    store.put(accounts, account(1, 1, clock))
    for tables, write in [
        ((), lambda: hasty.put(others, account(1, 1, clock))),
        (("accounts",), lambda: hasty.engine.create_family("rows")),
    ]:
        with store.engine.transaction(*tables), ThreadPoolExecutor(1) as thread:
            store.engine.families()
            with pytest.raises(PersistenceError, match="another writer held"):
                thread.submit(write).result()


def test_writers_of_different_tables_make_a_family_once(location):
    together = threading.Barrier(4)

    def create(table):
        with closing(open_engine(location)) as engine, engine.transaction(table):
            engine.families()
            together.wait()
            return engine.create_family("shared")

    open_engine(location).close()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(create, "abcd")).count(None) == 3


def test_commits_become_visible_in_the_order_of_their_numbers_and_times(location, clock):
    tables = [Table(f"t{n}", Account, key="user", event_time="seen_at") for n in range(3)]

    def write(writer):
        # Pairs are named in both orders, which would deadlock if locks were taken as they are named.
        own = [tables[writer % 3], tables[(writer + 1 + writer // 3) % 3]]
        with FeatureStore(location) as store:
            for turn in range(20):
                row = account(100 * writer + turn, turn, clock)
                if turn % 10 == 9:
                    store.ingest(own[0], [row])
                else:
                    store.put_all({table: [row] for table in own[: 1 + turn % 2]})

    with FeatureStore(location) as store, ThreadPoolExecutor(6) as threads:
        store.put_all({table: [account(-1, 0, clock)] for table in tables})
        writing, seen = [threads.submit(write, writer) for writer in range(6)], set()
        while not all(each.done() for each in writing):
            with store.engine.snapshot():
                seen.add((store.engine.last_commit().number, tuple(info.commit for info in store.tables())))
        for each in writing:
            each.result()
        histories = [store.history(table).select("_commit", "_committed_at").rows() for table in tables]
        store.verify()
    numbers, times = zip(*sorted({stamp for history in histories for stamp in history}), strict=True)
    assert list(numbers) == list(range(1, 122))
    assert list(times) == sorted(times)
    for last, commits in seen:
        assert commits == tuple(max(n for n, _ in history if n <= last) for history in histories)


def test_a_put_takes_three_round_trips_and_holds_the_counter_only_in_the_last(
    postgres, hasty, location, clock
):
    with (
        Relay(postgres) as relay,
        FeatureStore(location.replace(postgres.url, relay.url), clock=clock) as distant,
    ):
        for user in range(3):
            distant.put(accounts, account(user, 1, clock))
        for user, rival in enumerate([None, accounts, accounts, others], 10):
            if rival:
                hasty.put(rival, account(-user, 1, clock))
            before = relay.round_trips
            distant.put(accounts, account(user, 2, clock))
            assert relay.round_trips - before == 3

        commits = []
        relay.before_passing = lambda _: commits.append(
            hasty.put(others, account(len(commits), 3, clock)).commit
        )
        last = distant.put(accounts, account(20, 3, clock)).commit
        relay.before_passing = lambda _: None
        assert commits == [last - 3, last - 2, last - 1]


def test_the_server_dates_a_put_as_a_file_does(store, clock, tmp_path):
    with FeatureStore(tmp_path / "file.db", clock=clock) as file:
        row = account(0, 0, clock)
        steps_s = [0, 0.1234565, 7, -0.5, 0.2, 1e6, -1e6, 3, -0.9, -0.9, -30, 40]
        for user, step_s in enumerate(steps_s):
            clock.advance(step_s)
            for each in store, file:
                each.put(others if step_s == 1e6 else accounts, row | {"user": user})
            assert [(info.commit, info.last_write, info.last_fed) for info in store.tables()] == [
                (info.commit, info.last_write, info.last_fed) for info in file.tables()
            ]
        assert store.history(accounts).equals(file.history(accounts))


def test_a_put_inside_a_transaction_does_not_end_it(store, clock):
    for user in 1, 2:
        store.put(accounts, account(user, 1, clock))
    with suppress(ZeroDivisionError), store.engine.transaction():
        store.put(accounts, account(3, 1, clock))
        raise ZeroDivisionError
    assert balances(store, [2, 3]) == [1, None]


def test_a_write_that_fails_on_its_way_takes_its_transaction_with_it(engine, family):
    engine.drop_family(dropped := engine.create_family("dropped"))
    with pytest.raises(ColumnFamilyNotFoundError), engine.transaction("t"):
        engine.write(family, [("a", b"1")])
        engine.write(dropped, [("a", b"1")])
    with pytest.raises(PersistenceError, match="nothing was written"), engine.transaction("t"):
        engine.write(family, [("a", b"1")])
        with engine.transaction():
            engine.write(dropped, [("a", b"1")])
        with suppress(ColumnFamilyNotFoundError), engine.transaction():
            engine.read(family, "a")
    assert engine.read(family, "a") is None


def test_a_log_never_gives_a_position_twice(engine, family):
    given = []
    for _ in range(3):
        given += [engine.append(family, b"", b"") for _ in range(2)]
        engine.remove_blobs(family, given[-1:])
        engine.remove_blobs(family, given[-2:-1])
    assert given == sorted(set(given))
    assert engine.entries(family) == []


def test_reads_that_are_logged_one_by_one_do_not_rewrite_those_before(postgres, location, store, clock):
    def size_bytes():
        sizes = [
            f"pg_total_relation_size('{location.rpartition('=')[2]}.{name}')" for name in ("log", "rows")
        ]
        with psycopg.connect(postgres.url) as connection:
            return connection.execute(f"SELECT {' + '.join(sizes)}").fetchone()[0]

    store.put(accounts, account(1, 1, clock))
    before = size_bytes()
    for user in range(394):
        clock.advance(0.25)
        log_a_read(store, clock, user)
    assert size_bytes() - before < 394 * 400
