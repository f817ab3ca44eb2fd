"""A table's entry in the catalog: its current declaration whole, and what each earlier one served."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from colonnade.errors import PersistenceError
from colonnade.features.declarations.schema import Expiry, TableSchema
from colonnade.features.storage.aggregates import AggregateEntry

FORMAT = 2


class Declaration(msgspec.Struct, frozen=True):
    """The part of a declaration that decides what is served, and the commit that stored it."""

    fields: tuple[str, ...]
    expiry: Expiry | None
    commit: int | None = None
    """`None` until its transaction is stamped. Format 1 did not record it, and so has 0."""
    time_us: int = 0


@dataclass(frozen=True)
class CatalogEntry:
    """What the catalog holds of one table. `version` counts the changes that its writers must know of."""

    id: str
    version: int
    schema: TableSchema
    declarations: tuple[Declaration, ...]
    """Oldest first. Receipts name them by place, so they are only ever added to."""
    aggregates: tuple[AggregateEntry, ...] = ()

    @classmethod
    def first(cls, id: str, schema: TableSchema) -> Self:
        return cls(id, 1, schema, (Declaration(schema.description.names, schema.expiry),))

    def changed_to(self, schema: TableSchema) -> Self:
        last, names = self.declarations[-1], schema.description.names
        serves_alike = set(last.fields) == set(names) and last.expiry == schema.expiry
        added = () if serves_alike else (Declaration(names, schema.expiry),)
        return replace(self, version=self.version + 1, schema=schema, declarations=self.declarations + added)

    def with_aggregates(self, aggregates: tuple[AggregateEntry, ...]) -> Self:
        """The new version makes every writer that has the table open read this entry again."""
        return replace(self, version=self.version + 1, aggregates=aggregates)

    def stamped(self, commit: int, time_us: int) -> Self:
        declarations = tuple(
            Declaration(each.fields, each.expiry, commit, time_us) if each.commit is None else each
            for each in self.declarations
        )
        return replace(self, declarations=declarations)

    def pack(self) -> bytes:
        kept = {"id": self.id, "version": self.version, "declarations": self.declarations}
        if self.aggregates:
            kept["aggregates"] = [each.to_json() for each in self.aggregates]
        return msgspec.json.encode({"format": FORMAT, **kept, "shape": self.schema.to_json()})

    @classmethod
    def unpack(cls, name: str, packed: bytes | None) -> Self:
        entry = msgspec.json.decode(packed or b"{}")
        if entry.get("format") == 1:
            return cls._from_format_1(entry)
        if entry.get("format") != FORMAT:
            raise PersistenceError(
                f'table "{name}" is in format {entry.get("format")}, and this version reads up to format '
                f"{FORMAT}; upgrade Colonnade"
            )
        declarations = msgspec.convert(entry["declarations"], tuple[Declaration, ...])
        aggregates = tuple(map(AggregateEntry.from_json, entry.get("aggregates", ())))
        schema = TableSchema.from_json(entry["shape"])
        return cls(entry["id"], entry["version"], schema, declarations, aggregates)

    @classmethod
    def _from_format_1(cls, entry: Mapping[str, Any]) -> Self:
        """Its days were those of UTC, and its delay was 0 where none was given."""
        schema = TableSchema.from_json(entry["shape"] | {"timezone": None})
        timezone = schema.description[entry["shape"]["event_time"]].type.timezone
        schema = replace(schema, delay_us=schema.delay_us or None, timezone=timezone)
        declaration = Declaration(schema.description.names, schema.expiry, commit=0)
        return cls(entry["id"], entry["version"], schema, (declaration,))
