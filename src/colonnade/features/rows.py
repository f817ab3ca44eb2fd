"""A key's newest change as bytes: what serving reads, and what a small write adds to the log."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from types import GenericAlias
from typing import Any, Literal, TypedDict

import msgspec

from colonnade.contracts import ValueType
from colonnade.features.shape import Shape

Status = Literal["found", "missing", "expired", "deleted"]

_CELL_TYPES = {
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "uuid": str,
    "bytes": bytes,
    "date": date,
    "datetime": datetime,
    "time": time,
    "timedelta": timedelta,
    "decimal": Decimal,
}


class Row(msgspec.Struct, array_like=True, gc=False):
    """The first four items are a row of the wide-column store, so that a keyspace can read a table."""

    timestamp_s: float
    expires_s: float | None
    cells: Any
    cell_times: None
    event_us: int
    deleted: bool
    version: int

    def status(self, ttl_us: int | None, now_us: int) -> Status:
        if self.deleted:
            return "deleted"
        return "expired" if ttl_us and has_expired(self.event_us, ttl_us, now_us) else "found"


class _Unopened(Row, array_like=True, gc=False):
    cells: msgspec.Raw


_encode = msgspec.msgpack.Encoder().encode
_decode_unopened = msgspec.msgpack.Decoder(_Unopened).decode


def rank(event_us: Any, deleted: Any) -> Any:
    """The greatest event time wins, and on a tie a delete. Between equal ranks, the later arrival wins."""
    return 2 * event_us + deleted


def rank_of(packed: bytes) -> int:
    row = _decode_unopened(packed)
    return rank(row.event_us, row.deleted)  # type: ignore[no-any-return]


def is_delete(rank: Any) -> Any:
    return rank % 2 == 1


def has_expired(event_us: Any, ttl_us: int, now_us: Any) -> Any:
    return now_us >= event_us + ttl_us


class RowCodec:
    """Packs and unpacks the rows of one version of a table. A field that a row lacks reads as `None`."""

    def __init__(self, shape: Shape, version: int) -> None:
        specs = shape.description.fields
        # Fields are numbered, since a contract's names need not suit a struct.
        self._cells_type = msgspec.defstruct(
            "Cells",
            [(f"f{place}", _cell_type(spec.type), None) for place, spec in enumerate(specs)],
            rename={f"f{place}": spec.name for place, spec in enumerate(specs)},
            gc=False,
        )
        row_type: Any = msgspec.defstruct("Row", [("cells", self._cells_type)], bases=(Row,))
        self.unpack: Callable[[bytes], Row] = msgspec.msgpack.Decoder(row_type).decode
        self._names = shape.description.names
        self._ttl_s = None if shape.ttl_us is None else shape.ttl_us / 1e6
        self._version = version

    def cells(self, row: Row) -> dict[str, Any]:
        return dict(zip(self._names, msgspec.structs.astuple(row.cells), strict=True))

    def columns(self, rows: Sequence[Row]) -> dict[str, list[Any]]:
        cells = [msgspec.structs.astuple(row.cells) for row in rows]
        return {name: [row[place] for row in cells] for place, name in enumerate(self._names)}

    def pack(self, event_us: int, cells: Mapping[str, Any] | None) -> bytes:
        """A row, or with no cells the mark of a delete."""
        time_s = event_us / 1e6
        expires_s = None if self._ttl_s is None else time_s + self._ttl_s
        return _encode(Row(time_s, expires_s, cells or {}, None, event_us, cells is None, self._version))

    def pack_columns(self, events_us: Sequence[int], columns: Sequence[Sequence[Any]]) -> list[bytes]:
        """Many rows, from one list of cells per field. No Python code runs per cell."""
        times_s = [event_us / 1e6 for event_us in events_us]
        expiries_s = repeat(None) if self._ttl_s is None else map(self._ttl_s.__add__, times_s)
        cells = map(self._cells_type, *columns)
        rest = repeat(None), events_us, repeat(False), repeat(self._version)
        return list(map(_encode, zip(times_s, expiries_s, cells, *rest, strict=False)))


def _cell_type(value_type: ValueType) -> Any:
    if value_type.item:
        return GenericAlias(list, _cell_type(value_type.item)) | None
    if value_type.kind == "struct":
        fields = {spec.name: _cell_type(spec.type) for spec in value_type.fields}
        return TypedDict("Nested", fields) | None  # type: ignore[operator]
    return _CELL_TYPES[value_type.kind] | None
