"""The one rule, for many questions at once: which change to a key was being served at a time?

History is sorted so that each change to a key beats those before it. The winner is therefore the last one
that was available, whether that is measured by commit number, by commit time or by reconstruction.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.errors import UsageError
from colonnade.features.declarations.schema import FOUND, MISSING, Expiry, TableSchema, status_code
from colonnade.features.errors import HistoryDroppedError
from colonnade.features.read.periods import (
    COMMITTED_EARLIEST,
    RECONSTRUCTED,
    Mask,
    Periods,
    Questions,
    Served,
    Vantage,
)
from colonnade.features.read.reverts import FORGOTTEN, NEVER, SINCE, SINCE_US, VOID, unrolled
from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    KEY,
    Ints,
    from_locals,
    last_of,
    with_fields,
)
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.storage.stored import StoredTable
from colonnade.features.times import DAY_US, LATEST_US, MICROSECOND, show_span

STANDING = "standing"
"""An axis like `COMMIT`, on which what has been reverted never came."""


def reconstructed_availability(changes: pl.DataFrame, schema: TableSchema) -> Ints:
    """When each change would have been known, had nothing come late. A day is known once it has ended."""
    events_us, is_daily = changes[EVENT], schema.is_date(schema.event_time)
    ended_us = (events_us // DAY_US + 1) * DAY_US if is_daily else events_us
    # A row is served only after its event, so a label never gets the row that its own event made.
    delay_us = int(not is_daily) if schema.delay_us is None else schema.delay_us
    available_us = from_locals(ended_us + delay_us, schema.event_zone)
    if schema.available_at is not None:
        stated_us = changes[schema.available_at].dt.epoch("us")
        if schema.is_date(schema.available_at):
            stated_us = from_locals(stated_us + DAY_US, schema.timezone)
        stated_us = stated_us.clip(lower_bound=from_locals(ended_us, schema.event_zone))
        available_us = stated_us.fill_null(available_us)
    return available_us.to_numpy()


def ttl_error(schema: TableSchema) -> UsageError | None:
    """The refusal to reconstruct, if every row would expire before it counts as available."""
    day_us = DAY_US * schema.is_date(schema.event_time)
    wait_us = day_us + (0 if schema.available_at else schema.delay_us or 0)
    if schema.ttl_us is None or schema.ttl_us > wait_us:
        return None
    start = "the start of its day" if day_us else "its event"
    return UsageError(
        f'table "{schema.name}" could never have served a reconstructed row: each expires '
        f"{show_span(schema.ttl_us * MICROSECOND)} after {start}, and counts as available only "
        f"{show_span(wait_us * MICROSECOND)} after that start; give it a longer ttl with store.apply(table)"
        + (", or shorten its delay" if wait_us > day_us else "")
    )


@dataclass(frozen=True)
class Verdicts:
    """For each question: the winner's place among the changes, its status, and how it was found."""

    places: Ints
    """Meaningless where the status is missing."""
    statuses: NDArray[np.uint8]
    """Places in `STATUSES`."""
    expires_us: Ints | None
    reconstructed: Mask
    backfilled: dict[str, Ints]
    """For each field that some question's reader lacked, the places to take it from."""
    disputed: Mask
    """No commit to these keys came for a long time around it, and hindsight would give another row."""


class Timeline:
    """The sorted changes to some keys, searched for the winner of each question."""

    def __init__(self, changes: pl.DataFrame, periods: Periods) -> None:
        self.changes = unrolled(changes, periods.reverts)
        self.has_reverts = FORGOTTEN in self.changes
        self.periods = periods
        self._schema = periods.schema
        self._earliest: dict[str, Ints] = {}

    @classmethod
    def read(
        cls,
        stored: StoredTable,
        keys: KeySelection,
        fields: Collection[str],
        vantage: Vantage,
        *,
        events_from_us: int | None = None,
    ) -> Self:
        """The timeline of some keys from a vantage, whatever has been committed since.

        Changes with events before `events_from_us` may be left out. They beat none of the rest.
        """
        schema, upto = stored.schema, vantage.upto
        features = [name for name in schema.features if name in fields or name == schema.available_at]
        with stored.engine.snapshot():
            state = stored.state()
            if upto < state.cutoff_commit:
                raise HistoryDroppedError(
                    f'table "{stored.name}" cannot answer as of commit {upto}: its retention has '
                    f"dropped changes up to commit {state.cutoff_commit}; give a later one, or use a backup"
                )
            log = stored.log_under(state)
            if events_from_us is not None:
                log = log.with_events_between(events_from_us, LATEST_US)
            changes = History(stored, log).read(keys, features=features)
        if upto < state.commit:
            changes = changes.filter(pl.col(COMMIT) <= upto)
        return cls(changes, Periods(stored, state, vantage))

    def fields(self, names: Sequence[str]) -> pl.DataFrame:
        """Some columns of the changes, or fields that history holds only in its key or its event time."""
        if set(names) <= set(self.changes.columns):
            return self.changes.select(names)
        # Lazily, so that keys are taken apart only if one of their parts is wanted.
        return with_fields(self.changes.lazy(), self._schema).select(names).collect()

    def judge(self, questions: pl.DataFrame) -> Verdicts:
        """Each question has a key, a time and, if it comes from a receipt, its commit and its reader."""
        spans = questions.select(KEY).join(self._spans, on=KEY, how="left", maintain_order="left")
        starts, stops = (spans[end].fill_null(0).to_numpy() for end in ("start", "stop"))
        return self._judge(starts, stops, self.periods.of_frame(questions))

    def judge_only_key(self, at_us: int, seen: int | None) -> Verdicts:
        """One question, where the changes are all to its key."""
        starts, stops = np.array([[0], [self.changes.height]], dtype=np.int64)
        return self._judge(starts, stops, self.periods.of_one(at_us, seen))

    def available(self, axis: str) -> Ints:
        """When each change was available, on one axis."""
        changes, times = self.changes, self.periods.times
        if axis in (RECONSTRUCTED, STANDING):
            is_time = axis == RECONSTRUCTED
            values = (
                reconstructed_availability(changes, self._schema) if is_time else changes[COMMIT].to_numpy()
            )
            return np.where(changes[FORGOTTEN], NEVER, values) if self.has_reverts else values
        column, since = (COMMITTED, SINCE_US) if axis != COMMIT and times is None else (COMMIT, SINCE)
        values = changes[column].to_numpy()
        if self.has_reverts:
            values = np.where(changes[SINCE] > changes[COMMIT], changes[since], values)
        if axis == COMMIT or times is None:
            return values
        return (times.latest_us if axis == COMMITTED else times.earliest_us)[times.places(values)]

    def beaten(self, axis: str) -> pl.Series | None:
        """When a stronger change was first available, or null. It is `None` if each key has one change."""
        if self._is_last.all():
            return None
        return pl.Series(self._earliest_on(axis)).shift(-1).scatter(self._stops - 1, None)

    def newest(self) -> Ints:
        """For each change, the last to arrive with its key and its event time."""
        return self._newest(np.arange(self.changes.height))

    def whole_from(self, axes: Sequence[str]) -> dict[str, int]:
        """On each axis, the least limit at which no key needs a change that retention may have dropped."""
        if self.periods.state.cutoff_us is None:
            return {}
        starts, limits = self._spans["start"].to_numpy(), {}
        for axis in axes:
            kept = self._kept(axis, starts, self._stops)
            if len(lasts := kept[kept > starts] - 1):
                limits[axis] = int(self._earliest_on(axis)[lasts].max())
        return limits

    def _judge(self, starts: Ints, stops: Ints, asked: Questions) -> Verdicts:
        periods, at_us, ends, lost = self.periods, asked.at_us, starts.copy(), np.zeros_like(asked.timed)
        for axis, chosen, limits in asked.on_axes():
            rows = slice(None) if chosen.all() else chosen
            ends[rows] = self._search(axis, starts[rows], stops[rows], limits[rows])
            if periods.state.cutoff_us is not None:
                lost[rows] = ends[rows] < self._kept(axis, starts[rows], stops[rows])
        periods.refuse_dropped(at_us, lost)
        if (unsure := periods.unsure(asked)).any():
            self._refuse_doubtful(starts[unsure], stops[unsure], ends[unsure], at_us[unsure])

        places = ends - 1
        expires_us = self._expiries(places, asked.served)
        statuses = self._statuses(places, at_us, expires_us, missing=ends == starts)
        disputed = np.zeros_like(asked.timed)
        if (paused := periods.in_pauses(asked, lambda: self.changes[COMMITTED])).any():
            disputed[paused] = self._differs_in_hindsight(
                starts[paused], stops[paused], at_us[paused], places[paused], statuses[paused]
            )
        backfilled = self._backfilled(places, asked.served)
        return Verdicts(places, statuses, expires_us, asked.reconstructed, backfilled, disputed)

    def _backfilled(self, places: Ints, served: Served) -> dict[str, Ints]:
        """A field that was not served comes from the newest row with the key and event time that were."""
        backfilled: dict[str, Ints] = {}
        for declaration, asked in served:
            lacked = set(self._schema.features).difference(declaration.fields)
            if lacked and self.changes.height and asked.any():
                newest = self._newest(places[asked])
                for field in lacked:
                    backfilled.setdefault(field, places.copy())[asked] = newest
        return backfilled

    def _newest(self, places: Ints) -> Ints:
        if self.has_reverts:
            place = pl.col("_place")
            last = pl.when(~pl.col(FORGOTTEN)).then(place).max().over(KEY, EVENT, DELETED).fill_null(place)
            newest = self.changes.with_row_index("_place").select(last.cast(pl.Int64)).to_series()
            return newest.to_numpy()[places]
        lasts = np.flatnonzero(self.changes.select(last_of(KEY, EVENT, DELETED)).to_series())
        return lasts[np.searchsorted(lasts, places)]

    def _differs_in_hindsight(
        self, starts: Ints, stops: Ints, at_us: Ints, places: Ints, statuses: NDArray[np.uint8]
    ) -> Mask:
        if not self.changes.height:
            return np.zeros(len(at_us), dtype=bool)
        others = self._search(RECONSTRUCTED, starts, stops, at_us) - 1
        other_statuses = self._statuses(others, at_us, self._expiries(others, []), missing=others < starts)
        was_found, is_found = statuses == FOUND, other_statuses == FOUND
        events_us = self.changes[EVENT].to_numpy()
        differs = (was_found != is_found) | (is_found & (events_us[others] != events_us[places]))
        return (others > places) & differs  # type: ignore[no-any-return]

    @cached_property
    def _spans(self) -> pl.DataFrame:
        """Where each key's changes start and stop."""
        starts = self._stops - np.diff(self._stops, prepend=0)
        return pl.DataFrame({KEY: self.changes[KEY].gather(starts), "start": starts, "stop": self._stops})

    @cached_property
    def _is_last(self) -> pl.Series:
        return self.changes.select(KEY).rechunk().select(last_of(KEY)).to_series()

    @cached_property
    def _stops(self) -> Ints:
        return np.flatnonzero(self._is_last.to_numpy()) + 1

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
            values = self.available(axis)
            # A fall from one key to the next does no harm.
            falls = values[1:] < values[:-1]
            if falls.any() and falls.sum() > falls[self._stops[:-1] - 1].sum():
                running = pl.col(axis).cum_min(reverse=True).over(pl.col(KEY).rle_id())
                frame = self.changes.select(KEY, pl.Series(axis, values))
                values = frame.select(running).to_series().to_numpy()
            self._earliest[axis] = values
        return self._earliest[axis]

    def _expiries(self, places: Ints, served: Served) -> Ints | None:
        """`NEVER` where the declaration that served a question had no TTL."""
        if not self.periods.may_expire or not self.changes.height:
            return None
        own, events_us = self._schema.expiry, self.changes[EVENT].to_numpy()[places]
        expires_us = expiries(events_us, own)
        for declaration, asked in served:
            if declaration.expiry != own:
                expires_us = np.where(asked, expiries(events_us, declaration.expiry), expires_us)
        return expires_us

    def _statuses(
        self, places: Ints, at_us: Ints, expires_us: Ints | None, *, missing: Mask
    ) -> NDArray[np.uint8]:
        if not self.changes.height:
            return np.full(len(places), MISSING, dtype=np.uint8)
        codes = status_code(self.changes[DELETED].to_numpy()[places].view(np.uint8), at_us, expires_us)
        if self.has_reverts:
            missing = missing | self.changes[VOID].to_numpy()[places]
        return np.where(missing, np.uint8(MISSING), codes)

    def _refuse_doubtful(self, starts: Ints, stops: Ints, ends: Ints, at_us: Ints) -> None:
        """An answer stands only if it is the same wherever in their bounds the commits fell."""
        differs = np.zeros(len(ends), dtype=bool)
        for axis in (COMMITTED_EARLIEST, COMMITTED):
            differs |= self._search(axis, starts, stops, at_us) != ends
        if (asked := (ends > starts) & self.periods.while_declaring(at_us)).any():
            differs[asked] |= self._newest(ends[asked] - 1) != ends[asked] - 1
        self.periods.refuse_doubtful(at_us[differs])

    def _kept(self, axis: str, starts: Ints, stops: Ints) -> Ints:
        """One past each key's winner at retention's cutoff, among the changes that count on an axis."""
        cutoffs = np.full_like(starts, self.periods.state.cutoff_commit)
        return self._search(STANDING if axis == RECONSTRUCTED else COMMIT, starts, stops, cutoffs)


def expiries(events_us: Ints, expiry: Expiry | None) -> Ints:
    """`Expiry.of` for many events."""
    if expiry is None:
        return np.full(len(events_us), NEVER)
    return from_locals(pl.Series(events_us + expiry.ttl_us), expiry.timezone).to_numpy()
