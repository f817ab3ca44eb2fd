"""A model's answer: a `Score` for a record, and the same values as columns for a frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from colonnade.model.outputs import Outputs
from colonnade.model.target import Label, Target

if TYPE_CHECKING:
    from polars import DataFrame


@dataclass(frozen=True, slots=True)
class Score:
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
