"""All that an aggregate's declaration says, as plain values. With its table's schema, it needs no code."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, Self

import msgspec

from colonnade.contracts import COLUMN_TYPES, Description, FieldSpec, ValueType
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.times import show_span

FunctionName = Literal["count", "distinct", "sum", "mean", "std", "min", "max", "last", "since_last"]
Where = tuple[tuple[str, tuple[Any, ...]], ...]
"""Fields, in order, each with the cells that a row may hold there. `None` matches null."""

_SPELLINGS = {
    "distinct": "count of distinct {}",
    "last": "last {}",
    "since_last": "seconds since the last row",
}
_CELL_TYPES = {column.cell.__name__: column.cell for column in COLUMN_TYPES.values()}


@dataclass(frozen=True)
class Window:
    """One feature: a function of the rows that match `where`, in the last `within_us` or in all time."""

    name: str
    function: FunctionName
    field: str | None
    within_us: int | None
    where: Where

    def __str__(self) -> str:
        spelling = _SPELLINGS.get(self.function, f"{self.function} of {{}}")
        words = [spelling.format(self.field or "rows")]
        if self.within_us:
            words.append(f"within {show_span(timedelta(microseconds=self.within_us))}")
        if self.where:
            tests = (f"{field} is {' or '.join(map(str, cells))}" for field, cells in self.where)
            words.append(f"where {' and '.join(tests)}")
        return " ".join(words)

    def result_type(self, table: Description) -> ValueType:
        if self.function in ("count", "distinct"):
            return ValueType("int")
        if self.field is None:
            return ValueType("float", nullable=True, unit="s")
        given = table[self.field].without_validators().type
        if self.function in ("mean", "std"):
            return ValueType("float", nullable=True, unit=given.unit)
        if self.function == "sum":
            rules = {"decimal_places": given.decimal_places} if given.kind == "decimal" else {}
            return ValueType("int" if given.kind == "bool" else given.kind, rules=rules, unit=given.unit)
        return replace(given, nullable=True)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"where": {field: list(map(_to_json, cells)) for field, cells in self.where}}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        where = tuple(
            (field, tuple(map(_from_json, cells))) for field, cells in sorted(values["where"].items())
        )
        return cls(values["name"], values["function"], values["field"], values["within_us"], where)


@dataclass(frozen=True)
class AggregateDefinition:
    """Windows over the rows of a table, for each group of rows that share the values of `by`."""

    table: str
    by: tuple[str, ...]
    time: str
    windows: tuple[Window, ...]

    @cached_property
    def id(self) -> str:
        """A hash of the definition, by which the store knows it. The aggregate's name is no part of it."""
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The table's fields that it reads."""
        read = [*self.by, self.time]
        for window in self.windows:
            read += [window.field] if window.field else []
            read += [field for field, _cells in window.where]
        return tuple(dict.fromkeys(read))

    def description(self, schema: TableSchema, *, name: str) -> Description:
        """The `by` fields, then the features."""
        keys = (schema.description[field].without_validators() for field in self.by)
        return Description(
            name,
            (
                *(FieldSpec(key.name, replace(key.type, nullable=False)) for key in keys),
                *(FieldSpec(window.name, window.result_type(schema.description)) for window in self.windows),
            ),
        )

    def to_json(self) -> dict[str, Any]:
        windows = [window.to_json() for window in self.windows]
        return {"table": self.table, "by": list(self.by), "time": self.time, "windows": windows}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        windows = tuple(map(Window.from_json, values["windows"]))
        return cls(values["table"], tuple(values["by"]), values["time"], windows)


def _to_json(cell: object) -> list[Any] | None:
    if cell is None:
        return None
    # As text, since JSON has no infinity.
    return [type(cell).__name__, repr(cell) if isinstance(cell, float) else msgspec.to_builtins(cell)]


def _from_json(spelled: list[Any] | None) -> object:
    return spelled and msgspec.convert(spelled[1], _CELL_TYPES[spelled[0]], strict=False)
