"""Derived features for a frame: each function is called row by row, on just the columns that it names."""

from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import groupby, repeat, starmap
from math import isfinite
from operator import and_, countOf
from types import NoneType
from typing import Any

import polars as pl

from colonnade.contracts.frames import CheckedBatch, Rejects, series_of
from colonnade.features.declarations.derived import Derived, Parameter
from colonnade.features.errors import DerivedFeatureError
from colonnade.features.join.spill import SpillStore
from colonnade.features.storage.columns import memory_bytes

LABEL_ROW = "_label_row"
"""Each label's position in what the caller gave, for an error to name."""

# Python's objects take ten times the room of their column, so only a page of rows has them at once.
PAGE_BYTES = 4 * 2**20


class FailedLabels:
    """The labels on which a function has failed. With no `rejects` to take them, the first stops the join."""

    def __init__(self, rejects: Rejects | None, spill: SpillStore) -> None:
        self._rejects = rejects
        self._spill = spill
        self._first_rows: list[int] = []
        self._reasons: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._reasons)

    def hold(self, batch: CheckedBatch) -> None:
        """Keep a batch as it came, since its labels are long past reading when a function fails."""
        if self._rejects and len(batch.rows):
            self._first_rows.append(first_row := batch.input.first_row)
            self._spill.put(f"given-{first_row}", self._rejects.candidates(batch))

    def add(self, row: int, error: DerivedFeatureError) -> None:
        if self._rejects is None:
            raise error
        self._reasons.setdefault(row, str(error))

    def left_out_of(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(~pl.col(LABEL_ROW).is_in(list(self._reasons))) if self._reasons else frame

    def set_aside(self) -> None:
        starts = self._first_rows
        for start, rows in groupby(sorted(self._reasons), lambda row: starts[bisect(starts, row) - 1]):
            assert self._rejects is not None
            reasons = {row - start: self._reasons[row] for row in rows}
            self._rejects.add_late(self._spill.take(f"given-{start}"), reasons)


def with_derived(frame: pl.DataFrame, derived: Sequence[Derived], failed: FailedLabels) -> pl.DataFrame:
    """`frame` with a column for each of `derived`, which is in an order that has each one's arguments.

    Where a function fails, its value is null and `failed` is told.
    """
    if not derived:
        return frame
    named = {parameter.column for each in derived for parameter in each.parameters}
    given = frame.select(LABEL_ROW, *named.intersection(frame.columns))
    page_rows = PAGE_BYTES * given.height // max(memory_bytes(given), 1) + 1
    pages = []
    for start in range(0, max(given.height, 1), page_rows):
        page = _Page(given.slice(start, page_rows))
        pages.append(pl.DataFrame([page.derive(each, failed) for each in derived]))
    return frame.hstack(pl.concat(pages, rechunk=True))


class _Page:
    """Some rows, whose columns are turned into Python values once for all the functions that read them."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._columns = rows.to_dict()
        self._cells: dict[tuple[str, frozenset[str]], list[Any]] = {}

    def derive(self, derived: Derived, failed: FailedLabels) -> pl.Series:
        columns = self._columns
        needed = (parameter.column for parameter in derived.parameters if not parameter.allows_none)
        gappy = frozenset(column for column in needed if columns[column].null_count())
        called = reduce(and_, (columns[column].is_not_null() for column in gappy)) if gappy else None
        rows = columns[LABEL_ROW] if called is None else columns[LABEL_ROW].filter(called)
        arguments = [self._arguments(parameter, gappy, called) for parameter in derived.parameters]
        results = _results(derived, arguments, rows, failed)
        values = _checked(derived, results, arguments, rows, failed)
        self._cells[derived.name, gappy] = results
        if called is not None:
            values = values.gather(pl.select(pl.when(called).then(called.cum_sum() - 1)).to_series())
        columns[derived.name] = values.alias(derived.name)
        return columns[derived.name]

    def _arguments(self, parameter: Parameter, gappy: frozenset[str], called: pl.Series | None) -> list[Any]:
        """A parameter's argument for each `called` row, which has a value in every `gappy` column."""
        column, _allows_none, convert = parameter
        if (cells := self._cells.get((column, gappy))) is None:
            values = self._columns[column] if called is None else self._columns[column].filter(called)
            cells = self._cells[column, gappy] = values.to_list()
        return [None if cell is None else convert(cell) for cell in cells] if convert else cells


def _results(
    derived: Derived, arguments: Sequence[list[Any]], rows: pl.Series, failed: FailedLabels
) -> list[Any]:
    results: list[Any] = []
    calls = map(derived.call, *arguments) if arguments else starmap(derived.call, repeat((), len(rows)))
    while len(results) < len(rows):
        try:
            # What `extend` took before an exception stays in the list, which so says which row raised it.
            results.extend(calls)
            if len(results) < len(rows):
                # `map` takes the function's StopIteration for the end of the rows.
                raise StopIteration
        except Exception as error:  # noqa: BLE001 - the function is the user's
            place = len(results)
            failed.add(rows[place], derived.raised(error, [each[place] for each in arguments], rows[place]))
            results.append(None)
    return results


def _checked(
    derived: Derived,
    results: list[Any],
    arguments: Sequence[list[Any]],
    rows: pl.Series,
    failed: FailedLabels,
) -> pl.Series:
    """The results as a column. Each that is not plainly valid is judged alone, and replaced by its cell."""

    def judge_all_but(*plain: type | None) -> None:
        for place, (result, row) in enumerate(zip(results, rows.to_list(), strict=True)):
            if type(result) not in plain:
                try:
                    results[place] = derived.cell_of(result, [each[place] for each in arguments], row)
                except DerivedFeatureError as error:
                    failed.add(row, error)
                    results[place] = None

    if plain_type := derived.plain_type:
        if countOf(map(type, results), plain_type) < len(results):
            judge_all_but(plain_type, NoneType if derived.gives.nullable else None)
        # An int beyond 64 bits, or half of a surrogate pair, fits no column.
        with suppress(OverflowError, TypeError, UnicodeError):
            values = series_of(derived.gives.type, results)
            # One NaN or infinity shows in the sum.
            if plain_type is not float or isfinite(values.sum()):
                return values
    judge_all_but()
    return series_of(derived.gives.type, results)
