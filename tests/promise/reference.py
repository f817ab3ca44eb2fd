"""The one rule, written the slow and obvious way: keep every raw change, and scan them all for each question.

This imports nothing from Colonnade.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

ALLOWED_AHEAD = timedelta(minutes=5)
TICK = timedelta(microseconds=1)
DAY = timedelta(days=1)
WEEK = timedelta(days=7)
NO_TIME = timedelta(0)


class Answer(NamedTuple):
    status: str
    values: dict | None = None


@dataclass(frozen=True)
class Change:
    arrival: int
    committed_at: datetime  # the true time, whatever its writer's clock said
    event: date
    values: dict | None  # None for a delete


class Reference:
    def __init__(self, *, ttl=None, delay=None, available_at=None, zone=UTC):
        self.ttl, self.delay, self.available_at, self.zone = ttl, delay, available_at, zone
        self.changes = defaultdict(list)
        self.arrivals = 0
        self.commit_times = []
        self.declared_at = {}  # of each field that was added later

    def commit(self, changes, at):
        """`changes` are (key, event time, values or None), in the order in which they came."""
        self.commit_times.append(at)
        for key, event, values in changes:
            self.arrivals += 1
            self.changes[key].append(Change(self.arrivals, at, event, values))

    def news(self, changes):
        """Those that add something: all of a key and event time, unless their last is the winner there."""

        def is_repeat(key, event):
            given = [values for other, at, values in changes if (other, at) == (key, event)]
            stored = [change for change in self.changes[key] if change.event == event]
            if not stored or None in given or (winner := max(stored, key=strength).values) is None:
                return False
            stated = {change.values.get(self.available_at) for change in stored}
            is_equal = all(winner.get(name) == given[-1].get(name) for name in winner | given[-1])
            return is_equal and all(values.get(self.available_at) in stated for values in given)

        return [change for change in changes if not is_repeat(*change[:2])]

    def erase(self, key):
        self.changes[key] = []

    def after(self, when, span=NO_TIME):
        """A span after an instant, or after a day's start by the clocks on the wall."""
        if isinstance(when, datetime):
            return when + span
        return (datetime.combine(when, time()) + span).replace(tzinfo=self.zone).astimezone(UTC)

    def knowable_at(self, change):
        stated = change.values and change.values.get(self.available_at)
        if stated:
            return max(self.after(when, length_of(when)) for when in (stated, change.event))
        if self.delay is None:
            return self.after(change.event, length_of(change.event) or TICK)
        return self.after(change.event, length_of(change.event) + self.delay)

    def online(self, key, now, arrivals=float("inf")):
        return self._serve([change for change in self.changes[key] if change.arrival <= arrivals], now)

    def as_of(self, key, at, *, hindsight=False, arrivals=float("inf")):
        """`arrivals` hides all but that many changes to the table."""
        changes = [change for change in self.changes[key] if change.arrival <= arrivals]
        if hindsight or at < self.commit_times[0]:
            return self._serve([change for change in changes if self.knowable_at(change) <= at], at)
        served = self._serve([change for change in changes if change.committed_at <= at], at)
        return self.backfilled(
            served, [name for name, since in self.declared_at.items() if at < since], changes
        )

    def backfilled(self, served, fields, changes):
        """A field that was not served is that of the last row to come with the served row's event time."""
        if served.values is None or not fields:
            return served
        *_, newest = (each for each in changes if each.values and each.event == served.values["event"])
        return Answer("found", served.values | {name: newest.values.get(name) for name in fields})

    def can_reconstruct(self, dates):
        """Whether any row could still be alive when it first counts as available."""
        wait = DAY * dates + (NO_TIME if self.available_at else self.delay or NO_TIME)
        return self.ttl is None or self.ttl > wait

    def reads_two_ways(self, key, at):
        """Whether a label lies in a gap, and would get a stronger row in hindsight."""
        served, other = (self.as_of(key, at, hindsight=way).values or {} for way in (False, True))
        known = [change for change in self.changes[key] if self.knowable_at(change) <= at]
        came = [change for change in self.changes[key] if change.committed_at <= at]
        is_stronger = max(map(strength, known), default=()) > max(map(strength, came), default=())
        in_gap = any(start <= at < end for start, end in self.gaps())
        return in_gap and is_stronger and served.get("event") != other.get("event")

    def gaps(self):
        return [
            (start, end)
            for start, end in pairwise(self.commit_times)
            if end - start > WEEK
            and any(each.committed_at == end or start <= self.knowable_at(each) < end for each in self.late())
        ]

    def late(self):
        """The new rows that came over a week after they could be known."""
        return [
            change
            for changes in self.changes.values()
            for change in changes
            if change
            is min((each for each in changes if each.event == change.event), key=lambda c: c.arrival)
            and change.committed_at - self.knowable_at(change) > WEEK
        ]

    def newest_event(self, key):
        return max((change.event for change in self.changes[key]), default=None)

    def _serve(self, available, at):
        if not available:
            return Answer("missing")
        winner = max(available, key=strength)
        if winner.values is None:
            return Answer("deleted")
        if self.ttl is not None and at >= self.after(winner.event, self.ttl):
            return Answer("expired")
        return Answer("found", winner.values)


def strength(change):
    return change.event, change.values is None, change.arrival


def length_of(when):
    return NO_TIME if isinstance(when, datetime) else DAY
