"""Every later version must open a trained model and what serving it left. Never write a kept file again.

`python -m tests.quality.test_format FOLDER` writes both in the current formats.
"""

import shutil
import sys
from datetime import datetime
from pathlib import Path

import pytest

import colonnade as cn
from colonnade.model import train
from colonnade.serving import audit
from colonnade.serving.quality_report import last_quality
from colonnade.testing import FakeClock

FORMATS = Path(__file__).parents[1] / "formats"
STORE, MODEL = "served-v2-quality.db", "model-2-trained.model"


class Order(cn.Contract):
    order: int
    size: float

    @cn.rule
    def is_small(self) -> bool:
        return self.size < 1000


class Return(cn.Contract):
    order: int
    at: datetime
    returned: bool


returns = cn.Table("returns", Return, key="order", event_time="at")
ORDERS = [{"order": n, "size": n * 7 % 200} for n in range(200)]
ROWS = [each | {"returned": (each["size"] >= 100) != (each["order"] == 3)} for each in ORDERS]


def history(within):
    seen = cn.Aggregate("seen", returns, by="order", features={"earlier": cn.Count(within=within)})
    return cn.FeatureSet("history", request=Order, tables=[seen])


def write_samples(folder):
    """A model with a rule, a trial and a leak, its and a shadow's predictions, a report, and a lookup."""
    model, _ = train(ROWS, contract=Order, target="returned", positive=False)
    model.save(folder / MODEL)
    shadow, clock = cn.fit(ROWS[:100], contract=Order, target="returned"), FakeClock()
    with cn.FeatureStore(folder / STORE, clock=clock) as store:
        with cn.Scorer(store, None, model, name="orders", shadow=shadow) as scorer:
            scorer.score_many(ORDERS)
        store.ingest(returns, [each | {"at": clock.now()} for each in ROWS], ignore_extra=True)
        cn.quality(store, "orders", returns, target="returned")
        clock.advance(hours=2)
        with cn.Scorer(store, history("1d")) as scorer:
            scorer.lookup(ORDERS[0])


@pytest.fixture
def sample(tmp_path, clock):
    clock.advance(hours=3)
    with cn.FeatureStore(shutil.copy(FORMATS / STORE, tmp_path), clock=clock) as store:
        yield store


def test_a_trained_model_of_version_2_keeps_its_version_rule_trial_and_leaks():
    model = cn.Model.load(FORMATS / MODEL, contract=Order)
    assert (model.version, model.positive, list(model.leaks)) == ("5d7aabe6", False, ["size"])
    assert (model.evaluation.metric, model.evaluation.figures["accuracy"].weight) == (
        "AUC",
        model.evaluation.rows,
    )
    assert len(model.description.rules) == 1
    assert [model.score({"order": 9, "size": size}).prediction for size in (5, 195)] == [False, True]


def test_the_kept_quality_report_of_version_2_is_what_its_predictions_give(sample):
    kept = last_quality(sample, "orders")
    assert [(each.shadow, each.predictions, each.outcomes) for each in kept.periods] == [
        (False, 200, 200),
        (True, 200, 200),
    ]
    assert kept.periods[0].model == "5d7aabe6"
    again = cn.quality(sample, "orders", returns, target="returned")
    for old, new in zip(kept.periods, again.periods, strict=True):
        assert old.figures["AUC"].value == pytest.approx(new.figures["AUC"].value)


def test_a_lookup_of_version_2_says_which_window_served_it(sample):
    same, other = (audit(sample, feature_sets=[history(within)]) for within in ("1d", "1h"))
    assert (same.checked, same.differences) == (1, ())
    assert other.skipped["history served earlier under another definition"] == 1


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
