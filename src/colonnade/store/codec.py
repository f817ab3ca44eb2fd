"""A row as one msgpack value. Cells that share a timestamp and an expiry store them once."""

from collections.abc import Callable, Collection, Iterable
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec

from colonnade.errors import PersistenceError
from colonnade.store.rules import Cell, Cells, has_expired, is_live

_DATE, _ZONED_DATETIME = 1, 2


class StoredRow(msgspec.Struct, array_like=True, gc=False):
    """A row as it is stored: its values, and the timestamp and expiry that most of its cells share.

    `own_times` has the timestamp and end of each other cell. One of those with no value is a tombstone.
    """

    timestamp_s: float
    expires_s: float | None
    values: dict[str, Any]
    own_times: dict[str, tuple[float, float | None]] | None = None

    @classmethod
    def of(cls, cells: Cells) -> "StoredRow":
        values = {name: cell.value for name, cell in cells.items() if not cell.deleted}
        shared = cells[next(iter(values or cells))]
        own_times = {
            name: (timestamp_s, ends_s)
            for name, (_, timestamp_s, ends_s, deleted) in cells.items()
            if deleted or timestamp_s != shared.timestamp_s or ends_s != shared.ends_s
        }
        return cls(shared.timestamp_s, shared.ends_s, values, own_times or None)

    def cell(self, name: str) -> Cell:
        if self.own_times and name in self.own_times:
            return Cell(self.values.get(name), *self.own_times[name], deleted=name not in self.values)
        return Cell(self.values[name], self.timestamp_s, self.expires_s)

    def timestamp_of(self, name: str) -> float:
        return self.timestamp_s if self.own_times is None else self.cell(name).timestamp_s

    def cells(self) -> Cells:
        return {name: self.cell(name) for name in self._names()}

    def live_values(self, now_s: float) -> dict[str, Any]:
        if self.own_times is None:
            return {} if has_expired(self.expires_s, now_s) else self.values
        if self.expires_s is None and all(
            self.own_times.get(name, (0, None))[1] is None for name in self.values
        ):
            return self.values
        return {name: value for name, value in self.values.items() if is_live(self.cell(name), now_s)}

    def is_covered_by(self, new: "StoredRow") -> bool:
        """Whether a new row plainly beats every cell of this one, as most do in a reload."""
        return (
            self.own_times is None
            and self.timestamp_s <= new.timestamp_s
            and self.values.keys() <= new.values.keys()
        )

    def names_where(self, test: Callable[[Cell], bool]) -> Collection[str]:
        """The cells that pass a test of their times. Those that share their times are tested once."""
        if self.own_times is None:
            return self.values.keys() if test(Cell(None, self.timestamp_s, self.expires_s)) else ()
        return {name for name, cell in self.cells().items() if test(cell)}

    def without(self, names: Collection[str]) -> "StoredRow | None":
        kept = {name: self.cell(name) for name in self._names() if name not in names}
        return StoredRow.of(kept) if kept else None

    def _names(self) -> Iterable[str]:
        return self.values | self.own_times if self.own_times else self.values


def pack(row: StoredRow) -> bytes:
    if _TIMES.isdisjoint(map(type, row.values.values())):
        return encode(row)
    values = {name: packable(value) for name, value in row.values.items()}
    return encode(msgspec.structs.replace(row, values=values))


def pack_columns(
    columns: dict[str, Iterable[Any]], timestamps_s: Iterable[float], expires_s: float | None
) -> list[bytes]:
    """Pack a row for each position in `columns`, whose values are `packable` already."""
    values = map(_mapping_of(tuple(columns)), *columns.values())
    return list(map(encode, zip(timestamps_s, repeat(expires_s), values, strict=False)))


@lru_cache(maxsize=64)
def _mapping_of(names: tuple[str, ...]) -> Callable[..., object]:
    """What makes a msgpack map of these names from their values. A struct is much quicker than a dict."""
    fields = {f"f{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Values", list(fields), rename=fields, gc=False)
    except ValueError:
        # A struct's names cannot hold a quote, a backslash or a control character.
        return lambda *values: dict(zip(names, values, strict=True))


def unpack(packed: bytes) -> StoredRow:
    try:
        return _decode(packed)
    except (ValueError, TypeError, RecursionError) as error:
        raise PersistenceError(
            f"a stored row is damaged ({error}); restore the store from a backup"
        ) from None


def packable(value: Any) -> Any:
    """The value as msgpack can hold it: it has a type for an instant, but none for a date or an offset."""
    if type(value) is date:
        return msgspec.msgpack.Ext(_DATE, value.isoformat().encode())
    if type(value) is datetime and value.tzinfo is not UTC:
        return msgspec.msgpack.Ext(_ZONED_DATETIME, value.isoformat().encode())
    return value


def _unpacked_time(code: int, text: memoryview) -> date:
    if code not in (_DATE, _ZONED_DATETIME):
        raise ValueError(f"unknown type {code}")
    return (date if code == _DATE else datetime).fromisoformat(str(text, "ascii"))


_TIMES = frozenset({date, datetime})
_decode = msgspec.msgpack.Decoder(StoredRow, ext_hook=_unpacked_time).decode
encode = msgspec.msgpack.Encoder().encode
