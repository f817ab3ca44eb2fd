"""What `tables` says of a table: its live and expired rows, and whether it is stale."""

from datetime import timedelta

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from colonnade import FeatureStore, Table
from colonnade.features.storage.positions import record_sync
from colonnade.testing import FakeClock
from tests.features.tables import Borrower, borrower, borrowers_with, hour

expiring = borrowers_with(ttl=timedelta(hours=3))
steps = st.tuples(
    st.sampled_from(["put", "ingest", "delete", "erase", "wait"]), st.sampled_from("abcd"), st.integers(-2, 4)
)


@given(st.lists(steps, max_size=10))
def test_the_counts_are_those_of_reading_every_key(steps):
    clock = FakeClock()
    with FeatureStore(clock=clock) as store:
        store.put_many(expiring, [borrower("a", 0, -3), borrower("b", 0, -1)])
        for call, name, hours in steps:
            row = {"name": name, "income": 0, "updated_at": clock.hours_ago(abs(hours))}
            if call == "wait":
                clock.advance(hours=hours)
            elif call in ("put", "ingest"):
                getattr(store, call)(expiring, row if call == "put" else [row])
            else:
                getattr(store, call)(expiring, name)
            statuses = [answer.status for answer in store.read(expiring, list("abcd")).answers]
            (info,) = store.tables()
            assert (info.live, info.expired) == (statuses.count("found"), statuses.count("expired"))


def test_a_large_table_is_read_again_only_when_its_count_may_be_far_out(memory, clock, blobs_read):
    seconds = pl.int_range(20_000, eager=True)
    times = (seconds * -(10**6) + int(clock() * 10**6)).cast(pl.Datetime("us", "UTC"))
    memory.ingest(expiring, pl.DataFrame({"name": seconds.cast(str), "updated_at": times, "income": 0}))
    assert memory.tables()[0].live == 3 * 3600
    read, recounts = blobs_read(memory), 0
    for step in range(1, 61):
        clock.advance(seconds=5)
        memory.put(expiring, {"name": str(20_000 - step), "income": 1, "updated_at": clock.now()})
        read.clear()
        assert abs(memory.tables()[0].live - (3 * 3600 - 4 * step)) <= 200
        recounts += bool(read)
    assert 1 <= recounts <= 3


def test_only_a_new_current_row_is_freshness(store, clock):
    table = borrowers_with(ttl="1h", max_lag="2h")
    store.put(table, borrower("ada", 1, 0))
    clock.advance(hours=2)
    assert not store.tables()[0].stale
    clock.advance(hours=1)
    store.delete(table, "bo")
    for write in (store.ingest, store.put_many):
        write(table, [borrower("ada", 1, 0), borrower("ada", len(write.__name__), -1)])
    (info,) = store.tables()
    assert (info.live, info.expired, info.newest_event, info.last_fed) == (0, 1, hour(0), hour(0))
    assert "is stale: it was last fed at 2024-01-01T00:00:00Z, and its max_lag is 2 hours" in str(info)
    store.put(table, borrower("ada", 1, 3))
    assert not store.tables()[0].stale


def test_with_no_event_time_a_load_that_confirms_the_rows_is_freshness(memory, clock):
    table = Table("people", Borrower, key="name", max_lag="2h")
    memory.ingest(table, [borrower("ada", 1, 0)], snapshot=True)
    clock.advance(hours=3)
    assert memory.ingest(table, [], snapshot=True, max_deleted=1).deleted == 1
    assert memory.tables()[0].stale
    memory.ingest(table, [], snapshot=True)
    assert memory.tables()[0].stale
    memory.put(table, borrower("ada", 1, 0))
    clock.advance(hours=3)
    assert memory.ingest(table, [borrower("ada", 1, 0)], snapshot=True).commit is None
    assert not memory.tables()[0].stale


def test_a_failed_sync_shows_beside_the_last_success_and_takes_no_commit(store):
    commit = store.put(expiring, borrower("ada", 1, 0)).commit
    record_sync(store.engine, "borrowers", at_us=0, error=None)
    record_sync(store.engine, "borrowers", at_us=60 * 10**6, error="no such table")
    (info,) = store.tables()
    assert "borrowers failed to sync at 1970-01-01T00:01:00Z: no such table" in str(info)
    assert "borrowers last synced at 1970-01-01T00:00:00Z" in str(info)
    assert info.to_json()["sync"]["last_success"] == "1970-01-01T00:00:00Z"
    assert store.engine.last_commit().number == commit
