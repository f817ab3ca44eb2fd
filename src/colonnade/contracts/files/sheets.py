"""Batches from a table of text: a CSV file or a workbook's sheet."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from colonnade.contracts.files.batch import Batch
from colonnade.contracts.files.grid import Grid, Sheet
from colonnade.contracts.files.numbers import NumberVotes, has_doubtful_points, has_marks
from colonnade.contracts.files.others import other_values, read_times
from colonnade.contracts.files.spelling import (
    NUMBERS,
    TIMES,
    Style,
    clean_values,
    field_values,
    reads_itself,
    trimmed,
)
from colonnade.contracts.files.survey import OpenSurvey, Survey, TimeSurvey
from colonnade.contracts.files.times import needs_order
from colonnade.contracts.files.wanted import Wanted
from colonnade.contracts.frames.lengths import run_each

_PLAIN_TYPES: dict[str, pl.DataType] = {"int": pl.Int64(), "float": pl.Float64(), "bool": pl.Boolean()}


@dataclass
class SheetReader:
    """Reads a clean file once. The first cell that needs its whole column to be read starts a second pass."""

    name: str
    sheet: Sheet
    wanted: Wanted
    styles: dict[str, Style] = field(default_factory=dict)

    def other_types(self) -> dict[str, pl.DataType]:
        others = [name for name in self.sheet.header.names.values() if name not in self.wanted.fields]
        surveys: dict[str, Survey] = {name: TimeSurvey() for name in others if name in self.wanted.times}
        surveys |= {name: OpenSurvey() for name in others if name not in surveys and self.wanted.infers(name)}
        # In a file that may have decimal commas, the fields are evidence for the other columns too.
        evidence = self._field_surveys(NUMBERS + TIMES) if surveys and self._wary() else {}
        self._decide(evidence | surveys)
        decided = {
            name: survey.dtype(self.styles[name]) for name, survey in surveys.items() if name in self.styles
        }
        return {name: decided.get(name, pl.String()) for name in others}

    def batches(self, other_types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        for index, grid in enumerate(self.sheet.grids(self._plain_types(other_types))):
            named = [name for name in self.wanted.times if name in grid.cells.columns]
            grid, times, _ = read_times(
                grid, {name: (other_types[name], self.styles[name]) for name in named}
            )
            fields = self._read_fields(grid, first=index == 0)
            others = {
                cells.name: other_values(cells, other_types[cells.name], self.styles.get(cells.name, Style()))
                for cells in grid.cells
                if cells.name not in fields and cells.name not in times
            }
            columns = fields | times | others
            data = pl.DataFrame([columns[name] for name in grid.cells.columns])
            yield Batch.of(
                self.name,
                data,
                data.drop(list(fields)),
                grid,
                written=partial(_as_written, grid),
                from_text=True,
            )

    def _plain_types(self, other_types: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        """The columns that are worth parsing straight to their types, which a clean file allows."""
        kinds = {
            name: found.kind
            for name, found in self.wanted.fields.items()
            if not (found.unit or reads_itself(found))
        }
        if self._wary():
            kinds = {name: kind for name, kind in kinds.items() if kind != "float"}
        others = {name: dtype for name, dtype in other_types.items() if dtype in _PLAIN_TYPES.values()}
        typed = {name: _PLAIN_TYPES[kind] for name, kind in kinds.items() if kind in _PLAIN_TYPES}
        return typed | {name: dtype for name, dtype in others.items() if self.styles.get(name) == Style()}

    def _wary(self) -> bool:
        """Whether something hints that this file has decimal commas."""
        return self.sheet.points == "doubtful" or any(style.decimal_comma for style in self.styles.values())

    def _read_fields(self, grid: Grid, *, first: bool) -> dict[str, pl.Series]:
        types = {name: self.wanted.fields[name] for name in grid.cells.columns if name in self.wanted.fields}
        clean = {name: clean_values(grid.cells[name], value_type) for name, value_type in types.items()}
        numbers = NUMBERS if self._numbers_in_doubt(grid, clean) else ()
        if kinds := numbers + (TIMES if self._days_in_doubt(grid, clean) else ()):
            self._decide(self._field_surveys(kinds), unread_line=0 if first else grid.lines[0])
        commas = [name for name in types if self.styles.get(name, Style()).decimal_comma]
        cells = grid.as_text(commas).cells
        fields = {name: values for name, values in clean.items() if values is not None and name not in commas}
        respell = {
            name: partial(field_values, cells[name], value_type, self.styles.get(name, Style()))
            for name, value_type in types.items()
            if name not in fields
        }
        return fields | dict(zip(respell, run_each(respell.values(), len(cells)), strict=True))

    def _undecided(self, kinds: Collection[str]) -> dict[str, str]:
        """The kind of each such field whose spelling is its column's to decide, and is still open."""
        types = {name: self.wanted.fields.get(name) for name in self.sheet.header.names.values()}
        return {
            name: found.kind
            for name, found in types.items()
            if found and found.kind in kinds and not reads_itself(found) and name not in self.styles
        }

    def _field_surveys(self, kinds: Collection[str]) -> dict[str, Survey]:
        return {name: Survey(kind, declarable=True) for name, kind in self._undecided(kinds).items()}

    def _days_in_doubt(self, grid: Grid, clean: Mapping[str, pl.Series | None]) -> bool:
        return any(
            clean[name] is None and needs_order(trimmed(grid.cells[name])) for name in self._undecided(TIMES)
        )

    def _numbers_in_doubt(self, grid: Grid, clean: Mapping[str, pl.Series | None]) -> bool:
        wary = self._wary()
        for name, kind in self._undecided(NUMBERS).items():
            cells, unread = grid.cells[name], clean[name] is None
            points_matter = (wary and cells.dtype == pl.String) or (kind == "int" and unread)
            if (unread and has_marks(trimmed(cells))) or (points_matter and has_doubtful_points(cells)):
                return True
        return False

    def _decide(self, surveys: Mapping[str, Survey], *, unread_line: int = 0) -> None:
        """Find the style of these columns, in one pass. Rows before `unread_line` have been handed on."""
        for grid in self.sheet.grids({}) if surveys else ():
            adds = [partial(survey.add, grid.cells[name], grid.lines) for name, survey in surveys.items()]
            run_each(adds, len(grid.lines))
        trust_points = self._trusts_points([survey.numbers for survey in surveys.values()])
        for name, survey in surveys.items():
            point = survey.numbers.doubtful_point
            if point and self.sheet.points == "decimal":
                survey.numbers.points += 1
            style = survey.style(trust_points=trust_points)
            if isinstance(style, Style) and style.decimal_comma and point and (point.line or 0) < unread_line:
                style = point
            if isinstance(style, Style):
                self.styles[name] = style
            # Any other column that reads two ways stays text, as it was written.
            elif name in self.wanted.names or name in self.wanted.fields:
                raise style.refusal(self.name, name)

    def _trusts_points(self, columns: list[NumberVotes]) -> bool:
        """Whether a column of nothing but `1.234` is taken as decimals."""
        points = any(votes.points > votes.commas for votes in columns)
        commas = any(votes.commas > votes.points for votes in columns)
        commas |= any(style.decimal_comma for style in self.styles.values())
        return {"decimal": True, "likely": points or not commas, "doubtful": points and not commas}[
            self.sheet.points
        ]


def _as_written(grid: Grid, mask: pl.Series) -> pl.DataFrame:
    if not mask.any():
        return grid.cells.clear().cast(pl.String)
    return grid.as_text(grid.cells.columns).cells.filter(mask)
