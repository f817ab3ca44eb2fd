"""`CheckedBatch`: one batch of data, with the verdict on each of its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import polars as pl

from colonnade.contracts.batches import Batch, as_text
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.arrivals import Arrival, Way, arrivals_in, first_arrivals
from colonnade.contracts.frames.by_column import LONG
from colonnade.contracts.frames.dtypes import python_values, side_by_side
from colonnade.contracts.frames.error_rows import ERRORS, column_as_text, rows_as_text
from colonnade.contracts.frames.matching import ColumnMatcher
from colonnade.contracts.frames.sources import columns_of
from colonnade.contracts.marks import CHECKED_BY

#: The most keys of refused records that become columns, beside the contract's own.
_MOST_KEYS_KEPT = 1000


class Refusal(NamedTuple):
    """A reason to reject some of a batch's valid rows, with which `bad` and `values` are aligned."""

    bad: pl.Series
    field: str | None
    type: str
    message: str
    values: pl.Series | pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class CheckedBatch:
    """A batch's valid rows, rejected rows and errors, each worked out only if it is asked for.

    `valid`, `others` (their columns outside the contract) and `rows` (their places in the input) are aligned.
    """

    #: The valid rows alone, or every row, with anything in the bad ones.
    _typed: pl.DataFrame
    #: By position in the batch, not yet by row of the whole input.
    _errors: pl.DataFrame
    #: Which of the batch's rows are valid. None if all are.
    kept: pl.Series | None
    #: The rows as they came.
    input: Batch
    matcher: ColumnMatcher
    _all_others: bool
    _hides_values: bool

    @property
    def size(self) -> int:
        return self.input.size

    @property
    def rejected_count(self) -> int:
        return self.size - self._valid_count

    @cached_property
    def _valid_count(self) -> int:
        return self._typed.height if self.kept is None else int(self.kept.sum())

    @cached_property
    def valid(self) -> pl.DataFrame:
        return self._without_bad(self._typed)

    def valid_column(self, name: str) -> pl.Series:
        return self.valid_columns([name]).to_series()

    def valid_columns(self, names: Sequence[str]) -> pl.DataFrame:
        """Some columns of `valid`, without the cost of the others."""
        columns = [self._typed.get_column(name) for name in names]
        return self._without_bad(side_by_side(columns, self._valid_count))

    def given(self, field: str) -> pl.Series | None:
        """A field's column as it came, aligned with `valid`. None if the input has none."""
        column = self.matcher.matched(self.input.names).get(field)
        return (
            None if column is None else self._without_bad(columns_of(self.input.data, [column])).to_series()
        )

    @property
    def raw(self) -> pl.DataFrame | list[Any]:
        """The valid rows as they came: a frame, in which mixed values are objects, or records."""
        data = self.input.data
        if self.kept is None:
            return data
        return list(compress(data, self.kept)) if isinstance(data, list) else _filtered(data, self.kept)

    def _without_bad(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.kept is None or rows.height == self._valid_count else _filtered(rows, self.kept)

    @cached_property
    def rows(self) -> pl.Series:
        return self.input.rows if self.kept is None else self.input.rows.filter(self.kept)

    @cached_property
    def other_names(self) -> list[str]:
        """The columns outside the contract that the caller wants."""
        if not (self._all_others or self.matcher.keep):
            return []
        given, matcher = self.input, self.matcher
        names = matcher.others(given.names if given.others is None else given.others.columns)
        if not self._all_others:
            names = [name for name in names if name in matcher.keep]
        if given.others is None:
            names += [name for name in matcher.others(matcher.keep) if name not in names]
        return names

    @cached_property
    def others(self) -> pl.DataFrame:
        given = self.input
        if not (names := self.other_names):
            return pl.DataFrame(height=self._valid_count)
        others = columns_of(given.data if given.others is None else given.others, names)
        if given.nan_is_missing:
            others = others.fill_nan(None)
        return self._without_bad(others)

    @property
    def absent(self) -> list[FieldSpec]:
        """The fields that the input has no column for, and that so took their defaults."""
        matched, fields = self.matcher.matched(self.input.names), self.matcher.description.input_fields
        return [spec for spec in fields if not (spec.required or spec.name in matched)]

    @property
    def unused(self) -> list[str]:
        """The input's columns that neither the contract nor the caller reads."""
        return [name for name in self.matcher.others(self.input.names) if name not in self.matcher.keep]

    def marks(self) -> pl.Series | None:
        """The valid rows' `_checked_by`, with "" for a null. None if the input has no such column."""
        if CHECKED_BY not in self.input.names:
            return None
        return marks_in(self.input) if self.kept is None else marks_in(self.input).filter(self.kept)

    def beside_others(self) -> pl.DataFrame:
        """`valid` and `others` in the input's order of columns. Fields that it lacked come last."""
        names = self.input.names
        field_in = {column: name for name, column in self.matcher.matched(names).items()}
        columns = {column.name: column for frame in (self.others, self.valid) for column in frame}
        placed = [field_in.get(name, name) for name in names]
        order = dict.fromkeys(name for name in [*placed, *columns] if name in columns)
        return side_by_side([columns[name] for name in order], self.valid.height)

    @cached_property
    def errors(self) -> pl.DataFrame:
        given, errors = self.input, self._errors
        if given.file:
            positions = errors["row"]
            lines = pl.lit(None, pl.Int64) if given.lines is None else given.lines.gather(positions)
            errors = errors.with_columns(row=given.rows.gather(positions), line=lines)
            if given.unreadable.height:
                unreadable = given.unreadable.with_columns(pl.col("row") + given.first_row)
                errors = pl.concat([errors, unreadable.select(errors.columns)], how="vertical_relaxed")
                errors = errors.sort("row", maintain_order=True)
            errors = errors.with_columns(file=pl.lit(given.file))
        elif given.first_row:
            errors = errors.with_columns(pl.col("row") + given.first_row)
        return errors.with_columns(value=pl.lit("(hidden)")) if self._hides_values else errors

    @cached_property
    def rejected_rows(self) -> pl.Series:
        return self.errors["row"].unique(maintain_order=True)

    @cached_property
    def rejected(self) -> pl.DataFrame:
        """The bad rows as they came. A line that could not be split into cells is in the first column."""
        given = self.input
        bad = pl.Series([False]).new_from_index(0, len(given.data)) if self.kept is None else ~self.kept
        if given.file is None and isinstance(given.data, pl.DataFrame):
            # Picking rows is quicker than a pass over them all, but would first join a column's chunks.
            picks = set(given.data.n_chunks("all")) == {1}
            rows = given.data[self._errors["row"].unique().sort()] if picks else _filtered(given.data, bad)
            return columns_of(rows, given.names) if pl.Object in rows.dtypes else rows
        if given.file is None:
            beyond = set(self.matcher.others(given.names)[_MOST_KEYS_KEPT:])
            names = [name for name in given.names if name not in beyond]
            return columns_of(list(compress(given.data, bad)), names or ["record"])
        rows, unreadable = given.as_written(bad.arg_true()), given.unreadable
        if not unreadable.height:
            return rows
        lines = pl.DataFrame({(rows.columns or ["line"])[0]: unreadable["value"]})
        order = pl.concat([given.rows.filter(bad) - given.first_row, unreadable["row"]]).arg_sort()
        return pl.concat([rows, lines], how="diagonal_relaxed")[order]

    def rejected_alike(self) -> pl.DataFrame:
        """`rejected` in columns that suit every batch. Records vary, so they go as text, with every field."""
        if isinstance(self.input.data, pl.DataFrame):
            return self.rejected
        texts = {column.name: list(map(as_text, python_values(column))) for column in self.rejected}
        fields = [spec.column for spec in self.matcher.description.input_fields]
        absent = {column: [None] * self.rejected_count for column in fields if column not in texts}
        return pl.DataFrame([pl.Series(name, cells, pl.String) for name, cells in (texts | absent).items()])

    @cached_property
    def arrivals(self) -> dict[str, Arrival]:
        return arrivals_in(self.input, self.matcher)

    def first_arrivals(self, spec: FieldSpec, way: Way) -> list[str]:
        return first_arrivals(self.input, spec, way)

    def refused_for(self, name: str) -> pl.Series:
        """The positions in the batch of the rows that this field, or a model validator, refused."""
        field = pl.col("field").str.split(".").list.first()
        return self._errors.filter((field == name).fill_null(True))["row"]

    def refuse(
        self, bad: pl.Series, *, field: str, type: str, message: str, values: pl.Series
    ) -> "CheckedBatch":
        """This batch with more rows rejected. `bad` and `values` are aligned with `valid`."""
        return self.refuse_all([Refusal(bad, field, type, message, values)])

    def refuse_all(self, refusals: Iterable[Refusal]) -> "CheckedBatch":
        """As `refuse`, for several reasons at once, of which a row may have more than one."""
        found = [_errors_of(refusal) for refusal in refusals if refusal.bad.any()]
        return self.refuse_rows(pl.concat(found)) if found else self

    def refuse_rows(self, errors: pl.DataFrame) -> "CheckedBatch":
        """This batch with more errors, whose `row` is a position in `valid`."""
        if errors.is_empty():
            return self
        typed, size = self._typed, len(self.input.data)
        if typed.height != size and (passed := all_but(errors["row"], typed.height)) is not None:
            typed = typed.filter(passed)
        if self.kept is not None:
            errors = errors.with_columns(row=self.kept.arg_true().cast(pl.Int64).gather(errors["row"]))
        errors = pl.concat([self._errors, errors]).sort("row", maintain_order=True)
        return replace(self, _typed=typed, _errors=errors, kept=all_but(errors["row"], size))


def marks_in(given: Batch) -> pl.Series:
    """Each row's `_checked_by`, with "" for a null. The batch must have that column."""
    return columns_of(given.data, [CHECKED_BY]).to_series().cast(pl.String).fill_null("")


def _errors_of(refusal: Refusal) -> pl.DataFrame:
    bad, field, kind, message, values = refusal
    bad = bad.fill_null(False)
    if isinstance(values, pl.DataFrame):
        texts = rows_as_text(values.filter(bad)) if values.width else None
    else:
        texts = column_as_text(values.filter(bad))
    said = {"row": bad.arg_true(), "field": field, "type": kind, "value": texts, "message": message}
    return pl.DataFrame(said, schema=ERRORS)


def _filtered(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """`frame.filter(mask)`. A column's own filter is on one thread, but needs no query."""
    if len(mask) >= LONG or not frame.width:
        return frame.filter(mask)
    return pl.DataFrame([column.filter(mask) for column in frame.get_columns()])


def all_but(rows: pl.Series, size: int) -> pl.Series | None:
    """A mask that is False at `rows`, or None if there are none."""
    return pl.Series([True]).new_from_index(0, size).scatter(rows, False) if len(rows) else None
