import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from colonnade import Contract, FeatureStore, PersistenceError, Table
from colonnade.features import ContractChangeError
from tests.server.definitions import Borrower
from tests.server.records import borrower, loan


def scraped(client, name):
    """A metric's values, by the values of its labels in the order of their names."""
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.name == f"colonnade_{name}"
    }


def test_latency_is_counted_by_operation_and_status(client):
    for query in ("borrower_id=1", "borrower_id=2", "borrower_id=x"):
        client.get(f"/tables/borrowers/rows?{query}")
    client.get("/made/up")
    assert scraped(client, "request_seconds_count") == {
        ("GET /tables/borrowers/rows", "200"): 2,
        ("GET /tables/borrowers/rows", "422"): 1,
        ("unknown", "404"): 1,
    }


def test_rejections_and_coercions_are_counted_by_field_and_no_caller_can_add_a_label(client):
    lookup = "/feature-sets/risk/lookup"
    client.post(lookup, json=[loan(amount=-1), loan(amount=0), loan(made_up=1), loan(also_made_up=1)])
    client.post(lookup, json=[loan(amount="5"), loan(amount="6", borrower_id=1.0), loan(term="36 months")])
    assert scraped(client, "rejections_total") == {
        ("amount", "risk", "greater_than"): 2,
        ("", "risk", "extra_forbidden"): 2,
    }
    assert scraped(client, "coercions_total") == {("amount", "risk"): 2, ("borrower_id", "risk"): 1}


def test_misses_and_writes_are_counted_by_table(client, clock):
    client.post("/tables/borrowers/read", json=[1, 2, 3, 4, 5])
    client.post("/feature-sets/risk/lookup", json=loan(state="NY"))
    client.post("/tables/borrowers/rows", json=[borrower(key, clock.now()) for key in (7, 8)])
    assert scraped(client, "reads_total") == {
        ("found", "borrowers"): 2,
        ("expired", "borrowers"): 1,
        ("deleted", "borrowers"): 1,
        ("missing", "borrowers"): 2,
        ("missing", "market"): 1,
    }
    assert scraped(client, "writes_total") == {("borrowers",): 2}


def test_freshness_follows_the_clock(client, clock):
    clock.advance(hours=2)
    assert scraped(client, "table_write_age_seconds")["market",] == 7200
    assert scraped(client, "table_event_age_seconds")["market",] == 32 * 86400 + 7200
    assert scraped(client, "table_rows") == {("borrowers",): 2, ("market",): 2}


def test_a_table_is_idle_just_when_its_last_row_expires_though_the_clocks_change(serve, store, clock):
    class Daily(Contract, timezone="America/New_York"):
        shop: int
        day: date

    daily = Table("daily", Daily, key="shop", event_time="day", ttl=timedelta(days=1))
    clock.advance((datetime(2024, 11, 4, 4, 30, tzinfo=UTC) - clock.now()).total_seconds())
    store.put(daily, {"shop": 1, "day": "2024-11-03"})  # A day of 25 hours, with half an hour left.
    app = serve(tables=[daily], feature_sets=()).app
    assert (store.get(daily, 1) is None, app.idle_tables()) == (False, {})
    clock.advance(hours=0.5)
    assert (store.get(daily, 1) is None, app.idle_tables()) == (True, {"daily": "expired"})


@pytest.mark.skipif(os.name != "posix", reason="elsewhere an open file cannot be removed")
def test_a_store_that_is_down_fails_readiness_and_reads_but_not_health_or_metrics(client, store):
    assert client.get("/ready").status_code == client.head("/ready").status_code == 200
    store.location.unlink()
    paths = ("/health", "/metrics", "/ready", "/tables/borrowers/rows?borrower_id=1")
    assert [client.get(path).status_code for path in paths] == [200, 200, 503, 503]
    with pytest.raises(PersistenceError, match=store.location.name):
        store.tables()
    assert store.location.name not in client.get("/ready").text


def test_definitions_that_do_not_fit_the_store_stop_the_start(serve):
    changed = Table("borrowers", Borrower, key="borrower_id", event_time="updated_at", ttl=timedelta(hours=1))
    with pytest.raises(ContractChangeError):
        serve(tables=[changed], feature_sets=())


@pytest.mark.parametrize("location", [None, "new.db"])
def test_a_new_store_is_ready_and_takes_writes(serve, running, clock, location):
    store = running.enter_context(FeatureStore(location, clock=clock))
    client = serve(on=store)
    assert client.get("/ready").status_code == 200
    assert client.get("/").text.count("has no rows") == 3
    client.post("/tables/borrowers/rows", json=borrower(1, clock.now()))
    assert client.get("/tables/borrowers/rows?borrower_id=1").json()["status"] == "found"


@pytest.mark.skipif(os.name != "posix", reason="elsewhere an open file cannot be removed")
@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_a_server_whose_file_is_gone_is_not_ready_and_acknowledges_nothing(client, store, clock, fate):
    store.backup("backup.db")
    assert client.get("/ready").status_code == 200
    if fate == "removed":
        store.location.unlink()
    else:
        Path("backup.db").replace(store.location)
    assert client.get("/ready").status_code == 503
    assert client.post("/tables/borrowers/rows", json=borrower(5, clock.now())).status_code == 503
