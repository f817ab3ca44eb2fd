"""An xlsx workbook: the sheet that holds the data, with each cell as the text that it shows."""

import re
import warnings
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
import openpyxl  # type: ignore[import-untyped]
import polars as pl
from openpyxl.cell.read_only import ReadOnlyCell  # type: ignore[import-untyped]

# Only this parser gives a cell's value beside its formula, and the merged ranges, without a dense grid.
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser  # type: ignore[import-untyped]

from colonnade.contracts.batches import Batch, Misfit
from colonnade.contracts.file_options import option
from colonnade.contracts.files.errors import (
    MAX_SHEET_CELLS,
    MAX_WORKBOOK_BYTES,
    AmbiguousFileError,
    ReadError,
    no_header,
)
from colonnade.contracts.files.evidence import Points
from colonnade.contracts.files.header import Top, Wanted, first_line, read_header, top_size, unnamed
from colonnade.contracts.files.inputs import InputFile
from colonnade.errors import did_you_mean

_DAMAGE = (BadZipFile, EOFError, LookupError, OSError, ParseError, ValueError, zlib.error)
# A workbook holds a control character as, say, _x000D_.
_ESCAPE = re.compile("_x(00[01][0-9A-F])_")
_UNCOMPUTED = "a formula with no stored value; open the workbook in a spreadsheet and save it again"


class WorkbookReader:
    """Reads its sheet whole, since the merged ranges come after the last row."""

    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self._file, self._wanted = file, wanted
        try:
            _check_archive(file)
            # openpyxl warns of each part that it would lose if it saved the workbook.
            with file.path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
                self._batch = self._read(openpyxl.load_workbook(stream, read_only=True, keep_links=False))
        except _DAMAGE as error:
            raise file.damaged("an xlsx workbook", error) from error
        self.schema = self._batch.frame.schema
        self.points: Points = "certain"

    def batches(self, types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        yield self._batch

    def _choose(self, book: Any) -> tuple[Any, Top, int]:
        """The sheet that was named, or else the only visible one that fits best, with its header's line."""
        file, name = self._file, self._file.options.sheet
        if name and name not in book.sheetnames:
            raise ReadError(f'{file.name} has no sheet "{name}"{did_you_mean(name, book.sheetnames)}')
        tables: dict[tuple[bool, int, bool], list[tuple[Any, Top, int]]] = {}
        for sheet in book.worksheets:
            if name in (None, sheet.title):
                top = _Sheet(sheet, file).top()
                if line := first_line(top, self._wanted, file.options):
                    is_table = sum(map(bool, top[line])) > 1 and line < max(top)
                    fit = (sheet.sheet_state == "visible", self._wanted.count_in(top[line]), is_table)
                    tables.setdefault(fit, []).append((sheet, top, line))
        if not tables:
            raise no_header(file.name, file.options.header)
        best, *rivals = tables[max(tables)]
        if rivals:
            choices = " or ".join(option("sheet", sheet.title) for sheet, *_ in [best, *rivals[:3]])
            raise AmbiguousFileError(
                f"{file.name} has {len(rivals) + 1} sheets that could be meant; give {choices}"
            )
        return best

    def _read(self, book: Any) -> Batch:
        worksheet, top, line = self._choose(book)
        place = f"{self._file.name}, sheet {worksheet.title}, row {line}"
        header = read_header(top, line, self._wanted, self._file.options, place=place)
        types = {at: self._wanted.types.get(name) for at, name in header.names.items()}
        sheet = _Sheet(
            worksheet, self._file, {at for at, found in types.items() if found and found.unit == "%"}
        )
        allowed = {*header.names, *[0] * header.has_index}
        needed = {
            at for at, name in header.names.items() if name in self._wanted.names or not self._wanted.names
        }
        lines, misfits = list[int](), list[Misfit]()

        def rows() -> Iterator[list[str | None]]:
            for number, cells in sheet.rows(after=header.line):
                if stray := cells.keys() - allowed:
                    misfits.append((number, None, "long_row", ",".join(cells.values()), unnamed(min(stray))))
                elif at_fault := needed.intersection(sheet.uncomputed):
                    at = min(at_fault)
                    misfits.append((number, header.names[at], "formula", cells[at], _UNCOMPUTED))
                else:
                    lines.append(number)
                    yield list(map(cells.get, header.names))
                if len(lines) * len(header.names) > MAX_SHEET_CELLS:
                    raise ReadError(
                        f"{place}: the table is over the limit of {MAX_SHEET_CELLS:,} cells; save it as CSV"
                    )

        columns = pl.DataFrame(rows(), dict.fromkeys(header.names.values(), pl.String), orient="row")
        filled = pl.DataFrame(map(partial(sheet.filled_down, lines), columns, header.names))
        return header.without_repeats(Batch.at_lines(filled, pl.Series("line", lines, pl.Int64), misfits))


class _Sheet(WorkSheetParser):  # type: ignore[misc]
    """One pass over a sheet. In the columns at `percentages`, a cell shown as 10.65% is that text."""

    def __init__(self, sheet: Any, file: InputFile, percentages: set[int] | None = None) -> None:
        book = sheet.parent
        super().__init__(
            sheet._get_source(),
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        self._sheet, self._options, self._percentages = sheet, file.options, percentages or set()
        self._formats: dict[int, str] = {}
        #: The positions, in the latest row, of formulas that have no stored value.
        self.uncomputed: list[int] = []

    def parse_cell(self, element: Any) -> tuple[int, str]:
        cell = super().parse_cell(element)
        at, value = cell["column"] - 1, cell["value"]
        if value is not None:
            return at, self._shown(value, at, cell["style_id"] or 0)
        if element.get("t") == "str" or (formula := element.findtext(FORMULA_TAG)) is None:
            return at, ""
        self.uncomputed.append(at)
        return at, f"={formula}"

    def rows(self, *, after: int = 0) -> Iterator[tuple[int, dict[int, str]]]:
        """Each row that is not blank: its number, and its cells by position."""
        with closing(self.source):
            for number, cells in self.parse():
                if number > after and any(text.strip() for _, text in cells):
                    yield number, {at: text for at, text in cells if text}
                self.uncomputed.clear()

    def top(self) -> Top:
        rows = dict(islice(self.rows(), top_size(self._options)))
        # A stray cell far below the table is no sign of a column.
        end = min(rows, default=0) + 10 * top_size(self._options)
        rows = {number: cells for number, cells in rows.items() if number < end}
        width = 1 + max(map(max, rows.values()), default=0)
        return {number: [cells.get(at, "") for at in range(width)] for number, cells in rows.items()}

    def filled_down(self, lines: list[int], column: pl.Series, at: int) -> pl.Series:
        """The column with a merged cell's value in each row that the cell covers."""
        rows = np.arange(len(lines))
        for merged in self.merged_cells.mergeCell if self.merged_cells else ():
            first = bisect_left(lines, merged.min_row)
            if merged.min_col == at + 1 and merged.min_row in lines[first : first + 1]:
                rows[first : bisect_right(lines, merged.max_row)] = first
        return column.gather(rows)

    def _shown(self, value: Any, at: int, style: int) -> str:
        if isinstance(value, str):
            return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
        if style not in self._formats:
            # What is quoted or escaped in a format is only a label.
            written = ReadOnlyCell(self._sheet, 1, 1, None, style_id=style).number_format
            self._formats[style] = re.sub(r'"[^"]*"|\\.', "", written)
        layout = self._formats[style]
        match value:
            case bool():
                return str(value).lower()
            case int() | float():
                text = repr(value).removesuffix(".0")
                if "%" in layout and at in self._percentages:
                    text = f"{Decimal(text).scaleb(2):f}%"
                elif text.isdigit() and not layout.strip("0"):
                    text = text.zfill(len(layout))
                return text.replace(".", self._options.decimal or ".")
            case datetime() if value.time() == time.min and "h" not in layout.lower():
                return value.date().isoformat()
            case timedelta():
                hours, rest = divmod(abs(value), timedelta(hours=1))
                return f"{'-' * (value < timedelta())}{hours:02}{str(rest)[1:]}"
        return str(value)


def _check_archive(file: InputFile) -> None:
    with ZipFile(file.path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise ReadError(
                f"{file.name} is a zip archive and not an xlsx workbook; unzip it, or save it as .xlsx"
            )
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            limit = f"{MAX_WORKBOOK_BYTES // 2**30} GiB"
            raise ReadError(f"{file.name} unpacks to more than the limit of {limit}; save the sheet as CSV")
