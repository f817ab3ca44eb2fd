import asyncio
import threading
from datetime import UTC, datetime
from itertools import count

import httpx2
import pytest

from colonnade import FeatureStore, PersistenceError
from colonnade.features.storage.catalog import Catalog
from colonnade.server import audit, batching
from colonnade.server.batching import BATCHES_AT_ONCE, MAX_BATCH_CALLS, RequestBatcher
from colonnade.server.endpoints import Call
from tests.server.definitions import borrowers, risk
from tests.server.records import borrower, loan

FEAST = {"features": ["borrowers:income"], "entities": {"borrower_id": [2, 1]}}
GOOD = [
    ("GET", "/tables/borrowers/rows?borrower_id=1", None),
    ("POST", "/tables/borrowers/read", []),
    ("POST", "/tables/borrowers/read", [3, 1, 4]),
    ("POST", "/get-online-features", FEAST),
    ("GET", "/tables/market/rows?state=CA&purpose=car", None),
    ("POST", "/feature-sets/risk/lookup", loan(borrower_id=2)),
    ("POST", "/feature-sets/risk/lookup", [loan(), loan(state="NY")]),
    ("POST", "/models/default/score", [loan(amount=2000), loan(amount=20000)]),
    ("POST", "/models/default/score", loan(amount=30000)),
]
BAD = [
    ("POST", "/tables/borrowers/read", [1, "x"]),
    ("POST", "/feature-sets/risk/lookup", loan(state="Texas")),
    ("POST", "/models/default/score", loan(amount=-1)),
    ("GET", "/tables/oddments/rows?serial=1", None),
]


def client_of(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


def at_once(app, requests):
    async def send_all():
        async with client_of(app) as client:
            return await asyncio.gather(
                *(client.request(method, path, json=body) for method, path, body in requests)
            )

    return [(response.status_code, response.json()) for response in asyncio.run(send_all())]


@pytest.mark.parametrize(
    "requests", [GOOD, [*GOOD, *BAD, *GOOD], GOOD * MAX_BATCH_CALLS], ids=["good", "mixed", "many"]
)
def test_calls_that_arrive_together_get_what_each_would_get_alone(serve, store, risk_model, requests):
    app = serve(models={"default": risk_model}).app
    alone = {repr(each): at_once(app, [each])[0] for each in GOOD + BAD}
    assert at_once(app, requests) == [alone[repr(each)] for each in requests]
    app.flush()
    answered = [each for each in store.served.newest_first() if each.kind != "refusal"]
    assert len(answered) == sum(each in GOOD and each[2] != [] for each in [*GOOD, *requests])
    assert audit(store, feature_sets=[risk]).clean


def test_calls_that_arrive_together_share_one_read(serve, store, clock, running):
    # A receipt holds the time of its read, and this clock never gives one time twice.
    ticking = running.enter_context(FeatureStore(store.location, clock=count(clock(), 0.001).__next__))
    app = serve(on=ticking).app
    at_once(app, GOOD[:4])
    at_once(app, GOOD[:1])
    app.flush()
    alone, *together = store.served.newest_first()
    assert sum(len(each.keys["borrowers"]) for each in together) == 6
    (shared,) = {receipt for each in together for receipt in each.receipts}
    assert alone.receipts != [shared]


def test_a_bad_key_in_company_is_counted_once(client):
    at_once(client.app, [GOOD[0], BAD[0]])
    assert 'source="borrowers",type="int_parsing"} 1.0' in client.get("/metrics").text


def test_a_caller_who_gives_up_does_not_strand_the_others(client):
    scope = {
        "type": "http",
        "method": "GET",
        "path": "/tables/borrowers/rows",
        "query_string": b"borrower_id=1",
        "client": ("127.0.0.1", 1),
        "headers": [(b"host", b"localhost")],
    }
    sent = []

    async def send(message):
        sent.append(message.get("status"))

    async def two_callers():
        leaving, staying = (asyncio.create_task(client.app(scope, None, send)) for _ in range(2))
        asyncio.get_running_loop().call_soon(leaving.cancel)
        await asyncio.wait_for(staying, 60)

    asyncio.run(two_callers())
    assert sent == [200, None]


def put(key, **fields):
    return "POST", "/tables/borrowers/rows", borrower(key, datetime(2024, 1, 1, tzinfo=UTC), **fields)


def push(key, **fields):
    frame = {name: [value] for name, value in put(key, **fields)[2].items()}
    return "POST", "/push", {"push_source_name": "borrowers", "df": frame}


def test_writes_that_arrive_together_share_one_transaction_and_each_fails_alone(client, store):
    before = store.engine.last_commit().number
    answers = at_once(client.app, [put(10), put(11, income=-1), push(12), push(13, income=-1), put(14)])
    assert [status for status, _ in answers] == [200, 422, 200, 422, 200]
    assert answers[0][1] == {"table": "borrowers", "commit": before + 1, "rows": 1, "late": 0, "unchanged": 0}
    assert answers[4][1]["commit"] == before + 3
    assert len(Catalog(store.engine).stored("borrowers").log().since(before).deltas) == 1
    assert [bool(row) for row in store.get_many(borrowers, range(10, 15))] == [True, False, True, False, True]


def test_a_store_that_is_away_is_not_asked_again_for_each_call(client, store, monkeypatch):
    def away(*_arguments, **_options):
        asked.append(True)
        raise PersistenceError("the store does not answer")

    asked = []
    monkeypatch.setattr(store, "read", away)
    assert ([status for status, _ in at_once(client.app, GOOD[:3])], len(asked)) == ([503] * 3, 1)


@pytest.mark.parametrize("batches", [False, True])
def test_a_call_that_waits_too_long_is_refused_and_never_run_but_one_that_has_begun_is_answered(batches):
    began, released, ran = threading.Semaphore(0), threading.Event(), []

    def handle(call):
        ran.append(call.body)
        began.release()
        assert released.wait(60)
        return "answered"

    async def call_all():
        loop, pool = (
            asyncio.get_running_loop(),
            RequestBatcher("write", threads=BATCHES_AT_ONCE, batches=batches),
        )
        loop.time = lambda: now_s
        now_s, at_work, waiting = 0, [], []
        for _ in range(BATCHES_AT_ONCE):
            at_work.append(pool.run(handle, Call(b"", b"first", {})))
            assert await asyncio.to_thread(began.acquire, timeout=60)
        for arrived_s, body in enumerate([b"old", b"newer", b"newest"], 1):
            now_s = arrived_s
            waiting.append(pool.run(handle, Call(b"", body, {})))
            await asyncio.to_thread(int)
        for late_s in 1.5, 2.5:
            now_s = batching.MAX_WAIT_S + late_s
            for _ in range(20):
                await asyncio.sleep(0)
            assert waiting.pop(0).result().status == 503 and not waiting[0].done()
        released.set()
        return await asyncio.gather(*at_work, *waiting)

    try:
        assert asyncio.run(call_all()) == ["answered"] * (BATCHES_AT_ONCE + 1)
    finally:
        released.set()
    assert ran == [b"first"] * BATCHES_AT_ONCE + [b"newest"]


def test_writes_to_a_table_that_is_busy_do_not_queue_those_to_another(client, store, monkeypatch):
    released, transaction = threading.Event(), store.engine.transaction

    def busy_with_borrowers(*tables):
        assert "borrowers" not in tables or released.wait(60)
        return transaction(*tables)

    monkeypatch.setattr(store.engine, "transaction", busy_with_borrowers)
    rate = {"state": "NY", "purpose": "car", "month_end": "2023-11-30", "rate": 1}
    others = [
        ("POST", "/tables/market/rows", rate),
        ("POST", "/push", {"push_source_name": "market", "df": {name: [it] for name, it in rate.items()}}),
        ("DELETE", "/tables/market/rows?state=CA&purpose=car", None),
    ]
    deletes = [("DELETE", f"/tables/borrowers/rows?borrower_id={key}", None) for key in range(20)]
    waiting = [
        *deletes,
        *(write(key) for write in (put, push) for key in range(10, 10 + 2 * MAX_BATCH_CALLS)),
    ]

    async def send_all():
        async with client_of(client.app) as caller:
            stuck = asyncio.gather(*(caller.request(how, path, json=body) for how, path, body in waiting))
            await asyncio.sleep(0)
            answers = [await caller.request(how, path, json=body) for how, path, body in others]
            released.set()
            return answers + await stuck

    assert {each.status_code for each in asyncio.run(send_all())} == {200}
