"""Running a rule on stored rows, as one atomic change to each."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from colonnade.store import rules
from colonnade.store.codec import StoredRow, pack, unpack
from colonnade.store.engines import Engine
from colonnade.store.limits import Duration, checked_grace, checked_row
from colonnade.store.rules import Cells


def edited(packed: bytes | None, rule: Callable[[Cells], int]) -> tuple[bytes | None, int]:
    """The row after `rule`, and how many cells it changed."""
    cells = {} if packed is None else unpack(packed).cells()
    changed = rule(cells)
    if not changed:
        return packed, 0
    return pack(StoredRow.of(cells)) if cells else None, changed


def edit(engine: Engine, family: int, keys: Sequence[str], rule: Callable[[Cells], int]) -> int:
    """Apply `rule` to each row, and count the cells that it changed."""
    # An engine may retry a row, so only the last run on each key counts.
    changed: dict[str, int] = {}

    def change(key: str, before: bytes | None) -> bytes | None:
        after, changed[key] = edited(before, rule)
        return after and checked_row(after, key)

    engine.change(family, keys, change)
    return sum(changed.values())


def compact(engine: Engine, families: Iterable[int], grace: Duration, now_s: float) -> int:
    """A page at a time, so that memory is bounded and other writers get their turns."""
    forget = partial(rules.forget, grace_s=checked_grace(grace), now_s=now_s)
    forgotten = 0
    for family in families:
        for page in engine.scan(family):
            if keys := [key for key, packed in page if unpack(packed).has_dead(now_s)]:
                forgotten += edit(engine, family, keys, forget)
    engine.reclaim()
    return forgotten
