"""Each kind of data in, and the same kind out."""

import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import MappingProxyType
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import Field

from colonnade import Contract, ContractError, Unique
from colonnade.contracts.frames.by_column import LONG
from colonnade.errors import UsageError
from tests.contracts.edges import contract_of


class Loan(Contract):
    annual_inc: float = Field(ge=0)
    accounts: int | None = Field(le=100)
    purpose: Literal["car", "house"] = "car"


TYPED = {"annual_inc": pl.Float64, "accounts": pl.Int64, "purpose": pl.String}
GIVEN = pl.DataFrame({"accounts": ["1", None, "x"], "annual_inc": [10, 20, -30]})
KINDS = {
    "polars": lambda frame: frame,
    "lazy": pl.DataFrame.lazy,
    "pandas": pl.DataFrame.to_pandas,
    "arrow-backed": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
    "arrow": pl.DataFrame.to_arrow,
    "batch": lambda frame: pa.RecordBatch.from_pylist(frame.to_dicts(), frame.to_arrow().schema),
}


def as_polars(data):
    return data.collect() if isinstance(data, pl.LazyFrame) else pl.DataFrame(data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_is_split_into_frames_of_its_own_kind(kind):
    data = KINDS[kind](GIVEN)
    checked = Loan.check_frame(data)
    assert type(checked.valid) is type(checked.rejected) is type(data)
    assert as_polars(checked.valid).rows() == [(10.0, 1, "car"), (20.0, None, "car")]
    assert as_polars(checked.valid).schema == TYPED
    assert as_polars(checked.rejected).equals(GIVEN.tail(1))
    assert checked.errors.drop("message").rows() == [
        (2, "annual_inc", "greater_than_equal", "-30"),
        (2, "accounts", "int_parsing", "x"),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_validating_raises_with_the_same_errors_even_for_a_lazy_frame(kind):
    with pytest.raises(ContractError) as raised:
        Loan.validate_frame(KINDS[kind](GIVEN))
    assert raised.value.errors.equals(Loan.check_frame(GIVEN).errors)
    assert len(as_polars(Loan.validate_frame(KINDS[kind](GIVEN.head(2))))) == 2


@pytest.mark.parametrize("make", [*KINDS.values(), pl.DataFrame.to_dicts])
def test_an_empty_frame_comes_back_typed(make):
    checked = Loan.check_frame(make(GIVEN.clear()))
    assert as_polars(checked.valid).schema == TYPED
    assert repr(checked) == "every row passed Loan"


def test_records_are_judged_before_any_frame_could_change_them():
    values = [1, True, 5.5, 2**53 + 1, None]
    checked = contract_of(int | None).check_frame({"x": value} for value in values)
    assert checked.valid["x"].to_list() == [1, 2**53 + 1, None]
    assert checked.rejected["x"].to_list() == ["True", "5.5"]


def test_records_may_be_mappings_or_instances_and_anything_else_is_a_bad_row():
    good = {"annual_inc": 1, "accounts": 2}
    checked = Loan.check_frame([MappingProxyType(good), Loan(**good), 7, {"annual_inc": 1}])
    assert checked.valid.height == 2
    assert checked.errors.select("row", "field", "type").rows() == [
        (2, None, "model_type"),
        (3, "accounts", "missing"),
    ]


@pytest.mark.parametrize("data", [{"annual_inc": [1]}, 5, None, np.zeros((1, 2)), pl.Series([1])])
def test_what_is_not_data_is_refused_with_the_kinds_that_are(data):
    with pytest.raises(UsageError, match="data must be a Polars, pandas or Arrow frame"):
        Loan.check_frame(data)


@pytest.mark.parametrize("check", [Loan.check_frame, Loan.validate_frame])
@pytest.mark.parametrize("make", [*KINDS.values(), pl.DataFrame.to_dicts])
def test_a_misspelt_column_is_raised_with_the_right_name(check, make):
    with pytest.raises(
        ContractError, match='"anual_inc": Unknown column; did you mean "annual_inc"'
    ) as raised:
        check(make(GIVEN.rename({"annual_inc": "anual_inc"})))
    assert raised.value.errors.select("row", "field", "type").rows() == [
        (None, "annual_inc", "missing"),
        (None, "anual_inc", "extra_forbidden"),
    ]


def test_ignoring_extra_columns_still_catches_a_misspelt_optional_one():
    frame = GIVEN.head(2).with_columns(note=pl.lit("x"))
    assert Loan.validate_frame(frame, ignore_extra=True).columns == ["annual_inc", "accounts", "purpose"]
    with pytest.raises(ContractError, match="ignore_extra"):
        Loan.check_frame(frame)
    with pytest.raises(ContractError, match='did you mean "purpose"'):
        Loan.check_frame(frame.rename({"note": "Purpose"}), ignore_extra=True)


def test_ignoring_extra_keys_still_catches_a_misspelling_in_one_record():
    good = {"annual_inc": 1, "accounts": 2, "note": "x"}
    errors = Loan.check_frame(
        [good | {"purpose": "car"}, good | {"porpose": "house"}], ignore_extra=True
    ).errors
    assert errors.select("row", "field", "value").rows() == [(1, "porpose", "house")]


def test_ignoring_extra_columns_does_not_reach_into_nested_contracts():
    record = {"x": {"annual_inc": 1, "accounts": 2, "note": "x"}, "other": 1}
    assert contract_of(Loan).check_frame([record], ignore_extra=True).errors["field"].to_list() == ["x.note"]


def test_a_class_that_ignores_extra_fields_ignores_extra_columns():
    assert contract_of(int, extra="ignore").validate_frame(pl.DataFrame({"x": [1], "note": 2})).columns == [
        "x"
    ]


@pytest.mark.parametrize("dtype", [pl.Int16, pl.UInt16, pl.Int32, pl.UInt32, pl.Int64, pl.UInt64, pl.Int128])
def test_an_error_shows_the_value_in_any_integer_dtype(dtype):
    frame = pl.DataFrame({"annual_inc": 1, "accounts": pl.Series([300], dtype=dtype)})
    assert Loan.check_frame(frame).errors["value"].to_list() == ["300"]


def test_pandas_keeps_its_index_and_its_ints():
    frame = pd.DataFrame({"annual_inc": [1, 2, -3], "accounts": [np.nan, 1.0, 2.0]}, index=["a", "a", "b"])
    checked = Loan.check_frame(frame)
    assert checked.valid["accounts"].dtype == "Int64"
    assert checked.valid["accounts"].tolist() == [pd.NA, 1]
    assert (list(checked.valid.index), list(checked.rejected.index)) == (["a", "a"], ["b"])
    assert list(Loan.validate_frame(frame.head(2).astype(float)).index) == ["a", "a"]


def test_changing_a_pandas_result_never_changes_its_input():
    frame = pd.DataFrame({"annual_inc": [1.0], "accounts": [1], "purpose": ["car"]})
    before, typed = frame.copy(deep=True), Loan.validate_frame(frame)
    typed.loc[0] = [2.0, 2, "house"]
    assert frame.equals(before)


@pytest.mark.parametrize(
    ("annotation", "column", "values"),
    [
        (int | None, pd.Series([2**53 + 1, None], dtype="Int64"), [2**53 + 1, None]),
        (int | None, pd.Series([2**53 + 1, np.nan, "3"], dtype=object), [2**53 + 1, None, 3]),
        (int | None, pd.Series([3, None, 3], dtype="category"), [3, None, 3]),
        (int, pd.Series([0, 2], dtype=pd.SparseDtype(int, 0)), [0, 2]),
        (int, pd.Series(np.array([1], dtype=">i4")), [1]),
        (float, pd.Series([0.5], dtype="float16"), [0.5]),
        (str | None, pd.Series(["a", None], dtype="string[python]"), ["a", None]),
        (date, pd.Series(["2024-01-15"], dtype="datetime64[s]"), [date(2024, 1, 15)]),
        (
            datetime,
            pd.to_datetime(pd.Series(["2024-01-15 05:30+05:30"])),
            [datetime(2024, 1, 15, tzinfo=UTC)],
        ),
        (Decimal, pd.Series([Decimal("1.5")]), [Decimal("1.5")]),
        (list[float], pd.Series([np.ones(2, dtype="float32")]), [[1.0, 1.0]]),
        (list[float | None], pd.Series([np.ones(2), np.array([np.nan])]), [[1.0, 1.0], [None]]),
    ],
)
def test_any_pandas_dtype_is_read_exactly(annotation, column, values):
    typed = contract_of(annotation).validate_frame(column.to_frame("x"))
    assert pl.from_pandas(typed)["x"].to_list() == values


@pytest.mark.parametrize(
    ("annotation", "column"),
    [
        (datetime, pa.array([datetime(2024, 1, 15, tzinfo=UTC)], pa.timestamp("s", "+05:30"))),
        (Decimal, pa.array([Decimal("1.5")], pa.decimal256(50, 2))),
        (Literal["a"], pa.array(["a"]).dictionary_encode()),
    ],
)
def test_any_arrow_type_is_read_exactly(annotation, column):
    typed = contract_of(annotation).validate_frame(pa.table({"x": column}).to_reader())
    assert typed["x"].to_pylist() == column.to_pylist()


def test_a_field_in_a_pandas_index_is_not_silently_left_to_its_default():
    frame = pd.DataFrame({"annual_inc": [1], "accounts": [1], "purpose": ["house"]})
    with pytest.raises(ContractError, match="reset_index"):
        Loan.check_frame(frame.set_index("purpose"))
    assert Loan.validate_frame(frame.set_index("purpose", drop=False))["purpose"].tolist() == ["house"]


def test_a_period_is_not_mistaken_for_its_number():
    periods = pd.DataFrame({"x": pd.period_range("2024-01", periods=1, freq="M")})
    assert contract_of(int).check_frame(periods).errors["value"].to_list() == ["2024-01"]


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(UsageError, match='2 columns are named "x"'):
        contract_of(int).check_frame(pd.DataFrame([[1, 2]], columns=["x", "x"]))


@pytest.mark.parametrize("rows", [1, 500])
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms", "UTC"), pl.Datetime("ms")])
@pytest.mark.parametrize("nested", [False, True])
def test_a_time_beyond_the_year_9999_is_a_bad_row(dtype, rows, nested):
    far = (pl.int_range(rows, eager=True) + (10**7 if dtype == pl.Date else 10**15)).cast(dtype)
    frame = pl.DataFrame({"x": far}).select(pl.concat_list("x") if nested else "x")
    for base in (date, datetime, str):
        assert contract_of(list[base] if nested else base).check_frame(frame).rejected.equals(frame)


@pytest.mark.parametrize(
    ("base", "dtype", "ticks"),
    [
        (date, pl.Date, 2**31 - 1),
        (datetime, pl.Datetime("ms", "UTC"), 2**62),
        (timedelta, pl.Duration("ms"), 2**62),
    ],
)
def test_the_farthest_times_do_not_wrap_around(base, dtype, ticks):
    frame = pl.DataFrame({"x": pl.Series([ticks, 0, -ticks]).cast(dtype)})
    assert contract_of(base).check_frame(frame).errors["row"].to_list() == [0, 2]


def test_zero_keeps_its_sign_on_the_slow_path():
    typed = contract_of(Annotated[float, Field(multiple_of=0.5)]).validate_frame(
        pl.DataFrame({"x": [0.0, -0.0] * 500})
    )
    assert list(map(str, typed["x"].tail(2))) == ["0.0", "-0.0"]


def test_no_error_is_left_out_of_a_long_column_of_distinct_bad_values():
    size = LONG
    texts = [(f"no. {n}", f"{n}%", f"-{n + 1}", f"{n}", f" {n} ")[n % 5] for n in range(size)]
    checked = contract_of(Annotated[float, Field(ge=0)]).check_frame(pl.DataFrame({"x": texts}))
    assert checked.valid["x"].to_list() == [n for n in range(size) if n % 5 > 2]
    assert checked.errors["value"].to_list() == [text for n, text in enumerate(texts) if n % 5 <= 2]
    assert checked.errors["message"].value_counts()["count"].to_list() == [size // 5] * 3


@pytest.mark.parametrize("code", [Literal["CA", "NY"], Annotated[str, Field(pattern="^(CA|NY)$")]])
def test_a_long_column_of_codes_refuses_text_of_another_length_though_it_may_be_missing(code):
    texts = ["CA", "NY"] * LONG + [None, "", "C", "CAL", "AC", "é"]
    checked = contract_of(code | None).check_frame(pl.DataFrame({"x": texts}))
    assert checked.errors["value"].to_list() == ["", "C", "CAL", "AC", "é"]


def test_what_one_long_frame_taught_a_contract_does_not_change_its_verdict_on_the_next():
    class Row(Contract):
        code: str = Field(pattern="^[A-Z]+$")
        amount: float | None = Field(ge=0)

    def frame(*last):
        rows = pl.DataFrame({"code": ["CA"] * LONG, "amount": 1.0})
        return pl.concat([rows, pl.DataFrame(last, schema=rows.schema, orient="row")])

    for _ in range(2):
        assert Row.check_frame(frame()).errors.is_empty()
        later = frame(("NY", float("nan")), ("ny", 2.0), ("TX", -1.0))
        checked = Row.check_frame(later)
        assert checked.valid.tail(2).rows() == [("CA", 1.0), ("NY", None)]
        assert checked.errors["value"].to_list() == ["ny", "-1.0"]
        assert later["amount"].is_nan().sum() == 1


def test_unique_keeps_the_first_valid_row_and_lets_missing_values_repeat():
    class Keyed(Contract):
        id: Annotated[int | None, Unique()]
        amount: int

    frame = pl.DataFrame({"id": ["1", "1", "01", None, None], "amount": [None, 2, 3, 4, 5]})
    checked = Keyed.check_frame(frame)
    assert checked.valid["amount"].to_list() == [2, 4, 5]
    assert checked.errors.select("row", "type").rows() == [(0, "int_type"), (2, "unique")]
    assert checked.rejected["id"].to_list() == ["1", "01"]


def test_the_error_prints_a_short_table_and_survives_pickling():
    frame = pl.DataFrame({"annual_inc": ["1", "forty-five", *["-2"] * 1000], "accounts": 1})
    with pytest.raises(ContractError) as raised:
        Loan.validate_frame(frame)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.errors.height == 1001
    assert str(error).splitlines() == [
        "1,001 rows of the data failed Loan",
        "  field       problem                                   count  first rows and values",
        "  annual_inc  Input should be greater than or equal to  1,000  row 2: -2",
        "              0                                                row 3: -2",
        "                                                               row 4: -2",
        "                                                               and 997 more",
        '  annual_inc  Input should be a valid number, unable    1      row 1: "forty-five"',
        "              to parse string as a number",
    ]
    assert str(error) in repr(error)
    assert repr(pickle.loads(pickle.dumps(Loan.check_frame(frame)))) == str(error)


def test_the_table_stays_short_and_printable_whatever_the_data():
    record = {f"\x1b[2J{n}": "\x1b" * 1000 for n in range(100)}
    printed = repr(contract_of(list[int]).check_frame([{"x": ["a"] * 50}, {"x": [], **record}]))
    assert "x[]" in printed
    assert printed.endswith("and 89 more problems")
    assert "\x1b" not in printed
    assert max(map(len, printed.splitlines())) < 160


def test_checking_a_frame_loads_nothing_that_only_files_digests_or_reports_need():
    source = (
        "import sys, polars as pl, colonnade as cn\n"
        "class C(cn.Contract): a: int\n"
        "C.validate_frame(pl.DataFrame({'a': [1]}))\n"
        "ours = {f'colonnade.contracts.{name}' for name in ('files', 'changes', 'summary')}\n"
        "sys.exit(' '.join({'msgspec', 'numpy', *ours} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
