"""Delimited text into cells: by Polars where a block is regular, and by the grammar here where it is not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from colonnade.contracts.files.grid import UNREADABLE, Grid, unreadable_rows
from colonnade.contracts.files.regular import read_regular, regular_extent

_LINE_END = r"(?:\r\n|\n|\r)"
_OPEN_QUOTE = r' *"(?:[^"]|"")*'


@dataclass(frozen=True)
class Rows:
    """The text of whole rows, which can be split into cells with no regard to the rest of the file."""

    text: bytes
    first_line: int
    line_count: int
    lines: pl.Series | None = None
    """If the text is regular, the line on which each row starts."""
    records: pl.DataFrame | None = None
    """If it is not, what `Dialect.records` found."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    padded: bool = False
    """Whether a space follows each separator."""

    def records(self, block: bytes, *, last: bool) -> tuple[pl.DataFrame, bytes]:
        """Each record's `text` and `cells` (null if its quotes are broken), and a last one that runs on."""
        records = self._records(block)
        while not records.is_empty() and records["open"][-1]:
            records, rest = records.head(-1), records["text"][-1].encode()
            if not last:
                return records, rest
            # The quote never closes: its line alone is broken, and the rows after it are read.
            broken, *after = rest.splitlines(keepends=True)
            line = self._records(broken).with_columns(open=False)
            records = pl.concat([records, line, self._records(b"".join(after))])
        return records, b""

    def _records(self, block: bytes) -> pl.DataFrame:
        separator = re.escape(self.separator).replace("\\\t", r"\t")
        cell = rf'(?:{_OPEN_QUOTE}" *| *(?:[^ "\r\n{separator}][^\r\n{separator}]*)?)'
        whole = rf"{cell}(?:{separator}{cell})*{_LINE_END}"
        still_open = rf"(?:{cell}{separator})*{_OPEN_QUOTE}\z"
        texts = pl.Series("text", [block]).cast(pl.String)
        texts = texts.str.extract_all(rf"{whole}|{still_open}|[^\r\n]*{_LINE_END}").explode().drop_nulls()
        text = pl.col("text")
        is_whole = text.str.contains(rf"\A{whole}\z")
        cells = (text.str.strip_chars_end("\r\n") + self.separator).str.extract_all(cell + separator)
        return texts.to_frame().select(
            text,
            cells=pl.when(is_whole).then(cells.list.eval(self._unquoted(pl.element().str.head(-1)))),
            open=~is_whole & text.str.contains(rf"\A{still_open}"),
        )

    def whole_rows(self, block: bytes, *, first_line: int, last: bool) -> Rows:
        """The rows that end within these whole lines."""
        if not self.padded and (extent := regular_extent(block, self.separator, last=last)):
            return Rows(
                block[: extent.size_bytes], first_line, extent.line_count, lines=extent.lines(first_line)
            )
        records, rest = self.records(block, last=last)
        return Rows(block[: len(block) - len(rest)], first_line, int(_spans(records).sum()), records=records)

    def split(self, rows: Rows, types: Sequence[pl.DataType]) -> Grid:
        """Split rows into columns of `types` if every cell allows it, and else of text."""
        if rows.lines is not None:
            for attempt in dict.fromkeys([tuple(types), (pl.String(),) * len(types)]):
                cells = read_regular(rows.text, self.separator, attempt)
                if cells is not None and cells.height == len(rows.lines):
                    return Grid(cells, rows.lines, UNREADABLE.to_frame())
        records = self.records(rows.text, last=True)[0] if rows.records is None else rows.records
        return self._split_any(records, len(types), rows.first_line)

    def _unquoted(self, cell: pl.Expr) -> pl.Expr:
        bare = cell.str.strip_chars(" ")
        inside = bare.str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
        plain = cell.str.strip_prefix(" ") if self.padded else cell
        return pl.when(bare.str.starts_with('"')).then(inside).when(plain != "").then(plain)

    def _split_any(self, records: pl.DataFrame, width: int, first_line: int) -> Grid:
        spans = _spans(records)
        blank = pl.col("text").str.strip_chars(f" \t\r\n\xa0\x1a{self.separator}") == ""
        records = records.with_columns(line=first_line + spans.cum_sum() - spans).filter(~blank)
        fits = (records["cells"].list.len() == width).fill_null(False)
        rows = records.filter(fits)
        cells = rows.select(pl.col("cells").list.get(i).alias(str(i)) for i in range(width))
        return Grid(cells, rows["line"], _misfits(records.filter(~fits), width))


def _spans(records: pl.DataFrame) -> pl.Series:
    """How many lines each record takes."""
    return records["text"].str.count_matches(_LINE_END).cast(pl.Int64)


def _misfits(records: pl.DataFrame, width: int) -> pl.DataFrame:
    count = pl.col("cells").list.len()
    header = f"where the header has {width}"
    kinds = {
        "broken_quotes": (
            count.is_null(),
            pl.lit('a quote is out of place; put the whole cell in quotes, and double each " inside it'),
        ),
        "not_a_row": (
            count == 1,
            pl.lit(f"one cell {header}: a footer or a section title? Delete this line"),
        ),
        "short_row": (
            (count > 1) & (count < width),
            pl.format(f"{{}} cells {header}; add those left out", count),
        ),
        "long_row": (
            (count > 1) & (count > width),
            pl.format(f"{{}} cells {header}; put quotes around a cell that holds the separator", count),
        ),
    }
    parts = []
    for kind, (applies, message) in kinds.items():
        found = records.filter(applies).with_columns(message=message)
        values = found["text"].str.strip_chars_end("\r\n")
        parts.append(unreadable_rows(found["line"], values, kind=kind, message=pl.lit(found["message"])))
    return pl.concat(parts)
