"""The one rule, and what "available" means, by example."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from colonnade import Contract, Table
from colonnade.errors import UsageError
from tests.features.tables import Market, borrower, borrowers, borrowers_with, hour, incomes, labels, market


def test_a_row_past_its_ttl_is_none_online_and_null_in_a_join(store):
    table = borrowers_with(ttl=timedelta(hours=24))
    store.put(table, borrower("ada", 10, -48))
    assert store.get(table, "ada") is None
    assert incomes(store, table, ("ada", 0), ("ada", -24), ("ada", -24.001)) == [None, None, 10]


def test_a_row_expires_at_the_very_microsecond_online_too(store, clock):
    table = borrowers_with(ttl=timedelta(hours=1))
    store.put(table, borrower("ada", 10, 0))
    clock.advance(timedelta(hours=1, microseconds=-1))
    assert store.get(table, "ada").income == 10
    clock.advance(timedelta(microseconds=1))
    assert store.get(table, "ada") is None


@pytest.mark.parametrize("write", ["ingest", "put_many"])
def test_in_a_batch_the_greatest_event_wins_and_then_the_later_row(store, write):
    rows = [borrower("ada", 30, -1), borrower("ada", 10, -3), borrower("bo", 1, -1), borrower("bo", 2, -1)]
    getattr(store, write)(borrowers, rows)
    assert [row.income for row in store.get_many(borrowers, ["ada", "bo"])] == [30, 2]
    assert incomes(store, borrowers, ("ada", 0), ("bo", 0), ("ada", -2), ("bo", -0.5)) == [30, 2, 10, 2]


def test_a_late_row_reaches_the_past_only_with_hindsight(store, clock):
    store.put(borrowers, borrower("ada", 10, 0))
    clock.advance(hours=5)
    store.put(borrowers, borrower("ada", 20, 1))
    assert incomes(store, borrowers, ("ada", 3), ("ada", 5)) == [10, 20]
    assert incomes(store, borrowers, ("ada", 3), hindsight=True) == [20]
    assert store.get(borrowers, "ada", as_of=hour(3)).income == 10


def test_an_event_written_twice_has_its_second_value_from_its_second_arrival(store, clock):
    store.put(borrowers, borrower("ada", 10, 0))
    clock.advance(hours=2)
    store.put(borrowers, borrower("ada", 20, 0))
    assert incomes(store, borrowers, ("ada", 1), ("ada", 2)) == [10, 20]


def test_an_update_today_leaves_the_label_of_2012_alone(store):
    store.ingest(borrowers, [{"name": "ada", "income": 11, "updated_at": "2011-06-01T00:00:00Z"}])
    store.update(borrowers, "ada", {"income": 99})
    assert store.get(borrowers, "ada", as_of=date(2012, 1, 1)).income == 11
    assert store.get(borrowers, "ada").income == 99


def test_a_redelivered_row_does_not_undo_a_delete(store, clock):
    store.put(borrowers, borrower("ada", 10, 0))
    clock.advance(hours=2)
    store.delete(borrowers, "ada")
    clock.advance(hours=1)
    assert store.put(borrowers, borrower("ada", 10, 0)).unchanged == 1
    assert store.ingest(borrowers, [borrower("ada", 10, 2)]).late == 1
    assert store.get(borrowers, "ada") is None
    assert incomes(store, borrowers, ("ada", 1), ("ada", 2), ("ada", 3)) == [10, None, None]


def test_a_delete_older_than_its_row_is_ignored(store):
    store.put(borrowers, borrower("ada", 10, 0))
    assert store.delete(borrowers, "ada", event_time=hour(-1)).late == 1
    assert store.get(borrowers, "ada").income == 10


def test_a_delete_of_an_unknown_key_stops_its_row_arriving_late_even_after_compaction(store):
    store.delete(borrowers, "ada")
    store.compact()
    store.put(borrowers, borrower("ada", 10, -1))
    assert store.get(borrowers, "ada") is None


def test_nothing_falls_back_to_an_older_row(store):
    store.put(borrowers, borrower("ada", 10, -3))
    store.delete(borrowers, "ada", event_time=hour(-2))
    joined = store.join(labels(("ada", -4), ("ada", -2.5), ("ada", -1)), borrowers, at="at", status=True)
    assert joined["borrowers_status"].to_list() == ["missing", "found", "deleted"]


def test_a_corrected_file_corrects_only_the_reconstructed_past(store, clock):
    store.ingest(borrowers, [borrower("ada", 10, -5)])
    clock.advance(hours=2)
    assert store.ingest(borrowers, [borrower("ada", 11, -5)]).rewritten == 1
    assert incomes(store, borrowers, ("ada", -1), ("ada", 1), ("ada", 2)) == [11, 10, 11]


def test_delay_holds_a_row_back_only_before_the_first_commit(memory):
    table = borrowers_with(delay=timedelta(hours=2))
    memory.ingest(table, [borrower("ada", 10, -5), borrower("ada", 20, -1)])
    assert incomes(memory, table, ("ada", -3.001), ("ada", -3), ("ada", -0.1), ("ada", 0)) == [
        None,
        10,
        10,
        20,
    ]


@pytest.mark.parametrize(("delay_hours", "first_known"), [(0, "2023-12-01T00:00Z"), (6, "2023-12-01T06:00Z")])
def test_a_date_is_known_only_once_its_day_has_ended(memory, delay_hours, first_known):
    table = Table("market", Market, key="state", event_time="month_end", delay=timedelta(hours=delay_hours))
    memory.put(table, {"state": "CA", "month_end": "2023-11-30", "rate": 5})
    known = datetime.fromisoformat(first_known)
    assert memory.get(table, "CA", as_of=known - timedelta(microseconds=1)) is None
    assert memory.get(table, "CA", as_of=known).rate == 0.05


def test_dates_before_1970_end_their_day_too(memory):
    memory.put(market, {"state": "CA", "month_end": "1969-12-30", "rate": 5})
    assert memory.get(market, "CA", as_of=datetime(1969, 12, 30, 23, tzinfo=UTC)) is None
    assert memory.get(market, "CA", as_of=date(1969, 12, 31)) is not None


class Filing(Contract):
    name: str
    updated_at: datetime
    filed_at: datetime | None
    income: int


def test_available_at_decides_but_never_before_the_event(memory):
    table = Table(
        "filings",
        Filing,
        key="name",
        event_time="updated_at",
        available_at="filed_at",
        delay=timedelta(hours=1),
    )
    memory.ingest(
        table,
        [
            borrower("slow", 1, -20, filed_at=hour(-5)),
            borrower("slow", 2, -19, filed_at=hour(-10)),
            borrower("slow", 3, -18, filed_at=hour(-3)),
            borrower("early", 4, -10, filed_at=hour(-15)),
            borrower("unsaid", 5, -10, filed_at=None),
        ],
    )
    assert incomes(memory, table, *(("slow", at) for at in (-11, -10, -4, -3))) == [None, 2, 2, 3]
    assert incomes(memory, table, ("early", -11), ("early", -10)) == [None, 4]
    assert incomes(memory, table, ("unsaid", -10), ("unsaid", -9)) == [None, 5]


def test_upto_rebuilds_an_old_training_set(store):
    first = store.ingest(borrowers, [borrower("ada", 10, -5)]).commit
    store.ingest(borrowers, [borrower("ada", 11, -5)])
    assert incomes(store, borrowers, ("ada", -1), ("ada", 0), upto=first) == [10, 10]


@pytest.mark.parametrize(
    ("upto", "problem"), [(1, "began at commit 2"), (3, "last commit is 2"), ("2", "commit number")]
)
def test_upto_must_be_a_commit_at_which_the_table_existed(memory, upto, problem):
    memory.delete(market, "CA")
    memory.put(borrowers, borrower("ada", 10, 0))
    with pytest.raises(UsageError, match=problem):
        incomes(memory, borrowers, ("ada", 0), upto=upto)


def test_receipts_tell_apart_two_reads_at_one_time(store):
    receipts = []
    for income in (10, 20):
        store.put(borrowers, borrower("ada", income, 0))
        receipts += store.read(borrowers, ["ada"]).receipts
    replayed = store.join(pl.DataFrame({"name": "ada", "receipt": receipts}), borrowers, receipts="receipt")
    assert replayed["income"].to_list() == [10, 20]


def test_when_the_clock_slips_back_commits_do_not_and_receipts_stay_exact(store, clock):
    store.put(borrowers, borrower("ada", 10, 0))
    clock.advance(minutes=-3)
    store.update(borrowers, "ada", {"income": 20})
    (receipt,) = store.read(borrowers, ["ada"]).receipts
    assert store.history(borrowers)["_committed_at"].to_list() == [hour(0), hour(0)]
    assert store.get(borrowers, "ada").income == store.explain(borrowers, "ada").row.income == 20
    assert store.join([{"name": "ada", "r": receipt}], borrowers, receipts="r")["income"].item() == 20


def test_an_update_of_a_dated_row_does_not_reach_back_to_this_morning(memory, clock):
    class Daily(Filing):
        updated_at: date

    table = Table("daily", Daily, key="name", event_time="updated_at", available_at="filed_at")
    clock.advance(hours=10)
    memory.put(table, {"name": "ada", "updated_at": "2023-12-01", "filed_at": hour(-9), "income": 1})
    memory.update(table, "ada", {"income": 2})
    assert incomes(memory, table, ("ada", 9), ("ada", 10)) == [1, 2]


def test_a_row_that_is_never_to_be_available_can_still_be_explained(memory):
    class Embargoed(Filing):
        filed_at: date

    table = Table("embargoed", Embargoed, key="name", event_time="updated_at", available_at="filed_at")
    memory.put(table, borrower("ada", 1, -5, filed_at=date.max))
    assert "not available until 9999-12-31" in str(memory.explain(table, "ada", as_of=hour(-1)))
