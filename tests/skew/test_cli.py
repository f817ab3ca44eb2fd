import json
from pathlib import Path

import polars as pl
import pytest
from sklearn.dummy import DummyClassifier

from colonnade import fit
from tests.skew.loans import TODAY, TRAINING, Loan, spoiled


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("skew") / "risk.model"
    labelled = TRAINING.with_columns(default=pl.int_range(pl.len()) % 2)
    fit(labelled, contract=Loan, target="default", estimator=DummyClassifier()).save(path)
    return path


def test_clean_data_exits_0(cli, model):
    TODAY.write_csv("today.csv")
    result = cli("skew", model, "today.csv")
    assert result.exit_code == 0
    assert result.output == "No skew in 7 fields: 5,000 current rows against 5,000 training rows.\n"


def test_a_finding_exits_1_and_still_writes_json_and_the_page(cli, model):
    spoiled("loan_amnt", pl.col("loan_amnt") * 100, every=100).write_csv("today.csv")
    result = cli("skew", model, "today.csv", "--json", "--html", "skew.html")
    assert result.exit_code == 1
    assert [finding["kind"] for finding in json.loads(result.stdout)["findings"]] == ["unit"]
    page = Path("skew.html").read_text(encoding="utf-8")
    assert "cents for dollars?" in page
    assert "risk.model against today.csv" in page


def test_a_bad_row_is_shown_by_its_line(cli, model):
    spoiled("term", "soon", every=4_000).write_csv("today.csv")
    result = cli("skew", model, "today.csv")
    assert result.exit_code == 0
    assert "line 4002" in result.output.replace(",", "")


def test_a_data_file_is_never_replaced_by_the_page(cli, model):
    TODAY.write_csv("today.csv")
    result = cli("skew", model, "--html", "today.csv")
    assert (result.exit_code, pl.read_csv("today.csv").height) == (2, 5_000)
    assert "must end in .html" in result.output


@pytest.mark.parametrize(
    ("arguments", "named"),
    [(["absent.csv"], "absent.csv"), (["today.csv", "--html", "no/page.html"], "folder no"), ([], "log")],
)
def test_what_is_absent_is_named_and_exits_2(cli, model, arguments, named):
    TODAY.write_csv("today.csv")
    result = cli("skew", model, *arguments)
    assert result.exit_code == 2
    assert named in result.stderr
    assert [path.name for path in Path().iterdir()] == ["today.csv"]
