"""Plays one story on a real store and on the reference, notes every read, and then replays them all."""

from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from pydantic import create_model

from colonnade import Contract, ContractError, FeatureSet, FeatureStore, Table
from colonnade.errors import UsageError
from colonnade.features import (
    AmbiguousPastError,
    FutureTimeError,
    HistoryDroppedError,
    KeyNotFoundError,
    TableNotFoundError,
)
from colonnade.store.errors import StoreNotFoundError
from colonnade.testing import FakeClock
from tests.promise.reference import ALLOWED_AHEAD, TICK, Answer, Reference

START = datetime(2024, 1, 10, tzinfo=UTC)
NEVER_WRITTEN = (StoreNotFoundError, TableNotFoundError)
# Each zone with a start just before its clocks change. Havana's skip or repeat midnight.
PLACES = [
    (None, START),
    ("Asia/Tokyo", START),
    ("America/New_York", datetime(2024, 3, 9, 17, tzinfo=UTC)),
    ("America/New_York", datetime(2024, 11, 3, 4, tzinfo=UTC)),
    ("America/Havana", datetime(2024, 3, 9, 5, tzinfo=UTC)),
    ("America/Havana", datetime(2024, 11, 2, 4, tzinfo=UTC)),
]


@dataclass(frozen=True)
class Shape:
    """A table's declaration. Spans are in steps: hours, or half days where events are dates."""

    key: str = "text"
    dates: bool = False
    ttl: int | None = None
    delay: int | None = None
    stamped: bool = False
    retention: int | None = None
    place: tuple = PLACES[0]

    @property
    def step(self):
        return timedelta(hours=12 if self.dates else 1)

    def span(self, steps):
        return None if steps is None else steps * self.step

    def key_fields(self, key):
        """Keys are numbered. The pairs would collide if their parts were simply joined."""
        pair = {"id": "a" + "|" * (key % 2), "part": "|" * (1 - key % 2) + str(key // 2)}
        return {"text": {"id": f"k{key}"}, "int": {"id": key * 9 - 9}, "pair": pair}[self.key]

    def table(self, fields, *, key):
        return Table(
            "story",
            create_model("Row", __base__=Contract, __cls_kwargs__={"timezone": self.place[0]}, **fields),
            key=key,
            event_time="event",
            ttl=self.span(self.ttl),
            delay=self.span(self.delay),
            available_at="known" if self.stamped else None,
            retention=self.span(self.retention),
        )

    def declare(self, *, wide=False):
        return declare(self, wide)


@cache
def declare(shape, wide):
    key = {name: (type(value), ...) for name, value in shape.key_fields(0).items()}
    when = date if shape.dates else datetime
    fields = {"event": (when, ...), "value": (int, ...), "kept": (str, ...), "known": (when | None, ...)}
    fields |= {"added": (int | None, None)} if wide else {}
    table = shape.table(key | fields, key=tuple(key))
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
    event: date | None
    wide: bool


class Commit(NamedTuple):
    number: int
    at: datetime
    arrivals: int


class Player:
    def __init__(self, shape, arguments):
        self.shape, self.arguments = shape, arguments
        self.table, self.feature_set = shape.declare()
        zone, start = shape.place
        self.zone = ZoneInfo(zone or "UTC")
        self.clock = FakeClock(start)
        self.store = FeatureStore(**arguments, clock=self.clock)
        self.reference = Reference(
            ttl=shape.span(shape.ttl),
            delay=shape.span(shape.delay),
            available_at=self.table.available_at,
            zone=self.zone,
        )
        self.serials = count(1)
        self.sent, self.reads, self.commits, self.past = [], [], [], {}
        self.latest = start  # the furthest that the clock has gone
        self.repeated = []  # the spans of time that the clock has gone back over
        self.had_wrong_clock = False
        self.wide = self.erased = False
        self.dropped_before = None

    @classmethod
    def playing(cls, shape, arguments):
        return closing(cls(shape, arguments))

    def close(self):
        self.store.close()

    # The steps of a story

    def event(self, moment):
        return moment.astimezone(self.zone).date() if self.shape.dates else moment

    def ago(self, steps):
        return None if steps is None else self.event(self.clock.now() - self.shape.span(steps))

    def record(self, key, event, known=None):
        """A new row for `key`, with values that no other row has."""
        serial = next(self.serials)
        added = {"added": serial} if self.wide else {}
        return key, {"event": event, "value": serial, "kept": f"kept {serial}", "known": known, **added}

    def add_a_field(self):
        """From now on the code has one more field. The store learns of it at the next write."""
        self.wide, self.past = True, {}
        self.table, self.feature_set = self.shape.declare(wide=True)
        self.reference.declared_at["added"] = datetime.max.replace(tzinfo=UTC)

    def backfill(self, write):
        """The last rows that were sent come again, with the new field."""
        write(self, [(key, values | {"added": next(self.serials)}) for key, values in self.sent[-12:]])

    def put_with_a_wrong_clock(self, record, error):
        """One commit by another machine. A slow one can write only what is old by its own clock."""
        key, values = record
        values = values | {"event": min(values["event"], self.event(self.clock.now() + error))}
        self.had_wrong_clock = True
        self.clock.advance(error)
        written = self.store.put(self.table, self.shape.key_fields(key) | values)
        self.clock.advance(-error)
        self._committed(written, [(key, values["event"], values)])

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
        self.erased = True
        self.reads = [
            read._replace(answer=Answer("missing"), event=None) if read.key == key else read
            for read in self.reads
        ]
        self.past = {(other, at): answer for (other, at), answer in self.past.items() if other != key}

    def wait(self, span):
        self.clock.advance(span)
        if span < timedelta(0):
            self.repeated.append((self.clock.now(), self.latest))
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

    def write_elsewhere(self, error=timedelta(0)):
        self.clock.advance(error)
        self.store.put(OTHER, {"id": "k0", "event": self.clock.now()})
        self.clock.advance(-error)

    def _is_ahead(self, event):
        return self.reference.after(event) > self.clock.now() + ALLOWED_AHEAD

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
        at, news = self.clock.now(), self.reference.news(changes)
        # What retention has dropped is new again.
        if not self.dropped_before:
            assert written.unchanged == len(changes) - len(news)
            changes = news
        if written.commit is None:
            assert not news
            return
        if self.wide:
            self.reference.declared_at["added"] = min(self.reference.declared_at["added"], at)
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
            assert values_of(row) == present(expected.values)
            self.reads.append(
                Read(key, now, lookup.receipt, answer, len(self.commits), row and row.event, self.wide)
            )

    def check_everything(self, keys):
        if self.commits:
            self.replay_reads()
            self.check_joins(keys)
            self.check_gaps(keys)
            self.check_the_past_stands(keys)
            self.store.verify()

    def replay_reads(self):
        """Each noted read equals the join by its receipt and, if the clock advanced, the join at its time."""
        receipted = [(read.key, self._dated(read), self._replayed(read), read.receipt) for read in self.reads]
        self._check_join(receipted, receipts="receipt")
        timed = [read for read in self.reads if self._in_order(read)]
        # With no receipt, a join cannot know of a field that a reader had before the store did.
        self._check_join([(read.key, read.at, self._replayed(read, by_time=True)) for read in timed])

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

    def check_gaps(self, keys):
        """Left to itself, a join refuses just when over one label in twenty reads two ways."""
        if not self.commits or self.repeated or self.had_wrong_clock or self.dropped_before or self.erased:
            return
        asked = [(key, at) for key in keys for at in self._turning_points(key) if at >= self.commits[0].at]
        if 20 * sum(self.reference.reads_two_ways(*label) for label in asked) > len(asked):
            with pytest.raises(AmbiguousPastError, match="two ways"):
                self.join(asked, hindsight=None)
        else:
            assert self.join(asked, hindsight=None) == self.join(asked)

    def check_the_past_stands(self, keys):
        """Answers about the served period are what they were, whatever has happened since."""
        if not self.commits:
            return
        self._check_join([(key, at, answer) for (key, at), answer in self.past.items()])
        # A field's past before it was declared is reconstructed, and so may change.
        first = max([self.commits[0].at, *self.reference.declared_at.values()])
        asked = [
            (key, at) for key in keys for at in self._turning_points(key) if first <= at < self.commits[-1].at
        ]
        if not (self.repeated or self.had_wrong_clock):
            asked = [(key, at) for key, at in asked if not self._may_be_dropped(at)]
            self.past = dict(zip(asked, self.join(asked), strict=True)) | self.past

    def check_one(self, key, at):
        """`get(as_of=)` and `explain` give what a join does."""
        if not self.commits or self._is_repeated(at):
            return
        expected, fields = self.reference.as_of(key, at), self.shape.key_fields(key)
        with suppress(*[HistoryDroppedError] * self._may_be_dropped(at), *self._doubts()):
            why = self.store.explain(self.table, fields, as_of=at, hindsight=False)
            self._compare(
                answer_of(why.status, vars(why.row) if why.row else {}), expected, f"explain {key} at {at}"
            )
            if why.reconstructed and not self.reference.can_reconstruct(self.shape.dates):
                with pytest.raises(UsageError, match="could never have served"):
                    self.store.get(self.table, fields, as_of=at)
            else:
                row = self.store.get(self.table, fields, as_of=at, hindsight=False)
                assert values_of(row) == present(expected.values)

    def _replayed(self, read, *, by_time=False):
        """What was served, and the reconstruction of any field that was not."""
        declared_at = self.reference.declared_at
        lacked = [name for name, at in declared_at.items() if (read.at < at if by_time else not read.wide)]
        if read.event is None:
            return read.answer
        served = Answer("found", read.answer.values | {"event": read.event})
        return self.reference.backfilled(served, lacked, self.reference.changes[read.key])

    def _is_repeated(self, at):
        """Such a time names two moments, and only a receipt says which.

        So does any time, if a writer's clock was wrong and now the asker's is behind the true commits too.
        """
        if self.had_wrong_clock and any(self.clock.now() < commit.at for commit in self.commits):
            return True
        return any(start <= at <= end for start, end in self.repeated)

    def _doubts(self):
        """After a wrong clock, a question by time may be refused, and may never be answered wrongly."""
        # When the table began is in doubt too, and so whether a time needs reconstructing.
        refusal = AmbiguousPastError if self.reference.can_reconstruct(self.shape.dates) else UsageError
        return [refusal] * (self.had_wrong_clock or bool(self.repeated))

    def _dated(self, read):
        """For retention: its time or, if the clock then stepped back, that of the next commit."""
        return min([read.at, *(commit.at for commit in self.commits[read.commits_seen :][:1])])

    def _in_order(self, read):
        before, after = self.commits[: read.commits_seen], self.commits[read.commits_seen :]
        return before[-1].at <= read.at and all(read.at < commit.at for commit in after[:1])

    def _turning_points(self, key):
        points = {self.commits[0].at, self.clock.now()}
        for change in self.reference.changes[key]:
            expiry = self.reference.after(change.event, self.table.ttl or timedelta(0))
            points |= {change.committed_at, self.reference.knowable_at(change), expiry}
        return sorted(at for point in points for at in (point - TICK, point) if at <= self.clock.now())

    def _may_be_dropped(self, at):
        return self.dropped_before is not None and at < self.dropped_before

    def _check_join(self, cases, **options):
        """Each case is a key, a time, the right answer and perhaps a receipt."""
        if "receipts" not in options:
            cases = [case for case in cases if case[1] <= self.clock.now()]
        if "receipts" not in options and "hindsight" not in options:
            cases = [case for case in cases if not self._is_repeated(case[1])]
        if "receipts" not in options and not self.reference.can_reconstruct(self.shape.dates):
            cases = self._without_reconstructed(cases, options)
        doubtful = [case for case in cases if self._may_be_dropped(case[1])]
        certain = [case for case in cases if not self._may_be_dropped(case[1])]
        # Into dropped history, a join may refuse but never be wrong. One refused label refuses all its join.
        needs_history = self.dropped_before is not None and ("upto" in options or "hindsight" in options)
        groups = [(certain, needs_history), *(([case], True) for case in doubtful[::-7][:3])]
        doubts = [] if "receipts" in options or "hindsight" in options else self._doubts()
        if doubts:
            groups += [([case], needs_history) for case in certain[::-5][:4]]
        for group, may_refuse in groups:
            with suppress(*[HistoryDroppedError] * may_refuse, *doubts):
                for (key, at, expected, *_), answer in zip(group, self.join(group, **options), strict=True):
                    self._compare(answer, expected, f"join of {key} at {at} with {options}")

    def _without_reconstructed(self, cases, options):
        """They must be refused."""
        refused = [case for case in cases if "hindsight" in options or case[1] < self.commits[0].at]
        if refused:
            with pytest.raises(UsageError, match=r"could never have served|retention|cannot tell"):
                self.join(refused, **options)
        return [case for case in cases if case not in refused]

    def join(self, cases, **options):
        if not cases:
            return []
        column, place = ("receipt", 3) if "receipts" in options else ("at", 1)
        labels = pl.DataFrame([self.shape.key_fields(case[0]) | {column: case[place]} for case in cases])
        options = options if "receipts" in options else options | {"at": "at"}
        joined = self.store.join(labels, self.feature_set, status=True, **{"hindsight": False} | options)
        return [answer_of(row["story_status"], row) for row in joined.iter_rows(named=True)]

    def _compare(self, answer, expected, question):
        expected = answer_of(expected.status, expected.values or {})
        # Retention forgets a key altogether once nothing could bring it back.
        if self.dropped_before and self.table.ttl and "missing" in (answer.status, expected.status):
            assert answer.values == expected.values, question
        else:
            assert answer == expected, question


def present(values):
    return values and {name: value for name, value in values.items() if value is not None}


def values_of(row):
    return row and present(row.model_dump(exclude={"id", "part"}))


def answer_of(status, row):
    values = {name: row.get(name) for name in ("value", "kept", "known", "added")}
    return Answer(status, values if any(values.values()) else None)
