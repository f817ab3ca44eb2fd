"""Retention, erase, verify, backup, and what `tables` says."""

import json
from datetime import timedelta
from pathlib import Path

import msgspec
import polars as pl
import pytest

from colonnade import FeatureStore, Table
from colonnade.errors import PersistenceError
from colonnade.features import HistoryDroppedError
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.storage.runs import as_block
from tests.features.tables import Borrower, borrower, borrowers, borrowers_with, hour, incomes, market

kept_ten_hours = borrowers_with(retention=timedelta(hours=10))


def write_hourly(store, clock, table, hours):
    """Ada's income is the hour at which it was written. Returns the commits."""
    commits = []
    for now in range(hours):
        commits.append(store.put(table, borrower("ada", now, now)).commit)
        clock.advance(hours=1)
    return commits


def test_retention_keeps_each_keys_winner_at_the_cutoff(store, clock):
    store.put(kept_ten_hours, borrower("bo", 7, 0))
    write_hourly(store, clock, kept_ten_hours, 15)
    report = store.compact()
    assert (report.dropped_changes, report.dropped_keys) == (4, 0)
    assert "retention dropped 4 changes" in str(report)
    assert store.history(kept_ten_hours, "ada")["income"].to_list() == list(range(4, 15))
    assert incomes(store, kept_ten_hours, ("ada", 5), ("ada", 14.5), ("bo", 5), ("cy", 5)) == [5, 14, 7, None]
    assert store.verify().changes == 12


def test_a_question_about_dropped_history_is_refused_and_never_answered_with_nulls(memory, clock):
    memory.put(kept_ten_hours, borrower("ada", 0, 0))
    (old_receipt,) = memory.read(kept_ten_hours, ["ada"]).receipts
    commits = write_hourly(memory, clock, kept_ten_hours, 15)
    memory.compact()
    racing_receipt = (
        f"{int(hour(6).timestamp() * 1e6)}/borrowers:{commits[2]}@{old_receipt.partition('@')[2]}"
    )
    for ask in (
        lambda: incomes(memory, kept_ten_hours, ("ada", 14), ("ada", 4.9)),
        lambda: incomes(memory, kept_ten_hours, ("ada", -100)),
        lambda: incomes(memory, kept_ten_hours, ("ada", 14), upto=commits[3]),
        lambda: memory.get(kept_ten_hours, "ada", as_of=hour(2)),
        lambda: memory.join([{"name": "ada", "r": old_receipt}], kept_ten_hours, receipts="r"),
        lambda: memory.join([{"name": "ada", "r": racing_receipt}], kept_ten_hours, receipts="r"),
        lambda: incomes(memory, borrowers_with(delay=timedelta(hours=3)), ("ada", 5), hindsight=True),
    ):
        with pytest.raises(HistoryDroppedError, match="retention"):
            ask()
    assert incomes(memory, kept_ten_hours, ("ada", 14), upto=commits[4]) == [4]


def test_retention_that_drops_nothing_refuses_nothing(memory, clock):
    memory.put(kept_ten_hours, borrower("ada", 1, -50))
    clock.advance(days=9)
    memory.compact()
    assert incomes(memory, kept_ten_hours, ("ada", -49)) == [1]


def test_compact_obeys_the_declaration_that_it_is_given(memory, clock):
    write_hourly(memory, clock, kept_ten_hours, 15)
    assert memory.compact(borrowers).dropped_changes == 0
    assert memory.compact(borrowers_with(retention=timedelta(hours=1))).dropped_changes == 13


def test_with_a_ttl_and_retention_dead_keys_go_altogether(store, clock):
    table = borrowers_with(ttl=timedelta(hours=5), retention=timedelta(hours=10))
    store.put_many(table, [borrower("stale", 1, -1), borrower("back", 1, -1), borrower("edge", 1, 0.05)])
    store.delete(table, "gone")
    clock.advance(hours=15)
    store.put(table, borrower("back", 2, -2))
    assert store.compact().dropped_keys == 2
    statuses = [answer.status for answer in store.read(table, ["stale", "gone", "back", "edge"]).answers]
    assert statuses == ["missing", "missing", "expired", "expired"]
    assert incomes(store, table, ("edge", 5)) == [1]
    assert (store.verify().keys, store.tables()[0].rows) == (2, 2)


def test_after_erase_a_marker_is_in_no_file_and_no_blob(on_file, tiny):
    on_file.ingest(
        borrowers, [borrower(f"n{n}", n, -1) for n in range(50)] + [borrower("MARKER", 1, -1)] * 40
    )
    for n in range(20):
        on_file.put(
            borrowers,
            borrower(*(("MARKER", n) if n % 3 else ("other", n)), 0, note="MARKER" if n % 3 else ""),
        )
    erased = on_file.erase(borrowers, "MARKER")
    assert str(erased) == f"borrowers: 53 changes erased in commit {erased.commit}"
    assert not any(b"MARKER" in path.read_bytes() for path in Path(on_file.location).parent.iterdir())
    assert "MARKER" not in on_file.history(borrowers).write_csv()
    assert on_file.get(borrowers, "MARKER") is None
    assert on_file.verify().to_json() == {"tables": 1, "keys": 51, "changes": 57, "aggregates": 0}


def test_a_table_whose_only_key_is_erased_is_empty_and_still_works(store):
    for _ in range(18):
        store.put(borrowers, borrower("ada", 10, 0))
        store.erase(borrowers, "ada")
    assert incomes(store, borrowers, ("ada", 0)) == [None]
    assert (store.tables()[0].rows, store.tables()[0].newest_event) == (0, None)
    store.compact()
    store.ingest(borrowers, [borrower("ada", 5, -1)])
    assert store.get(borrowers, "ada").income == 5
    assert store.verify().changes == 1


def test_tables_shows_rows_freshness_history_and_ttl(store, clock):
    table = borrowers_with(ttl=timedelta(days=90))
    store.ingest(
        table, [borrower("ada", 1, -2), borrower("ada", 2, -1), borrower("bo", 1, -1), borrower("cy", 1, -1)]
    )
    clock.advance(hours=1)
    store.delete(table, "bo", event_time=hour(0))
    store.delete(market, "CA")
    info, other = store.tables()
    assert (info.rows, info.changes, info.newest_event, info.last_write, other.rows) == (
        2,
        5,
        hour(-1),
        hour(1),
        0,
    )
    assert json.loads(json.dumps(info.to_json()))["last_write"] == "2024-01-01T01:00:00Z"
    assert str(info).splitlines()[1].split()[:6] == [
        "borrowers",
        "2",
        "0",
        "2023-12-31T23:00:00Z",
        "2024-01-01T01:00:00Z",
        "5",
    ]
    assert "kB" in str(info)
    assert "90 days" in str(info)


def test_a_backup_is_a_store(store, tmp_path, clock):
    store.put(borrowers, borrower("ada", 10, 0))
    store.backup(tmp_path / "backup.db")
    store.put(borrowers, borrower("ada", 20, 0))
    with FeatureStore(tmp_path / "backup.db", clock=clock) as copy:
        assert copy.get(borrowers, "ada").income == 10
        assert str(copy.verify()).startswith("The store is sound")


def set_row(stored, key, income):
    stored.engine.write(
        stored.family,
        [(key, stored.codec.pack(int(hour(0).timestamp() * 1e6), borrower(key, income, 0), version=1))],
    )


def miscount(stored):
    stored.save(msgspec.structs.replace(stored.state(), rows=9))


def rewrite_block(stored, change):
    changes, (run,) = History(stored).read(KeySelection()), stored.log().runs
    stored.engine.remove_blobs(stored.family, list(run.blocks))
    stored.engine.append(stored.family, *as_block(change(changes), run=run.footer.run, part=0, version=1))


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        (lambda stored: set_row(stored, "ada", 11), "key 'ada' differs from its history in income"),
        (lambda stored: set_row(stored, "cy", 1), "3 current keys"),
        (lambda stored: stored.engine.write(stored.family, [("bo", None)]), "'bo' is in its history"),
        (lambda stored: stored.engine.write(stored.family, [("bo", b"junk")]), "cannot be read"),
        (
            lambda stored: stored.engine.write(stored.catalog_family, [("head/borrowers", None)]),
            "lost its state",
        ),
        (
            lambda stored: stored.engine.write(
                stored.catalog_family, [("about/borrowers", b'{"format": 3}')]
            ),
            "upgrade",
        ),
        (lambda stored: rewrite_block(stored, pl.DataFrame.reverse), "out of order"),
        (miscount, "counts 9 rows"),
    ],
)
def test_verify_finds_current_rows_that_part_from_history(memory, damage, finding):
    memory.ingest(borrowers, [borrower("ada", 10, 0), borrower("bo", 20, 0)])
    damage(Catalog(memory.engine).stored("borrowers"))
    with pytest.raises(PersistenceError, match=finding):
        memory.verify()


def test_a_row_that_cannot_be_read_is_a_persistence_error(memory):
    memory.put(borrowers, borrower("ada", 10, 0))
    memory.engine.write(Catalog(memory.engine).stored("borrowers").family, [("ada", b"junk")])
    with pytest.raises(PersistenceError, match="damaged"):
        memory.get(borrowers, "ada")


def test_compacting_one_table_leaves_the_others_alone(memory, clock):
    other = Table("other", Borrower, key="name", event_time="updated_at")
    memory.put(other, borrower("ada", 1, 0))
    write_hourly(memory, clock, kept_ten_hours, 15)
    report = memory.compact(other)
    assert (report.tables, report.dropped_changes, memory.history(kept_ten_hours).height) == (1, 0, 15)
