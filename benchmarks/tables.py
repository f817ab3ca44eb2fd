"""Feature tables, beside Feast (SQLite online, DuckDB offline) and the same work by hand.

A row has an int key, an event time and ten features. Each key changes daily, in the hour before midnight.
Labels fall outside that hour, so one answer is right for the served period, the reconstructed one and Feast.

`python -m benchmarks.tables [ROWS]` ingests 50 million rows, joins as many labels, and prints peak memory.
"""

import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import count, cycle
from pathlib import Path

from benchmarks.environments import SCRATCH
from benchmarks.harness import Timed, Work, peak_mb

KEYS = 100_000
DAYS = 10
START = datetime(2024, 1, 1, tzinfo=UTC)
DAY_US, HOUR_US = 86_400_000_000, 3_600_000_000
FEATURES = {f"f{n}": kind for n, kind in enumerate([float] * 6 + [int] * 2 + [str] * 2)}
CHECKED = "f6"


def users():
    from pydantic import create_model

    import colonnade as cn

    contract = create_model("User", __base__=cn.Contract, user=int, seen_at=datetime, **FEATURES)
    return cn.Table("users", contract, key="user", event_time="seen_at")


def opened(path, clock=None):
    import colonnade as cn

    return cn.FeatureStore(path, clock=clock)


def instants(offsets_us):
    import polars as pl

    return pl.Series(offsets_us + int(START.timestamp()) * 10**6).cast(pl.Datetime("us", "UTC"))


def day_of_rows(day, keys=KEYS):
    import numpy as np
    import polars as pl

    chance = np.random.default_rng(day)
    make = {
        float: lambda: chance.random(keys),
        int: lambda: chance.integers(0, 1000, keys),
        str: lambda: pl.Series([f"group {n}" for n in range(50)]).gather(chance.integers(0, 50, keys)),
    }
    seen_at = instants(day * DAY_US - chance.integers(0, HOUR_US, keys))
    features = {name: make[kind]() for name, kind in FEATURES.items()}
    return pl.DataFrame({"user": chance.permutation(keys), "seen_at": seen_at, **features})


def some_labels(rows, *, keys=KEYS, days=DAYS, seed=0):
    import numpy as np
    import polars as pl

    chance = np.random.default_rng([seed, rows])
    at_us = chance.integers(0, days, rows) * DAY_US + chance.integers(1, 23 * HOUR_US, rows)
    return pl.DataFrame({"user": chance.integers(0, keys, rows), "at": instants(at_us)})


def ingest_daily(path, keys):
    from colonnade.testing import FakeClock

    clock, table = FakeClock(START), users()
    with opened(path, clock) as store:
        for day in range(DAYS):
            store.ingest(table, day_of_rows(day, keys))
            clock.advance(days=1)


def million_rows(data):
    import polars as pl

    history = pl.concat(map(day_of_rows, range(DAYS)))
    history.write_parquet(data / "history.parquet")
    day_of_rows(DAYS - 1).write_parquet(data / "current.parquet")
    some_labels(1_000_000).write_parquet(data / "labels.parquet")
    with opened(data / "reconstructed.db") as store:
        store.ingest(users(), history)
    ingest_daily(data / "served.db", KEYS)


def single_puts(data):
    import polars as pl

    rows, table = pl.concat(day_of_rows(day, KEYS // DAYS) for day in range(DAYS)), users()
    with opened(data / "ingested.db") as store:
        store.ingest(table, rows)
    with opened(data / "put.db") as store:
        for row in rows.iter_rows(named=True):
            store.put(table, row)


def ten_million_rows(data):
    ingest_daily(data / "served.db", 10 * KEYS)


get_one = Work("get-1", "Table: get 1 row", data=million_rows, times_peer=15)
get_100 = Work("get-100", "Table: get 100 rows", data=million_rows, times_peer=10)
ingest = Work(
    "ingest", "Table: ingest 100,000 new keys, checked, with history", data=million_rows, times_peer=30
)
put = Work("put", "Table: one durable put", data=million_rows, times_peer=5)
joins = {
    period: Work(
        f"join-{period}",
        f"Join 1M labels to 1M rows, {period} period",
        data=million_rows,
        times_peer=5,
        under_mb=700,
    )
    for period in ("reconstructed", "served")
}
start = Work("start", "Start, then read one row", data=million_rows, times_peer=10)
after_puts = Work(
    "join-after-puts", "Join 100,000 labels to 100,000 single puts", data=single_puts, within_floor=2
)
explain = Work("explain-10m", "Explain one key in 10M rows of history", data=ten_million_rows)
history = Work("history-10m", "History of one key in 10M rows", data=ten_million_rows)
join_100 = Work("join-100-10m", "Join 100 labels to 10M rows", data=ten_million_rows)
WORKS = [get_one, get_100, ingest, put, *joins.values(), start, after_puts, explain, history, join_100]


def key_lists(at_once):
    chance = random.Random(0)
    return cycle([chance.sample(range(KEYS), at_once) for _ in range(20_000 // at_once)])


def new_rows():
    """A row for each of the keys in turn, always newer than the last."""
    features = {name: kind(7) for name, kind in FEATURES.items()}
    for n, (key,) in zip(count(), key_lists(1)):
        yield {"user": key, "seen_at": START + timedelta(days=DAYS, seconds=n), **features}


# Colonnade


@get_one.ours
def _(data, scratch):
    table, keys = users(), key_lists(1)
    with opened(data / "served.db") as store:
        yield Timed(lambda: store.get(table, next(keys)[0]), lambda row: getattr(row, CHECKED))


@get_100.ours
def _(data, scratch):
    table, keys = users(), key_lists(100)
    with opened(data / "served.db") as store:
        yield Timed(
            lambda: store.get_many(table, next(keys)), lambda rows: sum(getattr(row, CHECKED) for row in rows)
        )


@ingest.ours
def _(data, scratch):
    import polars as pl

    table, rows, paths = (
        users(),
        pl.read_parquet(data / "current.parquet"),
        (scratch / f"{n}.db" for n in count()),
    )

    def load():
        with opened(next(paths)) as store:
            store.ingest(table, rows)
            return getattr(store.get(table, 5), CHECKED)

    yield Timed(load, int)


@put.ours
def _(data, scratch):
    table, rows = users(), new_rows()
    with opened(scratch / "put.db") as store:
        store.ingest(table, data / "current.parquet")
        first = next(key_lists(1))[0]
        yield Timed(lambda: store.put(table, next(rows)), lambda _: getattr(store.get(table, first), CHECKED))


def joining(path, labels):
    table = users()
    with opened(path) as store:
        yield Timed(lambda: store.join(labels, table, at="at"), summary)


def summary(joined):
    return [len(joined), int(joined[CHECKED].sum())]


for period, work in joins.items():

    @work.ours
    def _(data, scratch, period=period):
        import polars as pl

        yield from joining(data / f"{period}.db", pl.read_parquet(data / "labels.parquet"))


@after_puts.ours
def _(data, scratch):
    yield from joining(data / "put.db", some_labels(100_000, keys=KEYS // DAYS))


@after_puts.floor("the same rows from one ingest")
def _(data, scratch):
    yield from joining(data / "ingested.db", some_labels(100_000, keys=KEYS // DAYS))


@join_100.ours
def _(data, scratch):
    yield from joining(data / "served.db", some_labels(100, keys=10 * KEYS))


@explain.ours
def _(data, scratch):
    table, keys = users(), key_lists(1)
    with opened(data / "served.db") as store:
        yield Timed(lambda: store.explain(table, next(keys)[0]), lambda explanation: explanation.status)


@history.ours
def _(data, scratch):
    table, keys = users(), key_lists(1)
    with opened(data / "served.db") as store:
        yield Timed(lambda: store.history(table, next(keys)[0]), len)


def program(source):
    command = [sys.executable, "-c", source]
    return Timed(lambda: subprocess.run(command, check=True), lambda _: None, in_child=True)


def user_class(base):
    fields = "".join(f"    {name}: {kind.__name__}\n" for name, kind in FEATURES.items())
    return (
        f"from datetime import datetime\nclass User({base}):\n    user: int\n    seen_at: datetime\n{fields}"
    )


@start.ours
def _(data, scratch):
    yield program(
        f"import colonnade as cn\n{user_class('cn.Contract')}"
        "users = cn.Table('users', User, key='user', event_time='seen_at')\n"
        f"with cn.FeatureStore({str(data / 'served.db')!r}) as store:\n    assert store.get(users, 5)"
    )


# By hand


class ByHand:
    """Current rows as msgpack in SQLite, and a log beside them, with the same durability and no checks."""

    def __init__(self, path):
        import apsw
        import msgspec

        self.encode, self.decode = msgspec.msgpack.encode, msgspec.msgpack.decode
        self.database = apsw.Connection(str(path))
        self.database.execute(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (blob);"
            "CREATE TABLE rows (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID"
        ).fetchall()

    def load(self, rows):
        from io import BytesIO

        rows, blob = rows.sort("user"), BytesIO()
        rows.write_parquet(blob, compression="lz4")
        packed = ((str(row["user"]), self.encode(row)) for row in rows.iter_rows(named=True))
        with self.database:
            self.database.executemany("INSERT INTO rows VALUES (?, ?)", packed)
            self.database.execute("INSERT INTO log VALUES (?)", (blob.getvalue(),))
        return self

    def put(self, row):
        packed = self.encode(row)
        with self.database:
            self.database.execute("INSERT OR REPLACE INTO rows VALUES (?, ?)", (str(row["user"]), packed))
            self.database.execute("INSERT INTO log VALUES (?)", (packed,))

    def get(self, key):
        return self.decode(self.database.execute("SELECT value FROM rows WHERE key = ?", (str(key),)).get)

    def get_many(self, keys):
        query = f"SELECT value FROM rows WHERE key IN ({','.join('?' * len(keys))})"
        return [self.decode(value) for (value,) in self.database.execute(query, list(map(str, keys)))]


def loaded_by_hand(data, scratch):
    import polars as pl

    return ByHand(scratch / "hand.db").load(pl.read_parquet(data / "current.parquet"))


@get_one.floor("apsw")
def _(data, scratch):
    rows, keys = loaded_by_hand(data, scratch), key_lists(1)
    yield Timed(lambda: rows.get(next(keys)[0]), lambda row: row[CHECKED])


@get_100.floor("apsw")
def _(data, scratch):
    rows, keys = loaded_by_hand(data, scratch), key_lists(100)
    yield Timed(lambda: rows.get_many(next(keys)), lambda found: sum(row[CHECKED] for row in found))


@ingest.floor("apsw and Polars")
def _(data, scratch):
    import polars as pl

    rows, paths = pl.read_parquet(data / "current.parquet"), (scratch / f"{n}.db" for n in count())
    yield Timed(lambda: ByHand(next(paths)).load(rows).get(5)[CHECKED], int)


@put.floor("apsw")
def _(data, scratch):
    stored, rows, first = loaded_by_hand(data, scratch), new_rows(), next(key_lists(1))[0]
    yield Timed(lambda: stored.put(next(rows)), lambda _: stored.get(first)[CHECKED])


def join_by_hand(data, scratch):
    import polars as pl

    labels = pl.read_parquet(data / "labels.parquet")

    def join():
        rows = pl.read_parquet(data / "history.parquet")
        index = rows.select("user", "seen_at").with_row_index("place").sort("seen_at")
        asked = labels.with_row_index("label").sort("at")
        found = asked.join_asof(index, left_on="at", right_on="seen_at", by="user", check_sortedness=False)
        return labels.hstack(rows.select(pl.col(FEATURES).gather(found.sort("label")["place"])))

    yield Timed(join, summary)


@start.floor("pydantic")
def _(data, scratch):
    yield program(f"import pydantic\n{user_class('pydantic.BaseModel')}")


# Feast


class Feast:
    """It checks nothing, and its writes keep no history."""

    def __init__(self, data, scratch):
        import feast
        from feast.data_format import ParquetFormat
        from feast.types import Float64, Int64, String

        config = feast.RepoConfig(
            project="bench",
            provider="local",
            registry={"path": str(scratch / "registry.db"), "cache_ttl_seconds": 0},
            online_store={"type": "sqlite", "path": str(scratch / "online.db")},
            offline_store={"type": "duckdb"},
            entity_key_serialization_version=3,
        )
        source = feast.FileSource(
            path=str(data / "history.parquet"), timestamp_field="seen_at", file_format=ParquetFormat()
        )
        user = feast.Entity(name="user", value_type=feast.ValueType.INT64)
        dtypes = {float: Float64, int: Int64, str: String}
        schema = [feast.Field(name=name, dtype=dtypes[kind]) for name, kind in FEATURES.items()]
        self.store = feast.FeatureStore(config=config)
        self.store.apply(
            [user, feast.FeatureView(name="users", entities=[user], schema=schema, source=source)]
        )
        self.features = [f"users:{name}" for name in FEATURES]

    def load(self, rows):
        self.store.write_to_online_store("users", rows)
        return self

    def get_many(self, keys):
        return self.store.get_online_features(self.features, {"user": keys}).to_dict()[CHECKED]


def current_rows(data):
    import pandas as pd

    return pd.read_parquet(data / "current.parquet")


for work, at_once in ((get_one, 1), (get_100, 100)):

    @work.peer("Feast", environment="feast")
    def _(data, scratch, at_once=at_once):
        feast, keys = Feast(data, scratch).load(current_rows(data)), key_lists(at_once)
        yield Timed(lambda: feast.get_many(next(keys)), sum)


@ingest.peer("Feast", environment="feast")
def _(data, scratch):
    rows, fresh = current_rows(data), []

    def empty():
        fresh[:] = [Feast(data, Path(tempfile.mkdtemp(dir=scratch)))]

    yield Timed(lambda: fresh[0].load(rows).get_many([5]), sum, before=empty)


@put.peer("Feast", environment="feast")
def _(data, scratch):
    import pandas as pd

    feast, rows = Feast(data, scratch).load(current_rows(data)), new_rows()
    frames = cycle([pd.DataFrame([next(rows)]) for _ in range(2000)])
    yield Timed(lambda: feast.load(next(frames)), lambda _: sum(feast.get_many(next(key_lists(1)))))


def join_with_feast(data, scratch):
    import pandas as pd

    feast = Feast(data, scratch)
    labels = pd.read_parquet(data / "labels.parquet").rename(columns={"at": "event_timestamp"})
    yield Timed(lambda: feast.store.get_historical_features(labels, feast.features).to_df(), summary)


for work in joins.values():
    work.floor("Polars join_asof")(join_by_hand)
    work.peer("Feast on DuckDB", environment="feast")(join_with_feast)


@start.peer("import feast, alone", environment="feast")
def _(data, scratch):
    yield program("import feast")


# Memory at scale


def one_step(step, folder):
    """Runs in a process of its own, so that the peak is the step's."""
    folder, started = Path(folder), time.perf_counter()
    with opened(folder / "large.db") as store:
        if step == "ingest":
            report = store.ingest(users(), folder / "rows")
        else:
            report = store.join(folder / "labels", users(), at="at", out=folder / "joined.parquet")
    print(f"{report}\n{step}: {time.perf_counter() - started:.0f} s, at most {peak_mb():,.0f} MB", flush=True)


def at_scale(rows=50_000_000):
    days = 50
    keys = int(rows) // days
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        for day in range(days):
            day_of_rows(day, keys).write_parquet(Path(folder, "rows", f"{day:02}.parquet"), mkdir=True)
            labels = some_labels(keys, keys=keys, days=days, seed=day)
            labels.write_parquet(Path(folder, "labels", f"{day:02}.parquet"), mkdir=True)
        for step in ("ingest", "join"):
            call = f"from benchmarks.tables import one_step; one_step({step!r}, {folder!r})"
            subprocess.run([sys.executable, "-c", call], check=True)


if __name__ == "__main__":
    at_scale(*sys.argv[1:])
