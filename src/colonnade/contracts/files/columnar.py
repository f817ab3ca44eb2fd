"""Parquet and Arrow files, whose columns keep their types."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import polars as pl

from colonnade.contracts.batches import Batch, as_text
from colonnade.contracts.fields import DECIMAL_DIGITS
from colonnade.contracts.files.errors import AmbiguousFileError
from colonnade.contracts.files.header import Wanted
from colonnade.contracts.files.inputs import ARROW_STREAM, InputFile
from colonnade.errors import MissingExtraError

BATCH_CELLS = 3_000_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
# A zone such as +05:30 in an Arrow schema. Polars panics at one, and says so on standard error.
_OFFSET_ZONE = re.compile(rb"\x06\0\0\0[-+]\d\d:(?!00)\d\d\0")


class ColumnarReader:
    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self._file, self._is_parquet = file, file.format() == "parquet"
        with self._reading():
            self._scan = self._polars_scan()
            self._empty = (
                next(self._arrow_frames(1)).clear() if self._scan is None else self._scan.clear().collect()
            )
        written = [name for name in self._empty.columns if not _PANDAS_INDEX.fullmatch(name)]
        self._names = dict(zip(written, wanted.matched(written, place=file.name), strict=True))
        self.schema, self.points = self._renamed(self._empty).schema, None

    def batches(self, types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        # A list is as many cells as an embedding has.
        width = sum(100 if dtype.is_nested() else 1 for dtype in self._empty.dtypes)
        size = max(1000, BATCH_CELLS // max(width, 1))
        with self._reading():
            frames = (
                self._arrow_frames(size)
                if self._scan is None
                else self._scan.collect_batches(chunk_size=size)
            )
            yield Batch(self._renamed(next(frames, self._empty)))
            yield from (Batch(self._renamed(frame)) for frame in frames)

    def _renamed(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([frame[written].alias(name) for written, name in self._names.items()])

    def _polars_scan(self) -> pl.LazyFrame | None:
        """None if a column has a type that Polars lacks."""
        path, head = self._file.path, self._file.head(2**16)
        embedded = pl.read_parquet_metadata(path).get("ARROW:schema", "") if self._is_parquet else None
        if _OFFSET_ZONE.search(head if embedded is None else base64.b64decode(embedded)):
            return None
        try:
            if self._is_parquet:
                scan = self._parquet_scan()
            elif head.startswith(ARROW_STREAM):
                scan = pl.read_ipc_stream(path.read_bytes()).lazy()
            else:
                scan = pl.scan_ipc(path, glob=False, hive_partitioning=False)
            decimals = (dtype for dtype in scan.collect_schema().values() if isinstance(dtype, pl.Decimal))
        except pl.exceptions.PanicException:
            return None
        return None if any(dtype.precision > DECIMAL_DIGITS for dtype in decimals) else scan

    def _parquet_scan(self) -> pl.LazyFrame:
        """Spark's INT96 is an instant in UTC. Left alone, Polars gives it no zone, and clips it at 2262."""

        def scan(schema: Mapping[str, pl.DataType] | None) -> pl.LazyFrame:
            return pl.scan_parquet(self._file.path, glob=False, hive_partitioning=False, schema=schema)

        schema, int96 = scan(None).collect_schema(), {}
        for name in (name for name, dtype in schema.items() if dtype == pl.Datetime("ns")):
            # Of the types that show as nanoseconds, INT96 alone can be read in another unit.
            with suppress(pl.exceptions.SchemaError):
                scan({**schema, name: pl.Datetime("us")}).select(pl.selectors.by_name(name)).head(1).collect()
                int96[name] = pl.Datetime("us")
        if not int96:
            return scan(None)
        return scan({**schema, **int96}).with_columns(pl.selectors.by_name(int96).dt.replace_time_zone("UTC"))

    def _arrow_frames(self, size: int) -> Iterator[pl.DataFrame]:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError:
            raise MissingExtraError.needed_for(f"A type in {self._file.name}", extra="pandas") from None
        with self._file.path.open("rb") as stream:
            try:
                if self._is_parquet:
                    file = pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")
                    schema, parts = file.schema_arrow, file.iter_batches(size)
                else:
                    is_stream = self._file.head().startswith(ARROW_STREAM)
                    table = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(
                        stream
                    ).read_all()
                    schema, parts = table.schema, table.to_batches(size)
                for part in chain(parts, [schema.empty_table()]):
                    yield pl.DataFrame(list(map(_from_arrow, schema.names, part.columns)))
            except pyarrow.ArrowException as error:
                raise self._file.damaged(self._file.format().title(), error) from error

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.DuplicateError as error:
            raise AmbiguousFileError(
                f"{self._file.name}: two columns have one name ({error}); rename one"
            ) from error
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self._file.damaged(self._file.format().title(), error) from error


def _from_arrow(name: str, column: Any) -> pl.Series:
    """The column in Polars: an instant in UTC, and as text if Polars has no type for it."""
    import pyarrow

    if pyarrow.types.is_timestamp(column.type) and column.type.tz:
        column = column.cast(pyarrow.timestamp(column.type.unit, "UTC"))
    if not re.search(r"decimal256|interval|union|tz=[-+]", str(column.type)):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return pl.Series(name, column)
    return pl.Series(name, list(map(as_text, column.to_pylist())), pl.String)
