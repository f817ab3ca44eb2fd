"""Aggregates, hops and derived features over HTTP, in the log and in the audit."""

from datetime import datetime, timedelta

import pytest
from pydantic import Field

import colonnade as cn
from colonnade.server import audit
from tests.server.payments import (
    Attempt,
    activity,
    countries,
    fraud,
    payments,
    readings,
    sales,
    shops,
    visits,
    warmth,
)

SERVED = {"tables": [sales, visits, warmth], "feature_sets": [fraud]}


@pytest.fixture
def store(store_arguments, clock):
    with cn.FeatureStore(**store_arguments, clock=clock) as store:
        rows = [("p1", "ada", 30, 10.0), ("p2", "ada", 90, 20.0), ("p3", "bob", 5, 7.0)]
        store.put_many(
            payments,
            [
                {
                    "payment_id": name,
                    "card": card,
                    "shop": "deli",
                    "at": ago(clock, minutes),
                    "amount": amount,
                }
                for name, card, minutes, amount in rows
            ],
        )
        store.put(shops, {"shop": "deli", "country": "FR", "updated_at": ago(clock, 99)})
        store.put(countries, {"country": "FR", "risk": 0.25, "updated_at": ago(clock, 99)})
        clock.advance(seconds=60)
        yield store


@pytest.fixture
def client(serve):
    return serve(**SERVED)


def ago(clock, minutes):
    return (clock.now() - timedelta(minutes=minutes)).isoformat().replace("+00:00", "Z")


def attempt(clock, **changes):
    return {"card": "ada", "shop": "deli", "at": ago(clock, 0), "amount": 10.0} | changes


def logged(client, store):
    client.app.flush()
    return [
        (each.source, each.request.decode()) for each in store.served.newest_first() if each.kind != "refusal"
    ]


def audited(client, store, **served):
    client.app.flush()
    return audit(store, **served or SERVED)


def test_an_aggregate_is_read_as_a_table_is_and_follows_its_writes(client, clock):
    answer = client.get("/tables/activity/rows?card=ada").json()
    assert answer["row"] == {"card": "ada", "payments_1h": 1, "spent_7d": 30.0, "idle_s": 1860.0}
    client.post("/tables/payments/rows", json=attempt(clock, payment_id="p4", at=ago(clock, 1)))
    answers = client.post("/tables/activity/read", json=["ada", {"card": "nobody"}]).json()
    assert [(each["status"], each["row"]["spent_7d"]) for each in answers] == [("found", 40), ("found", 0)]
    assert 'reads_total{status="found",table="activity"} 3' in client.get("/metrics").text


def test_an_aggregate_cannot_be_written_and_names_a_bad_key(client):
    assert client.post("/tables/activity/rows", json={}).status_code == 405
    assert 'did you mean "card"' in client.get("/tables/activity/rows?crad=ada").json()["error"]
    (error,) = client.post("/tables/activity/read", json=["ada", 7]).json()["errors"]
    assert (error["row"], error["field"]) == (1, "card")


def test_a_correction_over_http_stays_in_its_window_though_nothing_has_been_read(client, clock):
    client.patch("/tables/payments/rows?payment_id=p2", json={"amount": 25.0})
    client.delete("/tables/payments/rows?payment_id=p1")
    clock.advance(seconds=1)
    row = client.get("/tables/activity/rows?card=ada").json()["row"]
    assert (row["payments_1h"], row["spent_7d"]) == (0, 25.0)


def test_a_lookup_ends_its_windows_at_the_requests_time_then_hops_and_derives(client, clock):
    request = attempt(clock, at=ago(clock, 40))
    answer = client.post("/feature-sets/fraud/lookup", json=request).json()
    features = {"payments_1h": 1, "spent_7d": 20.0, "idle_s": 3060.0, "country": "FR", "risk": 0.25}
    assert answer["row"] == request | features | {"share": 1 / 3}
    assert answer["status"] == dict.fromkeys(["activity", "shops", "countries"], "found")


def test_a_score_and_its_skew_use_the_computed_features(serve, store, clock):
    labels = [attempt(clock, amount=float(amount), fraud=amount > 50) for amount in range(1, 101)]
    model = cn.fit(store.join(labels, fraud), contract=fraud.contract, target="fraud")
    client = serve(**SERVED, models={"fraud": model})
    answers = client.post("/models/fraud/score", json=[attempt(clock), attempt(clock, amount=90)]).json()
    assert [(each["prediction"], each["row"]["share"]) for each in answers] == [(False, 0.25), (True, 0.75)]
    assert audited(client, store).checked == 2
    assert "current rows against" in client.get("/").text


def test_an_exception_in_a_derived_feature_is_a_clean_error(client, store, clock):
    response = client.post("/feature-sets/fraud/lookup", json=[attempt(clock), attempt(clock, amount=-30)])
    assert response.status_code == 422
    assert "row 1: share(amount=-30.0, spent_7d=30.0) raised ZeroDivisionError" in response.json()["error"]
    assert logged(client, store) == []


def test_a_key_that_a_table_refuses_is_named_beside_a_hop(serve, clock):
    class Bank(cn.Contract):
        card: str = Field(max_length=3)
        opened: datetime

    banks = cn.Table("banks", Bank, key="card", event_time="opened")
    checked = cn.FeatureSet("checked", request=Attempt, tables=[banks, shops, countries])
    client = serve(tables=[], feature_sets=[checked])
    client.post("/tables/banks/rows", json={"card": "ada", "opened": ago(clock, 1)})
    response = client.post("/feature-sets/checked/lookup", json=[attempt(clock), attempt(clock, card="long")])
    assert [(each["row"], each["field"]) for each in response.json()["errors"]] == [(1, "card")]


def test_openapi_and_the_home_page_describe_what_is_computed(client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert list(document["paths"]["/tables/activity/rows"]) == ["get"]
    assert schemas["activityRow"]["properties"]["payments_1h"]["type"] == "integer"
    assert {"share", "risk", "spent_7d"} <= set(schemas["fraud"]["required"])
    page = client.get("/").text
    for text in ("4 aggregates", "sum of amount within 7 days where status is paid", "Derives share"):
        assert text in page


def test_a_key_may_hold_the_event_time(client, store, clock):
    first, second = ({"sensor": "s|1", "at": ago(clock, minutes)} for minutes in (10, 20))
    client.post("/tables/readings/rows", json=[first | {"celsius": 1}, second | {"celsius": 2}])
    assert client.patch("/tables/readings/rows", params=first, json={"celsius": 5}).status_code == 200
    assert client.delete("/tables/readings/rows", params=second).json()["late"] == 0
    answers = client.post("/tables/readings/read", json=[first, second]).json()
    assert [each["row"] for each in answers] == [first | {"celsius": 5.0}, None]
    assert client.get("/tables/warmth/rows", params={"sensor": "s|1"}).json()["row"]["mean_1h"] == 5
    seconds = int(datetime.fromisoformat(first["at"]).timestamp())
    assert feast(client, {"sensor": ["s|1"], "at": [seconds]}, features=["readings:celsius"])["celsius"] == [
        5
    ]
    report = audited(client, store, tables=[readings, warmth])
    assert (report.checked, report.clean) == (4, True)


def feast(client, entities, **request):
    response = client.post("/get-online-features", json={"entities": entities, **request})
    assert response.status_code == 200, response.text
    names, columns = response.json()["metadata"]["feature_names"], response.json()["results"]
    assert all(all(column["event_timestamps"]) for column in columns)
    return {name: column["values"] for name, column in zip(names, columns, strict=True)}


def test_feast_reads_an_aggregate_alone_or_beside_a_table(client):
    assert feast(client, {"card": ["ada", "eve"]}, features=["activity:spent_7d"])["spent_7d"] == [30, 0]
    both = feast(client, {"shop": ["deli"]}, features=["sales:takings", "shops:country"])
    assert both == {"shop": ["deli"], "takings": [37], "country": ["FR"]}


def test_feast_gets_a_feature_sets_hops_and_derived_features_from_the_whole_request(client, store, clock):
    seconds = int(clock.now().timestamp())
    entities = {"card": ["ada", "bob"], "shop": ["deli", "new"], "at": [seconds] * 2, "amount": [10, 7]}
    columns = feast(client, entities, feature_service="fraud")
    assert (columns["risk"], columns["share"]) == ([0.25, None], [0.25, 0.5])
    columns = feast(client, entities, feature_service="fraud", full_feature_names=True)
    assert (columns["activity__spent_7d"], columns["fraud__share"]) == ([30, 7], [0.25, 0.5])
    report = audited(client, store)
    assert (report.checked, report.clean) == (4, True)
    del entities["amount"]
    refusal = client.post("/get-online-features", json={"entities": entities, "feature_service": "fraud"})
    assert (refusal.status_code, refusal.json()["errors"][0]["field"]) == (422, "amount")


def test_the_audit_replays_windows_exactly_after_late_events_and_corrections(client, store, clock):
    for step in range(12):
        late = attempt(clock, payment_id=f"p{step % 5}", at=ago(clock, 17 * step), amount=0.1 * 99**step)
        client.post("/tables/payments/rows", json=late)
        client.get("/tables/activity/rows?card=ada")
        client.post("/feature-sets/fraud/lookup", json=attempt(clock, at=ago(clock, 7 * step)))
        clock.advance(minutes=step)
    report = audited(client, store)
    assert (report.checked, report.differences, report.skipped) == (24, (), {})


def test_the_audit_replays_a_time_that_the_server_filled_in(serve, store, clock):
    class Now(cn.Contract):
        card: str
        at: datetime = Field(default_factory=lambda: clock.now())

    served = {"tables": [], "feature_sets": [cn.FeatureSet("now", request=Now, at="at", tables=[activity])]}
    client = serve(**served)
    client.post("/feature-sets/now/lookup", json={"card": "ada"})
    clock.advance(hours=2)
    report = audited(client, store, **served)
    assert (report.checked, report.differences) == (1, ())


def test_the_audit_tells_the_two_zeros_apart(client, store, clock):
    def share(amount: float, spent_7d: float) -> float:
        return -amount / (amount + spent_7d)

    client.post("/feature-sets/fraud/lookup", json=attempt(clock, amount=0))
    changed = cn.FeatureSet("fraud", request=Attempt, at="at", tables=[activity], derived=[share])
    (difference,) = audited(client, store, feature_sets=[changed]).differences
    assert "share: served 0.0, but the join gives -0.0" in str(difference)


def test_erasing_a_row_removes_the_answers_that_counted_it_and_the_rest_replay(client, store, clock):
    for card in ("ada", "bob", "eve"):
        client.post("/feature-sets/fraud/lookup", json=attempt(clock, card=card))
    client.app.flush()
    store.erase(payments, "p1")
    report = audited(client, store)
    assert (report.checked, report.clean, report.skipped) == (2, True, {})
    assert not any("ada" in request for _, request in logged(client, store))


@pytest.mark.parametrize(("source", "key"), [(activity, "secret"), (payments, "p9")])
def test_an_erase_reaches_the_answers_of_every_group_that_a_row_was_ever_in(serve, store, clock, source, key):
    client = serve(tables=[cn.Aggregate("latest", payments, by="shop", features={"who": cn.Last("card")})])
    for shop in ("cafe", "books"):
        store.put(payments, attempt(clock, payment_id="p9", card="secret", shop=shop, at=ago(clock, 1)))
        assert client.get(f"/tables/latest/rows?shop={shop}").json()["row"]["who"] == "secret"
    client.get("/tables/latest/rows?shop=deli")
    assert len(logged(client, store)) == 3
    assert str(store.erase(source, key)).splitlines()[0].endswith("with 2 requests from the serving log")
    (kept,) = store.served.newest_first()
    assert b"deli" in kept.request
    assert b"secret" not in kept.answer


def test_an_erase_reaches_answers_that_counted_rows_which_retention_has_dropped(serve, store, clock):
    day = timedelta(days=1)
    brief = cn.Table("brief", payments.contract, key="payment_id", event_time="at", ttl=day, retention=day)
    store.put(brief, attempt(clock, payment_id="p9", card="secret", at=ago(clock, 1)))
    client = serve(tables=[cn.Aggregate("latest", brief, by="shop", features={"who": cn.Last("card")})])
    for _ in range(2):
        client.get("/tables/latest/rows?shop=deli")
        clock.advance(days=1.5)
        store.compact()
    client.get("/tables/latest/rows?shop=deli")
    client.app.flush()
    assert store.history(brief).is_empty()
    assert any(b"secret" in each.answer for each in store.served.newest_first())
    store.erase(cn.Aggregate("cards", brief, by="card", features={"n": cn.Count()}), "secret")
    assert [b"secret" in each.answer for each in store.served.newest_first()] == [False]


def test_a_request_too_far_ahead_of_the_clock_is_refused_by_row_and_field(client, store, clock):
    requests = [attempt(clock, at=ago(clock, minutes)) for minutes in (-5, -6)]
    refusal = client.post("/feature-sets/fraud/lookup", json=requests)
    (error,) = refusal.json()["errors"]
    assert (refusal.status_code, error["row"], error["field"], error["type"]) == (
        422,
        1,
        "at",
        "time_in_future",
    )
    entities = {name: [value] for name, value in requests[1].items()}
    refusal = client.post("/get-online-features", json={"entities": entities, "feature_service": "fraud"})
    assert (refusal.status_code, logged(client, store)) == (422, [])
    assert client.post("/feature-sets/fraud/lookup", json=requests[0]).status_code == 200


def test_erasing_a_group_reaches_every_request_that_named_it_or_its_rows(serve, store, clock):
    by_shop = cn.FeatureSet("by_shop", request=Attempt, tables=[shops])
    client = serve(tables=[sales, visits], feature_sets=[fraud, by_shop])
    for card, payment in (("ada", "p1"), ("bob", "p3")):
        client.get(f"/tables/activity/rows?card={card}")
        client.get(f"/tables/visits/rows?card={card}&shop=deli")
        client.get(f"/tables/payments/rows?payment_id={payment}")
        for name in ("fraud", "by_shop"):
            client.post(f"/feature-sets/{name}/lookup", json=attempt(clock, card=card))
    before = logged(client, store)
    client.get("/tables/activity/rows?card=ada")  # Still in the server's buffer at the erase.
    store.erase(activity, "ada")
    assert sorted(logged(client, store)) == sorted(before[:5])
    assert not any("ada" in request or "p1" in request for _, request in before[:5])
