"""One key's windows overlap, so its requests are one draw, though each may see another sum."""

from datetime import datetime
from functools import cache
from typing import Annotated

import numpy as np
import polars as pl
import pytest

from colonnade import Aggregate, Contract, FeatureSet, Id, SinceLast, Sum, Table, compare
from tests.features.tables import hour

DAYS = 120


class Sale(Contract):
    sale: int
    shop: int
    at: datetime
    amount: float


class Request(Contract):
    shop: Annotated[int, Id()]
    at: datetime


def thousands(sold_7d: float) -> float:
    return sold_7d / 1000


def is_busy(thousands: float) -> bool:
    return thousands > 7


sales = Table("sales", Sale, key="sale", event_time="at")
features = {"sold_7d": Sum("amount", within="7d"), "idle_s": SinceLast()}
tables = [Aggregate("takings", sales, by="shop", features=features)]
risk = FeatureSet("risk", request=Request, at="at", tables=tables, derived=[is_busy, thousands])


def served(shops, days, rows, *, seed):
    """Requests over some days, each with a week's sum that slides over its shop's daily takings."""
    random = np.random.default_rng(seed)
    totals = random.lognormal(6.8, 0.6, (shops, DAYS + 9)).cumsum(axis=1)
    shop, day = random.integers(shops, size=rows), random.uniform(0, days, rows)
    whole, part = day.astype(int), day % 1

    def total(offset):
        return totals[shop, whole + offset] * (1 - part) + totals[shop, whole + offset + 1] * part

    frame = pl.DataFrame(
        {"shop": shop, "sold_7d": total(7) - total(0), "idle_s": random.exponential(60, rows)}
    )
    return derived(frame.with_columns(at=hour(0)))


def derived(frame):
    return frame.with_columns(thousands=pl.col("sold_7d") / 1000, is_busy=pl.col("sold_7d") > 7000)


@cache
def training(shops):
    return served(shops, DAYS, 20_000, seed=0)


def flagged(shops, current):
    return {finding.field for finding in compare(risk.contract, training(shops), current).findings}


@pytest.mark.parametrize("shops", [1, 3, 10, 50, 2_000])
def test_an_hour_or_a_week_of_unchanged_windows_is_clean_and_so_is_what_is_derived_from_them(shops):
    for seed, days in enumerate([1 / 24, 1, 7] * 3, start=1):
        assert flagged(shops, served(shops, days, 5_000, seed=seed)) == set()


@pytest.mark.parametrize(("shops", "factor"), [(10, 100), (10, 0), (3, 0), (50, 3), (2_000, 1.25)])
def test_a_feed_in_cents_or_a_dead_one_shows_among_few_keys_and_a_slight_change_among_many(shops, factor):
    current = derived(served(shops, 1, 5_000, seed=1).with_columns(pl.col("sold_7d") * factor))
    assert flagged(shops, current) >= {"sold_7d", "thousands"}
