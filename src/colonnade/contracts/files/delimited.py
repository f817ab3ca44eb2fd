"""A CSV or TSV file: its separator, its header, and its rows a block at a time."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Literal, TypeVar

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
from colonnade.contracts.files.splitting import Dialect, Rows
from colonnade.contracts.files.text import not_text, utf8_chunks

T = TypeVar("T")

BLOCK_BYTES = 12 * 2**20
# With one, Polars would idle while the next is read.
_BLOCKS_AHEAD = 2
HEAD_BYTES = 2**21
_RARER_SEPARATORS = ";\t|"
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)")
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
        samples = [
            _Sample.of(head, Dialect(mark), known) for mark in _RARER_SEPARATORS if mark.encode() in head
        ]
        sample = max([_Sample.of(head, Dialect(","), known), *samples], key=lambda sample: sample.fit)
        if sample.index is None:
            raise empty_file(source.name)
        separator, text = sample.dialect.separator, sample.texts[sample.index]
        if _CONTROL.search(text):
            raise not_text(source)
        top = "".join(sample.texts[: sample.index + 1]).encode()
        line = len(top.splitlines())
        header = read_header(sample.rows, sample.index, known, place=f"{source.name}, line {line}")
        padded = separator in text and text.count(separator) == text.count(f"{separator} ")
        quotes_all = text.count('"') >= 2 * len(header.names)
        return cls(source, Dialect(separator, padded), header, len(top), line + 1, quotes_all)

    @property
    def points(self) -> Literal["likely", "doubtful"]:
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        return "doubtful" if self.dialect.separator == ";" else "likely"

    def grids(self, types: Mapping[str, pl.DataType]) -> Iterator[Grid]:
        return _ahead(partial(self._grid, rows, types, last=last) for rows, last in self.blocks())

    def blocks(self) -> Iterator[tuple[Rows, bool]]:
        """Blocks of whole rows, each with whether it is the last."""
        line, rest = self.start_line, b""
        for lines, last in _lines(self.source, skip_bytes=self.start_bytes):
            block = rest + lines
            if len(block) > MAX_ROW_BYTES:
                self._check_sizes(block, line)
            rows = self.dialect.whole_rows(block, first_line=line, last=last)
            yield rows, last
            line, rest = line + rows.line_count, block[len(rows.text) :]
            if len(rest) > MAX_ROW_BYTES:
                raise row_too_long(self.source.name, line)

    def _grid(self, rows: Rows, types: Mapping[str, pl.DataType], *, last: bool) -> Grid:
        names = (self.header.names.get(position, "") for position in range(self.header.width))
        grid = self.dialect.split(rows, [types.get(name, pl.String()) for name in names])
        grid = under_header(self._as_meant(grid, rows.text), self.header, last=last)
        return replace(grid, reread=partial(self._grid, rows, {}, last=last))

    def _check_sizes(self, block: bytes, first_line: int) -> None:
        for line, text in enumerate(block.splitlines(), first_line):
            if len(text) > MAX_ROW_BYTES:
                raise row_too_long(self.source.name, line)

    def _as_meant(self, grid: Grid, block: bytes) -> Grid:
        cells = grid.cells
        if self.quotes_all:
            cells = _each_text(cells, _without_empties)
        if b"'" in block:
            cells = _each_text(cells, unguarded)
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


def _each_text(cells: pl.DataFrame, change: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([change(column) if column.dtype == pl.String else column for column in cells])


def _without_empties(texts: pl.Series) -> pl.Series:
    return texts.replace("", None) if (texts == "").any() else texts


def _head(source: Source) -> bytes:
    """The first lines, whole. They are read as the rows will be, so that both are in one encoding."""
    lines: list[bytes] = []
    for block, _ in _lines(source, skip_bytes=0):
        lines += (line[0] for line in islice(_LINE.finditer(block), SAMPLE_ROWS))
        if len(lines[0]) > MAX_ROW_BYTES:
            raise row_too_long(source.name, 1)
        if len(lines) >= SAMPLE_ROWS or sum(map(len, lines[1:])) > HEAD_BYTES:
            break
    return b"".join(lines[:SAMPLE_ROWS])


def _lines(source: Source, *, skip_bytes: int) -> Iterator[tuple[bytes, bool]]:
    """Blocks of whole lines after the first `skip_bytes`, each with whether it is the last.

    A line past the limit ends the stream, so that it is refused before it fills memory.
    """
    held = b""
    for chunk, last in utf8_chunks(source, BLOCK_BYTES):
        held += chunk[skip_bytes:]
        skip_bytes = max(0, skip_bytes - len(chunk))
        if not last and (end := _last_line_end(held)):
            yield held[:end], False
            held = held[end:]
        elif len(held) > MAX_ROW_BYTES:
            break
    yield held if held.endswith((b"\n", b"\r")) else held + b"\n", True


def _last_line_end(chunk: bytes) -> int:
    # A carriage return at the very end may be half of a line end.
    return (chunk.rfind(b"\n") + 1) or (chunk.rfind(b"\r", 0, -1) + 1)


def _ahead(tasks: Iterator[Callable[[], T]]) -> Iterator[T]:
    """Each task's result, in order. The next few run in another thread while the caller works on one."""
    worker = ThreadPoolExecutor(1)
    try:
        coming = deque(map(worker.submit, islice(tasks, _BLOCKS_AHEAD)))
        while coming:
            coming.extend(map(worker.submit, islice(tasks, 1)))
            yield coming.popleft().result()
    finally:
        # The garbage collector may end this from the worker's own thread, which cannot wait for itself.
        worker.shutdown(wait=False, cancel_futures=True)
