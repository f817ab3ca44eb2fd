"""Any kind of data as a stream of batches."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import polars as pl
from pydantic import BaseModel

from colonnade.contracts.batches import Batch
from colonnade.contracts.core.model import as_record
from colonnade.contracts.frames.dtypes import exact_series, side_by_side, storable
from colonnade.contracts.frames.pandas_arrow import (
    from_arrow,
    from_pandas,
    is_arrow,
    is_pandas,
    require_distinct,
)
from colonnade.errors import UsageError

RECORDS_PER_BATCH = 100_000


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def batches_of(data: Any, batch_rows: int) -> Iterator[Batch]:
    """At least one batch, even of no rows."""
    first_row = 0
    for batch in _batches(data, batch_rows):
        yield Batch(batch.data, first_row, nan_is_missing=batch.nan_is_missing) if first_row else batch
        first_row += batch.size


def columns_of(data: pl.DataFrame | list[Any], names: Sequence[str]) -> pl.DataFrame:
    """These columns of a frame or of records, in types that Polars can work with."""
    if isinstance(data, pl.DataFrame):
        columns = [data.get_column(name) for name in names]
    else:
        records = [record if type(record) is dict else {} for record in data]
        columns = [exact_series(name, [record.get(name) for record in records]) for name in names]
    return side_by_side([storable(column) for column in columns], len(data))


def _batches(data: Any, batch_rows: int) -> Iterable[Batch]:
    if isinstance(data, pl.DataFrame):
        return map(Batch, [data] if data.height <= batch_rows else data.iter_slices(batch_rows))
    if isinstance(data, pl.LazyFrame):
        return _streamed(data, batch_rows)
    if isinstance(data, io.IOBase) or (isinstance(data, list) and data and isinstance(data[0], os.PathLike)):
        raise UsageError("files are named by one path; give that of a file or a folder, or a glob")
    # What is in memory as Python objects stays whole, so that its other columns are typed once.
    if is_pandas(data):
        return [Batch(from_pandas(data), nan_is_missing=True)]
    if isinstance(data, list | tuple) and not (data and _is_frame(data[0])):
        return [Batch(_records(data))]
    if is_arrow(data) and hasattr(data, "read_next_batch"):
        return _frames(iter(data), batch_rows, empty=data.schema.empty_table())
    if is_arrow(data):
        return _batches(from_arrow(data), batch_rows)
    if _is_frame(data):
        return _streamed(pl.scan_arrow_c_stream(data), batch_rows)
    if hasattr(data, "fetchmany"):
        return _fetched(data, min(batch_rows, RECORDS_PER_BATCH))
    if (
        isinstance(data, Iterable)
        and not isinstance(data, Mapping | BaseModel | bytes)
        and not hasattr(data, "shape")
    ):
        items = iter(data)
        first = list(islice(items, 1))
        if first and _is_frame(first[0]):
            return _frames(chain(first, items), batch_rows)
        return _gathered(chain(first, items), min(batch_rows, RECORDS_PER_BATCH))
    fix = (
        "; put one record in a list, and columns in a DataFrame"
        if isinstance(data, Mapping | BaseModel)
        else ""
    )
    raise UsageError(
        "data must be a Polars, pandas or Arrow frame, a stream of those, a list of records, a cursor "
        f"or a file's path, not {type(data).__name__}{fix}"
    )


def _is_frame(data: Any) -> bool:
    """Whether it is a table. One column can be an Arrow stream too."""
    if isinstance(data, pl.LazyFrame) or is_arrow(data):
        return True
    return hasattr(type(data), "__arrow_c_stream__") and type(data).__name__ not in ("Series", "ChunkedArray")


def _frames(frames: Iterator[Any], batch_rows: int, *, empty: Any = None) -> Iterator[Batch]:
    for frame in chain([next(frames, empty)], frames):
        if not _is_frame(frame):
            raise UsageError(
                f"a stream of frames holds a {type(frame).__name__}; give only frames, or only records"
            )
        yield from _batches(frame, batch_rows)


def _streamed(frame: pl.LazyFrame, batch_rows: int) -> Iterator[Batch]:
    parts = iter(frame.collect_batches(chunk_size=min(batch_rows, 2**31)))
    first = next(parts, None)
    yield Batch(pl.DataFrame(schema=frame.collect_schema()) if first is None else first)
    yield from map(Batch, parts)


def _fetched(cursor: Any, size: int) -> Iterator[Batch]:
    """The rows of a DB-API cursor."""
    if cursor.description is None:
        raise UsageError("this cursor has no rows to fetch; execute a query on it first")
    names = [column[0] for column in cursor.description]
    require_distinct(names)

    def batch(rows: Sequence[Any]) -> Batch:
        keys = names if rows and isinstance(rows[0], Mapping) else range(len(names))
        columns = [
            exact_series(name, [row[key] for row in rows]) for name, key in zip(names, keys, strict=True)
        ]
        return Batch(side_by_side(columns, len(rows)))

    yield batch(cursor.fetchmany(size))
    while rows := cursor.fetchmany(size):
        yield batch(rows)


def _gathered(records: Iterator[Any], size: int) -> Iterator[Batch]:
    yield Batch(_records(islice(records, size)))
    while part := _records(islice(records, size)):
        yield Batch(part)


def _records(records: Iterable[Any]) -> list[Any]:
    return [record if type(record) is dict else _as_dict(record) for record in records]


def _as_dict(record: Any) -> Any:
    """A `sqlite3.Row` has keys, though it is no mapping."""
    return (
        dict(record)
        if isinstance(record, Mapping) or type(record).__module__ == "sqlite3"
        else as_record(record)
    )
