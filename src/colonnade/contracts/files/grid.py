"""Cells of text under a header: what a CSV file and a sheet have in common."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import polars as pl

from colonnade.contracts.files.header import Header

UNREADABLE = pl.Schema(
    {"line": pl.Int64, "field": pl.String, "type": pl.String, "value": pl.String, "message": pl.String}
)
_TOTAL = re.compile(r"(Totals?|TOTALS?|(?i:grand total)):?")


@dataclass(frozen=True)
class Grid:
    """Consecutive rows as text, with null for an empty cell, and the lines that are not rows."""

    cells: pl.DataFrame
    lines: pl.Series
    unreadable: pl.DataFrame
    reread: "Callable[[], Grid] | None" = None

    def as_text(self, needed: Iterable[str]) -> "Grid":
        """This grid, read again as text if any of the `needed` columns came typed."""
        if self.reread is None or all(self.cells[name].dtype == pl.String for name in needed):
            return self
        again = self.reread()
        return replace(self, cells=again.cells.filter(again.lines.is_in(self.lines.implode())))

    def keep(self, mask: pl.Series) -> "Grid":
        return replace(self, cells=self.cells.filter(mask), lines=self.lines.filter(mask))

    def set_aside(self, mask: pl.Series, *, kind: str, message: str, field: str | None = None) -> "Grid":
        """Move the rows under `mask` to `unreadable`."""
        if not mask.any():
            return self
        shown = pl.nth(self.cells.columns.index(field)) if field else pl.all()
        values = (
            self.cells.filter(mask)
            .select(pl.concat_str(shown.cast(pl.String).fill_null(""), separator=","))
            .to_series()
        )
        aside = unreadable_rows(self.lines.filter(mask), values, kind=kind, message=pl.lit(message))
        aside = aside.with_columns(field=pl.lit(field, pl.String))
        return replace(self.keep(~mask), unreadable=pl.concat([self.unreadable, aside]))


class Sheet(Protocol):
    """A table of text that can be read more than once."""

    @property
    def header(self) -> Header: ...

    @property
    def points(self) -> Literal["decimal", "likely", "doubtful"]:
        """How far the format alone says that the point in `1.234` is a decimal point."""

    def grids(self, types: Mapping[str, pl.DataType]) -> Iterator[Grid]:
        """Every row. A column may come as its type among `types`, where each cell plainly spells one."""


def unreadable_rows(lines: pl.Series, values: pl.Series, *, kind: str, message: pl.Expr) -> pl.DataFrame:
    """Whole rows that cannot be read, where `message` may refer to the column `value`."""
    return pl.DataFrame({"line": lines, "value": values}).select(
        "line", pl.lit(None, pl.String).alias("field"), pl.lit(kind).alias("type"), "value", message=message
    )


def under_header(grid: Grid, header: Header, *, last: bool) -> Grid:
    """Name the columns, and leave out what is not data: blank rows, a repeated header, a totals row."""
    if all(column.has_nulls() for column in grid.cells):
        grid = grid.keep(grid.cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series())
    for position in header.empty:
        filled = (grid.cells.to_series(position).str.strip_chars() != "").fill_null(False)
        message = f"column {position + 1} has a value here, and no name in the header"
        grid = grid.set_aside(filled, kind="long_row", message=message)
    columns = [grid.cells.to_series(position).alias(name) for position, name in header.names.items()]
    grid = replace(grid, cells=pl.DataFrame(columns))
    grid = _without_repeats(grid, [header.written[position] for position in header.names])
    return _without_total(grid) if last else grid


def _without_repeats(grid: Grid, written: list[str]) -> Grid:
    # With one column, a cell that equals its heading may well be a value.
    if (
        len(written) < 2
        or set(grid.cells.dtypes) != {pl.String}
        or not (grid.cells.to_series() == written[0]).any()
    ):
        return grid
    repeats = grid.cells.select(
        pl.all_horizontal(pl.nth(i).eq_missing(cell) for i, cell in enumerate(written))
    )
    return grid.set_aside(repeats.to_series(), kind="not_a_row", message="the header again; delete this line")


def _without_total(grid: Grid) -> Grid:
    labels = grid.cells.to_series()
    if grid.cells.width < 2 or len(labels) < 2 or not _TOTAL.fullmatch(str(labels[-1]).strip()):
        return grid
    is_total = labels.eq_missing(labels[-1])
    if is_total.sum() > 1:
        return grid
    return grid.set_aside(is_total, kind="not_a_row", message="a totals row below the data; delete this line")
