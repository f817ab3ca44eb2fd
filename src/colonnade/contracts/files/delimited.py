"""A CSV or TSV file: its separator, its header, and its rows a block at a time."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from colonnade.contracts.files.errors import MAX_ROW_BYTES, empty_file, row_too_long
from colonnade.contracts.files.formulas import unguarded
from colonnade.contracts.files.grid import Grid, under_header
from colonnade.contracts.files.header import (
    SAMPLE_ROWS,
    Header,
    count_known,
    find_header,
    read_header,
    usual_width,
)
from colonnade.contracts.files.sources import Source
from colonnade.contracts.files.splitting import Dialect
from colonnade.contracts.files.text import not_text, utf8_chunks

BLOCK_BYTES = 8 * 2**20
_SEPARATORS = ",;\t|"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True)
class DelimitedFile:
    source: Source
    dialect: Dialect
    header: Header
    start_bytes: int
    start_line: int
    quotes_all: bool
    """Whether even the header is quoted, so that `""` is no more than an empty cell."""

    @classmethod
    def open(cls, source: Source, known: Collection[str]) -> "DelimitedFile":
        """Find the separator and the header that best fit the `known` column names."""
        head = _head(source)
        samples = [_Sample.of(head, Dialect(mark), known) for mark in _SEPARATORS if mark.encode() in head]
        sample = max([_Sample.of(head, Dialect(","), known), *samples], key=lambda sample: sample.fit)
        if sample.index is None:
            raise empty_file(source.name)
        separator, text = sample.dialect.separator, sample.texts[sample.index]
        if _CONTROL.search(text):
            raise not_text(source)
        top = "".join(sample.texts[: sample.index + 1]).encode()
        line = len(top.splitlines())
        cells, *below = sample.rows[sample.index :]
        header = read_header(cells, below, known, place=f"{source.name}, line {line}")
        padded = separator in text and text.count(separator) == text.count(f"{separator} ")
        quotes_all = text.count('"') >= 2 * len(header.names)
        return cls(source, Dialect(separator, padded), header, len(top), line + 1, quotes_all)

    @property
    def points(self) -> Literal["likely", "doubtful"]:
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        return "doubtful" if self.dialect.separator == ";" else "likely"

    def grids(self) -> Iterator[Grid]:
        line, rest = self.start_line, b""
        for block, last in _blocks(self.source, skip_bytes=self.start_bytes):
            if last and not block.endswith((b"\n", b"\r")):
                block += b"\n"
            block = rest + block
            end = len(block) if last else _last_line_end(block)
            split = self.dialect.split(block[:end], width=self.header.width, first_line=line, last=last)
            line, rest = split.next_line, split.rest + block[end:]
            if len(rest) > MAX_ROW_BYTES:
                raise row_too_long(self.source.name, line)
            if len(block) > MAX_ROW_BYTES:
                self._check_sizes(split.grid)
            yield under_header(self._as_meant(split.grid, block), self.header, last=last)

    def _check_sizes(self, grid: Grid) -> None:
        sizes = grid.cells.select(pl.sum_horizontal(pl.all().str.len_bytes())).to_series()
        misfits = grid.unreadable.filter(pl.col("value").str.len_bytes() > MAX_ROW_BYTES)
        for line in (*grid.lines.filter(sizes > MAX_ROW_BYTES), *misfits["line"]):
            raise row_too_long(self.source.name, line)

    def _as_meant(self, grid: Grid, block: bytes) -> Grid:
        cells = grid.cells
        if self.quotes_all and b'""' in block:
            cells = cells.select(pl.all().replace("", None))
        if b"'" in block:
            cells = pl.DataFrame([unguarded(column) for column in cells])
        return replace(grid, cells=cells)


@dataclass(frozen=True)
class _Sample:
    """The top of a file as one separator would split it."""

    dialect: Dialect
    texts: list[str]
    rows: list[list[str]]
    index: int | None
    fit: tuple[int, ...]

    @classmethod
    def of(cls, head: bytes, dialect: Dialect, known: Collection[str]) -> "_Sample":
        records, _ = dialect.records(head, last=True)
        cells = records["cells"].list.eval(pl.element().fill_null(""))
        rows = [row or [] for row in cells.to_list()]
        index = find_header(rows, known)
        fit: tuple[int, ...] = ()
        if index is not None:
            rows[index] = unguarded(pl.Series(rows[index])).to_list()
            count, width = usual_width(rows[index:])
            # Decimal commas split the rows as evenly as the true separator does, but not the header.
            fit = (count_known(rows[index], known), count if len(rows[index]) >= width - 1 else 0, width)
        return cls(dialect, records["text"].to_list(), rows, index, fit)


def _head(source: Source) -> bytes:
    """The first lines, whole."""
    head = b""
    for chunk in utf8_chunks(source):
        head += chunk
        lines = head.splitlines(keepends=True)
        if len(lines[0] if lines else b"") > MAX_ROW_BYTES:
            raise row_too_long(source.name, 1)
        if len(lines) > SAMPLE_ROWS or (len(lines) > 1 and len(head) > MAX_ROW_BYTES // 4):
            return b"".join(lines[:-1][:SAMPLE_ROWS])
    return head if head.endswith((b"\n", b"\r")) else head + b"\n"


def _blocks(source: Source, *, skip_bytes: int) -> Iterator[tuple[bytes, bool]]:
    """Blocks of the text after its first `skip_bytes`, each with whether it is the last."""
    chunks: list[bytes] = []
    size = 0
    for chunk in utf8_chunks(source):
        if size >= BLOCK_BYTES:
            yield b"".join(chunks), False
            chunks, size = [], 0
        chunks.append(chunk[skip_bytes:])
        size, skip_bytes = size + len(chunks[-1]), max(0, skip_bytes - len(chunk))
    yield b"".join(chunks), True


def _last_line_end(block: bytes) -> int:
    # A carriage return at the very end may be half of a line end.
    return (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)
