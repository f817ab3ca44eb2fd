"""JSON, workbooks, Parquet and encodings, and the files that are refused."""

import bz2
import errno
import gzip
import json
import os
import random
import zipfile
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, ValidationError

from colonnade import File, Unit
from colonnade.contracts.files import ReadError, write
from colonnade.contracts.files.errors import MAX_COLUMNS, MAX_ROW_BYTES
from colonnade.contracts.json_spelling import MAX_NESTING, read_cell
from colonnade.errors import ColonnadeError
from tests.contracts.files.reading import contract, read_batches, rows, unreadable

RECORDS = [{"n": number, "text": 'é "]},\n' * number, "items": [{"x": 1.5e10}]} for number in range(12)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "\r\n".join(map(json.dumps, RECORDS)),
        "\n\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["minified", "indented", "lines", "one-after-another"],
)
def test_json_is_read_in_any_layout_and_across_batches(save, small_blocks, text):
    batches = list(read_batches(save(text, "data.txt")))
    assert [record for batch in batches for record in batch.data] == RECORDS
    assert [row for batch in batches for row in batch.rows] == list(range(12))
    assert {text.split("\n")[line - 1].lstrip("[ ")[0] for batch in batches for line in batch.lines} == {"{"}


@pytest.mark.parametrize(
    "value", [True, "5", 5, 5.0, 5.5, " 5", "1,200", "NA", "", None, 2**63, float("nan"), [5]]
)
@pytest.mark.parametrize("annotation", [int, float | None, str, Annotated[int, Field(strict=True)]])
def test_a_json_value_gets_the_verdict_of_a_request(save, annotation, value):
    Row = contract(x=annotation)
    result = Row.check_frame(save(json.dumps([{"x": value}]), "data.json"))
    try:
        expected = [Row.model_validate({"x": value}).x], []
    except ValidationError as error:
        expected = [], [problem["type"] for problem in error.errors()]
    assert (list(result.valid["x"]), list(result.errors["type"])) == expected


def test_a_broken_json_line_is_a_rejected_row(save):
    path = save('{"a": 1}\n\n{"a": \n[1]\n{"a": 1, "a": 2}\n{"a": "\\ud800"}', "data.jsonl")
    assert rows(path) == [{"a": 1}, {"a": "\ud800"}]
    assert unreadable(path) == [(3, "json_invalid"), (4, "not_a_row"), (5, "json_invalid")]


@pytest.fixture
def workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()

        def finish():
            book.close()
            book.close = lambda: None
            return tmp_path / "data.xlsx"

        yield book, sheet, finish


def test_a_sheets_cells_keep_their_values(workbook):
    book, sheet, finish = workbook
    sheet.write_row("B2", ["tiny", "code", "day", "clock", "share", "rate", "broken"])
    percent = book.add_format({"num_format": "0.0%"})
    sheet.write_row("B3", [1.2345678901234e-12, "007"])
    sheet.write("D3", datetime(2024, 2, 1), book.add_format({"num_format": "mm/dd/yy"}))
    sheet.write("E3", time(9, 30), book.add_format({"num_format": "hh:mm"}))
    sheet.write_row("F3", [0.1065, 0.1065], percent)
    sheet.write_formula("H3", "=1/0", None, "#DIV/0!")
    Row = contract(
        tiny=float,
        code=str,
        day=date,
        clock=time,
        share=float,
        rate=Annotated[float, Unit("%")],
        broken=float | None,
    )
    [batch] = read_batches(finish(), Row)
    assert batch.data.row(0) == (
        1.2345678901234e-12,
        "007",
        date(2024, 2, 1),
        "09:30:00",
        0.1065,
        "10.65%",
        "#DIV/0!",
    )
    assert list(batch.lines) == [3]


def test_a_number_cell_is_never_taken_for_thousands(workbook):
    _, sheet, finish = workbook
    sheet.write_column("A1", ["x", 1.234, "2,5", "3,5"])
    with pytest.raises(ColonnadeError, match=r"1\.234 or 1234"):
        rows(finish(), contract(x=float))


def test_one_far_cell_in_a_sheet_is_a_rejected_row(workbook):
    _, sheet, finish = workbook
    sheet.write_column("A1", ["x", 5])
    sheet.write("XFD1048576", 1)
    assert unreadable(finish(), contract(x=int)) == [(1_048_576, "long_row")]


def test_parquet_loses_pandas_index_and_keeps_its_partitions(tmp_path):
    pd.DataFrame({"Loan Amnt": [1, 2, 3], "year": [2010, 2011, 2011]}, index=[5, 9, 2]).to_parquet(
        tmp_path / "loans", partition_cols=["year"]
    )
    assert rows(tmp_path / "loans", contract(loan_amnt=int))[0] == {"loan_amnt": 1, "year": 2010}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_anywhere_in_a_long_file(save, small_blocks, encoding):
    towns = ["Leeds"] * 30 + ["Málaga", "Køge", "São Paulo"] * 5
    content = "".join(f"{number},{town}\n" for number, town in enumerate(towns))
    assert [
        row["town"] for row in rows(File(save(f"n,town\n{content}".encode(encoding)), encoding=encoding))
    ] == towns


@pytest.mark.parametrize("indent", range(28, 33))
def test_utf_8_is_never_taken_for_a_code_page(save, small_blocks, indent):
    assert rows(save(f"{'x' * indent}\n−é\n")) == [{"x" * indent: "−é"}]


TOWNS = {
    "cp874": "กรุงเทพมหานคร เชียงใหม่ ขอนแก่น นครราชสีมา ภูเก็ต",
    "cp932": "東京 大阪 名古屋 さいたま 札幌",
    "cp949": "서울 부산 인천 대구 광주",
    "cp1250": "Łódź Kraków Gdańsk Białystok Częstochowa",
    "cp1251": "Москва Казань Новосибирск Самара Екатеринбург",
    "cp1252": "Genève Málaga Køge Besançon Logroño",
    "cp1253": "Αθήνα Θεσσαλονίκη Πάτρα Ηράκλειο Λάρισα",
    "cp1254": "İstanbul Eskişehir Muğla Diyarbakır Şanlıurfa",  # noqa: RUF001
    "cp1255": "ירושלים חיפה נתניה אשדוד רחובות",
    "cp1256": "القاهرة الرياض بغداد دمشق الدوحة",
    "cp1257": "Klaipėda Šiauliai Panevėžys Marijampolė Kėdainiai",
    "gbk": "北京 上海 广州 深圳 成都",
    "cp950": "臺北 高雄 臺中 新竹 花蓮",
}


@pytest.mark.parametrize("encoding", TOWNS)
def test_a_code_page_is_refused_until_it_is_named(save, encoding):
    towns = ["Leeds", *TOWNS[encoding].split()]
    path = save("\n".join(["n,town", *(f"1,{town}" for town in towns)]).encode(encoding))
    with pytest.raises(ReadError, match=r'line 3: .* is not UTF-8.*encoding="cp1252" \(--encoding cp1252\)'):
        rows(path)
    assert [row["town"] for row in rows(File(path, encoding=encoding))] == towns


@pytest.mark.parametrize("end", ["\n", "\r"])
@pytest.mark.parametrize("shift", range(3))
def test_sparse_utf_8_is_still_utf_8_where_its_sample_ends_inside_a_character(save, shift, end):
    notes = ["é", *["x" * 997] * 1048, "x" * shift + "−" * 400]
    content = f"n,note{end}" + "".join(f"1,{note}{end}" for note in notes)
    assert [row["note"] for row in rows(save(content.encode()))] == notes


def test_a_page_of_html_in_a_cell_does_not_name_the_files_encoding(save):
    note = "café <meta charset=windows-1251>"
    assert rows(save(f"n,note\n1,{note}\n".encode())) == [{"n": 1, "note": note}]


def test_a_stray_byte_in_a_long_utf_8_file_is_refused(save):
    content = "n,town\n" + ("1,Leeds\n" * 20 + "2,Málaga\n") * 200
    with pytest.raises(ReadError, match=r"line 4202: .3,M.+laga. is not UTF-8"):
        rows(save(content.encode() + "3,Málaga\n".encode("cp1252")))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_byte_order_mark_is_refused_until_it_is_named(save, encoding):
    path = save("n,town\n1,Køge\n2,Øster\n".encode(encoding))
    with pytest.raises(ReadError, match="--encoding utf-16"):
        rows(path)
    assert rows(File(path, encoding=encoding))[1] == {"n": 2, "town": "Øster"}


@pytest.mark.parametrize("shift", range(3))
def test_utf_8_that_is_cut_inside_a_character_while_unpacking_is_still_utf_8(save, shift):
    notes = ["x" * shift, *["−" * 20] * 20_000]
    content = "".join(f"{number},{note}\n" for number, note in enumerate(notes))
    assert rows(save(gzip.compress(f"n,note\n{content}".encode()), "a.csv.gz"))[-1]["note"] == notes[-1]


def test_text_that_changes_its_encoding_is_refused(save, small_blocks):
    with pytest.raises(ReadError, match=r"line 32: .*is not UTF-8. If the other lines are, mend this one"):
        rows(save(("n,town\n" + "1,Málaga\n" * 30).encode() + "2,Málaga\n".encode("cp1252")))


def test_a_files_text_given_in_place_of_its_path_is_refused_briefly():
    with pytest.raises(ReadError, match=r'^cannot read "a,b.{0,40}": .{0,30}; give the path of a file$'):
        rows("a,b\n" + "1,2\n" * 1000)
    with pytest.raises(ReadError, match="looks like a file's text; save it"):
        rows("a,b\n1,2\n")


@pytest.mark.parametrize(
    ("name", "problem"), [("n" * 300 + ".csv", "cannot write"), ("s3://me:secret@host/a.csv", "a URL")]
)
def test_a_name_that_no_file_can_have_is_not_written(name, problem):
    with pytest.raises(ColonnadeError, match=problem) as raised:
        write(pl.DataFrame({"a": [1]}), name, inputs=["a.csv"])
    assert "secret" not in str(raised.value)


@given(
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()), st.lists)
)
def test_json_in_a_cell_reads_as_the_standard_library_reads_it(value):
    text = json.dumps([value])
    assert repr(read_cell(text)) == repr(json.loads(text))


def test_a_glob_is_read_where_the_system_calls_it_an_invalid_name(save, monkeypatch):
    path, real_stat = save("a\n1\n"), Path.stat

    def stat_as_windows(self, **options):
        if "*" in self.name:
            error = OSError(errno.EINVAL, "invalid name")
            error.winerror = 123
            raise error
        return real_stat(self, **options)

    monkeypatch.setattr(Path, "stat", stat_as_windows)
    assert rows(path.with_name("*.csv")) == [{"a": 1}]


def test_a_named_pipe_is_read(tmp_path):
    if not os.path.isdir("/dev/fd"):  # noqa: PTH112
        pytest.skip("this system does not name its pipes")
    reading, sending = os.pipe()
    os.write(sending, b"a,b\n1,2\n")
    os.close(sending)
    assert rows(f"/dev/fd/{reading}") == [{"a": 1, "b": 2}]
    os.close(reading)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.csv", "a\n1\n")
    return path.read_bytes()


REFUSALS = {
    "empty": ("data.csv", lambda: b"", "is empty"),
    "blank": ("data.csv", lambda: "\ufeff\n ,\n", "is empty"),
    "blank-json": ("data.json", lambda: " \n", "is empty"),
    "noise": ("data.csv", lambda: random.Random(0).randbytes(5000), "is binary"),
    "zeros": ("data.csv", lambda: bytes(5000), "is binary"),
    "old-excel": ("data.xls", lambda: b"\xd0\xcf\x11\xe0" + bytes(50), "save it as .xlsx"),
    "sqlite": ("data.db", lambda: b"SQLite format 3\0" + bytes(50), "SQLite database; give a query"),
    "bzip2": ("data.csv.bz2", lambda: bz2.compress(b"a,b\n1,2\n"), "unpack it first"),
    "cut-gzip": ("data.csv.gz", lambda: gzip.compress(b"a,b\n" + b"1,2\n" * 999)[:-9], "cut short"),
    "cut-json": ("data.json", lambda: '[{"a": 1},\n{"a":', "line 2: the JSON is cut short"),
    "bad-json": ("data.json", lambda: "[{'a': 1}]", "line 1: not valid JSON at \"'a': 1}]\""),
    "comment": ("data.json", lambda: "// Monday\n[\n{}\n]", "line 1: not valid JSON at '// Monday'"),
    "no-comma": ("data.json", lambda: '[{"a": 1}\n{"a": 2}]', "line 2: .*a comma or ] should come here"),
    "after-json": ("data.json", lambda: "[1]\n[2]", "nothing should follow the array"),
    "two-keys": ("data.json", lambda: '[{"a": 1, "a": 2}]', 'two keys are named "a"'),
    "text-as-parquet": ("data.parquet", lambda: "a,b\n1,2\n", "not Parquet"),
    "text-as-xlsx": ("data.xlsx", lambda: "a,b\n1,2\n", "not an xlsx workbook"),
    "deep": (
        "data.json",
        lambda: '[{"a":' + "[" * MAX_NESTING + "]" * MAX_NESTING + "}]",
        "nested past the limit",
    ),
    "very-deep": ("data.json", lambda: "[" * 100_000, "nested past the limit"),
    "very-deep-line": ("data.jsonl", lambda: '{"a":' * 100_000, "nested past the limit"),
    "wide": (
        "data.csv",
        lambda: ",".join(map("c{}".format, range(MAX_COLUMNS + 1))),
        "columns are over the limit",
    ),
    "wide-json": ("data.json", lambda: json.dumps(dict.fromkeys(range(MAX_COLUMNS + 1))), "columns are over"),
    "pattern": ("data.csv", lambda: "^a$,b\n1,2\n", "for a pattern; rename it"),
    "long-header": ("data.csv", lambda: "x" * (MAX_ROW_BYTES + 1), "line 1: this row is over the limit"),
    "long-cell": ("data.csv", lambda: "a,b\n1,2\n1," + "x" * (MAX_ROW_BYTES + 1), "line 3: this row is over"),
    "long-json": ("data.jsonl", lambda: '{"a": "' + "x" * MAX_ROW_BYTES + '"}', "line 1: this row is over"),
    "open-quote": ("data.csv", lambda: 'a,b\n1,"' + ("x" * 999 + "\n") * 30_000, "line 2: .*never closed"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(save, case):
    name, content, cause = REFUSALS[case]
    with pytest.raises(ReadError, match=f"{name}.*{cause}"):
        rows(save(content(), name))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("lons.csv", 'did you mean "loans.csv"'),
        ("*.json", "no file matches"),
        ("empty", "holds no file that ends in .csv"),
        ("ftp://127.0.0.1/loans.csv", "download it first"),
        ("loans.csv", "unzip it"),
    ],
)
def test_a_wrong_path_gets_a_hint(tmp_path, monkeypatch, name, said):
    monkeypatch.chdir(tmp_path)
    zipped(tmp_path / "loans.csv")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ReadError, match=said):
        rows(name)


@pytest.mark.parametrize("extension", ["parquet", "arrow", "xlsx", "json", "csv.gz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, extension):
    path = tmp_path / f"data.{extension}"
    write(pl.DataFrame({"n": range(50), "text": "words"}), path)
    whole = path.read_bytes().rstrip(b"\n")
    for size in range(2, len(whole), len(whole) // 25):
        path.write_bytes(whole[:size])
        with pytest.raises(ReadError):
            rows(path)
