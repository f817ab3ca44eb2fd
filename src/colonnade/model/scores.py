"""A model's answer: a `Score` for a record, and the same values as columns for a frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from colonnade.model.outputs import Outputs
from colonnade.model.target import Label

if TYPE_CHECKING:
    from polars import DataFrame


@dataclass(frozen=True, slots=True)
class Score:
    prediction: Any  # a class, or an amount
    probabilities: dict[Label, float] | None = None

    @property
    def probability(self) -> float | None:
        """Of two classes, the second's (1, True); of more, the predicted one's."""
        if self.probabilities is None:
            return None
        classes = list(self.probabilities)
        return self.probabilities[classes[1] if len(classes) == 2 else self.prediction]

    def as_dict(self) -> dict[str, Any]:
        """The record's row of `score_frame`."""
        each = self.probabilities or {}
        return {"prediction": self.prediction} | {
            name: each[label] for label, name in _columns(tuple(each)).items()
        }


def scores_of(outputs: Outputs, classes: tuple[Label, ...]) -> list[Score]:
    predictions = outputs.predictions.tolist()
    if not classes:
        return [Score(amount) for amount in predictions]
    if outputs.probabilities is None:
        return [Score(classes[place]) for place in predictions]
    return [
        Score(classes[place], dict(zip(classes, each, strict=True)))
        for place, each in zip(predictions, outputs.probabilities.tolist(), strict=True)
    ]


def frame_of(parts: list[Outputs], classes: tuple[Label, ...]) -> DataFrame:
    import polars as pl

    places = {name: classes.index(label) for label, name in _columns(classes).items()}
    scores = pl.concat(
        pl.DataFrame(
            {"prediction": predictions}
            | ({} if probabilities is None else {name: probabilities[:, at] for name, at in places.items()})
        )
        for predictions, probabilities in parts
    )
    if not classes:
        return scores
    return scores.replace_column(0, pl.Series("prediction", classes).gather(scores["prediction"]))


def _columns(classes: tuple[Label, ...]) -> dict[Label, str]:
    if len(classes) == 2:
        return {classes[1]: "probability"}
    return {label: f"probability_{label}" for label in classes}
