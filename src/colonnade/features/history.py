"""Reads a table's history, one range of keys at a time, so that no more than that need fit in memory."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import polars as pl

from colonnade.features.columns import (
    COMMIT,
    COMMITTED,
    KEY,
    history_schema,
    in_order,
    memory_bytes,
    unpacked,
)
from colonnade.features.log import Block, Key, Log, Run, decode_note
from colonnade.features.stored import StoredTable
from colonnade.progress import progress

RANGE_BYTES = 64 * 2**20
# So many keys touch nearly every block, and listing them would cost more than it saves.
MAX_LISTED_KEYS = 20_000


@dataclass(frozen=True)
class KeyRange:
    """The keys from `start` up to, and not including, `stop`. If `only` is given, just those, in order."""

    start: Key | None = None
    stop: Key | None = None
    only: Sequence[Key] | None = None

    def narrowed_to(self, keys: pl.Series) -> "KeyRange":
        """This range, without the blocks that hold none of `keys`, where that is worth working out."""
        if len(keys) > MAX_LISTED_KEYS:
            return self
        return KeyRange(self.start, self.stop, keys.unique().drop_nulls().sort().to_list())

    def touches(self, block: Block) -> bool:
        if self.start is not None and block.last_key < self.start:  # type: ignore[operator]
            return False
        if self.stop is not None and block.first_key >= self.stop:  # type: ignore[operator]
            return False
        if self.only is None:
            return True
        place = bisect_left(self.only, block.first_key)
        return place < len(self.only) and self.only[place] <= block.last_key  # type: ignore[operator]

    def holds(self) -> pl.Expr:
        key = pl.col(KEY)
        return pl.all_horizontal(
            True if self.start is None else key >= self.start,
            True if self.stop is None else key < self.stop,
            True if self.only is None else key.is_in(self.only),
        )


class History:
    """The changes in a table's log, or in a part of it. Use it inside one snapshot or transaction."""

    def __init__(self, stored: StoredTable, log: Log | None = None) -> None:
        self.stored = stored
        self.log = stored.log() if log is None else log

    def ranges(self, *, at_least: int = 1) -> list[KeyRange]:
        """Ranges that cover every key, each of about `RANGE_BYTES` in memory. One key is never split."""
        blocks = sorted(self.log.blocks(), key=lambda block: block.first_key)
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
        return [KeyRange(start, stop) for start, stop in pairwise([None, *cuts, None])]

    def row_bytes(self) -> float:
        """About how much memory one change takes."""
        rows = sum(block.rows for block in self.log.blocks())
        if not rows:
            return memory_bytes(self._notes) / self._notes.height if self.log.notes else 0
        return sum(block.memory_bytes for block in self.log.blocks()) / rows

    def read(self, keys: KeyRange, *, features: Sequence[str] | None = None) -> pl.DataFrame:
        """The changes to a range of keys, sorted by key and then from the weakest to the winner."""
        schema = history_schema(
            self.stored.shape, self.stored.shape.features if features is None else features
        )
        parts = [self._read_run(run, keys, schema) for run in self.log.runs]
        if self.log.notes:
            parts.append(self._notes.select(schema.names()).filter(keys.holds()))
        filled = [part for part in parts if part.height]
        if not filled:
            return schema.to_frame()
        return filled[0] if len(filled) == 1 else in_order(pl.concat(filled))

    def walk(self, doing: str) -> Iterator[pl.DataFrame]:
        """Every change, a range at a time, with progress shown."""
        with progress(doing, total=sum(run.rows for run in self.log.runs) or None) as advance:
            for keys in self.ranges():
                changes = self.read(keys)
                yield changes
                advance(changes.height)

    def keys_changed_since(self, commit: int) -> Iterator[list[str]]:
        for keys in self.ranges():
            changed = self.read(keys, features=()).filter(pl.col(COMMIT) > commit)
            for page in changed.select(pl.col(KEY).unique().cast(pl.String)).iter_slices():
                yield page[KEY].to_list()

    def _read_run(self, run: Run, keys: KeyRange, schema: pl.Schema) -> pl.DataFrame:
        touched = [(position, block) for position, block in run.blocks.items() if keys.touches(block)]
        shared = {COMMIT: run.seal.commit, COMMITTED: run.seal.time_us}
        parts = []
        # Blocks that were written under different declarations may differ in their columns.
        for _version, alike in groupby(touched, key=lambda entry: entry[1].version):
            blobs = self.stored.engine.read_blobs(self.stored.family, [position for position, _ in alike])
            blocks = pl.scan_parquet(blobs).filter(keys.holds())
            present = blocks.collect_schema()
            wanted = [
                (pl.col(name) if name in present else pl.lit(shared.get(name))).cast(dtype).alias(name)
                for name, dtype in schema.items()
            ]
            parts.append(blocks.select(wanted).collect())
        return pl.concat(parts) if parts else schema.to_frame()

    @cached_property
    def _notes(self) -> pl.DataFrame:
        blobs = self.stored.engine.read_blobs(self.stored.family, list(self.log.notes))
        changes = [
            (key, row, note.commit, note.time_us)
            for note, blob in zip(self.log.notes.values(), blobs, strict=True)
            for key, row in decode_note(blob)
        ]
        keys, rows, commits, times_us = zip(*changes, strict=True)
        stamps = pl.Series(COMMIT, commits, pl.Int64), pl.Series(COMMITTED, times_us, pl.Int64)
        return in_order(unpacked(self.stored, keys, rows).with_columns(stamps))
