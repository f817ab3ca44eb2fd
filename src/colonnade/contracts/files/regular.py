"""The fast way through delimited text.

Polars pads a short row and misreads a stray quote, so what it gives is kept only for a block whose line ends,
quotes and row lengths are shown to be regular.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Polars would take these for a compressed stream or a byte order mark.
_MISTAKEN_STARTS = (b"x^", b"x\x01", b"\xef\xbb\xbf")
# Small enough for the processor's cache, which makes a scan several times faster.
_SCAN_BYTES = 2**19


def regular_rows(block: bytes, separator: str, width: int) -> tuple[int, pl.Series] | None:
    """The size of the block's whole rows, and how many lines come before each of them and before the rest.

    None if the block has a bare carriage return, a quote that surrounds no cell, or too many lines.
    """
    line_count = _count(block, "\n")
    # Polars would make a whole row of each blank line.
    is_sparse = line_count * max(width, 2) > len(block)
    if is_sparse or not block.endswith(b"\n") or block.startswith(_MISTAKEN_STARTS):
        return None
    if b'"' not in block and b"\r" not in block:
        return len(block), pl.int_range(line_count + 1, eager=True)
    data, marks = np.frombuffer(block, np.uint8), f'"\r\n{separator}'.encode()
    quotes, returns, breaks = (_positions(block, mark) for mark in '"\r\n')
    # Before the first byte comes the last, which is a line end.
    outside = data[quotes[::2] - 1].tobytes() + data[1:][quotes[1::2]].tobytes()
    ends = np.flatnonzero(quotes.searchsorted(breaks) % 2 == 0)
    if outside.translate(None, marks) or (data[returns + 1] != ord("\n")).any() or not len(ends):
        return None
    return int(breaks[ends[-1]]) + 1, pl.Series(np.append(0, ends + 1), dtype=pl.Int64)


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
    is_regular = len(cells) and not (_has_short_row(cells, block, separator) or _has_blank_row(cells))
    return cells if is_regular else None


def _has_short_row(cells: pl.DataFrame, block: bytes, separator: str) -> bool:
    if not cells.to_series(-1).has_nulls():
        return False
    count = _count(block, separator)
    if b'"' in block:
        texts = (column for column in cells if column.dtype == pl.String)
        count -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in texts)
    return count != cells.height * (cells.width - 1)


def _has_blank_row(cells: pl.DataFrame) -> bool:
    first = cells.to_series()
    suspects = cells.filter(first.is_null() | (first < "!") if first.dtype == pl.String else first.is_null())
    blank = pl.all_horizontal(pl.all().cast(pl.String).str.strip_chars().fill_null("") == "")
    return bool(len(suspects) and suspects.select(blank.any()).item())


def _count(block: bytes, character: str) -> int:
    return sum(int(np.count_nonzero(found)) for _, found in _matches(block, character))


def _positions(block: bytes, character: str) -> NDArray[np.intp]:
    return np.concatenate([np.flatnonzero(found) + start for start, found in _matches(block, character)])


def _matches(block: bytes, character: str) -> Iterator[tuple[int, NDArray[np.bool]]]:
    data = np.frombuffer(block, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        yield start, data[start : start + _SCAN_BYTES] == ord(character)
