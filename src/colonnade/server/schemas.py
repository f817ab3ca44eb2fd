"""The pieces from which an operation says what it takes and gives."""

from dataclasses import dataclass
from typing import Any

from colonnade.contracts import Contract

#: JSON Schema, in which a model class, a description or a `FieldOf` stands for its own schema.
Schema = Any

TEXT = {"type": "string"}


@dataclass(frozen=True)
class FieldOf:
    contract: type[Contract]
    name: str


def one_or_many(item: Schema) -> Schema:
    return {"anyOf": [item, list_of(item)]}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def holding(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
