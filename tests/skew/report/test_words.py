"""What a report says of few rows, many errors and odd text."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from colonnade import Contract, compare
from colonnade.contracts.messages import shown
from colonnade.contracts.summary import RunningSummary, summarise, table
from colonnade.report import write_validation_page
from tests.skew.loans import one_field

BAD_DATES = {
    "2024-02-30": "day value is outside",
    "2024-13-01": "month value is outside",
    "2024-01-01 noon": "input is too short",
    "2024-01-01T25:00:00": "hour value is outside",
    "2024-01-01T10:61:00": "minute value is outside",
}


class Visit(Contract):
    day: date
    note: float | None = None


def page_of(problems):
    write_validation_page(
        "page.html", contract="Visit", source="x", rows=9, rejected_rows=5, problems=problems
    )
    return Path("page.html").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_bad_cells_past_the_examples_are_counted():
    problems = summarise(Visit.check_frame([{"day": "2024-01-01", "note": "x"}] * 5).errors)
    assert "and 2 more" in table(problems)
    assert "and 2 more" in page_of(problems)


@pytest.mark.parametrize("kinds", [3, 5])
@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_value_is_shown_only_under_its_own_reason(kinds, batch_rows):
    days = [day for day in list(BAD_DATES)[:kinds] for _ in range(4)]
    errors, summary = Visit.check_frame([{"day": day} for day in days]).errors, RunningSummary()
    for batch in errors.iter_slices(batch_rows):
        summary.add(batch)
    own = dict(errors.select("value", "message").rows())
    reasons = [
        (reason, e.value) for p in summary.problems for reason, alike in p.reasons.items() for e in alike
    ]
    assert all(own[value.strip('"')] == reason for reason, value in reasons)
    assert len(dict(reasons)) >= 3
    assert sum(len(problem.examples) + problem.more for problem in summary.problems) == len(days)
    assert all(reason in page_of(summary.problems) for reason, _ in reasons)


def test_only_the_character_that_cannot_be_seen_is_escaped():
    assert shown("12\u00a0шт") == '"12\\u00a0шт"'
    errors = Visit.check_frame([{"day": "2024-01-01"}, {"day": "2024-01-01", "шт\u00a0": 1}]).errors
    assert "шт\\u00a0" in table(summarise(errors))


@pytest.mark.parametrize(("rows", "verdict"), [(1, "too_few_rows"), (19, "too_few_rows"), (20, "skewed")])
def test_a_few_requests_that_leave_a_field_out_raise_no_alarm(rows, verdict):
    training = pl.DataFrame({"day": date(2024, 1, 1), "note": np.arange(5_000.0)})
    assert compare(Visit, training, [{"day": "2024-01-01"}] * rows).verdict == verdict


def test_one_stray_row_is_no_finding_however_much_training_there_was():
    values = np.arange(150.0).tolist()
    assert one_field(float | None, np.tile(values, 7_000), [*values[1:], None]).verdict == "clean"


def test_one_bad_row_among_a_few_is_not_a_rise():
    training = pl.DataFrame({"day": date(2024, 1, 1), "note": np.arange(50_000.0)})
    assert (
        compare(Visit, training, [{"day": "2024-01-01", "note": 1}, {"day": "x"}]).verdict == "too_few_rows"
    )


def hours(count):
    return [datetime(2024, 3, 1, 6, tzinfo=UTC) + timedelta(hours=count * n / 500) for n in range(500)]


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        *[(datetime, hours(count)) for count in (3, 11, 40, 100, 9_000)],
        *[(float, 1_234_567_890 + np.linspace(0, spread, 500)) for spread in (9e3, 6e4, 1e6)],
        (float, np.linspace(40.7101, 40.7199, 500)),
        (str, [f"Department of Administrative and Regional Affairs, office {n % 4}" for n in range(500)]),
        (str, [f"{'warehouse/' * 6}{n % 4}{'/shelf' * 9}" for n in range(500)]),
    ],
)
def test_the_labels_of_a_plot_differ(annotation, values):
    (plot,) = one_field(annotation, values, values).fields[0].plots
    labels = [pair.label for pair in plot.pairs]
    ticks = [label for _, label in plot.ticks] if hasattr(plot, "ticks") else labels
    assert len(set(ticks)) == len(ticks) >= 2
    assert len(set(labels)) == len(labels)
    assert max(map(len, labels)) <= 40


def test_an_afternoon_is_not_labelled_as_the_next_day():
    (plot,) = one_field(datetime, hours(11), hours(11)).fields[0].plots
    assert [label[:13] for _, label in plot.ticks] == ["2024-03-01 08", "2024-03-01 14"]


def test_a_finding_tells_two_long_names_apart():
    old, new = (f"Department of Administrative and Regional Affairs, {end}" for end in ("north", "North"))
    (finding,) = one_field(str, [old, "other"] * 500, [new, "other"] * 500).findings
    assert 'North", which training never saw' in finding.message
    assert finding.message.endswith('north"?')


@pytest.mark.parametrize(
    ("contract", "text", "cause"),
    [("Visit", "day\n01/02/2024\n", "01/02/2024"), ("Visit", "", "is empty"), ("Vizit", "day\n", "Vizit")],
)
def test_a_check_that_cannot_run_replaces_yesterdays_green_page(cli, contract, text, cause):
    Path("features.py").write_text(
        "import datetime, colonnade\nclass Visit(colonnade.Contract):\n  day: datetime.date"
    )
    Path("today.csv").write_text("day\n2024-01-02\n")
    assert cli("validate", "Visit", "today.csv", "--html", "page.html").exit_code == 0
    Path("today.csv").write_text(text)
    assert cli("validate", contract, "today.csv", "--html", "page.html").exit_code != 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert 'class="cn-banner cn-bad"' in page
    assert cause in page
    assert "<time datetime=" in page


def test_a_failure_page_never_replaces_data(cli):
    Path("today.csv").write_text("day\n")
    assert cli("validate", "Visit", "page.html", "--html", "today.csv").exit_code == 2
    assert Path("today.csv").read_text() == "day\n"
