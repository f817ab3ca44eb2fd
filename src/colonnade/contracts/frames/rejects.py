"""The file in which bad rows are set aside, each with its reasons."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

import polars as pl

from colonnade.contracts.batches import as_text
from colonnade.contracts.frames.checked_batch import CheckedBatch
from colonnade.errors import UsageError
from colonnade.paths import FilePath


def require_rejects(rejects: FilePath | None, max_rejected: float | None) -> None:
    if rejects is None and max_rejected is not None:
        raise UsageError("max_rejected limits the rows that are set aside; name a file for them in rejects")


class Rejects:
    """Writes the rows as they came, then `rejected_row` or `rejected_line`, and `rejected_because`.

    The first of `inputs` is the data. If that is a folder or a glob, `rejected_file` says which file.
    The file appears when the block ends well, with only a header if no row was bad.
    """

    def __init__(self, path: FilePath, *, inputs: Iterable[object] = ()) -> None:
        from colonnade.contracts.files import writing

        inputs = list(inputs)
        self._writing = writing(path, inputs=inputs)
        self._names_files = bool(inputs) and _is_many_files(inputs[0])
        self._stack = ExitStack()
        self._schema: pl.Schema | None = None
        self._latest: CheckedBatch | None = None

    def __enter__(self) -> Self:
        self._write = self._stack.enter_context(self._writing)
        self._stack.push(self._finish)
        return self

    def __exit__(
        self, cls: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stack.__exit__(cls, error, traceback)

    def add(self, batch: CheckedBatch) -> None:
        self._latest = batch
        if batch.rejected_count:
            self._add(self._with_reasons(batch))

    def candidates(self, batch: CheckedBatch) -> pl.DataFrame:
        """Every row of a batch as this file would hold it, for a caller who may yet refuse some."""
        every = pl.repeat(True, len(batch.rows), eager=True)
        nothing = every.clear(len(every))
        return self._with_reasons(batch.refuse(every, field="", type="", message="", values=nothing))

    def add_late(self, candidates: pl.DataFrame, reasons: Mapping[int, str]) -> None:
        """Set aside some of a batch's `candidates`, by position, each for its reason."""
        because = pl.Series("rejected_because", list(map(as_text, reasons.values())), pl.String)
        self._add(candidates[list(reasons)].with_columns(because))

    def _add(self, frame: pl.DataFrame) -> None:
        self._schema = self._schema or frame.schema
        # The first bad rows fix the file's columns. Later records may lack some of them.
        whole = pl.concat([pl.DataFrame(schema=self._schema), frame], how="diagonal_relaxed")
        self._write(pl.DataFrame([whole[name] for name in self._schema]))

    def _finish(self, cls: type[BaseException] | None, *_: object) -> None:
        if cls is None and self._schema is None and self._latest is not None:
            self._write(self._with_reasons(self._latest))

    def _with_reasons(self, batch: CheckedBatch) -> pl.DataFrame:
        errors = batch.errors
        places = ["file"] if self._names_files else []
        places.append("line" if "line" in errors.columns and not errors["line"].has_nulls() else "row")
        reason = pl.concat_str("field", "message", separator=": ", ignore_nulls=True)
        reasons = errors.group_by("row", maintain_order=True).agg(
            *(pl.col(place).first().alias(f"rejected_{place}") for place in places),
            reason.str.join(" | ").alias("rejected_because"),
        )
        return batch.rejected_alike().with_columns(reasons.drop("row").get_columns())


def _is_many_files(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and (
        Path(data).is_dir() or (data != "-" and not Path(data).exists())
    )
