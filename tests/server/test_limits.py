import asyncio
import gc
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import create_model, model_validator

from colonnade import Contract, FeatureSet, Table
from colonnade.server.bodies import MAX_NESTING, BodyLimits, read_body
from colonnade.server.errors import HttpError
from colonnade.serving import audit, auditing, logged_rows, traffic
from tests.server.definitions import Loan, borrowers, risk
from tests.server.records import JSON, borrower, loan, oddment

READ = "/tables/borrowers/read"


def send_in_chunks(app, path, chunks, *headers):
    """The status of the answer, if there is one, and how many chunks the app asked for."""
    taken, sent = [], []

    async def receive():
        if len(taken) == len(chunks):
            return {"type": "http.disconnect"}
        taken.append(chunks[len(taken)])
        return {"type": "http.request", "body": taken[-1], "more_body": True}

    async def send(message):
        sent.append(message)

    headers = [(b"host", b"localhost"), (b"content-type", b"application/json"), *headers]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}
    asyncio.run(app(scope, receive, send))
    return sent[0]["status"] if sent else None, len(taken)


@pytest.mark.parametrize(
    ("path", "chunks", "needed"),
    [
        (READ, [b'["', *[b"x" * 2**19] * 100], 3),
        (READ, [b"[" * 10] * 100, 4),
        (READ, [b"[", *[b"1," * 4] * 100], 4),
        ("/tables/borrowers/rows", [b"[", *[b'{"a":1,"b":2},' * 5] * 100], 5),
        ("/get-online-features", [b'{"entities":{"borrower_id":[', *[b"1," * 4] * 100], 4),
    ],
    ids=["size", "nesting", "keys", "records", "entities"],
)
def test_a_body_is_refused_at_the_chunk_that_passes_a_limit(serve, path, chunks, needed):
    app = serve(max_body_mb=1, max_keys=10, max_records=20).app
    assert send_in_chunks(app, path, chunks) == (413, needed)


def test_a_record_of_two_million_fields_is_refused_with_most_of_it_unread(client):
    chunks = [b"{", *[b'"field":1,' * 40_000] * 50, b'"last":1}']
    assert send_in_chunks(client.app, "/tables/borrowers/rows", chunks) == (413, 4)


def test_a_declared_size_or_a_missing_token_is_refused_unread(serve):
    assert send_in_chunks(serve().app, READ, [b"[1]"], (b"content-length", b"9" * 5000)) == (413, 0)
    assert send_in_chunks(serve(token="secret").app, READ, [b"[1]"]) == (401, 0)


def test_a_body_is_answered_once_its_declared_size_has_come(client):
    declared = (b"content-length", b"5")
    assert send_in_chunks(client.app, READ, [b"[1,", b"2]", b""], declared) == (200, 2)
    assert send_in_chunks(client.app, READ, [b"[1] "], declared) == (None, 1)


def test_a_caller_who_hangs_up_writes_nothing(client, store, clock):
    whole = json.dumps(borrower(60, clock.now())).encode()
    before = store.tables()
    assert send_in_chunks(client.app, "/tables/borrowers/rows", [whole]) == (None, 1)
    assert store.tables() == before


def test_a_request_at_the_limit_is_served_and_one_more_names_the_setting(client):
    assert len(client.post(READ, json=list(range(10_000))).json()) == 10_000
    assert "COLONNADE_MAX_KEYS" in client.post(READ, json=list(range(10_001))).json()["error"]


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[1,]", b"]]],,", b'["\xff"]', b'["\\ud800"]', b"[" + b"9" * 5000 + b"]"]
)
def test_a_body_that_is_not_json_is_a_422(client, body):
    assert client.post(READ, content=body, headers=JSON).status_code == 422


def test_a_byte_order_mark_and_a_charset_are_allowed(client):
    response = client.post(
        READ, content=b"\xef\xbb\xbf[1]", headers={"content-type": "Application/JSON; charset=utf-8"}
    )
    assert response.json()[0]["status"] == "found"


def depth_of(value):
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, items), default=0) if isinstance(value, dict | list) else 0


def most_rows_at(value, depth):
    """An object has rows too, unless it is the whole body."""
    if not isinstance(value, dict | list) or (depth == 1 and isinstance(value, dict)):
        return 0
    items = value.values() if isinstance(value, dict) else value
    inner = [list(item) if depth == 2 and isinstance(item, dict) else item for item in items]
    return len(value) if depth == 1 else max((most_rows_at(item, depth - 1) for item in inner), default=0)


tricky_text = st.text('"\\[]{},a', max_size=6)
json_values = st.recursive(
    tricky_text | st.integers(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(tricky_text, inner),
)


@given(json_values, st.sampled_from([0, 1, 2, MAX_NESTING - 2]), st.integers(1, 3), st.integers(1, 7))
def test_the_limits_judge_the_parsed_value_however_its_text_is_cut(value, wrappings, rows_depth, chunk_bytes):
    for _ in range(wrappings):
        value = [value]
    text = json.dumps(value).encode()
    starts = iter(range(0, len(text), chunk_bytes))

    async def receive():
        start = next(starts)
        end = start + chunk_bytes
        return {"type": "http.request", "body": text[start:end], "more_body": end < len(text)}

    reading = read_body(
        receive, {b"content-type": b"application/json"}, BodyLimits(1, 2, "", rows_depth, 10**6)
    )
    if depth_of(value) > MAX_NESTING or most_rows_at(value, rows_depth) > 2:
        with pytest.raises(HttpError):
            asyncio.run(reading)
    else:
        assert asyncio.run(reading) == text


@pytest.mark.parametrize("slow", ["write", "score"])
def test_reads_are_answered_while_writes_or_scores_are_stuck(serve, hooked_model, slow):
    stuck, released = threading.Semaphore(0), threading.Event()

    def hold():
        stuck.release()
        assert released.wait(60)

    class Visit(Contract):
        shop: int
        day: date

        @model_validator(mode="after")
        def is_held(self):
            if self.shop == 987_654:
                hold()
            return self

    visits = Table("visits", Visit, key="shop", event_time="day")
    client = serve(tables=[visits], models={"loss": hooked_model})
    hooked_model.estimator.before_predicting = hold
    path, body = {
        "write": ("/tables/visits/rows", {"shop": 987_654, "day": "2023-12-31"}),
        "score": ("/models/loss/score", loan()),
    }[slow]
    with ThreadPoolExecutor(6) as callers:
        waiting = [callers.submit(client.post, path, json=body) for _ in range(6)]
        assert stuck.acquire(timeout=60)
        reads = [client.post(READ, json=[1] * count).status_code for count in (1, 5000)]
        assert not any(each.done() for each in waiting)
        released.set()
    assert reads == [200, 200]
    assert {each.result().status_code for each in waiting} == {200}


def post_lightly(client, path, body):
    """The answer, which must take under 25 MB of Python's memory to give."""
    content = json.dumps(body).encode()
    tracemalloc.start()
    try:
        response = client.post(path, content=content, headers=JSON)
        assert tracemalloc.get_traced_memory()[1] < 25 << 20
    finally:
        tracemalloc.stop()
    return response


def unknown(value):
    return {f"f{number}": value for number in range(100_001)}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tables/borrowers/rows", lambda: unknown(1)),
        ("/feature-sets/risk/lookup", lambda: [loan(), unknown(1)]),
        ("/tables/oddments/rows", lambda: oddment(embedding=["x"] * 100_001)),
        ("/tables/oddments/rows", lambda: oddment(embedding=[["x"] * 400] * 400)),
        ("/push", lambda: {"push_source_name": "borrowers", "df": unknown([1])}),
        ("/get-online-features", lambda: {"entities": {}, "features": [1] * 100_001}),
    ],
    ids=["fields", "fields in a list", "items", "nested items", "columns", "features"],
)
def test_a_record_with_too_many_values_is_refused_unparsed(client, path, body):
    response = post_lightly(client, path, body())
    assert response.status_code == 413
    assert "COLONNADE_MAX_VALUES" in response.json()["error"]


def test_the_limit_on_values_is_for_each_record_alone(serve):
    client = serve(max_values=20)
    assert client.post("/feature-sets/risk/lookup", json=[loan()] * 50).status_code == 200
    body = {"features": ["borrowers:income"], "entities": {"borrower_id": [1] * 50}}
    assert client.post("/get-online-features", json=body).status_code == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (READ, [9] * 10_000),
        ("/feature-sets/risk/lookup", [loan(borrower_id=9)] * 4000),
        ("/models/risk/score", [loan(borrower_id=9)] * 4000),
        (
            "/get-online-features",
            {"features": ["borrowers:income"], "entities": {"borrower_id": [9] * 10_000}},
        ),
    ],
    ids=["read", "lookup", "score", "feast"],
)
def test_a_large_row_named_many_times_is_refused_unbuilt(serve, store, clock, risk_model, path, body):
    store.put(borrowers, borrower(9, clock.now(), note="x" * 20_000))
    client = serve(models={"risk": risk_model})
    response = post_lightly(client, path, body)
    assert response.status_code == 413
    assert "COLONNADE_MAX_ANSWER_MB" in response.json()["error"]
    client.app.flush()
    assert store.served.summary().exchanges == 0
    assert [len(each["row"]["note"]) for each in client.post(READ, json=[9, 9]).json()] == [20_000] * 2


def test_many_different_rows_are_weighed_together(serve, store, clock):
    store.put_many(borrowers, [borrower(key, clock.now(), note="x" * 400) for key in range(10, 3000)])
    client = serve(max_answer_mb=1)
    assert client.post(READ, json=list(range(10, 3000))).status_code == 413
    keys = [*range(10, 1500), 17, 17]
    assert [each["row"]["borrower_id"] for each in client.post(READ, json=keys).json()] == keys


def test_missing_keys_of_a_wide_table_weigh_their_nulls(serve, store):
    fields = {f"feature_{number}": (int | None, None) for number in range(200)}
    contract = create_model("Wide", __base__=Contract, borrower_id=int, day=date, **fields)
    table = Table("wide", contract, key="borrower_id", event_time="day")
    store.put(table, {"borrower_id": 0, "day": "2023-01-01"})
    client = serve(feature_sets=[FeatureSet("all", request=Loan, tables=[table])], max_answer_mb=1)
    assert client.post("/feature-sets/all/lookup", json=[loan()] * 500).status_code == 413
    body = {"feature_service": "all", "entities": {"borrower_id": [1] * 500}}
    assert client.post("/get-online-features", json=body).status_code == 413


def test_a_long_name_is_not_repeated_in_a_refusal(client):
    name = "x" * 20_000
    assert len(client.post("/feature-sets/risk/lookup", json=loan(**{name: 1})).content) < 3000
    push = {"push_source_name": "borrowers", "df": {name: [1] * 300}}
    assert len(client.post("/push", json=push).content) < 3000


def test_the_names_in_large_feast_requests_are_not_kept(client):
    def ask(serial):
        unused = {f"{serial}-{number}".ljust(1000, "x"): [1] for number in range(300)}
        body = {"features": ["borrowers:income"], "entities": {"borrower_id": [1], **unused}}
        assert client.post("/get-online-features", json=body).status_code == 200

    ask(0)
    tracemalloc.start()
    try:
        for serial in range(1, 21):
            ask(serial)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 4 << 20  # Kept, they would come to 12 MB.
    finally:
        tracemalloc.stop()


def test_a_log_of_large_rows_is_read_back_a_part_at_a_time(client, store, clock, risk_model, monkeypatch):
    store.put(borrowers, borrower(9, clock.now(), note="x" * 20_000))
    for _ in range(6):
        client.post("/feature-sets/risk/lookup", json=loan(borrower_id=9))
    client.app.flush()
    monkeypatch.setattr(traffic, "MAX_BYTES", 30_000)
    assert len(logged_rows(store, risk_model)) == 2
    monkeypatch.setattr(auditing, "BATCH_BYTES", 30_000)
    join, sizes = store.join, []
    monkeypatch.setattr(
        store, "join", lambda labels, *a, **k: sizes.append(len(labels)) or join(labels, *a, **k)
    )
    assert audit(store, feature_sets=[risk]).checked == 6
    assert sizes == [3, 3]
