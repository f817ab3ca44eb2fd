"""All that a table's declaration says, as plain values: what the store keeps, and works from without code."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from colonnade.contracts import Description


@dataclass(frozen=True, kw_only=True)
class Shape:
    name: str
    description: Description
    key: tuple[str, ...]
    event_time: str
    available_at: str | None
    ttl_us: int | None
    delay_us: int
    retention_us: int | None

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name in self.description.names if name not in (*self.key, self.event_time))

    @cached_property
    def has_int_key(self) -> bool:
        return [self.description[field].kind for field in self.key] == ["int"]

    @property
    def timezone(self) -> str | None:
        """The zone in which the contract reads a time that has none."""
        return self.description[self.event_time].type.timezone

    def is_date(self, field: str) -> bool:
        return self.description[field].kind == "date"

    def history_key(self, key_text: str) -> int | str:
        """History sorts and joins a lone int key as a number, and any other as its text."""
        return int(key_text) if self.has_int_key else key_text

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"description": self.description.to_json(), "key": list(self.key)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        description = Description.from_json(values["description"])
        rebuilt: dict[str, Any] = {"description": description, "key": tuple(values["key"])}
        return cls(**values | rebuilt)
