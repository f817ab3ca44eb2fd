"""Data that is neither a file nor one frame: streams of frames, Arrow streams and cursors."""

import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import Field

from colonnade.contracts.frames import check_batches
from colonnade.errors import UsageError
from tests.contracts.files.reading import contract

Person = contract(id=(int, Field(gt=0)), name=str | None)
ROWS = [(1, "Ann"), (2, None), (-3, "Cy"), (4, "Di")]
FRAME = pl.DataFrame(ROWS, ["id", "name"], orient="row")
QUERY = "select * from people"


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table people (id, name)")
        connection.executemany("insert into people values (?, ?)", ROWS)
        yield connection


def with_rows(database, factory):
    database.row_factory = factory
    return database.execute(QUERY)


STREAMS = {
    "pandas-chunks": lambda database: pd.read_sql(QUERY, database, chunksize=2),
    "polars-slices": lambda _: FRAME.iter_slices(2),
    "list-of-frames": lambda _: [FRAME[:1], FRAME[1:].to_arrow()],
    "arrow-reader": lambda _: FRAME.to_arrow().to_reader(2),
    "duckdb": lambda _: duckdb.from_arrow(FRAME.to_arrow()),
    "cursor": lambda database: database.execute(QUERY),
    "cursor-of-dicts": lambda database: with_rows(database, lambda _, row: {"id": row[0], "name": row[1]}),
    "sqlite-rows": lambda database: with_rows(database, sqlite3.Row).fetchall(),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_gets_the_verdicts_of_its_frame(database, stream):
    found = Person.check_frame(STREAMS[stream](database))
    assert pl.DataFrame(found.valid).rows() == [ROWS[0], ROWS[1], ROWS[3]]
    assert found.errors.select("row", "field").rows() == [(2, "id")]


def test_a_stream_is_checked_before_it_has_ended():
    def parts():
        yield from FRAME.to_arrow().to_batches()
        pytest.fail("the whole stream was asked for")

    for stream in parts(), pa.RecordBatchReader.from_batches(FRAME.to_arrow().schema, parts()):
        assert next(check_batches(Person, stream)).size == 4


def test_a_query_with_no_rows_still_has_its_columns(database):
    assert Person.validate_frame(database.execute(f"{QUERY} where 0")).is_empty()
    with pytest.raises(UsageError, match="execute a query"):
        Person.validate_frame(database.cursor())


def test_frames_and_records_cannot_be_mixed():
    with pytest.raises(UsageError, match="give only frames, or only records"):
        Person.check_frame(iter([FRAME, {"id": 1}]))
