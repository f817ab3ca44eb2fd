import json
import runpy
from pathlib import Path

import pytest

from colonnade import FeatureStore
from colonnade.testing import FakeClock

DEFINITIONS = """
from datetime import datetime, timedelta
from pydantic import Field
import colonnade as cn

class Income(cn.Contract):
    user: int = Field(strict=True)
    region: str
    at: datetime
    income: float = Field(ge=0)

class Request(cn.Contract):
    user: int
    region: str

INCOMES = cn.Table("incomes", Income, key=("user", "region"), event_time="at")
loan = cn.FeatureSet("loan", request=Request, tables=[INCOMES])
"""
ROWS = "user,region,at,income\n1,NA,2024-01-01T00:00:00Z,10\n1,NA,2024-02-01T00:00:00Z,20\n"


@pytest.fixture
def empty(cli):
    Path("features.py").write_text(DEFINITIONS)
    Path("incomes.csv").write_text(ROWS)
    Path("labels.csv").write_text("user,region,day\n1,NA,2024-01-15\n2,NA,2024-01-15\n")
    return cli


@pytest.fixture
def run(empty):
    assert "2 rows written" in empty("ingest", "incomes", "incomes.csv").output
    return empty


def answer(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_get_prints_the_row_now_and_earlier(run):
    assert "income  20.0" in run("get", "incomes", 1, "NA").output
    assert answer(run("get", "INCOMES", 1, "NA", "--as-of", "2024-01-15", "--json"))["row"]["income"] == 10
    assert "lost: its event is older" in run("get", "incomes", 1, "NA", "--explain").output
    assert answer(run("get", "incomes", 2, "NA", "--json")) == {"status": "missing", "row": None}


def test_get_prints_a_row_whose_every_value_is_long(cli):
    Path("features.py").write_text(
        "import colonnade as cn\n"
        "class Page(cn.Contract):\n    digest: str\n    title: str\n"
        "pages = cn.Table('pages', Page, key='digest')\n"
    )
    digest, title = "ab" * 32, "A title of well over forty characters in all"
    Path("pages.csv").write_text(f"digest,title\n{digest},{title}\n")
    assert cli("ingest", "pages", "pages.csv").exit_code == 0
    assert cli("get", "pages", digest).output == f'  digest  "{digest}"\n  title   "{title}"\n'


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("get incomes 1", 2, "one value for each field"),
        ("get incomes 2.9 NA", 1, "user"),
        ("get income 1 NA", 2, 'did you mean "incomes"'),
        ("get incomes 1 NA --as-of soon", 2, "'soon' is not a time"),
        ("ingest incomes absent.csv", 2, "absent.csv"),
        ("ingest incomes labels.csv", 1, "income"),
        ("join loan labels.csv -o out.csv", 2, "--at"),
        ("join loan labels.csv --at dya -o out.csv", 1, "choose from user, region, day"),
        ("join loan labels.csv --at day -o labels.csv", 2, "overwritten"),
        ("train loan labels.csv --target day -o out.csv", 1, 'join the rows to "loan"'),
        ("join loan labels.csv --at ^day$ -o out.csv", 2, "rename the column"),
        ("backup labels.csv", 2, "labels.csv"),
        ("ingets incomes incomes.csv", 2, 'did you mean "ingest"'),
    ],
)
def test_a_mistake_is_named(run, arguments, code, said):
    result = run(*arguments.split())
    assert (result.exit_code, said in result.stderr) == (code, True), result.output
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "get incomes 1 NA",
        "delete incomes 1 NA",
        "erase incomes 1 NA",
        "tables",
        "compact",
        "verify",
        "backup b.db",
    ],
)
def test_only_ingest_creates_a_store(empty, arguments):
    assert empty(*arguments.split()).exit_code == 2
    assert list(Path().glob("*.db*")) == []


def test_one_bad_cell_stops_an_ingest_unless_it_is_set_aside(empty):
    Path("incomes.csv").write_text(ROWS + "2,EU,2024-01-01T00:00:00Z,lots\n")
    refused = empty("ingest", "incomes", "incomes.csv")
    assert (refused.exit_code, "line 4" in refused.stderr, list(Path().glob("*.db*"))) == (1, True, [])
    report = answer(empty("ingest", "incomes", "incomes.csv", "--rejects", "bad.csv", "--json"))
    assert (report["written"], report["rejected"]) == (2, 1)
    assert "lots" in Path("bad.csv").read_text()


@pytest.mark.parametrize("name", ["loan", "incomes", "features.py:loan"])
def test_join_prints_rows_on_one_stream_and_counts_on_the_other(run, name):
    result = run("join", name, "labels.csv", "--at", "day", "--status", "-o", "-")
    assert result.stdout.splitlines()[1:] == ["1,NA,2024-01-15,10.0,found", "2,NA,2024-01-15,,missing"]
    assert "reconstructed" in result.stderr


def test_delete_keeps_history_and_erase_does_not(run):
    earlier = ("get", "incomes", 1, "NA", "--as-of", "2024-01-15", "--json")
    assert run("delete", "incomes", 1, "NA").exit_code == 0
    assert "no row (deleted)" in run("get", "incomes", 1, "NA").output
    assert answer(run(*earlier))["status"] == "found"
    assert answer(run("erase", "incomes", 1, "NA", "--json"))["changes"] == 3
    assert answer(run(*earlier))["status"] == "missing"


@pytest.mark.parametrize(
    "arguments",
    ["train Request incomes.csv --target income -o", "validate Income incomes.csv --html", "cells save"],
)
def test_no_output_takes_the_place_of_a_store(run, arguments):
    assert run(*arguments.split(), "colonnade.db").exit_code == 2
    assert answer(run("verify", "--json"))["changes"] == 2


def test_a_backup_is_a_store(run):
    assert answer(run("compact", "--json"))["tables"] == 1
    assert run("backup", "copy.db").exit_code == 0
    assert answer(run("verify", "--store", "copy.db", "--json"))["changes"] == 2
    assert answer(run("tables", "--store", "copy.db", "--json")) == answer(run("tables", "--json"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "there is no definitions file features.py"),
        ("x = (", "features.py, line 1"),
        ("\nimport absent_package", "features.py, line 2: ModuleNotFoundError"),
        (DEFINITIONS.replace('event_time="at"', 'event_time="att"'), 'line 16: table "incomes"'),
        (DEFINITIONS + 'other = cn.Table("incomes", Income, key="user", event_time="at")', "twice"),
        ("from pydantic import BaseModel\nclass Income(BaseModel): ...", "subclass of colonnade.Contract"),
    ],
)
def test_a_broken_definitions_file_is_named_with_its_line(empty, text, said):
    Path("features.py").unlink() if text is None else Path("features.py").write_text(text)
    result = empty("validate", "Income", "incomes.csv")
    assert (result.exit_code, said in result.stderr) == (2, True), result.output


def test_get_of_a_feature_set_names_what_can_be_read(run):
    result = run("get", "loan", 1)
    assert (result.exit_code, "which holds no rows; name incomes" in result.stderr) == (2, True)


def test_an_empty_time_is_refused_rather_than_taken_as_now(run):
    result = run("get", "incomes", 1, "NA", "--as-of", "")
    assert (result.exit_code, "'' is not a time" in result.stderr) == (2, True)


def test_a_variable_that_holds_a_renamed_table_can_be_joined(run):
    Path("features.py").write_text(DEFINITIONS + 'earlier = INCOMES.prefixed("earlier_")\n')
    for name, columns in (("earlier", "earlier_income"), ("incomes, earlier", "income,earlier_income")):
        assert run("join", name, "labels.csv", "--at", "day", "-o", "out.csv").exit_code == 0
        assert Path("out.csv").read_text().splitlines()[0] == f"user,region,day,{columns}"


def test_the_table_that_is_suggested_for_an_inferred_contract_works_once_its_key_is_named(empty):
    inferred = empty("infer", "incomes.csv").stdout
    Path("features.py").write_text(inferred)
    suggested = empty("ingest", "incomes", "incomes.csv").stderr.partition("\n")[2]
    Path("features.py").write_text(inferred + suggested.replace("FIELD", "user"))
    assert "2 rows written" in empty("ingest", "incomes", "incomes.csv").output


def test_a_gap_is_refused_until_a_flag_says_how_to_read_it(empty):
    Path("trial.csv").write_text("user,region,at,income\n1,NA,2023-12-01T00:00:00Z,5\n")
    declared = runpy.run_path("features.py")
    with FeatureStore("colonnade.db", clock=FakeClock()) as store:
        store.ingest(declared["INCOMES"], "trial.csv")
    empty("ingest", "incomes", "incomes.csv")
    get = "get", "incomes", 1, "NA", "--as-of", "2024-01-15", "--json"
    join = "join", "loan", "labels.csv", "--at", "day", "-o", "out.csv"
    for refused in (empty(*get), empty(*join)):
        assert refused.exit_code != 0
        assert "--no-hindsight" in refused.output
    for flag, income in (("--no-hindsight", 5), ("--hindsight", 10)):
        assert answer(empty(*get, flag))["row"]["income"] == income
        assert empty(*join, flag).exit_code == 0
        assert Path("out.csv").read_text().splitlines()[1].endswith(f",{income}.0")
