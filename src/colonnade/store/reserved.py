"""The families that belong to a feature store, which a `Keyspace` must not change."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from colonnade.errors import UsageError
from colonnade.store.codec import StoredRow, unpack
from colonnade.store.engines import Engine

TABLE_PREFIX = "table:"
"""A feature table's current rows. A keyspace may read them."""

INTERNAL_PREFIX = "colonnade:"
"""A feature store's own records. They are not rows of cells, so a keyspace hides them."""


def is_reserved(family_name: str) -> bool:
    return family_name.startswith((TABLE_PREFIX, INTERNAL_PREFIX))


def refuse_reserved(family_name: str) -> None:
    if is_reserved(family_name):
        raise UsageError(
            f'family "{family_name}" is reserved for a feature store, which keeps its history in step; '
            "change a table through FeatureStore, or choose another name"
        )


def table_unpacker(engine: Engine, family_name: str) -> Callable[[bytes], StoredRow]:
    """What unpacks a table's rows. They keep dates as text, and only the declaration says which."""
    catalog = engine.families()[f"{INTERNAL_PREFIX}tables"]
    about = engine.read(catalog, f"about/{family_name.removeprefix(TABLE_PREFIX)}")
    entry = msgspec.json.decode(about or b"{}")
    row_type = {"kind": "struct", "fields": entry["shape"]["description"]["fields"] if entry else []}
    expiries = [each["expiry"] for each in entry.get("declarations", ())]
    # A row has the expiry that it was written under.
    is_outdated = any(each != expiries[-1] for each in expiries)

    def unpack_typed(packed: bytes) -> StoredRow:
        row = unpack(packed)
        row.values = _typed(row.values, row_type)
        if is_outdated:
            row.expires_s = expiries[-1] and _expiry_s(row.timestamp_s, **expiries[-1])
        return row

    return unpack_typed


def _expiry_s(event_s: float, *, ttl_us: int, timezone: str | None) -> float:
    """In a table of dates, the TTL runs on the clocks of its zone."""
    end = datetime.fromtimestamp(event_s, UTC) + timedelta(microseconds=ttl_us)
    return end.replace(tzinfo=ZoneInfo(timezone) if timezone else UTC).timestamp()


def _typed(value: Any, value_type: dict[str, Any]) -> Any:
    match value, value_type.get("kind"):
        case str(), "date":
            return date.fromisoformat(value)
        case str(), "datetime":
            return datetime.fromisoformat(value)
        case list(), "list":
            return [_typed(item, value_type["item"]) for item in value]
        case dict(), "struct":
            types = {field["name"]: field["type"] for field in value_type.get("fields", ())}
            return {name: _typed(item, types.get(name, {})) for name, item in value.items()}
    return value
