"""An aggregate's past: joins by time and by receipt, `get(as_of=)` and `explain`."""

import json
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import polars as pl
import pytest
from pydantic import Field, create_model

from colonnade import (
    Aggregate,
    Contract,
    Count,
    Distinct,
    FeatureSet,
    Last,
    Max,
    Mean,
    Min,
    SinceLast,
    Sum,
    Table,
)
from colonnade.features.errors import AggregateOverflowError, AmbiguousPastError, HistoryDroppedError
from tests.features.tables import hour


class Payment(Contract):
    id: int
    card: str | None
    at: datetime
    amount: int | None


class Wider(Payment):
    shop: str | None = None


class Attempt(Contract):
    card: str | None
    at: datetime


def payments_with(contract=Payment, **options):
    return Table("payments", contract, key="id", event_time="at", **options)


def spending(table, within=None, by="card"):
    return Aggregate("spending", table, by=by, features={"spent": Sum("amount", within=within)})


payments = payments_with()


def payment(id, amount, at_hour, card="a", **others):
    return {"id": id, "card": card, "at": hour(at_hour), "amount": amount, **others}


def spent(store, aggregate, *hours, key=None, **options):
    asked = [(key or {"card": "a"}) | {"at": hour(each)} for each in hours]
    return store.join(asked, aggregate, at="at", **options)["spent"].to_list()


def receipt(store, table=payments):
    return store.read(table, [0]).receipts[0]


@pytest.fixture
def story(memory, clock):
    """Each amount is a bit of its own, so a sum says which rows counted."""
    memory.put_many(payments, [payment(1, 1, -3), payment(2, 2, -1)])
    clock.advance(hours=1)
    memory.put(payments, payment(3, 4, -2))
    clock.advance(hours=1)
    memory.put(payments, payment(1, 8, -3, card="b"))
    clock.advance(hours=1)
    memory.delete(spending(payments).table, 2)  # With a window declared, this takes the event back.
    clock.advance(hours=1)
    return memory


def test_a_late_a_regrouped_and_a_deleted_event_each_change_the_past_from_its_commit(story):
    assert spent(story, spending(payments), 0.5, 1, 2, 3) == [3, 7, 6, 4]
    assert spent(story, spending(payments), 1, 2, key={"card": "b"}) == [0, 8]
    assert [story.get(spending(payments), "a", as_of=hour(h)).spent for h in (0.5, 1, 2, 3)] == [3, 7, 6, 4]


def test_before_the_first_commit_and_in_hindsight_nothing_came_late_or_was_taken_back(story):
    assert spent(story, spending(payments), -2, -1.5, -0.5) == [0, 4, 4]
    assert spent(story, spending(payments), 0.5, 3.5, hindsight=True) == [4, 4]
    assert spent(story, spending(payments), -2, 3.5, upto=1) == [1, 3]


def test_a_window_holds_its_start_and_not_its_end(memory, clock):
    memory.put_many(payments, [payment(1, 1, -2), payment(2, 2, 0)])
    assert spent(memory, spending(payments, "2h"), 0, 1e-9) == [1, 2]


def test_a_null_key_is_missing_and_a_key_with_no_rows_is_found(story):
    features = FeatureSet("fraud", request=Attempt, tables=[spending(payments)])
    asked = [{"card": card, "at": hour(1)} for card in (None, "nobody")]
    joined = story.join(asked, features, at="at", status=True)
    assert joined.select("spent", "spending_status").rows() == [(None, "missing"), (0, "found")]
    assert story.join(joined.select("card", "at").clear(), features, at="at").schema["spent"] == pl.Int64


def test_a_row_at_the_start_of_the_window_has_expired_if_that_is_its_ttl(memory, clock):
    table = payments_with(ttl=timedelta(hours=2))
    memory.put_many(table, [payment(1, 1, -2), payment(2, 2, -1)])
    assert spent(memory, spending(table), -0.5, 0) == [3, 2]


def test_a_date_is_the_last_microsecond_of_its_day_in_its_zone(memory):
    class Sale(Contract, timezone="Asia/Tokyo"):
        shop: int
        day: date
        total: Decimal = Field(decimal_places=2)

    sales = Table("sales", Sale, key=("shop", "day"), event_time="day")
    features = {"total": Sum("total", within="2d"), "idle": SinceLast()}
    memory.put_many(sales, [{"shop": 1, "day": date(2023, 6, day), "total": day} for day in (1, 2, 3, 4)])
    row = memory.get(Aggregate("recent", sales, by="shop", features=features), 1, as_of=date(2023, 6, 4))
    assert (row.shop, str(row.total), row.idle) == (1, "5.00", 1e-6)


def test_a_sum_that_its_column_cannot_hold_is_refused_only_where_it_is_asked_for(memory):
    memory.put_many(payments, [payment(id, 2**62, -id) for id in (1, 2, 3)])
    assert spent(memory, spending(payments, "1h"), 0) == [2**62]
    with pytest.raises(AggregateOverflowError, match='"spent" does not fit in 64 bits'):
        spent(memory, spending(payments, "2h"), 0)


def test_a_field_that_was_declared_late_has_its_own_past_even_as_the_group(memory, clock):
    wider = payments_with(Wider)
    before = memory.put(payments, payment(1, 1, -1)).commit
    clock.advance(hours=1)
    memory.put(wider, payment(1, 2, -1, card="b", shop="x"))
    clock.advance(hours=1)
    memory.put(wider, payment(1, 4, -1, card="b", shop="y"))
    by_both = spending(wider, by=("card", "shop"))
    assert spent(memory, spending(wider, by="shop"), 0.5, 1.5, 2, key={"shop": "y"}) == [1, 0, 4]
    assert spent(memory, by_both, 0.5, 2, key={"card": "a", "shop": "y"}) == [1, 0]
    assert spent(memory, by_both, 0.5, key={"card": "a", "shop": "y"}, upto=before) == [0]


@pytest.mark.parametrize("cards", [range(-3, 4), [-(2**63), 0, 2**63 - 1]])
@pytest.mark.parametrize("listed", [0, 100])
def test_a_join_of_recent_labels_skips_old_history_and_loses_no_correction(
    memory, tiny, blobs_read, monkeypatch, cards, listed
):
    class Numbered(Payment):
        card: int

    monkeypatch.setattr("colonnade.features.join.plan.MAX_LISTED_KEYS", listed)
    monkeypatch.setattr("colonnade.features.storage.history.MAX_LISTED_KEYS", listed)
    table = payments_with(Numbered)
    memory.ingest(table, [payment(id, 1, id - 400, card=cards[id % len(cards)]) for id in range(400)])
    memory.put_many(table, [payment(0, 100, -1, card=cards[0]), payment(399, 100, -300, card=cards[0])])
    read = blobs_read(memory)
    asked = [{"card": card, "at": hour(0)} for card in cards]
    joined = memory.join(asked, spending(table, "21h"), at="at")
    assert joined["spent"].to_list() == [21 // len(cards) + 100 * (card == cards[0]) for card in cards]
    assert len(set(read)) < 10


def test_retention_refuses_a_group_that_a_dropped_version_was_in(memory, clock):
    kept = payments_with(retention=timedelta(hours=1))
    memory.put(kept, payment(1, 1, -1))
    clock.advance(hours=1)
    memory.put(kept, payment(1, 2, -1, card="b"))
    clock.advance(hours=2)
    memory.compact()
    assert spent(memory, spending(kept), 2.5, key={"card": "b"}) == [2]
    with pytest.raises(HistoryDroppedError, match="retention"):
        spent(memory, spending(kept), 0.5)
    with pytest.raises(HistoryDroppedError, match="retention"):
        spent(
            memory,
            spending(payments_with(retention=kept.retention, delay=timedelta(hours=4))),
            2.5,
            hindsight=True,
        )


def test_a_gap_is_refused_with_both_readings(memory, clock):
    memory.put(payments, payment(1, 1, -1))
    clock.advance(days=30)
    memory.put(payments, payment(2, 2, 24))
    with pytest.raises(AmbiguousPastError, match="two ways"):
        spent(memory, spending(payments), 48)
    with pytest.raises(AmbiguousPastError, match="two ways"):
        memory.get(spending(payments), "a", as_of=hour(48))
    assert [spent(memory, spending(payments), 48, hindsight=each) for each in (False, True)] == [[1], [3]]
    assert spent(memory, spending(payments, "1h"), 48) == [0]


def test_a_wrong_clock_puts_only_the_groups_of_its_commit_in_doubt(memory, clock):
    for id in range(30):
        clock.advance(hours=1)
        is_wrong = id == 15
        clock.advance(days=9 * is_wrong)
        memory.put(payments, payment(id, 1, 0, card="b" if is_wrong else "a"))
        clock.advance(days=-9 * is_wrong)
    assert spent(memory, spending(payments), 16.5) == [15]
    assert spent(memory, spending(payments), 14.5, 17.5, key={"card": "b"}) == [0, 1]
    with pytest.raises(AmbiguousPastError, match="some clock was wrong"):
        spent(memory, spending(payments), 16.5, key={"card": "b"})


def test_explain_says_which_events_counted_and_which_came_late(story):
    explanation = story.explain(spending(payments), "a", as_of=hour(0.5))
    outcomes = [(event.values["id"], event.outcome) for event in explanation.events]
    assert outcomes == [(2, "counted"), (3, "late"), (1, "counted")]
    assert [event.features for event in explanation.events] == [("spent",), (), ("spent",)]
    assert "came late: not available until 2024-01-01T01:00:00Z" in str(explanation)
    assert json.loads(json.dumps(explanation.to_json()))["row"] == {"card": "a", "spent": 3}
    assert story.explain(spending(payments), "a").outcomes == {"counted": 1, "replaced": 2}


def test_explaining_a_hot_group_counts_every_event_and_shows_the_latest(memory):
    memory.ingest(payments, [payment(id, id or None, -1 - id) for id in range(500)])
    explanation = memory.explain(spending(payments), "a")
    assert explanation.outcomes == {"counted": 499, "unmatched": 1}
    assert [event.values["id"] for event in explanation.events] == list(range(11))
    assert str(explanation).endswith("and 489 earlier rows, which history() lists")


@pytest.mark.parametrize("on_workers", [False, True])
def test_receipts_replay_requests_in_any_order_however_the_join_is_cut(
    on_file, clock, tiny, monkeypatch, on_workers
):
    monkeypatch.setattr("colonnade.features.join.windows.replay.RANGE_VERSIONS", 50)
    monkeypatch.setattr("colonnade.features.join.plan.MAX_LISTED_KEYS", 10)
    features = {
        "n": Count(within="9h", where={"amount": [None, 1, 2]}),
        "kinds": Distinct("amount"),
        "most": Max("amount", within="9h"),
        "mean": Mean("amount"),
        "last": Last("amount"),
    }
    activity = Aggregate("activity", payments, by="card", features=features)
    choose, cards, rows, asked, wanted = random.Random(1), "aaabcdefgh", {}, [], []
    for _ in range(20):
        clock.advance(hours=1)
        new = [
            payment(id, choose.choice([None, *range(9)]), -(id % 30), card=choose.choice(cards))
            for id in choose.sample(range(150), 15)
        ]
        on_file.put_many(payments, new)
        rows |= {row["id"]: row for row in new}
        for card in choose.sample(cards, 8):
            end = hour(-choose.randrange(20))
            asked.append({"card": card, "at": end, "receipt": receipt(on_file)})
            mine = [row for _, row in sorted(rows.items()) if row["card"] == card and row["at"] < end]
            recent = [row["amount"] for row in mine if row["at"] >= end - timedelta(hours=9)]
            known = [row["amount"] for row in sorted(mine, key=lambda row: row["at"])]
            known = [amount for amount in known if amount is not None]
            wanted.append(
                (
                    sum(amount in (None, 1, 2) for amount in recent),
                    len(set(known)),
                    max(set(recent) - {None}, default=None),
                    sum(known) / len(known) if known else None,
                    known[-1] if known else None,
                )
            )
    fraud = FeatureSet("fraud", request=Attempt, at="at", tables=[activity])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        joined = on_file.join(asked, fraud, receipts="receipt", executor=pool if on_workers else None)
    assert joined.select(*features).rows() == wanted


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (float, [-0.0, 0.0, 1.5]),
        (bool, [False, False, True]),
        (str, ["a|b", "a|b", "é"]),
        (bytes, [b"", b"", b"\xff"]),
        (UUID, [UUID(int=1), UUID(int=1), UUID(int=2)]),
        (date, [date.min, date.min, date.max]),
        (datetime, [hour(-1), hour(-1), hour(99)]),
        (time, [time(1), time(1), time(2, 3, 4, 5)]),
        (timedelta, [timedelta(days=-1), timedelta(days=-1), timedelta(0)]),
        (Annotated[Decimal, Field(decimal_places=1)], [Decimal("-0.5"), Decimal("-0.5"), Decimal(10**30)]),
    ],
)
def test_a_field_of_any_type_gives_in_the_past_what_is_served(memory, kind, values):
    table = payments_with(create_model("Typed", __base__=Payment, value=(kind | None, ...)))
    features = {
        "kinds": Distinct("value"),
        "last": Last("value"),
        "firsts": Count(where={"value": values[1]}),
        "nulls": Count(where={"value": None}),
    }
    if table.description["value"].kind in Max.kinds:
        features |= {"least": Min("value"), "most": Max("value")}
    typed = Aggregate("typed", table, by="card", features=features)
    memory.put_many(table, [payment(id, 0, -1, value=value) for id, value in enumerate([*values, None])])
    past = memory.get(typed, "a", as_of=hour(0))
    assert (past.kinds, past.last, past.firsts, past.nulls) == (2, values[2], 2, 1)
    for card in ("a", "nobody"):
        rows = memory.get(typed, card, as_of=hour(0)), memory.get(typed, card)
        assert len({tuple((type(value), str(value)) for _name, value in row) for row in rows}) == 1
    assert json.dumps(memory.explain(typed, "a").to_json())
