"""Rows, lines and headers of delimited text."""

import csv
import io
import json

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import Field

from colonnade.contracts.files import AmbiguousFileError
from tests.contracts.files.reading import contract, read_batches, rows, unreadable

Texts = contract(a=str | None, b=str | None, c=str | None)
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
cells = st.text(' ,;|"\n\réx1', max_size=5).map("v{}".format)


@reusing_fixtures
@given(
    table=st.lists(
        st.lists(cells, min_size=1, max_size=4) | st.lists(cells, min_size=3, max_size=3), max_size=8
    ),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_each_row_that_python_writes_is_read_or_reported_on_its_own_line(
    save, small_blocks, table, separator, end, quoting
):
    text, good, bad = "", [], []
    for number, row in enumerate([["a", "b", "c"], *table], -1):
        (good if len(row) == 3 else bad).append((number, len(text.splitlines()) + 1, row))
        out = io.StringIO()
        csv.writer(out, delimiter=separator, quoting=quoting).writerow(row)
        text += out.getvalue().removesuffix("\r\n") + end

    batches = list(read_batches(save(text.replace("é", "e")), Texts))

    read = [
        row
        for batch in batches
        for row in zip(batch.rows, batch.lines, map(list, batch.data.rows()), strict=True)
    ]
    assert read == [
        (number, line, [cell.replace("é", "e") for cell in row]) for number, line, row in good[1:]
    ]
    found = [(batch.first_row + row, line) for batch in batches for row, line, *_ in batch.unreadable.rows()]
    assert found == [row[:2] for row in bad]


@settings(reusing_fixtures, max_examples=40)
@given(st.text('a,"\n\r ', max_size=60))
def test_any_text_gives_the_same_rows_in_small_blocks_as_in_one(save, monkeypatch, body):
    path = save("a,b,c\n" + body)
    whole = rows(path, Texts), unreadable(path, Texts)
    with monkeypatch.context() as patch:
        patch.setattr("colonnade.contracts.files.inputs.BLOCK_BYTES", 16)
        assert (rows(path, Texts), unreadable(path, Texts)) == whole


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("4,5", "short_row"),
        ("4,5,6,7", "long_row"),
        ("4,1,200,", "long_row"),
        ("Total amount: 12", "not_a_row"),
        ("a,b,c", "not_a_row"),
        ('4,"say "hi" twice",6', "broken_quotes"),
        ('4,"never closed,6', "broken_quotes"),
    ],
)
def test_a_line_that_is_no_row_is_reported_and_its_neighbours_are_untouched(save, line, kind):
    path = save(f"Title\n\na,b,c\n1,2,\n{line}\n7,8,9\n")
    assert rows(path, Texts) == [{"a": "1", "b": "2", "c": None}, {"a": "7", "b": "8", "c": "9"}]
    assert unreadable(path, Texts) == [(5, kind)]


def test_a_totals_row_is_not_data(save):
    assert unreadable(save("a,b,c\nx,1,1\ny,2,2\nTotal,3,3\n"), Texts) == [(4, "not_a_row")]
    assert unreadable(save("a;b;c\nx;1.000,5;\ny;2;\n;TOTAL:;\n"), Texts) == []
    assert unreadable(save("a;b;c\nx;1.000,5;\ny;2;\nTOTAL:;1.002,5;\n"), Texts) == [(4, "not_a_row")]


def test_a_value_under_no_heading_is_never_dropped(save):
    path = save("a,b,c,\n" + "1,2,3,\n" * 200 + "1,2,3,4\n")
    assert unreadable(path, Texts) == [(202, "long_row")]
    assert rows(save(",a,b,c\nada,1,2,3\n"), Texts) == [{"column_1": "ada", "a": "1", "b": "2", "c": "3"}]


def test_a_quote_inside_a_plain_cell_is_a_character(save):
    assert [row["b"] for row in rows(save('a,b,c\n1,5" nail,3\n1,2" nail,3\n'), Texts)] == [
        '5" nail',
        '2" nail',
    ]


def test_a_space_after_each_separator_is_not_part_of_the_text(save):
    assert rows(save('a, b, c\nx, "y, z", w\n'), Texts) == [{"a": "x", "b": "y, z", "c": "w"}]
    assert rows(save("a,b,c\nx, y,w \n"), Texts) == [{"a": "x", "b": " y", "c": "w "}]


def test_empty_quotes_are_empty_text_unless_the_file_quotes_everything(save):
    assert rows(save('a,b,c\nx,"",\n'), Texts) == [{"a": "x", "b": "", "c": None}]
    assert rows(save('"a","b","c"\n"x","",\n'), Texts) == [{"a": "x", "b": None, "c": None}]


def test_text_that_starts_like_a_compressed_file_is_text(save):
    assert rows(save("a,b,c\nx^,2,3\n"), Texts) == [{"a": "x^", "b": "2", "c": "3"}]


@pytest.mark.parametrize("header", ["a,b,a", "a,b,A "])
def test_two_columns_of_one_name_are_refused(save, header):
    with pytest.raises(AmbiguousFileError, match=r'line 1: two columns are named "a".*rename or delete one'):
        rows(save(f"{header}\n1,2,3\n"), Texts)


def test_a_header_is_matched_to_aliases_and_never_between_two_fields(save):
    Aliased = contract(amount=(int, Field(alias="Loan Amount ($)")), a_b=int, ab=int)
    assert rows(save("loan_amount_($),a_b,A B\n1,2,3\n"), Aliased) == [
        {"Loan Amount ($)": 1, "a_b": 2, "A B": 3}
    ]


@pytest.mark.parametrize(
    "top",
    [
        "",
        "Report\n\n",
        "Report;;\n;;\n",
        '"Report\n',
        "# made: Monday, 9:30\n",
        "Made;Monday\n",
        "Made;Monday;\n",
    ],
)
def test_the_header_is_found_with_no_contract_to_go_by(save, top):
    assert rows(save(f"{top}id;rate;size\n1;2,5;1,5\n2;3,5;2,5\n"))[0] == {"id": 1, "rate": 2.5, "size": 1.5}


def test_rows_above_the_header_are_never_taken_for_titles(save):
    with pytest.raises(AmbiguousFileError, match=r"line 2: this is the header.*move the header to the top"):
        rows(save("1,2,3\na,b,c\nx,y,z\n"), Texts)


def test_a_header_with_a_gap_is_still_the_header(save):
    assert rows(save("id,,size\n1,2,3\n")) == [{"id": 1, "column_2": 2, "size": 3}]


def test_a_header_alone_gives_one_empty_batch(save):
    [batch] = read_batches(save("n,x"), contract(n=int, x=str))
    assert batch.data.schema == {"n": pl.Int64, "x": pl.String}
    assert batch.data.is_empty()


def test_csv_spectrum_passes(public_data):
    cases = sorted((public_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(cases) == 11
    for case in cases:
        expected = json.loads((case.parents[1] / "json" / f"{case.stem}.json").read_bytes())
        assert rows(case, contract(**dict.fromkeys(expected[0], str))) == expected, case.name
