"""Plays one story on a real store and on the reference, notes every read, and then replays them all."""

from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import count
from typing import NamedTuple

import polars as pl
import pytest
from pydantic import create_model

from colonnade import Contract, ContractError, FeatureSet, FeatureStore, Table
from colonnade.features import FutureTimeError, HistoryDroppedError, KeyNotFoundError, TableNotFoundError
from colonnade.store.errors import StoreNotFoundError
from colonnade.testing import FakeClock
from tests.promise.reference import ALLOWED_AHEAD, Answer, Reference, instant

START = datetime(2024, 1, 10, tzinfo=UTC)
NEVER_WRITTEN = (StoreNotFoundError, TableNotFoundError)
TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Shape:
    """A table's declaration. Spans are in steps: hours, or half days where events are dates."""

    key: str = "text"
    dates: bool = False
    ttl: int | None = None
    delay: int = 0
    stamped: bool = False
    retention: int | None = None

    @property
    def step(self):
        return timedelta(hours=12 if self.dates else 1)

    def span(self, steps):
        return None if steps is None else steps * self.step

    def key_fields(self, key):
        """Keys are numbered. The pairs would collide if their parts were simply joined."""
        pair = {"id": "a" + "|" * (key % 2), "part": "|" * (1 - key % 2) + str(key // 2)}
        return {"text": {"id": f"k{key}"}, "int": {"id": key * 9 - 9}, "pair": pair}[self.key]


@cache
def declare(shape):
    key = {name: (type(value), ...) for name, value in shape.key_fields(0).items()}
    when = date if shape.dates else datetime
    fields = {"event": (when, ...), "value": (int, ...), "kept": (str, ...), "known": (when | None, ...)}
    table = Table(
        "story",
        create_model("Row", __base__=Contract, **key, **fields),
        key=tuple(key),
        event_time="event",
        ttl=shape.span(shape.ttl),
        delay=shape.span(shape.delay),
        available_at="known" if shape.stamped else None,
        retention=shape.span(shape.retention),
    )
    return table, FeatureSet(
        "reads", request=create_model("Request", __base__=Contract, **key), tables=[table]
    )


class Other(Contract):
    id: str
    event: datetime


OTHER = Table("other", Other, key="id", event_time="event")


class Read(NamedTuple):
    key: int
    at: datetime
    receipt: str
    answer: Answer
    commits_seen: int


class Commit(NamedTuple):
    number: int
    at: datetime
    arrivals: int


class Player:
    def __init__(self, shape, arguments):
        self.shape, self.arguments = shape, arguments
        self.table, self.feature_set = declare(shape)
        self.clock = FakeClock(START)
        self.store = FeatureStore(**arguments, clock=self.clock)
        self.reference = Reference(
            ttl=shape.span(shape.ttl), delay=shape.span(shape.delay), available_at=self.table.available_at
        )
        self.serials = count(1)
        self.sent, self.reads, self.commits, self.past = [], [], [], {}
        self.latest = START  # the furthest that the clock has gone
        self.dropped_before = None

    @classmethod
    def playing(cls, shape, arguments):
        return closing(cls(shape, arguments))

    def close(self):
        self.store.close()

    # The steps of a story

    def event(self, moment):
        return moment.date() if self.shape.dates else moment

    def ago(self, steps):
        return None if steps is None else self.event(self.clock.now() - self.shape.span(steps))

    def record(self, key, event, known=None):
        """A new row for `key`, with values that no other row has."""
        serial = next(self.serials)
        return key, {"event": event, "value": serial, "kept": f"kept {serial}", "known": known}

    def put(self, record):
        self._write([record], lambda rows: self.store.put(self.table, rows[0]))

    def put_many(self, records):
        self._write(records, lambda rows: self.store.put_many(self.table, rows))

    def ingest(self, records):
        self._write(records, lambda rows: self.store.ingest(self.table, rows), refusal=ContractError)

    def update(self, key, event=None):
        changes = {"value": next(self.serials)} | ({"event": event} if event else {})
        current = self.reference.online(key, self.clock.now())
        if current.status != "found":
            with pytest.raises(KeyNotFoundError if self.commits else NEVER_WRITTEN):
                self.store.update(self.table, self.shape.key_fields(key), changes)
            return
        values = current.values | {"event": self._now_for(key)} | changes
        written = self.store.update(self.table, self.shape.key_fields(key), changes)
        self._committed(written, [(key, values["event"], values)])

    def delete(self, key, event=None):
        if event and self._is_ahead(event):
            with pytest.raises(FutureTimeError):
                self.store.delete(self.table, self.shape.key_fields(key), event_time=event)
            return
        written = self.store.delete(self.table, self.shape.key_fields(key), event_time=event)
        self._committed(written, [(key, event or self._now_for(key), None)])

    def erase(self, key):
        if not self.commits:
            return
        erased = self.store.erase(self.table, self.shape.key_fields(key))
        assert self.dropped_before or erased.changes == len(self.reference.changes[key])
        self.reference.erase(key)
        self.reads = [
            read._replace(answer=Answer("missing")) if read.key == key else read for read in self.reads
        ]
        self.past = {(other, at): answer for (other, at), answer in self.past.items() if other != key}

    def wait(self, span):
        self.clock.advance(span)
        self.latest = max(self.latest, self.clock.now())

    def compact(self):
        if not self.commits:
            return
        self.store.compact(self.table)
        if self.table.retention:
            self.dropped_before = self.latest - self.table.retention

    def reopen(self):
        self.store.close()
        self.store = FeatureStore(**self.arguments, clock=self.clock)

    def write_elsewhere(self):
        self.store.put(OTHER, {"id": "k0", "event": self.clock.now()})

    def _is_ahead(self, event):
        return instant(event) > self.clock.now() + ALLOWED_AHEAD

    def _now_for(self, key):
        now = self.event(self.clock.now())
        return max(now, self.reference.newest_event(key) or now)

    def _write(self, records, send, refusal=FutureTimeError):
        rows = [self.shape.key_fields(key) | values for key, values in records]
        if any(self._is_ahead(row["event"]) for row in rows):
            with pytest.raises(refusal):
                send(rows)
            return
        self.sent += records
        self._committed(send(rows), [(key, values["event"], values) for key, values in records])

    def _committed(self, written, changes):
        at = self.clock.now()
        if at < self.latest:
            # Behind its own past, the clock only bounds the commit's time, and the store decides.
            at = self.store.history(self.table)["_committed_at"].max()
            assert max([self.clock.now(), *(commit.at for commit in self.commits)]) <= at <= self.latest
        assert all(written.commit > commit.number for commit in self.commits[-1:])
        self.reference.commit(changes, at)
        self.commits.append(Commit(written.commit, at, self.reference.arrivals))

    # What must hold

    def note_reads(self, keys):
        """Each online read equals the reference."""
        requests = [self.shape.key_fields(key) for key in keys]
        if not self.commits:
            with pytest.raises(NEVER_WRITTEN):
                self.store.lookup_many(self.feature_set, requests)
            return
        now = self.clock.now()
        lookups, rows = (
            self.store.lookup_many(self.feature_set, requests),
            self.store.get_many(self.table, requests),
        )
        for key, lookup, row in zip(keys, lookups, rows, strict=True):
            expected = self.reference.online(key, now)
            answer = answer_of(lookup.answers["story"].status, vars(lookup.row))
            self._compare(answer, expected, f"lookup of {key}")
            assert (row and row.model_dump(exclude={"id", "part"})) == expected.values
            self.reads.append(Read(key, now, lookup.receipt, answer, len(self.commits)))

    def check_everything(self, keys):
        if self.commits:
            self.replay_reads()
            self.check_joins(keys)
            self.check_the_past_stands(keys)
            self.store.verify()

    def replay_reads(self):
        """Each noted read equals the join by its receipt and, if the clock advanced, the join at its time."""
        receipted = [(read.key, self._dated(read), read.answer, read.receipt) for read in self.reads]
        self._check_join(receipted, receipts="receipt")
        self._check_join([(read.key, read.at, read.answer) for read in self.reads if self._in_order(read)])

    def check_joins(self, keys):
        """Each kind of join equals the reference, at each moment when an answer could turn."""
        asked = [(key, at) for key in keys for at in self._turning_points(key)]
        self._check_join([(key, at, self.reference.as_of(key, at)) for key, at in asked])
        self._check_join(
            [(key, at, self.reference.as_of(key, at, hindsight=True)) for key, at in asked], hindsight=True
        )
        midway = self.commits[len(self.commits) // 2]
        hidden = [(key, at, self.reference.as_of(key, at, arrivals=midway.arrivals)) for key, at in asked]
        self._check_join(hidden, upto=midway.number)

    def check_the_past_stands(self, keys):
        """Answers about the served period are what they were, whatever has happened since."""
        if not self.commits:
            return
        self._check_join([(key, at, answer) for (key, at), answer in self.past.items()])
        # A clock that steps back can still commit at any time since the last commit.
        first, last = self.commits[0].at, self.commits[-1].at
        asked = [(key, at) for key in keys for at in self._turning_points(key) if first <= at < last]
        asked = [(key, at) for key, at in asked if not self._may_be_dropped(at)]
        self.past = dict(zip(asked, self.join(asked), strict=True)) | self.past

    def check_one(self, key, at):
        """`get(as_of=)` and `explain` give what a join does."""
        if not self.commits:
            return
        expected, fields = self.reference.as_of(key, at), self.shape.key_fields(key)
        with suppress(*[HistoryDroppedError] * self._may_be_dropped(at)):
            row, why = (
                self.store.get(self.table, fields, as_of=at),
                self.store.explain(self.table, fields, as_of=at),
            )
            assert (row and row.model_dump(exclude={"id", "part"})) == expected.values
            self._compare(
                answer_of(why.status, vars(why.row) if why.row else {}), expected, f"explain {key} at {at}"
            )

    def _dated(self, read):
        """For retention: its time or, if the clock then stepped back, that of the next commit."""
        return min([read.at, *(commit.at for commit in self.commits[read.commits_seen :][:1])])

    def _in_order(self, read):
        before, after = self.commits[: read.commits_seen], self.commits[read.commits_seen :]
        return before[-1].at <= read.at and all(read.at < commit.at for commit in after[:1])

    def _turning_points(self, key):
        points = {self.commits[0].at, self.clock.now()}
        for change in self.reference.changes[key]:
            expiry = instant(change.event) + (self.table.ttl or timedelta(0))
            points |= {change.committed_at, self.reference.knowable_at(change), expiry}
        return sorted(at for point in points for at in (point - TICK, point) if at <= self.clock.now())

    def _may_be_dropped(self, at):
        return self.dropped_before is not None and at < self.dropped_before

    def _check_join(self, cases, **options):
        """Each case is a key, a time, the right answer and perhaps a receipt."""
        if "receipts" not in options:
            cases = [case for case in cases if case[1] <= self.clock.now()]
        doubtful = [case for case in cases if self._may_be_dropped(case[1])]
        certain = [case for case in cases if not self._may_be_dropped(case[1])]
        # Into dropped history, a join may refuse but never be wrong. One refused label refuses all its join.
        needs_history = self.dropped_before is not None and ("upto" in options or "hindsight" in options)
        for group, may_refuse in [(certain, needs_history), *(([case], True) for case in doubtful[::-7][:3])]:
            with suppress(*[HistoryDroppedError] * may_refuse):
                for (key, at, expected, *_), answer in zip(group, self.join(group, **options), strict=True):
                    self._compare(answer, expected, f"join of {key} at {at} with {options}")

    def join(self, cases, **options):
        if not cases:
            return []
        column, place = ("receipt", 3) if "receipts" in options else ("at", 1)
        labels = pl.DataFrame([self.shape.key_fields(case[0]) | {column: case[place]} for case in cases])
        options = options if "receipts" in options else options | {"at": "at"}
        joined = self.store.join(labels, self.feature_set, status=True, **options)
        return [answer_of(row["story_status"], row) for row in joined.iter_rows(named=True)]

    def _compare(self, answer, expected, question):
        expected = answer_of(expected.status, expected.values or {})
        # Retention forgets a key altogether once nothing could bring it back.
        if self.dropped_before and self.table.ttl and "missing" in (answer.status, expected.status):
            assert answer.values == expected.values, question
        else:
            assert answer == expected, question


def answer_of(status, row):
    values = {name: row.get(name) for name in ("value", "kept", "known")}
    return Answer(status, values if any(values.values()) else None)
