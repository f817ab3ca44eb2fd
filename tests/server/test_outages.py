"""What the server answers, and what `/ready` says, while something that it needs is away."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from colonnade import FeatureStore, PersistenceError
from colonnade.server import app as apps
from colonnade.server import audit
from colonnade.server.batching import BATCHES_AT_ONCE
from tests.disks import no_room
from tests.locations import needs, new_keyspace_on
from tests.server.definitions import borrowers, market, risk
from tests.server.payments import activity
from tests.server.records import borrower, fill, loan
from tests.servers import Postgres, Valkey, wait_until

READ, ROWS = "/tables/borrowers/read", "/tables/borrowers/rows"
READ_ONLY = {"token": "t" * 32}


def ready(*clients):
    return [client.get("/ready").status_code for client in clients]


def test_after_a_write_fails_the_server_is_not_ready_until_one_would_succeed(serve, clock):
    client = serve(log_sample_rate=0)
    assert ready(client) == [200]
    with no_room():
        assert client.post(ROWS, json=borrower(7, clock.now())).status_code == 503
        assert ready(client, client) == [503, 503]
    assert ready(client) == [200]


def test_a_full_disk_matters_only_to_a_server_that_takes_writes(serve, monkeypatch):
    clients = serve(), serve(**READ_ONLY)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100 << 20, free=4096))
    assert ready(*clients) == [503, 200]


def test_readiness_does_not_wait_for_a_store_that_hangs_or_hold_up_reads(client, store, monkeypatch):
    released = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(apps, "PROBE_TIMEOUT_S", 0.01)
        patch.setattr(store.engine, "last_commit", lambda: released.wait(60))
        assert ready(client, client, client) == [503] * 3
        assert client.post(READ, json=[1]).status_code == 200
        released.set()
    assert ready(client) == [200]


@pytest.mark.service
def test_a_server_is_not_ready_for_writes_while_its_copy_is_full_or_down(serve, running, clock):
    with needs(Valkey)(primaries=0) as valkey:
        store = running.enter_context(FeatureStore("copied.db", clock=clock, online=valkey.url))
        fill(store, clock.now())
        clients, [port] = (serve(on=store), serve(on=store, **READ_ONLY)), valkey.ports
        keys = valkey.call(port, "DBSIZE")
        assert (ready(*clients), valkey.call(port, "DBSIZE")) == ([200, 200], keys)
        valkey.call(port, "CONFIG", "SET", "maxmemory", 1)
        assert ready(*clients) == [503, 200]
        valkey.kill(port)
        assert ready(*clients) == [503, 200]
        valkey.start(port)
        assert ready(*clients) == [200, 200]


@pytest.mark.service
def test_a_standby_is_ready_only_if_nobody_may_send_it_a_write(serve, running, clock):
    with needs(Postgres)() as primary:
        with FeatureStore(primary.url, clock=clock) as store:
            fill(store, clock.now())
        with primary.standby() as standby, FeatureStore(standby.url, clock=clock) as store:
            clients = [serve(on=store, log_sample_rate=0, **access) for access in ({}, READ_ONLY)]
            assert ready(*clients) == [503, 200]
            running.close()


@pytest.mark.service
def test_while_postgresql_is_frozen_the_copy_answers_and_the_rest_fails_in_time(
    serve, running, valkey, clock, risk_model
):
    postgres = running.enter_context(needs(Postgres)())
    store = running.enter_context(
        FeatureStore(f"{postgres.url}?connect_timeout=8", clock=clock, online=new_keyspace_on(valkey))
    )
    fill(store, clock.now())
    store.put(activity.table, {"payment_id": "p", "card": "c", "shop": "s", "at": clock.now(), "amount": 1})
    client = serve(on=store, tables=[activity], models={"risk": risk_model})
    entities = {"borrower_id": [1], "state": ["CA"], "purpose": ["car"]}
    from_the_copy = {
        READ: [1],
        "/feature-sets/risk/lookup": loan(),
        "/models/risk/score": loan(),
        "/get-online-features": {"feature_service": "risk", "entities": entities},
    }
    from_the_store = [
        (ROWS, borrower(7, clock.now())),
        *[("/tables/activity/read", ["c"])] * BATCHES_AT_ONCE,
        ("/get-online-features", {"features": ["activity:payments_1h"], "entities": {"card": ["c"]}}),
    ]

    def statuses(requests):
        return {client.post(path, json=body).status_code for path, body in requests}

    assert statuses([*from_the_copy.items(), *from_the_store]) == {200}
    with postgres.frozen(), ThreadPoolExecutor(len(from_the_store)) as callers:
        stuck = [callers.submit(statuses, [request]) for request in from_the_store]
        for _ in range(3):
            clock.advance(1)
            assert statuses(from_the_copy.items()) == {200}
        assert not any(each.done() for each in stuck)
        assert ready(client) == [503]
        assert [each.result() for each in stuck] == [{503}] * len(stuck)
        clock.advance(1)
        assert client.post(READ, json=[1]).json()[0]["row"]["income"] == 45000
    wait_until(lambda: ready(client) == [200], "the server is ready again")
    assert statuses(from_the_store) == {200}
    client.app.flush()
    assert audit(store, tables=[activity], feature_sets=[risk]).clean


@pytest.mark.service
def test_a_frozen_store_does_not_make_a_copy_that_lost_a_write_believed(clock):
    with (
        needs(Postgres)() as postgres,
        needs(Valkey)(primaries=0) as single,
        FeatureStore(f"{postgres.url}?connect_timeout=2", clock=clock, online=single.url) as store,
    ):
        fill(store, clock.now())
        assert store.get(borrowers, 1) and store.get(market, ("CA", "car"))
        with postgres.frozen():
            single.call(single.ports[0], "FLUSHALL")
            clock.advance(1)
            with pytest.raises(PersistenceError):
                store.get(borrowers, 1)
