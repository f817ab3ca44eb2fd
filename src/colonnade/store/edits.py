"""Running a rule on stored rows, as one atomic change to each."""

from collections.abc import Callable, Iterable, Sequence

from colonnade.store import rules
from colonnade.store.codec import StoredRow, pack, unpack
from colonnade.store.engines import Engine
from colonnade.store.limits import Duration, checked_grace, checked_row
from colonnade.store.rules import Cell, Cells

Edit = Callable[[str, bytes | None], tuple[bytes | None, int]]
"""Makes a key's new row from its old one, and counts the cells that differ."""


def edited(packed: bytes | None, rule: Callable[[Cells], int]) -> tuple[bytes | None, int]:
    """The row after `rule`, and how many cells it changed."""
    cells = {} if packed is None else unpack(packed).cells()
    changed = rule(cells)
    return pack(StoredRow.of(cells)) if changed else packed, changed


def edit(engine: Engine, family: int, keys: Sequence[str], change: Edit) -> int:
    """Change each row, and count the cells that changed."""
    # An engine may retry a row, so only the last run on each key counts.
    changed: dict[str, int] = {}

    def rule(key: str, before: bytes | None) -> bytes | None:
        after, changed[key] = change(key, before)
        return after and checked_row(after, key)

    engine.change(family, keys, rule)
    return sum(changed.values())


def compact(engine: Engine, families: Iterable[int], grace: Duration, now_s: float) -> int:
    """Forget dead cells and count them, a page at a time so that other writers get their turns."""
    grace_s = checked_grace(grace)

    def is_due(cell: Cell) -> bool:
        return rules.can_forget(cell, grace_s, now_s)

    def forget(_key: str, packed: bytes | None) -> tuple[bytes | None, int]:
        if packed is None or not (names := (row := unpack(packed)).names_where(is_due)):
            return packed, 0
        kept = row.without(names)
        return None if kept is None else pack(kept), len(names)

    forgotten = 0
    for family in families:
        for page in engine.scan(family):
            if keys := [key for key, packed in page if unpack(packed).names_where(is_due)]:
                forgotten += edit(engine, family, keys, forget)
    engine.reclaim()
    return forgotten
