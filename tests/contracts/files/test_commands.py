"""Each form of a file gives each command that reads one the result of the clean file."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from colonnade import ContractError, FeatureStore, Model
from colonnade.cli.definitions import Definitions
from colonnade.demo import load_loans
from tests.contracts.files.forms import CLEAN, DEFINITIONS, FORMS, ROWS, text


def succeeded(result):
    assert result.exit_code == 0, result.output
    return result.stdout


def validate(cli, path):
    return succeeded(cli("validate", "Loan", path, "-o", "-"))


def infer(cli, path):
    Path("inferred.py").write_bytes(succeeded(cli("infer", path, "--name", "Row")).encode())
    frame = Definitions("inferred.py").contract("Row").validate_frame(path)
    # With no contract, a word's case is the file's own, and a percentage cell is a fraction.
    return frame.drop("purpose", "int_rate", "joint").rows()


def ingest(cli, path):
    succeeded(cli("ingest", "loans", path, "--store", "new.db"))
    with FeatureStore("new.db") as store:
        found = store.get_many(Definitions("features.py").table("loans"), [row["loan_id"] for row in ROWS])
    Path("new.db").unlink()
    return [loan.model_dump() for loan in found]


def join(cli, path):
    succeeded(cli("join", "risk", path, "--at", "issue_d", "-o", "joined.parquet"))
    joined = pl.read_parquet("joined.parquet")
    assert 0 < joined["score"].null_count() < len(ROWS)
    return joined.select("loan_id", "score", *list(ROWS[0])[2:-1]).rows()


def train(cli, path):
    arguments = ["--target", "loan_status", "--at", "issue_d", "--holdout", "0", "-o", "new.model"]
    succeeded(cli("train", "Applicant", path, *arguments))
    fields = Model.load("new.model").profile.to_json()["fields"]
    # Only a typed file says whether its values came as numbers or as text.
    return {name: facts | {"as_numbers": None, "as_text": None} for name, facts in fields.items()}


def score(cli, path):
    rows = json.loads(succeeded(cli("score", "risk.model", path, "--json")))
    return [
        [value for name, value in row.items() if name.strip().lower().replace(" ", "_") != "loan_id"]
        for row in rows
    ]


def skew(cli, path):
    return json.loads(succeeded(cli("skew", "risk.model", path, "--json")))


def demo(cli, path):
    # The demo reads its file here alone, and needs more loans than these for the rest.
    # Its purpose is free text, which is kept as written.
    return load_loans(path).with_columns(pl.col("purpose").str.strip_chars().str.to_lowercase()).rows()


COMMANDS = [validate, infer, ingest, join, train, score, skew, demo]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("clean"), {}


@pytest.fixture
def result_of_clean(cli, tmp_path, shared):
    """Puts the definitions, a store and a model in the folder. They and each result are made once."""
    folder, results = shared
    clean = CLEAN(folder)
    if not results:
        Path("features.py").write_text(DEFINITIONS)
        scores = "".join(f"{row['loan_id']},2011-06-15,{index}\n" for index, row in enumerate(ROWS))
        succeeded(cli("ingest", "scores", "-", input="loan_id,scored,score\n" + scores))
        succeeded(cli("train", "Applicant", clean, "--target", "loan_status", "-o", "risk.model"))
        shutil.copytree(tmp_path, folder, dirs_exist_ok=True)
    for name in "features.py", "colonnade.db", "risk.model":
        shutil.copy(folder / name, tmp_path)

    def result(command):
        if command not in results:
            results[command] = command(cli, clean)
        return results[command]

    return result


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_form_gives_the_result_of_the_clean_file(cli, tmp_path, result_of_clean, command, form):
    expected, path = result_of_clean(command), FORMS[form](tmp_path)
    if (command, form) == (demo, "dollars"):
        with pytest.raises(ContractError, match="Unit"):
            demo(cli, path)
    else:
        assert command(cli, path) == expected


def test_the_clean_file_gives_its_rows(result_of_clean):
    assert result_of_clean(ingest) == ROWS


READING = {
    "validate": ["validate", "Loan"],
    "ingest": ["ingest", "loans"],
    "join": ["join", "--at", "issue_d", "-o", "out.csv", "risk"],
    "train": ["train", "--target", "loan_status", "-o", "out.model", "Applicant"],
    "score": ["score", "-o", "out.csv", "risk.model"],
    "skew": ["skew", "risk.model"],
}


@pytest.mark.parametrize("command", READING)
def test_standard_input_is_a_file(cli, result_of_clean, command):
    result_of_clean(validate)
    succeeded(cli(*READING[command], "-", input=text(separator=";")))


@pytest.mark.parametrize("command", [*READING, "demo"])
@pytest.mark.parametrize(
    ("content", "code", "said"),
    [
        (text(loan_amnt=lambda _: "1,234"), 1, 'line 2, loan_amnt: "1,234" could be 1234 or 1.234'),
        (text().replace("town", "TERM", 1), 1, 'two columns are named "term"'),
        ("", 2, "is empty"),
    ],
    ids=["two-ways", "two-columns", "empty"],
)
def test_a_refusal_names_its_cause_and_writes_nothing(
    cli, save, result_of_clean, command, content, code, said
):
    result_of_clean(validate)
    result = cli(*READING.get(command, ["demo", "--out", "out.demo", "--loans"]), save(content))
    assert (result.exit_code, said in result.output) == (code, True), result.output
    assert list(Path().glob("out.*")) == []


@pytest.mark.parametrize("command", [command for command in READING if command != "skew"])
def test_a_short_row_and_a_footer_are_rejected_with_their_lines(cli, save, result_of_clean, command):
    result_of_clean(validate)
    path = save("Loans\n" + text(layout=lambda rows: [*rows[:3], rows[3][:-2], *rows[4:], [], ["40 loans"]]))
    stopped = cli(*READING[command], path)
    assert (stopped.exit_code, "line 5" in stopped.output, "line 44" in stopped.output) == (1, True, True)
    cli(*READING[command], path, "--rejects", "bad.csv")
    assert list(pl.read_csv("bad.csv")["rejected_line"]) == [5, 44]
