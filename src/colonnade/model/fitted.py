"""All that fitting learns: how to encode a contract's rows, and how to predict from that."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from colonnade.model.encoder import Encoder, Matrix
from colonnade.model.evaluation import Evaluation, evaluate
from colonnade.model.linear import Linear
from colonnade.model.outputs import Outputs, Predictor, joined
from colonnade.model.scores import frame_of
from colonnade.model.target import Target

if TYPE_CHECKING:
    from polars import DataFrame, Series

_CELLS_AT_ONCE = 16_000_000
_SUMS_IN_CACHE = 100_000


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

    def score_frame(self, frame: DataFrame) -> DataFrame:
        return frame_of(self._predict_slices(frame), self.target)

    def evaluate(self, features: DataFrame, targets: Series) -> Evaluation:
        return evaluate(self.target, self.target.truths(targets), joined(self._predict_slices(features)))

    def _predict_slices(self, frame: DataFrame) -> list[Outputs]:
        encoder, predictor = self.encoder, self.predictor
        if frame.is_empty():
            # Estimators refuse an empty matrix, and an empty answer still needs its shape.
            predictions, probabilities = self.answers()
            return [Outputs(predictions[:0], None if probabilities is None else probabilities[:0])]
        if not isinstance(predictor, Linear):
            slices = frame.iter_slices(_CELLS_AT_ONCE // len(encoder.columns))
            return [predictor.predict(encoder.encode_frame(rows)) for rows in slices]

        def predict(rows: DataFrame) -> Outputs:
            return predictor.predict_blocks(encoder.blocks(rows), rows=rows.height)

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return list(threads.map(predict, frame.iter_slices(_SUMS_IN_CACHE // len(predictor.weights))))
