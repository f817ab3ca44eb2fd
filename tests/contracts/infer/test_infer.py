"""`colonnade infer`: the file passes, and the source is worth editing."""

import ast
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import Model
from colonnade.cli.definitions import Definitions
from colonnade.contracts.files import write
from colonnade.contracts.infer import infer_source
from tests.contracts.files.forms import FORMS
from tests.contracts.files.reading import column
from tests.contracts.files.test_layout import reusing_fixtures


def passed(path):
    """The inferred source, once the file has passed it."""
    source = infer_source(path, name="Row")
    path.with_name("inferred.py").write_bytes(source.encode())
    Definitions(path.with_name("inferred.py")).contract("Row").validate_frame(path)
    return source


def test_the_source_reads_as_if_written_by_hand(cli, tmp_path):
    assert cli("infer", FORMS["units"](tmp_path)).stdout == EXPECTED


EXPECTED = """\
from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from colonnade import Contract, Unit


class Loans(Contract):
    # Inferred from 40 rows. Keep only the rules that will always hold.

    loan_id: str
    issue_d: date
    loan_amnt: float = Field(ge=0)  # 950.5 to 49,700.5
    term: Annotated[int, Unit("months")]
    int_rate: Annotated[float, Unit("%")]
    annual_inc: int | None = Field(ge=0)  # 24,000 to 1,974,000
    addr_state: Literal["DE", "NA", "US"]
    purpose: Literal["car", "house"]
    joint: bool
    town: Literal["Leeds, West", "Málaga", "São Paulo", 'The "Hub"', "Zürich"]
    loan_status: Literal["Charged Off", "Fully Paid"]
"""


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["Yes", "no"], "x: bool\n"),
        (["$1,200", "NA"], 'x: Annotated[int, Unit("$")] | None'),
        (["10,5 %", "2 %"], 'x: Annotated[float, Unit("%")]'),
        (["1 year", "2 years"], "x: str\n"),
        (["1,234 kg"], "could be 1234 kg or 1.234 kg"),
        (["car", "van"] * 15 + [" CAR"], 'x: Literal["car", "van"]  # Also written as " CAR".'),
        (["a", "A"] * 15, 'x: Literal["A", "a"]\n'),
        (["860xx", "309xx"], "x: str\n"),
        (["01/02/2024"], 'Format("%d/%m/%Y")'),
        (["1,234"], "could be 1234 or 1.234"),
        (["2024-01-15 09:30"], 'class Row(Contract, timezone="UTC"):'),
        (["", ""], "x: str | None  # No values were seen."),
    ],
)
def test_a_column_of_text_gets_its_likeliest_field(save, cells, said):
    assert said in passed(save(column(cells)))


def test_odd_column_names_become_aliases_and_never_code(tmp_path):
    names = [
        "Loan Amount ($)",
        "loanAmount",
        "loan_amount",
        "class",
        "2024",
        "date",
        "int",
        "json",
        "_id",
        "größe",
    ]
    names += [
        "model_config",
        "model_dump_x",
        "describe",
        "%",
        '"); import os; ("',
        "a\nb = 1 #",
        "\\",
        "½",
        "Field",
    ]
    pl.DataFrame(dict.fromkeys(names, date(2024, 1, 15))).write_parquet(tmp_path / "data.parquet")
    source = passed(tmp_path / "data.parquet")
    body = ast.parse(source).body[-1].body
    assert [type(line) for line in body] == [ast.AnnAssign] * len(names)
    assert 'loan_amount_2: dt.date = Field(alias="Loan Amount ($)")' in source
    assert "\n    date: dt.date\n" in source


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_star_is_a_name_like_any_other(tmp_path, extension):
    write(pl.DataFrame({"*": ["x"], "ab": [2.5]}), tmp_path / f"data.{extension}")
    assert 'column: str = Field(alias="*")' in passed(tmp_path / f"data.{extension}")


def test_typed_files_keep_their_types(tmp_path):
    values = {
        "price": Decimal("1.50"),
        "raw": b"x",
        "clock": time(1),
        "span": timedelta(1),
        "ratio": float("inf"),
        "gaps": float("nan"),
        "huge": 2**64 - 1,
        "vector": [0.5, 1.5, 2.5],
        "home address": {"zip code": "007", "since": datetime(2024, 1, 15)},
    }
    pl.DataFrame([values] * 30, schema_overrides={"huge": pl.UInt64}).write_parquet(tmp_path / "data.parquet")
    source = passed(tmp_path / "data.parquet")
    assert "price: Decimal = Field(decimal_places=2)" in source
    assert "vector: list[float] = Field(min_length=3, max_length=3)" in source
    assert 'class HomeAddress(Contract, timezone="UTC")' in source


def test_json_shows_which_keys_may_be_absent(save):
    records = [
        {"day": "2024-01-15", "n": "5", "id": 1, "tags": [1, "a", None]},
        {"day": "2024-01-16", "n": 6, "id": "x"},
    ]
    source = passed(save(json.dumps(records), "data.json"))
    assert "day: date\n    n: float  # Some values are numbers in quotes.\n" in source
    assert "tags: list[Annotated[str | None, Field(coerce_numbers_to_str=True)]] | None = None" in source


@pytest.mark.parametrize(
    ("content", "options", "code", "said"),
    [
        ('[{"a": 1}, {"a": [1]}]', [], 1, '"a" holds int and list values'),
        ("[]", [], 1, "nothing to infer from"),
        ("a\n1\n", ["--name", "a b"], 2, "cannot be the name of a class"),
        ("a,b\n1,2\nfooter\n", [], 0, "such as footers: 1, from line 3"),
    ],
)
def test_what_cannot_be_inferred_is_said(cli, content, options, code, said):
    result = cli("infer", "-", *options, input=content)
    assert (result.exit_code, said in result.output) == (code, True), result.output


SPELLINGS = [
    "1",
    "007",
    "-2.5",
    "1.234",
    "1,234",
    "2,5",
    "1e3",
    "NA",
    " ",
    "true",
    "Yes",
    "no",
    "5%",
    "2.5%",
    "$1,200",
]
SPELLINGS += [
    "2024-01-15",
    "01/02/2024",
    "13/02/2024",
    "2024-01-15T09:30:00Z",
    "2024-01-15 09:30",
    "9" * 20,
    "x",
]


@settings(reusing_fixtures, max_examples=40)
@given(
    name=st.text(min_size=1, max_size=5).filter(lambda name: name.isprintable() and name.strip()),
    cells=st.lists(st.sampled_from(SPELLINGS), min_size=1, max_size=3),
    extension=st.sampled_from(["csv", "jsonl", "parquet"]),
)
def test_any_file_passes_the_contract_inferred_from_it(tmp_path, name, cells, extension):
    write(pl.DataFrame({"first": 1, f"a {name}": cells * 15}), tmp_path / f"data.{extension}")
    passed(tmp_path / f"data.{extension}")


def test_a_text_column_that_says_na_gets_a_note_that_it_stays_text(save):
    source = passed(save("tail,seats\nN14228,149\nNA,NA\n"))
    assert "a str field keeps as text" in source
    assert "tail: str\n" in source or "tail: str  #" in source


def test_a_contract_for_a_model_lacks_the_target_and_learns_from_no_row_number_or_id(cli):
    rows = pl.DataFrame({"": range(60), "n": range(1, 61), "loan_id": [f"L{n}" for n in range(60)]})
    rows = rows.with_columns(shop_id=pl.col("n") % 3, rank=pl.col("n") * 7 % 60, bad=pl.col("n") % 2)
    rows.write_csv("loans.csv")
    Path("features.py").write_text(cli("infer", "loans.csv", "--target", "bad").stdout)
    assert cli("train", "Loans", "loans.csv", "--target", "bad", "-o", "loans.model").exit_code == 0
    model = Model.load("loans.model")
    assert model.description.names == ("n", "loan_id", "shop_id", "rank")
    assert model.columns == ("shop_id", "rank")
    assert 'no column "bda"' in cli("infer", "loans.csv", "--target", "bda").stderr


@pytest.mark.parametrize(
    "value", [date(2024, 1, 2), datetime(2024, 1, 2, 3), time(3), Decimal("1.25"), b"\0", UUID(int=7)]
)
def test_records_of_python_values_pass_what_is_inferred_from_them(value):
    scope = {}
    exec(infer_source([{"a": value}], name="Row"), scope)
    assert scope["Row"].check_frame([{"a": value}]).passed


def test_a_column_of_maps_is_a_dict(tmp_path):
    maps = pl.Series("prices", [{"tea": 2.5, "milk": None}, {}, None], pl.Map(pl.String, pl.Float64))
    maps.to_frame().write_parquet(tmp_path / "in.parquet")
    assert "prices: dict[str, float | None] | None" in passed(tmp_path / "in.parquet")
