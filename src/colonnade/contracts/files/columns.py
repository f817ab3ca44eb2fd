"""Works out the number or date format of each column of text in a file, and parses it.

A clean file is read once, and so is one whose first batch shows its spellings and whose other cells agree.
Anything else takes one survey of the whole file, as does giving types to columns outside the contract.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.fields import ValueType
from colonnade.contracts.file_options import File
from colonnade.contracts.files.evidence import FormatEvidence, Points, needs_evidence
from colonnade.contracts.files.header import Wanted
from colonnade.contracts.files.spelling import (
    KINDS,
    NUMBERS,
    TIMES,
    Spelling,
    clean_values,
    field_values,
    other_values,
    reads_all,
    reads_itself,
    time_values,
    trimmed,
)

T = TypeVar("T")

_LONG_ROWS = 20_000
_SAMPLE_ROWS = 1000
_PLAIN_TYPES = {kind: dtype for dtype, kind in KINDS.items() if kind not in TIMES}
_THOUSANDS_POINT = r"\A([^0-9.,]*[1-9][0-9]{0,2})\.([0-9]{3}[^0-9.,]*)\z"
_DAY_NUMBER = r"\A\s*[1-7][0-9]{4}(?:[.,][0-9]+)?\s*\z"
_IS_DAY_NUMBER = (
    "a number, as a spreadsheet keeps a date; format the column as dates there and save it again, "
    "or give the field a Format"
)
_IS_NO_TIME = (
    "not a date or a time like the rest of its column; write it like 2024-01-15 or 2024-01-15T09:30:00Z"
)


class TextColumns:
    """The columns of text called `names`. Each call of `cells` reads them from the start of the file."""

    def __init__(
        self,
        file: str,
        names: Collection[str],
        cells: Callable[[], Iterable[Batch]],
        *,
        wanted: Wanted,
        options: File,
        points: Points,
    ) -> None:
        self.names, self._file, self._cells, self._wanted, self._points = names, file, cells, wanted, points
        self._given = Spelling(options.decimal, options.date_order)
        self._fields = {name: wanted.types[name] for name in names if name in wanted.types}
        #: The kind of each field whose cells may read two ways.
        self._open = {
            name: found.kind
            for name, found in self._fields.items()
            if found.kind in NUMBERS + TIMES and not reads_itself(found)
        }
        self._spellings = dict.fromkeys(names, self._given)
        self._surveyed = False

    def other_types(self) -> dict[str, pl.DataType]:
        """The type of each of these columns that the contract lacks."""
        wanted, others = self._wanted, [name for name in self.names if name not in self._fields]
        typed = [name for name in others if wanted.others or name in wanted.names]
        evidence = {name: FormatEvidence("datetime" if name in wanted.times else None) for name in typed}
        # In a file that may have decimal commas, the fields are evidence for the other columns too.
        settled = self._survey(evidence, with_fields=self._is_wary) if evidence else ()
        return {
            name: evidence[name].dtype(self._spellings[name]) if name in settled else pl.String()
            for name in others
        }

    def plain_types(self, other_types: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        """The columns that a reader may parse straight to their types, where every cell allows it."""
        fields = {
            name: _PLAIN_TYPES[found.kind]
            for name, found in self._fields.items()
            if found.kind in _PLAIN_TYPES
            and not (found.unit or reads_itself(found) or (found.kind == "float" and self._is_wary))
        }
        return fields | {
            name: dtype
            for name, dtype in other_types.items()
            if name in self._spellings
            and dtype in _PLAIN_TYPES.values()
            and self._spellings[name].decimal != ","
        }

    def values(
        self, batch: Batch, other_types: Mapping[str, pl.DataType]
    ) -> tuple[Batch, dict[str, pl.Series]]:
        """The batch without the rows whose times cannot be read, and these columns' values in it."""
        others = [
            name for name in batch.frame.columns if name in self._spellings and name not in self._fields
        ]
        times = [name for name in others if name in self._wanted.times]
        for name in [*times, *(name for name, kind in self._open.items() if kind in TIMES)]:
            batch = _without_day_numbers(batch, name)

        def read(name: str) -> pl.Series:
            convert = time_values if name in times else other_values
            return convert(batch.frame[name], other_types[name], self._spellings[name])

        values = {name: read(name) for name in others}
        for name in times:
            if not reads_all(values[name], batch.frame[name]):
                bad = values[name].is_null() & trimmed(batch.frame[name].cast(pl.String)).is_not_null()
                batch = batch.set_aside(bad, type="datetime_parsing", message=_IS_NO_TIME, field=name)
                values = {other: column.filter(~bad) for other, column in values.items()}
        return batch, values | self._field_values(batch)

    def as_written(
        self, batch: Batch, other_types: Mapping[str, pl.DataType], positions: pl.Series
    ) -> pl.DataFrame:
        """Rows as the file has them, but `12.500` as `12500`: away from its column, it reads as 12.5."""
        numbers = {name for name, kind in self._open.items() if kind in NUMBERS}
        numbers |= {name for name, dtype in other_types.items() if dtype.is_numeric()}
        cells = batch.as_written(positions)
        return cells.with_columns(
            cells[name].str.replace(_THOUSANDS_POINT, "$1$2")
            for name, spelling in self._spellings.items()
            if spelling.decimal == "," and name in numbers and cells.schema.get(name) == pl.String
        )

    @property
    def _is_wary(self) -> bool:
        """Whether something hints that this file has decimal commas."""
        commas = any(spelling.decimal == "," for spelling in self._spellings.values())
        return commas or (self._points == "doubtful" and not self._given.decimal)

    def _field_values(self, batch: Batch) -> dict[str, pl.Series]:
        """Reads the fields under what is known. Where that is too little: a sample, and then the file."""
        may_sample = not batch.first_row
        while True:
            batch = self._floats_as_text(batch) if self._is_wary else batch
            clean = self._each_field(clean_values, batch, list(self._fields))
            if self._surveyed or not self._needs_evidence(batch, clean):
                break
            if may_sample:
                self._settle_by(
                    self._floats_as_text(batch).frame.gather_every(len(batch.data) // _SAMPLE_ROWS + 1)
                )
            else:
                start = batch.lines[0] if batch.first_row and batch.lines is not None else 0
                self._survey({}, with_fields=True, read_before=start)
            may_sample = False
        values = {name: values for name, values in clean.items() if values is not None}
        return values | self._each_field(field_values, batch, [name for name in clean if name not in values])

    def _each_field(
        self, read: Callable[[pl.Series, ValueType, Spelling], T], batch: Batch, names: list[str]
    ) -> dict[str, T]:
        cells = batch.frame
        tasks = [partial(read, cells[name], self._fields[name], self._spellings[name]) for name in names]
        return dict(zip(names, _run(tasks, len(cells)), strict=True))

    def _floats_as_text(self, batch: Batch) -> Batch:
        """A float that has been parsed no longer shows whether it was written like `1.234`."""
        if all(batch.frame[name].dtype != pl.Float64 for name in self._open):
            return batch
        return replace(batch, data=batch.as_written(pl.int_range(len(batch.data), eager=True)))

    def _needs_evidence(self, batch: Batch, clean: Mapping[str, pl.Series | None]) -> bool:
        wary = self._is_wary
        return any(
            needs_evidence(
                batch.frame[name], kind, self._spellings[name], is_clean=clean[name] is not None, wary=wary
            )
            for name, kind in self._open.items()
            if kind in TIMES or not self._given.decimal
        )

    def _field_evidence(self) -> dict[str, FormatEvidence]:
        return {name: FormatEvidence(kind, has_field=True) for name, kind in self._open.items()}

    def _settle_by(self, sample: pl.DataFrame) -> None:
        """Take the spellings that a sample shows, unless one is in doubt. Each batch is checked by them."""
        evidence, spellings = self._field_evidence(), {}
        self._gather(evidence, [Batch(sample)])
        for name, found in evidence.items():
            spelling = found.spelling(self._given, trust_points=False)
            if not isinstance(spelling, Spelling) or (found.numbers.two_ways and not found.numbers.likelier):
                return
            spellings[name] = spelling
        self._spellings |= spellings

    def _survey(
        self, evidence: dict[str, FormatEvidence], *, with_fields: bool, read_before: int = 0
    ) -> set[str]:
        """Decide columns by all of their cells, and name those that read one way.

        Rows before the line `read_before` have been handed on, under the spellings known until now.
        """
        if with_fields:
            evidence, self._surveyed = self._field_evidence() | evidence, True
        self._gather(evidence, self._cells())
        marks = {found.numbers.likelier for found in evidence.values()}
        marks |= {spelling.decimal for name, spelling in self._spellings.items() if name not in evidence}
        # Whether a column of nothing but `1.234` is taken as decimals.
        trust_points = {
            "certain": True,
            "likely": "." in marks or "," not in marks,
            "doubtful": marks - {None} == {"."},
        }
        settled = set()
        for name, found in evidence.items():
            spelling = found.spelling(self._given, trust_points=trust_points[self._points])
            if isinstance(spelling, Spelling) and (spelling.decimal or ".") != (
                self._spellings[name].decimal or "."
            ):
                misread = (cell for cell in found.numbers.two_ways.values() if (cell.line or 0) < read_before)
                spelling = next(misread, spelling)
            if isinstance(spelling, Spelling):
                self._spellings[name] = spelling
                settled.add(name)
            # Any other column that reads two ways stays text, as it was written.
            elif name in self._wanted.names or name in self._fields:
                raise spelling.refusal(self._file, name)
        return settled

    def _gather(self, evidence: Mapping[str, FormatEvidence], batches: Iterable[Batch]) -> None:
        for batch in batches:
            # Whole numbers that have been parsed show nothing.
            columns = [cells for cells in batch.frame if cells.name in evidence and cells.dtype != pl.Int64]
            texts = (cells.cast(pl.String) for cells in columns)
            _run([partial(evidence[cells.name].add, cells, batch.lines) for cells in texts], len(batch.data))
        for found in evidence.values():
            if self._points == "certain" and "." in found.numbers.two_ways:
                found.numbers.sure["."] += 1


def _without_day_numbers(batch: Batch, name: str) -> Batch:
    cells = batch.frame[name].cast(pl.String)
    if not cells.head(100).str.contains(_DAY_NUMBER).any():
        return batch
    bad = cells.str.contains(_DAY_NUMBER)
    return batch.set_aside(bad, type="spreadsheet_date", message=_IS_DAY_NUMBER, field=name)


def _run(tasks: Iterable[Callable[[], T]], rows: int) -> list[T]:
    """Polars works on one column in one thread, so tasks on long columns run side by side."""
    if rows < _LONG_ROWS:
        return [task() for task in tasks]
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        return list(threads.map(operator.call, tasks))
