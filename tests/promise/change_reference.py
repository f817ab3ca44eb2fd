"""The one rule for a table that changes: reverts, another TTL, other fields, snapshots and older writers.

This imports nothing from Colonnade.
"""

from tests.promise.reference import NO_TIME, Answer, Reference, strength


class ChangingReference(Reference):
    """Each row has its time in "event". In a table that is not `dated`, that is when it was written."""

    def __init__(self, *, dated):
        super().__init__(delay=None if dated else NO_TIME)
        self.dated = dated
        self.declared = []  # (since when, fields, ttl)
        self.reverted_at = {}  # by the time of the commit that was reverted

    def declare(self, fields, ttl, at):
        self.declared.append((at, fields, ttl))

    def write(self, rows, at, *, snapshot=False):
        """`rows` has each key's values, which may lack fields. Returns whether anything was added."""
        changes = []
        for key, values in rows.items():
            event = values["event"] if self.dated else at
            rivals = [each for each in self.standing(key) if each.event == event or not self.dated]
            winner = max(rivals, key=strength, default=None)
            kept = max((each for each in rivals if each.values), key=strength, default=None)
            kept = (kept if self.dated else winner) if rivals else None
            values = ((kept and kept.values) or {}) | values | {"event": event}
            if not (winner and winner.values and without_time(winner.values) == without_time(values)):
                changes.append((key, event, values))
        if snapshot:
            changes += [
                (key, at, None) for key in list(self.changes) if key not in rows and self.now(key, at).values
            ]
        if changes:
            self.commit(changes, at)
        return bool(changes)

    def revert(self, committed_at, at):
        self.reverted_at[committed_at] = at

    def standing(self, key, at=None):
        """The changes that had not been reverted at a time, or that never were."""
        gone = {commit for commit, when in self.reverted_at.items() if at is None or when <= at}
        return [change for change in self.changes[key] if change.committed_at not in gone]

    def now(self, key, at):
        """What was served at a time."""
        *_, (_since, _fields, self.ttl) = (each for each in self.declared if each[0] <= at)
        return self._serve([each for each in self.standing(key, at) if each.committed_at <= at], at)

    def joined(self, key, at, *, fields=None):
        """As `now`, but a field that was not among those served is the newest that stands."""
        *_, (_since, declared, _ttl) = (each for each in self.declared if each[0] <= at)
        if (served := self.now(key, at)).values is None:
            return served
        loads = [
            each.values for each in self.standing(key) if each.values and each.event == served.values["event"]
        ]
        newest = loads[-1] if loads else served.values
        return Answer("found", newest | {name: served.values.get(name) for name in fields or declared})

    def in_hindsight(self, key, at, ttl):
        self.ttl = ttl
        return self._serve([each for each in self.standing(key) if self.knowable_at(each) <= at], at)


def without_time(values):
    return {name: value for name, value in values.items() if name != "event" and value is not None}
