"""CSV and TSV. Polars splits a block that is shown to be regular, and the grammar here splits any other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import polars as pl

from colonnade.contracts.batches import Batch, Misfit
from colonnade.contracts.file_options import option
from colonnade.contracts.files.errors import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    AmbiguousFileError,
    no_header,
    row_too_long,
)
from colonnade.contracts.files.evidence import Points
from colonnade.contracts.files.header import (
    Top,
    Wanted,
    first_line,
    read_header,
    top_size,
    unnamed,
    usual_width,
)
from colonnade.contracts.files.inputs import InputFile, ahead
from colonnade.contracts.files.regular import read_regular, regular_rows
from colonnade.contracts.files.writer import FORMULA_GUARD, unguarded
from colonnade.contracts.messages import shown

_SEPARATORS = ",;\t|"
_MOST_CELLS = 2 * MAX_COLUMNS
_TOP_BYTES = 2**21
_LINE = re.compile(rb"[^\r\n]*+[\r\n]++")
_LINE_END = r"(?:\r\n|\n|\r)"
_SHORT_ROWS = option("short_rows", True)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True)
class _Dialect:
    separator: str
    escape: str | None
    #: Whether a space follows each separator.
    padded: bool = False

    def records(self, block: bytes, first_line: int = 1, *, last: bool = True) -> pl.DataFrame:
        """The records that end in the block. Unless it is the `last`, one that runs on is left out.

        Each has `text`, its `line`, how many it `spans`, and `cells` with their `count`, or null if broken.
        """
        records = self._records(block)
        while not records.is_empty() and records["open"][-1]:
            records, rest = records.head(-1), records["text"][-1].encode()
            if last:
                # The quote never closes: its line alone is broken, and the rows after it are read.
                broken, *after = rest.splitlines(keepends=True)
                line = self._records(broken).with_columns(open=False)
                records = pl.concat([records, line, self._records(b"".join(after))])
        return records.with_columns(line=first_line + pl.col("spans").cum_sum() - pl.col("spans"))

    def _records(self, block: bytes) -> pl.DataFrame:
        separator = _literal(self.separator)
        escape = _literal(self.escape) if self.escape else ""
        escaped = f"{escape}(?s:.)|" if escape else ""
        opened = rf' *"(?:{escaped}[^"{escape}]|"")*'
        plain = rf"[^\r\n{separator}{escape}]"
        cell = rf'(?:{opened}" *| *(?:(?:{escaped}[{plain}&&[^ "]])(?:{escaped}{plain})*)?)'
        if self.separator == " ":
            cell = cell.replace(" *", "")
        whole = rf"{cell}(?:{separator}{cell})*{_LINE_END}"
        still_open = rf"(?:{cell}{separator})*{opened}\z"
        # A run of blank lines is one record, so that millions of them take no memory.
        blank = rf"[\s\x1a{separator}]*{_LINE_END}"
        texts = pl.Series("text", [block]).cast(pl.String)
        texts = texts.str.extract_all(rf"{blank}|{whole}|{still_open}|[^\r\n]*{_LINE_END}").explode()
        text = pl.col("text")
        is_blank, is_whole = text.str.contains(rf"\A{blank}\z"), text.str.contains(rf"\A{whole}\z")
        row = pl.when(is_whole & ~is_blank).then(text).str.strip_chars_end("\r\n") + self.separator
        cells = row.str.extract_all(cell + separator)
        # Counting matches would take memory for each of millions of blank lines.
        size = text.str.len_bytes()
        ends = [
            size - text.str.replace_all(end, "", literal=True).str.len_bytes() for end in ("\n", "\r", "\r\n")
        ]
        spans = ends[0] + ends[1] - ends[2] // 2
        return (
            texts.drop_nulls()
            .to_frame()
            .select(
                text,
                spans=spans.cast(pl.Int64),
                count=cells.list.len(),
                cells=cells.list.head(_MOST_CELLS).list.eval(self._unquoted(pl.element().str.head(-1))),
                blank=is_blank,
                open=~is_whole & text.str.contains(rf"\A{still_open}"),
            )
        )

    def _unquoted(self, cell: pl.Expr) -> pl.Expr:
        bare = cell.str.strip_chars(" ")
        inside, plain = bare.str.slice(1).str.head(-1), cell.str.strip_prefix(" ") if self.padded else cell
        if self.escape:
            escaped = rf'{_literal(self.escape)}(["\r\n{_literal(self.escape + self.separator)}])'
            inside, plain = (
                inside.str.replace_all(f'{escaped}|"(")', "$1$2"),
                plain.str.replace_all(escaped, "$1"),
            )
        else:
            inside = inside.str.replace_all('""', '"', literal=True)
        return pl.when(bare.str.starts_with('"')).then(inside).when(plain != "").then(plain)


@dataclass(frozen=True)
class _Block:
    """The text of whole rows, which can be split into cells with no regard to the rest of the file."""

    text: bytes
    line_count: int
    #: If the text is regular, the line on which each row starts. If not, its records.
    found: pl.Series | pl.DataFrame


class DelimitedReader:
    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self._file, options = file, file.options
        head = _head(file)
        marks = options.separator or [mark for mark in _SEPARATORS if mark == "," or mark.encode() in head]
        records = {mark: _Dialect(mark, options.escape).records(head) for mark in marks}
        tops = {mark: _top(records[mark]) for mark in marks}
        lines = {mark: first_line(top, wanted, options) for mark, top in tops.items()}
        separator = max(marks, key=lambda mark: _fit(tops[mark], lines[mark], wanted))
        top, line = tops[separator], lines[separator]
        if line is None:
            raise no_header(file.name, options.header)
        place = f"{file.name}, line {line}"
        if not options.separator:
            _refuse_other_separator([row for number, row in top.items() if number >= line], wanted, place)
        if _CONTROL.search("".join(top[line])):
            raise file.not_text()
        self._header = read_header(top, line, wanted, options, place=place)
        skipped = records[separator].filter(pl.col("line") <= self._header.line)
        self._start_bytes, self._start_line = _size_bytes(skipped), 1 + int(skipped["spans"].sum())
        text = skipped["text"][-1] if self._header.line else records[separator]["text"][0]
        padded = separator in text and text.count(separator) == text.count(f"{separator} ")
        self._dialect = _Dialect(separator, options.escape, padded)
        # Where even the header is quoted, "" is no more than an empty cell.
        self._quotes_all = text.count('"') >= 2 * len(self._header.names)
        self.schema = dict.fromkeys(self._header.names.values(), pl.String())
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self.points: Points = "doubtful" if separator == ";" else "likely"

    def batches(self, types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        return ahead(partial(self._batch, block, types) for block in self.blocks())

    def blocks(self) -> Iterator[_Block]:
        line, rest, dialect = self._start_line, b"", self._dialect
        for lines, last in self._file.line_blocks(skip_bytes=self._start_bytes):
            text = (rest + lines).lstrip(b"\r\n")
            blank = lines[: len(rest) + len(lines) - len(text)]
            line += blank.count(b"\n") + blank.count(b"\r") - blank.count(b"\r\n")
            self._file.check_line_sizes(text, line)
            is_plain = not (dialect.padded or dialect.escape) and dialect.separator.isascii()
            found = is_plain and regular_rows(text, dialect.separator, self._header.width)
            if found and (found[0] == len(text) or not last):
                size, starts = found
                block = _Block(text[:size], starts[-1], (starts[:-1] + line).alias("line"))
            else:
                records = dialect.records(text, line, last=last)
                block = _Block(text[: _size_bytes(records)], int(records["spans"].sum()), records)
            yield block
            line, rest = line + block.line_count, text[len(block.text) :]
            if len(rest) > MAX_ROW_BYTES:
                raise row_too_long(self._file.name, line)

    def _batch(self, block: _Block, types: Mapping[str, pl.DataType]) -> Batch:
        header = self._header
        batch = self._split(
            block, [types.get(header.names.get(at, ""), pl.String()) for at in range(header.width)]
        )
        is_typed = set(batch.frame.dtypes) != {pl.String}
        for at in range(header.has_index, header.width):
            if at not in header.names:
                filled = batch.frame.to_series(at).str.strip_chars() != ""
                batch = batch.set_aside(filled, type="long_row", message=unnamed(at))
        columns = batch.frame.get_columns()
        cells = pl.DataFrame([columns[at].alias(name) for at, name in header.names.items()])
        if self._quotes_all:
            cells = cells.with_columns(pl.col(pl.String).replace("", None))
        if FORMULA_GUARD[-1:].encode() in block.text:
            cells = cells.with_columns(unguarded(pl.col(pl.String)))
        batch = replace(batch, data=cells, written=partial(self._reread, block) if is_typed else None)
        return batch if is_typed else header.without_repeats(batch)

    def _reread(self, block: _Block, positions: pl.Series) -> pl.DataFrame:
        return self._batch(block, {}).frame[positions] if len(positions) else pl.DataFrame(schema=self.schema)

    def _split(self, block: _Block, types: Sequence[pl.DataType]) -> Batch:
        """The cells as `types` if every one allows it, and else as text."""
        records, width = block.found, len(types)
        if isinstance(records, pl.Series):
            for attempt in dict.fromkeys([tuple(types), (pl.String(),) * width]):
                cells = read_regular(block.text, self._dialect.separator, attempt)
                if cells is not None and cells.height == len(records):
                    return Batch.at_lines(cells, records)
            records = self._dialect.records(block.text, records[0])
        count = pl.col("count")
        fits = (count <= width if self._file.options.short_rows else count == width).fill_null(False)
        is_empty = pl.col("cells").list.eval(pl.element().fill_null("") == "").list.all() & self._quotes_all
        records = records.filter(~pl.col("blank") & ~is_empty.fill_null(False))
        rows = records.filter(fits)
        cells = rows.select(
            pl.col("cells").list.get(at, null_on_oob=True).alias(str(at)) for at in range(width)
        )
        misfits = records.filter(~fits).select("line", "text", "count").iter_rows()
        return Batch.at_lines(cells, rows["line"], (_misfit(width, *record) for record in misfits))


def _misfit(width: int, line: int, text: str, count: int | None) -> Misfit:
    """Why a record of `count` cells is no row."""
    header = f"where the header has {width}"
    if count is None and '\\"' in text:
        kind, why = "broken_quotes", "a backslash escapes a quote; give " + option("escape", "\\")
    elif count is None:
        kind = "broken_quotes"
        why = 'a quote is out of place; put the whole cell in quotes, and double each " inside it'
    elif count > width:
        kind, why = "long_row", f"{count} cells {header}; put quotes around a cell that holds the separator"
    elif count > 1:
        kind, why = "short_row", f"{count} cells {header}; add those left out, or give {_SHORT_ROWS}"
    else:
        kind, why = "not_a_row", f"one cell {header}: a footer or a section title? Delete this line"
    return line, None, kind, text.rstrip("\r\n"), why


def _head(file: InputFile) -> bytes:
    """The first lines, whole."""
    lines: list[bytes] = []
    count = top_size(file.options)
    for block, _ in file.line_blocks():
        lines += (line[0] for line in islice(_LINE.finditer(block), count))
        file.check_line_sizes(lines[0].rstrip(), 1)
        if len(lines) >= count or sum(map(len, lines[1:])) > _TOP_BYTES:
            break
    return b"".join(lines[:count])


def _top(records: pl.DataFrame) -> Top:
    rows = records.select("line", pl.col("cells").list.eval(unguarded(pl.element()).fill_null(""))).rows()
    return {line: cells for line, cells in rows if cells and "".join(cells).strip()}


def _fit(top: Top, line: int | None, wanted: Wanted) -> tuple[int, ...]:
    """How well a separator splits the top of a file into a table that starts at `line`."""
    if line is None:
        return ()
    count, width = usual_width([row for number, row in top.items() if number >= line])
    # Decimal commas split the rows as evenly as the true separator does, but not the header.
    splits_header = len(top[line]) >= max(2, width - 1)
    return wanted.count_in(top[line]), count * splits_header, width * splits_header


def _refuse_other_separator(rows: list[list[str]], wanted: Wanted, place: str) -> None:
    """Refuse a header of one cell if some other character plainly divides it."""
    header, texts = rows[0][0], [",".join(row) for row in rows]
    if len(rows[0]) > 1 or wanted.count_in(rows[0]) or "\0" in header:
        return
    for mark in dict.fromkeys(re.findall(r'[^\w"]', header[:1000])):
        is_even = len(rows) > 1 and mark not in " -./()" and len({text.count(mark) for text in texts}) == 1
        if is_even or wanted.count_in(header.split(mark)) > 1:
            raise AmbiguousFileError(
                f"{place}: {shown(header)} is one cell; if it is several, give {option('separator', mark)}, "
                f"and if not, {option('separator', ',')}"
            )


def _size_bytes(records: pl.DataFrame) -> int:
    return int(records["text"].str.len_bytes().sum())


def _literal(characters: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)
