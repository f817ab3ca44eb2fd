"""The writer: whole or not at all, never over its input, and read back the same."""

import csv
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from colonnade import Contract
from colonnade.contracts.files import write, writing
from colonnade.errors import UsageError
from tests.contracts.files.reading import contract, rows
from tests.contracts.files.test_layout import reusing_fixtures

EXTENSIONS = ["csv", "tsv", "csv.gz", "json", "jsonl", "jsonl.gz", "parquet", "arrow", "xlsx"]
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "'=1", "{=1}"]


class Place(Contract):
    seen: datetime
    tags: list[str]


class Everything(Contract):
    n: int | None
    x: float | None
    flag: bool | None
    text: str | None
    raw: bytes | None
    choice: Literal["a", "-b"] | None
    day: date | None
    instant: datetime | None
    clock: time | None
    span: timedelta | None
    price: Decimal | None = Field(decimal_places=3)
    uid: UUID | None
    vector: list[float] | None
    place: Place | None


INSTANT = datetime(2024, 1, 15, 1, 2, 3, 456_789, tzinfo=UTC)
VALUES = [
    (2**63 - 1, 0.1 + 0.2, True, '=a,"b"\n', b"\xfb\xff", "-b", date(1850, 1, 2), INSTANT, time(1, 2, 3, 4)),
    (
        timedelta(days=-3, microseconds=5),
        Decimal("1.234"),
        UUID(int=7),
        [1e-300, 2],
        {"seen": INSTANT, "tags": ["=é"]},
    ),
]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_type_reads_back_the_same_from_every_format(tmp_path, extension):
    full = dict(zip(Everything.model_fields, VALUES[0] + VALUES[1], strict=True))
    usual = full | {"n": -5, "x": 1.234, "text": "007", "day": date(2024, 2, 1)}
    frame = Everything.validate_frame([full, dict.fromkeys(full), usual])
    with writing(tmp_path / f"out.{extension}") as add:
        for part in frame.clear(), frame.head(1), frame.tail(2):
            add(part)
    assert Everything.validate_frame(tmp_path / f"out.{extension}").equals(frame)
    assert [path.name for path in tmp_path.iterdir()] == [f"out.{extension}"]


@reusing_fixtures
@given(
    st.lists(
        st.tuples(
            st.none() | st.text("'\\=-+@1 \t\r\n,;\"éNA", max_size=4),
            st.none() | st.floats(allow_nan=False, allow_infinity=False),
        ),
        max_size=5,
    )
)
def test_our_own_csv_reads_back_to_the_same_values(tmp_path, values):
    write(
        pl.DataFrame(values, schema={"=text": pl.String, "x": pl.Float64}, orient="row"), tmp_path / "out.csv"
    )
    Row = contract(text=(str | None, Field(alias="=text")), x=float | None)
    assert repr(Row.validate_frame(tmp_path / "out.csv").rows()) == repr(values)


def test_no_cell_runs_as_a_formula(tmp_path):
    frame = pl.DataFrame({"=name": FORMULAS, "n": -1})
    write(frame, tmp_path / "out.csv")
    write(frame, tmp_path / "out.xlsx")
    cells = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [text for text, _ in cells if text[0] in "=+-@\t"] == []
    assert cells[1] == ["'\\=1+1", "-1"]
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")
    assert rows(tmp_path / "out.csv") == rows(tmp_path / "out.xlsx") == frame.to_dicts()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_old_file_and_no_draft(save, tmp_path, extension):
    path = save("old", f"out.{extension}")
    with pytest.raises(KeyboardInterrupt), writing(path) as add:
        add(pl.DataFrame({"a": [1]}))
        add(pl.DataFrame({"a": [2]}))
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


# JSON Lines has no header, so with no rows it is an empty file.
@pytest.mark.parametrize("extension", [extension for extension in EXTENSIONS if "jsonl" not in extension])
def test_no_rows_make_a_file_of_no_rows(tmp_path, extension):
    write(pl.DataFrame(schema={"a": pl.Int64}), tmp_path / f"out.{extension}")
    assert rows(tmp_path / f"out.{extension}", contract(a=int)) == []


@pytest.mark.parametrize("read", ["data.csv", "link.csv", ".", "*.csv"])
def test_an_input_is_never_overwritten(save, tmp_path, read):
    path = save("a\n1\n")
    (tmp_path / "link.csv").hardlink_to(path)
    with pytest.raises(UsageError, match="would be overwritten"):
        write(pl.DataFrame({"a": [2]}), path, inputs=[None, pl.DataFrame(), tmp_path / read])
    assert path.read_text() == "a\n1\n"


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("out.txt", [1], "end it in .csv"),
        ("out.parquet.gz", [1], "cannot tell the format"),
        ("out.xlsx", ["x" * 40_000], "write a .csv"),
        ("out.xlsx", range(2**20), "a sheet holds 1,048,576 rows"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, values, said):
    with pytest.raises(UsageError, match=said):
        write(pl.DataFrame({"a": values}), tmp_path / name)
    assert list(tmp_path.iterdir()) == []
