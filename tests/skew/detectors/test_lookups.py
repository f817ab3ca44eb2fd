"""Requests for one key share one row of a table, so a looked-up field has fewer draws than rows."""

from datetime import date, timedelta
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.dummy import DummyRegressor

from colonnade import Contract, FeatureSet, FeatureStore, Model, Table, compare, fit
from colonnade.contracts.frames import check_batches
from colonnade.skew import Profile, Profiler

MONTHS = 36
AMOUNT = pl.col("amount")


class Request(Contract):
    shop: int


class Figures(Contract):
    shop: int
    month: date
    amount: float
    rating: float | None
    tier: str


figures = Table("figures", Figures, key="shop", event_time="month", ttl=timedelta(days=45))
risk = FeatureSet("risk", request=Request, tables=[figures])


def served(shops, months, rows, *, seed):
    """Joined rows. Shop n gets requests in proportion to 1/n, and new figures from one source each month."""
    random = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "amount": random.lognormal(9, 0.3, shops * months).round(2),
            "rating": np.where(random.random(shops * months) < 0.15, np.nan, random.random(shops * months)),
            "tier": random.choice(["low", "mid", "top"], shops * months, p=[0.68, 0.3, 0.02]),
        }
    ).fill_nan(None)
    # Even the smallest table has the rare tier, or it would rightly be reported as new.
    table[-1, "tier"] = "top"
    weights = 1 / np.arange(1, shops + 1)
    shop = random.choice(shops, rows, p=weights / weights.sum())
    return table[shop * months + random.integers(months, size=rows)].with_columns(shop=shop)


def profile_of(rows, **options):
    profiler = Profiler(risk.contract)
    for batch in check_batches(risk.contract, rows, **options):
        profiler.add(batch)
    return profiler.finish()


@cache
def training(shops):
    return profile_of(served(shops, MONTHS, 20_000, seed=0))


def looked_up(shops, current):
    findings = compare(risk.contract, training(shops), current).findings
    return [(finding.field, finding.kind) for finding in findings if finding.field != "shop"]


@pytest.mark.parametrize("shops", [1, 3, 10, 50, 2_000])
def test_a_window_of_any_length_from_an_unchanged_table_is_clean(shops):
    windows = [(1, 100), (1, 5_000), (3, 5_000), (MONTHS, 5_000)] * 5
    for seed, (months, rows) in enumerate(windows, start=1):
        assert looked_up(shops, served(shops, months, rows, seed=seed)) == []


def test_a_serving_log_of_one_moment_is_clean_and_says_how_little_it_shows(clock, tmp_path):
    random = np.random.default_rng(0)
    months = [date(2020 + n // 12, n % 12 + 1, 1) for n in range(MONTHS)]
    rows = [
        {"shop": shop, "month": month, "amount": random.lognormal(9, 0.3), "rating": 1, "tier": "low"}
        for shop in range(10)
        for month in months
    ]
    labels = [
        {"shop": n % 10, "at": months[n // 10 % MONTHS] + timedelta(days=5), "y": n} for n in range(3_600)
    ]
    with FeatureStore(clock=clock) as store:
        store.ingest(figures, rows)
        joined = store.join(labels, risk, at="at")
    fit(joined, contract=risk.contract, target="y", estimator=DummyRegressor()).save(tmp_path / "risk.model")
    report = Model.load(tmp_path / "risk.model").skew(pl.concat([joined.head(10)] * 100))
    assert report.verdict == "clean"
    assert report.to_json()["notes"]["amount"] == (
        'Its values come from a few rows of "figures", so only a gross change shows.'
    )


@pytest.mark.parametrize("shops", [1, 3, 10, 50, 2_000])
@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_changed_unit_is_found_however_few_the_keys(shops, factor):
    ((field, kind),) = looked_up(shops, served(shops, 1, 2_000, seed=1).with_columns(AMOUNT * factor))
    assert field == "amount"
    assert kind == "unit" or shops < 10


def test_cents_in_a_few_of_many_keys_are_named_beside_a_hot_key():
    in_cents = pl.when(pl.col("shop") % 40 == 39).then(AMOUNT * 100).otherwise(AMOUNT)
    assert looked_up(2_000, served(2_000, 1, 5_000, seed=1).with_columns(in_cents)) == [("amount", "unit")]


def test_one_hot_key_with_a_rare_value_is_no_finding():
    rare = pl.when(pl.col("shop") == 0).then(pl.lit("top")).otherwise("tier")
    assert looked_up(2_000, served(2_000, 1, 5_000, seed=1).with_columns(tier=rare)) == []


def test_a_real_shift_is_found_where_the_keys_are_enough_to_show_it():
    current = served(2_000, 1, 5_000, seed=1).with_columns(AMOUNT * 1.5)
    assert looked_up(2_000, current) == [("amount", "distribution")]


def test_a_real_shift_in_a_few_keys_is_found_in_a_window_as_long_as_training():
    current = served(10, MONTHS, 5_000, seed=1).with_columns(AMOUNT * 1.5)
    assert looked_up(10, current) == [("amount", "distribution")]


def test_a_table_that_never_changed_in_training_is_judged_by_all_its_rows():
    rows = served(10, 1, 10_000, seed=1)
    before, now = rows.head(5_000), rows.tail(5_000)
    assert compare(risk.contract, before, now).verdict == "clean"
    (finding,) = compare(risk.contract, before, now.with_columns(AMOUNT * 1.2)).findings
    assert (finding.field, finding.kind) == ("amount", "distribution")


@pytest.mark.parametrize(("shops", "expired"), [(1, 1), (3, 1), (10, 10), (50, 1)])
def test_lookups_that_find_nothing_are_found_and_blamed_on_their_table(shops, expired):
    lost = pl.when(pl.col("shop") >= expired).then(pl.exclude("shop"))
    current = served(shops, 1, 2_000, seed=1).with_columns(lost)
    findings = compare(risk.contract, training(shops), current).findings
    assert {finding.field for finding in findings} == {"amount", "rating", "tier"}
    assert all(finding.message.endswith('rows missing or expired in "figures"?') for finding in findings)


def test_a_new_category_in_one_row_of_the_table_is_found():
    new = pl.when(pl.col("shop") == 1).then(pl.lit("vip")).otherwise("tier")
    assert looked_up(3, served(3, 1, 2_000, seed=1).with_columns(tier=new)) == [("tier", "new_category")]


def test_batches_and_saving_do_not_change_how_rows_are_shared():
    rows = served(50, MONTHS, 20_000, seed=0)
    assert profile_of(rows.reverse(), batch_rows=3_000).lookups == training(50).lookups
    assert Profile.from_json(training(50).to_json()) == training(50)


def test_a_profile_that_counted_no_lookups_still_allows_for_the_current_ones():
    saved = training(10).to_json()
    del saved["lookups"]
    assert compare(risk.contract, Profile.from_json(saved), served(10, 1, 2_000, seed=1)).verdict == "clean"


def test_a_table_of_any_types_is_counted_under_any_key():
    class Place(Contract):
        floor: int | None

    class Pair(Contract):
        buyer: int
        seller: int
        month: date
        price: Decimal
        vector: list[float]
        places: list[Place]
        home: Place

    pairs = Table("pairs", Pair, key=("buyer", "seller"), event_time="month")
    own = FeatureSet("own", request=Request, tables=[pairs.renamed(buyer="shop", seller="shop")])

    def rows(floor):
        row = {"shop": 1, "price": "1.5", "vector": [0.5], "places": [{"floor": None}]}
        return [row | {"home": {"floor": each}} for each in floor] * 200

    assert compare(own.contract, rows(range(30)), rows([7])).verdict == "clean"


def test_a_hot_key_is_counted_in_full_among_more_keys_than_are_remembered():
    rows = served(1, 1, 300_000, seed=0).with_columns(
        shop=pl.int_range(pl.len()) * (pl.int_range(pl.len()) % 10)
    )
    assert profile_of(rows, batch_rows=150_000).lookups["amount"].row_crowds[-1] == (30_000, 1)
