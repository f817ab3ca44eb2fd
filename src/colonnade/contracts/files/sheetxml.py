"""What a sheet shows and fastexcel does not tell: error values, and which numbers are percentages.

Left alone, `#DIV/0!` would read as an empty cell, and 10.65% as 0.1065.
"""

import posixpath
import re
from dataclasses import dataclass
from decimal import Decimal
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

import polars as pl
from xlsxwriter.utility import xl_cell_to_rowcol

_BUILT_IN_PERCENTAGES = {"9", "10"}
_CELL = r"<(?:\w+:)?c "
_ERROR = rf'{_CELL}[^>]*\bt="e"(?:[^>]*[^/>])?>(?s:.*?)</(?:\w+:)?c>'


@dataclass(frozen=True)
class SheetXml:
    errors: pl.DataFrame
    percentages: pl.DataFrame

    @classmethod
    def of(cls, archive: ZipFile, sheet: str) -> "SheetXml":
        xml = pl.Series("xml", [archive.read(_path_of(archive, sheet)).decode(errors="replace")])
        styles = "|".join(_percent_styles(archive)) or "none"
        return cls(_cells(xml, _ERROR), _cells(xml, rf'{_CELL}[^>]*\bs="(?:{styles})"[^>]*>'))

    def as_shown(self, cells: pl.Series, *, percent: bool) -> pl.Series:
        """A whole column, named by its letters, with its errors and, if asked, its percentages."""
        here = (pl.col("letters") == cells.name) & (pl.col("index") < len(cells))
        if percent:
            indexes = self.percentages.filter(here)["index"]
            indexes = indexes.filter(cells.gather(indexes).cast(pl.Float64, strict=False).is_not_null())
            shown = [f"{Decimal(cell).scaleb(2):f}%" for cell in cells.gather(indexes)]
            cells = cells.scatter(indexes, pl.Series(shown, dtype=pl.String))
        errors = self.errors.filter(here)
        return cells.scatter(errors["index"], errors["value"])


def largest_sheet_cells(archive: ZipFile) -> int:
    """The greatest area that a sheet declares. One stray cell in a far corner makes it all take memory."""
    areas = [0]
    for name in archive.namelist():
        with archive.open(name) as member:
            corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3}[0-9]{1,7})"', member.read(4096))
        if corner:
            row, column = xl_cell_to_rowcol(corner[1].decode())
            areas.append((row + 1) * (column + 1))
    return max(areas)


def _cells(xml: pl.Series, pattern: str) -> pl.DataFrame:
    cell = pl.col("xml")
    found = xml.str.extract_all(pattern).explode().drop_nulls().to_frame()
    return found.select(
        letters=cell.str.extract(r'\br="([A-Z]+)'),
        index=cell.str.extract(r'\br="[A-Z]+([0-9]{1,7})"').cast(pl.Int64) - 1,
        value=cell.str.extract(r"v>([^<]+)<"),
    )


def _path_of(archive: ZipFile, sheet: str) -> str:
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = {found.get("name"): found.attrib for found in sheets}[sheet]
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    link_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    return posixpath.join("xl", targets[link_id]).lstrip("/")


def _percent_styles(archive: ZipFile) -> list[str]:
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = fromstring(archive.read("xl/styles.xml"))
    # A % that is quoted or escaped is only a label, and does not scale the number.
    formats = _BUILT_IN_PERCENTAGES | {
        found.get("numFmtId")
        for found in styles.iterfind("{*}numFmts/{*}numFmt")
        if "%" in re.sub(r'"[^"]*"|\\.', "", found.get("formatCode", ""))
    }
    used = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return [str(index) for index, style in used if style.get("numFmtId") in formats]
