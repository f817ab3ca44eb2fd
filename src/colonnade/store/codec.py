"""A row as one msgpack value. Cells that share a timestamp and an expiry store them once."""

from datetime import UTC, date, datetime
from itertools import repeat
from typing import Any

import msgspec

from colonnade.errors import PersistenceError
from colonnade.store.rules import Cell, Cells, has_expired, is_live

_DATE, _ZONED_DATETIME = 1, 2


class StoredRow(msgspec.Struct, array_like=True, gc=False):
    """`own_times` has the timestamp and end of each other cell. One of those with no value is a tombstone."""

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

    def cells(self) -> Cells:
        return {name: self.cell(name) for name in self.values | (self.own_times or {})}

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

    def has_dead(self, now_s: float) -> bool:
        return len(self.live_values(now_s)) < len(
            self.values | self.own_times if self.own_times else self.values
        )


def pack(row: StoredRow) -> bytes:
    if _TIMES.isdisjoint(map(type, row.values.values())):
        return encode(row)
    values = {name: packable(value) for name, value in row.values.items()}
    return encode(msgspec.structs.replace(row, values=values))


def pack_columns(
    columns: dict[str, list[Any]], timestamps_s: float | list[float], expires_s: float | None
) -> list[bytes]:
    """Pack a row for each position in `columns`, whose values are `packable` already.

    In msgpack, a map is an array of names and values with another header. Swapping the header is much
    quicker than building a dict for each row.
    """
    count = len(columns)
    array_header_bytes = len(encode([None] * 2 * count)) - 2 * count
    map_header = bytes([0x80 + count]) if count < 16 else b"\xdf" + count.to_bytes(4)

    def head(timestamp_s: float) -> bytes:
        return encode((timestamp_s, expires_s, {}))[:-1] + map_header

    heads = map(head, timestamps_s) if isinstance(timestamps_s, list) else repeat(head(timestamps_s))
    arrays = zip(*(part for name, values in columns.items() for part in (repeat(name), values)), strict=False)
    return [
        start + array[array_header_bytes:] for start, array in zip(heads, map(encode, arrays), strict=False)
    ]


def unpack(packed: bytes) -> StoredRow:
    try:
        return _decode(packed)
    except (ValueError, TypeError, RecursionError) as error:
        raise PersistenceError(
            f"a stored row is damaged ({error}); restore the store from a backup"
        ) from None


def packable(value: Any) -> Any:
    """msgpack has a type for an instant, but none for a date or for an offset from UTC."""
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
