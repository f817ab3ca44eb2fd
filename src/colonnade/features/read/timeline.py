"""The one rule, for many questions at once: which change to a key was being served at a time?

History is sorted so that each change to a key beats those before it. The winner is therefore the last one
that was available, whether that is measured by commit number, by commit time or by reconstruction.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.errors import UsageError
from colonnade.features.declarations.schema import FOUND, MISSING, Expiry, TableSchema, status_code
from colonnade.features.errors import AmbiguousPastError, HistoryDroppedError
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.receipts import declaration_of
from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    KEY,
    Ints,
    from_locals,
    last_of,
)
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.storage.versions import Declaration
from colonnade.features.times import DAY_US, MICROSECOND, show_span, show_time

AT = "_at_us"
SEEN = "_seen_commit"
READER = "_reader"
NO_RECEIPT = -1
GAP_US = 7 * DAY_US

RECONSTRUCTED = "reconstructed"
COMMITTED_EARLIEST = "committed at the earliest"

Mask = NDArray[np.bool_]
Served = list[tuple[Declaration, Mask]]
"""Each declaration, with the questions that it served. The rest are reconstructed."""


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
        f"{show_span(wait_us * MICROSECOND)} after that start; load it under a new name with a longer ttl"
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
    """The sorted changes to some keys, searched for the winner of each question.

    `stored` is in the asker's schema. `changes` are those up to commit `upto`.
    """

    def __init__(
        self,
        changes: pl.DataFrame,
        stored: StoredTable,
        state: TableState,
        *,
        upto: int,
        hindsight: bool | None,
        times: CommitTimes | None,
    ) -> None:
        self._changes = changes
        self._schema = stored.schema
        self._declarations = stored.declarations
        self._state = state
        self._upto = upto
        self._hindsight = hindsight
        self._times = times
        self._earliest: dict[str, Ints] = {}

    def judge(self, questions: pl.DataFrame) -> Verdicts:
        """Each question has a key, a time and, if it comes from a receipt, its commit and its reader."""
        spans = questions.select(KEY).join(self._spans, on=KEY, how="left", maintain_order="left")
        starts, stops = (spans[end].fill_null(0).to_numpy() for end in ("start", "stop"))
        seen, served = questions[SEEN].fill_null(NO_RECEIPT).to_numpy(), []
        for reader in questions[READER].drop_nulls().unique() if READER in questions else ():
            declaration = declaration_of(reader, self._declarations, self._schema.features)
            served.append((declaration, questions[READER].eq_missing(reader).to_numpy()))
        return self._judge(starts, stops, questions[AT].to_numpy(), seen, served)

    def judge_only_key(self, at_us: int, seen: int | None) -> Verdicts:
        """One question, where the changes are all to its key."""
        question = 0, self._changes.height, at_us, NO_RECEIPT if seen is None else seen
        starts, stops, times_us, commits = np.array(question, dtype=np.int64).reshape(-1, 1)
        served = [(self._declarations[-1], commits != NO_RECEIPT)]
        return self._judge(starts, stops, times_us, commits, served)

    def available(self, axis: str) -> Ints:
        """When each change was available, on one axis."""
        if axis == RECONSTRUCTED:
            return reconstructed_availability(self._changes, self._schema)
        if axis == COMMIT or self._times is None:
            return self._changes[axis].to_numpy()
        times_us = self._times.latest_us if axis == COMMITTED else self._times.earliest_us
        return times_us[self._times.places(self._changes[COMMIT].to_numpy())]

    def _judge(self, starts: Ints, stops: Ints, at_us: Ints, seen: Ints, served: Served) -> Verdicts:
        receipted = seen != NO_RECEIPT
        first_us = self._state.first_us if self._times is None else self._times.latest_us[0]
        reconstructed = ~receipted & (bool(self._hindsight) | (at_us < first_us))
        timed = ~receipted & ~reconstructed

        ends = starts.copy()
        for asked, axis, limits in (
            (receipted, COMMIT, seen),
            (reconstructed, RECONSTRUCTED, at_us),
            (timed, COMMITTED, at_us),
        ):
            if asked.any():
                rows = slice(None) if asked.all() else asked
                ends[rows] = self._search(axis, starts[rows], stops[rows], limits[rows])
        self._refuse_dropped(starts, stops, ends, at_us)
        if self._times is not None and not self._hindsight:
            asked = ~receipted & (at_us >= self._times.earliest_us[0])
            self._refuse_doubtful(self._times, starts[asked], stops[asked], ends[asked], at_us[asked])

        places, served = ends - 1, served + self._in_force(at_us, timed)
        expires_us = self._expiries(places, served)
        statuses = self._statuses(places, at_us, expires_us, missing=ends == starts)
        disputed = np.zeros_like(timed)
        if self._hindsight is None and (asked := self._in_pauses(at_us, timed)).any():
            disputed[asked] = self._differs_in_hindsight(
                starts[asked], stops[asked], at_us[asked], places[asked], statuses[asked]
            )
        return Verdicts(
            places, statuses, expires_us, reconstructed, self._backfilled(places, served), disputed
        )

    def _in_force(self, at_us: Ints, asked: Mask) -> Served:
        """A question with no receipt was served by the declaration that was stored at its time."""
        served = []
        for declaration in reversed(self._declarations[1:]):
            if (commit := declaration.commit or 0) <= self._upto:
                times, since_us = self._times, declaration.time_us
                if times is not None:
                    since_us = times.latest_us[times.places(np.array([commit]))[0]]
                served.append((declaration, asked & (at_us >= since_us)))
                asked = asked & (at_us < since_us)
        return [*served, (self._declarations[0], asked)]

    def _backfilled(self, places: Ints, served: Served) -> dict[str, Ints]:
        """A field that was not served comes from the newest row with the key and event time that were."""
        backfilled: dict[str, Ints] = {}
        for declaration, asked in served:
            lacked = set(self._schema.features).difference(declaration.fields)
            if lacked and self._changes.height and asked.any():
                newest = self._newest(places[asked])
                for field in lacked:
                    backfilled.setdefault(field, places.copy())[asked] = newest
        return backfilled

    def _newest(self, places: Ints) -> Ints:
        """For each change, the last to arrive with its key and its event time."""
        lasts = np.flatnonzero(self._changes.select(last_of(KEY, EVENT, DELETED)).to_series())
        return lasts[np.searchsorted(lasts, places)]

    def _in_pauses(self, at_us: Ints, asked: Mask) -> Mask:
        """The pauses of these changes include those of the table, which take all its history to find."""
        ends_us = [self._state.first_us, self._state.time_us]
        if self._times is not None:
            times_us = self._times.latest_us
        elif ends_us[1] - ends_us[0] > GAP_US and asked.any():
            times_us = np.union1d(self._changes[COMMITTED].unique(), ends_us)
        else:
            return np.zeros_like(asked)
        if not (long := np.diff(times_us, prepend=times_us[0], append=times_us[-1]) > GAP_US).any():
            return np.zeros_like(asked)
        return asked & long[np.searchsorted(times_us, at_us, side="right")]

    def _differs_in_hindsight(
        self, starts: Ints, stops: Ints, at_us: Ints, places: Ints, statuses: NDArray[np.uint8]
    ) -> Mask:
        if not self._changes.height:
            return np.zeros(len(at_us), dtype=bool)
        others = self._search(RECONSTRUCTED, starts, stops, at_us) - 1
        other_statuses = self._statuses(others, at_us, self._expiries(others, []), missing=others < starts)
        was_found, is_found = statuses == FOUND, other_statuses == FOUND
        events_us = self._changes[EVENT].to_numpy()
        differs = (was_found != is_found) | (is_found & (events_us[others] != events_us[places]))
        return (others > places) & differs  # type: ignore[no-any-return]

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
            values = self.available(axis)
            # A fall from one key to the next does no harm.
            falls = values[1:] < values[:-1]
            if falls.any() and falls.sum() > falls[self._stops[:-1] - 1].sum():
                running = pl.col(axis).cum_min(reverse=True).over(pl.col(KEY).rle_id())
                frame = self._changes.select(KEY, pl.Series(axis, values))
                values = frame.select(running).to_series().to_numpy()
            self._earliest[axis] = values
        return self._earliest[axis]

    def _expiries(self, places: Ints, served: Served) -> Ints | None:
        own = self._schema.expiry
        if own is None or not self._changes.height:
            return None
        events_us = self._changes[EVENT].to_numpy()[places]
        expires_us = _expire(events_us, own)
        for declaration, asked in served:
            if declaration.expiry and declaration.expiry != own:
                expires_us = np.where(asked, _expire(events_us, declaration.expiry), expires_us)
        return expires_us

    def _statuses(
        self, places: Ints, at_us: Ints, expires_us: Ints | None, *, missing: Mask
    ) -> NDArray[np.uint8]:
        if not self._changes.height:
            return np.full(len(places), MISSING, dtype=np.uint8)
        codes = status_code(self._changes[DELETED].to_numpy()[places].view(np.uint8), at_us, expires_us)
        return np.where(missing, np.uint8(MISSING), codes)

    def _refuse_doubtful(
        self, times: CommitTimes, starts: Ints, stops: Ints, ends: Ints, at_us: Ints
    ) -> None:
        """An answer stands only if it is the same wherever in their bounds the commits fell."""
        differs = np.zeros(len(ends), dtype=bool)
        for axis in (COMMITTED_EARLIEST, COMMITTED):
            differs |= self._search(axis, starts, stops, at_us) != ends
        for place in times.places(np.array([each.commit for each in self._declarations[1:]], dtype=np.int64)):
            asked = (ends > starts) & (times.earliest_us[place] <= at_us) & (at_us < times.latest_us[place])
            differs[asked] |= self._newest(ends[asked] - 1) != ends[asked] - 1
        if len(doubtful := at_us[differs]):
            span = " to ".join(dict.fromkeys(show_time(int(end)) for end in (doubtful.min(), doubtful.max())))
            raise AmbiguousPastError(
                f'table "{self._schema.name}" cannot tell what it served at {span}: its commits are dated '
                "out of order or ahead of this clock, so some clock was wrong; check the clocks, and join "
                "those labels by receipts or with hindsight=True"
            )

    def _refuse_dropped(self, starts: Ints, stops: Ints, ends: Ints, at_us: Ints) -> None:
        """Retention keeps each key's winner at the cutoff, and cannot answer for what came before that."""
        if (cutoff_us := self._state.cutoff_us) is None:
            return
        kept = self._search(COMMIT, starts, stops, np.full_like(starts, self._state.cutoff_commit))
        if (lost := (at_us < cutoff_us) | (ends < kept)).any():
            raise HistoryDroppedError(
                f'table "{self._schema.name}" cannot answer for {show_time(int(at_us[lost].min()))}: its '
                f"retention has dropped changes from before {show_time(cutoff_us)}; ask about later times, "
                "or use a backup"
            )


def _expire(events_us: Ints, expiry: Expiry) -> Ints:
    """`Expiry.of` for many events."""
    return from_locals(pl.Series(events_us + expiry.ttl_us), expiry.timezone).to_numpy()
