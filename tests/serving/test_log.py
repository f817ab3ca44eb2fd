import json
import random
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

from colonnade import FeatureSet, FeatureStore, PersistenceError
from colonnade.features.served.erasing import ERASE_SETTLES_S
from colonnade.features.serving_log import FAMILY, Exchange, ExchangeBatch
from colonnade.serving import audit, recorder
from tests.disks import no_room
from tests.server.definitions import borrowers, market, risk
from tests.server.records import borrower, fill, loan

LOOKUP = "/feature-sets/risk/lookup"
MARKER = "zq-marker-zq"


@pytest.fixture(autouse=True)
def _only_flush_when_asked(monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_EVERY_S", 3600)


def logged(client, store):
    client.app.flush()
    return list(store.served.newest_first())


def test_the_log_holds_the_request_as_it_arrived_and_the_answer_as_it_left(client, store):
    response = client.post(LOOKUP, json=loan(amount="10000"))
    assert store.served.summary().exchanges == 0
    (exchange,) = logged(client, store)
    assert json.loads(exchange.request) == loan(amount="10000")
    assert exchange.answer == response.content
    assert exchange.receipts == [response.json()["receipt"]]


MOUNTED = """
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from colonnade import FeatureStore
from colonnade.server import create_app
from tests.server.definitions import borrowers

features = create_app(FeatureStore({location!r}), tables=[borrowers], check_access=False)
client = TestClient(Starlette(routes=[Mount("/features", features)]))
client.get("/features/tables/borrowers/rows?borrower_id=1").raise_for_status()
"""


def test_a_mounted_app_with_no_lifespan_flushes_its_log_as_the_process_exits(store, pytestconfig):
    program = MOUNTED.format(location=str(store.location))
    subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True)
    assert [each.source for each in store.served.newest_first()] == ["borrowers"]


def test_a_refused_request_is_logged_with_a_bounded_part_of_its_bad_values(client, store):
    client.post(LOOKUP, json=[loan(amount="x" * 5000)] * 150)
    client.post(LOOKUP, content="not JSON")
    (refusal,) = logged(client, store)
    told = json.loads(refusal.answer)
    assert (refusal.name, told["endpoint"], told["rows"]) == ("risk", f"POST {LOOKUP}", 150)
    assert [(each["field"], len(each["value"])) for each in told["errors"]] == [("amount", 203)] * 100
    assert [each[1:] for each in store.served.counts("requests")] == [
        ((f"POST {LOOKUP}", "risk", "refused"), 2)
    ]


def test_workers_add_to_the_same_counts_by_the_minute(serve, store, clock):
    clients = serve(), serve()
    for seconds in (0, 30, 30):
        clock.advance(seconds)
        for client in clients:
            client.post(LOOKUP, json=loan())
            client.get("/ready")
            client.app.flush()
    assert [each.count for each in store.served.counts("requests")] == [4, 2]
    assert [each.count for each in store.served.counts("requests", since_s=clock())] == [2]


def test_the_log_makes_no_commit(client, store):
    before = store.engine.last_commit()
    client.post(LOOKUP, json=loan())
    assert logged(client, store)
    assert store.engine.last_commit() == before


@pytest.mark.parametrize(("rate", "least", "most"), [(0, 0, 0), (0.25, 30, 70), (1, 200, 200)])
def test_the_sample_rate_is_the_share_that_is_logged(serve, store, rate, least, most):
    random.seed(0)
    client = serve(log_sample_rate=rate)
    for _ in range(200):
        client.get("/tables/borrowers/rows?borrower_id=1")
    assert least <= len(logged(client, store)) <= most


def test_what_overflows_the_buffer_is_served_and_counted(client, store, clock):
    store.put(borrowers, borrower(9, clock.now(), note="x" * (recorder.BUFFER_BYTES // 3 - 500)))
    keys = [9] * 3 + [1] * 7
    requests = [loan(borrower_id=key, purpose="x" * (10 if key == 9 else 800)) for key in keys]
    assert {client.post(LOOKUP, json=each).status_code for each in requests} == {200}
    assert len(logged(client, store)) == 3
    assert store.served.summary().dropped == 7
    assert 'colonnade_log_entries_total{outcome="dropped"} 7.0' in client.get("/metrics").text
    assert "7 requests never reached the log" in str(audit(store, feature_sets=[risk]))


def test_what_a_failing_store_loses_is_counted_once_it_recovers(client, store, caplog):
    client.post(LOOKUP, json=loan())
    with no_room():
        client.app.flush()
    assert "check the disk and its free space" in caplog.text
    assert logged(client, store) == []
    assert store.served.summary().dropped == 1


def test_the_oldest_goes_when_the_log_passes_its_cap(serve, store, clock):
    client, draw = serve(log_max_mb=1), random.Random(0)
    for serial in range(12):
        client.post(
            LOOKUP, json=[loan(amount=serial + 1, purpose=draw.randbytes(400).hex()) for _ in range(200)]
        )
        client.app.flush()
        clock.advance(1)
    kept = [json.loads(each.request)[0]["amount"] for each in logged(client, store)]
    assert 1 < len(kept) < 12
    assert kept == list(range(12, 12 - len(kept), -1))
    stored = store.engine.entries(store.engine.families()[FAMILY])
    assert store.served.summary().size_bytes == sum(each.size_bytes for each in stored) <= 2**20


def test_nothing_outlives_the_retention_even_on_an_idle_server(serve, store, clock):
    client = serve(log_retention=timedelta(days=1))
    for amount in (1, 2):
        client.post(LOOKUP, json=loan(amount=amount))
        client.app.flush()
        clock.advance(hours=13)
    assert [json.loads(each.request)["amount"] for each in logged(client, store)] == [2]


def test_a_trickle_of_requests_shares_segments(client, store, clock):
    for amount in range(1, 71):
        client.post(LOOKUP, json=loan(amount=amount))
        client.app.flush()
        clock.advance(1)
    stored = store.engine.entries(store.engine.families()[FAMILY])
    assert len(stored) <= 10
    assert [json.loads(each.request)["amount"] for each in logged(client, store)] == list(range(70, 0, -1))
    assert store.served.summary()[:2] == (70, sum(each.size_bytes for each in stored))


@pytest.mark.parametrize("flushed", [True, False], ids=["stored", "buffered"])
@pytest.mark.parametrize("stored_row", [True, False], ids=["found", "missed"])
def test_an_erase_from_another_connection_takes_a_key_out_of_the_log(
    serve, running, store_arguments, clock, flushed, stored_row
):
    store = running.enter_context(FeatureStore(**store_arguments, clock=clock))
    fill(store, clock.now())
    if stored_row:
        store.put(market, {"state": "CA", "purpose": MARKER, "month_end": "2023-11-30", "rate": 1})
    client = serve(on=store)
    client.post(LOOKUP, json=loan(amount=1))
    client.app.flush()
    client.post(LOOKUP, json=[loan(), loan(purpose=MARKER)])
    client.get("/tables/market/rows", params={"state": "CA", "purpose": MARKER})
    entities = {"state": ["CA"], "purpose": [MARKER]}
    client.post("/get-online-features", json={"features": ["market:rate"], "entities": entities})
    client.get("/tables/borrowers/rows?borrower_id=1")
    if flushed:
        assert sum(MARKER in repr(each) for each in logged(client, store)) == 3

    with FeatureStore(**store_arguments, clock=clock) as elsewhere:
        elsewhere.erase(market, ("CA", MARKER))
    clock.advance(0 if store_arguments["online"] is None else ERASE_SETTLES_S)
    client.post(LOOKUP, json=loan(amount=2))

    left = logged(client, store)
    assert MARKER not in repr(left)
    assert [each.source for each in left] == ["risk", "borrowers", "risk"]
    report = audit(store, feature_sets=[risk])
    assert (report.checked, report.clean) == (3, True)
    if store.is_file:
        assert not any(MARKER.encode() in each.read_bytes() for each in Path(store.location).parent.iterdir())


@pytest.mark.parametrize("flushed", [True, False], ids=["stored", "buffered"])
def test_an_erase_finds_a_key_in_requests_that_never_looked_it_up(serve, store, clock, plain_model, flushed):
    rates = FeatureSet("rates", request=risk.request, tables=[market])
    client = serve(tables=[borrowers], feature_sets=[rates], models={"loss": plain_model})

    def ask(request):
        for path in ("/models/loss/score", "/feature-sets/rates/lookup"):
            assert client.post(path, json=request).status_code == 200

    ask(loan(borrower_id=987654321))
    if flushed:
        assert len(logged(client, store)) == 2
    store.erase(borrowers, 987654321)
    clock.advance(ERASE_SETTLES_S)
    ask(loan(borrower_id=5))
    assert [json.loads(each.request)["borrower_id"] for each in logged(client, store)] == [5, 5]


def test_a_value_that_no_table_takes_as_a_key_is_still_scored(serve, plain_model):
    response = serve(models={"loss": plain_model}).post("/models/loss/score", json=loan(state="Texas"))
    assert response.status_code == 200


def test_an_erase_spares_the_same_key_of_another_table(store):
    other = Exchange(0.0, "read", "other", {"other": ["1"]}, [], b"[1]", b"[]", {})
    store.served.append(ExchangeBatch([other]), max_bytes=1000)
    store.erase(borrowers, 1)
    assert list(store.served.newest_first()) == [other]


@pytest.mark.parametrize(
    ("label", "blob", "message"),
    [
        (msgspec.msgpack.encode([3, 0, 0, 1]), b"", "newer Colonnade"),
        (b"\xc1", b"", "damaged"),
        (msgspec.msgpack.encode([1, 0, 0, 1]), msgspec.msgpack.encode([{}, b"not zlib"]), "damaged"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(store, label, blob, message):
    store.engine.append(store.engine.create_family(FAMILY), label, blob)
    with pytest.raises(PersistenceError, match=message):
        list(store.served.newest_first())
