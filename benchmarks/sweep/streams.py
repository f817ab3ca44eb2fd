"""Shapes of an event stream, and the doors from its source to a served model's quality."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from click.testing import CliRunner
from sklearn.ensemble import HistGradientBoostingClassifier
from starlette.testclient import TestClient

import colonnade as cn
from benchmarks.sweep.doors import FEW, Doors
from colonnade.cli.definitions import Definitions
from colonnade.cli.main import main
from colonnade.server import audit, create_app

DAY_US = 86_400 * 10**6
DEFINITIONS = """from datetime import datetime
from typing import Annotated
import colonnade as cn

class Shop(cn.Contract):
    shop: {key}
    town: {key}

class Town(cn.Contract):
    town: {key}
    usual: float

class Request(cn.Contract):
    id: Annotated[{key}, cn.Id()]
    card: Annotated[{key}, cn.Id()]
    shop: Annotated[{key}, cn.Id()]
    at: datetime
    amount: float

class Event(cn.Contract, unique=[("card", "at", "amount")]):
    id: {key}
    card: {key}
    shop: Annotated[{key}, cn.References(Shop, "shop")]
    at: datetime
    known_at: datetime
    amount: float
    kind: str

    @cn.rule
    def known_afterwards(self) -> bool:
        return self.known_at >= self.at

class Outcome(cn.Contract):
    id: {key}
    y: bool

FUNCTIONS = [
    lambda span: cn.Count(within=span),
    lambda span: cn.Sum("amount", within=span, where={{"kind": "a"}}),
    lambda span: cn.Mean("amount", within=span),
    lambda span: cn.Max("amount", within=span),
    lambda span: cn.Std("amount", within=span),
    lambda span: cn.Distinct("shop", within=span),
    lambda span: cn.Last("amount", within=span),
    lambda span: cn.SinceLast(within=span),
]
windows = {{
    f"w{{span}}_{{place}}": function(f"{{60 * 24 * span**2 // {spans}**2}}h")
    for span in range(1, {spans} + 1)
    for place, function in enumerate(FUNCTIONS)
}}
{derived}
source = cn.Sql("select * from events", url="sqlite:///source.db", cursor="known_at")
events = cn.Table("events", Event, key="id", event_time="at", available_at="known_at", source=source)
shops = cn.Table("shops", Shop, key="shop")
towns = cn.Table("towns", Town, key="town")
outcomes = cn.Table("outcomes", Outcome, key="id")
activity = cn.Aggregate("activity", events, by="card", features=windows)
tables = [activity, shops, towns]
features = cn.FeatureSet("features", request=Request, at="at", tables=tables, derived=derived)
"""
DERIVED = """
def d{n}(amount: float, usual: float, w1_0: int) -> float:
    return amount / (usual + w1_0 + {n})
"""


def long_text(numbers: pl.Expr) -> pl.Expr:
    """300 characters, of which only the last differ."""
    return numbers.cast(pl.String).str.pad_start(300, "x")


@dataclass(frozen=True)
class Stream:
    """`rows` events over 90 days. Each of `spans` has eight windows."""

    rows: int
    spans: int = 2
    derived: int = 2
    hot_share: float = 0
    late_share: float = 0.02
    key: Callable[[pl.Expr], pl.Expr] | None = None
    predictions_per_row: float = 0.05

    def definitions(self) -> str:
        functions = "".join(DERIVED.format(n=n) for n in range(self.derived))
        listed = f"derived = [{', '.join(f'd{n}' for n in range(self.derived))}]"
        return DEFINITIONS.format(
            key="str" if self.key else "int", spans=self.spans, derived=f"{functions}\n{listed}"
        )

    def events(self, rows: int, *, shops: int) -> pl.DataFrame:
        """In the order of their arrival. A late one is up to 30 days late."""
        random, now_us = np.random.default_rng(0), int(datetime.now(UTC).timestamp() * 1e6)
        known_us = np.sort(now_us - random.integers(1, 90 * DAY_US, rows))
        late_us = random.integers(1, 30 * DAY_US, rows) * (random.random(rows) < self.late_share)
        columns = {
            "id": np.arange(rows),
            "card": random.integers(0, rows // 20, rows) * (random.random(rows) >= self.hot_share),
            "shop": random.integers(0, shops, rows),
            "at": known_us - late_us,
            "known_at": known_us,
            "amount": random.lognormal(3, 1, rows).round(2),
            "kind": random.choice(list("abc"), rows),
        }
        times = pl.col("at", "known_at").cast(pl.Datetime("us", "UTC"))
        return self.keyed(pl.DataFrame(columns).with_columns(times))

    def keyed(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(self.key(pl.col("^(id|card|shop|town)$"))) if self.key else frame


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.col(pl.Datetime).dt.to_string("%+"))


class StreamJob:
    """One stream's inputs, in the current folder. Commands run in this process, so no import is timed."""

    def __init__(self, shape: Stream, scale: int) -> None:
        rows = shape.rows * scale
        Path("features.py").write_text(shape.definitions())
        definitions = Definitions("features.py")
        self.events, self.shops, self.towns, self.outcomes = map(
            definitions.table, ("events", "shops", "towns", "outcomes")
        )
        [self.activity], self.features = map(definitions.joinable, ("activity", "features"))
        shops = pl.select(shop=pl.int_range(rows // 10)).with_columns(town=pl.col("shop") // 10)
        self.all_shops = shape.keyed(shops)
        self.all_towns = self.all_shops.select(pl.col("town").unique(), usual=30.0)
        events = shape.events(rows + 2 * (rows // 10) + 2 * FEW, shops=shops.height)
        self.first, self.synced, self.more = events[:rows], *events[rows : -2 * FEW].iter_slices(rows // 10)
        self.records, self.posted = events[-2 * FEW : -FEW].to_dicts(), as_text(events[-FEW:]).to_dicts()
        self.cards = [record["card"] for record in self.records]
        fields = list(self.features.request.model_fields)
        self.labels = self.first.gather_every(10).select(*fields, y=pl.int_range(pl.len()) % 3 == 0)
        count = max(int(rows * shape.predictions_per_row), FEW)
        just_now = datetime.now(UTC) - pl.duration(milliseconds=count - pl.int_range(count))
        asked = shape.events(count, shops=shops.height).with_columns(
            card=self.first["card"].sample(count, with_replacement=True, seed=0), at=just_now
        )
        self.requests = asked.select(fields)
        self.known = asked.select("id", y=pl.int_range(pl.len()) % 3 == 0)
        self.store = cn.FeatureStore("colonnade.db")

    def doors(self) -> Doors:
        for part in (self.loads, self.reads, self.serving, self.endpoints, self.commands, self.upkeep):
            yield from part()

    def at_source(self, frame: pl.DataFrame) -> None:
        with closing(sqlite3.connect("source.db")) as database, database:
            database.execute(f"create table if not exists events ({', '.join(frame.columns)})")
            database.execute("create index if not exists arrivals on events (julianday(known_at))")
            database.executemany("insert into events values (?, ?, ?, ?, ?, ?, ?)", as_text(frame).rows())

    def loads(self) -> Doors:
        store, events, long_ago = self.store, self.events, datetime.now(UTC) - timedelta(days=200)
        references = {self.shops.contract: self.all_shops}
        store.ingest(self.towns, self.all_towns, as_of=long_ago)
        store.ingest(self.shops, self.all_shops, as_of=long_ago)
        moved = self.all_shops.with_columns(town=pl.col("town").shift(1).backward_fill())
        yield "snapshot, with a tenth changed", lambda: store.ingest(self.shops, moved, snapshot=True)
        yield (
            "check_frame, with rules",
            lambda: events.contract.check_frame(self.first, references=references),
        )
        self.at_source(self.first)
        yield "sync, the first", lambda: store.sync(events)
        yield "apply, which builds the aggregate", lambda: store.apply(self.features, self.outcomes)
        yield "apply, with nothing to do", lambda: store.apply(self.features)
        self.at_source(self.synced)
        yield "sync, of a tenth more", lambda: store.sync(events)
        yield "sync, with nothing new", lambda: store.sync(events)
        loaded = []
        yield "ingest, of a tenth more", lambda: loaded.append(store.ingest(events, self.more))
        yield "revert, of that", lambda: store.revert(events, loaded[0].commit)
        yield "put, 100 times", lambda: [store.put(events, record) for record in self.records]
        old = self.first["id"].gather_every(self.first.height // FEW).head(FEW)
        yield "update, 100 times", lambda: [store.update(events, key, {"amount": 1.5}) for key in old]

    def reads(self) -> Doors:
        store, activity, features, labels = self.store, self.activity, self.features, self.labels
        requests = self.requests.head(FEW).to_dicts()
        yield "get, 100 times", lambda: [store.get(activity, card) for card in self.cards]
        yield "lookup, 100 times", lambda: [store.lookup(features, request) for request in requests]
        yield "explain", lambda: str(store.explain(activity, self.cards[0]))
        yield "join, of the aggregate", lambda: store.join(labels, activity, at="at")
        yield "join, of 100 labels", lambda: store.join(labels.tail(FEW), features)
        yield (
            "join, with hops and derived features",
            lambda: store.join(labels, features, out="train.parquet"),
        )

    def serving(self) -> Doors:
        store, features, outcomes = self.store, self.features, self.outcomes
        trees = HistGradientBoostingClassifier(max_iter=10, early_stopping=False)
        rows = pl.read_parquet("train.parquet").head(1000)
        self.model = cn.fit(rows, contract=features.contract, target="y", estimator=trees)
        requests, scorers = self.requests.to_dicts(), []
        yield "Scorer", lambda: scorers.append(cn.Scorer(store, features, self.model))

        def in_batches():
            for start in range(0, len(requests), 1000):
                scorer.score_many(requests[start : start + 1000])
                scorer.flush()

        with scorers[0] as scorer:
            yield "score, 100 times", lambda: (list(map(scorer.score, requests[:FEW])), scorer.flush())
            yield "score_many", in_batches
        store.ingest(outcomes, self.known)
        yield "predictions", lambda: cn.predictions(store, "features")
        yield "quality", lambda: cn.quality(store, "features", outcomes, target="y")
        yield "training_set", lambda: cn.training_set(store, features, outcomes, target="y")
        yield "audit", lambda: audit(store, feature_sets=[features])

    def endpoints(self) -> Doors:
        app = create_app(
            self.store, tables=[self.events], feature_sets=[self.features], models={"features": self.model}
        )
        requests = as_text(self.requests.head(FEW)).to_dicts()
        with TestClient(app, "http://localhost", client=("127.0.0.1", 1)) as client:
            for path, body in (
                ("/tables/events/rows", self.posted),
                ("/tables/activity/read", self.cards),
                ("/feature-sets/features/lookup", requests),
                ("/models/features/score", requests),
            ):
                yield (
                    f"HTTP {path.split('/')[-1]}, of 100",
                    lambda p=path, b=body: client.post(p, json=b).raise_for_status(),
                )
            for path in ("/", "/metrics", "/openapi.json"):
                yield f"HTTP {path}", lambda path=path: client.get(path).raise_for_status()

    def commands(self) -> Doors:
        self.labels.write_csv("labels.csv")
        self.all_shops.write_csv("shops.csv")

        def run(line):
            result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
            if result.exit_code:
                raise RuntimeError(f"colonnade {line}: {result.output}")

        for line in (
            "apply",
            "sync",
            "ingest shops shops.csv --snapshot",
            f"get activity {self.cards[0]}",
            "join features labels.csv -o train.parquet",
            "predictions features -o predictions.parquet",
            "quality features outcomes --target y",
            "tables",
        ):
            yield f"colonnade {line.split()[0]}", lambda line=line: run(line)
        commit = self.store.ingest(self.events, self.more.with_columns(amount=pl.col("amount") + 1)).commit
        yield "colonnade revert", lambda: run(f"revert events {commit} --yes")

    def upkeep(self) -> Doors:
        yield "verify", self.store.verify
        yield "erase, of a group", lambda: self.store.erase(self.activity, self.cards[0])
        yield "drop, of the aggregate", lambda: self.store.drop(self.activity)


STREAMS = {
    "plain events": Stream(10_000),
    "200 windows": Stream(2_000, spans=25),
    "one hot group": Stream(10_000, hot_share=0.9),
    "90% late": Stream(10_000, late_share=0.9),
    "one hot group, 90% late": Stream(10_000, hot_share=0.9, late_share=0.9),
    "keys of 300 characters": Stream(4_000, key=long_text),
    "200 derived features": Stream(4_000, derived=200),
    "a long log": Stream(2_000, predictions_per_row=2),
}
