"""The fast way through delimited text.

Polars pads a short row and misreads a stray quote, so what it gives is kept only for a block whose line ends,
quotes and row lengths are shown to be regular.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Bitmap = NDArray[np.uint64]

# Polars would take these for a compressed stream or a byte order mark.
_MISTAKEN_STARTS = (b"x^", b"x\x01", b"\xef\xbb\xbf")
# Small enough for the processor's cache, which makes a scan several times faster.
_SCAN_BYTES = 2**19


class Extent(NamedTuple):
    """The whole rows at the start of a block."""

    size_bytes: int
    line_count: int
    starts: pl.Series | None = None
    """If a row may span lines, how many lines come before each."""

    def lines(self, first: int) -> pl.Series:
        """The line on which each row starts."""
        if self.starts is None:
            return pl.int_range(first, first + self.line_count, eager=True).alias("line")
        return (self.starts + first).alias("line")


def regular_extent(block: bytes, separator: str, width: int, *, last: bool) -> Extent | None:
    """None if the block has a bare carriage return, a quote that surrounds no cell, or too many lines."""
    extent = _extent(block, separator, last=last)
    # Polars would make a whole row of each blank line.
    return extent if extent and extent.line_count * max(width, 2) <= extent.size_bytes else None


def _extent(block: bytes, separator: str, *, last: bool) -> Extent | None:
    if not block.endswith(b"\n") or block.startswith(_MISTAKEN_STARTS):
        return None
    marks = "\n" + ("\r" if b"\r" in block else "") + (f'"{separator}' if b'"' in block else "")
    if marks == "\n":
        return Extent(len(block), _count(block, "\n"))
    bitmaps = dict(zip(marks, _bitmaps(block, marks), strict=True))
    breaks = bitmaps["\n"]
    if "\r" in marks and _followed_by_other(bitmaps["\r"], breaks):
        return None
    if '"' in marks:
        quotes, any_mark = bitmaps['"'], reduce(operator.or_, bitmaps.values())
        inside = _running_parity(quotes)
        opening = quotes & inside
        if _followed_by_other(quotes ^ opening, any_mark) or (_moved_on(~any_mark) & opening).any():
            return None
        if (breaks & inside).any():
            return _extent_of_long_rows(breaks, inside, whole_bytes=len(block) if last else 0)
    return Extent(len(block), int(np.bitwise_count(breaks).sum()))


def _extent_of_long_rows(breaks: Bitmap, quoted: Bitmap, *, whole_bytes: int) -> Extent | None:
    """Where a row may span lines. None unless the rows take at least `whole_bytes`."""
    ends = _positions(breaks & ~quoted)
    if not len(ends) or ends[-1] + 1 < whole_bytes:
        return None
    lines = pl.Series(np.searchsorted(_positions(breaks), ends) + 1, dtype=pl.Int64)
    return Extent(int(ends[-1]) + 1, lines[-1], lines.shift(1, fill_value=0))


def read_regular(block: bytes, separator: str, types: Sequence[pl.DataType]) -> pl.DataFrame | None:
    """The cells, if each row has one of each of `types` and no row is blank."""
    # Polars makes a column for each cell of the first line before it looks at the schema.
    if block.count(separator.encode(), 0, block.find(b"\n")) > len(types) + 10_000:
        return None
    schema = {str(position): dtype for position, dtype in enumerate(types)}
    # R writes NA. Looking for it slows Polars down, so it is asked only where there is a sign of one.
    typed = [name for name, dtype in schema.items() if dtype != pl.String]
    missing = dict.fromkeys(typed, "NA") if f"{separator}NA".encode() in block[:_SCAN_BYTES] else None
    try:
        cells = pl.read_csv(
            block, has_header=False, separator=separator, schema=schema, null_values=missing or None
        )
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError, pl.exceptions.NoDataError):
        return None
    return (
        None
        if cells.is_empty() or _has_short_row(cells, block, separator) or _has_blank_row(cells)
        else cells
    )


def _has_short_row(cells: pl.DataFrame, block: bytes, separator: str) -> bool:
    if not cells.to_series(-1).has_nulls():
        return False
    count = _count(block, separator)
    if b'"' in block:
        texts = (column for column in cells if column.dtype == pl.String)
        count -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in texts)
    return count != cells.height * (cells.width - 1)


def _has_blank_row(cells: pl.DataFrame) -> bool:
    rows = None
    for column in cells:
        left = column if rows is None else column.gather(rows)
        blank = left.is_null()
        if left.dtype == pl.String and (left < "!").any():
            blank |= left.str.strip_chars() == ""
        if not blank.any():
            return False
        rows = blank.arg_true() if rows is None else rows.filter(blank)
    return True


def _count(block: bytes, character: str) -> int:
    return sum(int(np.count_nonzero(part == ord(character))) for _, part in _parts(block))


def _bitmaps(block: bytes, characters: str) -> list[Bitmap]:
    """For each character, a bit for each byte of the block that is set where they match."""
    bitmaps = np.zeros((len(characters), len(block) // 64 * 8 + 8), np.uint8)
    for start, part in _parts(block):
        for bitmap, character in zip(bitmaps, characters, strict=True):
            bits = np.packbits(part == ord(character), bitorder="little")
            bitmap[start // 8 : start // 8 + len(bits)] = bits
    return list(bitmaps.view("<u8"))


def _parts(block: bytes) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    data = np.frombuffer(block, np.uint8)
    return ((start, data[start : start + _SCAN_BYTES]) for start in range(0, len(data), _SCAN_BYTES))


def _moved_on(bitmap: Bitmap) -> Bitmap:
    """Each bit moved to the next byte's place."""
    moved = bitmap << np.uint64(1)
    moved[1:] |= bitmap[:-1] >> 63
    return moved


def _followed_by_other(bitmap: Bitmap, allowed: Bitmap) -> bool:
    return bool((_moved_on(bitmap) & ~allowed).any())


def _running_parity(bitmap: Bitmap) -> Bitmap:
    """Set from each odd-numbered bit up to the next bit: for quotes, the bytes inside them."""
    parity = bitmap.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << shift
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> 63)
    return parity


def _positions(bitmap: Bitmap) -> NDArray[np.intp]:
    return np.flatnonzero(np.unpackbits(bitmap.astype("<u8").view(np.uint8), bitorder="little").view(bool))
