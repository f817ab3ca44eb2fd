"""What `quality` finds, as text, a frame, a page or JSON, and the copy of it that the store keeps."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from colonnade.errors import PersistenceError
from colonnade.features import FeatureStore
from colonnade.model.falls import Reference
from colonnade.model.metrics import Figure, shown
from colonnade.phrases import aligned, counted
from colonnade.store.reserved import INTERNAL_PREFIX

if TYPE_CHECKING:
    import polars as pl

By = Literal["hour", "day", "week", "month"]

PRINTED_ROWS = 40
KEPT_ROWS = 200

_FAMILY = f"{INTERNAL_PREFIX}quality"


def period_label(start: datetime, by: By) -> str:
    return start.strftime({"hour": "%Y-%m-%d %H:00", "month": "%Y-%m"}.get(by, "%Y-%m-%d"))


@dataclass(frozen=True)
class Period:
    """One version's predictions in one period. Until it is `complete`, early outcomes may bias them."""

    period: datetime
    model: str
    shadow: bool
    predictions: int
    outcomes: int
    complete: bool
    figures: dict[str, Figure]
    fell: bool = False


@dataclass(frozen=True)
class Bin:
    """Some predictions of about one size: their mean, and that of their outcomes."""

    predicted: float
    observed: float
    rows: int


@dataclass(frozen=True)
class ModelVersion:
    """A version, with the `metric` that it is judged by. The `live` one gave the latest answer."""

    model: str
    live: bool
    metric: str
    training: dict[str, Figure]
    calibration: list[Bin]


@dataclass(frozen=True)
class Fall:
    """A run of periods in which a version did worse than `before`, by too much for chance."""

    model: str
    metric: str
    first: str
    last: str
    value: float
    before: float
    against: Reference

    def __str__(self) -> str:
        when = f"in {self.first}" if self.first == self.last else f"from {self.first} to {self.last}"
        return (
            f"{self.model} had {self.metric} {shown(self.value)} {when}, against {shown(self.before)} in "
            f"{self.against}."
        )


@dataclass(frozen=True, repr=False)
class QualityReport:
    """How the predictions under a name compare with their outcomes, as of `at`."""

    name: str
    target: str
    by: By
    at: datetime
    periods: list[Period]
    versions: list[ModelVersion]
    #: The live version's falls come last.
    falls: list[Fall]
    #: Whether the live version had enough outcomes for a fall to show, and something to fall from.
    judged: bool
    lost: int
    notes: list[str]

    @property
    def failed(self) -> bool:
        """Whether the live version fell. A shadow's fall, or that of a replaced version, is only listed."""
        return any(each.live and each.model == fall.model for each in self.versions for fall in self.falls)

    @property
    def headline(self) -> str:
        if self.failed:
            return f"The quality of {self.name} has fallen."
        if self.judged:
            return f"No fall in the {'live version' if self.falls else 'quality'} of {self.name}."
        return f"Too few outcomes yet to tell if {self.name} has fallen."

    @property
    def frame(self) -> pl.DataFrame:
        """A row for each period, version and metric. `low` and `high` are a 95% interval."""
        import polars as pl

        versions, rows = {each.model: each for each in self.versions}, []
        for each in self.periods:
            version = versions[each.model]
            for metric in dict.fromkeys([version.metric, *each.figures]):
                figure, trained = each.figures.get(metric), version.training.get(metric)
                fields = {"metric": metric, "training": trained and trained.value}
                rows.append(vars(each) | (vars(figure) if figure else {}) | fields)
        schema: dict[str, Any] = {"period": pl.Datetime("us", "UTC"), "model": str, "shadow": bool}
        schema |= {"predictions": int, "outcomes": int, "complete": bool, "metric": str}
        schema |= dict.fromkeys(["value", "low", "high", "training"], float) | {"fell": bool}
        return pl.DataFrame(rows, schema)

    def label(self, start: datetime) -> str:
        return period_label(start, self.by)

    def to_json(self) -> dict[str, Any]:
        return {"failed": self.failed, "headline": self.headline, **msgspec.to_builtins(self)}

    def __repr__(self) -> str:
        shown_periods = self.periods[-PRINTED_ROWS:]
        metrics = [each.metric for each in self.versions]
        others = [metric for each in shown_periods for metric in each.figures if metric not in metrics]
        metrics = list(dict.fromkeys([*metrics, *others]))

        def cells(figures: dict[str, Figure]) -> list[str]:
            return [in_words(figures.get(metric), interval=metric not in others) for metric in metrics]

        rows = [[self.by, "model", "predictions", "known", *metrics, ""]]
        rows += [["training", v.model, "", "", *cells(v.training), ""] for v in self.versions if v.training]
        for each in shown_periods:
            flags = {"shadow": each.shadow, "waiting": not each.complete, "FELL": each.fell}
            counts = f"{each.predictions:,}", f"{100 * each.outcomes // each.predictions}%"
            words = ", ".join(flag for flag, holds in flags.items() if holds)
            rows.append([self.label(each.period), each.model, *counts, *cells(each.figures), words])
        lines = [self.headline, *map(str, self.falls), *[aligned(rows)] * bool(self.periods)]
        if hidden := len(self.periods) - len(shown_periods):
            lines.append(f"Not shown: {counted(hidden, 'earlier row')}, which the page and the JSON have.")
        for version in self.versions:
            sides = [
                [side, *(shown(getattr(each, side)) for each in version.calibration)]
                for side in ("predicted", "observed")
            ]
            lines += [f"Calibration of {version.model}:", aligned(sides)] * bool(version.calibration)
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        from colonnade.theme import render

        return render("colonnade.report", "quality_notebook.html", report=self)


def in_words(figure: Figure | None, *, interval: bool = True) -> str:
    if figure is None:
        return ""
    return shown(figure.value) + f" ({shown(figure.low)} to {shown(figure.high)})" * interval


def keep_quality(store: FeatureStore, report: QualityReport) -> None:
    """Store a name's latest report for the home page, unless the store may only be read."""
    engine, recent = store.engine, replace(report, periods=report.periods[-KEPT_ROWS:])
    with suppress(PersistenceError), engine.transaction(_FAMILY):
        if family := engine.families().get(_FAMILY) or engine.create_family(_FAMILY):
            engine.write(family, [(report.name, msgspec.msgpack.encode(recent))])


def last_quality(store: FeatureStore, name: str) -> QualityReport | None:
    family = store.engine.families().get(_FAMILY)
    kept = family and store.engine.read(family, name)
    return msgspec.msgpack.decode(kept, type=QualityReport) if kept else None
