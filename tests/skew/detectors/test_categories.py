import uuid
from typing import Annotated, Literal

import numpy as np
import polars as pl
import pytest

from colonnade import Unique
from tests.skew.loans import TODAY, findings, kinds, one_field, spoiled

PURPOSE = pl.col("purpose")


def test_a_new_value_on_one_percent_of_rows_is_named():
    (finding,) = findings(spoiled("purpose", "crypto", every=100))
    assert (finding.kind, finding.share) == ("new_category", 0.01)
    assert finding.message == 'purpose: 1.0% of values are "crypto", which training never saw'


@pytest.mark.parametrize(
    ("spelling", "shown"),
    [
        ("Car", '"Car"'),
        ("car ", '"car "'),
        ("car\xa0", r'"car\u00a0"'),
        ("cars", '"cars"'),
        ("auto", '"auto"'),
    ],
)
def test_a_renamed_value_is_one_finding_that_names_the_old_one(spelling, shown):
    (finding,) = findings(spoiled("purpose", PURPOSE.replace("car", spelling)))
    assert finding.message.endswith(f'are {shown}, which training never saw: a new name for "car"?')


def test_every_value_in_capitals_is_one_finding():
    (finding,) = findings(spoiled("purpose", PURPOSE.str.to_uppercase()))
    assert finding.share == 1
    assert finding.examples[0] == '"DEBT" (44%, like "debt")'
    assert finding.message.endswith(", and more")


def test_a_rare_value_in_a_new_spelling_is_found():
    before = ["CA"] * 50_000 + ["ME"] * 40
    assert kinds(one_field(str, before, ["CA"] * 9_992 + ["me"] * 8)) == ["new_category"]


def test_one_stray_row_is_no_finding():
    assert findings(spoiled("purpose", "crypto", every=5_000)) == ()


def test_a_long_tail_of_rare_values_is_no_finding():
    random = np.random.default_rng(0)
    before, now = ([f"city {n}" for n in random.zipf(1.6, rows) % 300] for rows in (3_000, 50_000))
    assert set(now) - set(before)
    report = one_field(str, before, now)
    assert (report.fields[0].before.role, report.findings) == ("category", ())


def test_more_new_values_than_can_be_listed_are_all_counted():
    (finding,) = findings(spoiled("purpose", pl.col("loan_id"), every=2))
    assert (finding.kind, finding.share) == ("new_category", 0.5)


def test_a_changed_mix_names_the_value_that_moved_most():
    (finding,) = findings(spoiled("purpose", "wedding", every=4))
    assert finding.kind == "distribution"
    assert '"wedding" went from 5.' in finding.message


def test_a_rare_flag_that_becomes_common_is_found():
    (finding,) = one_field(bool, np.arange(5_000) < 50, np.arange(5_000) < 300).findings
    assert '"true" went from 1.0% to 6.0%' in finding.examples


def test_many_small_moves_add_up_to_a_finding():
    before = [f"c{n % 400}" for n in range(40_000)]
    now = before + [f"c{n % 200}" for n in range(30_000)]
    assert kinds(one_field(str, before, now)) == ["distribution"]


def test_a_choice_that_the_contract_refuses_is_named_too():
    report = one_field(Literal["car", "home"], ["car", "home"] * 500, ["Car", "home"] * 500)
    assert report.rejected_rows == 500
    assert [finding.message for finding in report.findings] == [
        'x: 50% of values are "Car", which training never saw: a new name for "car"?'
    ]


def test_a_new_code_among_a_few_whole_numbers_is_a_new_category():
    (finding,) = findings(spoiled("term", 48, every=50))
    assert finding.message == "term: 2.0% of values are 48, which training never saw"


def test_a_count_that_grows_is_a_shift_and_no_new_category():
    random = np.random.default_rng(0)
    assert kinds(one_field(int, random.poisson(1, 5_000), random.poisson(3, 5_000))) == ["distribution"]
    assert kinds(one_field(int, random.integers(5, size=900), random.integers(3, 7, 900))) == ["distribution"]


IDENTIFIERS = {
    "distinct text": (str, "x", lambda n: f"user-{n}"),
    "repeating ids": (str, "user_id", lambda n: f"u{10_000 + n // 10}"),
    "whole-number ids": (int, "userId", lambda n: n),
    "unique numbers": (Annotated[int, Unique()], "x", lambda n: n),
    "uuids": (uuid.UUID, "x", lambda n: str(uuid.UUID(int=n))),
    "rare remarks": (str, "x", lambda n: "" if n % 20 else f"remark number {n}"),
}


@pytest.mark.parametrize("rows", [300, 5_000])
@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_identifiers_and_free_text_are_not_categories(kind, rows):
    annotation, name, make = IDENTIFIERS[kind]
    rows *= 10 if kind in ("repeating ids", "rare remarks") else 1
    before, now = ([make(n) for n in range(start, start + rows)] for start in (0, rows))
    report = one_field(annotation, before, now, name=name)
    assert report.verdict == "clean"
    assert report.fields[0].before.labels == {}
    assert "identifier" in report.fields[0].note


def test_an_id_with_few_values_is_a_category():
    report = one_field(int, [1, 2, 3] * 200, [1, 2, 9] * 200, name="shop_id")
    assert kinds(report) == ["new_category"]


def test_free_text_that_is_cut_short_is_found():
    texts = [f"{row} {'word ' * (row % 40)}" for row in range(TODAY.height)]
    (finding,) = one_field(str, texts, [text[:20] for text in texts]).findings
    assert finding.message.endswith("to 20")
    assert "the median length went from" in finding.message
