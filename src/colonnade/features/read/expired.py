"""How many of a table's current rows have expired. No write keeps that, since time alone changes it."""

from operator import attrgetter
from typing import NamedTuple

from colonnade.features.declarations.schema import Expiry
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import DAY_US, LATEST_US

EXACT_ROWS = 10_000
ROWS_PER_SLACK = 200
"""A larger table is counted again once one row in so many has been changed, or as many have expired."""


class _LiveCount(NamedTuple):
    """The live rows under one state, from one time until too many of them will have expired."""

    state: TableState
    live: int
    from_us: int
    until_us: int


class ExpiredCounts:
    """Counts expired rows, and remembers each count for as long as it is right to 1% of the rows."""

    def __init__(self) -> None:
        self._counts: dict[str, _LiveCount] = {}

    def of(self, stored: StoredTable, state: TableState, now_us: int) -> int:
        """Call it inside a snapshot."""
        expiry, first_us = stored.declarations[-1].expiry, state.first_event_us
        if expiry is None or (first_us is not None and now_us < expiry.of(first_us)):
            return 0
        if state.newest_event_us is None or expiry.of(state.newest_event_us) <= now_us:
            return state.rows
        slack = state.rows // ROWS_PER_SLACK if state.rows > EXACT_ROWS else 0
        count = self._counts.get(stored.id)
        if count is None or not (
            count.from_us <= now_us < count.until_us
            and _upkeep(count.state) == _upkeep(state)
            and (state.commit == count.state.commit or 0 < state.changes - count.state.changes <= slack)
        ):
            count = self._counts[stored.id] = _count(stored, state, expiry, now_us, slack)
        # Keys that have come since are more likely live than expired.
        return min(count.state.rows - count.live, state.rows)


_upkeep = attrgetter("version", "removals", "cutoff_us")


def _count(stored: StoredTable, state: TableState, expiry: Expiry, now_us: int, slack: int) -> _LiveCount:
    import polars as pl

    from colonnade.features.read.timeline import expiries
    from colonnade.features.storage.columns import DELETED, EVENT, KEY, last_of
    from colonnade.features.storage.history import History

    # An older change beats no live row. A day starts less than a day from its start in UTC.
    recent = stored.log_under(state).with_events_between(now_us - expiry.ttl_us - DAY_US, LATEST_US)
    history, live, soonest_us = History(stored, recent, standing=True), 0, pl.Series(dtype=pl.Int64)
    for keys in history.ranges():
        rows = history.read(keys, features=()).filter(last_of(KEY) & ~pl.col(DELETED))
        expiries_us = pl.Series(expiries(rows[EVENT].to_numpy(), expiry))
        ahead_us = expiries_us.filter(expiries_us > now_us)
        live += len(ahead_us)
        soonest_us = soonest_us.append(ahead_us).bottom_k(slack + 1)
    return _LiveCount(state, live, now_us, max(soonest_us, default=LATEST_US))
