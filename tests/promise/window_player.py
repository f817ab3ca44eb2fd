"""Plays a story of events. Its reads are of aggregates, derived features and hops."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import Annotated, NamedTuple

import polars as pl
import pytest
from pydantic import Field, create_model

import colonnade as cn
from colonnade.features import HistoryDroppedError, KeyNotFoundError
from tests.promise.declared import declared
from tests.promise.player import NEVER_WRITTEN, Player, Shape
from tests.promise.reference import ALLOWED_AHEAD, TICK, Answer
from tests.promise.window_reference import Event, Feature, aggregate, bits, instant, rank

# The first two would collide if their parts were simply joined.
GROUPS = [("a|", "b"), ("a", "|b"), ("a", "b"), (None, "b")]
VALUES = {
    "amount": [1e18, 1e-6, -1e18, 0.1, 0.0, -0.0, 3.0, -5e-324, 1e150, None],
    "units": [2**53 + 1, -(2**53), 1, 0, -7, None],
    "price": [Decimal("0.10"), Decimal("-2.50"), Decimal("9999999999999999.99"), Decimal("0.00"), None],
    "label": ["a", "a|", "", "\uffff", "\U0001f600", None],  # UTF-16 would swap the last two
    "flag": [True, False, None],
}
SHORT, LONG = 1, 3  # the windows, in steps


@dataclass(frozen=True)
class EventShape(Shape):
    """A `key` that is "timed" includes the event time: it is a number and that time."""

    by: tuple = ("card",)
    time: str | None = None
    own_time: bool = False
    hops: bool = False

    def key_fields(self, key):
        if self.key != "timed":
            return super().key_fields(key)
        return {"id": f"k{key[0]}", "event": key[1]}

    def declare(self, *, wide=False):
        table, _, feature_set = declare(self, wide, later=False)
        return table, feature_set


@cache
def features_of(shape):
    short, long = (shape.span(min(steps, shape.ttl or steps)) for steps in (SHORT, LONG))
    return {
        "count": Feature("Count"),
        "count_short": Feature("Count", within=short),
        "amounts": Feature("Count", "amount", long),
        "unflagged": Feature("Count", within=long, where={"flag": [None, False], "label": ["a", "", None]}),
        "distinct_amounts": Feature("Distinct", "amount"),
        "distinct_labels": Feature("Distinct", "label", long, {"flag": [True, None]}),
        "sum": Feature("Sum", "amount", zero=0.0),
        "sum_long": Feature("Sum", "amount", long, zero=0.0),
        "sum_units": Feature("Sum", "units", long),
        "sum_prices": Feature("Sum", "price", where={"flag": True}, zero=Decimal("0.00")),
        "flags": Feature("Sum", "flag", short),
        "mean": Feature("Mean", "amount", long),
        "mean_units": Feature("Mean", "units"),
        "mean_price": Feature("Mean", "price", long),
        "std": Feature("Std", "amount"),
        "std_units": Feature("Std", "units", long),
        "std_price": Feature("Std", "price"),
        "min": Feature("Min", "amount", long),
        "max": Feature("Max", "amount"),
        "min_price": Feature("Min", "price", short),
        "max_label": Feature("Max", "label", long),
        "last": Feature("Last", "amount", long),
        "last_label": Feature("Last", "label", where={"flag": None}),
        "last_id": Feature("Last", "id"),
        "last_event": Feature("Last", "event"),
        **({"last_part": Feature("Last", "part")} if shape.key == "pair" else {}),
        "idle_s": Feature("SinceLast"),
        "idle_flagged_s": Feature("SinceLast", within=long, where={"flag": True}),
    }


@cache
def later_features_of(shape, wide):
    """Of an aggregate by shop, which is declared when the table already has a past."""
    long = features_of(shape)["sum_long"].within
    features = {
        "shop_sum": Feature("Sum", "amount", long, zero=0.0),
        "shop_cards": Feature("Distinct", "card"),
    }
    return features | ({"shop_added": Feature("Sum", "added")} if wide else {})


def share(stake: float, sum_long: float) -> float:
    return stake / (abs(sum_long) + stake)


def spread(min: float, max: float, share: float) -> float:
    return (max - min) * share


def ended(now: datetime, idle_s: float | None) -> str:
    return f"{now.timestamp()} {idle_s}"


def next_card(seen_label: str) -> str | None:
    return seen_label or None


@cache
def declare(shape, wide, later):
    when = date if shape.dates else datetime
    key = shape.key_fields((0, None) if shape.key == "timed" else 0)
    price = Annotated[Decimal, Field(max_digits=18, decimal_places=2)]
    kinds = {"amount": float, "units": int, "price": price, "label": str, "flag": bool}
    kinds |= {"card": str, "shop": str, "happened": when, "known": when}
    fields = {name: (type(value), ...) for name, value in key.items()} | {"event": (when, ...)}
    fields |= {name: (kind | None, ...) for name, kind in kinds.items()}
    table = shape.table(fields | ({"added": (int | None, None)} if wide else {}), key=tuple(key))

    activity = declared("activity", table, features_of(shape), by=shape.by, time=shape.time)
    tables, derived = [activity], [spread, share, ended]
    if later:
        tables.append(declared("by_shop", table, later_features_of(shape, wide), by="shop", time=shape.time))
    if shape.hops:
        # From the group to its last event, and by that event's label to another group.
        tables.append(activity.select("sum", "last").renamed(card="next_card").prefixed("next_"))
        tables.append(
            table.select("label").renamed(**{part: f"last_{part}" for part in key}).prefixed("seen_")
        )
        derived.append(next_card)
    asked = {"card": (str | None, ...), "shop": (str, ...), "stake": (float, ...)}
    request = create_model(
        "Request", __base__=cn.Contract, **asked, **({"end": (datetime, ...)} if shape.own_time else {})
    )
    own_time = "end" if shape.own_time else None
    return (
        table,
        activity,
        cn.FeatureSet("reads", request=request, at=own_time, tables=tables, derived=derived),
    )


def group_fields(group):
    card, shop = GROUPS[group] if group < len(GROUPS) else (f"card {group}", f"shop {group}")
    return {"card": card, "shop": shop}


class Question(NamedTuple):
    group: int
    end: datetime | None = None  # the request's own time

    def request(self):
        return group_fields(self.group) | {"stake": 0.5} | ({"end": self.end} if self.end else {})


class Read(NamedTuple):
    question: Question
    at: datetime
    receipt: str
    commits_seen: int
    wide: bool


class Rows:
    """The rows that one view of the table serves."""

    def __init__(self, rows):
        self.rows, self.groups = list(rows), {}

    def having(self, values):
        names = tuple(values)
        if names not in self.groups:
            self.groups[names] = defaultdict(list)
            for row in self.rows:
                self.groups[names][tuple(row[name] for name in names)].append(row)
        return self.groups[names][tuple(values.values())]


class WindowPlayer(Player):
    def __init__(self, shape, arguments, seed=0):
        super().__init__(shape, arguments)
        self.random = Random(seed)
        # `store` writes. It has never heard of an aggregate, until the two swap.
        self.reader = cn.FeatureStore(**arguments, clock=self.clock)
        self.later = False

    def close(self):
        super().close()
        self.reader.close()

    @property
    def activity(self):
        return declare(self.shape, self.wide, self.later)[1]

    # The steps of a story

    def record(self, key, event, known=None, *, group=None, **given):
        """What is not given is drawn from the awkward values."""
        values = {name: self.random.choice(choices) for name, choices in VALUES.items()}
        values |= group_fields(self.random.choice([0, 0, 0, 1, 2, 3]) if group is None else group)
        values |= {"happened": self.random.choice([event, event, None, *map(self.ago, (-1, 1, 3))])}
        values |= {"added": next(self.serials)} if self.wide else {}
        return self.key(key, event), values | {"event": event, "known": known} | given

    def key(self, key, event):
        """A key, or a key's number, at an event time."""
        if self.shape.key != "timed":
            return key
        return (key if isinstance(key, int) else key[0]), event

    def put_with_a_wrong_clock(self, record, error):
        key, values = record
        event = min(values["event"], self.event(self.clock.now() + error))
        super().put_with_a_wrong_clock((self.key(key, event), values), error)

    def add_a_field(self):
        super().add_a_field()
        self.feature_set = declare(self.shape, self.wide, self.later)[2]

    def declare_another_aggregate(self):
        self.later = True
        self.feature_set = declare(self.shape, self.wide, self.later)[2]

    def swap_stores(self):
        self.store, self.reader = self.reader, self.store

    def update(self, key, **changes):
        fields, current = self.shape.key_fields(key), self.reference.online(key, self.clock.now())
        if current.status != "found":
            with pytest.raises(KeyNotFoundError if self.commits else NEVER_WRITTEN):
                self.store.update(self.table, fields, changes)
            return
        values = current.values | ({} if self._holds_events else {"event": self._now_for(key)}) | changes
        self._committed(self.store.update(self.table, fields, changes), [(key, values["event"], values)])

    def delete(self, key, event=None):
        """With no time, an event is taken back at its own. A key that retention has dropped has none."""
        own = self._holds_events and self.reference.newest_event(key)
        if own and not event and not self.dropped_before:
            self._committed(self.store.delete(self.table, self.shape.key_fields(key)), [(key, own, None)])
        else:
            super().delete(key, key[1] if self.shape.key == "timed" else event or own or None)

    @property
    def _holds_events(self):
        return self.shape.key == "timed" or not self.shape.time

    def erase(self, key):
        if self.commits:
            self.store.erase(self.table, self.shape.key_fields(key))
            self.reference.erase(key)

    def erase_group(self, group):
        """Every key that was ever in it goes."""
        if not self.commits or self.dropped_before:
            return
        fields = {name: group_fields(group)[name] for name in self.shape.by}
        self.store.erase(self.activity, fields)
        for key, changes in self.reference.changes.items():
            if any(fields.items() <= change.values.items() for change in changes if change.values):
                self.reference.erase(key)

    # What the reference answers

    def rows(self, answer_of):
        answers = {key: answer_of(key).values for key in list(self.reference.changes)}
        return Rows(self.shape.key_fields(key) | values for key, values in answers.items() if values)

    def rows_at(self, at, **view):
        return self.rows(lambda key: self.reference.as_of(key, at, **view))

    def rows_of(self, commits_seen, at, wide):
        """What a receipt names. A field that its reader lacked is reconstructed."""
        arrivals = self.commits[commits_seen - 1].arrivals
        lacked = [] if wide else list(self.reference.declared_at)
        return self.rows(
            lambda key: self.reference.backfilled(
                self.reference.online(key, at, arrivals), lacked, self.reference.changes[key]
            )
        )

    def expected(self, question, at, rows):
        shape, request, end = self.shape, question.request(), question.end or at
        row = self._aggregated(features_of(shape), shape.by, request, rows, end)
        row["share"] = None if row["sum_long"] is None else share(request["stake"], row["sum_long"])
        arguments = [row["min"], row["max"], row["share"]]
        row["spread"] = None if None in arguments else spread(*arguments)
        row["ended"] = ended(end, row["idle_s"])
        if self.later:
            row |= self._aggregated(later_features_of(shape, self.wide), ["shop"], request, rows, end)
        if shape.hops:
            key = {name: row[f"last_{name}"] for name in self.table.key}
            row["seen_label"] = next((seen["label"] for seen in rows.having(key)), None)
            row["next_card"] = row["seen_label"] or None
            features = {f"next_{name}": features_of(shape)[name] for name in ("sum", "last")}
            row |= self._aggregated(features, shape.by, request | {"card": row["next_card"]}, rows, end)
        return Answer("missing" if request["card"] is None else "found", row)

    def _aggregated(self, features, by, request, rows, end):
        if any(request[name] is None for name in by):
            return dict.fromkeys(features)
        time, ttl = self.shape.time or "event", self.table.ttl
        events = [
            Event(instant(row[time], self.zone), rank(*(row[name] for name in self.table.key)), row)
            for row in rows.having({name: request[name] for name in by})
            if row[time] is not None
        ]
        if ttl:
            features = {name: each._replace(within=each.within or ttl) for name, each in features.items()}
        return aggregate(features, events, end)

    # What must hold

    def questions(self, groups, now):
        """A request's own time is now, or just either side of it, or a few steps ago."""
        if not self.shape.own_time:
            return [Question(group) for group in groups]
        offsets = [TICK, -TICK, ALLOWED_AHEAD, *(-self.shape.span(steps) for steps in (0, 0, 1, 2, 4))]
        return [Question(group, now + self.random.choice(offsets)) for group in groups]

    def note_reads(self, groups, questions=None):
        """Each online read equals the reference."""
        if not self.commits:
            return
        now = self.clock.now()
        questions = questions or self.questions(groups, now)
        rows = self.rows(lambda key: self.reference.online(key, now))
        lookups = self.reader.lookup_many(self.feature_set, [question.request() for question in questions])
        for question, lookup in zip(questions, lookups, strict=True):
            answer = Answer(lookup.answers["activity"].status, vars(lookup.row))
            self._compare(answer, self.expected(question, now, rows), f"lookup of {question} at {now}")
            self.reads.append(Read(question, now, lookup.receipt, len(self.commits), self.wide))

    def check_everything(self, groups, moments=12):
        """An aggregate that is declared only now must give what it would have served."""
        if self.commits:
            self.declare_another_aggregate()
            self.replay_reads()
            self.check_joins(groups, moments)
            self.note_reads(groups)
            self.store.verify()

    def replay_reads(self):
        """The reference gave each read when it was made. It gives the same now, but for what was erased."""
        rows_of = cache(self.rows_of)

        @cache
        def answer(read, wide):
            return self.expected(read.question, read.at, rows_of(read.commits_seen, read.at, wide))

        cases = [
            (read.question, self._dated(read), answer(read, read.wide), read.receipt) for read in self.reads
        ]
        self._check_join(cases, receipts="receipt")
        # With no receipt, a join cannot know of a field that a reader had before the store did.
        added_at = self.reference.declared_at.get("added")
        self._check_join(
            [
                (read.question, read.at, answer(read, bool(added_at) and added_at <= read.at))
                for read in filter(self._in_order, self.reads)
            ]
        )

    def check_joins(self, groups, most):
        """Each kind of join equals the reference, at moments when an answer could turn."""
        midway, moments = self.commits[len(self.commits) // 2], self._edges()
        for options, view in [
            ({}, {}),
            ({"hindsight": True}, {"hindsight": True}),
            ({"upto": midway.number}, {"arrivals": midway.arrivals}),
        ]:
            cases = []
            for at in self.random.sample(moments, min(most, len(moments))):
                rows = self.rows_at(at, **view)
                questions = [Question(group, at if self.shape.own_time else None) for group in groups]
                cases += [(question, at, self.expected(question, at, rows)) for question in questions]
            self._check_join(cases, **options)

    def check_one(self, group, at):
        """`get`, now and in the past, gives what a lookup and a join do."""
        if not self.commits or self._is_repeated(at) or not self.reference.can_reconstruct(self.shape.dates):
            return
        now, request, features = self.clock.now(), Question(group).request(), features_of(self.shape)
        key = {name: request[name] for name in self.shape.by}
        served = self.rows(lambda key: self.reference.online(key, now))
        expected = self._aggregated(features, self.shape.by, request, served, now)
        assert bits(vars(self.reader.get(self.activity, key)), features) == bits(expected, features)
        with suppress(*[HistoryDroppedError] * self._may_be_dropped(at), *self._doubts()):
            row = self.reader.get(self.activity, key, as_of=at, hindsight=False)
            expected = self._aggregated(features, self.shape.by, request, self.rows_at(at), at)
            assert bits(vars(row), features) == bits(expected, features)

    def _edges(self):
        points = {self.commits[0].at, self.clock.now()}
        for changes in self.reference.changes.values():
            for change in changes:
                expiry = self.reference.after(change.event, self.table.ttl or timedelta(0))
                points |= {change.committed_at, self.reference.knowable_at(change), expiry}
                if when := change.values and change.values[self.shape.time or "event"]:
                    spans = map(self.shape.span, (0, SHORT, LONG, self.shape.ttl or 0))
                    points |= {instant(when, self.zone) + span for span in spans}
        near = {point + TICK * side for point in points for side in (-1, 0, 1)}
        return sorted(at for at in near if at <= self.clock.now())

    def join(self, cases, **options):
        if not cases:
            return []
        column, place = ("receipt", 3) if "receipts" in options else ("at", 1)
        labels = pl.DataFrame(
            [case[0].request() | {column: case[place]} for case in cases],
            schema_overrides={"card": pl.String},
        )
        # A join is at the request's own time unless it is told otherwise.
        if "receipts" not in options and any(case[0].end != case[1] for case in cases):
            options = options | {"at": "at"}
        joined = self.reader.join(labels, self.feature_set, status=True, **{"hindsight": False} | options)
        return [Answer(row["activity_status"], row) for row in joined.iter_rows(named=True)]

    def _compare(self, answer, expected, question):
        got, wanted = (bits(each.values, expected.values) for each in (answer, expected))
        wrong = {name: f"{got[name]}, not {wanted[name]}" for name in wanted if got[name] != wanted[name]}
        assert not wrong, f"{question}: {wrong}"
        assert answer.status == expected.status, question
