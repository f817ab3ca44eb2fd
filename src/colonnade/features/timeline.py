"""The one rule, for many questions at once: which change to a key was being served at a time?

History is sorted so that each change to a key beats those before it. The winner is therefore the last one
that was available, whether that is measured by commit number, by commit time or by reconstruction.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.features.columns import COMMIT, COMMITTED, DELETED, EVENT, KEY, last_of, time_us
from colonnade.features.errors import HistoryDroppedError
from colonnade.features.rows import Status, has_expired
from colonnade.features.shape import Shape
from colonnade.features.stored import Head
from colonnade.features.times import DAY_US, show_time

AT = "_at_us"
SEEN = "_seen_commit"
NO_RECEIPT = -1
STATUSES: tuple[Status, ...] = ("found", "missing", "expired", "deleted")
FOUND, MISSING, EXPIRED, WAS_DELETED = np.arange(len(STATUSES), dtype=np.uint8)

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
    """For each question: the winner's place among the changes, its status, and how it was found."""

    places: Ints
    """Meaningless where the status is missing."""
    statuses: NDArray[np.uint8]
    """Places in `STATUSES`."""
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
        seen = questions[SEEN].fill_null(NO_RECEIPT).to_numpy()
        return self._judge(starts, stops, questions[AT].to_numpy(), seen)

    def judge_only_key(self, at_us: int, seen: int | None) -> Verdicts:
        """One question, where the changes are all to its key."""
        question = 0, self._changes.height, at_us, NO_RECEIPT if seen is None else seen
        return self._judge(*np.array(question, dtype=np.int64).reshape(-1, 1))

    def _judge(self, starts: Ints, stops: Ints, at_us: Ints, seen: Ints) -> Verdicts:
        receipted = seen != NO_RECEIPT
        reconstructed = ~receipted & (self._hindsight | (at_us < self._head.first_us))

        ends = starts.copy()
        for asked, axis, limits in (
            (receipted, COMMIT, seen),
            (reconstructed, "reconstructed", at_us),
            (~receipted & ~reconstructed, COMMITTED, at_us),
        ):
            if asked.any():
                rows = slice(None) if asked.all() else asked
                ends[rows] = self._search(axis, starts[rows], stops[rows], limits[rows])
        self._refuse_dropped(starts, stops, ends, at_us)
        return Verdicts(ends - 1, self._statuses(ends - 1, at_us, missing=ends == starts), reconstructed)

    @cached_property
    def _spans(self) -> pl.DataFrame:
        """Where each key's changes start and stop."""
        starts = self._stops - np.diff(self._stops, prepend=0)
        return pl.DataFrame({KEY: self._changes[KEY].gather(starts), "start": starts, "stop": self._stops})

    @cached_property
    def _stops(self) -> Ints:
        return np.flatnonzero(self._changes.select(last_of(KEY)).to_series().to_numpy()) + 1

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
            if axis in (COMMIT, COMMITTED):
                available = self._changes[axis]
            else:
                available = self._changes.select(reconstructed_availability(self._shape)).to_series()
            values = available.to_numpy()
            # A fall from one key to the next does no harm.
            falls = values[1:] < values[:-1]
            if falls.any() and falls.sum() > falls[self._stops[:-1] - 1].sum():
                running = pl.col(axis).cum_min(reverse=True).over(pl.col(KEY).rle_id())
                frame = self._changes.select(KEY, available.alias(axis))
                values = frame.select(running).to_series().to_numpy()
            self._earliest[axis] = values
        return self._earliest[axis]

    def _statuses(self, places: Ints, at_us: Ints, *, missing: NDArray[np.bool_]) -> NDArray[np.uint8]:
        statuses = np.where(missing, MISSING, FOUND)
        if self._changes.height:
            if (ttl_us := self._shape.ttl_us) is not None:
                events_us = self._changes[EVENT].to_numpy()[places]
                statuses[~missing & has_expired(events_us, ttl_us, at_us)] = EXPIRED
            statuses[~missing & self._changes[DELETED].to_numpy()[places]] = WAS_DELETED
        return statuses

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
