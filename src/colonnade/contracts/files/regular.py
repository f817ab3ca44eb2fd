"""The fast way through delimited text.

Polars pads a short row and misreads a stray quote, so what it gives is kept only for a block whose line ends,
quotes and row lengths are shown to be regular.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

#: A bit for each byte of a block.
Bitmap = NDArray[np.uint64]

# Polars would take these for a compressed stream or a byte order mark.
_MISTAKEN_STARTS = (b"x^", b"x\x01", b"\xef\xbb\xbf")
# Small enough for the processor's cache, which makes a scan several times faster.
_SCAN_BYTES = 2**19


def regular_rows(block: bytes, separator: str, width: int) -> tuple[int, pl.Series] | None:
    """The size of the block's whole rows, and how many lines come before each of them and before the rest.

    None if the block has a bare carriage return, a quote that surrounds no cell, or too many lines.
    """
    if not block.endswith(b"\n") or block.startswith(_MISTAKEN_STARTS):
        return None
    breaks = _bitmap(block, "\n")
    line_count = _count(breaks)
    returns = _bitmap(block, "\r") if b"\r" in block else np.zeros_like(breaks)
    # Polars would make a whole row of each blank line.
    if line_count * max(width, 2) > len(block) or (_moved_on(returns) & ~breaks).any():
        return None
    if b'"' in block:
        quotes = _bitmap(block, '"')
        inside, plain = _running_parity(quotes), ~(breaks | returns | quotes | _bitmap(block, separator))
        if ((_moved_on(plain) & quotes & inside) | (_moved_on(quotes & ~inside) & plain)).any():
            return None
        if (breaks & inside).any():
            ends = _positions(breaks & ~inside)
            starts = pl.Series(np.append(0, _positions(breaks).searchsorted(ends) + 1), dtype=pl.Int64)
            return (int(ends[-1]) + 1, starts) if len(ends) else None
    return len(block), pl.int_range(line_count + 1, eager=True)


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
    count = _count(_bitmap(block, separator))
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


def _bitmap(block: bytes, character: str) -> Bitmap:
    data, bitmap = np.frombuffer(block, np.uint8), np.zeros(len(block) // 64 * 8 + 8, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        bits = np.packbits(data[start : start + _SCAN_BYTES] == ord(character), bitorder="little")
        bitmap[start // 8 : start // 8 + len(bits)] = bits
    return bitmap.view("<u8")


def _count(bitmap: Bitmap) -> int:
    return int(np.bitwise_count(bitmap).sum())


def _moved_on(bitmap: Bitmap) -> Bitmap:
    """Each bit moved to the next byte's place."""
    moved = bitmap << np.uint64(1)
    moved[1:] |= bitmap[:-1] >> 63
    return moved


def _running_parity(bitmap: Bitmap) -> Bitmap:
    """Set from each odd-numbered bit up to the next bit: for quotes, the bytes inside them."""
    parity = bitmap.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << shift
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> 63)
    return parity


def _positions(bitmap: Bitmap) -> NDArray[np.intp]:
    return np.flatnonzero(np.unpackbits(bitmap.astype("<u8").view(np.uint8), bitorder="little").view(bool))
