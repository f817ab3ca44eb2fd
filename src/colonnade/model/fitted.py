"""All that fitting learns: how to encode a contract's rows, and how to predict from that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.model.encoder import Encoder, Matrix
from colonnade.model.evaluation import Evaluation, evaluate
from colonnade.model.outputs import Outputs, Predictor
from colonnade.model.target import Target

if TYPE_CHECKING:
    from polars import DataFrame, Series

_CELLS_AT_ONCE = 16_000_000


@dataclass(frozen=True)
class Fitted:
    target: Target
    encoder: Encoder
    predictor: Predictor
    estimator: Any | None  # a file that holds a forest leaves the estimator out
    likeliest_wins: bool
    probes: Matrix  # made-up rows, on which a loaded predictor must repeat its answers

    def answers(self) -> Outputs:
        # A copy, since an estimator may scale its input in place.
        return self.predictor.predict(self.probes.copy())

    def predict_frame(self, frame: DataFrame) -> Outputs:
        if frame.is_empty():
            # Estimators refuse an empty matrix, and an empty answer still needs its shape.
            predictions, probabilities = self.answers()
            return Outputs(predictions[:0], None if probabilities is None else probabilities[:0])
        slices = frame.iter_slices(_CELLS_AT_ONCE // len(self.encoder.columns))
        parts = [self.predictor.predict(self.encoder.encode_frame(rows)) for rows in slices]
        each = [part.probabilities for part in parts if part.probabilities is not None]
        return Outputs(
            np.concatenate([part.predictions for part in parts]), np.concatenate(each) if each else None
        )

    def evaluate(self, features: DataFrame, targets: Series) -> Evaluation:
        return evaluate(self.target, self.target.truths(targets), self.predict_frame(features))
