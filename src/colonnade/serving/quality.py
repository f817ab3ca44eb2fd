"""How good a live model is: its logged predictions against their outcomes, by period and version."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import Any, get_args

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.errors import UsageError
from colonnade.features import FeatureStore, Table, View
from colonnade.features.served.predictions import Version
from colonnade.features.storage.columns import KEY
from colonnade.features.times import Moment, show_span
from colonnade.model import TargetError
from colonnade.model.falls import falls
from colonnade.model.metrics import RELATIVE_LOSS, Figure, calibration_pairs, measure
from colonnade.model.predictors.outputs import Outputs
from colonnade.model.target import Target, are_alike
from colonnade.phrases import counted
from colonnade.serving.outcomes import COMPLETE, OUTCOME, Groups, Outcomes, gathering, moment_of
from colonnade.serving.predictions import lost_predictions
from colonnade.serving.quality_report import (
    Bin,
    By,
    Fall,
    ModelVersion,
    Period,
    QualityReport,
    in_words,
    keep_quality,
    period_label,
)

#: Periods with fewer outcomes, or for an AUC fewer of either class, are tested together.
FEWEST_OUTCOMES, FEWEST_OF_A_CLASS = 100, 20
BINS = 10
#: A shadow and a live version are compared on no more requests once they have this many.
ENOUGH_SHARED = 500_000

_LENGTHS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo"}

#: A period's start, and whether the version was a shadow.
Slot = tuple[datetime, bool]


def quality(
    store: FeatureStore,
    name: str,
    outcomes: Table[Any] | View,
    *,
    target: str,
    by: By = "day",
    default: Any = None,
    after: timedelta | str | None = None,
    since: Moment | timedelta | None = None,
    until: Moment | timedelta | None = None,
    tolerance: float = 0.1,
) -> QualityReport:
    """Judge the predictions under `name` by the field `target` of a table whose key their requests hold.

    An outcome is due `after` its prediction, and if none has come by then it is `default`. A version has
    fallen if its error has grown by more than the share `tolerance`, and by too much for chance.
    """
    if by not in get_args(By):
        raise UsageError(f"by is {by!r}; choose from {', '.join(get_args(By))}")
    if not tolerance >= 0:
        raise UsageError(f"tolerance is {tolerance!r}; give a share of the model's error, such as 0.1")
    known = Outcomes(outcomes, target=target, default=default, after=after)
    now = datetime.fromtimestamp(store.clock(), UTC)
    period = {"since": moment_of(since, now), "until": moment_of(until, now)}
    versions = store.served.predictions.versions(name)
    unlike = _unlike(versions, target)
    summaries = {each.version: each.summary for each in versions if each.version not in unlike}
    with gathering("_period", "_shadow") as groups:
        tallies = {version: _Tally(version, summary, groups, by) for version, summary in summaries.items()}
        scores = [part for tally in tallies.values() for part in ("prediction", *tally.probabilities)]
        columns = ["_shadow", *scores, *(f"_score_{part}" for part in scores)]
        shared = _SharedRequests()
        for frame in known.beside(store, name, columns=columns, each_version=True, without=unlike, **period):
            # A version that began to serve during this call waits for the next.
            own = frame.partition_by("_model", as_dict=True)
            shared.add(
                {t: t.add(own[version,], target) for version, t in tallies.items() if (version,) in own}
            )
        served = [tally for tally in tallies.values() if tally.predictions]
        for tally in served:
            tally.judge(is_due=known.after is not None, tolerance=tolerance)
    answering = (tally for tally in reversed(served) if tally.last_answer)
    live = max(answering, key=lambda tally: tally.last_answer or now, default=None)
    if until is None and _latest(versions).version in unlike:
        live = None
    periods = sorted(
        (each for tally in served for each in tally.periods), key=lambda each: (each.period, each.shadow)
    )
    lost = lost_predictions(store, name, **period)
    report = QualityReport(
        name=name,
        target=target,
        by=by,
        at=now,
        periods=periods,
        versions=[ModelVersion(t.version, t is live, t.metric, t.training, t.calibration()) for t in served],
        falls=[fall for tally in sorted(served, key=lambda each: each is live) for fall in tally.falls],
        judged=live is not None and live.is_judged,
        lost=sum(lost.values()),
        notes=[*shared.comparisons(), *_notes(known, periods, lost, live, unlike)],
    )
    if until is None:
        keep_quality(store, report)
    return report


def _latest(versions: Iterable[Version]) -> Version:
    return max(versions, key=lambda each: (not each.shadow, each.last_s, each.first_s))


def _unlike(versions: list[Version], target: str) -> dict[str, str]:
    """The versions that cannot be judged beside the latest one of `target`, each with what it predicts."""
    targets = {each.version: msgspec.convert(each.summary["target"], Target) for each in versions}
    named = [each for each in versions if targets[each.version].name == target] or versions
    return {
        version: each.name
        for version, each in targets.items()
        if not are_alike(each.classes, targets[_latest(named).version].classes)
    }


class _Tally:
    """One version's predictions: counted as they come, set aside by period, and then judged."""

    def __init__(self, version: str, summary: dict[str, Any], groups: Groups, by: By) -> None:
        self.version, self._groups, self._by = version, groups, by
        self._target = target = msgspec.convert(summary["target"], Target)
        self.training = msgspec.convert(summary["figures"], dict[str, Figure])
        is_binary = target.positive is not None
        self.probabilities = ["probability"] if is_binary else [f"probability_{c}" for c in target.classes]
        self.metric = "AUC" if is_binary else "accuracy" if target.classes else "RMSE"
        self.predictions = Counter[Slot]()
        self.last_answer: datetime | None = None
        self.periods: list[Period] = []
        self.falls: list[Fall] = []
        self.is_judged = False
        self._edges: NDArray[Any] | None = None
        self._bins = np.zeros((3, BINS))

    def add(self, rows: pl.DataFrame, field: str) -> pl.DataFrame:
        """Gives the rows with an outcome, ready to `measure`. `field` is where the outcomes came from."""
        # A score's column gives way to a request's field of its name.
        rows = rows.with_columns(
            pl.col(f"_score_{part}").alias(part)
            for part in ("prediction", *self.probabilities)
            if f"_score_{part}" in rows
        )
        if not all(part in rows and rows[part].count() for part in self.probabilities):
            self.probabilities, self.metric = [], "accuracy"
        answered: Any = rows.filter(~pl.col("_shadow"))["_at"].max()
        self.last_answer = max(filter(None, [self.last_answer, answered]), default=None)
        rows = rows.with_columns(_period=pl.col("_at").dt.truncate(_LENGTHS[self._by]))
        for start, shadow, count in rows.group_by("_period", "_shadow").len().iter_rows():
            self.predictions[start, shadow] += count
        if (rows := rows.drop_nulls(OUTCOME)).is_empty():
            return rows
        target, outcomes = self._target, rows[OUTCOME]
        truths, predictions = target.truths(outcomes.alias(field)), target.truths(rows["prediction"])
        strange = outcomes.filter(truths < 0) if target.classes else outcomes.clear()
        # Among many classes, a new one is only a mistake of the model's.
        if len(strange) >= (1 if target.positive is not None else rows.height):
            raise TargetError(
                f"an outcome is {strange[0]!r}, and model {self.version} predicts {list(target.classes)}; "
                "name a field that holds those"
            )
        kept = KEY, "_at", "_period", "_shadow", *self.probabilities
        rows = rows.select(*kept, truth=truths, prediction=predictions)
        # These rows are a sample of all, since they were picked by their keys' hashes.
        if self._edges is None and (pairs := calibration_pairs(*self._arrays(rows))):
            self._edges = np.quantile(pairs[0], np.arange(1, BINS) / BINS)
        self._groups.add(self.version, rows.drop(KEY, "_at"))
        return rows

    def measure(self, rows: pl.DataFrame) -> dict[str, Figure]:
        return measure(*self._arrays(rows))

    def judge(self, *, is_due: bool, tolerance: float) -> None:
        """With `is_due`, only outcomes that were due have been counted, and so no period is biased."""
        blocks = list(self._blocks(is_due))
        training = self.training.get(self.metric)
        self.is_judged = len(blocks) >= (1 if training else 2)
        # Probabilities can go wrong and keep their order. Training's may be off on purpose, by sampling.
        for metric, reference in (self.metric, training), (RELATIVE_LOSS, None):
            tested = [(places, figures[metric]) for places, figures in blocks if metric in figures]
            for run in falls(metric, [figure for _, figure in tested], reference, tolerance=tolerance):
                places = [place for block, _ in tested[run.start : run.stop] for place in block]
                if all(self.periods[place].fell for place in places):
                    continue
                for place in places:
                    self.periods[place] = replace(self.periods[place], fell=True)
                first, last = (period_label(self.periods[places[end]].period, self._by) for end in (0, -1))
                self.falls.append(Fall(self.version, metric, first, last, run.value, run.before, run.against))

    def _blocks(self, is_due: bool) -> Iterator[tuple[list[int], dict[str, Figure]]]:
        """Measures each period. Gives the places and figures of each run of them that is enough to test."""
        pending: dict[int, pl.DataFrame] = {}
        # A shadow comes before its promotion.
        for slot in sorted(self.predictions, key=lambda slot: (slot[0], not slot[1])):
            rows, predictions = self._groups.take(self.version, *slot), self.predictions[slot]
            figures, known = ({}, 0) if rows is None else (self.measure(rows), rows.height)
            complete = known > 0 if is_due else known >= COMPLETE * predictions
            self.periods.append(Period(slot[0], self.version, slot[1], predictions, known, complete, figures))
            if rows is None or not complete:
                continue
            if self._edges is not None and (pairs := calibration_pairs(*self._arrays(rows))):
                bins = self._edges.searchsorted(pairs[0])
                self._bins += [np.bincount(bins, weights, BINS) for weights in (None, *pairs)]
            pending[len(self.periods) - 1] = rows
            if self._is_enough(together := pl.concat(pending.values())):
                yield list(pending), figures if len(pending) == 1 else self.measure(together)
                pending = {}

    def calibration(self) -> list[Bin]:
        return [
            Bin(predicted / n, observed / n, int(n)) for n, predicted, observed in self._bins.T.tolist() if n
        ]

    def _is_enough(self, rows: pl.DataFrame) -> bool:
        if (
            self.metric == "AUC"
            and not FEWEST_OF_A_CLASS <= rows["truth"].sum() <= rows.height - FEWEST_OF_A_CLASS
        ):
            return False
        return rows.height >= FEWEST_OUTCOMES

    def _arrays(self, rows: pl.DataFrame) -> tuple[Target, NDArray[Any], Outputs]:
        target, each = self._target, rows[self.probabilities].to_numpy() if self.probabilities else None
        if each is not None and target.positive is not None:
            each = np.hstack([each if name == target.positive else 1 - each for name in target.classes])
        return target, rows["truth"].to_numpy(), Outputs(rows["prediction"].to_numpy(), each)


class _SharedRequests:
    """Each shadow's rows, beside those of the live version that answered the same requests.

    Their periods cannot be compared: a shadow seldom begins with a period, and some hours are harder.
    """

    def __init__(self) -> None:
        self._sides: dict[tuple[_Tally, _Tally], list[list[pl.DataFrame]]] = defaultdict(list)

    def add(self, judged: dict[_Tally, pl.DataFrame]) -> None:
        """Take each version's rows for some keys. Those are a sample of all, picked by their hashes."""
        shadows = {tally: own for tally, rows in judged.items() if len(own := rows.filter("_shadow"))}
        for (shadow, own), (live, rows) in product(shadows.items(), judged.items()):
            if live is shadow or sum(len(each) for each, _ in self._sides[shadow, live]) >= ENOUGH_SHARED:
                continue
            answered = rows.filter(~pl.col("_shadow")).join(own, on=[KEY, "_at"], how="semi")
            if len(answered):
                sides = own.join(answered, on=[KEY, "_at"], how="semi"), answered
                self._sides[shadow, live].append([side.drop(KEY) for side in sides])

    def comparisons(self) -> Iterator[str]:
        for (shadow, live), parts in self._sides.items():
            if not parts:
                continue
            own, answered = (pl.concat(side, how="diagonal") for side in zip(*parts, strict=True))
            first, second = shadow.measure(own), live.measure(answered)
            metric = shadow.metric if shadow.metric in first.keys() & second.keys() else "accuracy"
            yield (
                f"On the same {counted(len(own), 'request')}, the shadow {shadow.version} had {metric} "
                f"{in_words(first[metric])}, and {live.version} had {in_words(second[metric])}."
            )


def _notes(
    known: Outcomes, periods: list[Period], lost: dict[str, int], live: _Tally | None, unlike: dict[str, str]
) -> Iterator[str]:
    if not periods:
        yield "There are no predictions in that time."
    elif not known.found:
        yield f"No prediction has a row in {known.title}."
    if known.after is None and any(each.outcomes and not each.complete for each in periods):
        yield (
            f"A period is not tested until {COMPLETE:.0%} of its outcomes are known, since the first are "
            "seldom typical. If the rest never come, say when they are due with after= or --after."
        )
    elif known.after and not all(each.complete for each in periods):
        yield f"An outcome counts from {show_span(known.after)} after its prediction."
    if live and not live.training:
        yield f"{live.version} has no figure from training; `train` gives a model one."
    for version, target in unlike.items():
        yield f'Left out: {version}, whose "{target}" is another kind of prediction.'
    if known.repeats:
        yield f"Left out: {counted(known.repeats, 'prediction')} for a key that was already scored."
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in lost.items())
    if lost:
        yield f"Lost from the log: {counted(sum(lost.values()), 'prediction')} ({reasons})."
