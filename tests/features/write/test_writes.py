from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from pydantic import ValidationError, model_validator

from colonnade import Contract, ContractError, FeatureStore, Table
from colonnade.errors import UsageError
from colonnade.features import FutureTimeError, KeyNotFoundError, TableNotFoundError
from tests.features.tables import Borrower, Market, borrower, borrowers, borrowers_with, hour, market


def test_each_write_reports_a_greater_commit(store):
    first = store.put(borrowers, borrower("ada", 10, 0))
    late = store.put(borrowers, borrower("ada", 5, -1))
    assert late.commit > first.commit
    assert first.to_json() == {
        "table": "borrowers",
        "commit": first.commit,
        "rows": 1,
        "late": 0,
        "unchanged": 0,
    }
    assert "1 came late" in str(late)


def test_one_bad_record_stops_all_of_put_many(store):
    store.put(borrowers, borrower("ada", 10, 0))
    with pytest.raises(ValidationError, match="income"):
        store.put_many(borrowers, [borrower("bo", 1, 0), borrower("cy", -1, 0)])
    assert store.history(borrowers)["name"].to_list() == ["ada"]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"income": -5}, "income"),
        ({"income": 2**63}, "income"),
        ({"income": object()}, "income"),
        ({"updated_at": hour(0).replace(tzinfo=None)}, "no time zone"),
        ({"name": None}, "name"),
    ],
)
def test_an_instance_with_a_value_of_another_type_is_refused_and_harms_no_history(memory, changes, problem):
    row = Borrower(**borrower("ada", 10, 0))
    memory.put(borrowers, row)
    with pytest.raises(ValidationError, match=problem):
        memory.put(borrowers, row.model_copy(update=changes))
    assert memory.history(borrowers)["income"].to_list() == [10]


def test_putting_nothing_commits_nothing(memory):
    assert str(memory.put_many(borrowers, [])) == "borrowers: 0 changes written"
    assert memory.tables() == []
    with pytest.raises(UsageError, match="pass one record to put"):
        memory.put_many(borrowers, borrower("ada", 1, 0))


def test_an_event_may_be_five_minutes_ahead_and_no_more(memory, clock):
    edge = clock.now() + timedelta(minutes=5)
    memory.put(borrowers, {"name": "ada", "income": 1, "updated_at": edge})
    beyond = edge + timedelta(microseconds=1)
    with pytest.raises(FutureTimeError, match=r"updated_at: .* ahead of the clock"):
        memory.put(borrowers, {"name": "ada", "income": 1, "updated_at": beyond})
    with pytest.raises(FutureTimeError):
        memory.delete(borrowers, "ada", event_time=beyond)
    with pytest.raises(FutureTimeError):
        memory.update(borrowers, "ada", {"updated_at": beyond})


def test_a_delete_with_no_time_beats_a_row_from_just_ahead(memory):
    memory.put(borrowers, borrower("ada", 10, 0.05))
    memory.delete(borrowers, "ada")
    assert memory.get(borrowers, "ada") is None


def test_an_update_keeps_the_other_fields_and_happens_now(store, clock):
    store.put(borrowers, borrower("ada", 10, 0, note="kept"))
    clock.advance(hours=1)
    store.update(borrowers, "ada", {"income": "20"})
    assert store.get(borrowers, "ada").model_dump() == borrower("ada", 20, 1, note="kept")


def test_a_value_passes_its_validators_once(store):
    store.put(market, Market(state="CA", month_end=date(2023, 11, 30), rate=5))
    store.update(market, "CA", {"loans": 3})
    store.put(market, store.get(market, "CA"))
    row = store.get(market, "CA")
    assert (row.rate, row.loans, row.month_end) == (0.05, 3, date(2024, 1, 1))
    store.update(market, "CA", {"rate": 7})
    assert store.get(market, "CA").rate == 0.07


class Span(Contract):
    name: str
    at: datetime
    low: int
    high: int

    @model_validator(mode="after")
    def ordered(self):
        assert self.low <= self.high, "low is above high"
        return self


def test_the_result_of_an_update_must_satisfy_the_whole_contract(memory):
    spans = Table("spans", Span, key="name", event_time="at")
    memory.put(spans, {"name": "a", "at": hour(0), "low": 1, "high": 2})
    memory.update(spans, "a", {"low": 5, "high": 6})
    with pytest.raises(ValidationError, match="low is above high"):
        memory.update(spans, "a", {"low": 7})
    with pytest.raises(ValidationError, match='did you mean "high"'):
        memory.update(spans, "a", {"hihg": 7})
    with pytest.raises(UsageError, match="cannot change key"):
        memory.update(spans, "a", {"name": "b"})
    with pytest.raises(UsageError, match="give a mapping"):
        memory.update(spans, "a", [("low", 1)])
    assert memory.history(spans)["low"].to_list() == [1, 5]


@pytest.mark.parametrize("state", ["missing", "expired", "deleted"])
def test_an_update_never_revives_a_row(store, state):
    table = borrowers_with(ttl=timedelta(hours=1))
    store.put(table, borrower("expired", 10, -2))
    store.delete(table, "deleted")
    with pytest.raises(KeyNotFoundError, match=f"is {state}"):
        store.update(table, state, {"income": 1})


def test_an_update_does_not_create_a_table(memory):
    with pytest.raises(TableNotFoundError):
        memory.update(borrowers, "ada", {"income": 1})
    assert memory.tables() == []


def test_racing_updates_lose_no_field(store):
    store.put(borrowers, borrower("ada", 0, 0))
    changes = [{"income": 7}, {"note": "seen"}] * 10
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda change: store.update(borrowers, "ada", change), changes))
    assert store.get(borrowers, "ada").model_dump() == borrower("ada", 7, 0, note="seen")
    assert store.verify().changes == 3


@pytest.mark.parametrize(
    "moment", ["2023-12-31", "2023-12-31T00:00:00Z", " 2023-12-31T01:00+01:00", date(2023, 12, 31)]
)
def test_a_time_may_be_a_date_or_iso_text(memory, moment):
    memory.delete(borrowers, "ada", event_time=moment)
    assert memory.history(borrowers)["updated_at"].item() == hour(-24)


@pytest.mark.parametrize(
    ("moment", "problem"),
    [
        ("20231231", "not a time"),
        ("2023-13-45", "not a time"),
        (1e9, "not a time"),
        (datetime(2023, 1, 1), "no time zone"),
    ],
)
def test_a_doubtful_time_is_refused(memory, moment, problem):
    with pytest.raises(UsageError, match=problem):
        memory.delete(borrowers, "ada", event_time=moment)


def test_a_time_with_no_zone_is_read_in_the_contracts(memory):
    class Local(Contract, timezone="America/New_York"):
        name: str
        at: datetime

    table = Table("local", Local, key="name", event_time="at")
    memory.delete(table, "ada", event_time="2023-12-31 19:00")
    assert memory.history(table)["at"].item() == hour(0)
    with pytest.raises(UsageError, match="change of the clocks"):
        memory.delete(table, "ada", event_time="2023-11-05 01:30")


def test_an_oversized_key_or_row_is_refused_and_leaves_no_table(memory, monkeypatch):
    with pytest.raises(UsageError, match="900"):
        memory.put(borrowers, borrower("x" * 901, 1, 0))
    monkeypatch.setattr("colonnade.features.storage.stored.MAX_ROW_BYTES", 1000)
    for write in (memory.put_many, memory.ingest):
        with pytest.raises(UsageError, match="keep it under 1,000"):
            write(borrowers, [borrower("ada", 1, 0, note="x" * 1000)])
    assert memory.tables() == []
    memory.put(borrowers, borrower("ada", 1, 0))
    assert memory.verify().keys == 1


def test_a_refused_first_write_creates_no_file(tmp_path):
    with FeatureStore(tmp_path / "new.db") as store, pytest.raises(ValidationError):
        store.put(borrowers, borrower("ada", -1, 0))
    assert list(tmp_path.iterdir()) == []


def test_a_key_that_a_model_validator_rewrites_is_refused_since_no_read_would_find_it(memory):
    class Folded(Borrower):
        @model_validator(mode="before")
        @classmethod
        def fold(cls, record):
            return record | {"name": record["name"].lower()}

    table = Table("folded", Folded, key="name", event_time="updated_at")
    with pytest.raises(UsageError, match="field validator"):
        memory.put(table, borrower("Ada", 1, 0))
    with pytest.raises(ContractError, match="field validator"):
        memory.ingest(table, pl.DataFrame([borrower("bo", 1, 0), borrower("Ada", 1, 0)]))
    memory.ingest(table, [borrower("ada", 1, 0)])
    assert memory.history(table)["name"].to_list() == ["ada"]
