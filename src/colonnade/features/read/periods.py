"""Decides how each question about a table's past is answered, and refuses those that cannot be.

A *question* is a key at a time. An *axis* is a measure of when a change became available. A question with a
receipt uses commit numbers. One with only a time uses commit times or, before the table's first commit, times
that are reconstructed from the events. None of this depends on what the changes hold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.features.declarations.derived import END
from colonnade.features.errors import AmbiguousPastError, HistoryDroppedError
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.receipts import declaration_of
from colonnade.features.storage.columns import COMMIT, COMMITTED, Ints
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.storage.versions import Declaration
from colonnade.features.times import DAY_US, EARLIEST_US, LATEST_US, show_time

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


@dataclass(frozen=True)
class Questions:
    """The times and commits of some questions, and masks that say which axis answers each."""

    at_us: Ints
    seen: Ints
    receipted: Mask
    reconstructed: Mask
    timed: Mask
    served: Served

    def on_axes(self) -> Iterator[tuple[str, Mask, Ints]]:
        """Each axis in use, with a mask of its questions and every question's limit on it."""
        for axis, chosen, limits in (
            (COMMIT, self.receipted, self.seen),
            (RECONSTRUCTED, self.reconstructed, self.at_us),
            (COMMITTED, self.timed, self.at_us),
        ):
            if chosen.any():
                yield axis, chosen, limits


@dataclass
class Reach:
    """The extent of some questions: whether any has a receipt, and the first and last times of the rest."""

    has_receipts: bool = False
    first_us: int = LATEST_US
    last_us: int = EARLIEST_US
    first_end_us: int = LATEST_US
    """The earliest time at which any of their windows ends."""

    def add(self, questions: pl.DataFrame) -> None:
        if END in questions and questions[END].count():
            self.first_end_us = min(self.first_end_us, int(questions[END].drop_nulls().to_numpy().min()))
        at_us = questions[AT]
        if questions[SEEN].count():
            self.has_receipts, at_us = True, at_us.filter(questions[SEEN].is_null())
        if len(at_us):
            self.first_us = min(self.first_us, int(at_us.to_numpy().min()))
            self.last_us = max(self.last_us, int(at_us.to_numpy().max()))


@dataclass(frozen=True)
class Vantage:
    """How a table's past is read, as plain values: up to which commit, and by which clock."""

    upto: int
    hindsight: bool | None
    times: CommitTimes | None


class Periods:
    """Sorts questions about one table by the axis that answers them. `stored` is in the asker's schema."""

    def __init__(self, stored: StoredTable, state: TableState, vantage: Vantage) -> None:
        self.schema = stored.schema
        self.declarations = stored.declarations
        self.state = state
        self.vantage = vantage
        self.times = vantage.times
        self.hindsight = vantage.hindsight
        self.reverts = [each for each in stored.reverts if each.commit <= vantage.upto]
        self.may_expire = bool(stored.schema.expiry) or any(each.expiry for each in stored.declarations)

    def axes(self, reach: Reach) -> list[str]:
        """The axes that questions may need, for their answers and to check for gaps and wrong clocks."""
        axes = [COMMIT] if reach.has_receipts else []
        if reach.first_us > reach.last_us:
            return axes
        if self.times is not None:
            return [*axes, RECONSTRUCTED, COMMITTED, COMMITTED_EARLIEST]
        if self.hindsight or reach.last_us < self.state.first_us:
            return [*axes, RECONSTRUCTED]
        is_reconstructed = reach.first_us < self.state.first_us or self.hindsight is None
        return [*axes, COMMITTED, *[RECONSTRUCTED] * is_reconstructed]

    def of_frame(self, questions: pl.DataFrame) -> Questions:
        """Each question has a time and, if it comes from a receipt, its commit and its reader."""
        served = []
        for reader in questions[READER].drop_nulls().unique() if READER in questions else ():
            declaration = declaration_of(reader, self.declarations, self.schema.features)
            served.append((declaration, questions[READER].eq_missing(reader).to_numpy()))
        return self._of(questions[AT].to_numpy(), questions[SEEN].fill_null(NO_RECEIPT).to_numpy(), served)

    def of_one(self, at_us: int, seen: int | None) -> Questions:
        commits = np.array([NO_RECEIPT if seen is None else seen], dtype=np.int64)
        served = [(self.declarations[-1], commits != NO_RECEIPT)]
        return self._of(np.array([at_us], dtype=np.int64), commits, served)

    def committed_us(self, changes: pl.DataFrame) -> Ints:
        """When each change was committed, at the latest."""
        if self.times is None:
            return changes[COMMITTED].to_numpy()
        return self.times.latest_us[self.times.places(changes[COMMIT].to_numpy())]

    def in_pauses(self, asked: Questions, committed_us: Callable[[], pl.Series]) -> Mask:
        """The questions that may lie in a gap, if nobody has said how to read one.

        The pauses between some changes include those of the table, which take all its history to find.
        """
        none, ends_us = np.zeros_like(asked.timed), [self.state.first_us, self.state.time_us]
        if self.hindsight is not None or not asked.timed.any():
            return none
        if self.times is not None:
            times_us = self.times.latest_us
        elif ends_us[1] - ends_us[0] > GAP_US:
            times_us = np.union1d(committed_us().unique(), ends_us)
        else:
            return none
        if not (long := np.diff(times_us, prepend=times_us[0], append=times_us[-1]) > GAP_US).any():
            return none
        paused: Mask = asked.timed & long[np.searchsorted(times_us, asked.at_us, side="right")]
        return paused

    def unsure(self, asked: Questions) -> Mask:
        """The questions whose answers a wrong clock may have put in doubt."""
        if self.times is None or self.hindsight:
            return np.zeros_like(asked.timed)
        return ~asked.receipted & (asked.at_us >= int(self.times.earliest_us[0]))

    def while_declaring(self, at_us: Ints) -> Mask:
        """The times at which a wrong clock leaves it unknown which declaration was in force."""
        unknown = np.zeros(len(at_us), dtype=bool)
        if (times := self.times) is not None:
            commits = np.array([each.commit for each in self.declarations[1:]], dtype=np.int64)
            for place in times.places(commits):
                unknown |= (times.earliest_us[place] <= at_us) & (at_us < times.latest_us[place])
        return unknown

    def refuse_doubtful(self, doubtful_us: Ints) -> None:
        if len(doubtful_us):
            ends = dict.fromkeys(show_time(int(end)) for end in (doubtful_us.min(), doubtful_us.max()))
            raise AmbiguousPastError(
                f'table "{self.schema.name}" cannot tell what it served at {" to ".join(ends)}: its commits '
                "are dated out of order or ahead of this clock, so some clock was wrong; check the clocks, "
                "and join those labels by receipts or with hindsight=True"
            )

    def refuse_dropped(self, at_us: Ints, lost: Mask) -> None:
        """Refuse questions from before retention's cutoff, and the `lost`, whose winner it dropped."""
        if (cutoff_us := self.state.cutoff_us) is not None and (lost := lost | (at_us < cutoff_us)).any():
            raise HistoryDroppedError(
                f'table "{self.schema.name}" cannot answer for {show_time(int(at_us[lost].min()))}: its '
                f"retention has dropped changes from before {show_time(cutoff_us)}; ask about later times, "
                "or use a backup"
            )

    def _of(self, at_us: Ints, seen: Ints, served: Served) -> Questions:
        receipted = seen != NO_RECEIPT
        first_us = self.state.first_us if self.times is None else self.times.latest_us[0]
        reconstructed = ~receipted & (bool(self.hindsight) | (at_us < first_us))
        timed = ~receipted & ~reconstructed
        return Questions(at_us, seen, receipted, reconstructed, timed, served + self._in_force(at_us, timed))

    def _in_force(self, at_us: Ints, asked: Mask) -> Served:
        """Each declaration, with the `asked` questions at whose times it was the stored one."""
        served = []
        for declaration in reversed(self.declarations[1:]):
            if (commit := declaration.commit or 0) <= self.vantage.upto:
                times, since_us = self.times, declaration.time_us
                if times is not None:
                    since_us = times.latest_us[times.places(np.array([commit]))[0]]
                served.append((declaration, asked & (at_us >= since_us)))
                asked = asked & (at_us < since_us)
        return [*served, (self.declarations[0], asked)]
