"""What a store keeps of a table's declarations: the current one whole, and what each served."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from colonnade.errors import PersistenceError
from colonnade.features.declarations.schema import Expiry, TableSchema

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
    """A table's entry in the catalog."""

    id: str
    version: int
    schema: TableSchema
    declarations: tuple[Declaration, ...]
    """Oldest first. Receipts name them by place, so they are only ever added to."""

    @classmethod
    def first(cls, id: str, schema: TableSchema) -> Self:
        return cls(id, 1, schema, (Declaration(schema.description.names, schema.expiry),))

    def changed_to(self, schema: TableSchema) -> Self:
        last, names = self.declarations[-1], schema.description.names
        serves_alike = set(last.fields) == set(names) and last.expiry == schema.expiry
        added = () if serves_alike else (Declaration(names, schema.expiry),)
        return replace(self, version=self.version + 1, schema=schema, declarations=self.declarations + added)

    def stamped(self, commit: int, time_us: int) -> Self:
        declarations = tuple(
            Declaration(each.fields, each.expiry, commit, time_us) if each.commit is None else each
            for each in self.declarations
        )
        return replace(self, declarations=declarations)

    def pack(self) -> bytes:
        kept = {"id": self.id, "version": self.version, "declarations": self.declarations}
        return msgspec.json.encode({"format": FORMAT, **kept, "shape": self.schema.to_json()})

    @classmethod
    def unpack(cls, name: str, packed: bytes | None) -> Self:
        about = msgspec.json.decode(packed or b"{}")
        if about.get("format") == 1:
            return cls._from_format_1(about)
        if about.get("format") != FORMAT:
            raise PersistenceError(
                f'table "{name}" is in format {about.get("format")}, and this version reads up to format '
                f"{FORMAT}; upgrade Colonnade"
            )
        declarations = msgspec.convert(about["declarations"], tuple[Declaration, ...])
        return cls(about["id"], about["version"], TableSchema.from_json(about["shape"]), declarations)

    @classmethod
    def _from_format_1(cls, about: Mapping[str, Any]) -> Self:
        """Its days were those of UTC, and its delay was 0 where none was given."""
        schema = TableSchema.from_json(about["shape"] | {"timezone": None})
        timezone = schema.description[schema.event_time].type.timezone
        schema = replace(schema, delay_us=schema.delay_us or None, timezone=timezone)
        declaration = Declaration(schema.description.names, schema.expiry, commit=0)
        return cls(about["id"], about["version"], schema, (declaration,))
