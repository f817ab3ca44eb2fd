"""Lookups beside other processes that write as fast as they can, on the real clock."""

from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime

import polars as pl

from colonnade import FeatureStore
from colonnade.features import Receipt
from tests.promise.workers import PAIRED_KEY, prices, shop, start, stocks

LOOKUPS_A_RECEIPT = 10


def look_up_beside(writers, store, wanted):
    """Keep only a few lookups for each state of the store, so that the kept ones span many commits."""
    kept, seen = [], Counter()
    while len(kept) < wanted:
        assert all(writer.poll() is None for writer in writers)
        lookup = store.lookup(shop, {"id": len(kept) % (PAIRED_KEY + 1)})
        state = tuple(Receipt.parse(lookup.receipt).commits.values())
        seen[state] += 1
        if seen[state] <= LOOKUPS_A_RECEIPT:
            kept.append(lookup)
    return kept


def test_lookups_beside_busy_writers_replay_exactly_by_receipt(store_arguments, full):
    with FeatureStore(**store_arguments) as store:
        store.put(prices, {"id": 0, "event": datetime.now(UTC), "price": 0})
        store.put(stocks, {"id": 0, "event": datetime.now(UTC), "stock": 0})
        with ExitStack() as running:
            jobs = ["anything", "anything", "pairs"]
            writers = [
                running.enter_context(start(job, store_arguments, seed)) for seed, job in enumerate(jobs)
            ]
            for writer in writers:
                assert "ready" in writer.stdout.readline()
            lookups = look_up_beside(writers, store, 10_000 if full else 500)
        assert [writer.returncode for writer in writers] == [0, 0, 0]

        served = pl.DataFrame(
            [
                vars(lookup.row)
                | {f"{name}_status": answer.status for name, answer in lookup.answers.items()}
                | {"receipt": lookup.receipt}
                for lookup in lookups
            ],
            infer_schema_length=None,
        )
        for _ in ("as the writers left it", "compacted"):
            replayed = store.join(served.select("id", "receipt"), shop, receipts="receipt", status=True)
            assert replayed.select(served.columns).rows() == served.rows()
            store.verify()
            store.compact()

    assert served["price"].n_unique() > 10
    # An online copy has no snapshot across tables. Its receipts say what it saw of each.
    if not store_arguments["online"]:
        pairs = served.filter(id=PAIRED_KEY).drop_nulls()
        assert set(pairs["price"] - pairs["stock"]) in ({0}, {1}, {0, 1})
