"""How well a model predicts, beside how well a constant would."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from colonnade.model.errors import TargetError
from colonnade.model.outputs import Outputs
from colonnade.model.target import Target


@dataclass(frozen=True)
class Evaluation:
    metric: Literal["AUC", "accuracy", "RMSE"]
    value: float
    baseline: float
    rows: int

    @property
    def beats_baseline(self) -> bool:
        return self.value < self.baseline if self.metric == "RMSE" else self.value > self.baseline

    def __str__(self) -> str:
        trivial = {"AUC": "guessing", "accuracy": "always the commonest class", "RMSE": "always the mean"}
        value, baseline = (f"{n:,.3f}" if n >= 0.01 else f"{n:.3g}" for n in (self.value, self.baseline))
        return f"{self.metric} {value} on {self.rows:,} rows ({trivial[self.metric]}: {baseline})"


def evaluate(target: Target, truths: NDArray[Any], outputs: Outputs) -> Evaluation:
    """The baseline is the best that any constant does on these same rows."""
    rows = len(truths)
    if not target.classes:
        error = np.sqrt(np.mean((outputs.predictions - truths) ** 2))
        return Evaluation("RMSE", float(error), float(truths.std()), rows)
    if (truths < 0).all():
        raise TargetError(
            f'no value of "{target.name}" is one of the model\'s classes, {list(target.classes)}'
        )
    present, counts = np.unique_counts(truths)
    if len(target.classes) == 2 and present.tolist() == [0, 1] and outputs.probabilities is not None:
        from sklearn.metrics import roc_auc_score

        return Evaluation("AUC", float(roc_auc_score(truths, outputs.probabilities[:, 1])), 0.5, rows)
    return Evaluation(
        "accuracy", float(np.mean(outputs.predictions == truths)), int(counts.max()) / rows, rows
    )
