"""How far each table has read its source, and how its last sync went. Neither needs the table to exist."""

from typing import Any, NamedTuple

import msgspec

from colonnade.features.errors import PositionMovedError
from colonnade.features.reports import SyncInfo
from colonnade.features.storage.catalog import read_record, records_in, write_record
from colonnade.features.times import to_datetime
from colonnade.store.engines import Engine

MAX_ERROR_CHARACTERS = 2000


class Move(NamedTuple):
    """From the position that a sync read to the one that it has reached. Each is any JSON value."""

    old: Any
    new: Any


def position(engine: Engine, table: str) -> Any:
    return read_record(engine, f"position/{table}")


def move_position(engine: Engine, table: str, move: Move | None) -> None:
    """Store a new position, unless another sync has moved it. It joins a write's open transaction."""
    if move is not None:
        with engine.transaction(table):
            if position(engine, table) != msgspec.json.decode(msgspec.json.encode(move.old)):
                raise PositionMovedError(
                    f'table "{table}": another sync has moved on in its source, so this one wrote nothing'
                )
            write_record(engine, f"position/{table}", move.new)


def last_syncs(engine: Engine) -> dict[str, SyncInfo]:
    """For each table whose sync was ever tried."""
    records = records_in(engine, "sync")
    return {table: msgspec.json.decode(packed, type=SyncInfo) for table, packed in records.items()}


def record_sync(engine: Engine, table: str, *, at_us: int, error: str | None) -> None:
    """Record an attempt, which takes no commit number. The error must hold no secret."""
    with engine.transaction(table):
        before = read_record(engine, f"sync/{table}", SyncInfo)
        at = to_datetime(at_us)
        success = at if error is None else before.last_success if before else None
        info = SyncInfo(last_attempt=at, last_success=success, error=error and error[:MAX_ERROR_CHARACTERS])
        write_record(engine, f"sync/{table}", info)


def forget_syncs(engine: Engine, table: str) -> None:
    write_record(engine, f"position/{table}", None)
    write_record(engine, f"sync/{table}", None)
