"""A table's entry in the catalog: its declaration, those that it had before, and its reverts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec

from colonnade.contracts import Contract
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


class Revert(msgspec.Struct, frozen=True):
    """The changes of commit `reverted` stay in history, and count only until `commit`."""

    reverted: int
    commit: int
    time_us: int


@dataclass(frozen=True)
class Shortfall:
    """What an older writer's declaration lacks of its table's, and the store must make up for."""

    fields: tuple[str, ...]
    """Those that it does not know."""
    rules: type[Contract] | None
    """The table's, where they are tighter than its own."""


@dataclass(frozen=True)
class CatalogEntry:
    """What the catalog holds of one table. `version` counts the changes that its users must know of."""

    id: str
    version: int
    schema: TableSchema
    declarations: tuple[Declaration, ...]
    """Oldest first. Receipts name them by place, so they are only ever added to."""
    place: str
    """The name in the keys of its other records, here and in an online copy. A rename leaves it alone."""
    aggregates: tuple[AggregateEntry, ...] = ()
    earlier: tuple[TableSchema, ...] = ()
    """Each other schema that the table has had, oldest first."""
    reverts: tuple[Revert, ...] = ()
    former_names: tuple[str, ...] = ()
    renamed_to: str | None = None
    """If set, this entry exists only to refuse code that still uses the old name."""

    @classmethod
    def first(cls, id: str, schema: TableSchema, *, place: str) -> Self:
        return cls(id, 1, schema, (Declaration(schema.description.names, schema.expiry),), place)

    @cached_property
    def whole_schema(self) -> TableSchema:
        """With each removed field too, as an optional one: what was served from it must still replay."""
        description = self.schema.description
        removed = {
            spec.name: replace(spec.nullable_required(), required=False)
            for schema in self.earlier
            for spec in schema.description.fields
            if spec.name not in description
        }
        fields = (*description.fields, *removed.values())
        return replace(self.schema, description=replace(description, fields=fields))

    def declares(self, schema: TableSchema) -> bool:
        return self.schema.to_json() == schema.to_json()

    def declared_before(self, schema: TableSchema) -> bool:
        return schema.to_json() in (each.to_json() for each in self.earlier)

    def outgrown_by(self, schema: TableSchema) -> tuple[AggregateEntry, ...]:
        """The aggregates that cannot be kept under this schema."""
        removed = set(self.schema.description.names) - set(schema.description.names)
        return tuple(each for each in self.aggregates if not each.fits(schema) or removed & each.kinds.keys())

    def changed(self, **changes: Any) -> Self:
        """The new version makes whoever has the table open read this entry again."""
        return replace(self, version=self.version + 1, **changes)

    def changed_to(self, schema: TableSchema) -> Self:
        last, names, outgrown = self.declarations[-1], schema.description.names, self.outgrown_by(schema)
        serves_alike = set(last.fields) == set(names) and last.expiry == schema.expiry
        return self.changed(
            schema=schema,
            declarations=self.declarations + (() if serves_alike else (Declaration(names, schema.expiry),)),
            aggregates=tuple(each for each in self.aggregates if each not in outgrown),
            earlier=tuple(
                each for each in (*self.earlier, self.schema) if each.to_json() != schema.to_json()
            ),
        )

    def renamed(self, name: str) -> Self:
        return self.changed(
            schema=replace(self.schema, name=name),
            aggregates=tuple(
                replace(each, definition=replace(each.definition, table=name)) for each in self.aggregates
            ),
            earlier=tuple(replace(each, name=name) for each in self.earlier),
            former_names=tuple(each for each in (self.schema.name, *self.former_names) if each != name),
        )

    def stamped(self, commit: int, time_us: int) -> Self:
        declarations = tuple(
            Declaration(each.fields, each.expiry, commit, time_us) if each.commit is None else each
            for each in self.declarations
        )
        return replace(self, declarations=declarations)

    def pack(self) -> bytes:
        kept = {"id": self.id, "version": self.version, "declarations": self.declarations}
        optional = {
            "place": self.place != self.schema.name and self.place,
            "aggregates": [each.to_json() for each in self.aggregates],
            "earlier": [each.to_json() for each in self.earlier],
            "reverts": self.reverts,
            "former_names": self.former_names,
            "renamed_to": self.renamed_to,
        }
        kept |= {name: value for name, value in optional.items() if value}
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
        return cls(
            id=entry["id"],
            version=entry["version"],
            schema=TableSchema.from_json(entry["shape"]),
            declarations=msgspec.convert(entry["declarations"], tuple[Declaration, ...]),
            place=entry.get("place", name),
            aggregates=tuple(map(AggregateEntry.from_json, entry.get("aggregates", ()))),
            earlier=tuple(map(TableSchema.from_json, entry.get("earlier", ()))),
            reverts=msgspec.convert(entry.get("reverts", ()), tuple[Revert, ...]),
            former_names=tuple(entry.get("former_names", ())),
            renamed_to=entry.get("renamed_to"),
        )

    @classmethod
    def _from_format_1(cls, entry: Mapping[str, Any]) -> Self:
        """Its days were those of UTC, and its delay was 0 where none was given."""
        schema = TableSchema.from_json(entry["shape"] | {"timezone": None})
        timezone = schema.description[entry["shape"]["event_time"]].type.timezone
        schema = replace(schema, delay_us=schema.delay_us or None, timezone=timezone)
        declaration = Declaration(schema.description.names, schema.expiry, commit=0)
        return cls(entry["id"], entry["version"], schema, (declaration,), schema.name)
