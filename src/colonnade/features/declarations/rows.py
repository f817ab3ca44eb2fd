"""A change as bytes: what serving reads of a key, and what a small write adds to the log."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import repeat
from types import GenericAlias
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec.structs import asdict, astuple

from colonnade.contracts import COLUMN_TYPES, ValueType
from colonnade.errors import UsageError
from colonnade.features.declarations.schema import TableSchema

_READ_TYPES: dict[str, Any] = {kind: column.cell for kind, column in COLUMN_TYPES.items()}
# Narrower, as a column of history is.
_STORABLE_TYPES = _READ_TYPES | {
    "int": Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    "datetime": Annotated[datetime, msgspec.Meta(tz=True)],
    "naive": Annotated[datetime, msgspec.Meta(tz=False)],
}


class TableRow(msgspec.Struct, array_like=True, gc=False):
    """A row, or the mark of a delete.

    The first four items are a row of the wide-column store, so that a keyspace can read a table.
    """

    timestamp_s: float
    expires_s: float | None
    cells: Any
    cell_times: None
    event_us: int
    deleted: bool
    version: int


class _Unopened(TableRow, array_like=True, gc=False):
    """A row whose cells are left packed."""

    cells: msgspec.Raw


_encode = msgspec.msgpack.Encoder().encode
_decode_unopened = msgspec.msgpack.Decoder(_Unopened).decode


def rank(event_us: Any, deleted: Any) -> Any:
    """The greatest event time wins, and on a tie a delete. Between equal ranks, the later arrival wins."""
    return 2 * event_us + deleted


def rank_of(packed: bytes) -> int:
    row = _decode_unopened(packed)
    return rank(row.event_us, row.deleted)  # type: ignore[no-any-return]


def count_deletes(ranks: Iterable[int]) -> int:
    return sum([rank & 1 for rank in ranks])


class RowCodec:
    """Packs and unpacks the rows of a table. A field that a row lacks reads as `None`."""

    def __init__(self, schema: TableSchema) -> None:
        self.schema = schema
        self._names = schema.description.names
        self._expiry = schema.expiry
        self._cells_type = _cells_struct(schema, _READ_TYPES)
        row_type: Any = msgspec.defstruct("TableRow", [("cells", self._cells_type)], bases=(TableRow,))
        self.unpack: Callable[[bytes], TableRow] = msgspec.msgpack.Decoder(row_type).decode
        self.named: Callable[[Any], dict[str, Any]] = (
            asdict if all(map(str.isidentifier, self._names)) else self._named
        )
        """The cells of an unpacked row, by field."""

    def storable(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Cells as they will be read. One of another type would make the table's whole history unreadable."""
        try:
            read = self.named(msgspec.msgpack.decode(_encode(cells), type=self._storable_type))
        except (TypeError, ValueError, OverflowError) as error:
            raise self._unstorable(str(error).replace("$.", "")) from None
        for field in (*self.schema.key, self.schema.event_time):
            if field is not None and read[field] is None:
                raise self._unstorable(f"{field} is None")
        return read

    def columns(self, rows: Sequence[TableRow]) -> dict[str, list[Any]]:
        cells = [astuple(row.cells) for row in rows]
        return {name: [row[place] for row in cells] for place, name in enumerate(self._names)}

    def pack(self, event_us: int, cells: Mapping[str, Any] | None, *, version: int) -> bytes:
        """A row, or with no cells the mark of a delete."""
        time_s = event_us / 1e6
        expires_s = None if self._expiry is None else self._expiry.of(event_us) / 1e6
        return _encode(TableRow(time_s, expires_s, cells or {}, None, event_us, cells is None, version))

    def pack_columns(
        self, events_us: Sequence[int], columns: Sequence[Sequence[Any]], *, version: int
    ) -> list[bytes]:
        """Many rows, from one list of cells per field. No Python code runs per cell."""
        times_s = [event_us / 1e6 for event_us in events_us]
        expiries_s: Iterable[float | None] = repeat(None)
        if expiry := self._expiry:
            expiries_s = (
                [expiry.of(event_us) / 1e6 for event_us in events_us]
                if expiry.timezone
                else map((expiry.ttl_us / 1e6).__add__, times_s)
            )
        cells = map(self._cells_type, *columns)
        rest = repeat(None), events_us, repeat(False), repeat(version)
        return list(map(_encode, zip(times_s, expiries_s, cells, *rest, strict=False)))

    @cached_property
    def _storable_type(self) -> type[msgspec.Struct]:
        return _cells_struct(self.schema, _STORABLE_TYPES)

    def _named(self, cells: msgspec.Struct) -> dict[str, Any]:
        return dict(zip(self._names, astuple(cells), strict=True))

    def _unstorable(self, problem: str) -> UsageError:
        return UsageError(
            f'table "{self.schema.name}": a record does not have the types of '
            f"{self.schema.description.name} ({problem}); make its validators return the declared types"
        )


def _cells_struct(schema: TableSchema, types: Mapping[str, Any]) -> type[msgspec.Struct]:
    # A struct's fields must be identifiers, and a contract's need not.
    specs = {
        spec.name if spec.name.isidentifier() else f"_{place}": spec
        for place, spec in enumerate(schema.description.fields)
    }
    fields = [(slot, cell_type(spec.type, types), None) for slot, spec in specs.items()]
    return msgspec.defstruct(
        "Cells", fields, rename={slot: spec.name for slot, spec in specs.items()}, gc=False
    )


def cell_type(value_type: ValueType, types: Mapping[str, Any] = _READ_TYPES) -> Any:
    """The type as which msgspec reads a cell."""
    if value_type.item:
        return GenericAlias(list, cell_type(value_type.item, types)) | None
    if value_type.kind == "dict":
        key, value = value_type.fields
        return GenericAlias(dict, (types[key.kind], cell_type(value.type, types))) | None
    if value_type.kind == "struct":
        fields = {spec.name: cell_type(spec.type, types) for spec in value_type.fields}
        return TypedDict("Nested", fields) | None  # type: ignore[operator]
    return types[value_type.kind] | None
