"""The one reader: any path to batches of rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.file_options import File
from colonnade.contracts.files.columnar import ColumnarReader
from colonnade.contracts.files.columns import TextColumns
from colonnade.contracts.files.delimited import DelimitedReader
from colonnade.contracts.files.errors import ReadError
from colonnade.contracts.files.evidence import Points
from colonnade.contracts.files.footers import without_footers
from colonnade.contracts.files.header import Wanted
from colonnade.contracts.files.inputs import InputFile, input_files
from colonnade.contracts.files.json_records import JsonReader
from colonnade.contracts.files.spelling import INSTANT, WALL_TIME
from colonnade.paths import FilePath


class FormatReader(Protocol):
    """One file of some format, which can be read more than once."""

    @property
    def schema(self) -> Mapping[str, pl.DataType] | None:
        """Its columns, renamed by `Wanted.matched`. None if only reading it all can tell."""

    @property
    def points(self) -> Points | None:
        """For cells of text, how surely the dot in `1.234` is a decimal point. None if values have types."""

    def batches(self, types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        """At least one batch. A column may come as its type among `types`, if that changes no value."""


def _open(file: InputFile, wanted: Wanted) -> FormatReader:
    match file.format():
        case "csv" | "tsv":
            return DelimitedReader(file, wanted)
        case "json" | "jsonl":
            return JsonReader(file, wanted)
        case "parquet" | "arrow":
            return ColumnarReader(file, wanted)
        case "xlsx":
            # openpyxl is slow to load.
            from colonnade.contracts.files.workbook import WorkbookReader

            return WorkbookReader(file, wanted)


def read_batches(path: FilePath, wanted: Wanted | None = None) -> Iterator[Batch]:
    """Stream a file, a folder, a glob or `-` as at least one batch.

    `wanted` says which names and types to look for. Nothing is judged here.
    """
    wanted = wanted or Wanted()
    location = path if isinstance(path, File) else File(path)
    with input_files(location) as files:
        partitions = _partition_values(files, wanted, location)
        readings = [_Reading(file, wanted) for file in files]
        outside = {name: dtype for name, dtype in partitions.schema.items() if name not in wanted.types}
        types = _shared_types([*(reading.other_types() for reading in readings), outside], wanted)
        first_row = 0
        for number, reading in enumerate(readings):
            for batch in reading.batches(types, partitions.slice(number, 1)):
                yield replace(batch, first_row=first_row)
                first_row += batch.size


class _Reading:
    """One file on its way from cells to values."""

    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self._file, self._wanted, self._reader = file, wanted, _open(file, wanted)
        self._schema = self._reader.schema or {}
        if self._reader.schema is None and (wanted.others or wanted.names.keys() - wanted.types.keys()):
            self._schema = _shared_types((batch.frame.schema for batch in self._cells({})), Wanted())
        # Where values have types, only a column of times is read from text: no contract will read it.
        texts = [
            name
            for name, dtype in self._schema.items()
            if self._reader.points
            or (
                name in wanted.times
                and name not in wanted.types
                and dtype in (pl.String, pl.Categorical, pl.Enum)
            )
        ]
        points = self._reader.points or "certain"
        self._texts = TextColumns(
            file.name, texts, partial(self._cells, {}), wanted=wanted, options=file.options, points=points
        )

    def other_types(self) -> dict[str, pl.DataType]:
        """The type of each column that the contract lacks."""
        types = {name: dtype for name, dtype in self._schema.items() if name not in self._wanted.types}
        for name, dtype in types.items():
            if name in self._wanted.times and isinstance(dtype, pl.Datetime):
                types[name] = INSTANT if dtype.time_zone else WALL_TIME
        return types | self._texts.other_types()

    def batches(self, other_types: Mapping[str, pl.DataType], partitions: pl.DataFrame) -> Iterator[Batch]:
        from_text, first_row = self._reader.points is not None, 0
        for cells in self._cells(self._texts.plain_types(other_types) if from_text else other_types):
            cells, values = self._texts.values(replace(cells, first_row=first_row), other_types)
            first_row += cells.size
            size = len(cells.data)
            columns = {column.name: column for column in cells.frame} | values
            # A column in the file itself wins over its folder's.
            added = {part.name: part for part in partitions if part.name not in cells.names}
            columns |= {name: part.new_from_index(0, size) for name, part in added.items()}
            others = {
                name: self._as_type(columns.get(name), dtype, size).alias(name)
                for name, dtype in other_types.items()
            }
            data = cells.data
            if isinstance(data, pl.DataFrame):
                data = pl.DataFrame([others.get(name, column) for name, column in columns.items()])
            elif added:
                data = [record | {name: part[0] for name, part in added.items()} for record in data]
            yield replace(
                cells,
                data=data,
                file=self._file.name,
                others=pl.DataFrame(list(others.values())),
                written=partial(self._texts.as_written, cells, other_types),
                from_text=from_text,
            )

    def _cells(self, types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        if self._reader.points is None:
            return self._reader.batches(types)
        return without_footers(self._reader.batches, types, has_contract=bool(self._wanted.fields))

    def _as_type(self, column: pl.Series | None, dtype: pl.DataType, size: int) -> pl.Series:
        if column is None:
            return pl.Series(dtype=dtype).clear(size)
        try:
            return column.cast(dtype)
        except pl.exceptions.PolarsError as error:
            raise ReadError(
                f"{self._file.name}: {column.name} has another type than in the other files ({error})"
            ) from error


def _partition_values(files: list[InputFile], wanted: Wanted, location: File) -> pl.DataFrame:
    """What the folders of each file hold, read as a table of text with a row for each file."""
    written = list(dict.fromkeys(name for file in files for name in file.partitions))
    if not written:
        return pl.DataFrame()
    names = wanted.matched(written, place=str(location))
    cells = Batch(
        pl.DataFrame(
            pl.Series(name, [file.partitions.get(folder) for file in files], pl.String)
            for name, folder in zip(names, written, strict=True)
        )
    )
    texts = TextColumns(
        str(location), names, lambda: [cells], wanted=wanted, options=location, points="certain"
    )
    kept, values = texts.values(cells, texts.other_types())
    for row, name, value, message in kept.unreadable.select("row", "field", "value", "message").rows():
        raise ReadError(f'{files[row].name}: the folder of {name} says "{value}", which is {message}')
    return pl.DataFrame([values[name] for name in names])


def _shared_types(schemas: Iterable[Mapping[str, pl.DataType]], wanted: Wanted) -> dict[str, pl.DataType]:
    """For each column outside the contract, a type that holds its values from every file."""
    found: dict[str, set[pl.DataType]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            found.setdefault(name, set()).add(dtype)
    types = {name: _widest(dtypes - {pl.Null()}) for name, dtypes in found.items()}
    for name in wanted.times:
        if types.get(name) == pl.String and WALL_TIME in found[name]:
            raise ReadError(
                f"{name} has a time zone in some files and not in others; read them one at a time"
            )
    return types


def _widest(dtypes: set[pl.DataType]) -> pl.DataType:
    if len(dtypes) == 1:
        return dtypes.pop()
    if dtypes and all(dtype.is_numeric() for dtype in dtypes):
        return pl.Int64() if all(dtype.is_integer() for dtype in dtypes) else pl.Float64()
    return WALL_TIME if dtypes == {WALL_TIME, pl.Date()} else pl.String()
