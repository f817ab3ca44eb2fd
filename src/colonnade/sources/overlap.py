"""Tells which rows of a cursor's overlap the last sync has loaded already.

Loading one again would bring back a key that was erased or deleted, start its TTL anew, or reject it twice.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import polars as pl

#: The most rows that a position knows one by one. The rest of an overlap is loaded again with any new row.
MAX_KNOWN_ROWS = 250_000

_HASH = np.dtype("<u8")


class KnownRows:
    """The rows of the last sync's overlap. Rows that agree in `key_columns` replace each other."""

    def __init__(self, packed: str, key_columns: Collection[str]) -> None:
        self._hashes = pl.Series(np.frombuffer(b64decode(packed), _HASH))
        self._key_columns = key_columns
        self._changed_keys = self._hashes.clear()

    def left_out_of(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A known row stays only if it follows a new row of its key, which it must replace again."""
        if self._hashes.is_empty():
            return frame
        is_new = ~_hashes(frame).is_in(self._hashes.implode())
        keys = _hashes(frame, only=self._key_columns)
        if not is_new.all():
            rows = pl.DataFrame({"is_new": is_new, "key": keys})
            follows_new = rows.select(pl.col("is_new").cum_max().over("key")).to_series()
            frame = frame.filter(follows_new | keys.is_in(self._changed_keys.implode()))
        self._changed_keys.append(keys.filter(is_new))
        return frame


class _Part(NamedTuple):
    """Some rows of one frame. `newest` is their highest cursor, or `None` if every sync reads them."""

    newest: Any
    checksum: int
    hashes: bytes


class Overlap:
    """The rows that this sync leaves for the next one to read again."""

    def __init__(self) -> None:
        self._parts: list[_Part] = []

    def add(self, rows: pl.DataFrame, *, newest: Any) -> None:
        if rows.is_empty():
            return
        hashes = _hashes(rows)
        room = MAX_KNOWN_ROWS - sum(len(part.hashes) for part in self._parts) // _HASH.itemsize
        packed = hashes.head(room).to_numpy().astype(_HASH).tobytes()
        self._parts.append(_Part(newest, int(hashes.sum()), packed))

    def start_at(self, least: Any) -> None:
        """Forget the parts that the cursor has left behind."""
        self._parts = [part for part in self._parts if part.newest is None or part.newest >= least]

    @property
    def checksum(self) -> str:
        """The same for the same rows, in any order and however many."""
        return f"{sum(part.checksum for part in self._parts) % 2**64:x}"

    @property
    def packed(self) -> str:
        """What `KnownRows` takes."""
        return b64encode(b"".join(part.hashes for part in self._parts)).decode()


def _hashes(rows: pl.DataFrame, *, only: Collection[str] | None = None) -> pl.Series:
    cells = [_cell_hashes(column) for column in rows if only is None or column.name in only]
    return pl.DataFrame(cells).hash_rows() if cells else pl.zeros(rows.height, pl.UInt64, eager=True)


def _cell_hashes(column: pl.Series) -> pl.Series:
    """A column's type may depend on the other rows of its batch, and a cell's hash must not."""
    if column.dtype == pl.Object:
        cells = column.to_list()
        parts = [
            pl.Series([each if type(each) is cls else None for each in cells], dtype=dtype, strict=False)
            for cls, dtype in ((int, pl.Int64), (float, pl.Float64))
        ]
        parts.append(pl.Series([None if each is None else str(each) for each in cells], dtype=pl.String))
        return pl.select(pl.coalesce(*map(_cell_hashes, parts))).to_series().alias(column.name)
    if column.dtype == pl.Decimal:
        column = column.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "$1")
    return column.hash().set(column.is_null(), None)
