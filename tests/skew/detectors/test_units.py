from typing import Annotated

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, Field

from colonnade import Unit
from tests.skew.loans import TODAY, TRAINING, findings, kinds, one_field, spoiled

AMOUNT = pl.col("loan_amnt")


def draws(seed):
    return np.random.default_rng(seed), np.random.default_rng(seed + 1)


def test_a_column_in_cents_is_one_finding():
    (finding,) = findings(spoiled("loan_amnt", AMOUNT * 100))
    assert finding.message == "loan_amnt: all values look 100× larger than in training: cents for dollars?"
    assert (finding.field, finding.kind, finding.factor, finding.share) == ("loan_amnt", "unit", 100, 1)


def test_one_percent_in_cents_is_found_with_real_examples():
    current = spoiled("loan_amnt", AMOUNT * 100, every=100)
    (finding,) = findings(current)
    assert (
        finding.message == "loan_amnt: 1.0% of values look 100× larger than in training: cents for dollars?"
    )
    shown = {float(example.split(" for ")[0].replace(",", "")) for example in finding.examples}
    assert len(shown) == 5
    assert shown <= set(current["loan_amnt"].gather_every(100))


@settings(max_examples=40)
@given(
    factor=st.sampled_from([12, 100, 1000, 1e6, 1 / 12, 1 / 100, 1 / 1000]),
    every=st.sampled_from([1, 2, 5, 20]),
    scale=st.sampled_from([-3.0, 1e-6, 1.0, 7e8]),
    seed=st.integers(0, 1000),
)
def test_the_factor_and_its_share_are_named_at_any_scale(factor, every, scale, seed):
    before, now = (scale * random.lognormal(0, 0.5, 4_000) for random in draws(seed))
    now[::every] *= factor
    (finding,) = one_field(float, before, now).findings
    assert (finding.kind, finding.factor) == ("unit", factor)
    assert finding.share == pytest.approx(1 / every, rel=0.1)


def test_a_fraction_for_a_percentage_is_named():
    before, now = (random.uniform(5, 25, 1_000) for random in draws(0))
    (finding,) = one_field(float, before, now / 100).findings
    assert finding.message.endswith("100× smaller than in training: a fraction for a percentage?")
    (finding,) = one_field(Annotated[float, Unit("%")], before * 10, now / 10).findings
    assert finding.message.endswith("a fraction for a percentage?")


def test_years_for_months_is_a_unit_and_no_new_category():
    (finding,) = findings(spoiled("term", pl.col("term") // 12))
    assert (finding.kind, finding.factor) == ("unit", 1 / 12)


def test_zeros_do_not_hide_a_unit():
    before, now = (random.poisson(0.1, 5_000) for random in draws(0))
    (finding,) = one_field(int, before, now * 100).findings
    assert (finding.kind, finding.share) == ("unit", 1)
    now[::2] *= 100
    (finding,) = one_field(int, before, now).findings
    assert "of the values other than 0 look 100× larger" in finding.message


REAL_SHIFTS = {
    "doubled": lambda x, random: x * 2,
    "tripled": lambda x, random: x * 3,
    "five times": lambda x, random: x * 5,
    "a quarter": lambda x, random: x / 4,
    "wider": lambda x, random: x**2.5,
    "raised": lambda x, random: x + 11 * x.mean(),
    "a heavy tail": lambda x, random: x * (1 + random.pareto(1.0, len(x))),
    "a placeholder": lambda x, random: np.where(random.random(len(x)) < 0.05, 1000, x),
}


@pytest.mark.parametrize("spread", [0.2, 0.5, 1.0])
@pytest.mark.parametrize("change", REAL_SHIFTS)
def test_a_real_shift_is_not_called_a_unit(change, spread):
    random = np.random.default_rng(0)
    before, now = random.lognormal(0, spread, (2, 5_000))
    assert kinds(one_field(float, before, REAL_SHIFTS[change](now, random))) == ["distribution"]


def test_a_unit_on_top_of_a_real_shift_is_two_findings():
    grown = TODAY.with_columns(AMOUNT * 1.5)
    unit, shift = findings(spoiled("loan_amnt", AMOUNT * 100, every=50, frame=grown))
    assert {unit.kind, shift.kind} == {"unit", "distribution"}


def test_two_units_in_one_field_are_two_findings():
    cents = spoiled("loan_amnt", AMOUNT * 100, every=20)
    both = spoiled("loan_amnt", TODAY["loan_amnt"] / 1000, every=7, frame=cents)
    assert [finding.factor for finding in findings(both)] == [1 / 1000, 100]


def test_cents_that_training_also_had_are_no_finding():
    before, now = (spoiled("loan_amnt", AMOUNT * 100, every=100, frame=each) for each in (TRAINING, TODAY))
    assert findings(now, before) == ()


def test_cents_that_break_the_contract_are_still_named():
    before, now = (random.uniform(1_000, 35_000, 2_000) for random in draws(0))
    now[::20] *= 100
    report = one_field(Annotated[float, Field(le=40_000)], before, now)
    assert report.rejected_rows == 100
    (finding,) = report.findings
    assert finding.message.startswith("x: 5.0% of values look 100× larger")


def test_a_refused_value_is_not_compared_with_transformed_ones():
    in_dollars = Annotated[float, Field(le=3_000_000), AfterValidator(lambda cents: cents / 100)]
    before, now = (random.uniform(1e6, 3e6, 2_000) for random in draws(0))
    now[::20] = 3_100_000
    report = one_field(in_dollars, before, now)
    assert (report.verdict, report.findings) == ("rejected", ())


def test_the_wide_bins_of_a_small_training_set_are_not_taken_for_a_unit():
    for seed in range(30):
        before, now = (
            random.standard_cauchy(rows) for random, rows in zip(draws(seed), (120, 700), strict=True)
        )
        assert one_field(float, before, now).findings == ()


def test_times_past_midnight_are_not_taken_for_seconds():
    def clock_times(random, late):
        return np.concatenate([random.integers(500, 2400, 27_000), random.integers(1, 60, late)])

    before, now = map(clock_times, draws(0), (25, 130))
    assert "unit" not in kinds(one_field(int, before, now))


def test_twenty_rows_are_enough_for_a_whole_column():
    (finding,) = findings(spoiled("loan_amnt", AMOUNT * 100).head(20))
    assert finding.factor == 100
