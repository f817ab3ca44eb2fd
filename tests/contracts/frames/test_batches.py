"""The stream of checked batches that the store, models and skew are built on."""

from datetime import date
from typing import Annotated

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from colonnade import Contract, ContractError, Unique
from colonnade.contracts.frames import accepted_batches, check_batches, like
from colonnade.contracts.frames.arrivals import Arrival
from colonnade.errors import ColonnadeError, UsageError
from tests.contracts.edges import contract_of


class Loan(Contract):
    amount: float = Field(gt=0, alias="Amount")
    term: int = 36


FRAME = pl.DataFrame({"label": [0, 1, None, 1, 0], "Amount": [1, -2, 3, 4, -5], "note": list("abcde")})


@pytest.mark.parametrize(
    "make", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_arrow, lambda f: iter(f.to_dicts())]
)
def test_rows_are_numbered_across_batches_with_their_other_columns_beside_them(make):
    batches = list(check_batches(Loan, make(FRAME), ignore_extra=True, keep=["label"], batch_rows=2))
    assert [(batch.size, batch.rejected_count) for batch in batches] == [(2, 1), (2, 0), (1, 1)]
    assert [row for batch in batches for row in batch.rows] == [0, 2, 3]
    assert [row for batch in batches for row in batch.others.rows()] == [(0,), (None,), (1,)]
    assert [row for batch in batches for row in batch.errors["row"]] == [1, 4]


def test_fields_and_other_columns_come_in_the_order_of_the_input():
    (batch,) = check_batches(Loan, FRAME.to_pandas(), keep=["label", "note"], others=True)
    assert batch.beside_others().rows(named=True)[1] == {
        "label": None,
        "amount": 3.0,
        "note": "c",
        "term": 36,
    }
    assert batch.beside_others().columns == ["label", "amount", "note", "term"]
    assert list(like(FRAME.to_pandas(), batch.valid, rows=batch.rows).index) == [0, 2, 3]


def test_a_contract_of_no_fields_passes_every_row():
    class Nothing(Contract): ...

    for data in (FRAME, FRAME.to_dicts()):
        (batch,) = check_batches(Nothing, data, ignore_extra=True, others=True)
        assert batch.beside_others().equals(FRAME)


def test_a_column_to_keep_must_be_there_and_is_not_an_unknown_one():
    with pytest.raises(ContractError, match='"lable": Missing column; did you mean "label"'):
        list(check_batches(Loan, FRAME, ignore_extra=True, keep=["lable"]))
    (batch,) = check_batches(Loan, FRAME.drop("note").to_dicts(), keep=["label"])
    assert batch.valid.height == 3


def test_a_class_that_is_no_contract_is_refused():
    with pytest.raises(UsageError, match="is not a contract"):
        list(check_batches(dict, FRAME))


def test_arrivals_count_numbers_texts_and_defaults_before_validation(tmp_path):
    def arrivals(data):
        return next(check_batches(Loan, data)).arrivals

    records = [{"Amount": "1", "term": 1}, {"amount": 2.0}, {"Amount": None}]
    assert arrivals(records) == {
        "amount": Arrival(numbers=1, texts=1),
        "term": Arrival(numbers=1, defaults=2),
    }
    assert arrivals(pd.DataFrame({"Amount": [1, None]})) == {
        "amount": Arrival(numbers=1),
        "term": Arrival(defaults=2),
    }
    assert arrivals(pd.DataFrame({"Amount": [1, "2"]}))["amount"] == Arrival(numbers=1, texts=1)
    assert arrivals(pl.DataFrame({"Amount": ["1"]}))["amount"] == Arrival(texts=1)
    (tmp_path / "in.csv").write_text("Amount\n1\n")
    assert arrivals(tmp_path / "in.csv")["amount"] == Arrival()


def unlabelled(batch):
    labels = batch.others["label"]
    return batch.refuse(labels.is_null(), field="label", type="missing", message="No label", values=labels)


def test_one_bad_row_stops_the_stream_and_all_errors_are_raised():
    frame = pl.concat([FRAME.head(1), FRAME.head(1), FRAME])
    stream = accepted_batches(Loan, frame, rule=unlabelled, keep=["label", "note"], batch_rows=2)
    assert next(stream).valid.height == 2
    with pytest.raises(ContractError) as raised:
        next(stream)
    assert raised.value.errors.select("row", "field").rows() == [(3, "Amount"), (4, "label"), (6, "Amount")]


def test_bad_rows_are_set_aside_as_they_came_with_their_reasons(tmp_path):
    options = {"rule": unlabelled, "keep": ["label", "note"], "batch_rows": 2}
    batches = list(accepted_batches(Loan, FRAME, rejects=tmp_path / "bad.parquet", **options))
    assert [row for batch in batches for row in batch.rows] == [0, 3]
    assert pl.read_parquet(tmp_path / "bad.parquet").rows() == [
        (1, -2, "b", 1, "Amount: Input should be greater than 0"),
        (None, 3, "c", 2, "label: No label"),
        (0, -5, "e", 4, "Amount: Input should be greater than 0"),
    ]


@pytest.mark.parametrize("name", ["bad.csv", "bad.parquet"])
def test_records_of_changing_shape_can_all_be_set_aside(tmp_path, name):
    records = [{"Amount": -1}, {"Amount": 1}, {"Amount": "x", "term": 5}, {"Amount": 1, "odd": [1]}]
    list(accepted_batches(Loan, iter(records), rejects=tmp_path / name, batch_rows=2))
    aside = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(tmp_path / name)
    assert aside["rejected_row"].to_list() == [0, 2, 3]
    assert aside.cast(pl.String).select("Amount", "term").rows() == [("-1", None), ("x", "5"), ("1", None)]


def test_the_rejects_file_is_only_a_header_when_nothing_is_bad_and_absent_when_the_work_fails(tmp_path):
    list(accepted_batches(Loan, pl.DataFrame({"Amount": [1]}), rejects=tmp_path / "none.csv"))
    assert (tmp_path / "none.csv").read_text().strip() == "Amount,rejected_row,rejected_because"
    stream = accepted_batches(Loan, FRAME, rejects=tmp_path / "half.csv", ignore_extra=True, batch_rows=2)
    next(stream)
    stream.close()
    assert [path.name for path in tmp_path.iterdir()] == ["none.csv"]


def test_a_file_gives_lines_and_its_unreadable_rows_are_rejected_too(tmp_path):
    path = tmp_path / "today.csv"
    path.write_text("Amount,term\n1,36\nforty-five,36\n2,36,extra\n-3,36\n4,60\n")
    checked = Loan.check_frame(path)
    assert checked.valid["amount"].to_list() == [1, 4]
    assert checked.errors.select("row", "line").rows() == [(1, 3), (2, 4), (3, 5)]
    assert checked.rejected["Amount"].to_list() == ["forty-five", "2,36,extra", "-3"]
    assert "3 rows of" in repr(checked)
    assert 'line 3: "forty-five"' in repr(checked)
    with pytest.raises(ColonnadeError):
        list(accepted_batches(Loan, path, rejects=path))


def test_errors_from_a_folder_name_their_files(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("Amount\n-1\n")
    assert "b.csv, line 2: -1" in repr(Loan.check_frame(tmp_path))
    list(accepted_batches(Loan, tmp_path / "*.csv", rejects=tmp_path / "bad.parquet"))
    assert [name[-5:] for name in pl.read_parquet(tmp_path / "bad.parquet")["rejected_file"]] == [
        "a.csv",
        "b.csv",
    ]


@given(
    st.lists(st.none() | st.integers(0, 30), max_size=60),
    st.integers(1, 9),
    st.sampled_from([int, str, date]),
)
def test_unique_holds_across_batches_of_any_size(numbers, batch_rows, base):
    column = pl.Series(numbers, dtype=pl.Int32).cast(pl.DataType.from_python(base))
    batches = check_batches(
        contract_of(Annotated[base | None, Unique()]), column.to_frame("x"), batch_rows=batch_rows
    )
    firsts = [row for row, number in enumerate(numbers) if number is None or number not in numbers[:row]]
    assert [row for batch in batches for row in batch.rows] == firsts
