"""From checked rows to scores, one by one or as a frame."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from colonnade.model.encoding import Encoder, Matrix
from colonnade.model.metrics import Evaluation, evaluate
from colonnade.model.predictors.linear import Linear
from colonnade.model.predictors.outputs import Outputs, Predictor, concatenated
from colonnade.model.target import Label, Target

if TYPE_CHECKING:
    from polars import DataFrame, Series

_CELLS_AT_ONCE = 16_000_000
_SUMS_IN_CACHE = 100_000


@dataclass(frozen=True, slots=True)
class Score:
    """A model's answer for one record."""

    prediction: Any  # a class, or an amount
    probabilities: dict[Label, float] | None = None
    #: Of two classes, the one that `probability` is of.
    positive: Label | None = None

    @property
    def probability(self) -> float | None:
        """Of two classes, the positive one's; of more, the predicted one's."""
        if self.probabilities is None:
            return None
        return self.probabilities[self.prediction if self.positive is None else self.positive]

    def as_dict(self) -> dict[str, Any]:
        """The record's row of `score_frame`."""
        if self.positive is not None:
            return {"prediction": self.prediction, "probability": self.probability, "positive": self.positive}
        each = self.probabilities or {}
        return {"prediction": self.prediction} | {f"probability_{label}": each[label] for label in each}


def scores_of(outputs: Outputs, target: Target) -> list[Score]:
    predictions, classes, positive = outputs.predictions.tolist(), target.classes, target.positive
    if not classes:
        return [Score(amount) for amount in predictions]
    if outputs.probabilities is None:
        return [Score(classes[place]) for place in predictions]
    return [
        Score(classes[place], dict(zip(classes, each, strict=True)), positive)
        for place, each in zip(predictions, outputs.probabilities.tolist(), strict=True)
    ]


def frame_of(parts: list[Outputs], target: Target) -> DataFrame:
    import polars as pl

    classes, positive = target.classes, target.positive
    places = {f"probability_{label}": place for place, label in enumerate(classes)}
    if positive is not None:
        places = {"probability": classes.index(positive)}
    scores = pl.concat(
        pl.DataFrame(
            {"prediction": predictions}
            | ({} if probabilities is None else {name: probabilities[:, at] for name, at in places.items()})
        )
        for predictions, probabilities in parts
    )
    if not classes:
        return scores
    labels = pl.Series("prediction", classes)
    scores = scores.replace_column(0, labels.gather(scores["prediction"]))
    if "probability" in scores.columns:
        return scores.with_columns(positive=pl.lit(positive, labels.dtype))
    return scores


@dataclass(frozen=True)
class Fitted:
    """All that fitting learns: how to encode rows, and how to predict from the matrix."""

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
        return evaluate(
            self.target, self.target.truths(targets), concatenated(self._predict_slices(features))
        )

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
