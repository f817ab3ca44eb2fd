import gzip
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from colonnade.demo import load_loans
from colonnade.demo.sample import synthetic_loans

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = {"colonnade.db", "features.py", "loans.csv", "market.csv", "risk.model", "skew.html", "today.csv"}


def aucs(output):
    return [float(value) for value in re.findall(r"AUC (\d\.\d+)", output)]


@pytest.fixture
def small_file(cli):
    synthetic_loans().gather_every(8).write_csv("mine.csv")
    return Path("mine.csv")


def test_the_demo_tells_the_whole_story_twice_and_writes_only_in_its_folder(cli):
    first, second = cli("demo"), cli("demo")
    # A receipt names its store, and each run makes a new one.
    told = [re.sub(r"@[0-9a-f]{8}", "", run.output) for run in (first, second)]
    assert (first.exit_code, told[0]) == (0, told[1])
    for said in (
        "synthetic",
        "3 rows set aside",
        "annual_inc=45000.0",
        'anual_inc: Unknown field; did you mean "annual_inc"?',
        'annual_inc: "forty-five"',
        "All 6 training rows equal what was served",
        "cents for dollars?",
        '"crypto"',
    ):
        assert said in first.output
    assert [path.name for path in Path().iterdir()] == ["colonnade-demo"]
    assert {path.name for path in Path("colonnade-demo").iterdir()} >= FILES


def test_the_commands_that_the_demo_suggests_work(cli, small_file, monkeypatch):
    suggested = re.findall(r"^  colonnade (.*)$", cli("demo", "--loans", small_file).output, re.MULTILINE)
    monkeypatch.chdir("colonnade-demo")
    codes = {
        line.split()[0]: cli(*line.split()).exit_code for line in suggested if not line.startswith("serve")
    }
    assert codes == {"get": 0, "join": 0, "train": 0, "skew": 1}


def test_the_real_loans_reach_the_known_auc_with_each_months_figures(cli, public_data):
    output = cli("demo", "--loans", public_data / "loans/lending_club_2007_2011.csv.gz").output
    assert "4 rows set aside" in output
    assert 0.67 <= aucs(output)[0] < 0.75, "above that, a column leaks the label"
    loans, market = (
        pl.read_csv(f"colonnade-demo/{name}", try_parse_dates=True) for name in ("loans.csv", "market.csv")
    )
    months = loans.group_by("addr_state", month_end=pl.col("issue_d").dt.month_end())
    expected = months.agg(loans_issued=pl.len(), mean_amount=pl.col("loan_amnt").mean())
    assert_frame_equal(market, expected.sort("month_end", "addr_state"), check_dtypes=False, abs_tol=0.01)


def test_the_export_layout_gives_the_same_loans_and_reports_its_other_lines(public_data, capsys):
    clean = load_loans(public_data / "loans/lending_club_2007_2011.csv.gz")
    exported = load_loans(public_data / "loans/lending_club_export_layout.csv.gz")
    assert exported.sort(clean.columns).equals(clean.sort(clean.columns))
    assert (len(clean), clean["loan_amnt"].sum(), clean["default"].sum()) == (42_535, 471_701_350, 6_431)
    assert re.findall(r"line (\d+) is not a loan", capsys.readouterr().out) == ["39791", "42543", "42544"]


@pytest.mark.parametrize(
    ("spoil", "code", "said"),
    [
        (lambda path: path.unlink(), 2, "mine.csv"),
        (lambda path: path.write_text(path.read_text().replace("annual_inc", "income")), 1, "annual_inc"),
        (
            lambda path: path.write_text(path.read_text().replace(",36,", ",three years,", 1)),
            1,
            "three years",
        ),
        (lambda path: path.write_text("".join(path.read_text().splitlines(True)[:5])), 1, "several months"),
        (lambda path: path.write_text(path.read_text().splitlines(True)[0]), 1, "several months"),
        (lambda path: path.write_text(path.read_text().replace("Charged Off", "Fully Paid")), 1, "default"),
        (
            lambda path: path.write_text(re.sub("Charged Off|Fully Paid", "Current", path.read_text())),
            1,
            "repaid",
        ),
        (lambda path: path.write_bytes(gzip.compress(path.read_bytes())[:999]), 2, "mine.csv"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, small_file, spoil, code, said):
    spoil(small_file)
    result = cli("demo", "--loans", small_file, "--out", "deep/out")
    assert (result.exit_code, said in result.stderr) == (code, True), result.output
    assert not Path("deep").exists()


def test_the_demo_never_replaces_a_file_that_it_did_not_write(cli, small_file):
    Path("features.py").write_text("mine")
    result = cli("demo", "--loans", small_file, "--out", ".")
    assert (result.exit_code, "features.py of its own" in result.stderr) == (2, True)
    assert sorted(path.name for path in Path().iterdir()) == ["features.py", "mine.csv"]
    assert Path("features.py").read_text() == "mine"


def test_recent_departures_help_to_predict_late_flights_and_a_live_day_replays(tmp_path, monkeypatch):
    # Beside other tests, the threads of a fit spend minutes waiting for each other.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def printed_by(script):
        command = [sys.executable, EXAMPLES / "flights" / script, tmp_path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    output = printed_by("predict.py")
    timetable, with_weather, with_departures = aucs(output)
    assert 0.6 < timetable < with_weather < with_departures < 0.85, "above that, a flight sees its own delay"
    by_receipt, by_time, in_hindsight = map(int, re.findall(r"(\d+) rows differ", printed_by("serve.py")))
    assert (by_receipt, by_time) == (0, 0)
    assert in_hindsight > 100
    assert "1 rejected" in output
