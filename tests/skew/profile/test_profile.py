import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colonnade import Contract, compare
from colonnade.contracts.frames import check_batches
from colonnade.errors import PersistenceError, UsageError
from colonnade.skew import Profile, Profiler
from colonnade.skew.profile.histogram import Histogram
from tests.skew.loans import TRAINING, Loan, loans, one_field, spoiled

finite = st.floats(allow_nan=False, allow_infinity=False)


def profile_of(data, **options):
    profiler = Profiler(Loan)
    for batch in check_batches(Loan, data, **options):
        profiler.add(batch)
    return profiler.finish()


def test_a_saved_profile_gives_the_same_report_as_the_data():
    saved = Profile.from_json(json.loads(json.dumps(profile_of(TRAINING).to_json())))
    current = spoiled("loan_amnt", pl.col("loan_amnt") * 100, every=100)
    assert saved == profile_of(TRAINING)
    assert compare(Loan, saved, current) == compare(Loan, TRAINING, current)


def test_batches_and_their_order_do_not_change_a_profile():
    assert profile_of(TRAINING.reverse(), batch_rows=700) == profile_of(TRAINING)


def test_a_profile_stays_small():
    assert len(json.dumps(profile_of(loans(100_000, seed=1)).to_json())) < 15_000


@pytest.mark.parametrize("rows", [10, 100, 5_000])
def test_a_profile_holds_no_identifier_and_no_income(rows):
    saved = json.dumps(profile_of(TRAINING.head(rows)).to_json())
    assert not [row for row in TRAINING.head(rows).iter_rows() if row[0] in saved or str(row[2]) in saved]


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.update(version=3),
        lambda saved: saved.update(rows=-1),
        lambda saved: saved.pop("fields"),
        lambda saved: saved["fields"]["term"].update(role="price"),
        lambda saved: saved["fields"]["term"].update(histogram=None),
        lambda saved: saved["fields"]["term"]["histogram"].pop("steps"),
        lambda saved: saved["fields"]["term"]["histogram"].update(counts=[1]),
        lambda saved: saved["fields"]["term"]["histogram"].update(counts=[1, 10**30]),
        lambda saved: saved["fields"]["term"]["histogram"].update(precision=99),
    ],
)
def test_a_damaged_profile_is_a_persistence_error(damage):
    damage(saved := profile_of(TRAINING.head(200)).to_json())
    with pytest.raises(PersistenceError, match="training profile"):
        Profile.from_json(saved)


def test_another_contracts_profile_is_refused():
    class Other(Contract):
        income: float

    with pytest.raises(UsageError, match=r"not made with Other.*income"):
        compare(Other, profile_of(TRAINING), [])


@given(st.lists(st.floats(-1e100, 1e100).filter(lambda x: not 0 < abs(x) < 1e-100)), st.integers(1, 40))
def test_a_histogram_counts_each_value_in_the_bin_that_holds_it(values, max_bins):
    values = sorted(values + values[:3] * 50)
    histogram = Histogram.of_sorted(np.array(values), max_bins=max_bins)
    held = [sum(low <= value <= high for value in values) for low, high in zip(*histogram.edges, strict=True)]
    assert held == histogram.counts.tolist()
    assert histogram.total == len(values)


@given(st.lists(finite, min_size=1), st.integers(1, 40))
def test_a_histogram_keeps_the_finest_bins_that_fit(values, max_bins):
    finest = Histogram.of(values, [1] * len(values))
    fitting = [each for each in map(finest.at, range(finest.precision + 1)) if len(each.keys) <= max_bins]
    assert finest.within(max_bins) == (fitting[-1] if fitting else finest.at(0))


def test_a_long_column_is_binned_as_a_short_one_would_be():
    values = np.sort(np.random.default_rng(0).normal(size=100_000).round(3))
    assert Histogram.of_sorted(values, max_bins=512) == Histogram.of(values, np.ones(len(values))).within(512)


@given(*[st.lists(st.none() | finite, max_size=12)] * 2, st.sampled_from([1, 200]))
def test_any_numbers_give_a_report_and_the_same_numbers_no_finding(before, now, repeats):
    before, now = (pl.Series(values * repeats, dtype=pl.Float64) for values in (before, now))
    assert one_field(float | None, before, before).findings == ()
    report = one_field(float | None, before, now)
    json.dumps(report.to_json(), allow_nan=False)
    assert "nan" not in report.view()


@given(*[st.lists(st.none() | st.text(max_size=3), max_size=12)] * 2, st.sampled_from([1, 200]))
def test_any_text_gives_a_report_and_the_same_text_no_finding(before, now, repeats):
    before, now = (pl.Series(values * repeats, dtype=pl.String) for values in (before, now))
    assert one_field(str | None, before, before).findings == ()
    report = one_field(str | None, before, now)
    assert all(0 < finding.share <= 1 for finding in report.findings)
    assert report.headline in report.view()


def test_the_extremes_of_an_integer_are_profiled():
    extremes = np.repeat([-(2**63), 0, 2**63 - 1], 100)
    assert one_field(int, extremes, extremes).verdict == "clean"
