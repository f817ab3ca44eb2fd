"""Keeps checked batches on disk while the rest of an input is read."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO, Any

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.frames.checked_batch import CheckedBatch
from colonnade.contracts.frames.dtypes import side_by_side


class Spool:
    """Batches that wait their turn: the latest in memory, and the others in a file that has no name."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._latest: CheckedBatch | None = None
        #: For each batch in the file, the objects of it that stayed here.
        self._held: list[list[object]] = []

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def add(self, batch: CheckedBatch) -> None:
        if earlier := self._latest:
            given = replace(earlier.input)
            if given.written:
                written = given.as_written(pl.int_range(len(given.data), eager=True))
                given = replace(given, written=_Written(written))
            self._file = self._file or TemporaryFile()  # noqa: SIM115
            pickler = _Pickler(self._file)
            pickler.dump(replace(earlier, input=given))
            self._held.append(pickler.held)
        self._latest = batch

    def __iter__(self) -> Iterator[CheckedBatch]:
        if self._file:
            self._file.seek(0)
            for held in self._held:
                yield _Unpickler(self._file, held).load()
        assert self._latest is not None
        yield self._latest


class _Written:
    """A batch's rows as its file has them, with no reader behind them."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows

    def __call__(self, positions: pl.Series) -> pl.DataFrame:
        return self._rows[positions]


class _Pickler(pickle.Pickler):
    """Leaves in memory whatever may not survive pickling, such as the user's own objects."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.held: list[object] = []
        self._texts: dict[str, pl.Series] = {}

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, pl.DataFrame):
            return NotImplemented
        return side_by_side, (list(map(self._once, value)), value.height)

    def _once(self, column: pl.Series) -> pl.Series:
        """A batch has most text three times: as written, as read and as typed. One object is pickled once."""
        first = self._texts.setdefault(column.name, column) if column.dtype == pl.String else column
        return first if first is column or first.equals(column) else column

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, pl.Series):
            is_plain = value.dtype != pl.Object
        else:
            is_plain = type(value) in _PLAIN or type(value).__module__ in ("datetime", "decimal")
        if is_plain:
            return None
        self.held.append(value)
        return len(self.held) - 1


_BUILT_IN = (type(None), bool, int, float, str, bytes, list, tuple, dict)
_PLAIN = {*_BUILT_IN, pl.DataFrame, Batch, CheckedBatch, _Written}


class _Unpickler(pickle.Unpickler):
    """Reads only what this process has just written."""

    def __init__(self, file: IO[bytes], held: Sequence[object]) -> None:
        super().__init__(file)
        self._held = held

    def persistent_load(self, number: int) -> object:
        return self._held[number]
