"""Random stories in which a table is redeclared, reverted, renamed and loaded whole, by old code and new."""

from datetime import datetime, timedelta
from functools import cache
from random import Random
from typing import NamedTuple

import pytest
from pydantic import create_model

import colonnade as cn
from colonnade.features import HistoryDroppedError, KeyNotFoundError
from colonnade.testing import FakeClock
from tests.promise.change_reference import ChangingReference
from tests.promise.declared import declared
from tests.promise.window_reference import Event, Feature, aggregate

HOUR = timedelta(hours=1)
KEYS = range(4)
FULL_STORIES, STEPS = 200, 30
RETENTION = 12 * HOUR


class Request(cn.Contract):
    id: int
    group: int


class Version(NamedTuple):
    """One declaration of the table, but for its name and the type of its amounts."""

    has_bonus: bool
    ttl: timedelta | None

    @property
    def fields(self):
        return ("shelf", "made", "amount", *["bonus"] * self.has_bonus)

    @property
    def windows(self):
        return {"rows": Feature("Count", None, self.ttl), "total": Feature("Sum", "amount", 4 * HOUR)}


@cache
def declarations(name, version, amount, kind):
    fields = {"id": int, "shelf": int, "made": datetime, "amount": amount}
    fields |= {"bonus": (int | None, None)} if version.has_bonus else {}
    contract = create_model("Row", __base__=cn.Contract, **fields)
    time, retention = None if kind == "undated" else "made", RETENTION if kind == "retained" else None
    table = cn.Table(name, contract, key="id", event_time=time, ttl=version.ttl, retention=retention)
    shelves = declared("shelves", table, version.windows, by="shelf", time="made")
    # With no aggregate, an online copy answers.
    both = [table, shelves.renamed(shelf="group")]
    return table, [cn.FeatureSet("f", request=Request, tables=each) for each in (both, [table])]


class Story:
    """One store changes the table, and another that has had it open all along serves it."""

    def __init__(self, writer, reader, clock, random, kind):
        self.writer, self.reader, self.clock, self.random, self.kind = writer, reader, clock, random, kind
        self.model = ChangingReference(dated=kind != "undated")
        self.ttls = {"dated": [None, 4 * HOUR, 9 * HOUR], "undated": [None], "retained": [None]}[kind]
        self.name, self.amount, self.version = "a", int, Version(False, random.choice(self.ttls))
        self.held = {self.version: {int}}
        self.commits, self.served, self.cutoff = {}, [], clock.now()
        self.model.declare(self.version.fields, self.version.ttl, clock.now())
        self.write()

    def declared(self, version, amount=None):
        return declarations(self.name, version, amount or self.amount, self.kind)

    def any_code(self):
        version = self.random.choice(list(self.held))
        return version, *self.declared(version, self.random.choice(sorted(self.held[version], key=str)))

    def any_writer(self):
        return self.any_code()[:2]

    def step(self):
        self.clock.advance(minutes=30)
        steps = [self.write] * 5 + [self.revert] * 3 + [self.apply] * 2
        self.random.choice([*steps, self.update, self.delete, self.rename, self.compact])()
        self.clock.advance(minutes=30)
        self.serve()

    def write(self):
        random, now, (version, table) = self.random, self.clock.now(), self.any_writer()
        whole_hour, rows = now.replace(minute=0), {}
        for key in random.sample(KEYS, random.randint(1, 3)):
            made = whole_hour - random.randrange(4) * HOUR
            if (last := self.model.now(key, now).values) and random.random() < 0.4:
                made = max(last["made"], whole_hour - 5 * HOUR)
            rows[key] = {"shelf": random.randrange(2), "made": made, "amount": random.randrange(2)}
            rows[key] |= {"bonus": random.choice([None, 1, 2])} if version.has_bonus else {}
        records = [{"id": key, **row} for key, row in rows.items()]
        snapshot = self.kind == "undated" and random.random() < 0.5
        if snapshot:
            report = self.writer.ingest(table, records, snapshot=True, max_deleted=1.0)
        else:
            report = random.choice([self.writer.ingest, self.writer.put_many])(table, records)
        rows = {key: row | {"event": row["made"]} for key, row in rows.items()}
        self.wrote(report, self.model.write(rows, now, snapshot=snapshot))

    def update(self):
        key, now, (_version, table) = self.random.choice(KEYS), self.clock.now(), self.any_writer()
        if (row := self.model.now(key, now).values) is None:
            with pytest.raises(KeyNotFoundError):
                self.writer.update(table, key, {"amount": 7})
            return
        report = self.writer.update(table, key, {"amount": 7, "made": now})
        self.wrote(report, self.model.write({key: row | {"amount": 7, "made": now, "event": now}}, now))

    def delete(self):
        key, now = self.random.choice(KEYS), self.clock.now()
        report = self.writer.delete(self.any_writer()[1], key, event_time=now)
        self.model.commit([(key, now, None)], now)
        self.wrote(report, True)

    def wrote(self, report, is_news):
        assert (report.commit is not None) == is_news
        if is_news:
            self.commits[report.commit] = self.clock.now()

    def revert(self):
        if self.commits:
            commit = self.random.choice(list(self.commits)[self.random.choice([0, -2]) :])
            committed_at = self.commits.pop(commit)
            try:
                self.writer.revert(self.name, commit)
            except HistoryDroppedError:
                assert committed_at < self.cutoff
            else:
                self.model.revert(committed_at, self.clock.now())

    def apply(self):
        self.version = Version(self.random.random() < 0.6, self.random.choice(self.ttls))
        if self.random.random() < 0.2:
            self.amount = float
        self.held.setdefault(self.version, set()).add(self.amount)
        self.writer.apply(self.declared(self.version)[1][0])
        self.model.declare(self.version.fields, self.version.ttl, self.clock.now())

    def rename(self):
        name = self.random.choice([name for name in "abc" if name != self.name])
        self.writer.rename(self.name, name)
        self.name = name

    def compact(self):
        self.writer.compact()
        if self.kind == "retained":
            self.cutoff = max(self.cutoff, self.clock.now() - RETENTION)

    def readers(self):
        return [version for version, amounts in self.held.items() if self.amount in amounts]

    def expected(self, version, feature_set, answer_of, at):
        """Each request's row, given each key's answer."""
        answers = {key: answer_of(key).values for key in KEYS}
        rows = []
        for key, values in answers.items():
            row = {"id": key, "group": key % 2} | {name: (values or {}).get(name) for name in version.fields}
            if self.kind != "undated":
                del row["made"]
            if len(feature_set.views) > 1:
                events = [Event(v["made"], k, v) for k, v in answers.items() if v and v["shelf"] == key % 2]
                row |= aggregate(version.windows, events, at)
            rows.append(row)
        return rows

    def serve(self):
        (version, _table, feature_sets), now = self.any_code(), self.clock.now()
        feature_set = self.random.choice(feature_sets)
        found = self.reader.lookup_many(feature_set, [{"id": key, "group": key % 2} for key in KEYS])
        rows = [each.row.model_dump() for each in found]
        assert rows == self.expected(version, feature_set, lambda key: self.model.now(key, now), now)
        self.served.append((now, version, [each.receipt for each in found]))

    def check_the_past(self):
        model, served = self.model, [each for each in self.served if each[0] >= self.cutoff]
        version = self.random.choice(self.readers())
        table, (feature_set, _plain) = self.declared(version)
        labels = [
            {"id": key, "group": key % 2, "at": at, "receipt": receipt}
            for at, _version, receipts in served
            for key, receipt in zip(KEYS, receipts, strict=True)
        ]
        ways = [
            ({"receipts": "receipt"}, lambda key, at, reader: model.joined(key, at, fields=reader.fields)),
            ({"at": "at", "hindsight": False}, lambda key, at, _reader: model.joined(key, at)),
            ({"at": "at", "hindsight": True}, lambda key, at, _: model.in_hindsight(key, at, version.ttl)),
        ]
        for options, answer in ways:
            joined = self.reader.join(labels, feature_set, **options)[list(feature_set.contract.model_fields)]
            expected = [
                row
                for at, reader, _receipts in served
                for row in self.expected(version, feature_set, lambda key: answer(key, at, reader), at)  # noqa: B023
            ]
            assert joined.to_dicts() == expected, options
        at, key = self.random.choice(served)[0], self.random.choice(KEYS)
        explained = self.reader.explain(table, key, as_of=at, hindsight=False)
        assert (explained.row and explained.row.amount) == (model.joined(key, at).values or {}).get("amount")
        group = self.reader.explain(feature_set.views[1].source, key % 2, as_of=at, hindsight=False)
        counted = sum(event.outcome == "counted" for event in group.events)
        assert counted == group.outcomes.get("counted", 0) >= group.row.rows
        self.writer.verify()


@pytest.mark.usefixtures("tiny_storage")
@pytest.mark.parametrize("kind", ["dated", "undated", "retained"])
def test_whatever_changes_what_was_served_replays_as_served(kind, store_locations, full):
    for seed in range(FULL_STORIES if full else 1):
        arguments, clock = store_locations.new_store(), FakeClock()
        with (
            cn.FeatureStore(**arguments, clock=clock) as one,
            cn.FeatureStore(**arguments, clock=clock) as other,
        ):
            story = Story(one, other, clock, Random(f"{kind} {store_locations.engine} {seed}"), kind)
            for step in range(1, STEPS + 1):
                story.step()
                if step == STEPS or (full and step == STEPS // 2):
                    story.check_the_past()
