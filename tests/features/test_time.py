"""Ties, days, added fields, receipts, gaps and wrong clocks, each at every door."""

import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime, timedelta
from typing import Annotated

import polars as pl
import pytest
from starlette.testclient import TestClient

from colonnade import Contract, ContractError, FeatureSet, FeatureStore, Format, Table
from colonnade.errors import UsageError
from colonnade.features import AmbiguousPastError, FutureTimeError, HistoryDroppedError
from colonnade.server import audit, create_app
from colonnade.testing import FakeClock
from tests.features.tables import Borrower, borrower, borrowers, borrowers_with, hour, incomes, labels, market

NEW_YORK, TOKYO = "America/New_York", "Asia/Tokyo"


def daily(zone, name="sales", **options):
    class Sales(Contract, timezone=zone):
        shop: str
        day: date
        total: int

    return Table(name, Sales, key="shop", event_time="day", **options)


def sale(day):
    return {"shop": "a", "day": day, "total": int(day[-2:])}


def at(text):
    return datetime.fromisoformat(text)


def by_every_door(store, table, key, moment, field, **options):
    """A field's value at a time, on which a join, a join by workers, `get` and `explain` must agree."""
    asked = [{table.key[0]: key, "at": moment}]
    with ThreadPoolExecutor(1) as threads:
        found = [
            store.join(asked, table, at="at", executor=each, **options)[field].item()
            for each in (None, threads)
        ]
    rows = (
        store.get(table, key, as_of=moment, **options),
        store.explain(table, key, as_of=moment, **options).row,
    )
    (value,) = {*found, *(getattr(row, field, None) for row in rows)}
    return value


@pytest.mark.parametrize(("options", "income"), [({}, 1), ({"delay": timedelta(0)}, 2)])
def test_a_label_gets_the_row_of_its_own_event_only_if_a_delay_of_zero_says_so(memory, options, income):
    table = borrowers_with(**options)
    memory.ingest(table, [borrower("ada", 1, -9), borrower("ada", 2, -5)])
    assert by_every_door(memory, table, "ada", hour(-5), "income") == income


@pytest.mark.parametrize(
    ("zone", "moment", "total"),
    [
        (NEW_YORK, at("2023-06-02T21:00-04:00"), 1),
        (NEW_YORK, at("2023-06-03T00:00-04:00"), 2),
        (TOKYO, at("2023-06-03T00:00+09:00"), 2),
        (NEW_YORK, date(2023, 6, 3), 2),
        (TOKYO, "2023-06-02", 1),
    ],
)
def test_a_day_is_known_once_it_has_ended_in_its_zone(memory, zone, moment, total):
    sales = daily(zone)
    memory.ingest(sales, [sale("2023-06-01"), sale("2023-06-02"), sale("2023-06-03")])
    assert by_every_door(memory, sales, "a", moment, "total") == total


def test_a_dated_label_gets_the_day_before_from_tables_in_any_zones(memory):
    tables = [daily(NEW_YORK, "west"), daily(TOKYO, "east"), daily(None, "utc")]
    for table in tables:
        memory.ingest(table, [sale("2023-06-01"), sale("2023-06-02"), sale("2023-06-03")])
    joined = memory.join([{"shop": "a"}], [each.prefixed(each.name) for each in tables], at=date(2023, 6, 3))
    assert joined.row(0) == ("a", 2, 2, 2)


def test_a_table_with_no_zone_never_reads_a_labels_time_in_its_neighbours(memory):
    class Asked(Contract, timezone="UTC"):
        name: str
        shop: str

    tables = [borrowers, daily(NEW_YORK)]
    memory.ingest(borrowers, [borrower("ada", 1, -20), borrower("ada", 2, -12)])
    memory.put(tables[1], sale("2023-12-30"))
    asked = pl.DataFrame({"name": "ada", "shop": "a", "at": [datetime(2023, 12, 31, 9)]})
    with pytest.raises(ContractError, match="timezone"):
        memory.join(asked, tables, at="at")
    with pytest.raises(UsageError, match="no time zone"):
        memory.join(asked, tables, at=datetime(2023, 12, 31, 9))
    assert memory.join(asked, FeatureSet("both", request=Asked, tables=tables), at="at")["income"].item() == 1


def test_a_receipt_whose_writer_retention_has_forgotten_is_dropped_history(on_file, clock):
    kept = borrowers_with(retention=timedelta(hours=1))
    receipts = []
    for income in range(3):
        with FeatureStore(on_file.location, clock=clock) as writer:
            writer.put(kept, borrower("ada", income, 0))
            receipts += writer.read(kept, ["ada"]).receipts
    clock.advance(hours=2)
    on_file.compact()
    with pytest.raises(HistoryDroppedError, match="retention"):
        on_file.join([{"name": "ada", "receipt": receipts[0]}], kept, receipts="receipt")


def test_today_is_the_day_in_the_contracts_zone():
    sales = daily(TOKYO)
    with FeatureStore(clock=FakeClock(at("2024-06-02T08:00+09:00"))) as store:
        store.put(sales, sale("2024-06-01"))
        store.update(sales, "a", {"total": 5})
        assert store.get(sales, "a").day == date(2024, 6, 2)
        store.put(sales, sale("2024-06-02"))
        store.ingest(sales, [sale("2024-06-02")])
        store.delete(sales, "a")
        assert store.get(sales, "a") is None


def test_tomorrow_is_refused_though_it_has_begun_in_utc():
    sales = daily(NEW_YORK)
    with FeatureStore(clock=FakeClock(at("2024-06-02T21:00-04:00"))) as store:
        with pytest.raises(FutureTimeError):
            store.put(sales, sale("2024-06-03"))
        with pytest.raises(ContractError, match="ahead"):
            store.ingest(sales, [sale("2024-06-03")])
        store.delete(sales, "a", event_time=at("2024-06-02T21:00-04:00"))
        assert store.history(sales)["day"].to_list() == [date(2024, 6, 2)]


def test_a_ttl_of_days_ends_at_a_local_midnight_across_a_change_of_the_clocks():
    sales, clock = daily(NEW_YORK, ttl=timedelta(days=2)), FakeClock(at("2024-11-03T23:59-05:00"))
    with FeatureStore(clock=clock) as store:
        store.put(sales, sale("2024-11-02"))
        assert store.get(sales, "a").total == by_every_door(store, sales, "a", clock.now(), "total") == 2
        clock.advance(minutes=1)
        assert store.get(sales, "a") is by_every_door(store, sales, "a", clock.now(), "total") is None


def test_a_ttl_that_no_reconstructed_row_could_outlive_is_refused(memory):
    sales = daily(None, ttl=timedelta(days=1))
    memory.ingest(sales, [sale("2023-06-01"), sale("2024-01-01")])
    with pytest.raises(UsageError, match="could never have served"):
        memory.join([{"shop": "a"}], sales, at=date(2023, 6, 2))
    with pytest.raises(UsageError, match="longer ttl"):
        memory.get(sales, "a", as_of="2023-06-02")
    assert by_every_door(memory, sales, "a", hour(0), "total") == 1


@pytest.mark.parametrize("kind", [str, at])
def test_among_zoneless_midnights_only_the_label_with_a_time_of_day_is_refused(memory, kind):
    memory.put(borrowers, borrower("ada", 1, -99))
    times = [kind(text) for text in ("2023-12-30 00:00:00", "2023-12-30 09:30:00", "2023-12-31 00:00:00")]
    with pytest.raises(ContractError) as refusal:
        memory.join(pl.DataFrame({"name": "ada", "at": times}), borrowers, at="at")
    assert refusal.value.errors["row"].to_list() == [1]


def test_a_time_may_be_spelled_as_the_event_time_is(memory):
    class Dated(Contract):
        name: str
        day: Annotated[date, Format("%d/%m/%Y")]

    table = Table("dated", Dated, key="name", event_time="day")
    memory.put(table, {"name": "ada", "day": "01/02/2023"})
    memory.delete(table, "ada", event_time="16/02/2023")
    assert [bool(memory.get(table, "ada", as_of=day)) for day in ("16/02/2023", "2023-02-17")] == [
        True,
        False,
    ]


class Wider(Borrower):
    w: int | None = None


wider = Table("borrowers", Wider, key="name", event_time="updated_at")


def replayed(store, table, receipt):
    return store.join([{"name": "ada", "r": receipt}], table, receipts="r").select("income", "w").row(0)


def test_a_field_that_is_added_and_backfilled_has_its_own_past(store, clock):
    for hours in range(2):
        before = store.put(borrowers, borrower("ada", hours, hours)).commit
        clock.advance(hours=1)
    store.ingest(wider, [borrower("ada", 70 + hours, hours, w=10 + hours) for hours in range(2)])
    clock.advance(hours=1)
    store.put(wider, borrower("ada", 71, 1, w=99))
    asked = labels(("ada", 0.5), ("ada", 1.5), ("ada", 2.5))
    assert store.join(asked, wider, at="at").select("income", "w").rows() == [(0, 10), (1, 99), (71, 11)]
    assert store.join(asked, wider, at="at", upto=before)["w"].to_list() == [None] * 3
    assert by_every_door(store, wider, "ada", hour(0.5), "w") == 10
    assert "w=10" in str(store.explain(wider, "ada", as_of=hour(0.5))).splitlines()[-1]


def test_a_receipt_replays_its_readers_fields_and_reconstructs_only_the_rest(on_file, clock):
    on_file.put(borrowers, borrower("ada", 1, 0))
    receipts = [on_file.read(table, ["ada"]).receipts[0] for table in (borrowers, wider)]
    on_file.put(wider, borrower("bo", 0, 0))
    with FeatureStore(on_file.location, clock=clock) as later:
        receipts += [later.read(table, ["ada"]).receipts[0] for table in (borrowers, wider)]
    on_file.put(wider, borrower("ada", 2, 0, w=7))
    assert [replayed(on_file, wider, receipt) for receipt in receipts] == [(1, 7), (1, None)] * 2


def test_the_audit_is_clean_across_a_backfill_and_a_gap(on_file, clock):
    on_file.put(borrowers, borrower("ada", 1, 0))
    clock.advance(days=20)
    for table in (borrowers, wider):
        with TestClient(
            create_app(on_file, tables=[table]), "http://localhost", client=("127.0.0.1", 1)
        ) as client:
            assert client.get("/tables/borrowers/rows?name=ada").json()["row"]["income"] == 1
    clock.advance(days=20)
    on_file.ingest(wider, [borrower("ada", 2, 0, w=7), borrower("ada", 3, 24, w=8)])
    report = audit(on_file, tables=[wider])
    assert (report.checked, report.differences) == (2, ())


def test_a_receipt_of_another_store_is_refused_and_one_of_a_backup_replays(on_file, memory, clock, tmp_path):
    for store, income in ((on_file, 1), (memory, 2)):
        store.put(wider, borrower("ada", income, 0))
    (receipt,) = on_file.read(wider, ["ada"]).receipts
    for foreign in (receipt, receipt.partition("@")[0]):
        with pytest.raises(ContractError, match="in this store"):
            replayed(memory, wider, foreign)
    on_file.backup(tmp_path / "backup.db")
    with FeatureStore(tmp_path / "backup.db", clock=clock) as backup:
        assert replayed(backup, wider, receipt) == (1, None)


@pytest.mark.parametrize("next_table", ["borrowers", "market"])
def test_a_receipt_from_after_a_backup_is_refused_once_its_number_is_reused(
    on_file, clock, tmp_path, next_table
):
    """The clock stands still and the first store lives on, so no time tells the two histories apart."""
    on_file.put(wider, borrower("ada", 1, 0))
    (kept,) = on_file.read(wider, ["ada"]).receipts
    on_file.backup(tmp_path / "backup.db")
    on_file.put(wider, borrower("ada", 2, 0))
    (lost,) = on_file.read(wider, ["ada"]).receipts
    with FeatureStore(tmp_path / "backup.db", clock=clock) as restored:
        if next_table == "market":
            restored.put(market, {"state": "CA", "month_end": "2023-11-30", "rate": 5})
        for income in (3, 4):
            restored.put(wider, borrower("ada", income, 0))
        (new,) = restored.read(wider, ["ada"]).receipts
        assert [replayed(restored, wider, each)[0] for each in (kept, new)] == [1, 4]
        with pytest.raises(ContractError, match="restore"):
            replayed(restored, wider, lost)
    assert replayed(on_file, wider, lost)[0] == 2


def test_a_writer_that_outlives_a_failover_does_not_revive_the_receipts_that_were_lost(on_file, tmp_path):
    for income in (1, 2):
        on_file.put(wider, borrower("ada", income, 0))
    (kept,) = on_file.read(wider, ["ada"]).receipts
    on_file.backup(tmp_path / "standby.db")
    on_file.put(wider, borrower("ada", 3, 0))
    (lost,) = on_file.read(wider, ["ada"]).receipts
    with (
        closing(sqlite3.connect(tmp_path / "standby.db")) as standby,
        closing(sqlite3.connect(on_file.location)) as primary,
    ):
        standby.backup(primary)
    assert on_file.put(wider, borrower("ada", 4, 0)).commit == 3
    assert replayed(on_file, wider, kept)[0] == 2
    with pytest.raises(ContractError, match="restore"):
        replayed(on_file, wider, lost)


def test_the_receipts_of_writers_that_take_turns_all_replay(on_file, clock):
    with FeatureStore(on_file.location, clock=clock) as other:
        receipts = []
        for income, writer in enumerate([on_file, other, other, on_file, on_file, other] * 2):
            writer.put(wider, borrower("ada", income, 0))
            receipts += on_file.read(wider, ["ada"]).receipts
    assert [replayed(on_file, wider, each)[0] for each in receipts] == list(range(12))


@pytest.fixture
def gap(on_file, clock):
    """One trial row, and 60 days later the rows of those days."""
    on_file.put(borrowers, borrower("ada", 0, 0))
    clock.advance(days=60)
    on_file.ingest(borrowers, [borrower("ada", day, 24 * day) for day in range(1, 60)])
    return on_file


def test_labels_in_a_gap_are_refused_with_both_readings(gap):
    both = r"(?s)2024-01-01T00:00:00Z to 2024-03-01.*hindsight=False.*hindsight=True"
    with pytest.raises(AmbiguousPastError, match=both):
        incomes(gap, borrowers, ("ada", 250))
    with pytest.raises(AmbiguousPastError, match=both):
        gap.get(borrowers, "ada", as_of=hour(250))
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers,
        pytest.raises(AmbiguousPastError),
    ):
        incomes(gap, borrowers, ("ada", 250), executor=workers)
    assert "two ways" in str(gap.explain(borrowers, "ada", as_of=hour(250)))
    assert [
        by_every_door(gap, borrowers, "ada", hour(250), "income", hindsight=way) for way in (False, True)
    ] == [0, 10]


def test_a_gap_is_settled_by_a_truthful_delay_by_upto_or_by_few_labels(gap):
    assert incomes(gap, borrowers_with(delay=timedelta(days=60)), ("ada", 250)) == [0]
    assert incomes(gap, borrowers, ("ada", 250), upto=1) == [0]
    assert incomes(gap, borrowers, ("ada", 250), *[("ada", 1440)] * 19)[:2] == [0, 59]
    with pytest.raises(AmbiguousPastError, match="1 of 19 labels"):
        incomes(gap, borrowers, ("ada", 250), *[("ada", 1440)] * 18)


def test_late_rows_are_no_gap_while_other_keys_are_written(memory, clock, tiny):
    memory.put(borrowers, borrower("ada", 0, 0))
    for days in range(5, 61, 5):
        clock.advance(days=5)
        memory.put(borrowers, borrower("bo", 0, 24 * days))
    memory.put(borrowers, borrower("ada", 1, 24))
    assert incomes(memory, borrowers, ("ada", 250)) == [0]


def test_a_late_row_that_an_earlier_delete_beats_makes_no_gap(memory, clock):
    memory.put(borrowers, borrower("bo", 0, 0))
    memory.delete(borrowers, "ada", event_time=hour(0))
    clock.advance(days=20)
    memory.put_many(borrowers, [borrower("ada", 1, 0), borrower("bo", 1, 24 * 19)])
    assert incomes(memory, borrowers, ("bo", 24 * 19 + 1)) == [0]


def with_a_clock_off_by(days, clock, write):
    clock.advance(days=days)
    write()
    clock.advance(days=-days)


def test_a_fast_clock_on_one_table_does_not_date_the_commits_of_another(store, clock):
    store.put(borrowers, borrower("ada", 1, 0))
    with_a_clock_off_by(30, clock, lambda: store.delete(market, "CA"))
    clock.advance(hours=1)
    store.put(borrowers, borrower("ada", 2, 1))
    assert (
        store.get(borrowers, "ada").income == by_every_door(store, borrowers, "ada", hour(1), "income") == 2
    )


@pytest.mark.parametrize("days", [30, -30])
def test_a_commit_by_a_wrong_clock_is_placed_between_its_neighbours(memory, clock, days):
    def write_hourly(hours):
        for each in hours:
            memory.put(borrowers, borrower("bo", each, each))
            clock.advance(hours=1)

    write_hourly(range(10))
    with_a_clock_off_by(days, clock, lambda: memory.put(borrowers, borrower("ada", 1, -999)))
    write_hourly(range(10, 20))
    for _now_and_once_that_time_has_passed in range(2):
        assert incomes(memory, borrowers, ("ada", 8.5), ("ada", 10), ("bo", 9.5), ("bo", 15)) == [
            None,
            1,
            9,
            15,
        ]
        with pytest.raises(AmbiguousPastError, match="clock"):
            incomes(memory, borrowers, ("ada", 9.5))
        clock.advance(days=40)
