from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from colonnade import Contract, compare
from tests.skew.loans import TODAY, TRAINING, Loan, findings, kinds, loans, one_field, spoiled

INCOME = pl.col("annual_inc")


def normal(rows=5_000):
    return np.random.default_rng(0).normal(size=(2, rows))


def test_unchanged_data_is_clean_at_any_size():
    everything = loans(12_000, seed=3)
    for seed, (rows, current_rows) in enumerate(
        [(200, 200), (200, 10_000), (10_000, 200), (3_000, 3_000)] * 5
    ):
        drawn = everything.sample(rows + current_rows, shuffle=True, seed=seed)
        assert compare(Loan, drawn.head(rows), drawn.tail(current_rows)).verdict == "clean"


def test_a_shift_is_given_with_its_size():
    (finding,) = findings(spoiled("annual_inc", INCOME * 1.5))
    assert finding.kind == "distribution"
    assert finding.share == pytest.approx(0.29, abs=0.03)
    then, now = (float(text.replace(",", "")) for text in finding.message.split("from ")[1].split(" to "))
    assert (then, now) == pytest.approx((60_000, 90_000), rel=0.04)


def test_a_wider_spread_about_the_same_median_is_found():
    before, now = normal()
    (finding,) = one_field(float, before + 50, now * 2 + 50).findings
    assert "nine in ten had a value between 48.4 and 51.6" in finding.message


def test_a_shift_that_moves_neither_the_middle_nor_the_ends_names_its_range():
    before = np.tile(np.arange(1, 101), 50)
    (finding,) = one_field(
        int, before, np.where((before > 10) & (before <= 30), before + 20, before)
    ).findings
    assert finding.message.endswith("40% have a value from 31 to 50, against 20% in training")


def test_a_shift_too_small_to_matter_is_no_finding_at_a_million_rows():
    before, now = normal(1_000_000)
    assert one_field(float, before, now + 0.05).verdict == "clean"


def test_round_prices_that_rise_by_one_percent_are_no_finding():
    prices = np.repeat([5.0, 10.0, 20.0], 10_000)
    assert one_field(float, prices, prices * 1.01).verdict == "clean"


def test_a_round_trip_through_float32_is_no_finding():
    for values in (np.repeat([0.1, 0.7, 19.99], 500), np.full(500, 0.3)):
        assert one_field(float, values, values.astype(np.float32)).verdict == "clean"


def test_a_shift_in_the_third_decimal_of_a_latitude_is_found():
    before, now = normal() / 200 + 40.75
    assert kinds(one_field(float, before, now)) == []
    (finding,) = one_field(float, before, now + 0.003).findings
    assert finding.message.endswith("the median went from 40.75 to 40.753")


@pytest.mark.parametrize("scale", [1e-6, 1, 1e15])
def test_a_plot_shows_the_shape_at_any_scale(scale):
    (plot,) = one_field(float, *normal() * scale).fields[0].plots
    assert sum(pair.now > 0.01 for pair in plot.pairs) > 15
    assert sum(pair.now for pair in plot.pairs) == pytest.approx(1)
    assert "0" in [label for _, label in plot.ticks]


@pytest.mark.parametrize(
    ("placeholder", "every", "cause"),
    [
        (-1.0, 100, "1.0% of values are below training's least"),
        (99_999_999.0, 100, ": is 99,999,999 a placeholder?"),
        (0.0, 50, "2.0% of values are 0, against 0% in training: a placeholder?"),
        (61_234.0, 3, "of values are 61,234, against"),
    ],
)
def test_a_placeholder_is_named(placeholder, every, cause):
    (finding,) = findings(spoiled("annual_inc", placeholder, every=every))
    assert finding.kind == "distribution"
    assert cause in finding.message


def test_later_dates_are_only_a_note():
    report = compare(Loan, TRAINING, spoiled("issued", pl.col("issued") + timedelta(days=800)))
    assert report.verdict == "clean"
    assert report.to_json()["notes"]["issued"].startswith("Later than in training")


def test_dates_that_fall_back_to_1970_are_found_among_later_ones():
    later = spoiled("issued", pl.col("issued") + timedelta(days=800))
    (finding,) = findings(spoiled("issued", date(1970, 1, 1), every=50, frame=later))
    assert finding.share == 0.02
    assert finding.message.endswith("is 1970-01-01 a placeholder?")


def test_younger_borrowers_are_a_shift():
    born = [date(1950, 1, 1) + timedelta(days=n * 5) for n in range(3_000)]
    (finding,) = one_field(date, born, [day + timedelta(days=3_652) for day in born]).findings
    assert "the median went from 1970-" in finding.message


@pytest.mark.parametrize(
    ("annotation", "make"),
    [
        (datetime, lambda n: datetime(2024, 1, 1, tzinfo=UTC) - timedelta(hours=n)),
        (time, lambda n: time(n // 100, n % 60)),
        (timedelta, lambda n: timedelta(seconds=n)),
        (Decimal, lambda n: Decimal(n) / 100),
        (list[str], lambda n: ["tag"] * (n // 100)),
        (list[float], lambda n: [n / 7, 1.0]),
    ],
)
def test_every_kind_of_value_is_compared(annotation, make):
    before, later = ([make(n) for n in range(start, start + 1_000)] for start in (0, 500))
    assert one_field(annotation, before, before).verdict == "clean"
    report = one_field(annotation, before, later)
    assert kinds(report) == ["distribution"]
    assert "cn-columns" in report.view()


def test_embeddings_that_are_no_longer_normalised_are_found():
    before, now = np.random.default_rng(0).normal(size=(2, 500, 16))

    def unit(vectors):
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32).tolist()

    assert one_field(list[float], unit(before), unit(now)).verdict == "clean"
    (finding,) = one_field(list[float], unit(before), now.tolist()).findings
    assert "the median magnitude went from 1 to" in finding.message


def test_a_nested_field_is_found_by_its_path():
    class Price(Contract):
        amount: float

    class Order(Contract):
        price: Price | None

    def orders(factor):
        return [
            {"price": {"amount": n * factor} if n % 4 else None} for n in TODAY["loan_amnt"].cast(int) + 1
        ]

    (finding,) = compare(Order, orders(1), orders(100)).findings
    assert (finding.field, finding.kind) == ("price.amount", "unit")
