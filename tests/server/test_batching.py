import asyncio
from itertools import count

import httpx2
import pytest

from colonnade import FeatureStore
from colonnade.server import audit
from colonnade.server.batching import MAX_BATCH_CALLS
from tests.server.definitions import risk
from tests.server.records import loan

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


def at_once(app, requests):
    async def send_all():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), base_url="http://localhost"
        ) as client:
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
    scope = {"type": "http", "method": "GET", "path": "/ready", "query_string": b"", "headers": []}
    sent = []

    async def send(message):
        sent.append(message.get("status"))

    async def two_callers():
        leaving, staying = (asyncio.create_task(client.app(scope, None, send)) for _ in range(2))
        asyncio.get_running_loop().call_soon(leaving.cancel)
        await asyncio.wait_for(staying, 60)

    asyncio.run(two_callers())
    assert sent == [200, None]
