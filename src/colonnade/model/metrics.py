"""How good predictions are: each metric with its standard error, in a trial and once a model is live."""

from dataclasses import dataclass, field
from math import exp, sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from colonnade.model.errors import TargetError
from colonnade.model.predictors.outputs import Outputs
from colonnade.model.target import Target

#: The metrics that lie between 0 and 1, and of which more is better.
SHARES = ("AUC", "accuracy")
#: The log loss over that of the best constant. Unlike the log loss, it hardly moves with the classes' shares.
RELATIVE_LOSS = "relative loss"

_Z_95 = 1.959964
_FEWEST_FOR_A_VARIANCE = 10


@dataclass(frozen=True)
class Figure:
    """A metric's value, with its 95% interval and its standard error."""

    value: float
    low: float
    high: float
    error: float
    #: The effective number of rows. For an AUC, that is about the number in the rarer class.
    weight: float


@dataclass(frozen=True)
class Evaluation:
    """How well a model predicts, beside how well a constant would."""

    metric: Literal["AUC", "accuracy", "RMSE"]
    value: float
    baseline: float
    rows: int
    figures: dict[str, Figure] = field(default_factory=dict, compare=False, repr=False)

    @property
    def beats_baseline(self) -> bool:
        return self.value < self.baseline if self.metric == "RMSE" else self.value > self.baseline

    def __str__(self) -> str:
        trivial = {"AUC": "guessing", "accuracy": "always the commonest class", "RMSE": "always the mean"}
        value, baseline = shown(self.value), shown(self.baseline)
        return f"{self.metric} {value} on {self.rows:,} rows ({trivial[self.metric]}: {baseline})"


def shown(value: float) -> str:
    return f"{value:,.3f}" if abs(value) >= 0.01 else f"{value:.3g}"


def evaluate(target: Target, truths: NDArray[Any], outputs: Outputs) -> Evaluation:
    """The main metric, beside its baseline: the best that any constant does on these same rows."""
    rows, figures = len(truths), measure(target, truths, outputs)
    if not target.classes:
        return Evaluation("RMSE", figures["RMSE"].value, float(truths.std()), rows, figures)
    if (truths < 0).all():
        raise TargetError(
            f'no value of "{target.name}" is one of the model\'s classes, {list(target.classes)}'
        )
    if "AUC" in figures:
        return Evaluation("AUC", figures["AUC"].value, 0.5, rows, figures)
    commonest = int(np.unique_counts(truths).counts.max())
    return Evaluation("accuracy", figures["accuracy"].value, commonest / rows, rows, figures)


def measure(target: Target, truths: NDArray[Any], outputs: Outputs) -> dict[str, Figure]:
    """Each metric that some rows have. `truths` are as `Target.truths` gives them.

    The bias is what was predicted less what happened: an amount, or the share of the positive class.
    """
    predictions, probabilities = outputs
    if not target.classes:
        misses = predictions - truths
        squared = _loss(misses**2)
        value, low, high = map(sqrt, (squared.value, squared.low, squared.high))
        root = Figure(value, low, high, value and squared.error / value / 2, squared.weight)
        return {"RMSE": root, "MAE": _loss(np.abs(misses)), "bias": _mean(misses)}
    right = _mean(predictions == truths)
    figures = {"accuracy": _share(right.value, 0, right.weight)}
    if probabilities is None:
        return figures
    given = np.where(truths < 0, 0, np.take_along_axis(probabilities, truths[:, None], axis=1)[:, 0])
    losses = -np.log(given.clip(np.finfo(float).eps, 1))
    figures["log loss"] = _loss(losses)
    # What each row would lose if every class were given its own share of these rows.
    if (blind := -np.log(np.bincount(truths + 1)[truths + 1] / len(truths))).any():
        ratio = losses.sum() / blind.sum()
        figures[RELATIVE_LOSS] = _loss(ratio + (losses - ratio * blind) / blind.mean())
    if target.positive is None:
        return figures
    place = target.classes.index(target.positive)
    scores, is_positive = probabilities[:, place], truths == place
    figures["bias"] = _mean(scores - is_positive)
    has_both = truths.min() == 0 and truths.max() == 1
    return {"AUC": auc(scores, is_positive)} | figures if has_both else figures


def calibration_pairs(
    target: Target, truths: NDArray[Any], outputs: Outputs
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """What was predicted and what happened: amounts, or for the positive or else the likeliest class."""
    if (each := outputs.probabilities) is None:
        return None if target.classes else (outputs.predictions, truths)
    if target.positive is None:
        return each.max(axis=1), truths == each.argmax(axis=1)
    place = target.classes.index(target.positive)
    return each[:, place], truths == place


def auc(scores: NDArray[Any], is_positive: NDArray[np.bool_]) -> Figure:
    """The chance that a positive row scores above a negative one, with DeLong's standard error."""

    def shares_below(own: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
        return (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / (2 * len(others))

    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    wins, losses = shares_below(positives, negatives), shares_below(negatives, positives)
    error = sqrt(wins.var() / len(wins) + losses.var() / len(losses))
    is_enough = min(len(wins), len(losses)) >= _FEWEST_FOR_A_VARIANCE
    return _share(float(wins.mean()), error if is_enough else 0, len(wins) * len(losses) / len(scores))


def _mean(values: NDArray[Any]) -> Figure:
    value, error = float(values.mean()), float(values.std()) / sqrt(max(1, len(values) - 1))
    return Figure(value, value - _Z_95 * error, value + _Z_95 * error, error, len(values))


def _loss(losses: NDArray[Any]) -> Figure:
    """A mean that is never negative. Its interval is even on a log scale."""
    mean = _mean(losses)
    factor = exp(min(_Z_95 * mean.error / mean.value, 100)) if mean.value > 0 else 1
    return Figure(mean.value, mean.value / factor, mean.value * factor, mean.error, mean.weight)


def _share(value: float, error: float, weight: float) -> Figure:
    """A share with Wilson's interval. The sample size is the one that `error` implies, or else `weight`."""
    tosses = value * (1 - value) / error**2 if error else weight
    error, pull = sqrt(value * (1 - value) / tosses), _Z_95**2 / tosses
    middle, half = (value + pull / 2) / (1 + pull), sqrt((_Z_95 * error) ** 2 + pull**2 / 4) / (1 + pull)
    return Figure(value, max(0, min(value, middle - half)), min(1, max(value, middle + half)), error, weight)
