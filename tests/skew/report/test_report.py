import json
import pickle

import numpy as np
import polars as pl
import pytest

from colonnade import ContractError, compare
from colonnade.errors import UsageError
from colonnade.theme import percent
from tests.skew.loans import TODAY, TRAINING, Loan, one_field, spoiled

FOUR_FAULTS = spoiled(
    "purpose",
    "crypto",
    every=100,
    frame=spoiled(
        "annual_inc", None, every=2, frame=spoiled("loan_amnt", pl.col("loan_amnt") * 100, every=100)
    ),
).with_columns(pl.col("term").cast(pl.String))


def test_findings_come_worst_first():
    report = compare(Loan, TRAINING, FOUR_FAULTS)
    assert [finding.kind for finding in report.findings] == ["missing", "unit", "new_category", "coercion"]
    assert (report.verdict, report.failed, report.headline) == ("skewed", True, "Skew in 4 of 7 fields")


def test_a_few_bad_rows_are_counted_and_shown_and_stop_nothing():
    report = compare(Loan, TRAINING, spoiled("loan_amnt", -5.0, every=1_000))
    assert (report.rows, report.rejected_rows, report.verdict, report.failed) == (5_000, 5, "clean", False)
    for shown in (str(report), report.view()):
        assert "5 of 5,000 rows failed the contract" in shown
        assert "-5" in shown


@pytest.mark.parametrize("rows", [3, 5_000])
def test_rows_that_all_fail_the_contract_do_not_pass(rows):
    report = compare(Loan, TRAINING, TODAY.head(rows).with_columns(issued=pl.lit("soon")))
    assert (report.verdict, report.failed) == ("rejected", True)
    assert report.headline == "100% of rows fail the contract"


def test_bad_rows_add_up_over_a_folder_and_name_their_file(tmp_path):
    for name in "ab":
        spoiled("loan_amnt", -5.0, every=4_000).write_csv(tmp_path / f"{name}.csv")
    (problem,) = compare(Loan, TRAINING, tmp_path).problems
    assert problem.count == 4
    assert problem.examples[2][0].endswith("b.csv, line 2")


def test_training_rows_that_fail_the_contract_are_not_lost_in_silence():
    report = compare(Loan, TRAINING.with_columns(issued=pl.lit("soon")), TODAY)
    assert "against 0 training rows (5,000 more failed the contract)" in str(report)


def test_bad_rows_as_common_as_in_training_pass():
    before, now = (spoiled("loan_amnt", None, every=10, frame=frame) for frame in (TRAINING, TODAY))
    assert compare(Loan, before, now).verdict == "clean"


@pytest.mark.parametrize(
    ("rows", "current_rows"), [(5_000, 0), (5_000, 1), (5_000, 99), (0, 5_000), (30, 5_000)]
)
def test_too_few_rows_are_not_called_clean(rows, current_rows):
    report = compare(Loan, TRAINING.head(rows), TODAY.head(current_rows))
    assert (report.verdict, report.failed) == ("too_few_rows", False)
    assert str(report).startswith("Too few rows to judge")
    assert "Too few values to judge" in report.view()


def test_other_columns_are_ignored_and_a_misspelt_one_is_not():
    assert compare(Loan, TRAINING.with_columns(default=1), TODAY.with_columns(at=2)).verdict == "clean"
    with pytest.raises(ContractError, match="annual_inc"):
        compare(Loan, TRAINING, TODAY.rename({"annual_inc": "anual_inc"}))


def test_forgetting_the_contract_is_explained():
    with pytest.raises(UsageError, match="needs a Contract class first"):
        compare(TRAINING, TODAY, Loan)


def test_a_report_survives_pickle_and_json():
    report = compare(Loan, TRAINING, spoiled("loan_amnt", -5.0, every=1_000, frame=FOUR_FAULTS))
    assert pickle.loads(pickle.dumps(report)) == report
    plain = json.loads(json.dumps(report.to_json()))
    assert [finding["message"] for finding in plain["findings"]] == list(map(str, report.findings))
    assert plain["problems"][0]["count"] == 5


@pytest.mark.parametrize(
    ("share", "text"),
    [
        *[(0, "0%"), (1e-7, "<0.01%"), (0.0004, "0.04%"), (0.00099, "0.1%"), (0.01, "1.0%"), (0.0999, "10%")],
        *[(0.3, "30%"), (0.996, "99.6%"), (0.99999, ">99.9%"), (1, "100%")],
    ],
)
def test_a_share_reads_none_or_all_only_when_it_is(share, text):
    assert percent(share) == text


def test_an_example_that_repeats_its_message_is_not_shown():
    current = spoiled("annual_inc", -1.0, every=50, frame=spoiled("purpose", "crypto", every=50))
    report = compare(Loan, TRAINING, current)
    assert [len(finding.examples) for finding in report.findings] == [1, 1]
    assert "cn-examples" not in report.view()


def test_a_plot_marks_what_the_finding_names_and_nothing_else():
    before, now = (np.linspace(0, top, 5_000) for top in (25, 27))
    now[::40] = -1
    (plot,) = one_field(float, before, now).fields[0].plots
    assert [pair.label for pair in plot.pairs if pair.odd] == ["from -1"]


def test_a_rare_value_that_a_finding_names_has_a_bar_of_its_own():
    common = [f"c{n % 12}" for n in range(12_000)]
    (plot,) = one_field(str, common + ["rare"] * 150, common).fields[0].plots
    assert [pair.label for pair in plot.pairs if pair.odd] == ["rare"]
    assert plot.rest.label == "7 others"


def test_an_axis_writes_all_its_ticks_in_one_way():
    pressures = np.linspace(995, 1_035, 1_000)
    (plot,) = one_field(float, pressures, pressures).fields[0].plots
    assert [label for _, label in plot.ticks] == ["1,000", "1,010", "1,020", "1,030"]
