"""An xlsx workbook: the sheet that holds the data, with each cell as text."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import fastexcel
import polars as pl
from xlsxwriter.utility import xl_col_to_name

from colonnade.contracts.files.errors import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, ReadError, empty_file
from colonnade.contracts.files.grid import UNREADABLE, Grid, under_header
from colonnade.contracts.files.header import SAMPLE_ROWS, Header, count_known, find_header, read_header
from colonnade.contracts.files.sheetxml import SheetXml, largest_sheet_cells
from colonnade.contracts.files.sources import Source
from colonnade.contracts.files.wanted import Wanted


@dataclass(frozen=True)
class Worksheet:
    header: Header
    grid: Grid
    points: Literal["decimal"] = "decimal"

    @classmethod
    def open(cls, source: Source, wanted: Wanted) -> "Worksheet":
        """The first visible sheet with the most of the wanted names or, with none, the first table."""
        try:
            with ZipFile(source.path) as archive:
                _check_archive(source, archive)
                book = fastexcel.read_excel(source.path.read_bytes())
                tabs = (_Tab.of(book, name, wanted) for name in book.sheet_names)
                tab = max(tabs, key=lambda tab: tab.fit)
                return tab.read(source, book, SheetXml.of(archive, tab.name), wanted)
        except (BadZipFile, EOFError, KeyError, ParseError, zlib.error, fastexcel.FastExcelError) as error:
            raise source.damaged("an xlsx workbook", error) from error

    def grids(self, types: Mapping[str, pl.DataType]) -> Iterator[Grid]:
        yield self.grid


@dataclass(frozen=True)
class _Tab:
    """One sheet, and how well it fits what is wanted."""

    name: str
    texts: pl.DataFrame
    top: list[list[str]]
    index: int | None
    fit: tuple[int, ...]

    @classmethod
    def of(cls, book: fastexcel.ExcelReader, name: str, wanted: Wanted) -> "_Tab":
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        texts = pl.DataFrame(sheet)
        texts.columns = [xl_col_to_name(column.absolute_index) for column in sheet.selected_columns]
        top = [[cell or "" for cell in row] for row in texts.head(SAMPLE_ROWS).iter_rows()]
        index, fit = find_header(top, wanted.names), ()
        if index is None:
            return cls(name, texts, top, index, fit)
        known, is_table = count_known(top[index], wanted.names), sum(map(bool, top[index])) > 1
        return cls(name, texts, top, index, (sheet.visible == "visible", known, is_table))

    def read(self, source: Source, book: fastexcel.ExcelReader, xml: SheetXml, wanted: Wanted) -> Worksheet:
        if self.index is None:
            raise empty_file(source.name)
        start = self.index + 1
        place = f"{source.name}, sheet {self.name}, row {start}"
        header = read_header(self.top, self.index, wanted.names, place=place)
        numbers = pl.DataFrame(book.load_sheet(self.name, header_row=None, skip_rows=0, dtypes="float"))
        columns = []
        for position, (texts, values) in enumerate(zip(self.texts, numbers, strict=True)):
            field = wanted.fields.get(header.names.get(position, ""))
            columns.append(xml.as_shown(_exact(texts, values), percent=bool(field and field.unit == "%")))
        cells = pl.DataFrame(columns).slice(start)
        lines = pl.int_range(start + 1, start + 1 + len(cells), eager=True).alias("line")
        filled = cells.select(pl.any_horizontal(pl.all().fill_null("").str.strip_chars() != "")).to_series()
        grid = Grid(cells, lines, UNREADABLE.to_frame()).keep(filled)
        return Worksheet(header, under_header(grid, header, last=True))


def _check_archive(source: Source, archive: ZipFile) -> None:
    if "xl/workbook.xml" not in archive.namelist():
        raise ReadError(
            f"{source.name} is a zip archive and not an xlsx workbook; unzip it, or save it as .xlsx"
        )
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        limit = f"{MAX_WORKBOOK_BYTES // 2**30} GiB"
        raise ReadError(f"{source.name} unpacks to more than the limit of {limit}; save the sheet as CSV")
    if largest_sheet_cells(archive) > MAX_SHEET_CELLS:
        raise ReadError(
            f"{source.name} has a sheet that spans more than the limit of {MAX_SHEET_CELLS:,} cells; "
            "delete the rows and columns outside the table, or save it as CSV"
        )


def _exact(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds a number to nine places when it makes text of it."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False) & numbers.is_not_nan()
    return numbers.cast(pl.String).zip_with(rounded.fill_null(False), texts).alias(texts.name)
