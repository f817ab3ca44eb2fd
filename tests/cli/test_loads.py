"""Lookup tables and erasing many keys, as commands."""

import json
from pathlib import Path

import pytest

DEFINITIONS = """
from typing import Annotated
from pydantic import AfterValidator, Field
import colonnade as cn

class Shop(cn.Contract):
    shop: Annotated[str, AfterValidator(lambda code: f"s{code}")] = Field(validation_alias="Code")
    floor: int = Field(strict=True)
    country: str

shops = cn.Table("shops", Shop, key=("shop", "floor"))
"""
ROWS = ["01,1,FR", "02,1,DE", "03,1,ES", "04,1,IT"]


def load(cli, rows, *flags):
    Path("shops.csv").write_text("\n".join(["Code,floor,country", *rows, ""]))
    return cli("ingest", "shops", "shops.csv", "--snapshot", *flags)


def live(cli):
    return json.loads(cli("tables", "--json").stdout)[0]["live"]


@pytest.fixture
def run(cli):
    Path("features.py").write_text(DEFINITIONS)
    assert "4 rows written" in load(cli, ROWS, "--as-of", "2024-01-01").output
    return cli


def test_a_snapshot_that_lacks_most_keys_names_the_flag_that_allows_it(run):
    assert "4 rows stored already" in load(run, ROWS).output
    for rows, share in ((ROWS[:1], "0.75"), ([], "1")):
        refused = load(run, rows)
        assert (refused.exit_code, f"--max-deleted {share}" in refused.output) == (1, True)
        assert load(run, rows, "--max-deleted", share).exit_code == 0
        assert live(run) == len(rows)


def test_a_join_from_before_the_table_names_the_flag(run):
    Path("labels.csv").write_text("shop,floor,day\n01,1,2023-12-31\n")
    assert "--as-of" in run("join", "shops", "labels.csv", "--at", "day", "-o", "out.csv").output


@pytest.mark.parametrize("keys", [["01", "1", "03", "1"], ["--keys", "gone.csv"]])
def test_erasing_many_keys_says_which_and_asks(run, keys):
    Path("gone.csv").write_text("Code,floor,why\n01,1,asked\n03,1,asked\n")
    asked = run("erase", "shops", *keys)
    assert """2 keys of table "shops" for good: 's01|1', 's03|1'""" in asked.output
    assert (asked.exit_code, live(run)) == (2, 4)
    assert "2 changes erased" in run("erase", "shops", *keys, "--yes").output
    assert live(run) == 2


@pytest.mark.parametrize(
    ("words", "message"), [([], "name the keys"), (["01", "1", "03"], "one value for each")]
)
def test_an_erase_with_no_whole_keys_erases_nothing(run, words, message):
    assert message in run("erase", "shops", *words, "--yes").output
    assert live(run) == 4
