"""Every later version must open the serving logs that earlier ones wrote. Never write a kept file again.

`python -m tests.serving.test_format FILE` writes one in the current format.
"""

import shutil
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import Field
from starlette.testclient import TestClient

from colonnade import Contract, FeatureSet, FeatureStore, fit
from colonnade.features.serving_log import ExchangeBatch
from colonnade.server import audit, create_app, logged_rows
from colonnade.serving.predictions import lost_predictions, predictions
from colonnade.testing import FakeClock
from tests.server.definitions import borrowers, market, oddments
from tests.server.records import fill, oddment

FORMATS = Path(__file__).parents[1] / "formats"


class Ask(Contract):
    borrower_id: int
    term: int = Field(36, alias="Term")


ask = FeatureSet("ask", request=Ask, tables=[borrowers])
DECLARED = {"tables": [market, oddments], "feature_sets": [ask]}
ROWS = [{"borrower_id": 1, "term": term, "income": 1.0, "note": None, "y": term} for term in range(30)]


def write_sample(path):
    """Two segments, with each kind of exchange. An erase has rewritten the first, and dropped a request."""
    clock = FakeClock()
    with FeatureStore(path, clock=clock) as store:
        fill(store, clock.now())
        app = create_app(store, models={"plain": fit(ROWS, contract=Ask, target="y")}, **DECLARED)
        with TestClient(app, "http://localhost", client=("127.0.0.1", 1)) as client:
            client.post("/tables/oddments/rows", json=oddment())
            client.get("/tables/oddments/rows?serial=7")
            client.post("/tables/borrowers/read", json=[1, "2", {"borrower_id": 3}, [4]])
            client.get("/tables/market/rows?state=CA&purpose=house")
            app.flush()
            store.erase(market, ("CA", "house"))
            store.served.append(ExchangeBatch(), max_bytes=1 << 20, dropped=1)
            clock.advance(hours=1)
            client.post(
                "/feature-sets/ask/lookup", json=[{"borrower_id": 1, "Term": "60"}, {"borrower_id": 2}]
            )
            client.post("/models/plain/score", json={"borrower_id": 5, "term": 12})
            entities = {"state": ["CA"], "purpose": ["car"]}
            client.post("/get-online-features", json={"features": ["market:rate"], "entities": entities})
            client.post("/models/plain/score", json={"borrower_id": 6, "term": "long"})


@pytest.fixture(params=["served-v1.db", "served-v2.db"])
def sample(request, tmp_path, clock):
    clock.advance(hours=2)
    with FeatureStore(shutil.copy(FORMATS / request.param, tmp_path), clock=clock) as store:
        yield store


def test_the_audit_replays_the_log_of_an_earlier_version(sample):
    report = audit(sample, **DECLARED)
    assert (report.checked, report.differences, report.dropped) == (8, (), 1)
    assert report.skipped == {"Ask is scored with no lookup": 1}


def test_skew_reads_the_log_of_an_earlier_version(sample):
    assert logged_rows(sample, fit(ROWS, contract=ask.contract, target="y")) == [
        {"borrower_id": 1, "term": "60", "income": 45000, "note": None},
        {"borrower_id": 2, "income": None, "note": None},
    ]
    assert logged_rows(sample, fit(ROWS, contract=Ask, target="y")) == [{"borrower_id": 5, "term": 12}]


def test_the_log_of_an_earlier_version_takes_requests_erases_and_retention(sample, serve, clock):
    def sources():
        return [exchange.source for exchange in sample.served.newest_first()]

    sample.erase(borrowers, 5)
    assert sources() == ["market", "ask", "borrowers", "oddments"]
    client = serve(on=sample, log_retention=timedelta(minutes=90))
    client.get("/tables/oddments/rows?serial=7")
    client.app.flush()
    assert sources() == ["oddments", "market", "ask"]
    assert sample.served.summary().exchanges == 3


def test_the_predictions_refusals_and_counts_of_an_earlier_version_open(tmp_path, clock):
    clock.advance(hours=2)
    with FeatureStore(shutil.copy(FORMATS / "served-v2.db", tmp_path), clock=clock) as store:
        (version,) = store.served.predictions.versions("plain")
        assert predictions(store, "plain")["_model", "borrower_id", "term"].rows() == [
            (version.version, 5, 12)
        ]
        assert [each.kind for each in store.served.newest_first("plain")] == ["refusal", "score"]
        assert sum(each.count for each in store.served.counts("requests")) == 8
        store.erase(borrowers, 5)
        assert lost_predictions(store, "plain") == {"erased": 1}


if __name__ == "__main__":
    write_sample(sys.argv[1])
