"""The one rule, written the slow and obvious way: keep every raw change, and scan them all for each question.

This imports nothing from Colonnade.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

ALLOWED_AHEAD = timedelta(minutes=5)


class Answer(NamedTuple):
    status: str
    values: dict | None = None


@dataclass(frozen=True)
class Change:
    arrival: int
    committed_at: datetime
    event: date
    values: dict | None  # None for a delete


def instant(when):
    return when if isinstance(when, datetime) else datetime.combine(when, time(), UTC)


def end_of(when):
    return when if isinstance(when, datetime) else instant(when) + timedelta(days=1)


class Reference:
    def __init__(self, *, ttl=None, delay=timedelta(0), available_at=None):
        self.ttl, self.delay, self.available_at = ttl, delay, available_at
        self.changes = defaultdict(list)
        self.arrivals = 0
        self.first_commit_at = None

    def commit(self, changes, at):
        """`changes` are (key, event time, values or None), in the order in which they came."""
        self.first_commit_at = self.first_commit_at or at
        for key, event, values in changes:
            self.arrivals += 1
            self.changes[key].append(Change(self.arrivals, at, event, values))

    def erase(self, key):
        self.changes[key] = []

    def online(self, key, now):
        return self._serve(self.changes[key], now)

    def as_of(self, key, at, *, hindsight=False, arrivals=float("inf")):
        """`arrivals` hides all but that many changes to the table."""
        changes = [change for change in self.changes[key] if change.arrival <= arrivals]
        if hindsight or at < self.first_commit_at:
            return self._serve([change for change in changes if self.knowable_at(change) <= at], at)
        return self._serve([change for change in changes if change.committed_at <= at], at)

    def knowable_at(self, change):
        stated = change.values and change.values.get(self.available_at)
        return max(end_of(stated), end_of(change.event)) if stated else end_of(change.event) + self.delay

    def newest_event(self, key):
        return max((change.event for change in self.changes[key]), default=None)

    def _serve(self, available, at):
        if not available:
            return Answer("missing")
        winner = max(available, key=lambda change: (change.event, change.values is None, change.arrival))
        if winner.values is None:
            return Answer("deleted")
        if self.ttl is not None and at >= instant(winner.event) + self.ttl:
            return Answer("expired")
        return Answer("found", winner.values)
