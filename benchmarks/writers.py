"""Writers on a PostgreSQL that syncs each commit, behind a relay that adds 5 ms to each round trip.

Each writer is a process of its own, with a table of its own.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from multiprocessing import get_context

from benchmarks.harness import Measured, Work, scaled
from benchmarks.tables import FEATURES, START, day_of_rows, opened, users
from tests.relay import Relay
from tests.servers import Postgres

DELAY_S = 0.005
WRITING_S = 5.0

four = Work("four-writers", "A put, by four writers of four tables, 5 ms away", times_peer=3)
trips = Work("put-round-trips", "A put's round trips, counted and taken as 5 ms each", within_floor=3)
beside = Work("put-beside-ingest", "A put 5 ms away, beside another table's 2M-row ingest", within_floor=3)
WORKS = [four, trips, beside]


@contextmanager
def distant_server():
    with Postgres(durable=True) as server, Relay(server, delay_s=DELAY_S) as relay:
        yield server, relay


@contextmanager
def putting(url, name):
    """A call that puts the table's next row. The first few, which make the table, have been made."""
    import colonnade as cn

    table, serial = cn.Table(name, users().contract, key="user", event_time="seen_at"), count()
    cells = {field: kind(1) for field, kind in FEATURES.items()}

    def put():
        n = next(serial)
        assert store.put(table, {"user": n % 1000, "seen_at": START + timedelta(seconds=n), **cells}).rows

    with opened(url) as store:
        for _ in range(3):
            put()
        yield put


def times_s(put, until):
    found = []
    while not until():
        started_s = time.perf_counter()
        put()
        found.append(time.perf_counter() - started_s)
    return found


def after(span_s):
    end_s = time.monotonic() + span_s
    return lambda: time.monotonic() > end_s


def puts_a_second(url, name, together):
    import polars  # noqa: F401  The first fold would load it while the time runs.

    with putting(url, name) as put:
        together.wait()
        return 1 / statistics.mean(times_s(put, after(WRITING_S)))


def writers(how_many):
    def side(data, scratch):
        context = get_context("spawn")
        with (
            distant_server() as (_, relay),
            context.Manager() as manager,
            ProcessPoolExecutor(how_many, context) as processes,
        ):
            together = manager.Barrier(how_many)
            rates = [processes.submit(puts_a_second, relay.url, f"t{n}", together) for n in range(how_many)]
            yield Measured(1 / sum(rate.result() for rate in rates), None)

    return side


four.ours(writers(4))
four.peer("one writer")(writers(1))


def on_the_wire(relay, call):
    before = relay.round_trips
    for _ in range(100):
        call()
    return Measured((relay.round_trips - before) / 100 * DELAY_S, None)


@trips.ours
def _(data, scratch):
    with distant_server() as (_, relay), putting(relay.url, "small") as put:
        yield on_the_wire(relay, put)


@trips.floor("one query")
def _(data, scratch):
    import psycopg

    with distant_server() as (_, relay), psycopg.connect(relay.url, autocommit=True) as connection:
        yield on_the_wire(relay, lambda: connection.execute("SELECT", prepare=False))


def ingest(url, rows):
    with opened(url) as store:
        return store.ingest(users(), day_of_rows(0, rows)).written


@beside.ours
def _(data, scratch):
    """The mean, which one long wait would show in."""
    import polars  # noqa: F401

    with (
        distant_server() as (server, relay),
        putting(relay.url, "small") as put,
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        loading = process.submit(ingest, server.url, rows := scaled(2_000_000))
        found_s = times_s(put, loading.done)
        assert loading.result() == rows
    print(f"{len(found_s)} puts, of which the slowest took {max(found_s) * 1000:.0f} ms")
    yield Measured(statistics.mean(found_s), None)


@beside.floor("with no ingest")
def _(data, scratch):
    import polars  # noqa: F401

    with distant_server() as (_, relay), putting(relay.url, "small") as put:
        yield Measured(statistics.mean(times_s(put, after(WRITING_S))), None)
