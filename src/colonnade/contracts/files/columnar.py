"""Batches from Parquet and Arrow files, whose columns keep their types."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO

import polars as pl

from colonnade.contracts.files.batch import Batch
from colonnade.contracts.files.errors import AmbiguousFileError, ReadError
from colonnade.contracts.files.grid import UNREADABLE, Grid
from colonnade.contracts.files.header import match_names
from colonnade.contracts.files.others import read_times
from colonnade.contracts.files.sources import ARROW_STREAM, Source
from colonnade.contracts.files.spelling import Style
from colonnade.contracts.files.survey import TimeSurvey
from colonnade.contracts.files.times import INSTANT, WALL_TIME
from colonnade.contracts.files.wanted import Wanted

BATCH_CELLS = 3_000_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@dataclass
class ColumnarReader:
    source: Source
    wanted: Wanted
    styles: dict[str, Style] = field(default_factory=dict)

    def other_types(self) -> dict[str, pl.DataType]:
        with self._reading():
            schema = self._scan().collect_schema()
        types = {name: dtype for name, dtype in schema.items() if name not in self.wanted.fields}
        for name in types.keys() & self.wanted.times:
            if isinstance(dtype := types[name], pl.Datetime):
                types[name] = INSTANT if dtype.time_zone else WALL_TIME
            elif dtype in (pl.String, pl.Categorical, pl.Enum):
                survey = TimeSurvey()
                for frame in self._frames(pl.col(name).cast(pl.String)):
                    survey.add(frame.to_series(), pl.Series(dtype=pl.Int64).clear(len(frame)))
                types[name], self.styles[name] = survey.settle(self.source.name, name)
        return types

    def batches(self, other_types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        for written in self._frames(pl.all()):
            texts = written.select(list(self.styles)).cast(pl.String)
            # Positions stand in for lines until the rows are numbered.
            grid = Grid(texts, pl.int_range(len(written), eager=True), UNREADABLE.to_frame())
            grid, times, kept = read_times(
                grid, {name: (other_types[name], style) for name, style in self.styles.items()}
            )
            if len(kept) < len(written):
                written = written[kept]
            data = written.with_columns(**times)
            others = self._cast([data[name] for name in other_types if name in data.columns], other_types)
            batch = Batch.of(
                self.source.name,
                data.with_columns(others),
                pl.DataFrame(others),
                grid,
                written=written.filter,
            )
            yield batch.without_lines()

    def _cast(self, columns: list[pl.Series], types: Mapping[str, pl.DataType]) -> list[pl.Series]:
        try:
            return [column.cast(types[column.name]) for column in columns]
        except pl.exceptions.PolarsError as error:
            raise ReadError(
                f"{self.source.name}: a column has another type than in the other files ({error})"
            ) from error

    def _frames(self, columns: pl.Expr) -> Iterator[pl.DataFrame]:
        with self._reading():
            scan = self._scan().select(columns)
            schema = scan.collect_schema()
            # A list is as many cells as an embedding has.
            width = sum(100 if dtype.is_nested() else 1 for dtype in schema.values())
            empty = True
            for frame in scan.collect_batches(chunk_size=max(1000, BATCH_CELLS // max(width, 1))):
                empty = False
                yield frame
            if empty:
                yield schema.to_frame()

    def _scan(self) -> pl.LazyFrame:
        source = self.source
        if source.format() == "parquet":
            scan = pl.scan_parquet(source.path, glob=False, hive_partitioning=source.partitioned)
        elif source.head().startswith(ARROW_STREAM):
            scan = pl.read_ipc_stream(BytesIO(source.path.read_bytes())).lazy()
        else:
            scan = pl.scan_ipc(source.path, glob=False, hive_partitioning=source.partitioned)
        written = [name for name in scan.collect_schema() if not _PANDAS_INDEX.fullmatch(name)]
        names = match_names(written, self.wanted.names, place=source.name)
        return scan.select(pl.selectors.by_name(written)).rename(dict(zip(written, names, strict=True)))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.DuplicateError as error:
            raise AmbiguousFileError(
                f"{self.source.name}: two columns have one name ({error}); rename one"
            ) from error
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self.source.damaged(self.source.format().title(), error) from error
