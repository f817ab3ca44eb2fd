"""Mixed load on a real server, beside ingests and with one worker killed halfway.

    python -m tests.server.soak [--seconds 300] [--rate 100]

It fails unless every acknowledged write is in the store, the workers' memory is flat and the audit is clean.
"""

import argparse
import itertools
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import polars as pl

from colonnade import FeatureStore, fit
from colonnade.server import audit
from tests.server.definitions import borrowers, risk
from tests.server.process import serving
from tests.server.records import borrower, fill, loan

CALLERS = 4
KEYS = 5_000
INGEST_EVERY_S = 10
MAX_GROWTH = 1.1


class Soak:
    def __init__(self, server, store, *, seconds, rate):
        self.server, self.store, self.seconds, self.rate = server, store, seconds, rate
        self.done = threading.Event()
        self.serials = itertools.count()
        self.acknowledged = []
        self.ingests = 0
        self.memory_mb = {}

    def request(self, draw):
        """A request, and the note that marks it if it is a write."""
        key, note = draw.randrange(KEYS), f"write {next(self.serials)}"
        keys, ask = draw.sample(range(KEYS), 20), loan(borrower_id=key, amount=draw.randrange(1, 30_000))
        feast = {"features": ["borrowers:income"], "entities": {"borrower_id": keys[:3]}}
        choices = [
            (35, "GET", f"/tables/borrowers/rows?borrower_id={key}", None, None),
            (5, "POST", "/tables/borrowers/read", keys, None),
            (15, "POST", "/feature-sets/risk/lookup", ask, None),
            (15, "POST", "/models/default/score", ask, None),
            (10, "POST", "/get-online-features", feast, None),
            (17, "POST", "/tables/borrowers/rows", borrower(key, datetime.now(UTC), note=note), note),
            (2, "DELETE", f"/tables/borrowers/rows?borrower_id={key}", None, None),
            (1, "GET", "/metrics", None, None),
        ]
        return draw.choices(choices, [weight for weight, *_ in choices])[0][1:]

    def call(self, seed):
        draw, outcomes = random.Random(seed), Counter()
        # With no connection kept, the requests spread over the workers, the replacement included.
        with self.server.client(headers={"connection": "close"}) as client:
            while not self.done.wait(CALLERS / self.rate):
                method, path, body, note = self.request(draw)
                try:
                    status = client.request(method, path, json=body).status_code
                except httpx2.TransportError:
                    status = "cut off"
                outcomes[status] += 1
                if note and status == 200:
                    self.acknowledged.append(note)
        return outcomes

    def ingest(self):
        while not self.done.wait(INGEST_EVERY_S):
            self.ingests += 1
            rows = pl.DataFrame({"borrower_id": range(KEYS), "income": float(self.ingests)})
            self.store.ingest(borrowers, rows.with_columns(updated_at=pl.lit(datetime.now(UTC))))

    def watch(self):
        for tick in range(20):
            time.sleep(self.seconds / 20)
            workers = self.server.workers()
            for worker in workers:
                self.memory_mb.setdefault(worker.pid, []).append(worker.memory_info().rss >> 20)
            if tick == 9:
                workers[0].kill()

    def run(self):
        with ThreadPoolExecutor(CALLERS + 1) as pool:
            callers, ingesting = (
                [pool.submit(self.call, seed) for seed in range(CALLERS)],
                pool.submit(self.ingest),
            )
            try:
                self.watch()
            finally:
                self.done.set()
            ingesting.result()
            return sum((each.result() for each in callers), Counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rate", type=float, default=100, help="the most requests a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, FeatureStore(Path(folder) / "colonnade.db") as store:
        fill(store, datetime.now(UTC))
        rows = [store.lookup(risk, loan(amount=n)).row.model_dump() | {"y": n % 2} for n in range(1, 200)]
        fit(rows, contract=risk.contract, target="y").save(Path(folder) / "default.cnm")
        with serving(folder, "--workers", "2", "--model", "default.cnm") as server:
            soak = Soak(server, store, **vars(options))
            outcomes = soak.run()
            exit_code = server.stop()
        lost = set(soak.acknowledged) - set(store.history(borrowers)["note"])
        report = audit(store, feature_sets=[risk])
        print(f"Requests by outcome: {dict(outcomes)}, beside {soak.ingests} ingests of {KEYS:,} rows")
        print(f"{len(soak.acknowledged):,} writes acknowledged, {len(lost)} lost")
        for pid, series in soak.memory_mb.items():
            print(f"Worker {pid}, MB:", *series)
        print(report, store.verify(), sep="\n")
    survivor = max(soak.memory_mb.values(), key=len)
    assert exit_code == 0
    assert outcomes.keys() <= {200, "cut off"}
    assert soak.acknowledged and not lost
    assert len(soak.memory_mb) == 3, "the killed worker was not replaced"
    assert survivor[-1] <= MAX_GROWTH * survivor[len(survivor) // 3], "memory grew"
    assert report.checked and report.clean and not report.skipped


if __name__ == "__main__":
    main()
