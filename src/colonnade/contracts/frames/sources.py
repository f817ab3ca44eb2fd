"""Any kind of data as a stream of chunks."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import BaseModel

from colonnade.contracts.contract import Contract, as_record
from colonnade.contracts.frames.dtypes import exact_series, side_by_side, storable
from colonnade.contracts.frames.kinds import from_arrow, from_pandas, is_arrow, is_pandas
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.contracts.files import Batch

RECORDS_PER_CHUNK = 100_000


@dataclass(frozen=True)
class Chunk:
    """Rows as they came: a frame, in which mixed values are objects, or records."""

    data: pl.DataFrame | list[Any]
    first_row: int = 0
    file: "Batch | None" = None
    #: As in pandas, which has no other way to say so.
    nan_is_missing: bool = False

    @cached_property
    def rows(self) -> pl.Series:
        if self.file:
            return self.file.rows.alias("row")
        return pl.int_range(self.first_row, self.first_row + len(self.data), eager=True).alias("row")

    @cached_property
    def names(self) -> list[str]:
        """Its columns, or every key of its records."""
        if isinstance(self.data, pl.DataFrame):
            return self.data.columns
        keys = dict.fromkeys(chain.from_iterable(record for record in self.data if type(record) is dict))
        return [key for key in keys if isinstance(key, str)]

    def columns(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns, in types that Polars can work with, whatever the contract says."""
        if isinstance(self.data, pl.DataFrame):
            columns = [self.data.get_column(name) for name in names]
        else:
            records = [record if type(record) is dict else {} for record in self.data]
            columns = [exact_series(name, [record.get(name) for record in records]) for name in names]
        return side_by_side([storable(column) for column in columns], len(self.data))


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def chunks_of_file(
    path: Any, contract: type[Contract], *, keep: Collection[str], times: Collection[str], others: bool
) -> Iterator[Chunk]:
    from colonnade.contracts.files import read_batches

    for batch in read_batches(path, contract, times=times, named=keep, infer_others=others):
        yield Chunk(batch.data, file=batch)


def chunks_of(data: Any, batch_rows: int) -> Iterator[Chunk]:
    """At least one chunk, even of no rows."""
    first_row = 0
    for part in _parts(data, batch_rows):
        yield Chunk(part, first_row, nan_is_missing=is_pandas(data))
        first_row += len(part)


def _parts(data: Any, batch_rows: int) -> Iterable[pl.DataFrame | list[Any]]:
    if isinstance(data, pl.DataFrame):
        return [data] if data.height <= batch_rows else data.iter_slices(batch_rows)
    if isinstance(data, pl.LazyFrame):
        return _streamed(data, batch_rows)
    if is_arrow(data):
        return _parts(from_arrow(data), batch_rows)
    # What is in memory as Python objects stays whole, so that its other columns are typed once.
    if is_pandas(data):
        return [from_pandas(data)]
    if isinstance(data, list | tuple):
        return [_records(data)]
    if (
        isinstance(data, Iterable)
        and not isinstance(data, Mapping | BaseModel | bytes)
        and not hasattr(data, "shape")
    ):
        return _gathered(iter(data), min(batch_rows, RECORDS_PER_CHUNK))
    fix = (
        "; put one record in a list, and columns in a DataFrame"
        if isinstance(data, Mapping | BaseModel)
        else ""
    )
    raise UsageError(
        "data must be a Polars, pandas or Arrow frame, a list of records or a file's path, "
        f"not {type(data).__name__}{fix}"
    )


def _streamed(frame: pl.LazyFrame, batch_rows: int) -> Iterator[pl.DataFrame]:
    parts = iter(frame.collect_batches(chunk_size=batch_rows))
    first = next(parts, None)
    yield pl.DataFrame(schema=frame.collect_schema()) if first is None else first
    yield from parts


def _gathered(records: Iterator[Any], size: int) -> Iterator[list[Any]]:
    yield _records(islice(records, size))
    while part := _records(islice(records, size)):
        yield part


def _records(records: Iterable[Any]) -> list[Any]:
    return [
        record if type(record) is dict else dict(record) if isinstance(record, Mapping) else as_record(record)
        for record in records
    ]
