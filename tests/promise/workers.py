"""What the other processes do: `python -m tests.promise.workers JOB STORE_ARGUMENTS_AS_JSON SEED`."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from subprocess import PIPE, Popen

from colonnade import Contract, FeatureSet, FeatureStore, Table
from colonnade.features import KeyNotFoundError
from colonnade.features.write import changes as writes
from colonnade.store.engines.sqlite import transactions
from tests.promise.declared import declared
from tests.promise.window_reference import Feature

KEYS = 8
SALES = 400
PAIRED_KEY = KEYS
BATCH_ROWS = 300
CHANGES = ("apply", "revert", "rename", "drop")


class Request(Contract):
    id: int


class Price(Request):
    event: datetime
    price: int


class Stock(Request):
    event: datetime
    stock: int


class Entry(Request):
    event: datetime
    batch: int
    shelf: int


class Sale(Contract):
    sale: int
    event: datetime
    id: int
    amount: float
    next_id: int


class Visit(Request):
    end: datetime


def doubled(sold: float) -> float:
    return 2 * sold


prices = Table("prices", Price, key="id", event_time="event", ttl=timedelta(seconds=1))
stocks = Table("stocks", Stock, key="id", event_time="event")
shop = FeatureSet("shop", request=Request, tables=[prices, stocks])
entries = Table("entries", Entry, key="id", event_time="event")

TAKINGS = {
    "sales": Feature("Count"),
    "sold": Feature("Sum", "amount", timedelta(milliseconds=700), zero=0.0),
    "spread": Feature("Std", "amount"),
    "amounts": Feature("Distinct", "amount", timedelta(milliseconds=300)),
    "next_id": Feature("Last", "next_id"),
    "idle_s": Feature("SinceLast"),
}
sales = Table("sales", Sale, key="sale", event_time="event")
takings = declared("takings", sales, TAKINGS, by="id")
hops = [stocks.renamed(id="next_id"), takings.select("sold").renamed(id="next_id").prefixed("next_")]
till = FeatureSet("till", request=Visit, at="end", tables=[takings, *hops], derived=[doubled])

SHELVES = {
    "entries": Feature("Count"),
    "batches": Feature("Distinct", "batch"),
    "total": Feature("Sum", "batch"),
    "last": Feature("Last", "id"),
}
shelves = declared("shelves", entries, SHELVES, by="shelf")


def start(job, arguments, seed):
    command = [sys.executable, "-m", "tests.promise.workers", job, json.dumps(arguments), str(seed)]
    return Popen(command, cwd=Path(__file__).parents[2], stdin=PIPE, stdout=PIPE, text=True)


def say(*words):
    os.write(1, f"{json.dumps(words)}\n".encode())


def until_told_to_stop():
    """Serial numbers, until standard input closes: also when the test's process dies."""
    listener = threading.Thread(target=sys.stdin.read, daemon=True)
    listener.start()
    for serial in count(1):
        if not listener.is_alive():
            return
        yield serial
        if serial == 1:
            say("ready")


def write_anything(store, random):
    """Late rows, batches, updates, deletes and upkeep, on the few keys that are being looked up."""
    writes.MAX_DELTAS = 64
    for _ in until_told_to_stop():
        table, field = random.choice([(prices, "price"), (stocks, "stock")])
        now, key, chance = datetime.now(UTC), random.randrange(KEYS), random.random()
        rows = [
            {
                "id": (key + n) % KEYS,
                "event": now - timedelta(seconds=random.random()),
                field: random.getrandbits(60),
            }
            for n in range(3)
        ]
        if chance < 0.005:
            store.compact()
        elif chance < 0.05:
            store.ingest(table, rows)
        elif chance < 0.10:
            store.delete(table, key, event_time=rows[0]["event"])
        elif chance < 0.15:
            with suppress(KeyNotFoundError):
                store.update(table, key, {field: rows[0][field]})
        else:
            store.put(table, rows[0])
        write_sales(store, random)


def sale(random):
    """Perhaps a new one, and perhaps one that moves to another time and group."""
    return {
        "sale": random.randrange(SALES),
        "event": datetime.now(UTC) - timedelta(seconds=random.random()),
        "id": random.randrange(KEYS),
        "amount": random.choice([1e18, -1e18, 1e-6, random.random()]),
        "next_id": random.randrange(KEYS),
    }


def write_sales(store, random):
    """This writer is never told of the aggregate."""
    chance, rows = random.random(), [sale(random) for _ in range(5)]
    if chance < 0.05:
        store.ingest(sales, rows)
    elif chance < 0.15:
        store.delete(sales, rows[0]["sale"], event_time=rows[0]["event"])
    elif chance < 0.25:
        with suppress(KeyNotFoundError):
            store.update(sales, rows[0]["sale"], {"id": rows[0]["id"]})
    else:
        store.put_many(sales, rows[: random.randint(1, 5)])


def write_pairs(store, _random):
    """The price first, so that one snapshot never has a stock that is ahead of it."""
    for serial in until_told_to_stop():
        store.put(prices, {"id": PAIRED_KEY, "event": datetime.now(UTC), "price": serial})
        store.put(stocks, {"id": PAIRED_KEY, "event": datetime.now(UTC), "stock": serial})


def batch_of(batch):
    """Neighbouring batches share half their keys, so each one adds rows, and moves some to another shelf."""
    first = batch % 4 * BATCH_ROWS // 2
    return [entry(key, batch) for key in range(first, first + BATCH_ROWS)]


def entry(key, batch):
    event = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=batch)
    return {"id": key, "event": event, "batch": batch, "shelf": (key + batch) % 3}


def die_in(operation, store, random):
    """Say what is begun and what is done, until an alarm ends the process in the middle of `operation`.

    With no handler, the kernel ends a process on SIGALRM as it does on SIGKILL: at once, with no clean-up.
    """
    writes.MAX_DELTAS = 1 if operation == "fold" else writes.MAX_DELTAS
    span_s = None
    for batch in count(store.history(entries)["batch"].max() + 1):
        rows = batch_of(batch)
        if operation in ("compact", "erase"):
            say("begun", "batch", batch)
            store.put_many(entries, rows)
            say("done", "batch", batch)
        key = random.choice(rows)["id"]
        act, step = {
            "ingest": (partial(store.ingest, entries, rows), ("batch", batch)),
            "fold": (partial(store.put_many, entries, rows), ("batch", batch)),
            "compact": (partial(store.compact, entries), ("compact", 0)),
            "erase": (partial(store.erase, entries, key), ("erase", key)),
        }[operation]
        say("begun", *step)
        span_s = under_alarm(act, span_s, random)
        say("done", *step)


def under_alarm(act, span_s, random):
    """The first round is only timed. Later ones get an alarm somewhere within the last one's length."""
    signal.setitimer(signal.ITIMER_REAL, span_s * random.uniform(0.001, 1.2) if span_s else 0)
    started_s = time.perf_counter()
    act()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return time.perf_counter() - started_s


def redeclared(name, days):
    """The table and its aggregate, whose windows are as long as the TTL."""
    table = Table(name, Entry, key="id", event_time="event", ttl=timedelta(days))
    return table, declared("shelves", table, SHELVES, by="shelf")


def die_changing(operation, store, random):
    """As `die_in`, for a change made on purpose. It says what the table is before, and should be after."""
    store.create()
    span_s = None
    for number in count(1):
        name, days = "entries", 100_000
        for info in store.tables():
            name, days = info.name, info.ttl.days
        table, its_shelves = redeclared(name, days)
        store.ingest(table, batch_of(0))
        store.apply(its_shelves)
        before = {"name": name, "days": days, "batches": [0]}
        if operation == "revert":
            act = partial(store.revert, table, store.ingest(table, batch_of(1)).commit)
            before, after = before | {"batches": [0, 1]}, before
        else:
            act, after = {
                "apply": (partial(store.apply, redeclared(name, days + 1)[1]), before | {"days": days + 1}),
                "rename": (partial(store.rename, name, f"e{number}"), before | {"name": f"e{number}"}),
                "drop": (partial(store.drop, name), None),
            }[operation]
        say(before, after)
        span_s = under_alarm(act, span_s, random)


if __name__ == "__main__":
    job, arguments, seed = sys.argv[1:]
    dying = partial(die_changing if job in CHANGES else die_in, job)
    work = {"anything": write_anything, "pairs": write_pairs}.get(job, dying)
    # On a file, most victims have their work staged, small as it is.
    if work is dying and int(seed) % 3 < 2:
        transactions.BUFFER_BYTES = transactions.LAST_STEP_BYTES = 8000
    with FeatureStore(**json.loads(arguments)) as opened:
        work(opened, Random(seed))
