"""When a table's commits happened, where a wrong clock has left that in doubt."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.features.storage.columns import COMMIT, COMMITTED, Ints
from colonnade.features.storage.history import History
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import MAX_AHEAD_US

MAJORITY = 10
"""How many times more commits must follow one clock than another, for it to be believed."""


@dataclass(frozen=True)
class CommitTimes:
    """Each commit with its earliest and its latest possible time. They are equal if its clock is believed."""

    commits: Ints
    earliest_us: Ints
    latest_us: Ints

    @classmethod
    def in_doubt(cls, stored: StoredTable, state: TableState, *, now_us: int) -> "CommitTimes | None":
        """The times, or `None` if every commit is in order and in the past. Call it inside a snapshot."""
        if state.clock_went_back or state.time_us > now_us + MAX_AHEAD_US:
            return cls.read(stored, state, now_us=now_us)
        return None

    @classmethod
    def read(cls, stored: StoredTable, state: TableState, *, now_us: int) -> "CommitTimes":
        history = History(stored, stored.log_under(state))
        found = [
            history.read(keys, features=()).select(COMMIT, COMMITTED).unique() for keys in history.ranges()
        ]
        others = [(state.first_commit, state.first_us), (state.commit, state.time_us)]
        others += [(each.commit, each.time_us) for each in stored.declarations if each.commit]
        others += [(each.commit, each.time_us) for each in stored.reverts]
        found.append(pl.DataFrame(others, [COMMIT, COMMITTED], orient="row"))
        stamps = pl.concat(found).unique(COMMIT).sort(COMMIT)
        times_us = stamps[COMMITTED].to_numpy()
        return cls(stamps[COMMIT].to_numpy(), *_bounds(times_us, _believed(times_us, now_us), now_us))

    def places(self, commits: Ints) -> Ints:
        return np.searchsorted(self.commits, commits).clip(max=len(self.commits) - 1)


def _believed(times_us: Ints, now_us: int) -> NDArray[np.bool_]:
    """Which commit times to believe. Where time runs backwards, a side is believed only if far larger."""
    believed = times_us <= now_us + MAX_AHEAD_US
    while True:
        places = np.flatnonzero(believed)
        kept_us = times_us[places]
        if not len(steps := np.flatnonzero(kept_us[1:] < kept_us[:-1]) + 1):
            return believed
        step = steps[0]
        fast = places[:step][kept_us[:step] > kept_us[step]]
        slow = places[step:][kept_us[step:] < kept_us[step - 1]]
        believed[fast] = len(fast) >= MAJORITY * len(slow)
        believed[slow] = len(slow) >= MAJORITY * len(fast)


def _bounds(times_us: Ints, believed: NDArray[np.bool_], now_us: int) -> tuple[Ints, Ints]:
    """Each commit's earliest and latest time. One that is not believed lies between two that are."""
    earliest_us = np.maximum.accumulate(np.where(believed, times_us, min(times_us.min(), now_us)))
    last_us = max(now_us, earliest_us[-1])
    return earliest_us, np.minimum.accumulate(np.where(believed, times_us, last_us)[::-1])[::-1]
