"""The one rule, for many questions at once: which change to a key was being served at a time?

History is sorted so that each change to a key beats those before it. The winner is therefore the last one
that was available, whether that is measured by commit number, by commit time or by reconstruction.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.features.columns import COMMIT, COMMITTED, DELETED, EVENT, KEY, time_us
from colonnade.features.errors import HistoryDroppedError
from colonnade.features.rows import has_expired
from colonnade.features.shape import Shape
from colonnade.features.stored import Head
from colonnade.features.times import DAY_US, show_time

AT = "_at_us"
SEEN = "_seen_commit"
STATUS = pl.Enum(["found", "missing", "expired", "deleted"])

Ints = NDArray[np.int64]


def reconstructed_availability(shape: Shape) -> pl.Expr:
    """When a change would have been known, had nothing come late. A date is known once its day has ended."""
    event = pl.col(EVENT)
    by_event = (event // DAY_US + 1) * DAY_US if shape.is_date(shape.event_time) else event
    if shape.available_at is None:
        return by_event + shape.delay_us
    stated = time_us(shape.available_at) + (DAY_US if shape.is_date(shape.available_at) else 0)
    return (
        pl.when(stated.is_null())
        .then(by_event + shape.delay_us)
        .otherwise(pl.max_horizontal(stated, by_event))
    )


@dataclass(frozen=True)
class Verdicts:
    """For each question: the winner's place among the changes (or null), its status, and how it was found."""

    places: pl.Series
    statuses: pl.Series
    reconstructed: NDArray[np.bool_]


class Timeline:
    def __init__(self, changes: pl.DataFrame, shape: Shape, head: Head, *, hindsight: bool) -> None:
        self._changes = changes
        self._shape = shape
        self._head = head
        self._hindsight = hindsight
        self._earliest: dict[str, Ints] = {}

    def judge(self, questions: pl.DataFrame) -> Verdicts:
        """Each question has a key, a time and, if it comes from a receipt, the commit that was seen."""
        spans = questions.select(KEY).join(self._spans, on=KEY, how="left", maintain_order="left")
        starts, stops = (spans[end].fill_null(0).to_numpy() for end in ("start", "stop"))
        at_us = questions[AT].to_numpy()
        receipted = questions[SEEN].is_not_null().to_numpy()
        reconstructed = ~receipted & (self._hindsight | (at_us < self._head.first_us))

        ends = starts.copy()
        for asked, axis, limits in (
            (receipted, COMMIT, questions[SEEN]),
            (reconstructed, "reconstructed", questions[AT]),
            (~receipted & ~reconstructed, COMMITTED, questions[AT]),
        ):
            if asked.any():
                rows = slice(None) if asked.all() else asked
                ends[rows] = self._search(
                    axis, starts[rows], stops[rows], limits.fill_null(0).to_numpy()[rows]
                )
        self._refuse_dropped(starts, stops, ends, at_us)

        places = pl.select(pl.when(pl.Series(ends > starts)).then(pl.Series(ends - 1))).to_series()
        return Verdicts(places, self._statuses(places, questions[AT]), reconstructed)

    @cached_property
    def _spans(self) -> pl.DataFrame:
        """Where each key's changes start and stop."""
        runs = self._changes[KEY].rle().struct.unnest()
        stop = pl.col("len").cast(pl.Int64).cum_sum()
        return runs.select(pl.col("value").alias(KEY), start=stop - pl.col("len"), stop=stop)

    def _search(self, axis: str, starts: Ints, stops: Ints, limits: Ints) -> Ints:
        """One past the last change in each span that is available by its limit, by binary search."""
        earliest = self._earliest_on(axis)
        ends = starts.copy()
        for power in reversed(range(int((stops - starts).max(initial=0)).bit_length())):
            last = ends + ((1 << power) - 1)
            ends += ((last < stops) & (earliest.take(last, mode="clip") <= limits)).astype(np.int64) << power
        return ends

    def _earliest_on(self, axis: str) -> Ints:
        """When each change, or one that beats it, was first available. Within a key, this never falls."""
        if axis not in self._earliest:
            available = (
                pl.col(axis) if axis in (COMMIT, COMMITTED) else reconstructed_availability(self._shape)
            )
            frame = self._changes.select(KEY, available=available)
            values = frame["available"].to_numpy()
            falls = np.flatnonzero(values[1:] < values[:-1]) + 1
            if not np.isin(falls, self._spans["start"].to_numpy()).all():
                running = pl.col("available").cum_min(reverse=True).over(pl.col(KEY).rle_id())
                values = frame.select(running).to_series().to_numpy()
            self._earliest[axis] = values
        return self._earliest[axis]

    def _statuses(self, places: pl.Series, at_us: pl.Series) -> pl.Series:
        ttl_us = self._shape.ttl_us
        expired = False if ttl_us is None else has_expired(self._changes[EVENT].gather(places), ttl_us, at_us)
        status = (
            pl.when(places.is_null())
            .then(pl.lit("missing", STATUS))
            .when(self._changes[DELETED].gather(places))
            .then(pl.lit("deleted", STATUS))
            .when(expired)
            .then(pl.lit("expired", STATUS))
            .otherwise(pl.lit("found", STATUS))
        )
        return pl.select(status).to_series()

    def _refuse_dropped(self, starts: Ints, stops: Ints, ends: Ints, at_us: Ints) -> None:
        """Retention keeps each key's winner at the cutoff, and cannot answer for what came before that."""
        if (cutoff_us := self._head.cutoff_us) is None:
            return
        kept = self._search(COMMIT, starts, stops, np.full_like(starts, self._head.cutoff_commit))
        if (lost := (at_us < cutoff_us) | (ends < kept)).any():
            raise HistoryDroppedError(
                f'table "{self._shape.name}" cannot answer for {show_time(int(at_us[lost].min()))}: its '
                f"retention has dropped changes from before {show_time(cutoff_us)}; ask about later times, "
                "or use a backup"
            )
