"""Each figure is scikit-learn's, its interval holds the truth 19 times in 20, and a fall is not chance."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn import metrics

from colonnade.model.falls import falls
from colonnade.model.metrics import auc, measure
from colonnade.model.predictors.outputs import Outputs
from colonnade.model.target import Target

AMOUNTS, CLASSES = Target("y"), Target("y", ("a", "b", "c"))


def ranked(random, rows, *, area=0.8, rate=0.1):
    truths = np.arange(rows) < rows * rate
    return auc(random.normal(truths * 2**0.5 * norm.ppf(area)), truths)


def missed(random, rows, *, scale=1.0, tail=0.5):
    misses = scale * random.lognormal(0, tail, rows)
    return measure(AMOUNTS, np.zeros(rows), Outputs(misses))["RMSE"]


def lost(random, rows):
    scores = random.beta(1, random.uniform(6, 12), rows)
    outputs = Outputs(np.zeros(rows), np.array([1 - scores, scores]).T)
    return measure(Target("y", (0, 1)), (random.random(rows) < scores) * 1, outputs)["relative loss"]


def guessed(random, rows, *, accuracy=0.9):
    return measure(CLASSES, np.zeros(rows, int), Outputs((random.random(rows) > accuracy) * 1))["accuracy"]


def test_an_auc_with_ties_is_scikit_learns():
    random = np.random.default_rng(0)
    truths = random.random(500) < 0.3
    scores = random.normal(truths).round()
    assert auc(scores, truths).value == pytest.approx(metrics.roc_auc_score(truths, scores), abs=1e-12)


@pytest.mark.parametrize(
    ("draw", "truth"),
    [(ranked, 0.8), (missed, np.exp(0.25)), (guessed, 0.9)],
    ids=["AUC", "RMSE", "accuracy"],
)
def test_an_interval_holds_the_truth_19_times_in_20(draw, truth):
    random = np.random.default_rng(0)
    held = [each.low <= truth <= each.high for each in (draw(random, 400) for _ in range(600))]
    assert 0.92 < np.mean(held) < 0.98


def test_a_perfect_figure_from_few_rows_is_still_in_doubt():
    assert auc(np.arange(6.0), np.arange(6) > 3).low < 0.5
    assert guessed(np.random.default_rng(0), 5, accuracy=1).low < 0.6


@pytest.mark.parametrize(
    ("metric", "draw"),
    [
        ("AUC", lambda random, rows: ranked(random, rows, area=0.97)),
        ("AUC", lambda random, rows: ranked(random, rows, area=0.7)),
        ("RMSE", lambda random, rows: missed(random, rows, tail=1.5)),
        ("accuracy", guessed),
        ("relative loss", lost),
    ],
)
def test_ninety_steady_periods_seldom_raise_an_alarm(metric, draw):
    random = np.random.default_rng(0)
    periods = [draw(random, 200) for _ in range(3000)]
    alarms = 0
    for _ in range(100):
        some = [periods[place] for place in random.choice(len(periods), 90, replace=False)]
        alarms += any(falls(metric, some, draw(random, 2000), tolerance=0))
    assert alarms <= 3


def found(metric, periods, training, tolerance=0.1):
    return [
        (run.start, run.stop, run.against) for run in falls(metric, periods, training, tolerance=tolerance)
    ]


def test_a_fall_is_placed_whether_or_not_training_gave_a_figure():
    random = np.random.default_rng(0)
    periods = [ranked(random, 2000, area=0.6 if 20 <= day < 23 else 0.8) for day in range(30)]
    assert found("AUC", periods, ranked(random, 5000)) == [(20, 23, "training")]
    assert found("AUC", periods, None) == [(20, 23, "earlier periods")]


def test_a_fall_too_small_for_one_period_shows_in_the_latest_together():
    random = np.random.default_rng(0)
    periods = [guessed(random, 100, accuracy=0.9 if day < 60 else 0.85) for day in range(92)]
    ((start, stop, _),) = found("accuracy", periods, guessed(random, 9000))
    assert start >= 60
    assert stop == 92 > start + 1


def test_a_sure_but_slight_fall_and_a_rise_are_no_alarm():
    random = np.random.default_rng(0)
    training, slight, better = (missed(random, 100_000, scale=scale) for scale in (1, 1.05, 0.5))
    assert found("RMSE", [slight], training) == found("RMSE", [better], training) == []
    assert found("RMSE", [slight], training, tolerance=0.01) == [(0, 1, "training")]
