"""Aggregates and derived features, beside DuckDB, Polars, SQLite and Feast.

Five million payments fall over 90 days, and 2% arrive up to three hours late. Of 100,000 cards the busiest
has 100,000 payments and the median 20. The features are the count, sum, mean and maximum over four spans.

`python -m benchmarks.windows [EVENTS]` joins a label for every ten of 50 million events, and prints the peak.
"""

import inspect
import math
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count, cycle
from pathlib import Path

from benchmarks.environments import SCRATCH
from benchmarks.harness import Measured, Timed, Work, peak_mb, scaled
from benchmarks.servers import colonnade_serve, feast_repository, feast_serve, fetch, loaded

EVENTS, CARDS, LABELS, MILLION = map(scaled, (5_000_000, 100_000, 500_000, 1_000_000))
SKEW = 0.787  # The exponent of Zipf's law that gives the busiest and the median card their payments.
LATE_SHARE, LATE_US = 0.02, 3 * 3_600_000_000
USUAL_CARDS = range(CARDS // 2 - CARDS // 100, CARDS // 2 + CARDS // 100)
END = datetime(2024, 4, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
END_US = int(END.timestamp()) * 10**6
SPANS = {
    "1h": timedelta(hours=1),
    "1d": timedelta(days=1),
    "7d": timedelta(days=7),
    "30d": timedelta(days=30),
}
FEATURES = [f"{function}_{span}" for span in SPANS for function in ("count", "sum", "mean", "max")]


def share_of_week(amount: float, sum_7d: float) -> float:
    return amount / (amount + sum_7d)


def share_of_month(amount: float, sum_30d: float) -> float:
    return amount / (amount + sum_30d)


def log_amount(amount: float) -> float:
    return math.log1p(amount)


def pace(count_1d: int, count_30d: int) -> float:
    return 30 * count_1d / (count_30d + 1)


def is_first_this_week(count_7d: int) -> bool:
    return count_7d == 0


DERIVED = [share_of_week, share_of_month, log_amount, pace, is_first_this_week]
ARGUMENTS = {function: list(inspect.signature(function).parameters) for function in DERIVED}
DERIVED_NAMES = [function.__name__ for function in DERIVED]


# The inputs


def instants(values_us):
    import polars as pl

    return pl.Series(values_us).cast(pl.Datetime("us", "UTC"))


def cards_like_events(chance, rows, cards=CARDS):
    """Cards are numbered from the busiest."""
    import numpy as np

    weights = np.arange(1, cards + 1) ** -SKEW
    return chance.choice(cards, rows, p=weights / weights.sum())


def times_us(chance, rows, days=90, *, before_us=END_US):
    return before_us - chance.integers(1, timedelta(days=days) // MICROSECOND, rows)


def some_events(rows=EVENTS, *, cards=CARDS, days=90, before_us=END_US, first=0):
    """In order of time. All have arrived by the end."""
    import numpy as np
    import polars as pl

    chance = np.random.default_rng(first)
    at_us = np.sort(times_us(chance, rows, days, before_us=before_us))
    late_us = chance.integers(1, LATE_US, rows) * (chance.random(rows) < LATE_SHARE)
    return pl.DataFrame(
        {
            "payment": np.arange(first, first + rows),
            "card": cards_like_events(chance, rows, cards),
            "at": instants(at_us),
            "known_at": instants(np.minimum(at_us + late_us, END_US)),
            "amount": chance.lognormal(3.5, 1, rows).round(2),
        }
    )


def ready_made(events):
    """The usual cards' features at the end, worked out apart from Colonnade."""
    import polars as pl

    amounts = {span: pl.col("amount").filter(pl.col("at") >= END - length) for span, length in SPANS.items()}
    features = {name: getattr(amounts[name.split("_")[1]], name.split("_")[0])() for name in FEATURES}
    usual = events.filter(pl.col("card").is_in(USUAL_CARDS)).group_by("card").agg(**features)
    return usual.cast({pl.UInt32: pl.Int64}).with_columns(made_at=END).sort("card")


def with_settled(labels, events):
    """Marks the labels for which no event was overdue: the only ones that a rolling window gets right."""
    import polars as pl

    late = events.filter(pl.col("known_at") > pl.col("at"))
    last_due = late.select("card", "at", due=pl.col("known_at").cum_max().over("card"))
    marked = (
        labels.with_row_index().sort("at").join_asof(last_due, on="at", by="card", check_sortedness=False)
    )
    settled = (pl.col("due") < pl.col("at")).fill_null(True)
    return marked.sort("index").select("card", "at", settled=settled)


def opened(path, *, after=timedelta(0)):
    import colonnade as cn
    from colonnade.testing import FakeClock

    return cn.FeatureStore(path, clock=FakeClock(END + after))


def stored(events, data):
    """`plain.db` has the events, and `kept.db` the aggregate too."""
    from benchmarks.payments import activity, payments

    with opened(data / "plain.db") as store:
        store.ingest(payments, events)
    with opened(shutil.copy(data / "plain.db", data / "kept.db")) as store:
        store.apply(activity)


def many_cards(data):
    import numpy as np
    import polars as pl

    import colonnade as cn
    from benchmarks.payments import fraud

    events, chance = some_events(), np.random.default_rng(1)
    events.write_parquet(data / "events.parquet")
    ready_made(events).write_parquet(data / "ready.parquet")
    stored(events, data)

    evenly = pl.DataFrame(
        {"card": chance.integers(0, CARDS, LABELS), "at": instants(times_us(chance, LABELS))}
    )
    evenly.write_parquet(data / "evenly.parquet")
    like_events = evenly.with_columns(card=cards_like_events(chance, LABELS))
    with_settled(like_events, events).write_parquet(data / "like-events.parquet")

    attempts = evenly.head(10_000).with_columns(amount=events["amount"].head(min(10_000, LABELS)))
    with opened(data / "plain.db") as store:
        rows = store.join(attempts, fraud)
    rows = rows.with_columns(stolen=pl.col("share_of_month") + chance.random(len(rows)) > 1.2)
    cn.fit(rows, contract=fraud.contract, target="stolen").save(data / "fraud.model")


def one_busy_card(data):
    import polars as pl

    events = some_events(MILLION, cards=1, days=30)
    stored(events, data)
    with sqlite3.connect(data / "peer.db") as database:
        database.execute("create table payments (card integer, at integer, amount real)")
        rows = events.select("card", pl.col("at").dt.epoch("us"), "amount").iter_rows()
        database.executemany("insert into payments values (?, ?, ?)", rows)
        database.execute("create index covering on payments (card, at, amount)")


def ready_made_rows(data):
    ready_made(some_events()).write_parquet(data / "ready.parquet")


join_evenly = Work("join-evenly", "Windows: join 500,000 labels, drawn evenly", data=many_cards, times_peer=2)
join_busy = Work(
    "join-like-events", "Windows: join 500,000 labels, drawn like the events", data=many_cards, times_peer=3
)
read = Work("read", "Windows: read 16 features of a usual key", data=many_cards, times_peer=10)
read_busy = Work(
    "read-busy", "Windows: read a key with 1M events in the window", data=one_busy_card, times_peer=300
)
ingest = Work("ingest", "Windows: ingest 5M events, with the aggregate kept", data=many_cards, within_floor=2)
put = Work("put", "Windows: one durable put, with the aggregate kept", data=many_cards, within_floor=2)
lookup = Work("derive-1", "Lookup with five derived features", data=ready_made_rows, times_peer=15)
derive = Work("derive-1m", "Derive five features for 1M rows", data=ready_made_rows, within_floor=1.3)
http = Work("http", "HTTP: look up 16 windows, derive, score and log", data=many_cards, times_peer=6)
WORKS = [join_evenly, join_busy, read, read_busy, ingest, put, lookup, derive, http]


def usual_cards():
    return random.Random(0).sample(USUAL_CARDS, len(USUAL_CARDS))


def values_of(rows, names=FEATURES):
    return [[row[name] for name in names] for row in map(dict, rows)]


def reading(read_one, names=FEATURES):
    """Times one card after another. The answer is every value of a hundred."""
    cards = cycle(usual_cards())
    return Timed(
        lambda: read_one(next(cards)), lambda _: values_of(map(read_one, usual_cards()[:100]), names)
    )


def totals(frame, names=FEATURES):
    """Each column's nulls, and its sum weighted by position, so that a value in the wrong row shows."""
    import polars as pl

    weight = pl.int_range(pl.len()) % 97 + 1.0
    return {name: [frame[name].null_count(), frame.select(pl.col(name).dot(weight)).item()] for name in names}


def settled_totals(frame):
    return totals(frame.filter("settled"))


# Joins


def joining(data, labels, answer):
    import polars as pl

    from benchmarks.payments import activity

    labels = pl.read_parquet(data / labels)
    with opened(data / "plain.db") as store:
        yield Timed(lambda: store.join(labels, activity, at="at"), answer)


@join_evenly.ours
def _(data, scratch):
    yield from joining(data, "evenly.parquet", totals)


@join_busy.ours
def _(data, scratch):
    yield from joining(data, "like-events.parquet", settled_totals)


@join_evenly.peer("DuckDB range join", environment="duckdb")
def _(data, scratch):
    import duckdb
    import polars as pl

    def column(name):
        function, span = name.split("_")
        value = f'{function}(amount) filter (e."at" >= l."at" - {SPANS[span] // MICROSECOND})'
        return f"{f'coalesce({value}, 0)' if function == 'sum' else value} as {name}"

    labels = pl.read_parquet(data / "evenly.parquet").with_row_index("label")
    database = duckdb.connect()
    database.register("labels", labels.with_columns(pl.col("at").dt.epoch("us")).to_arrow())
    query = f"""
        with events as (
            select card, epoch_us("at") as "at", epoch_us(known_at) as known_at, amount
            from read_parquet('{data / "events.parquet"}')
        )
        select {", ".join(map(column, FEATURES))}
        from labels l left join events e on e.card = l.card and e.known_at <= l."at"
            and e."at" < l."at" and e."at" >= l."at" - {max(SPANS.values()) // MICROSECOND}
        group by label order by label"""
    yield Timed(lambda: database.sql(query).pl(), totals)


@join_busy.peer("Polars rolling_*_by")
def _(data, scratch):
    """It takes every event to be on time."""
    import polars as pl

    labels = pl.read_parquet(data / "like-events.parquet")

    def rolling(column, function, span):
        length = f"{SPANS[span] // MICROSECOND}i"
        return getattr(pl.col(column), f"rolling_{function}_by")("place", length, closed="left")

    def join():
        # Rolling windows take no nulls, so a label is an event that adds nothing.
        events = pl.scan_parquet(data / "events.parquet").select("card", "at", "amount", one=1)
        asked = labels.lazy().with_row_index("label").with_columns(amount=0.0, one=0)
        # One axis with the cards far apart is quicker than a window over each card.
        place = pl.col("card") * 2**44 + pl.col("at").dt.epoch("us")
        rows = pl.concat([events, asked], how="diagonal").with_columns(place=place).sort("place")
        rows = rows.with_columns(
            feature
            for span in SPANS
            for feature in (
                rolling("one", "sum", span).fill_null(0).alias(f"count_{span}"),
                rolling("amount", "sum", span).fill_null(0).alias(f"sum_{span}"),
                rolling("amount", "max", span).alias(f"max_{span}"),
            )
        )
        rows = rows.drop_nulls("label").sort("label")
        for span in SPANS:
            events_in = pl.col(f"count_{span}")
            rows = rows.with_columns(
                pl.when(events_in > 0).then(pl.col(f"sum_{span}") / events_in).alias(f"mean_{span}"),
                pl.when(events_in > 0).then(f"max_{span}"),
            )
        return rows.collect()

    yield Timed(join, settled_totals)


# Reads


@read.ours
def _(data, scratch):
    from benchmarks.payments import activity

    with opened(data / "kept.db") as store:
        yield reading(lambda card: store.get(activity, card))


@read_busy.ours
def _(data, scratch):
    from benchmarks.payments import activity

    with opened(data / "kept.db") as store:
        yield Timed(lambda: store.get(activity, 0), lambda row: values_of([row])[0])


@read_busy.peer("SQLite, covering index")
def _(data, scratch):
    database = sqlite3.connect(data / "peer.db")
    query = "select count(*), total(amount), max(amount) from payments where card = 0 and at >= ? and at < ?"

    def features():
        spans = (database.execute(query, (END_US - span // MICROSECOND, END_US)) for span in SPANS.values())
        return [
            value for ((n, total, most),) in spans for value in (n, total, total / n if n else None, most)
        ]

    yield Timed(features, list)


def feast_with_ready_made(data, scratch):
    import feast
    import pandas as pd
    from feast.types import Float64, Int64

    card = feast.Entity(name="card", value_type=feast.ValueType.INT64)
    view = feast.FeatureView(
        name="activity",
        entities=[card],
        schema=[feast.Field(name=name, dtype=Int64 if "count" in name else Float64) for name in FEATURES],
        source=feast.FileSource(path=str(data / "ready.parquet"), timestamp_field="made_at"),
    )
    store = feast_repository(scratch)
    store.apply([card, view])
    store.write_to_online_store("activity", pd.read_parquet(data / "ready.parquet"))
    return store, view


FEAST_FEATURES = [f"activity:{name}" for name in FEATURES]


def feast_row(store, features, request):
    return (
        (name, values[0]) for name, values in store.get_online_features(features, [request]).to_dict().items()
    )


@read.peer("Feast, ready-made", environment="feast")
def _(data, scratch):
    store, _ = feast_with_ready_made(data, scratch)
    yield reading(lambda card: feast_row(store, FEAST_FEATURES, {"card": card}))


# Writes. With no aggregate kept, the answer comes from history.


def after_writes(store, *, kept):
    from benchmarks.payments import activity

    cards = [0, *usual_cards()[:3]]
    return values_of(store.get(activity, card, as_of=None if kept else store.clock.now()) for card in cards)


def ingesting(data, scratch, *, kept):
    import polars as pl

    from benchmarks.payments import activity, payments

    events = pl.read_parquet(data / "events.parquet")
    with opened(scratch / "new.db") as store:
        if kept:
            store.apply(activity)
        yield Timed(
            lambda: store.ingest(payments, events),
            lambda _: after_writes(store, kept=kept),
            once=True,
        )


def putting(data, scratch, *, kept):
    import numpy as np

    from benchmarks.payments import payments

    def new_events():
        chance = np.random.default_rng(2)
        cards = [0, *cards_like_events(chance, 50_000).tolist()]
        late = (chance.integers(1, LATE_US, 50_000) * (chance.random(50_000) < LATE_SHARE)).tolist()
        for n, card, late_us in zip(count(), cycle(cards), cycle(late)):
            now = END + timedelta(milliseconds=n)
            at = now - late_us * MICROSECOND
            yield {"payment": EVENTS + n, "card": card, "at": at, "known_at": now, "amount": n % 9_999 / 100}

    events, path = new_events(), shutil.copy(data / ("kept.db" if kept else "plain.db"), scratch)
    with opened(path, after=timedelta(minutes=10)) as store:
        yield Timed(lambda: store.put(payments, next(events)), lambda _: after_writes(store, kept=kept))


for work, writing in ((ingest, ingesting), (put, putting)):
    work.ours(partial(writing, kept=True))
    work.floor("the same without it")(partial(writing, kept=False))


# Derived features


@lookup.ours
def _(data, scratch):
    from pydantic import create_model

    import colonnade as cn

    kinds = {name: {"count": int, "sum": float}.get(name.split("_")[0], float | None) for name in FEATURES}
    row = create_model("Activity", __base__=cn.Contract, card=int, made_at=datetime, **kinds)
    table = cn.Table("activity", row, key="card", event_time="made_at")
    request = create_model("Attempt", __base__=cn.Contract, card=int, amount=float)
    features = cn.FeatureSet("fraud", request=request, tables=[table], derived=DERIVED)
    with opened(scratch / "ready.db") as store:
        store.ingest(table, data / "ready.parquet")
        yield reading(
            lambda card: store.lookup(features, {"card": card, "amount": 25.0}).row, FEATURES + DERIVED_NAMES
        )


@lookup.peer("Feast on-demand view", environment="feast")
def _(data, scratch):
    from typing import Any

    import feast
    from feast.on_demand_feature_view import on_demand_feature_view
    from feast.types import Bool, Float64

    store, view = feast_with_ready_made(data, scratch)
    request = feast.RequestSource(name="attempt", schema=[feast.Field(name="amount", dtype=Float64)])
    schema = [
        feast.Field(name=name, dtype=Bool if name.startswith("is_") else Float64) for name in DERIVED_NAMES
    ]

    @on_demand_feature_view(sources=[view, request], schema=schema, mode="python")
    def derived(inputs: dict[str, Any]) -> dict[str, Any]:
        from benchmarks.windows import derived_columns

        return derived_columns(inputs)

    store.apply([derived])
    features = FEAST_FEATURES + [f"derived:{name}" for name in DERIVED_NAMES]
    yield reading(
        lambda card: feast_row(store, features, {"card": card, "amount": 25.0}), FEATURES + DERIVED_NAMES
    )


def derived_columns(columns):
    return {
        function.__name__: list(map(function, *(columns[name] for name in names)))
        for function, names in ARGUMENTS.items()
    }


def arguments(data):
    """A million rows of just what the functions read."""
    import polars as pl

    rows = pl.read_parquet(data / "ready.parquet").sample(MILLION, with_replacement=True, seed=0)
    rows = rows.with_columns(amount=some_events(MILLION)["amount"])
    return rows.select(sorted({name for names in ARGUMENTS.values() for name in names}))


@derive.ours
def _(data, scratch):
    from pydantic import create_model

    import colonnade as cn

    rows = arguments(data)
    request = create_model("Arguments", __base__=cn.Contract, **rows.schema.to_python())
    features = cn.FeatureSet("derived", request=request, tables=[], derived=DERIVED)
    with cn.FeatureStore() as store:
        yield Timed(lambda: store.join(rows, features, at=END), partial(totals, names=DERIVED_NAMES))


@derive.floor("the bare functions in a loop")
def _(data, scratch):
    import polars as pl

    rows = arguments(data)
    yield Timed(
        lambda: rows.hstack(pl.DataFrame(derived_columns(rows.to_dict(as_series=False)))),
        partial(totals, names=DERIVED_NAMES),
    )


# HTTP


@http.ours
def _(data, scratch):
    shutil.copy(data / "kept.db", scratch / "colonnade.db")
    attempts = [{"card": card, "at": END.isoformat(), "amount": 25.0} for card in usual_cards()]
    requests = [("/models/fraud/score", attempt) for attempt in attempts]
    with colonnade_serve(Path(__file__).with_name("payments.py"), data / "fraud.model", scratch) as url:
        answer = values_of(fetch(url, *request)["row"] for request in requests[:20])
        seconds = loaded(url, requests, scratch)["each"]
    yield Measured(seconds, answer)


@http.peer("feast serve, ready-made", environment="feast")
def _(data, scratch):
    def row_of(answer):
        values = (column["values"][0] for column in answer["results"])
        return zip(answer["metadata"]["feature_names"], values, strict=True)

    feast_with_ready_made(data, scratch)
    bodies = [{"features": FEAST_FEATURES, "entities": {"card": [card]}} for card in usual_cards()]
    requests = [("/get-online-features", body) for body in bodies]
    with feast_serve(scratch) as url:
        answer = values_of(row_of(fetch(url, *request)) for request in requests[:20])
        seconds = loaded(url, requests, scratch)["each"]
    yield Measured(seconds, answer)


# Memory at scale


def join_alone(folder):
    """Runs in a process of its own, so that the peak is the join's."""
    from benchmarks.payments import activity

    folder, started = Path(folder), time.perf_counter()
    with opened(folder / "large.db") as store:
        print(store.join(folder / "labels", activity, at="at", out=folder / "joined.parquet"))
    print(f"{time.perf_counter() - started:.0f} s, at most {peak_mb():,.0f} MB")


def at_scale(rows=50_000_000):
    from benchmarks.payments import payments

    days = 90
    daily, day_us = int(rows) // days, timedelta(days=1) // MICROSECOND
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        for day in range(days):
            end_us = END_US - (days - 1 - day) * day_us
            events = some_events(daily, cards=int(rows) // 50, days=1, before_us=end_us, first=day * daily)
            events.write_parquet(Path(folder, "events", f"{day:02}.parquet"), mkdir=True)
            labels = events.select("card", "at").gather_every(10)
            labels.write_parquet(Path(folder, "labels", f"{day:02}.parquet"), mkdir=True)
        with opened(Path(folder, "large.db")) as store:
            print(store.ingest(payments, Path(folder, "events")), flush=True)
        call = f"from benchmarks.windows import join_alone; join_alone({folder!r})"
        subprocess.run([sys.executable, "-c", call], check=True)


if __name__ == "__main__":
    at_scale(*sys.argv[1:])
