"""Unpaced events, reads, lookups and scores on a real server, beside ingests, compactions, erases and faults.

    python -m benchmarks.soak [--minutes 10] [--store file|postgres|postgres+valkey]

A worker is killed, PostgreSQL crashes and restarts, and a primary of Valkey is killed. The run fails if an
acknowledged write is lost or not served, a request fails with no fault near it, an erased key is left, the
workers' memory grows, or the audit is not clean.
"""

import argparse
import http.client
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

import polars as pl

import colonnade as cn
from colonnade.server import audit
from tests.server import payments as declared
from tests.server.process import serving
from tests.servers import HOST, Postgres, Valkey, wait_until

CALLERS = 8
CARDS, SHOPS, COUNTRIES = 20_000, 2_000, 20
# A new connection may go to any worker, a replacement included.
REQUESTS_PER_CONNECTION = 200
UPKEEP_EVERY_S = 5
# How long after a fault has ended a request may still fail.
RECOVERY_S = 2
MAX_GROWTH = 1.1
KINDS = {"event": 40, "shop's write": 10, "read": 20, "lookup": 15, "score": 15}
WRITES = ("event", "shop's write")


class Span(NamedTuple):
    """A request, a piece of upkeep or a fault. The steady clock is the same in every process."""

    name: str
    began_s: float
    ended_s: float
    outcome: object = None

    @property
    def seconds(self):
        return self.ended_s - self.began_s

    def meets(self, other, *, after_s=0):
        return self.began_s <= other.ended_s + after_s and other.began_s <= self.ended_s


def now():
    return datetime.now(UTC)


def attempt(draw):
    card, shop = f"c{draw.randrange(CARDS)}", f"s{draw.randrange(SHOPS)}"
    return {"card": card, "shop": shop, "at": now().isoformat(), "amount": draw.randrange(1, 10_000) / 4}


class Caller:
    """Sends one request after another. Each has its own shops, so it knows what a read must show."""

    def __init__(self, number, port):
        self.requests, self.events, self.shop_writes, self.stale = [], {}, [], []
        self._number, self._draw, self._written = number, random.Random(number), {}
        self._connection = http.client.HTTPConnection(HOST, port, timeout=300)

    def run(self, until_s):
        with closing(self._connection):
            for serial in count():
                if time.monotonic() > until_s:
                    break
                if serial % REQUESTS_PER_CONNECTION == 0:
                    self._connection.close()
                self._act(*self._draw.choices(list(KINDS), KINDS.values()), serial)
        return self.requests, self.events, self.shop_writes, self.stale

    def _act(self, kind, serial):
        draw = self._draw
        shop = f"s{draw.randrange(self._number, SHOPS, CALLERS)}"
        if kind == "event":
            event = attempt(draw) | {"payment_id": f"{self._number}-{serial}"}
            if self._send(kind, "/tables/payments/rows", event):
                self.events[event["payment_id"]] = event["amount"]
        elif kind == "shop's write":
            row = {
                "shop": shop,
                "country": f"k{draw.randrange(COUNTRIES)}",
                "updated_at": (at := now()).isoformat(),
            }
            if self._send(kind, "/tables/shops/rows", row):
                self._written[shop] = at
                self.shop_writes.append((shop, at))
        elif kind == "read":
            if (found := self._send(kind, "/tables/shops/read", [shop])) and shop in self._written:
                row = found[0]["row"]
                if row is None or datetime.fromisoformat(row["updated_at"]) < self._written[shop]:
                    self.stale.append(shop)
        else:
            path = "/feature-sets/fraud/lookup" if kind == "lookup" else "/models/fraud/score"
            self._send(kind, path, attempt(draw))

    def _send(self, kind, path, body):
        began_s = time.monotonic()
        try:
            self._connection.request(
                "POST", path, json.dumps(body).encode(), {"content-type": "application/json"}
            )
            response = self._connection.getresponse()
            status, answer = response.status, json.load(response)
        except (OSError, http.client.HTTPException):
            self._connection.close()
            status, answer = "cut off", {"error": ""}
        outcome = None if status == 200 else f"{status} {answer['error'][:200]}"
        self.requests.append((kind, began_s, time.monotonic(), outcome))
        return None if outcome else answer


def call(port, until_s):
    """Runs in a process of its own, so that no wait for the interpreter is counted against the server."""
    with ThreadPoolExecutor(CALLERS) as threads:
        return list(threads.map(lambda number: Caller(number, port).run(until_s), range(CALLERS)))


class Operator:
    """Does the big work and causes the faults, and notes when."""

    def __init__(self, store, server, postgres, valkey, *, rows):
        self.upkeep, self.faults, self.erased, self.ingested = [], [], [], []
        self.memory_mb = defaultdict(list)
        self._store, self._server, self._postgres, self._valkey, self._rows = (
            store,
            server,
            postgres,
            valkey,
            rows,
        )

    def keep_up(self, until_s):
        works = {"ingest": self._ingest, "erase": self._erase, "compaction": self._store.compact}
        while True:
            for name, work in works.items():
                if time.monotonic() + UPKEEP_EVERY_S > until_s:
                    return
                time.sleep(UPKEEP_EVERY_S)
                with noted(self.upkeep, name):
                    work()

    def disturb(self, seconds):
        faults = {6: ("killed worker", self._kill_worker)}
        if self._postgres:
            faults[10] = "restarted database", self._restart_database
        if self._valkey:
            faults[14] = "killed Valkey primary", self._kill_valkey_primary
        began_s = time.monotonic()
        for tick in range(1, 20):
            time.sleep(max(0, began_s + tick * seconds / 20 - time.monotonic()))
            for worker in self._server.workers():
                memory = worker.memory_info()
                self.memory_mb[worker.pid].append((memory.rss - getattr(memory, "shared", 0)) >> 20)
            if tick in faults:
                name, cause = faults[tick]
                with noted(self.faults, name):
                    cause()

    def _ingest(self):
        sensors = pl.select(sensor=(pl.int_range(self._rows) % 1000).cast(pl.String))
        at = pl.lit(began := now()) - pl.duration(microseconds=pl.int_range(self._rows))
        self._store.ingest(declared.readings, sensors.with_columns(at=at, celsius=20.0))
        self.ingested.append(("0", began))
        self._store.ingest(declared.countries, countries(len(self.ingested) / 1000))

    def _erase(self):
        """Rows of the table that is taking the events."""
        card = f"leaver-{len(self.upkeep)}"
        rows = [attempt(random) | {"card": card, "payment_id": f"{card}-{n}"} for n in range(100)]
        self._store.put_many(declared.payments, rows)
        self._store.erase_many(declared.payments, keys := [row["payment_id"] for row in rows])
        self.erased += keys

    def _kill_worker(self):
        self._server.workers()[0].kill()

    def _restart_database(self):
        self._postgres.crash()
        self._postgres.start()

    def _kill_valkey_primary(self):
        valkey, before = self._valkey, self._valkey.primaries()
        valkey.kill(before[0])
        wait_until(lambda: len(valkey.primaries()) == len(before), "a replica takes over")
        valkey.start(before[0])
        valkey.wait_for_replicas()


@contextmanager
def noted(spans, name):
    began_s, outcome = time.monotonic(), None
    try:
        yield
    except cn.PersistenceError as error:
        outcome = str(error)
    spans.append(Span(name, began_s, time.monotonic(), outcome))


def countries(risk):
    return [{"country": f"k{n}", "risk": risk + n / 100, "updated_at": now()} for n in range(COUNTRIES)]


def prepare(store, folder):
    draw = random.Random(0)
    store.ingest(declared.countries, countries(0))
    shops = [{"shop": f"s{n}", "country": f"k{n % COUNTRIES}", "updated_at": now()} for n in range(SHOPS)]
    store.ingest(declared.shops, shops)
    store.ingest(declared.payments, [attempt(draw) | {"payment_id": f"first-{n}"} for n in range(CARDS)])
    asked = declared.Attempt.model_validate
    labels = pl.DataFrame([asked(attempt(draw)).model_dump() | {"y": n % 2} for n in range(300)])
    cn.fit(store.join(labels, declared.fraud), contract=declared.fraud.contract, target="y").save(
        folder / "fraud.cnm"
    )


def report_waits(requests, operator):
    print(f"{'':14}{'answered':>10}{'failed':>8}{'median':>10}{'99%':>10}{'worst':>10}  beside")
    for kind in KINDS:
        own = sorted((each for each in requests if each.name == kind), key=lambda each: each.seconds)
        failed = sum(bool(each.outcome) for each in own)
        waits = "".join(
            f"{own[int(share * (len(own) - 1))].seconds * 1000:8,.0f}ms" for share in (0.5, 0.99, 1)
        )
        beside = [each.name for each in operator.upkeep + operator.faults if own[-1].meets(each)]
        print(f"{kind:14}{len(own) - failed:10,}{failed:8,}{waits}  {', '.join(beside)}")
    for name, is_write in ("read", False), ("write", True):
        own = [each for each in requests if (each.name in WRITES) == is_write]
        calm = [each for each in own if not near_a_fault(each, operator)]
        worst, worst_calm = (max(each.seconds for each in some) for some in (own, calm))
        print(f"Worst wait of a {name}: {worst:.2f} s, or {worst_calm:.2f} s with no fault near it")
    for name, times in Counter(each.name for each in operator.upkeep + operator.faults).items():
        longest = max(each.seconds for each in operator.upkeep + operator.faults if each.name == name)
        print(f"{name}: {times} times, the longest {longest:.1f} s")
    for pid, series in operator.memory_mb.items():
        print(f"Worker {pid}, MB:", *series)


def near_a_fault(span, operator):
    return any(span.meets(fault, after_s=RECOVERY_S) for fault in operator.faults)


def problems_in(store, requests, callers, operator):
    """Each check that failed, in words."""
    events = {key: amount for _, own, _, _ in callers for key, amount in own.items()}
    rows = store.get_many(declared.payments, list(events))
    lost = sum(row is None or row.amount != amount for row, amount in zip(rows, events.values(), strict=True))
    shop_writes = {each for _, _, own, _ in callers for each in own}
    lost += len(shop_writes - set(store.history(declared.shops).select("shop", "updated_at").rows()))
    lost += store.get_many(declared.readings, operator.ingested).count(None)
    stale = sum(len(own) for *_, own in callers)
    left = store.history(declared.payments)["payment_id"].is_in(operator.erased).sum()
    failures = [each for each in requests + operator.upkeep if each.outcome]
    unexplained = Counter((each.name, each.outcome) for each in failures if not near_a_fault(each, operator))
    report = audit(store, feature_sets=[declared.fraud])
    print(
        f"{len(events) + len(shop_writes):,} writes acknowledged, {lost} lost",
        report,
        store.verify(),
        sep="\n",
    )
    survivor = max(operator.memory_mb.values(), key=len)
    checks = {
        f"{lost} acknowledged writes are lost": lost or not events,
        f"{stale} reads missed an acknowledged write": stale,
        f"{left} erased rows are left": left,
        f"these failed with no fault near them: {unexplained.most_common(5)}": unexplained,
        "some upkeep never ended well": len({each.name for each in operator.upkeep if not each.outcome}) < 3,
        "the killed worker was not replaced": len(operator.memory_mb) != 3,
        "a worker's memory grew": survivor[-1] > MAX_GROWTH * max(survivor[: len(survivor) // 2]),
        "the audit is not clean": not report.checked or not report.clean or report.skipped,
    }
    return [problem for problem, has_failed in checks.items() if has_failed]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--store", choices=["file", "postgres", "postgres+valkey"], default="file")
    parser.add_argument("--rows", type=int, default=200_000, help="of each ingest")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres(durable=True)) if "postgres" in options.store else None
        valkey = stack.enter_context(Valkey(node_timeout_ms=3000)) if "valkey" in options.store else None
        location, online = postgres.url if postgres else str(folder / "colonnade.db"), valkey and valkey.url
        store = stack.enter_context(cn.FeatureStore(location, online=online))
        prepare(store, folder)
        variables = {"COLONNADE_STORE": location} | ({"COLONNADE_ONLINE": online} if online else {})
        flags = "--workers", "2", "--model", "fraud.cnm"
        with (
            serving(folder, *flags, definitions_file=declared.__file__, **variables) as server,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
            ThreadPoolExecutor(1) as thread,
        ):
            process.submit(now).result()
            operator = Operator(store, server, postgres, valkey, rows=options.rows)
            until_s = time.monotonic() + options.minutes * 60
            calling, keeping = (
                process.submit(call, server.port, until_s),
                thread.submit(operator.keep_up, until_s),
            )
            operator.disturb(options.minutes * 60)
            callers, _ = calling.result(), keeping.result()
            problems = ["the server did not stop cleanly"] * bool(server.stop())
        print(server.complaints()[-3000:], end="", file=sys.stderr)
        requests = [Span(*each) for own, *_ in callers for each in own]
        report_waits(requests, operator)
        problems += problems_in(store, requests, callers, operator)
    sys.exit("\n".join(f"FAILED: {problem}" for problem in problems) or None)


if __name__ == "__main__":
    main()
