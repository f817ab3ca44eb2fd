"""The detector on the public loans and flights. `python -m benchmarks.detector` gives the whole table."""

import pytest

from tests.skew.trials import CASES, ours, trials_of

pytestmark = pytest.mark.usefixtures("public_data")


def outcomes(name, full):
    count = CASES[name].trials if full else min(CASES[name].trials, 6)
    return [ours(CASES[name], trial) for trial in trials_of(name, 1, count)]


@pytest.mark.parametrize(
    "fault", ["times-100", "cents", "nulls", "new-category", "recased", "as-text", "window-times-100"]
)
def test_a_planted_fault_is_found_and_nothing_else(fault, full):
    exact = [found and not others for found, others in outcomes(fault, full)]
    assert sum(exact) >= 0.95 * len(exact)


@pytest.mark.parametrize("case", ["unchanged", "window"])
def test_unchanged_data_hardly_ever_gives_a_finding(case, full):
    alarms = [bool(others) for _, others in outcomes(case, full)]
    assert sum(alarms) <= 0.01 * len(alarms)


def test_the_loans_of_2011_are_not_in_another_unit_than_those_of_2008():
    assert outcomes("2008-2011", full=False) == [(False, [])]
