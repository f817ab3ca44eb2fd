"""Compaction with retention, and erasing keys: the two ways in which a table loses changes.

Each runs inside a transaction.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import polars as pl

from colonnade.features.declarations.keys import key_text_column
from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    KEY,
    PAGE_ROWS,
    last_of,
    page_rows,
    with_fields,
)
from colonnade.features.storage.history import MAX_LISTED_KEYS, History, KeySelection
from colonnade.features.storage.log import Block, Key
from colonnade.features.storage.runs import as_block, fold_deltas, merge
from colonnade.features.storage.stored import MAX_REMOVALS, StoredTable, TableState, bucket_of
from colonnade.features.times import DAY_US
from colonnade.features.windows.keeping import writers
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
        # A reverted change was served until its revert, and so is as old as that. It wins nothing after.
        reverts, commit = self._stored.reverts, pl.col(COMMIT)
        ages = changes.select(KEY, EVENT, COMMIT, COMMITTED).with_row_index("place")
        ages = ages.with_columns(
            commit.is_in([each.reverted for each in reverts]).alias("reverted"),
            commit.replace({each.reverted: each.commit for each in reverts}),
            commit.replace_strict(
                {each.reverted: each.time_us for each in reverts}, default=pl.col(COMMITTED)
            ).alias(COMMITTED),
        )
        old = ages.filter(is_old := ages[COMMITTED] < self._cutoff_us)
        self._last_old_commit = max(self._last_old_commit, old.select(pl.max(COMMIT)).item() or 0)
        winners = old.filter(~pl.col("reverted")).filter(last_of(KEY))
        if (ttl_us := self._longest_ttl_us()) is not None:
            # Any row that such a winner would beat has expired too, so the key needs no mark.
            idle = ~pl.col(KEY).is_in(changes[KEY].filter(~is_old).implode())
            # A day starts less than a day from its start in UTC, in whichever zone it was served.
            zoned = any(each.expiry and each.expiry.timezone for each in self._stored.declarations)
            dead = idle & (pl.col(EVENT) + ttl_us + DAY_US * zoned <= self._cutoff_us)
            dead_keys = winners.filter(dead)[KEY].cast(pl.String)
            _remove_current(self._stored, self._state, dead_keys, page_rows(changes))
            self.dropped_keys += len(dead_keys)
            winners = winners.filter(~dead)
        self.dropped_changes += old.height - winners.height
        return changes.filter((~is_old).scatter(winners["place"], True))

    def _longest_ttl_us(self) -> int | None:
        """Of the declarations that have served since the cutoff, or `None` if one had no TTL."""
        declarations = self._stored.declarations
        ends_us = [each.time_us for each in declarations[1:]] + [self._cutoff_us]
        since = [
            each for each, end_us in zip(declarations, ends_us, strict=True) if end_us >= self._cutoff_us
        ]
        ttls_us = [each.expiry.ttl_us for each in since if each.expiry]
        return max(ttls_us) if len(ttls_us) == len(since) else None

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


def keys_ever_in(stored: StoredTable, by: Sequence[str], groups: Sequence[str]) -> list[str]:
    """The text of each key that history has a row of in one of these groups."""
    schema = stored.schema
    if not all(field in schema.description for field in by):
        return []
    group = key_text_column(by, [schema.description[field].kind for field in by])
    # A delete has no fields but those of its key.
    tells = ~pl.col(DELETED) | (set(by) <= set(schema.key))
    history, features, found = History(stored), [field for field in by if field in schema.features], []
    for keys in history.ranges():
        rows = with_fields(history.read(keys, features=features), schema)
        found += rows.filter(group.is_in(groups), tells)[KEY].unique().cast(pl.String).to_list()
    return found


def groups_ever_of(stored: StoredTable, key_texts: Sequence[str]) -> dict[tuple[str, ...], frozenset[str]]:
    """For the `by` of each built aggregate, the text of each group that history has one of the keys in."""
    schema = stored.schema
    bys = (each.definition.by for each in stored.aggregates)
    found = {by: set[str]() for by in bys if all(field in schema.description for field in by)}
    if found and key_texts:
        features = [field for field in schema.features if any(field in by for by in found)]
        history, wanted = History(stored), sorted(map(schema.history_key, key_texts))
        for start in range(0, len(wanted), MAX_LISTED_KEYS):
            keys = KeySelection(only=wanted[start : start + MAX_LISTED_KEYS])
            rows = with_fields(history.read(keys, features=features), schema).filter(~pl.col(DELETED))
            for by, groups in found.items():
                group = key_text_column(by, [schema.description[field].kind for field in by])
                groups.update(rows.select(group.drop_nulls().unique()).to_series())
    return {by: frozenset(groups) for by, groups in found.items()}


def erase(stored: StoredTable, state: TableState, key_texts: Sequence[str]) -> int:
    """Remove the keys' current rows, and rewrite each block that holds one. Returns how many changes went.

    `stamp_erase` must follow.
    """
    keys = sorted(map(stored.schema.history_key, key_texts))
    fold_deltas(stored, state)
    wanted, erased = KeySelection(only=keys), 0
    for run in stored.log().runs:
        for position, block in wanted.blocks_of(run).items():
            its_keys = keys[bisect_left(keys, block.first_key) : bisect_right(keys, block.last_key)]
            erased += _erase_from_block(stored, position, block, its_keys)
    _remove_current(stored, state, pl.Series(sorted(key_texts), dtype=pl.String), PAGE_ROWS)
    state.changes -= erased
    newest_us = max((block.last_event_us for block in stored.log().blocks()), default=None)
    if newest_us is None or newest_us < (state.newest_event_us or newest_us):
        state.newest_event_us = newest_us
    return erased


def stamp_erase(stored: StoredTable, state: TableState, key_texts: Sequence[str]) -> None:
    stored.stamp(state)
    buckets = set(map(bucket_of, key_texts))
    for bucket in sorted(buckets) if len(buckets) < MAX_REMOVALS else [None]:
        state.record_removal(bucket)
    stored.save(state)


def _remove_current(stored: StoredTable, state: TableState, key_texts: pl.Series, page: int) -> None:
    aggregates = writers(stored)
    for start in range(0, len(key_texts), page):
        CurrentRows(stored, state, key_texts.slice(start, page).to_list(), aggregates=aggregates).remove()
    for aggregate in aggregates:
        aggregate.flush()


def _erase_from_block(stored: StoredTable, position: int, block: Block, keys: Sequence[Key]) -> int:
    changes = pl.read_parquet(stored.engine.read_blobs(stored.family, [position]))
    if (kept := changes.filter(~pl.col(KEY).is_in(keys))).height < changes.height:
        stored.engine.remove_blobs(stored.family, [position])
        if kept.height:
            label, blob = as_block(kept, run=block.run, part=block.part, version=block.version)
            stored.engine.append(stored.family, label, blob)
    return changes.height - kept.height
