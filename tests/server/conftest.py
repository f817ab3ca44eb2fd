import os
import random
from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from colonnade import FeatureStore, Settings, fit
from colonnade.server import create_app
from tests.server.definitions import Loan, oddments, risk
from tests.server.records import fill, loan


@pytest.fixture(autouse=True)
def _no_settings_from_outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("COLONNADE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def store(tmp_path, clock):
    with FeatureStore(tmp_path / "colonnade.db", clock=clock) as store:
        fill(store, clock.now())
        yield store


@pytest.fixture
def running(store):
    """Ends what a test starts, last first, and before `store` closes."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(store, running):
    """Starts an app in this process, and gives a client of it on this machine."""

    def start(*, on=store, tables=(oddments,), feature_sets=(risk,), models=None, **settings):
        app = create_app(
            on, tables=tables, feature_sets=feature_sets, models=models, settings=Settings(**settings)
        )
        return running.enter_context(TestClient(app, "http://localhost", client=("127.0.0.1", 50000)))

    return start


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture(scope="session")
def loans():
    draw = random.Random(0)
    return [
        loan(amount=round(draw.lognormvariate(9, 0.4)), purpose=draw.choice(["car", "house"]))
        for _ in range(600)
    ]


@pytest.fixture(scope="session")
def risk_model(loans):
    """Trained on a feature set, so that scoring needs a lookup."""
    looked_up = {"income": 45000.0, "note": None, "rate": 0.1065}
    rows = [each | looked_up | {"default": int(each["amount"] > 9000)} for each in loans]
    return fit(rows, contract=risk.contract, target="default")


@pytest.fixture(scope="session")
def plain_model(loans):
    return fit([each | {"loss": each["amount"] / 10} for each in loans], contract=Loan, target="loss")


class Hooked:
    """An estimator that predicts its first column, after any call that a test gives it."""

    before_predicting = None

    def fit(self, _matrix, _target):
        return self

    def predict(self, matrix):
        if self.before_predicting:
            self.before_predicting()
        return matrix[:, 0]


@pytest.fixture
def hooked_model(loans):
    rows = [each | {"loss": each["amount"] / 10} for each in loans[:50]]
    return fit(rows, contract=Loan, target="loss", estimator=Hooked())
