"""`colonnade validate`."""

import json
from pathlib import Path

import polars as pl
import pytest

from colonnade.cli.definitions import Definitions
from colonnade.contracts.files.inputs import BLOCK_BYTES

BAD = "name,amount\nada,10\n=cmd(),<b>ten</b>\nbob\ncy,-1\n"


@pytest.fixture(autouse=True)
def definitions(save):
    source = "from pydantic import Field\nfrom colonnade import Contract\n"
    save(source + "class Sale(Contract):\n    name: str\n    amount: int = Field(ge=0)\n", "features.py")


def test_a_clean_file_passes(cli, save):
    save("amount,name\n10,ada\n")
    result = cli("validate", "features.py:Sale", "data.csv", "-o", "out.parquet")
    assert (result.exit_code, result.output) == (
        0,
        "data.csv: 1 row passed Sale\nValid rows written to out.parquet: 1.\n",
    )
    assert pl.read_parquet("out.parquet").to_dicts() == [{"name": "ada", "amount": 10}]


def test_bad_rows_are_summarised_split_from_the_rest_and_exit_1(cli, save):
    save(BAD)
    result = cli("validate", "Sale", "data.csv", "-o", "-", "--rejects", "bad.csv", "--html", "page.html")
    assert (result.exit_code, result.stdout) == (1, "name,amount\nada,10\n")
    assert "data.csv: 3 of 4 rows failed Sale" in result.stderr
    assert 'line 3: "<b>ten</b>"' in result.stderr
    assert pl.read_csv("bad.csv").select("name", "rejected_line").rows() == [
        ("'\\=cmd()", 3),
        ("bob", 4),
        ("cy", 5),
    ]
    assert "&lt;b&gt;ten" in Path("page.html").read_text()


def test_json_counts_every_error_and_lists_the_first(cli, save):
    long_name = "a" * (BLOCK_BYTES // 900)  # The errors that are listed come from two blocks.
    save("name,amount\n" + f"{long_name},x\n" * 1200 + "b,-1\n")
    found = json.loads(cli("validate", "Sale", "data.csv", "--json").stdout)
    assert (found["passed"], found["rows"], found["rows_rejected"]) == (False, 1201, 1201)
    assert [(problem["type"], problem["count"]) for problem in found["problems"]] == [
        ("int_parsing", 1200),
        ("greater_than_equal", 1),
    ]
    assert [error["line"] for error in found["errors"]] == list(range(2, 1002))


def test_an_error_in_a_folder_names_its_file(cli, save):
    save("name,amount\nada,1\n", "1.csv")
    save(BAD, "2.csv")
    assert "2.csv, line 5: -1" in cli("validate", "Sale", "*.csv").output


def test_a_wrong_column_stops_the_check_and_writes_no_rows(cli, save):
    save("name,amout\nada,1\n")
    result = cli("validate", "Sale", "data.csv", "-o", "out.csv", "--html", "page.html")
    assert (result.exit_code, Path("out.csv").exists()) == (1, False)
    assert "amout" in result.output
    assert "amout" in Path("page.html").read_text()
    assert json.loads(cli("validate", "Sale", "data.csv", "--json").stdout)["passed"] is False


def test_extra_columns_need_the_flag(cli, save):
    save("name,amount,notes\nada,1,x\n")
    assert [cli("validate", "Sale", "data.csv", *flag).exit_code for flag in ([], ["--ignore-extra"])] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["-o", "data.csv"],
        ["--rejects", "./data.csv"],
        ["--html", "data.csv"],
        ["-o", "x.csv", "--rejects", "x.csv"],
        ["-o", "-", "--rejects", "-"],
    ],
)
def test_no_output_lands_on_the_input_or_on_another(cli, save, options):
    path = save(BAD)
    assert cli("validate", "Sale", "data.csv", *options).exit_code == 2
    assert (path.read_text(), Path("x.csv").exists()) == (BAD, False)


def inferred(cli, path):
    Path("inferred.py").write_bytes(cli("infer", path, "--name", "Row").stdout_bytes)
    return Definitions("inferred.py").contract("Row")


def test_the_export_layout_gives_the_loans_of_the_clean_file(cli, public_data):
    export = public_data / "loans" / "lending_club_export_layout.csv.gz"
    checked = inferred(cli, export).check_frame(export)
    assert (len(checked.valid), checked.valid["loan_amnt"].sum()) == (42_535, 471_701_350)
    assert list(checked.errors["line"]) == [39_791, 42_543, 42_544]
    clean = pl.read_csv(
        export.with_name("lending_club_2007_2011.csv.gz"), infer_schema_length=None, try_parse_dates=True
    )
    shared = [name for name in clean.columns if name in checked.valid.columns and name != "emp_length"]
    assert len(shared) > 20
    assert checked.valid[shared].sort(shared).equals(clean[shared].sort(shared))


@pytest.mark.parametrize(
    ("name", "rows", "column"), [("flights", 336_776, "dep_time"), ("weather", 26_115, "wind_gust")]
)
def test_the_flights_files_read_with_their_missing_values(cli, public_data, name, rows, column):
    path = public_data / "flights" / f"{name}.csv.gz"
    frame = inferred(cli, path).validate_frame(path)
    assert len(frame) == rows
    assert frame[column].has_nulls()
    assert frame[column].equals(pl.read_csv(path, null_values="NA", infer_schema_length=None)[column])
