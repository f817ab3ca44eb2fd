"""The one reader: any path to batches of rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol

import polars as pl

from colonnade.contracts import Contract
from colonnade.contracts.files.batch import Batch
from colonnade.contracts.files.columnar import ColumnarReader
from colonnade.contracts.files.delimited import DelimitedFile
from colonnade.contracts.files.errors import ReadError
from colonnade.contracts.files.records import RecordReader
from colonnade.contracts.files.sheets import SheetReader
from colonnade.contracts.files.sources import Source, open_sources
from colonnade.contracts.files.times import INSTANT, WALL_TIME
from colonnade.contracts.files.wanted import Wanted
from colonnade.paths import FilePath


class _Reader(Protocol):
    def other_types(self) -> dict[str, pl.DataType]:
        """The type of each column outside the contract. Called once, before `batches`."""

    def batches(self, other_types: Mapping[str, pl.DataType]) -> Iterator[Batch]: ...


def read_batches(
    path: FilePath,
    contract: type[Contract] | None = None,
    *,
    times: Collection[str] = (),
    named: Collection[str] = (),
    infer_others: bool = True,
) -> Iterator[Batch]:
    """Stream a file, a folder, a glob or `-` as at least one batch.

    The contract says which names and types to look for, and judges nothing here. Of the other columns,
    `times` hold dates or instants, and `named` will be asked for by name. Those are typed, and the rest
    are too if `infer_others` is set.
    """
    wanted = Wanted.of(contract, times=times, named=named, infer_others=infer_others)
    with open_sources(path) as sources:
        readers = [_open(source, wanted) for source in sources]
        types = _shared_types([reader.other_types() for reader in readers], wanted)
        first_row = 0
        for reader in readers:
            for batch in reader.batches(types):
                yield _with_every_column(batch, types).shifted(first_row)
                first_row += len(batch.rows) + len(batch.unreadable)


def _open(source: Source, wanted: Wanted) -> _Reader:
    match source.format():
        case "parquet" | "arrow":
            return ColumnarReader(source, wanted)
        case "json" | "jsonl":
            return RecordReader(source, wanted)
        case "xlsx":
            from colonnade.contracts.files.workbook import Worksheet

            return SheetReader(source.name, Worksheet.open(source, wanted), wanted)
        case _:
            return SheetReader(source.name, DelimitedFile.open(source, wanted.names), wanted)


def _shared_types(schemas: Iterable[Mapping[str, pl.DataType]], wanted: Wanted) -> dict[str, pl.DataType]:
    """For each column outside the contract, a type that holds its values from every file."""
    found: dict[str, set[pl.DataType]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            found.setdefault(name, set()).add(dtype)
    types = {name: _widest(dtypes - {pl.Null()}) for name, dtypes in found.items()}
    for name in wanted.times:
        if types.get(name) == pl.String and len(found[name]) > 1:
            raise ReadError(
                f"{name} has a time zone in some files and not in others; read them one at a time"
            )
    return types


def _widest(dtypes: set[pl.DataType]) -> pl.DataType:
    if len(dtypes) == 1:
        return dtypes.pop()
    if dtypes and all(dtype.is_numeric() for dtype in dtypes):
        return pl.Int64() if all(dtype.is_integer() for dtype in dtypes) else pl.Float64()
    return next((time for time in (INSTANT, WALL_TIME) if dtypes == {time, pl.Date()}), pl.String())


def _with_every_column(batch: Batch, types: Mapping[str, pl.DataType]) -> Batch:
    if not types or batch.others.columns == list(types):
        return batch
    blank = pl.Schema(types).to_frame().clear(len(batch.rows))
    return replace(batch, others=blank.with_columns(batch.others))
