"""The values of a column outside the contract, once a survey has found its type."""

from collections.abc import Mapping

import polars as pl

from colonnade.contracts.files.grid import Grid
from colonnade.contracts.files.spelling import (
    Style,
    plain_values,
    reads_all,
    respelled,
    trimmed,
)
from colonnade.contracts.files.times import INSTANT, WALL_TIME

KINDS: dict[pl.DataType, str] = {
    pl.Int64(): "int",
    pl.Float64(): "float",
    pl.Boolean(): "bool",
    pl.Date(): "date",
    WALL_TIME: "datetime",
    INSTANT: "datetime",
}
_HAS_ZONE = r"T.*(?:Z|[-+][0-9:]+)\z"


def other_values(cells: pl.Series, dtype: pl.DataType, style: Style) -> pl.Series:
    """A column outside the contract as `dtype`, with null for a cell that spells no such value."""
    if cells.dtype != pl.String:
        return cells.fill_nan(None) if cells.dtype == pl.Float64 else cells
    if dtype not in KINDS:
        return cells
    kind = KINDS[dtype]
    values = plain_values(cells, kind, strict=True)
    if style.decimal_comma or values.dtype != dtype or not reads_all(values, cells):
        cells = respelled(trimmed(cells), kind, style)
        if kind == "datetime":
            cells = _of_one_kind(cells, zoned=dtype == INSTANT)
        values = plain_values(cells, kind, strict=True)
    return values.cast(dtype)


def read_times(
    grid: Grid, columns: Mapping[str, tuple[pl.DataType, Style]]
) -> tuple[Grid, dict[str, pl.Series], pl.Series]:
    """The grid of the rows whose times can be read, those times, and where the rows were."""
    message = (
        "not a date or a time like the rest of its column; write it like 2024-01-15 or 2024-01-15T09:30:00Z"
    )
    times, kept = {}, pl.int_range(len(grid.lines), eager=True)
    for name, (dtype, style) in columns.items():
        times[name] = other_values(grid.cells[name], dtype, style)
        if not reads_all(times[name], grid.cells[name]):
            bad = times[name].is_null() & trimmed(grid.cells[name]).is_not_null()
            grid = grid.set_aside(bad, kind="datetime_parsing", message=message, field=name)
            times, kept = {other: values.filter(~bad) for other, values in times.items()}, kept.filter(~bad)
    return grid, times, kept


def _of_one_kind(cells: pl.Series, *, zoned: bool) -> pl.Series:
    if zoned:  # A bare date counts as midnight UTC.
        cells = cells.str.replace(r"T00:00:00\z", "T00:00:00Z")
    return cells.set((cells.str.contains(_HAS_ZONE) != zoned).fill_null(False), None)
