import json
from io import StringIO
from pathlib import Path

import polars as pl
import pytest

from colonnade import Model
from tests.model.loans import loans

DEFINITIONS = """
from datetime import date
from pydantic import Field, field_validator
from colonnade import Contract

class Loan(Contract):
    loan_amnt: float = Field(gt=0)
    annual_inc: float | None
    purpose: str

class Capped(Loan):
    @field_validator("loan_amnt")
    @classmethod
    def cap(cls, value):
        return min(value, 20000)
"""


@pytest.fixture
def train(cli):
    Path("features.py").write_text(DEFINITIONS)
    loans().write_csv("loans.csv")
    loans(3).with_columns(loan_amnt=pl.Series(["900", "lots", "800"])).write_csv("bad.csv")
    return lambda *options, contract="Loan", file="loans.csv", target="default", out="loans.model": cli(
        "train", contract, file, "--target", target, "-o", out, *options
    )


def test_train_prints_the_metric_beside_a_baseline(train):
    result = train("--at", "issued")
    assert result.exit_code == 0, result.output
    assert "Held out the latest by issued: AUC 0.9" in result.output
    assert "(guessing: 0.500)" in result.output
    assert Model.load("loans.model").rows == 400


def test_train_reports_as_json(train):
    report = json.loads(train("--json", target="loss").stdout)
    assert (report["task"], report["holdout"]["metric"], report["holdout"]["rows"]) == (
        "regression",
        "RMSE",
        80,
    )
    assert json.loads(train("--json", "--holdout", 0).stdout)["holdout"] is None


def test_train_says_when_the_model_has_learned_nothing(train):
    assert "no better than that baseline" in train(target="id").output


def test_train_sets_bad_rows_aside_on_request(train):
    loans().with_columns(loan_amnt=pl.when(id=7).then(0).otherwise("loan_amnt")).write_csv("loans.csv")
    assert "Set aside in aside.csv: 1" in train("--rejects", "aside.csv").output


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ({"file": "bad.csv"}, 1, "lots"),
        ({"file": "absent.csv"}, 2, "absent.csv"),
        ({"target": "defualt"}, 1, "defualt"),
        ({"target": "purpose"}, 2, "also a field"),
        ({"contract": "Lone"}, 2, "Loan"),
        ({"out": "absent/loans.model"}, 2, "does not exist"),
        ({"out": "loans.csv"}, 2, "loans.csv"),
    ],
)
def test_a_failed_train_says_why_and_writes_nothing(train, options, exit_code, message):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    result = train(**options)
    assert (result.exit_code, message in result.stderr) == (exit_code, True), result.output
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_score_adds_the_scores_to_each_row_with_no_definitions(train, cli):
    train("--holdout", 0)
    Path("features.py").unlink()
    expected = Model.load("loans.model").score_frame(loans())
    assert "400" in cli("score", "loans.model", "loans.csv", "-o", "scored.parquet").output
    for scored in [
        pl.read_parquet("scored.parquet"),
        pl.read_csv(StringIO(cli("score", "loans.model", "loans.csv").stdout)),
        pl.DataFrame(json.loads(cli("score", "loans.model", "loans.csv", "--json").stdout)),
    ]:
        assert scored.select("id", *expected.columns).equals(loans().select("id").hstack(expected))
    again = cli("score", "loans.model", "scored.parquet")
    assert (again.exit_code, 'already has a column "prediction"' in again.stderr) == (2, True)


def test_score_stops_at_a_bad_row_or_sets_it_aside(train, cli):
    train("--holdout", 0)
    refused = cli("score", "loans.model", "bad.csv", "-o", "scored.csv")
    assert (refused.exit_code, "lots" in refused.stderr, Path("scored.csv").exists()) == (1, True, False)
    result = cli("score", "loans.model", "bad.csv", "--rejects", "aside.csv")
    assert pl.read_csv(StringIO(result.stdout))["id"].to_list() == [0, 2]
    assert "Set aside in aside.csv: 1" in result.stderr


def test_score_finds_a_contract_with_validators_in_the_definitions(train, cli):
    train("--holdout", 0, contract="Capped")
    assert cli("score", "loans.model", "loans.csv").exit_code == 0
    drifted = cli("score", "loans.model", "loans.csv", "--contract", "Loan")
    assert (drifted.exit_code, "loan_amnt" in drifted.stderr) == (2, True)

    Path("features.py").rename("elsewhere.py")
    assert "--contract" in cli("score", "loans.model", "loans.csv").stderr
    assert cli("score", "loans.model", "loans.csv", "--contract", "elsewhere.py:Capped").exit_code == 0


def test_a_name_in_a_model_file_never_picks_a_file_to_import(train, cli):
    Path("odd.py").write_text(
        DEFINITIONS + "Odd = type(Capped)('odd.py:Odd', (Capped,), {'__module__': __name__})"
    )
    assert train("--holdout", 0, contract="odd.py:Odd").exit_code == 0
    assert "--contract" in cli("score", "loans.model", "loans.csv").stderr
