"""How far each table has read its source, and how its last sync went. Neither needs the table to exist."""

from typing import Any, NamedTuple

import msgspec

from colonnade.features.errors import PositionMovedError
from colonnade.features.reports import SyncInfo
from colonnade.features.storage.catalog import CATALOG_FAMILY
from colonnade.features.times import to_datetime
from colonnade.store.engines import Engine

MAX_ERROR_CHARACTERS = 2000


class Move(NamedTuple):
    """From the position that a sync read to the one that it has reached. Each is any JSON value."""

    old: Any
    new: Any


def position(engine: Engine, table: str) -> Any:
    return msgspec.json.decode(_read(engine, f"position/{table}"))


def move_position(engine: Engine, table: str, move: Move | None) -> None:
    """Inside a write's transaction, the position moves with its rows or not at all."""
    if move is not None:
        with engine.transaction(table):
            if position(engine, table) != msgspec.json.decode(msgspec.json.encode(move.old)):
                raise PositionMovedError(
                    f'table "{table}": another sync has moved on in its source, so this one wrote nothing'
                )
            _write(engine, f"position/{table}", move.new)


def last_syncs(engine: Engine) -> dict[str, SyncInfo]:
    """For each table whose sync was ever tried."""
    family = engine.families().get(CATALOG_FAMILY)
    pages = () if family is None else engine.scan(family, "sync/", "sync0")
    return {
        key.removeprefix("sync/"): msgspec.json.decode(value, type=SyncInfo)
        for page in pages
        for key, value in page
    }


def record_sync(engine: Engine, table: str, *, at_us: int, error: str | None) -> None:
    """Record an attempt, which takes no commit number. The error must hold no secret."""
    with engine.transaction(table):
        before = msgspec.json.decode(_read(engine, f"sync/{table}"), type=SyncInfo | None)
        at = to_datetime(at_us)
        success = at if error is None else before.last_success if before else None
        info = SyncInfo(last_attempt=at, last_success=success, error=error and error[:MAX_ERROR_CHARACTERS])
        _write(engine, f"sync/{table}", info)


def forget_syncs(engine: Engine, table: str) -> None:
    engine.write(engine.families()[CATALOG_FAMILY], [(f"position/{table}", None), (f"sync/{table}", None)])


def _read(engine: Engine, key: str) -> bytes:
    family = engine.families().get(CATALOG_FAMILY)
    return (family is not None and engine.read(family, key)) or b"null"


def _write(engine: Engine, key: str, value: object) -> None:
    if CATALOG_FAMILY not in engine.families():
        engine.create_family(CATALOG_FAMILY)
    engine.write(engine.families()[CATALOG_FAMILY], [(key, msgspec.json.encode(value))])
