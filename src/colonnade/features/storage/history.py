"""Reads a table's history, one range of keys at a time, so that no more than that need fit in memory."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import polars as pl

from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    KEY,
    history_schema,
    in_order,
    memory_bytes,
    unpacked,
)
from colonnade.features.storage.log import Block, Key, Log, Run, decode_delta
from colonnade.features.storage.stored import StoredTable
from colonnade.progress import progress

RANGE_BYTES = 64 * 2**20
# So many keys touch nearly every block, and listing them would cost more than it saves.
MAX_LISTED_KEYS = 20_000


@dataclass(frozen=True)
class KeySelection:
    """The keys from `start` up to, and not including, `stop`. `only` lists a few of them, in order."""

    start: Key | None = None
    stop: Key | None = None
    only: Sequence[Key] | None = None

    def narrowed_to(self, keys: pl.Series) -> "KeySelection":
        """This range, without the blocks that hold none of `keys`, where that is worth working out."""
        if len(keys) > MAX_LISTED_KEYS:
            return self
        return KeySelection(self.start, self.stop, keys.unique().drop_nulls().sort().to_list())

    def touches(self, first: Any, last: Any) -> bool:
        """Whether it has a key from `first` to `last`."""
        if (self.start is not None and last < self.start) or (self.stop is not None and first >= self.stop):
            return False
        if self.only is None:
            return True
        place = bisect_left(self.only, first)
        return place < len(self.only) and self.only[place] <= last

    def covers(self, first: Any, last: Any) -> bool:
        """Whether it has every key from `first` to `last`."""
        return self.only is None and self.touches(first, first) and self.touches(last, last)

    def blocks_of(self, run: Run) -> dict[int, Block]:
        """The blocks that may hold one of these keys, by position."""
        return {
            position: block
            for position, block in run.blocks.items()
            if self.touches(block.first_key, block.last_key)
        }

    def holds(self) -> pl.Expr:
        key = pl.col(KEY)
        if self.only is not None:
            return key.is_in(self.only)
        return pl.all_horizontal(
            True if self.start is None else key >= self.start, True if self.stop is None else key < self.stop
        )


EVERY_KEY = KeySelection()


class History:
    """The changes in a table's log, or in a part of it. Use it inside one snapshot or transaction.

    With `standing`, those that have been reverted are left out.
    """

    def __init__(self, stored: StoredTable, log: Log | None = None, *, standing: bool = False) -> None:
        self.stored = stored
        self._left_out = [each.reverted for each in stored.reverts if standing]
        self.log = stored.log() if log is None else log

    def ranges(self, *, at_least: int = 1, wanted: KeySelection = EVERY_KEY) -> list[KeySelection]:
        """Ranges that cover every key, each of about `RANGE_BYTES` in memory. One key is never split.

        Only the blocks of `wanted` keys count towards that size.
        """
        touched = (block for run in self.log.runs for block in wanted.blocks_of(run).values())
        blocks = sorted(touched, key=lambda block: block.first_key)
        # A block of each run straddles each cut and is read twice, so many runs call for fewer cuts.
        most_bytes = RANGE_BYTES * min(1 + len(self.log.runs) // 16, 3)
        budget_bytes = min(most_bytes, sum(block.memory_bytes for block in blocks) / at_least)
        cuts: list[Key] = []
        held_bytes = 0
        for block in blocks:
            if held_bytes >= budget_bytes and block.first_key != (cuts[-1] if cuts else blocks[0].first_key):
                cuts.append(block.first_key)
                held_bytes = 0
            held_bytes += block.memory_bytes
        return [KeySelection(start, stop) for start, stop in pairwise([None, *cuts, None])]

    def row_bytes(self) -> float:
        """About how much memory one change takes."""
        rows = sum(block.rows for block in self.log.blocks())
        if not rows:
            changes = self.read(EVERY_KEY)
            return memory_bytes(changes) / max(changes.height, 1)
        return sum(block.memory_bytes for block in self.log.blocks()) / rows

    def read(self, keys: KeySelection, *, features: Sequence[str] | None = None) -> pl.DataFrame:
        """The changes to a range of keys, sorted by key and then from the weakest to the winner."""
        dtypes = history_schema(
            self.stored.schema, self.stored.schema.features if features is None else features
        )
        found = [*(self._scan_run(run, keys, dtypes) for run in self.log.runs), self._scan_deltas(keys)]
        parts = [part.select(dtypes.names()) for part in found if part is not None]
        if self._left_out:
            parts = [part.filter(~pl.col(COMMIT).is_in(self._left_out)) for part in parts]
        filled = [part for part in pl.collect_all(parts) if part.height]
        if not filled:
            return dtypes.to_frame()
        return filled[0] if len(filled) == 1 else in_order(pl.concat(filled))

    def walk(self, doing: str) -> Iterator[pl.DataFrame]:
        """Every change, a range at a time, with progress shown."""
        with progress(doing, total=sum(run.rows for run in self.log.runs) or None) as advance:
            for keys in self.ranges():
                changes = self.read(keys)
                yield changes
                advance(changes.height)

    def keys_changed_since(self, commit: int) -> Iterator[list[str]]:
        """The text of each key with a change after `commit`, a page at a time."""
        for keys in self.ranges():
            changed = self.read(keys, features=()).filter(pl.col(COMMIT) > commit)
            for page in changed.select(pl.col(KEY).unique().cast(pl.String)).iter_slices():
                yield page[KEY].to_list()

    def _scan_run(self, run: Run, keys: KeySelection, dtypes: pl.Schema) -> pl.LazyFrame | None:
        if not (touched := keys.blocks_of(run)):
            return None
        blocks = pl.scan_parquet(self.stored.engine.read_blobs(self.stored.family, list(touched)))
        # A run lacks the fields that were declared after it, and may have as ints some that are now floats.
        # An ingest's has its commit in its footer.
        shared = {COMMIT: run.footer.commit, COMMITTED: run.footer.time_us}
        held = blocks.collect_schema()
        listed = list(touched.values())
        if not keys.covers(listed[0].first_key, listed[-1].last_key):
            blocks = blocks.filter(keys.holds())
        return blocks.with_columns(
            pl.col(name).cast(dtype) if name in held else pl.lit(shared.get(name), dtype).alias(name)
            for name, dtype in dtypes.items()
            if held.get(name) != dtype
        )

    def _scan_deltas(self, keys: KeySelection) -> pl.LazyFrame | None:
        deltas, history_key = self.log.deltas, self.stored.schema.history_key
        blobs = self.stored.engine.read_blobs(self.stored.family, list(deltas)) if deltas else []
        changes = [
            (key_text, row, commit, delta.time_us)
            for delta, blob in zip(deltas.values(), blobs, strict=True)
            for (key_text, row), commit in zip(decode_delta(blob), delta.commits(), strict=False)
            if keys.touches(key := history_key(key_text), key)
        ]
        if not changes:
            return None
        key_texts, rows, commits, times_us = zip(*changes, strict=True)
        stamps = pl.Series(COMMIT, commits, pl.Int64), pl.Series(COMMITTED, times_us, pl.Int64)
        return in_order(unpacked(self.stored.codec, key_texts, rows).hstack(list(stamps))).lazy()
