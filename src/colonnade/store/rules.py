"""Which write wins, what a delete leaves, and when a cell is dead. Every engine runs these same rules."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias


class Cell(NamedTuple):
    """A value, or the tombstone of one. `ends_s` is the clock's time at its expiry, or at its delete."""

    value: Any
    timestamp_s: float
    ends_s: float | None
    deleted: bool = False


Cells: TypeAlias = dict[str, Cell]


class Write(NamedTuple):
    """A write's timestamp, TTL and clock time. With no timestamp of its own, it always lands."""

    timestamp_s: float | None
    ttl_s: float | None
    now_s: float

    @property
    def time_s(self) -> float:
        return self.now_s if self.timestamp_s is None else self.timestamp_s

    @property
    def expires_s(self) -> float | None:
        return None if self.ttl_s is None else self.now_s + self.ttl_s


def has_expired(expires_s: float | None, now_s: float) -> bool:
    """A cell is live until its expiry, exclusive."""
    return expires_s is not None and now_s >= expires_s


def is_live(cell: Cell, now_s: float) -> bool:
    return not cell.deleted and not has_expired(cell.ends_s, now_s)


def earliest_to_beat(cell: Cell) -> float:
    """The newest timestamp wins. A tie goes to a delete, and otherwise to the later call."""
    return math.nextafter(cell.timestamp_s, math.inf) if cell.deleted else cell.timestamp_s


def put(cells: Cells, values: Mapping[str, Any], write: Write) -> int:
    """Write each value that beats its cell, live or dead, and count them."""
    landed, time_s, expires_s = 0, write.time_s, write.expires_s
    for name, value in values.items():
        timestamp_s = max(time_s, earliest_to_beat(cells[name])) if name in cells else time_s
        if timestamp_s == time_s or write.timestamp_s is None:
            cells[name] = Cell(value, min(timestamp_s, sys.float_info.max), expires_s)
            landed += 1
    return landed


def delete(cells: Cells, names: Iterable[str], timestamp_s: float | None, now_s: float) -> None:
    """Cross out live cells, however new. The timestamp only decides which later writes can undo that."""
    for name in names:
        deleted_at_s = cells[name].timestamp_s if timestamp_s is None else timestamp_s
        cells[name] = Cell(None, deleted_at_s, now_s, deleted=True)


def can_forget(cell: Cell, grace_s: float, now_s: float) -> bool:
    """Compaction removes what has been dead for at least the grace."""
    if cell.ends_s is None or is_live(cell, now_s):
        return False
    # A clock that has stepped back must not keep a tombstone from a grace of zero.
    return max(now_s - cell.ends_s, 0) >= grace_s
