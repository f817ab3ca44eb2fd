"""A sync from PostgreSQL on loopback, beside reading the rows through ADBC and ingesting them.

`python -m benchmarks.sources memory [ROWS]` prints the peak memory of a first sync and of a later one, and
`python -m benchmarks.sources latency` how long an event takes from a topic to a reader of the store.
"""

import sys
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Timed, Work, peak_mb, scaled
from tests.servers import Kafka, Postgres

QUERY = "select * from payments"

sync = Work("sync", "Sync 1M rows from PostgreSQL", within_floor=1.2)
WORKS = [sync]


def payments_from(source):
    import colonnade as cn

    class Payment(cn.Contract):
        id: int
        card: str
        shop: str
        at: datetime
        amount: float
        status: str

    return cn.Table("payments", Payment, key="id", event_time="at", source=source)


def fill(server, first, last):
    import psycopg

    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(
            "create unlogged table if not exists payments"
            " (id bigint, card text, shop text, at timestamptz, amount float8, status text)"
        )
        connection.execute(
            "insert into payments select n, 'card-' || n %% 100003, 'shop-' || n %% 997,"
            " timestamptz '2024-01-01Z' + n * interval '1 second', n %% 9973 / 100.0,"
            " case when n %% 20 = 0 then 'declined' else 'paid' end from generate_series(%s::int, %s::int) n",
            [first, last],
        )
        connection.execute("create index if not exists by_time on payments (at); analyze payments")


def timed(load, scratch):
    import colonnade as cn

    serial = count()
    with Postgres() as server:
        fill(server, 1, scaled(1_000_000))

        def call():
            with cn.FeatureStore(scratch / f"{next(serial)}.db") as store:
                return load(store, server.url)

        yield Timed(call, answer=lambda report: report.written)


def synced(store, url):
    import colonnade as cn

    return store.sync(payments_from(cn.Sql(QUERY, url=url, cursor="at")))


@sync.ours
def _(data, scratch):
    yield from timed(synced, scratch)


@sync.floor("ADBC, then ingest")
def _(data, scratch):
    from adbc_driver_postgresql.dbapi import connect

    def load(store, url):
        with connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(QUERY)
            return store.ingest(payments_from(None), cursor.fetch_arrow_table())

    yield from timed(load, scratch)


def memory(store, rows="20000000"):
    """The second sync has a cursor's value to bind, and all but a thousandth of the rows to read."""
    with Postgres() as server:
        for first, last in ((1, int(rows) // 1000), (int(rows) // 1000 + 1, int(rows))):
            fill(server, first, last)
            print(f"{synced(store, server.url).written:,} rows: a peak of {peak_mb():,.0f} MB", flush=True)


def latency(store, events="100"):
    from subprocess import DEVNULL, Popen

    with Kafka() as kafka:
        definitions = Path(store.location).with_name("features.py")
        definitions.write_text(
            "import colonnade as cn\nfrom benchmarks.sources import payments_from\n"
            f'payments = payments_from(cn.Kafka("payments", servers="{kafka.servers}"))\n'
        )
        table, spans_s = payments_from(None), []
        event = {
            "id": 0,
            "card": "a",
            "shop": "b",
            "at": datetime.now(UTC).isoformat(),
            "amount": 1,
            "status": "paid",
        }
        store.put(table, event)
        options = ["--every", "1m", "--definitions", definitions, "--store", store.location]
        with Popen([sys.executable, "-m", "colonnade", "sync", *options], stdout=DEVNULL) as follower:
            for number in range(1, int(events) + 2):
                time.sleep(number % 10 / 100)
                sent_s = time.perf_counter()
                kafka.send("payments", [event | {"id": number}])
                while not store.get(table, number) and follower.poll() is None:
                    time.sleep(0.002)
                spans_s.append(time.perf_counter() - sent_s)
            follower.terminate()
    # The first waits for the command to start.
    spans_s = sorted(spans_s[1:])
    print(f"median {spans_s[len(spans_s) // 2] * 1000:.0f} ms, slowest {spans_s[-1] * 1000:.0f} ms")


if __name__ == "__main__":
    from colonnade import FeatureStore

    with TemporaryDirectory() as folder, FeatureStore(Path(folder, "colonnade.db")) as opened:
        {"memory": memory, "latency": latency}[sys.argv[1]](opened, *sys.argv[2:])
