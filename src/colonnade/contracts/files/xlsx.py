"""Frames into the rows of a workbook's one sheet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter

from colonnade.contracts.files.rendering import as_cells, null_marker
from colonnade.errors import UsageError

MAX_SHEET_ROWS = 1_048_576
# Spreadsheets disagree about the days before this one.
_FIRST_DAY = date(1900, 3, 1)


@contextmanager
def sheet_rows(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that adds rows. Text is written as text, so none of it runs as a formula."""
    with xlsxwriter.Workbook(path, {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.freeze_panes(1, 0)
        written = 0

        def add(frame: pl.DataFrame) -> None:
            nonlocal written
            if max(written, 1) + frame.height > MAX_SHEET_ROWS:
                raise UsageError(f"a sheet holds {MAX_SHEET_ROWS:,} rows; write a .csv or .parquet file")
            if not written:
                sheet.write_row(0, 0, frame.columns, book.add_format({"bold": True}))
                for position, name in enumerate(frame.columns):
                    sheet.set_column(position, position, max(12, len(name) + 2))
                written = 1
            for row in _rows(frame):
                if sheet.write_row(written, 0, row):
                    raise UsageError(
                        f"row {written} has more text or cells than a sheet holds; write a .csv file"
                    )
                written += 1

        yield add


def _rows(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    columns = list(map(_values, frame))
    if marker := null_marker(frame):
        position, blank = marker
        for index in blank.arg_true():
            columns[position][index] = "null"
    return zip(*columns, strict=True)


def _values(column: pl.Series) -> list[Any]:
    """A value that a spreadsheet's cell would change is written as text."""
    values = as_cells(column).to_list()
    if column.dtype.is_numeric():
        return [value if value is None or _survives(value) else str(value) for value in values]
    if column.dtype == pl.Date:
        return [value.isoformat() if value and value < _FIRST_DAY else value for value in values]
    return values


def _survives(number: Any) -> bool:
    return abs(number) < 10**15 and bool(type(number)(f"{number:.16g}") == number)
