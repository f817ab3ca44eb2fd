"""However history is cut, spilled, folded or merged, answers are the same, and reads open little of it."""

import random
from contextlib import contextmanager
from datetime import datetime
from unittest.mock import Mock

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from colonnade import Contract, FeatureStore, Table
from colonnade.features.online.delivery import keys_changed_since
from colonnade.features.storage.catalog import Catalog
from colonnade.testing import FakeClock
from tests.features.tables import borrower, borrowers, hour, incomes


class Reading(Contract):
    sensor: int
    at: datetime
    value: int


class NamedReading(Reading):
    sensor: str


def play(table, seed, given_as):
    """A seeded feed of batches, puts and deletes with ties and a hot key, and all that can be read of it."""
    chance, clock, serial = random.Random(seed), FakeClock(), iter(range(10**6))
    spell = str if table.contract is NamedReading else int

    def key():
        return spell(chance.choice([7, chance.randrange(-20, 120)]))

    def rows(count, now):
        return [
            {"sensor": key(), "at": hour(now - chance.randrange(9)), "value": next(serial)}
            for _ in range(count)
        ]

    with FeatureStore(clock=clock) as store:
        reports = []
        for now in range(9):
            reports.append(
                store.ingest(table, given_as(pl.DataFrame(rows(chance.choice([3, 60, 200]), now))))
            )
            for record in rows(chance.randrange(20), now):
                store.put(table, record)
            store.delete(table, key(), event_time=hour(now - 1))
            clock.advance(hours=1)
        asked = pl.DataFrame([{"sensor": key(), "when": hour(chance.randrange(-9, 10))} for _ in range(400)])
        joins = [store.join(asked, table, at="when", status=True, hindsight=flag) for flag in (False, True)]
        joins.append(store.join(asked.head(12), table, at="when", status=True))
        return [*joins, store.history(table)], [
            reports,
            store.verify(),
            store.get_many(table, asked["sensor"]),
        ]


@pytest.mark.parametrize("contract", [Reading, NamedReading])
def test_small_budgets_change_no_answer(request, contract):
    table = Table("readings", contract, key="sensor", event_time="at")
    frames, values = play(table, seed=1, given_as=pl.DataFrame.lazy)
    request.getfixturevalue("tiny")
    cut_frames, cut_values = play(table, seed=1, given_as=lambda frame: frame.iter_slices(50))
    assert cut_values == values
    for cut, whole in zip(cut_frames, frames, strict=True):
        assert_frame_equal(cut, whole)


def test_small_writes_are_folded_and_their_blobs_stay_few(memory, monkeypatch):
    monkeypatch.setattr("colonnade.features.write.changes.MAX_DELTAS", 8)
    for n in range(400):
        memory.put(borrowers, borrower(f"n{n % 50}", n, 0))
    log = Catalog(memory.engine).stored("borrowers").log()
    assert len(log.deltas) <= 8
    assert len(log.runs) <= 9
    assert memory.history(borrowers)["income"].to_list() == list(range(400))


def test_large_deltas_are_folded_sooner(memory):
    for income in range(3):
        memory.put(borrowers, borrower("ada", income, 0, note="x" * 4 * 2**20))
    assert len(Catalog(memory.engine).stored("borrowers").log().deltas) == 1


def test_a_small_write_never_rewrites_a_large_run(memory, tiny, blobs_read):
    memory.ingest(borrowers, [borrower(f"n{n}", n, -1) for n in range(500)])
    (large,) = Catalog(memory.engine).stored("borrowers").log().runs
    read = blobs_read(memory)
    for n in range(60):
        memory.put(borrowers, borrower(f"n{n}", n, 0))
    memory.ingest(borrowers, [borrower("n1", 1, 0)])
    assert read
    assert not large.blocks.keys() & read


def test_questions_about_a_few_keys_read_a_few_blocks(memory, tiny, blobs_read):
    memory.ingest(borrowers, [borrower(f"n{n:04}", n, -1) for n in range(1600)])
    read = blobs_read(memory)
    assert memory.explain(borrowers, "n0800").row.income == 800
    assert memory.history(borrowers, "n0001").height == 1
    assert incomes(memory, borrowers, ("n0003", 0), ("n1599", 0), ("zed", 0)) == [3, 1599, None]
    assert len(read) == 4


def test_the_log_is_listed_again_only_when_it_has_changed(memory, tiny, monkeypatch):
    memory.ingest(borrowers, [borrower(f"n{n:04}", n, -1) for n in range(1600)])
    listed = Mock(wraps=memory.engine.entries)
    monkeypatch.setattr(memory.engine, "entries", listed)
    assert incomes(memory, borrowers, ("n0003", 0), ("n1599", 0)) == [3, 1599]
    assert memory.explain(borrowers, "n0800").row.income == 800
    assert listed.call_count == 1
    memory.put(borrowers, borrower("n0003", 7, 0))
    assert incomes(memory, borrowers, ("n0003", 0)) == [7]
    memory.compact()
    assert incomes(memory, borrowers, ("n0003", 0)) == [7]


def test_a_join_is_unharmed_by_a_fold_after_any_of_its_snapshots(on_file, monkeypatch):
    on_file.put(borrowers, borrower("ada", 10, 0))
    snapshot = on_file.engine.snapshot

    @contextmanager
    def snapshot_then_fold():
        with snapshot():
            yield
        with FeatureStore(on_file.location, clock=on_file.clock) as other:
            other.put(borrowers, borrower("bo", 1, 0))
            other.compact()

    monkeypatch.setattr(on_file.engine, "snapshot", snapshot_then_fold)
    assert incomes(on_file, borrowers, ("ada", 0), ("bo", 0)) == [10, None]


def test_the_keys_changed_since_a_commit_are_found_in_runs_and_in_deltas(memory):
    first = memory.ingest(borrowers, [borrower("ada", 1, 0)]).commit
    memory.ingest(borrowers, [borrower("bo", 1, 0)])
    memory.compact()
    memory.put(borrowers, borrower("cy", 1, 0))
    stored = Catalog(memory.engine).stored("borrowers")
    assert list(keys_changed_since(stored, first)) == [["bo"], ["cy"]]
    assert list(keys_changed_since(stored, stored.state().commit)) == []
