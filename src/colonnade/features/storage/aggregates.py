"""An aggregate as a store holds it: a definition in its table's catalog entry, and two families of rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self
from zlib import crc32

from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.definition import AggregateDefinition
from colonnade.features.declarations.schema import TableSchema
from colonnade.store.reserved import INTERNAL_PREFIX


@dataclass(frozen=True)
class AggregateEntry:
    """What the catalog holds of one aggregate. `kinds` has the type of each field that it reads."""

    definition: AggregateDefinition
    kinds: Mapping[str, str]
    name: str = field(default="", compare=False)
    """The one that it was built under, for people. Two versions of an aggregate share it."""

    @classmethod
    def of(cls, aggregate: Aggregate, floats: Collection[str] = ()) -> Self:
        """`floats` are the fields that its table declares as ints, and that the store holds as floats."""
        definition, fields = aggregate.definition, aggregate.table.schema.with_floats(floats).description
        return cls(definition, {name: fields[name].kind for name in definition.fields}, aggregate.name)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.definition.id})"

    @cached_property
    def family_names(self) -> tuple[str, str]:
        """Of its groups' heads, and of their trees' nodes."""
        kinds = " ".join(self.kinds[name] for name in self.definition.fields)
        name = f"{self.definition.table}/{self.definition.id}{crc32(kinds.encode()):08x}"
        return f"{INTERNAL_PREFIX}groups/{name}", f"{INTERNAL_PREFIX}nodes/{name}"

    def fits(self, schema: TableSchema) -> bool:
        """It may read a field that the table has yet to get, and that field may come with another type."""
        if schema.ttl_us is not None and self.definition.time != schema.event_time:
            return False
        fields = schema.description
        return all(fields[name].kind == kind for name, kind in self.kinds.items() if name in fields)

    def to_json(self) -> dict[str, Any]:
        return {"definition": self.definition.to_json(), "kinds": self.kinds, "name": self.name}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        definition = AggregateDefinition.from_json(values["definition"])
        return cls(definition, values["kinds"], values.get("name", ""))


@dataclass(frozen=True, eq=False)
class StoredAggregate:
    """A handle on an aggregate that has been built, with the numbers of its families."""

    entry: AggregateEntry
    heads: int
    nodes: int

    @property
    def definition(self) -> AggregateDefinition:
        return self.entry.definition
