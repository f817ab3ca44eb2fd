"""Reverts, put in a form that the one rule can read.

History has each change to a key beat those before it, and a revert lets a beaten change win again. So a key's
past is cut at each revert, and the changes that survive are listed once more, as available only since then.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from colonnade.features.storage.columns import COMMIT, DELETED, KEY
from colonnade.features.storage.versions import Revert

SINCE = "_since_commit"
SINCE_US = "_since_us"
FORGOTTEN = "_forgotten"
"""From before the key's last revert, and so no part of a reconstruction."""
VOID = "_void"
"""The mark of a revert. It wins if no change survives, and the key is then missing."""
ORIGIN = "_origin"
"""The change's place in history as it was given."""

NEVER = np.iinfo(np.int64).max


def unrolled(changes: pl.DataFrame, reverts: Sequence[Revert]) -> pl.DataFrame:
    """Sorted changes with the columns above, or just as they are if no revert touches them."""
    commit, origin = pl.col(COMMIT), pl.col(ORIGIN)
    if not reverts or (undone := changes.filter(commit.is_in([r.reverted for r in reverts]))).is_empty():
        return changes
    none = pl.lit(0, pl.Int64)
    changes = changes.with_row_index(ORIGIN).with_columns(
        **{SINCE: none, SINCE_US: none, FORGOTTEN: pl.lit(False), VOID: pl.lit(False)}
    )
    is_touched = pl.col(KEY).is_in(undone[KEY].implode())
    parts, standing = [changes.filter(~is_touched)], changes.filter(is_touched)
    present = set(undone[COMMIT].unique())
    for revert in (each for each in reverts if each.reverted in present):
        marks = standing.filter(commit == revert.reverted).unique(KEY)
        is_hit = pl.col(KEY).is_in(marks[KEY].implode())
        # Of those that the last revert brought back, only the strongest was ever served.
        is_older = commit < pl.col(SINCE)
        could_win = ~is_older | (origin == pl.when(is_older).then(origin).max().over(KEY))
        before = standing.filter(is_hit, commit < revert.commit).filter(could_win)
        since = {SINCE: pl.lit(revert.commit, pl.Int64), SINCE_US: pl.lit(revert.time_us, pl.Int64)}
        marks = marks.with_columns(**since, **{VOID: pl.lit(True), DELETED: pl.lit(True)})
        parts.append(pl.concat([before, marks]).with_columns(pl.lit(True).alias(FORGOTTEN)))
        standing = standing.filter(commit != revert.reverted).with_columns(
            pl.when(is_hit).then(value).otherwise(name).alias(name) for name, value in since.items()
        )
    return pl.concat([*parts, standing]).sort(KEY, maintain_order=True)
