"""Runs a query on its database's own library, read-only, and streams the rows as frames."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import polars as pl

from colonnade.contracts.frames.dtypes import exact_series, side_by_side, storable
from colonnade.contracts.frames.pandas_arrow import from_arrow, require_distinct
from colonnade.contracts.frames.sources import batches_of
from colonnade.errors import SourceError, UsageError
from colonnade.sources.base import Secrets, gathered, library, sql_type
from colonnade.store.engines.url import ServerUrl, scheme_of

BATCH_ROWS = 100_000
CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Query:
    """What to ask, and of whom. With `least`, only rows whose cursor is that, more or null are wanted."""

    text: str
    url: str
    driver: str | None
    options: dict[str, Any]
    cursor: str | None
    least: date | int | None

    def narrowed(self, bound: str, *, column: str = 'source."{}"', compared: str = "{}") -> str:
        """The statement. It is in the cursor's order, so that of two changes to a row the later wins."""
        text = self.text.strip().rstrip(";")
        if self.cursor is None:
            return text
        column = column.format(self.cursor)
        value = compared.format(column)
        where = "" if self.least is None else f"where {value} >= {compared.format(bound)} or {value} is null"
        return f"select * from (\n{text}\n) source {where} order by {column}"

    @property
    def path(self) -> str:
        """The file of `sqlite:///relative` or `sqlite:////absolute`."""
        return str(Path(self.url.partition("://")[2].removeprefix("/")).expanduser())


class _Running(NamedTuple):
    #: At least one. The query starts when the first is asked for.
    frames: Iterator[pl.DataFrame]
    cancel: Callable[[], object]


def frames_of(query: Query, secrets: Secrets, *, shown: str) -> Generator[pl.DataFrame, None, None]:
    """Each frame is fetched in a thread while the caller works on the last, and can still take a signal."""
    if (scheme := scheme_of(query.url)) is None and query.driver is None:
        raise UsageError(
            f"{shown}: the URL needs a scheme, as in postgresql://host/shop or sqlite:///shop.db"
        )
    start = _adbc if query.driver else _DATABASES.get(scheme or "", _adbc)
    with secrets.reading(shown, _without_statement), ExitStack() as cleanup:
        frames, cancel = start(query, cleanup)
        fetcher = cleanup.enter_context(ThreadPoolExecutor(1))
        coming = fetcher.submit(next, frames, None)
        try:
            while (frame := coming.result()) is not None:
                if start in (_postgres, _duckdb) and frame.schema.get(query.cursor or "") == pl.String:
                    raise UsageError(
                        f'the cursor "{query.cursor}" is text; cast it in the query, to timestamptz or bigint'
                    )
                coming = fetcher.submit(next, frames, None)
                yield frame
        finally:
            if not coming.done():
                with suppress(Exception):  # Not every driver can.
                    cancel()


def _without_statement(error: Exception) -> str:
    """PostgreSQL's driver ends an error with all of the statement, which can be pages long."""
    return str(error).partition("\nQuery was: ")[0]


def _postgres(query: Query, cleanup: ExitStack) -> _Running:
    dbapi = library("adbc_driver_postgresql.dbapi", needed_by="A query on PostgreSQL", extra="sql")
    url = ServerUrl.parse(query.url).for_driver
    if "connect_timeout=" not in url:
        url += f"{'&' if '?' in url else '?'}connect_timeout={CONNECT_TIMEOUT_S}"
    cursor = cleanup.enter_context(cleanup.enter_context(dbapi.connect(url, query.options)).cursor())
    cursor.execute("set transaction read only")
    # The driver holds the whole result of a statement that has parameters, so the value is bound beforehand.
    cursor.execute("select set_config('colonnade.least', $1, true)", [str(query.least)])
    cursor.fetchall()
    return _on_adbc(
        cursor, query.narrowed(f"current_setting('colonnade.least')::{sql_type(query.least)}"), None
    )


def _adbc(query: Query, cleanup: ExitStack) -> _Running:
    dbapi = library("adbc_driver_manager.dbapi", needed_by="A query through ADBC", extra="sql")
    driver = query.driver or scheme_of(query.url)
    connection = cleanup.enter_context(dbapi.connect(driver, uri=query.url, db_kwargs=query.options))
    # Databases differ in how they quote a name.
    statement = query.narrowed("?", column="source.{}")
    return _on_adbc(cleanup.enter_context(connection.cursor()), statement, query.least)


def _on_adbc(cursor: Any, statement: str, value: object) -> _Running:
    def start() -> Any:
        cursor.execute(statement, None if value is None else [value])
        return cursor.fetch_record_batch()

    return _Running(_arrow_frames(start), cursor.adbc_cancel)


def _duckdb(query: Query, cleanup: ExitStack) -> _Running:
    duckdb = library("duckdb", needed_by="A query on DuckDB", extra="duckdb")
    path = ":memory:" if query.path == "." else query.path
    # Left alone, a sort may take most of the machine's memory, from a server beside it too.
    spill = cleanup.enter_context(TemporaryDirectory(prefix="colonnade-"))
    config = {"autoinstall_known_extensions": False, "memory_limit": "1GB", "temp_directory": spill}
    config |= query.options
    connection = cleanup.enter_context(duckdb.connect(path, read_only=path != ":memory:", config=config))
    connection.execute("set variable colonnade_least = ?", [query.least])
    statement = query.narrowed("getvariable('colonnade_least')")
    return _Running(
        _arrow_frames(lambda: connection.sql(statement).to_arrow_reader(BATCH_ROWS)), connection.interrupt
    )


def _sqlite(query: Query, cleanup: ExitStack) -> _Running:
    """Not through ADBC, whose driver fixes each column's type from the first rows."""
    uri = f"{Path(query.path).absolute().as_uri()}?mode=ro"
    connection = cleanup.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))
    # As text, times with other offsets or separators would not compare.
    is_time = isinstance(query.least, date)
    statement = query.narrowed("?", compared="julianday({})" if is_time else "{}")
    values = [] if query.least is None else [str(query.least) if is_time else query.least]

    def frames() -> Iterator[Any]:
        yield from (batch.data for batch in batches_of(connection.execute(statement, values), BATCH_ROWS))

    return _Running(frames(), connection.interrupt)


_DATABASES = {"postgresql": _postgres, "postgres": _postgres, "duckdb": _duckdb, "sqlite": _sqlite}


def _arrow_frames(start: Callable[[], Any]) -> Iterator[pl.DataFrame]:
    arrow = library("pyarrow", needed_by="A query", extra="sql")
    reader = start()
    require_distinct(reader.schema.names)
    for batches in gathered(reader):
        table = arrow.Table.from_batches(batches, reader.schema)
        yield side_by_side([_column(table.select([n])) for n in range(table.num_columns)], table.num_rows)


def _column(table: Any) -> pl.Series:
    """A table's one column, with the values that a DB-API driver would give where Arrow has no plain type."""
    field, column = table.field(0), table.column(0)
    kind, declared = str(field.type), (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()
    if declared.lstrip("_") == "money" or "opaque[storage_type=binary" in kind:
        raise SourceError(
            f'the column "{field.name}" is of type {declared or kind}, which its driver does not decode; '
            f"cast it in the query, as in {field.name}::{'numeric' if 'money' in declared else 'text'}"
        )
    if declared == "numeric":
        return _decimals(pl.Series(field.name, column.cast("string")))
    if kind == "month_day_nano_interval":
        return storable(exact_series(field.name, [_each(_span, value) for value in column.to_pylist()]))
    for mark, read in _AS_PYTHON.items():
        if mark in kind:
            return exact_series(field.name, [_each(read, value) for value in column.to_pylist()])
    return from_arrow(table).to_series()


def _decimals(texts: pl.Series) -> pl.Series:
    places: Any = texts.str.extract(r"\.(\d+)").str.len_bytes().max()
    with suppress(pl.exceptions.PolarsError):  # NaN, or more digits than a column holds.
        return texts.cast(pl.Decimal(38, places or 0))
    return exact_series(texts.name, [_each(_number, text) for text in texts])


def _number(text: str) -> Decimal | float:
    return number if (number := Decimal(text)).is_finite() else float(text)


def _span(interval: Any) -> object:
    """A month has no fixed length, so an interval of months stays text, which no timedelta takes."""
    if interval.months:
        return f"{interval.months} months, {_span(type(interval)([0, *interval[1:]]))}"
    return timedelta(days=interval.days, microseconds=interval.nanoseconds // 1000)


def _each(read: Callable[[Any], object], value: Any) -> object:
    if isinstance(value, list):
        return [_each(read, item) for item in value]
    return None if value is None else read(value)


_AS_PYTHON: dict[str, Callable[[Any], object]] = {
    "type_name=numeric": _number,
    "arrow.uuid": str,
    "arrow.json": json.loads,
    "month_day_nano_interval": _span,
}
