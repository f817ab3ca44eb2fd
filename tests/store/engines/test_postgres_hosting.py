"""PostgreSQL as it is hosted: behind a pooler, under a publication, and sometimes not answering."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext, suppress

import psycopg
import pytest

from colonnade import FeatureStore, Table
from colonnade.errors import PersistenceError
from colonnade.store.engines import open_engine
from tests.locations import needs, new_keyspace_on
from tests.relay import Relay
from tests.servers import PgBouncer, Postgres, wait_until
from tests.store.engines.accounts import Account, account, accounts, balances

pytestmark = pytest.mark.service

IMPATIENT = "connect_timeout=2"


@pytest.fixture(scope="module")
def server():
    """One that these tests may stop, or publish from."""
    with needs(Postgres)() as own:
        yield own


@pytest.fixture
def sql(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        yield connection.execute


def test_it_works_behind_a_pooler_and_leaves_nothing_on_its_connections(server, clock, tmp_path):
    def work(name):
        table = Table(name, Account, key="user", event_time="seen_at")
        store.ingest(table, [account(user, 1, clock) for user in range(300)])
        for user in range(300, 320):
            store.put(table, account(user, user, clock))
            assert store.get(table, user).balance == user
        assert store.erase(table, 0).changes == 1

    def leavings():
        query = """SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
            ARRAY(SELECT name FROM pg_settings WHERE source = 'session'
                AND name NOT IN ('application_name', 'client_encoding')),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""
        with psycopg.connect(pooler.url) as first, psycopg.connect(pooler.url) as second:
            return {pid: rest for pid, *rest in (each.execute(query).fetchone() for each in (first, second))}

    with needs(PgBouncer)(server) as pooler, FeatureStore(new_keyspace_on(pooler), clock=clock) as store:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, "abcd"))
        store.compact()
        store.verify()
        store.backup(tmp_path / "backup.db")
        assert [info.rows for info in store.tables()] == [319] * 4
        assert list(leavings().values()) == [[0, [], 0]] * 2


def test_behind_a_pooler_each_query_has_its_settings_and_a_put_three_round_trips(server, clock):
    with (
        needs(PgBouncer)(server) as pooler,
        Relay(pooler) as relay,
        FeatureStore(new_keyspace_on(relay), clock=clock) as store,
    ):
        for user in range(4):
            before = relay.round_trips
            store.put(accounts, account(user, 1, clock))
        assert relay.round_trips - before == 3
        for block in nullcontext, store.engine.snapshot, store.engine.transaction:
            with block():
                assert store.engine._fetch("SHOW enable_seqscan") == [("off",)]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_publication_of_all_tables_stops_no_write(server, sql, clock, is_old):
    with FeatureStore(location := new_keyspace_on(server), clock=clock) as store:
        store.put(accounts, account(1, 1, clock))
    if is_old:
        sql(f"ALTER TABLE {location.rpartition('=')[2]}.colonnade_state REPLICA IDENTITY DEFAULT")
    sql("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        with FeatureStore(location, clock=clock) as store:
            store.put(accounts, account(2, 2, clock))
            store.ingest(accounts, [account(3, 3, clock)])
            store.erase(accounts, 1)
            assert balances(store, [1, 2, 3]) == [None, 2, 3]
            store.rename(accounts, "ledger")
            store.drop("ledger")
    finally:
        sql("DROP PUBLICATION everything")


def answers(engine, family):
    with suppress(PersistenceError):
        return engine.read(family, "a")


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_frozen_server_is_an_error_and_then_one_without_a_wait(server, is_pooled, monkeypatch):
    with (
        needs(PgBouncer)(server) if is_pooled else nullcontext(server) as front,
        closing(open_engine(f"{new_keyspace_on(front)}&{IMPATIENT}")) as engine,
    ):
        engine.write(family := engine.create_family("rows"), [("a", b"1")])
        with server.frozen():
            with pytest.raises(PersistenceError, match="did not answer"):
                engine.read(family, "a")
            with monkeypatch.context() as patch, pytest.raises(PersistenceError, match="did not answer"):
                patch.setattr("colonnade.store.engines.postgres.session.Session.run", None)
                engine.write(family, [("a", b"2")])
        wait_until(lambda: answers(engine, family), "the server is used again")
        assert engine.read(family, "a") == b"1"


@pytest.mark.parametrize(("rows", "message"), [(1, "whole or not at all"), (100_000, "did not answer")])
def test_a_server_that_freezes_under_a_write_is_an_error(server, rows, message):
    with closing(open_engine(f"{new_keyspace_on(server)}&{IMPATIENT}")) as engine:
        family = engine.create_family("rows")
        with ExitStack() as thaw, pytest.raises(PersistenceError, match=message), engine.transaction():
            engine.write(family, ((f"a{n}", bytes(100)) for n in range(rows)))
            thaw.enter_context(server.frozen())
            engine.write(family, ((f"b{n}", bytes(100)) for n in range(rows)))


def test_a_connection_that_alone_is_frozen_is_given_up(server):
    with closing(open_engine(f"{new_keyspace_on(server)}&{IMPATIENT}")) as engine:
        engine.write(family := engine.create_family("rows"), [("a", b"1")])
        with server.frozen(engine._fetch("SELECT pg_backend_pid()")[0]):
            assert engine.read(family, "a") == b"1"


def test_a_wait_is_not_cut_short_while_the_server_is_well(server, sql):
    def connections():
        return sql("SELECT sum(sessions) FROM pg_stat_database").fetchone()[0]

    location = new_keyspace_on(server)
    with (
        closing(open_engine(location)) as holder,
        closing(open_engine(f"{location}&connect_timeout=4")) as engine,
        ThreadPoolExecutor(1) as thread,
    ):
        family = engine.create_family("rows")
        with holder.transaction():
            writing, before = thread.submit(engine.write, family, [("a", b"1")]), connections()
            wait_until(lambda: writing.done() or connections() > before + 3, "it has asked a few times")
            assert not writing.done()
        writing.result()
        assert engine.read(family, "a") == b"1"
