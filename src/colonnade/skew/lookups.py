"""Looked-up fields, whose rows are no independent draws: every request for a key gets one table row's values.

An hour's 5,000 requests over ten states hold ten draws of a state's figures, and are judged as ten.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from colonnade.contracts import Lookup
from colonnade.skew.evidence import Bar, Rate, Sharing
from colonnade.skew.profile import LookupProfile, Profile

# Past this many, the values that fewest rows hold are forgotten, and count as held by one row each.
_MAX_COUNTED = 100_000
# A key's rows drift together, as a day's temperatures do. So in a window that is a small part of training's
# span a key is one draw, and that gives way, as this power of the part left out, to a draw for each row.
_DRIFT_POWER = 4
# Where lookups found nothing more often than this in training, that is one more value that a key can have.
_RARE_FAILURES = 0.1


@dataclass(frozen=True)
class Source:
    """Where a field's values come from. A table is `failing` if clearly more lookups find nothing in it."""

    table: str | None
    sharing: Sharing
    failing: bool


REQUEST = Source(None, Sharing(), failing=False)


class LookupTally:
    """Counts the rows that share a key, and those that share a row of the table."""

    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self._rows = self._failed = 0
        self._keys, self._table_rows = _Repeats(), _Repeats()

    def add(self, valid: pl.DataFrame) -> None:
        keys, values = (
            valid.select(pl.selectors.by_name(*dict.fromkeys(names)))
            for names in (self.lookup.key, self.lookup.fields)
        )
        self._rows += valid.height
        if all(column.has_nulls() for column in values):
            self._failed += values.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
        self._keys.add(keys.hash_rows())
        self._table_rows.add(keys.hstack(values).hash_rows())

    def finish(self) -> LookupProfile:
        return LookupProfile(
            rows=self._rows,
            failed=self._failed,
            key_crowds=self._keys.crowds(),
            row_crowds=self._table_rows.crowds(),
        )


class _Repeats:
    def __init__(self) -> None:
        self._hashes, self._rows = np.empty(0, dtype=np.uint64), np.empty(0, dtype=np.int64)

    def add(self, added: pl.Series) -> None:
        hashes, rows = np.unique(added.to_numpy(), return_counts=True)
        places = hashes.searchsorted(self._hashes)
        again = places < hashes.searchsorted(self._hashes, side="right")
        rows[places[again]] += self._rows[again]
        hashes, rows = np.append(hashes, self._hashes[~again]), np.append(rows, self._rows[~again])
        kept = rows.argpartition(-_MAX_COUNTED)[-_MAX_COUNTED:] if len(rows) > _MAX_COUNTED else slice(None)
        self._hashes, self._rows = hashes[kept], rows[kept]

    def crowds(self) -> tuple[tuple[int, int], ...]:
        sizes, counts = np.unique(self._rows[self._rows > 1], return_counts=True)
        return tuple(zip(sizes.tolist(), counts.tolist(), strict=True))


def sources_of(lookups: Iterable[Lookup], before: Profile, now: Profile, bar: Bar) -> dict[str, Source]:
    """The source of each field that is looked up."""
    sources: dict[str, Source] = {}
    for lookup in lookups:
        for first in lookup.fields[:1]:
            old, new = (side.lookups.get(first, LookupProfile(rows=side.rows)) for side in (before, now))
            was, became = Rate(old.failed, old.rows), Rate(new.failed, new.rows)
            failing = was.share < min(became.share, _RARE_FAILURES) and bar.moved(was, became)
            sources |= dict.fromkeys(lookup.fields, Source(lookup.table, _sharing(old, new), failing))
    return sources


def _sharing(before: LookupProfile, now: LookupProfile) -> Sharing:
    if not now.same_row:
        return Sharing(rows_per_draw_before=_rows_per_draw(before))
    # A table that never changed in training shows the same rows again, which differ only as their keys do.
    fresh = max(1 - before.steadiness * before.same_row / now.same_row, 0)
    span = min(before.steadiness / now.steadiness, 1)
    table_rows_per_draw = max((1 - span) ** _DRIFT_POWER / now.steadiness, 1)
    return Sharing(
        rows_per_draw_before=_rows_per_draw(before),
        rows_now=now.rows,
        crowds=now.row_crowds,
        weight=fresh * table_rows_per_draw,
    )


def _rows_per_draw(training: LookupProfile) -> float:
    return 1 + (1 - training.steadiness) * training.same_row * training.rows
