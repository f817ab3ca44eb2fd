"""Compaction with retention, and erasing a key: the two ways in which a table loses changes.

Each runs inside a transaction.
"""

import polars as pl

from colonnade.features.storage.columns import COMMIT, COMMITTED, EVENT, KEY, last_of, page_rows
from colonnade.features.storage.history import KeySelection
from colonnade.features.storage.log import Block, Key
from colonnade.features.storage.runs import as_block, fold_deltas, merge
from colonnade.features.storage.stored import StoredTable, TableState, bucket_of
from colonnade.features.times import DAY_US
from colonnade.features.write.current import CurrentRows


class Retention:
    """Drops what was committed before a cutoff, but for each key's winner at the cutoff."""

    def __init__(self, stored: StoredTable, state: TableState, cutoff_us: int) -> None:
        self.dropped_changes = 0
        self.dropped_keys = 0
        self._stored = stored
        self._state = state
        self._cutoff_us = cutoff_us
        self._last_old_commit = 0

    def keep(self, changes: pl.DataFrame) -> pl.DataFrame:
        is_old = changes[COMMITTED] < self._cutoff_us
        old = changes.select(KEY, EVENT, COMMIT).with_row_index("place").filter(is_old)
        self._last_old_commit = max(self._last_old_commit, old.select(pl.max(COMMIT)).item() or 0)
        winners = old.filter(last_of(KEY))
        if (ttl_us := self._stored.schema.ttl_us) is not None:
            # Any row that such a winner would beat has expired too, so the key needs no mark.
            idle = ~pl.col(KEY).is_in(changes[KEY].filter(~is_old).implode())
            # A day starts less than a day from its start in UTC, in whichever zone it was served.
            zoned = any(each.expiry and each.expiry.timezone for each in self._stored.declarations)
            dead = idle & (pl.col(EVENT) + ttl_us + DAY_US * zoned <= self._cutoff_us)
            self._remove_current(winners.filter(dead), page_rows(changes))
            winners = winners.filter(~dead)
        self.dropped_changes += old.height - winners.height
        return changes.filter((~is_old).scatter(winners["place"], True))

    def record(self) -> None:
        """Put what was dropped into the table's state."""
        state = self._state
        if self.dropped_changes:
            state.changes -= self.dropped_changes
            state.cutoff_us = max(self._cutoff_us, state.cutoff_us or self._cutoff_us)
            state.cutoff_commit = max(state.cutoff_commit, self._last_old_commit)
            self._stored.forget_terms(before_commit=state.cutoff_commit)
        if self.dropped_keys:
            self._stored.stamp(state)
            state.record_removal(None)

    def _remove_current(self, dead: pl.DataFrame, page: int) -> None:
        for some in dead.iter_slices(page):
            CurrentRows(self._stored, self._state, some[KEY].cast(pl.String).to_list()).remove()
        self.dropped_keys += dead.height


def compact(
    stored: StoredTable, state: TableState, *, retention_us: int | None, now_us: int
) -> tuple[int, int]:
    """Merge a table's log into one run. Returns how many changes, and whole keys, retention dropped."""
    log = stored.log()
    if retention_us is None or now_us - retention_us <= state.first_us:
        if len(log.runs) > 1 or log.deltas:
            merge(stored, state, log)
            stored.save(state)
        return 0, 0
    retention = Retention(stored, state, now_us - retention_us)
    merge(stored, state, log, retention.keep)
    retention.record()
    stored.save(state)
    return retention.dropped_changes, retention.dropped_keys


def erase(stored: StoredTable, state: TableState, key_text: str) -> int:
    """Remove a key's current row and rewrite each block that holds it. Returns how many changes went."""
    key = stored.schema.history_key(key_text)
    fold_deltas(stored, state)
    wanted, erased = KeySelection(only=[key]), 0
    for run in stored.log().runs:
        for position, block in wanted.blocks_of(run).items():
            erased += _erase_from_block(stored, position, block, key)
    CurrentRows(stored, state, [key_text]).remove()
    state.changes -= erased
    state.newest_event_us = max((block.last_event_us for block in stored.log().blocks()), default=None)
    stored.stamp(state)
    state.record_removal(bucket_of(key_text))
    stored.save(state)
    return erased


def _erase_from_block(stored: StoredTable, position: int, block: Block, key: Key) -> int:
    changes = pl.read_parquet(stored.engine.read_blobs(stored.family, [position]))
    if (kept := changes.filter(pl.col(KEY) != key)).height < changes.height:
        stored.engine.remove_blobs(stored.family, [position])
        if kept.height:
            label, blob = as_block(kept, run=block.run, part=block.part, version=block.version)
            stored.engine.append(stored.family, label, blob)
    return changes.height - kept.height
