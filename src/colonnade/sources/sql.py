"""`Sql`: a query, and the cursor by which only its new rows are read."""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from colonnade.errors import SourceError, UsageError, did_you_mean
from colonnade.sources.base import Extract, NothingNew, Position, Secrets, digest, sql_type
from colonnade.spans import read_span
from colonnade.store.engines.url import is_url, redacted, without_password

if TYPE_CHECKING:
    import polars as pl

TIME_OVERLAP = timedelta(minutes=10)
NUMBER_OVERLAP = 1000
#: A cursor before this is a placeholder, such as -infinity or the year 1.
EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, eq=False, repr=False)
class Sql:
    """A query on PostgreSQL, SQLite, DuckDB or any database with an ADBC driver. It is data, and a source."""

    query: str
    _: KW_ONLY
    url: str
    #: A column of times or whole numbers that rises with each new or changed row.
    cursor: str | None = None
    #: How far behind the cursor's last value a sync starts: a span for times, and a number for numbers.
    overlap: timedelta | str | int | None = None
    #: The name or the path of an ADBC driver.
    driver: str | None = None
    #: Settings for an ADBC driver or for DuckDB.
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.query, str) or not self.query.strip():
            raise UsageError(f'the query is {self.query!r}; give text, such as "select * from shops"')
        if re.fullmatch(r"[\w.]+", self.query):
            raise UsageError(
                f'"{self.query}" is no query; to read a table, give "select * from {self.query}"'
            )
        if not isinstance(self.url, str):
            raise UsageError('url must be text, such as "${SHOP_DB}" or "sqlite:///shop.db"')
        if self.cursor is not None and not (isinstance(self.cursor, str) and self.cursor.isidentifier()):
            raise UsageError(f"cursor is {self.cursor!r}; name one column, and give it a plain name with AS")
        if self.overlap is not None:
            if self.cursor is None:
                raise UsageError("overlap= is how far behind a cursor to read; name one with cursor=")
            span: Any = read_span(self.overlap) if isinstance(self.overlap, str) else self.overlap
            if not isinstance(span, timedelta | int) or abs(span) != span:
                raise UsageError(f'overlap is {self.overlap!r}; give a span such as "10m", or a whole number')
            object.__setattr__(self, "overlap", span)

    def __repr__(self) -> str:
        return f'Sql({self.query!r}, url="{self._place}")'

    def __str__(self) -> str:
        return f"the query on {self._place}"

    @property
    def _place(self) -> str:
        """The URL without its login and options. A driver's own form may have a secret anywhere."""
        if is_url(self.url):
            return re.split("[?;]", redacted(self.url))[0]
        return (self.driver or "***") if set(self.url) & set("=@") else self.url

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self._frames(None, None)

    def since(
        self, position: Position, *, columns: Collection[str], key_columns: Collection[str], now: datetime
    ) -> Extract:
        """The new and changed rows from an overlap before the position.

        The cursor is left out unless it is in `columns`. Rows that agree in `key_columns` replace each other.
        """
        from colonnade.sources.overlap import KnownRows, Overlap

        if (cursor := self.cursor) is None:
            # The position always moves, so that of two syncs at once, the older cannot commit last.
            return Extract(iter(self), lambda: [uuid4().hex], is_whole=True)
        # What one query has read says nothing of another.
        identity = digest(self.query.split(), cursor, without_password(self.url))
        start = position if position and position["query"] == identity else {}
        last: Any = _decoded(*start["last"]) if start.get("last") else None
        known, overlap = KnownRows(start.get("rows", ""), key_columns), Overlap()

        def frames() -> Iterator[pl.DataFrame]:
            nonlocal last, overlap
            with closing(self._frames(cursor, self._behind(last))) as found:
                for frame in found:
                    if cursor not in frame.columns:
                        hint = did_you_mean(cursor, frame.columns)
                        raise SourceError(f'{self} has no column "{cursor}"{hint}')
                    values = _cursor_values(frame[cursor], is_first=last is None)
                    newest, is_read_again = _newest(values, now), values.is_not_null()
                    if newest is not None and last is not None and sql_type(last) != sql_type(newest):
                        last, overlap = None, Overlap()
                    if newest is not None and (last is None or newest > last):
                        last, least = newest, self._behind(newest)
                        overlap.start_at(least)
                        is_read_again = values >= least
                    overlap.add(frame.filter(is_read_again), newest=newest)
                    overlap.add(frame.filter(values.is_null()), newest=None)
                    news = known.left_out_of(frame)
                    yield news if cursor in columns else news.drop(cursor)
            if start and (start["last"], start["checksum"]) == (_encoded(last), overlap.checksum):
                raise NothingNew

        def after() -> Position:
            if not (rows := overlap.packed) and last is None:
                return None
            return {"query": identity, "last": _encoded(last), "checksum": overlap.checksum, "rows": rows}

        return Extract(frames(), after, is_whole=False)

    def _frames(self, cursor: str | None, least: date | int | None) -> Generator[pl.DataFrame, None, None]:
        from colonnade.sources.databases import Query, frames_of

        secrets = Secrets()
        # SQLAlchemy's URLs also name a driver of its own.
        url = re.sub(r"^(postgresql)\+\w+", r"\1", secrets.filled(self.url))
        options = secrets.filled_options(self.options)
        return frames_of(
            Query(self.query, url, self.driver, options, cursor, least), secrets, shown=str(self)
        )

    def _behind(self, last: Any) -> Any:
        if last is None:
            return None
        default = NUMBER_OVERLAP if isinstance(last, int) else TIME_OVERLAP
        overlap: Any = default if self.overlap is None else self.overlap or type(default)()
        if not isinstance(overlap, type(default)):
            wanted = "numbers; give a number" if isinstance(last, int) else 'times; give a span such as "10m"'
            raise UsageError(f'overlap does not suit the cursor "{self.cursor}", which holds {wanted}')
        # Added to a date, a negative span counts in whole days, rounded back.
        return last + -overlap


def _cursor_values(column: pl.Series, *, is_first: bool) -> pl.Series:
    """The column as numbers, dates or times. Text that is no time is null, unless nothing else has come."""
    import polars as pl

    if column.dtype.is_integer():
        return column.cast(pl.Int128)  # An overlap may reach below what its own type holds.
    if column.null_count() == len(column) or column.dtype in (pl.Decimal, pl.Date):
        return column
    if isinstance(column.dtype, pl.Datetime):
        return column.cast(pl.Datetime("us", column.dtype.time_zone and "UTC"))
    if column.dtype == pl.String:
        texts = column.drop_nulls().unique()
        times = pl.Series(map(_from_text, texts), dtype=pl.Datetime("us", "UTC"))
        if not is_first or times.null_count() < len(times):
            return column.replace_strict(texts, times)
    raise UsageError(f'the cursor "{column.name}" is {column.dtype}; name a column of times or whole numbers')


def _newest(values: pl.Series, now: datetime) -> Any:
    """The cursor's highest value. A future time is passed over, or every row until then would be missed."""
    import polars as pl

    if values.null_count() == len(values):
        return None
    if values.dtype.is_numeric():
        return int(values.max())  # type: ignore[arg-type]
    limits: list[Any] = [EARLIEST, now]
    if not isinstance(values.dtype, pl.Datetime):
        limits = [time.date() for time in limits]
    elif not values.dtype.time_zone:
        limits = [time.replace(tzinfo=None) for time in limits]
    return values.filter(values.is_between(*limits)).max()


def _from_text(text: str) -> datetime | None:
    """SQLite keeps times as text, and takes one with no zone for UTC."""
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def _encoded(value: date | int | None) -> list[str] | None:
    return None if value is None else [sql_type(value), str(value)]


def _decoded(kind: str, text: str) -> date | int:
    return int(text) if kind == "bigint" else (date if kind == "date" else datetime).fromisoformat(text)
