"""Lookups beside other processes that write as fast as they can, on the real clock."""

from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from random import Random

import polars as pl

from colonnade import FeatureStore
from colonnade.features import Receipt
from tests.promise.reference import Reference
from tests.promise.window_reference import Event, aggregate, bits
from tests.promise.workers import PAIRED_KEY, TAKINGS, prices, sale, sales, shop, start, stocks, till

LOOKUPS_A_RECEIPT = 10


def look_up_beside(writers, store, feature_set, wanted):
    """Keep only a few lookups for each state of the store, so that the kept ones span many commits."""
    kept, seen = [], Counter()
    while len(kept) < wanted:
        assert all(writer.poll() is None for writer in writers)
        own_time = {"end": datetime.now(UTC)} if feature_set is till else {}
        lookup = store.lookup(feature_set, {"id": len(kept) % (PAIRED_KEY + 1)} | own_time)
        state = tuple(Receipt.parse(lookup.receipt).commits.values())
        seen[state] += 1
        if seen[state] <= LOOKUPS_A_RECEIPT:
            kept.append(lookup)
    return kept


def frame_of(lookups):
    return pl.DataFrame(
        [
            vars(lookup.row)
            | {f"{name}_status": answer.status for name, answer in lookup.answers.items()}
            | {"receipt": lookup.receipt}
            for lookup in lookups
        ],
        infer_schema_length=None,
    )


def check_takings(lookups, history):
    """Each equals the reference, on the changes up to the commit that its receipt names."""
    reference, changes = Reference(), history.to_dicts()[::-1]
    winners = {}
    for lookup in lookups:
        while changes and changes[-1]["_commit"] <= Receipt.parse(lookup.receipt).commits["sales"]:
            change = changes.pop()
            reference.commit(
                [(change["sale"], change["event"], None if change["_deleted"] else change)], None
            )
            winners[change["sale"]] = reference.online(change["sale"], None).values
        rows = [row for row in winners.values() if row and row["id"] == lookup.row.id]
        expected = aggregate(TAKINGS, [Event(row["event"], row["sale"], row) for row in rows], lookup.row.end)
        assert bits(vars(lookup.row), TAKINGS) == bits(expected, TAKINGS)


def test_lookups_beside_busy_writers_replay_exactly_by_receipt(store_arguments, full):
    """`shop` has two tables. `till` has hops, and an aggregate that its first lookup builds."""
    with FeatureStore(**store_arguments) as store:
        store.put(prices, {"id": 0, "event": datetime.now(UTC), "price": 0})
        store.put(stocks, {"id": 0, "event": datetime.now(UTC), "stock": 0})
        store.put(sales, sale(Random(0)))
        with ExitStack() as running:
            jobs = ["anything", "anything", "pairs"]
            writers = [
                running.enter_context(start(job, store_arguments, seed)) for seed, job in enumerate(jobs)
            ]
            for writer in writers:
                assert "ready" in writer.stdout.readline()
            plain = look_up_beside(writers, store, shop, 10_000 if full else 500)
            computed = look_up_beside(writers, store, till, 10_000 if full else 500)
        assert [writer.returncode for writer in writers] == [0, 0, 0]

        check_takings(computed, store.history(sales))
        served = [(shop, frame_of(plain), ["id"]), (till, frame_of(computed), ["id", "end"])]
        for _ in ("as the writers left it", "compacted"):
            for feature_set, frame, request in served:
                labels = frame.select(*request, "receipt")
                replayed = store.join(labels, feature_set, receipts="receipt", status=True)
                assert [bits(row, frame.columns) for row in replayed.to_dicts()] == [
                    bits(row, frame.columns) for row in frame.to_dicts()
                ]
            store.verify()
            store.compact()

    assert frame_of(plain)["price"].n_unique() > 10
    assert frame_of(computed)["spread"].n_unique() > 10
    # An online copy has no snapshot across tables. Its receipts say what it saw of each.
    if not store_arguments["online"]:
        pairs = frame_of(plain).filter(id=PAIRED_KEY).drop_nulls()
        assert set(pairs["price"] - pairs["stock"]) in ({0}, {1}, {0, 1})
