"""All that a table's declaration says, as plain values: what the store keeps, and works from without code."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

from colonnade.contracts import Description, ValueType
from colonnade.features.times import from_local

Status = Literal["found", "expired", "deleted", "missing"]
STATUSES: tuple[Status, ...] = get_args(Status)
FOUND, EXPIRED, WAS_DELETED, MISSING = range(len(STATUSES))


def status_code(deleted: Any, at_us: Any, expires_us: Any) -> Any:
    """The position in `STATUSES` of a key's winning change at a time: for one key, or for arrays of them.

    A row is served until its expiry, exclusive, and a delete never expires. With no winner, a key is missing.
    """
    expired = expires_us is not None and at_us >= expires_us
    return WAS_DELETED * deleted + (expired > deleted)


@dataclass(frozen=True)
class Expiry:
    """When a row stops being served."""

    ttl_us: int
    timezone: str | None
    """The zone of a table of dates, whose TTL runs on local clocks so that two days end at a midnight."""

    def of(self, event_us: int) -> int:
        if self.timezone is None:
            return event_us + self.ttl_us
        return from_local(event_us + self.ttl_us, self.timezone)


def status_of(deleted: bool, event_us: int, expiry: Expiry | None, at_us: int) -> Status:
    """The status that one winning change gives its key."""
    code: int = status_code(deleted, at_us, expiry and expiry.of(event_us))
    return STATUSES[code]


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """A table's fields, key and times, with each duration in microseconds."""

    name: str
    description: Description
    key: tuple[str, ...]
    event_time: str | None
    """With none, each change has the time of its write, or the `as_of` of its load."""
    available_at: str | None
    ttl_us: int | None
    delay_us: int | None
    retention_us: int | None
    timezone: str | None
    """The zone of its days, and of times that have none."""
    max_lag_us: int | None = None

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name in self.description.names if name not in (*self.key, self.event_time))

    @cached_property
    def has_int_key(self) -> bool:
        return [self.description[field].kind for field in self.key] == ["int"]

    @cached_property
    def event_zone(self) -> str | None:
        """The zone for `from_local` of a stored event time: a date is stored as its midnight in UTC."""
        return self.timezone if self.is_date(self.event_time) else None

    @cached_property
    def expiry(self) -> Expiry | None:
        return None if self.ttl_us is None else Expiry(self.ttl_us, self.event_zone)

    def is_date(self, field: str | None) -> bool:
        return field is not None and self.description[field].kind == "date"

    def with_floats(self, names: Collection[str]) -> Self:
        """With these fields as plain floats."""
        floats = (
            replace(spec, type=ValueType("float", nullable=spec.nullable)) if spec.name in names else spec
            for spec in self.description.fields
        )
        return replace(self, description=replace(self.description, fields=tuple(floats))) if names else self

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


def newly_validated(old: Description, new: Description) -> list[str]:
    """The stored fields that can be put through the new validators, since none has seen them."""
    if not old.has_validators:
        return [name for name in new.names if name in old] if new.has_validators else []
    return [
        spec.name
        for spec in new.fields
        if spec.name in old and spec.type.has_validators and not spec.needs_whole_row
        if not (old[spec.name].type.has_validators or old.model_validators)
    ]
