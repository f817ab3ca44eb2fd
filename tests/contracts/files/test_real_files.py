"""Files as they really come: each is read rightly, or refused with the option that makes it so."""

import gzip
import json
import shlex
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, model_validator

from colonnade import File
from colonnade.contracts.files import AmbiguousFileError, ReadError
from colonnade.contracts.infer import infer_source
from colonnade.errors import UsageError
from tests.contracts.files.reading import contract, read_batches, rows
from tests.contracts.files.test_layout import reusing_fixtures

Person = contract(id=int, name=str, city=(str | None, None))
PEOPLE = "class Person(Contract):\n    id: int\n    name: str\n    city: str | None = None\n"
ANN = "id,name,city\n1,Ann,\n2,Bob,Ely\n"


@pytest.mark.parametrize(
    ("content", "flags", "printed"),
    [
        ("id,name\n1,Genève\n2,Forlì\n".encode("cp1252"), "--encoding cp1252", "1,Genève,\n2,Forlì,"),
        ("id,name\n1,Tromsø\n".encode("cp1252"), "--encoding cp1252", "1,Tromsø,"),
        ("id~name\n1~Ann\n", "--separator '~'", "1,Ann,"),
        ("id\x01name\n1\x01Ann\n", r"--separator '\x01'", "1,Ann,"),
        ('id,name\n1,"the \\"big\\" one"\n', r"--escape '\'", '1,"the ""big"" one",'),
        ("1,Ann,\n2,Bob,Ely\n", "--header none", "1,Ann,\n2,Bob,Ely"),
        ("7,Made,Monday\nid,name,city\n1,Ann,\n", "--header 2", "1,Ann,"),
        ("id,name,city\n1,Ann\n2,Bob,Ely\n", "--short-rows", "1,Ann,\n2,Bob,Ely"),
        ('{"next": null, "results": [{"id": 1, "name": "Ann"}]}', "--records results", "1,Ann,"),
        ('{\n"a": {"b": [\n{"id": 1, "name": "Ann"}]},\n"n": 1}', "--records a.b", "1,Ann,"),
    ],
)
def test_a_refusal_gives_the_option_that_reads_the_file(cli, save, content, flags, printed):
    save(f"from colonnade import Contract\n{PEOPLE}", "features.py")
    save(content, "data")
    refused = cli("validate", "Person", "data", "--json")
    said = refused.output if refused.stderr else json.loads(refused.stdout)["errors"][0]["message"]
    assert (refused.exit_code > 0, f"({flags})" in said) == (True, True), said
    read = cli("validate", "Person", "data", "-o", "-", *shlex.split(flags))
    assert (read.exit_code, read.stdout) == (0, f"id,name,city\n{printed}\n"), read.output
    assert f"in a command with {flags}\n" in cli("infer", "data", *shlex.split(flags)).stdout


@pytest.mark.parametrize("command", ["validate", "infer", "ingest", "join", "train", "score", "skew", "demo"])
def test_every_command_that_reads_a_file_has_each_option(cli, command):
    options = File.__dataclass_fields__.keys() - {"path"}
    help_text = cli(command, "--help").stdout
    assert [name for name in options if f"--{name.replace('_', '-')}" not in help_text] == []


@pytest.mark.parametrize(
    "options",
    [{"encoding": "klingon"}, {"encoding": "hex"}, {"separator": "||"}, {"header": 0}, {"decimal": ";"}],
)
def test_an_option_that_means_nothing_is_refused(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))}=.* cannot be used; give"):
        File("data.csv", **options)


def test_options_settle_columns_that_read_two_ways(save):
    path, Row = save('day,x\n01/02/2024,"1,234"\n'), contract(day=date, x=float)
    assert Row.validate_frame(File(path, date_order="dmy", decimal=",")).row(0) == (date(2024, 2, 1), 1.234)
    assert Row.validate_frame(File(path, date_order="mdy", decimal=".")).row(0) == (date(2024, 1, 2), 1234)
    path = save("day,x\n2024-01-01,1.234\n")
    assert Row.validate_frame(File(path, decimal=",")).row(0)[1] == 1234


def test_a_file_with_no_header_can_be_given_its_names(save):
    assert rows(File(save("Ann,1\n"), header=["Name", "id"]), Person) == [{"name": "Ann", "id": 1}]


def test_one_line_of_a_code_page_does_not_garble_the_rest(save):
    with pytest.raises(ReadError, match="line 3"):
        rows(save("id,name\n1,José\n".encode() + "2,Genève\n".encode("cp1252")))


@pytest.mark.parametrize("where", ["", "*.parquet", "**/*.parquet"])
def test_a_delta_table_is_never_read_as_its_files(tmp_path, where):
    (tmp_path / "_delta_log").mkdir()
    pl.DataFrame({"id": [1]}).write_parquet(tmp_path / "part-0.parquet")
    with pytest.raises(ReadError, match="Delta Lake table, whose files hold deleted"):
        rows(tmp_path / where)


def test_sparks_timestamps_keep_their_values_in_utc(tmp_path):
    times = [datetime(9999, 12, 31, tzinfo=UTC), datetime(1500, 1, 1, 9, tzinfo=UTC)]
    table = pa.table({"at": times})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert list(contract(at=datetime).validate_frame(tmp_path / "a.parquet")["at"]) == times


def test_nanoseconds_with_no_zone_are_not_taken_for_sparks(tmp_path):
    table = pa.table({"at": pa.array([1], pa.timestamp("ns"))})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    assert list(contract(at=datetime).check_frame(tmp_path / "a.parquet").errors["type"]) == [
        "timezone_aware"
    ]


@pytest.mark.parametrize("write", ["csv", "parquet", "ndjson", "ipc"])
def test_partition_folders_are_typed_by_the_contract(tmp_path, write):
    folder = tmp_path / "above=1" / "table"
    for part in "zip=00501/day=2024-01-01/n=1", "zip=a%2Fb/day=2024-01-02/n=__HIVE_DEFAULT_PARTITION__":
        (folder / part).mkdir(parents=True)
        getattr(pl.DataFrame({"id": [7]}), f"write_{write}")(folder / part / f"part.{write}")
    Row = contract(id=int, zip=str, day=(date | None, None), n=int | None)
    expected = [(7, "00501", date(2024, 1, 1), 1), (7, "a/b", date(2024, 1, 2), None)]
    assert Row.validate_frame(folder).rows() == Row.validate_frame(folder / "**/part.*").rows() == expected


def test_no_part_of_a_folder_is_skipped_but_an_empty_one(save, tmp_path):
    for number, name in enumerate(["000000_0", "1.parquet"]):
        pl.DataFrame({"id": [number]}).write_parquet(tmp_path / name)
    save("", "2.parquet")
    save("Notes", "README.md")
    assert rows(tmp_path) == [{"id": 0}, {"id": 1}]
    save("id\n2\n", "3.txt")
    with pytest.raises(ReadError, match=r"cannot tell whether .*3.txt is data; .*with a glob"):
        rows(tmp_path)


@pytest.mark.parametrize("extension", ["parquet", "arrow"])
def test_types_that_polars_lacks_are_read(tmp_path, capfd, extension):
    at, wide = pa.array([0], pa.timestamp("us", "+05:30")), pa.array([Decimal(1)], pa.decimal256(50, 2))
    for table in pa.table({"id": [1], "at": at}), pa.table({"id": [1], "at": [EPOCH], "wide": wide}):
        path = tmp_path / f"data.{extension}"
        with (pq.ParquetWriter if extension == "parquet" else pa.ipc.new_file)(path, table.schema) as out:
            out.write(table)
        assert contract(id=int, at=datetime).validate_frame(path, ignore_extra=True).rows() == [(1, EPOCH)]
    assert capfd.readouterr().err == ""


EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "content",
    [
        "1,Ann,,\n2,Bob,,\nid,name,city,note\n",
        "1,Ann,,\nid,name,city,note\n2,Bob,Ely,x\n",
        "1,,,\nid,name,city,note\n2,Bob,Ely,x\n",
        "1,Ann\nid,name,city,note\n2,Bob,Ely,x\n",
        "Ann,Ely,\nname,city,note\nBob,Ely,x\n",
    ],
)
def test_no_line_above_the_header_that_could_be_data_vanishes(save, content):
    with pytest.raises(AmbiguousFileError, match="could be a title or a row of data"):
        rows(save(content), Person)


@pytest.mark.parametrize("content", ["1,Ann,Ely\n2,Bob,Ely\n", "Ann,Ely\nBob,Ely\n", "1,2.5\n"])
def test_infer_says_when_there_is_no_header(save, content):
    with pytest.raises(AmbiguousFileError, match=r"line 1: .* looks like a row of data.*--header none"):
        infer_source(save(content))
    assert "column_2" in infer_source(File(save(content), header=False))


def test_for_two_years_of_short_dates_the_right_order_is_offered_first(save):
    days = [date(2022, 1, 1) + timedelta(number) for number in range(730)]
    path, Row = save("day\n" + "".join(f"{day:%d/%m/%y}\n" for day in days)), contract(day=date)
    with pytest.raises(AmbiguousFileError, match=r'give date_order="dmy".* with Format\("%d/%m/%y"\)'):
        Row.validate_frame(path)
    assert list(Row.validate_frame(File(path, date_order="dmy"))["day"]) == days


def test_a_sheet_reads_as_it_shows(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (
        ["region", "took", "zip", "n"],
        ["North", 1.5, 501, 1],
        [None, 0.25, 2, 2],
        ["x", 1, 3, "=D2+D3"],
    ):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    for row in sheet["B2:C4"]:
        row[0].number_format, row[1].number_format = "[h]:mm:ss", "00000"
    book.save(tmp_path / "a.xlsx")
    found = contract(region=str | None, took=timedelta, zip=str, n=int | None).check_frame(
        tmp_path / "a.xlsx"
    )
    assert found.valid.rows() == [
        ("North", timedelta(hours=36), "00501", 1),
        ("North", timedelta(hours=6), "00002", 2),
    ]
    [(line, field, message)] = found.errors.select("line", "field", "message").rows()
    assert (line, field, "formula with no stored value" in message) == (4, "n", True)


def test_of_two_sheets_that_fit_neither_is_dropped(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for number, name in enumerate(["Jan", "Feb"]):
        sheet = book.create_sheet(name)
        sheet.append(["id", "name"])
        sheet.append([number, "Ann"])
    book.save(path)
    with pytest.raises(AmbiguousFileError, match=r"--sheet Jan.*--sheet Feb"):
        rows(path, Person)
    assert rows(File(path, sheet="Feb"), Person) == [{"id": 1, "name": "Ann"}]
    with pytest.raises(ReadError, match='did you mean "Feb"'):
        rows(File(path, sheet="Febr"))


def test_infer_finds_the_header_under_many_titles_and_reports_a_padded_footer(save):
    source = infer_source(save("Report\nBranch 4\nMonday\nDraft\nPage one\n" + ANN + "2 people in all,,\n"))
    assert "    id: int  # 1 to 2\n    name: str\n" in source
    assert "such as footers: 1, from line 9" in source


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("name,size\nShell,5\nBP,4\nTotal,7\n", {"name": "Total", "size": 7}),
        ("name,size\nShell,5\n'@home,1\n", {"name": "'@home", "size": 1}),
        ("name\nx;y\n", {"name": "x;y"}),
        ("name\nz\nx;y\nw\n", {"name": "w"}),
        (",name\n17,Ann\n4,Bob\n", {"column_1": 4, "name": "Bob"}),
    ],
)
@pytest.mark.parametrize("row_type", [None, contract(name=str)])
def test_data_that_looks_like_layout_is_kept_as_it_is(save, content, last, row_type):
    found = rows(save(content), row_type)
    assert (len(found), found[-1]) == (content.count("\n") - 1, last)


def test_two_ignored_columns_may_share_a_name(save):
    path = save("id,note,name,note\n1,x,Ann,y\n")
    assert Person.validate_frame(path, ignore_extra=True).rows() == [(1, "Ann", None)]
    assert rows(path, Person) == [{"id": 1, "note": "x", "name": "Ann", "note (4)": "y"}]


def test_a_spreadsheets_day_number_is_named_as_one(save):
    errors = contract(n=int, day=date).check_frame(save("n,day\n1,45306\n2,2024-01-15\n")).errors
    assert (errors["value"].to_list(), "spreadsheet" in errors["message"][0]) == (["45306"], True)


def test_a_column_that_turns_on_its_first_batch_never_leaves_rows_misread(save, small_blocks):
    numbers = "n;x\n1;2,5\n" + "2;1.234\n" * 9 + "3;1.5\n" * 30
    days = "n;x\n1;13/01/2024\n" + "2;01/02/2024\n" * 9 + "3;01/13/2024\n"
    for content, annotation in (numbers, float), (days, date):
        with pytest.raises(AmbiguousFileError):
            rows(save(content), contract(n=int, x=annotation))


JSON_VALUES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=3)
    | st.sampled_from(["5", "2024-01-15", 5.0, -0.0, 1e22])
)


@settings(reusing_fixtures, max_examples=60)
@given(
    annotation=st.sampled_from([int, float, str, bool, date, Decimal, Annotated[float, Field(strict=True)]]),
    values=st.lists(JSON_VALUES, min_size=1, max_size=3),
    ascii_only=st.booleans(),
)
def test_json_lines_get_the_verdicts_of_their_records(save, annotation, values, ascii_only):
    Row, records = contract(n=int, x=annotation | None), [{"n": 1, "x": value} for value in values]
    text = "\n".join(json.dumps(record, ensure_ascii=ascii_only) for record in records)
    found = Row.check_frame(save(text.encode(errors="backslashreplace"), "data.jsonl"))
    expected = Row.check_frame(records)
    assert repr(found.valid.rows()) == repr(expected.valid.rows())
    assert found.errors.select("row", "type").equals(expected.errors.select("row", "type"))


@pytest.mark.parametrize("odd", ['{"n":true}', '{"n":1,"m":2}', "{}", '{"n":1,"n":2}', '{"n":1.5}', '{"n":1'])
def test_one_odd_line_among_regular_json_lines_is_rejected_alone(save, small_blocks, odd):
    path = save('{"n":1}\n' * 120 + odd + '\n{"n":-2}\n' + '{"n":2}\n' * 20, "data.jsonl")
    Row = contract(n=(int, Field(ge=0)))
    assert {type(batch.data) for batch in read_batches(path, Row)} == {pl.DataFrame, list}
    found = Row.check_frame(path)
    assert (len(found.valid), found.errors["line"].to_list()) == (140, [121, 122])


@settings(reusing_fixtures, max_examples=60)
@given(
    records=st.lists(
        st.lists(st.tuples(st.sampled_from("abcdz"), st.sampled_from(["1", "null"])), max_size=5),
        min_size=1,
        max_size=3,
    ),
    ignore_extra=st.booleans(),
)
def test_keys_that_are_absent_moved_or_repeated_get_the_verdicts_of_their_records(
    save, records, ignore_extra
):
    Row = contract(a=int | None, b=(int | None, None), c=(int | None, 7), d=(int, 8))
    records = [[(key, "1") for key in "abcd"], *records]
    lines = ["{" + ",".join(f'"{key}":{value}' for key, value in pairs) + "}" for pairs in records]
    found = Row.check_frame(save("\n".join(lines), "data.jsonl"), ignore_extra=ignore_extra)
    # A blank line makes the reader go record by record.
    expected = Row.check_frame(save("\n\n".join([*lines, ""]), "data.jsonl"), ignore_extra=ignore_extra)
    assert found.valid.equals(expected.valid)
    assert found.errors.select("row", "type").equals(expected.errors.select("row", "type"))


def test_json_lines_are_read_as_columns_whatever_their_nulls_and_their_order_of_keys(save):
    Row = contract(a=int, b=(str | None, None))
    path = save('{"a":1}\n{"b":"x\\":","a":2}\n{"a": 3, "b": null}\n', "data.jsonl")
    [batch] = read_batches(path, Row)
    assert batch.data.rows() == [(1, None), (2, 'x":'), (3, None)]


@pytest.mark.parametrize("odd", ['"b":1,"b":null', '"b":null,"b":null', '"a":1', '"b":null,"a":1'])
def test_a_repeated_key_is_never_hidden_by_an_absent_one(save, odd):
    path = save(f'{{"a":1,"b":1}}\n{{"a":1}}\n{{"a":1,{odd}}}\n', "data.jsonl")
    errors = contract(a=int, b=(int | None, None)).check_frame(path).errors
    assert errors.select("line", "type").rows() == [(3, "json_invalid")]


@pytest.mark.parametrize(
    ("orient", "said"),
    [
        ("table", "--records data"),
        ("columns", 'orient="records"'),
        ("index", 'orient="records"'),
        ("split", 'orient="records"'),
    ],
)
@pytest.mark.parametrize("row_type", [None, Person])
def test_a_table_that_pandas_saved_as_one_object_is_refused_with_the_fix(save, orient, said, row_type):
    path = save(pd.DataFrame({"id": [1, 2], "name": ["Ann", "Bob"]}).to_json(orient=orient), "data.json")
    with pytest.raises(AmbiguousFileError, match=said):
        rows(path, row_type)


@pytest.mark.parametrize("command", [["validate", "Sale"], ["ingest", "sales"]])
def test_a_mended_rejects_file_reads_as_its_source_would_have(cli, save, command):
    imports = "from datetime import date\nfrom colonnade import Contract, Table\n"
    fields = "    town: str\n    x: float\n    n: int\n    day: date\n"
    table = 'sales = Table("sales", Sale, key="town", event_time="day")\n'
    save(f"{imports}class Sale(Contract):\n{fields}{table}", "features.py")
    save("town;x;n;day\nEly;950,50;1;15.01.2024\nSão Paulo;12.500;2b;16.01.2024\n".encode("cp1252"))
    cli(*command, "data.csv", "--encoding", "cp1252", "--rejects", "bad.csv")
    mended = save(Path("bad.csv").read_bytes().replace(b",2b,", b",2,"), "bad.csv")
    for flags in [], ["--encoding", "cp1252"], ["--decimal", ","]:
        read = cli("validate", "Sale", mended, "--ignore-extra", "-o", "-", *flags)
        assert read.stdout == "town,x,n,day\nSão Paulo,12500.0,2,2024-01-16\n"


def test_openpyxls_private_parser_still_gives_all_that_a_sheet_needs(tmp_path):
    """Shared text, the workbook's epoch, formats, stored and absent results of formulas, and merged cells."""
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["text", "day", "took", "sum"])
        sheet.merge_range("A2:A3", "North")
        sheet.write("B2", date(2024, 1, 15), book.add_format({"num_format": "dd/mm/yy"}))
        sheet.write("C2", 1.5, book.add_format({"num_format": "[h]:mm:ss"}))
        sheet.write_column("D2", [1, 2])
        sheet.write_formula("D3", "=D2+1", None, 2)
        sheet.write_formula("D4", "=D3+1", None, "")
    [batch] = read_batches(tmp_path / "a.xlsx", contract(text=str, day=str, took=str, sum=str))
    assert batch.data.rows() == [("North", "2024-01-15", "36:00:00", "1"), ("North", None, None, "2")]
    assert batch.unreadable.select("line", "type").rows() == [(4, "formula")]


def test_a_model_validator_can_tell_an_absent_key_from_a_null(save):
    class Row(contract(a=int, b=(int | None, None))):
        @model_validator(mode="after")
        def b_is_given(self):
            assert "b" in self.model_fields_set
            return self

    found = Row.check_frame(save('{"a":1,"b":null}\n{"a":2}\n', "data.jsonl"))
    assert found.valid.rows() == Row.check_frame([{"a": 1, "b": None}, {"a": 2}]).valid.rows() == [(1, None)]


def test_an_open_file_or_a_list_of_paths_is_refused_with_the_fix(save):
    with save(ANN).open() as file:
        for data in file, [save(ANN)]:
            with pytest.raises(UsageError, match="a folder, or a glob"):
                Person.check_frame(data)


def stray_cell(path):
    book = openpyxl.Workbook()
    book.active.append(["id", "name"])
    book.active.append([1, "Ann"])
    book.active["CZ300000"] = "x"
    book.save(path)
    assert zipfile.is_zipfile(path)


AWKWARD = {
    "commas.csv": (lambda path: path.write_text("id,name\n1,Ann" + "," * 100_000 + "\n"), "0 1"),
    "more-commas.csv": (lambda path: path.write_text("id,name\n1,Ann" + "," * 1_000_000 + "\n"), "0 1"),
    "blank.csv.gz": (
        lambda path: path.write_bytes(gzip.compress(b"id,name\n1,Ann" + b"\n" * 50_000_000, 1)),
        "1 0",
    ),
    "stray.xlsx": (stray_cell, "1 1"),
    "wide.csv": (
        lambda path: path.write_text(
            ",".join(map("c{}".format, range(20_000))) + "\n" + "1," * 19_999 + "1\n"
        ),
        "refused",
    ),
}
CAPPED = f"""
import resource, sys
from colonnade import Contract, ContractError
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
{PEOPLE}
try:
    found = Person.check_frame(sys.argv[1])
    print(len(found.valid), len(found.rejected))
except ContractError:
    print("refused")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_file_stays_under_a_cap_on_memory_and_processor_time(tmp_path, name):
    write, expected = AWKWARD[name]
    write(tmp_path / name)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, tmp_path / name], capture_output=True, text=True, check=True
    )
    answer, peak_kb = done.stdout.splitlines()
    assert (answer, int(peak_kb) < 400_000) == (expected, True), peak_kb
