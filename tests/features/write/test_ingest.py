import pickle
import sqlite3
import threading
from contextlib import closing

import polars as pl
import pytest

from colonnade import ContractError, FeatureStore
from colonnade.errors import UsageError
from tests.features.tables import borrower, borrowers, hour, incomes, market


def test_a_batch_with_one_bad_cell_writes_nothing(store):
    store.put(borrowers, borrower("ada", 10, 0))
    with pytest.raises(ContractError, match="forty-five"):
        store.ingest(borrowers, [borrower("bo", 1, 0), borrower("cy", "forty-five", 0)])
    assert store.get(borrowers, "bo") is None
    assert store.history(borrowers).height == 1


def test_a_refused_first_ingest_creates_no_file(tmp_path):
    with FeatureStore(tmp_path / "new.db") as store, pytest.raises(ContractError):
        store.ingest(borrowers, [borrower("ada", -1, 0)])
    assert list(tmp_path.iterdir()) == []


def test_bad_rows_future_times_and_long_keys_can_be_set_aside(memory, tmp_path):
    rows = [borrower("ada", 1, 0), borrower("bo", -1, 0), borrower("cy", 1, 1), borrower("é" * 451, 1, 0)]
    with pytest.raises(ContractError) as refusal:
        memory.ingest(borrowers, rows)
    assert refusal.value.errors["type"].to_list() == ["greater_than_equal", "time_in_future", "key_too_long"]
    report = memory.ingest(borrowers, rows, rejects=tmp_path / "bad.csv")
    assert (report.rows, report.written, report.rejected) == (4, 1, 3)
    assert pl.read_csv(tmp_path / "bad.csv").height == 3


def test_the_report_counts_late_duplicated_and_rewritten_rows(store):
    store.ingest(borrowers, [borrower("same", 1, -2), borrower("fixed", 1, -2)])
    store.put(borrowers, borrower("ahead", 1, -1))
    batch = [
        borrower("same", 1, -2),
        borrower("fixed", 2, -2),
        borrower("ahead", 1, -3),
        borrower("twice", 1, -2),
        borrower("twice", 2, -2),
    ]
    report = pickle.loads(pickle.dumps(store.ingest(borrowers, batch)))
    counts = {"rows": 5, "written": 4, "rejected": 0, "late": 1, "duplicated": 1, "rewritten": 1}
    counts |= {"unchanged": 1, "deleted": 0}
    assert report.to_json() == {"table": "borrowers", "commit": report.commit, **counts}
    assert str(report) == (
        f"borrowers: 4 rows written in commit {report.commit} (1 duplicated), 0 rejected\n"
        "1 row added to history, behind the key's current row\n"
        "1 stored row rewritten with other values\n"
        "1 row stored already, and not written again"
    )


def test_an_empty_batch_does_not_end_the_reconstructed_period(memory, clock):
    assert memory.ingest(borrowers, []).commit is None
    clock.advance(hours=5)
    memory.ingest(borrowers, [borrower("ada", 10, 1)])
    assert incomes(memory, borrowers, ("ada", 2)) == [10]


def test_a_file_is_read_by_the_contract(memory, tmp_path):
    (tmp_path / "in.csv").write_text("Name;Updated At;Income;branch\n007;2023-12-31T23:00:00Z;45000;x\n")
    with pytest.raises(ContractError, match="branch"):
        memory.ingest(borrowers, tmp_path / "in.csv")
    memory.ingest(borrowers, tmp_path / "in.csv", ignore_extra=True)
    assert memory.get(borrowers, "007").model_dump() == borrower("007", 45000, -1, note=None)


def blobs_in(store):
    """The deltas and blocks of history that this thread sees, those of its open transaction included."""
    family = store.engine.families()["table:borrowers"]
    return sum(entry.size_bytes > 0 for entry in store.engine.entries(family))


def test_the_commit_time_is_taken_after_the_rows_are_written(on_file, clock):
    def an_hour_for_each_blob():
        return clock() + 3600 * (blobs_in(slow) - 1)

    on_file.put(borrowers, borrower("ada", 10, 0))
    with FeatureStore(on_file.location, clock=an_hour_for_each_blob) as slow:
        slow.ingest(borrowers, [borrower("ada", 20, 0)])
        assert slow.history(borrowers)["_committed_at"][-1] == hour(1)


def test_readers_do_not_wait_for_an_ingest_or_see_half_of_it(on_file, clock):
    on_file.put(borrowers, borrower("ada", 10, 0))
    seen, writer = [], threading.current_thread()

    def read():
        seen.extend([store.get(borrowers, "ada").income, *incomes(store, borrowers, ("ada", 0))])

    def read_once_the_rows_are_written():
        if threading.current_thread() is writer and not seen and blobs_in(store) > 1:
            reader = threading.Thread(target=read, daemon=True)
            reader.start()
            reader.join(timeout=60)
        return clock()

    with FeatureStore(on_file.location, clock=read_once_the_rows_are_written) as store:
        store.ingest(borrowers, [borrower("ada", 20, 0)])
    assert seen == [10, 10]


@pytest.mark.parametrize("as_given", [list, pl.DataFrame])
def test_a_renamed_column_cannot_blank_stored_values(memory, as_given):
    memory.ingest(borrowers, [borrower("ada", 1, -1, note="kept")])
    with pytest.raises(ContractError, match=r"(?s)note.*unused: remark"):
        memory.ingest(borrowers, as_given([borrower("ada", 1, -1, remark="kept")]), ignore_extra=True)
    assert memory.history(borrowers)["note"].to_list() == ["kept"]
    memory.ingest(borrowers, as_given([borrower("ada", 1, 0, note=None, remark="x")]), ignore_extra=True)
    assert memory.get(borrowers, "ada").note is None


def test_a_field_that_has_only_ever_held_its_default_may_stay_absent_beside_unused_columns(memory):
    row = {"state": "CA", "month_end": "2023-11-30", "rate": 5, "source": "survey"}
    for _ in range(2):
        assert memory.ingest(market, [row], ignore_extra=True).rows == 1
    memory.ingest(market, [row | {"loans": 3}], ignore_extra=True)
    with pytest.raises(ContractError, match="loans"):
        memory.ingest(market, [row], ignore_extra=True)


def test_a_stream_that_was_read_already_does_not_pass_as_a_load(memory):
    frame = pl.DataFrame([borrower("ada", 1, -1)])
    with closing(sqlite3.connect(":memory:")) as database:
        cursor = database.execute("select 'ada' as name, '2023-01-01T00:00Z' as updated_at, 1 as income")
        for stream in (iter([frame]), iter(frame.to_dicts()), frame.to_arrow().to_reader(), cursor):
            assert memory.ingest(borrowers, stream).rows == 1
            with pytest.raises(UsageError, match="read already"):
                memory.ingest(borrowers, stream)
    assert memory.ingest(borrowers, iter([frame.clear()])).commit is None
