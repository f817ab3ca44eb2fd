"""Columns that the contract lacks: labels, targets, ids and times."""

import json
from datetime import UTC, date, datetime

import polars as pl
import pytest

from colonnade.contracts.files import AmbiguousFileError, ReadError
from tests.contracts.files.reading import column, contract, others, read_batches, unreadable

NOON = datetime(2024, 1, 15, 12, tzinfo=UTC)


def typed(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", " 3"], [1, None, 3]),
        (["1", "2.5"], [1.0, 2.5]),
        (["1.200,5", "2,5"], [1200.5, 2.5]),
        (["1,200,000", "5"], [1_200_000, 5]),
        (["TRUE", "false", ""], [True, False, None]),
        (["01.02.2024", "15.01.2024"], [date(2024, 2, 1), date(2024, 1, 15)]),
        (["2024-01-15T13:00:00+01:00"], [NOON]),
        (["2024-01-15 12:00"], [NOON.replace(tzinfo=None)]),
        *(
            (cells, cells)
            for cells in [
                ["12", "007"],
                ["007", "1.5"],
                ["+4420123"],
                ["9" * 20],
                ["NA", "US"],
                ["NA", "NA"],
                ["1,234"],
                ["1.2.10"],
                ["true", "1"],
                ["01/02/2024"],
                ["13/01/2024", "01/13/2024"],
                ["2024-01-15", "2024-02-30"],
                ["2024-01-15T12:00:00Z", "2024-01-15T12:00:00"],
            ]
        ),
    ],
)
@pytest.mark.parametrize("blocks", ["one", "many"])
def test_a_column_gets_the_first_type_that_loses_nothing(save, request, blocks, cells, values):
    if blocks == "many":
        request.getfixturevalue("small_blocks")
    found = others(save(column([cells[0]] * 20 + cells)), contract(n=int))["x"]
    assert typed(found[20:]) == typed(values)


def test_only_the_named_columns_are_typed_when_the_rest_are_not_wanted(save):
    found = others(save("n,Was Late,z\n1,1,1\n"), contract(n=int), named=["was_late"], infer_others=False)
    assert found.to_dicts() == [{"was_late": 1, "z": "1"}]


def test_a_named_column_that_reads_two_ways_is_refused(save):
    with pytest.raises(AmbiguousFileError, match=r"1234 or 1\.234"):
        others(save(column(["1,234"])), named=["x"])


def test_the_fields_show_how_to_read_a_point_in_the_other_columns(save):
    assert others(save("n;x\n2.5;1.234\n"), contract(n=float))["x"][0] == 1.234
    assert others(save("n;x\n2,5;1.234\n"), contract(n=float))["x"][0] == "1.234"


def test_json_keeps_its_types_across_batches(save, small_blocks):
    records = [{"a": 1, "b": "007", "c": 1, "d": True}] * 9 + [{"a": 2.5, "b": "1", "c": [1], "e": 2**70}]
    found = others(save(json.dumps(records), "data.json"))
    assert typed(found.row(0)) == typed([1.0, "007", "1", True, None])
    assert found.row(-1) == (2.5, "1", "[1]", None, str(2**70))


def test_the_files_of_a_folder_share_their_types(save, tmp_path):
    save("id,size,at\n12,1,2024-01-15\n", "1.csv")
    save("id,size,at,note\n007,1.5,2024-01-15T12:00:00Z,x\n", "2.csv")
    assert others(tmp_path, times=["at"]).rows() == [
        ("12", 1.0, "2024-01-15", None),
        ("007", 1.5, "2024-01-15T12:00:00.000000Z", "x"),
    ]
    save("at\n2024-01-15 12:00\n", "3.csv")
    with pytest.raises(ReadError, match="at has a time zone in some files and not in others"):
        others(tmp_path, times=["at"])


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def labels(request, save, tmp_path):
    def write(cells):
        if request.param == "csv":
            return save(column(cells))
        frame, path = pl.DataFrame({"n": range(len(cells)), "x": cells}), tmp_path / f"data.{request.param}"
        (frame.write_parquet if request.param == "parquet" else frame.write_ndjson)(path)
        return path

    return write


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["Dec-2011", "NA"], [date(2011, 12, 1), None]),
        (["1/15/24", "1/2/24"], [date(2024, 1, 15), date(2024, 1, 2)]),
        (["2024-01-15", "Jan 15, 2024 7:00 AM -05:00"], ["2024-01-15", "2024-01-15T12:00:00.000000Z"]),
        (["Jan 15, 2024 7:00 AM -05:00"], [NOON]),
        (["15.01.2024 12:00"], [NOON.replace(tzinfo=None)]),
    ],
)
def test_a_time_column_is_a_date_or_an_instant_in_any_spelling(labels, cells, values):
    assert others(labels(cells), times=["x"])["x"].to_list() == values


def test_a_bad_time_rejects_its_row_alone(labels):
    [batch] = read_batches(
        labels(["soon", "2024-01-15T12:00:00Z", "2024-01-15 12:00", "20240115"]), times=["x"]
    )
    assert batch.others.rows() == [(1, NOON)]
    assert (list(batch.rows), len(batch.data), len(batch.as_written(pl.Series([0])))) == ([1], 1, 1)
    assert batch.unreadable.select("row", "field", "value").rows()[:2] == [
        (0, "x", "soon"),
        (2, "x", "2024-01-15 12:00"),
    ]


def test_a_time_column_that_reads_two_ways_is_refused(labels):
    with pytest.raises(
        AmbiguousFileError,
        match=r"1 February 2024 or 2 January 2024.*--date-order dmy.*write it like 2024-01-15",
    ):
        unreadable(labels(["01/02/2024"]), times=["x"])


def test_a_typed_time_column_comes_in_utc(tmp_path):
    times = pl.Series("at", [NOON]).dt.cast_time_unit("ns").dt.convert_time_zone("Asia/Tokyo")
    times.to_frame().write_parquet(tmp_path / "data.parquet")
    assert others(tmp_path / "data.parquet", times=["at"]).schema == {"at": pl.Datetime("us", "UTC")}
