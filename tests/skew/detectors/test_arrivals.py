import polars as pl
import pytest
from pydantic import Field

from colonnade import Contract, compare
from tests.skew.loans import TODAY, TRAINING, Loan, findings, kinds, one_field, spoiled

AS_TEXT = TODAY.with_columns(pl.col("annual_inc").cast(pl.String))


@pytest.mark.parametrize("current", [AS_TEXT, AS_TEXT.to_dicts(), AS_TEXT.to_pandas()], ids=type)
def test_numbers_sent_as_text_are_one_finding(current):
    assert [finding.message for finding in findings(current)] == [
        "annual_inc: 100% of values arrive as text, against 0% in training: has the sender changed?"
    ]


def test_text_that_now_comes_as_numbers_is_found_too():
    (finding,) = findings(TRAINING, AS_TEXT)
    assert "100% of values arrive as numbers" in finding.message


def test_one_sender_among_many_is_found():
    (finding,) = findings(TODAY.head(4_900).to_dicts() + AS_TEXT.tail(100).to_dicts())
    assert (finding.kind, finding.share) == ("coercion", pytest.approx(0.02))


def test_examples_say_where_and_how_values_came(tmp_path):
    records = TODAY.head(4_000).to_dicts() + AS_TEXT.tail(1_000).to_dicts()
    assert findings(records)[0].examples[0] == f'row 4000: "{TODAY["annual_inc"][4_000]}"'
    assert findings(TODAY, AS_TEXT)[0].examples[0] == f"row 0: {TODAY['annual_inc'][0]}"
    assert findings(TODAY.drop("verified"))[0].examples[0] == "row 0: left out"
    holed = spoiled("annual_inc", None, every=10)
    assert findings(holed.to_pandas())[0].examples == ("row 0: null", "row 10: null", "row 20: null")
    holed.write_csv(path := tmp_path / "today.csv")
    assert findings(path)[0].examples == ("line 2: null", "line 12: null", "line 22: null")


def test_text_that_cannot_be_compared_with_a_csv_is_a_note(tmp_path):
    TRAINING.write_csv(path := tmp_path / "training.csv")
    assert "arrive as text" in compare(Loan, path, AS_TEXT).to_json()["notes"]["annual_inc"]


def test_csv_cells_are_exempt_on_either_side(tmp_path):
    TODAY.write_csv(path := tmp_path / "today.csv")
    assert findings(path) == ()
    assert findings(AS_TEXT, path) == ()


def test_nulls_from_none_to_a_third_are_one_finding():
    (finding,) = findings(spoiled("annual_inc", None, every=3))
    assert finding.kind == "missing"
    assert finding.message == "annual_inc: 33% of values are null, against 0% in training"


def test_a_column_that_is_all_null_on_either_side_is_one_finding():
    empty = spoiled("annual_inc", None)
    for report in (compare(Loan, TRAINING, empty), compare(Loan, empty, TRAINING)):
        assert [(finding.kind, finding.share) for finding in report.findings] == [("missing", 1)]
        assert "cn-columns" in report.view()


def test_nulls_that_the_contract_refuses_are_named_too():
    report = compare(Loan, TRAINING, spoiled("loan_amnt", None, every=4))
    assert report.rejected_rows == 1_250
    assert [(finding.field, finding.kind, finding.share) for finding in report.findings] == [
        ("loan_amnt", "missing", 0.25)
    ]


def test_refused_nulls_are_named_under_an_alias_too():
    class Aliased(Contract):
        amount: float = Field(alias="Amount")

    report = compare(Aliased, [{"Amount": 1}] * 400, [{"Amount": 1}, {"Amount": None}] * 200)
    assert [(finding.field, finding.share) for finding in report.findings] == [("amount", 0.5)]


@pytest.mark.parametrize(("filler", "shown"), [(0.0, "0"), (-999.0, "-999"), (65_432.1, "65,432.1")])
def test_nulls_filled_with_a_number_are_one_cause(filler, shown):
    reference = spoiled("annual_inc", None, every=4, frame=TRAINING)
    (finding,) = findings(spoiled("annual_inc", filler, every=4), reference)
    assert finding.message.endswith(f"against 25% in training: {shown} for null?")


def test_a_label_that_became_null_is_one_cause():
    (finding,) = one_field(str | None, ["a", "b", "n/a"] * 300, ["a", "b", None] * 300).findings
    assert finding.message.endswith('null for "n/a"?')


def test_random_nulls_are_not_blamed_on_the_commonest_value():
    before = [0] * 19 + [1]
    (finding,) = one_field(int | None, before * 150, before * 100 + [None] * 1_000).findings
    assert finding.message.endswith("in training")


def test_a_field_left_to_its_default_is_one_finding():
    (finding,) = findings(TODAY.drop("verified"))
    assert finding.message == "verified: 100% of rows leave it to its default, against 0% in training"


def test_a_numeric_default_does_not_also_count_as_a_shift():
    class Income(Contract):
        annual_inc: float = 50_000

    records = [row if n % 2 else {} for n, row in enumerate(TODAY.select("annual_inc").to_dicts())]
    assert kinds(compare(Income, TRAINING, records)) == ["missing"]


def test_leaving_out_a_field_that_defaults_to_none_is_the_same_as_sending_null():
    class Note(Contract):
        x: int | None = None

    assert compare(Note, [{"x": 1}, {"x": None}] * 200, [{"x": 1}, {}] * 200).verdict == "clean"
    assert kinds(compare(Note, [{"x": 1}] * 400, [{"x": 1}, {}] * 200)) == ["missing"]
