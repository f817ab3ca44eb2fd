"""Writes history: cuts sorted changes into blocks, folds deltas into runs, and merges runs."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from math import ceil, inf

import polars as pl

from colonnade.features.storage.columns import EVENT, KEY, memory_bytes
from colonnade.features.storage.history import History
from colonnade.features.storage.log import Block, Log, RunFooter, encode
from colonnade.features.storage.stored import StoredTable, TableState

BLOCK_ROWS = 4096
BLOCK_BYTES = 4 * 2**20
FAN_IN = 4


class RunWriter:
    """Appends one run to a table's log. Give it sorted changes in key order, then finish it."""

    def __init__(self, stored: StoredTable, state: TableState) -> None:
        state.last_run += 1
        self._stored = stored
        self._run = state.last_run
        self._parts = itertools.count()

    def add(self, changes: pl.DataFrame) -> None:
        self._append(self._blocks(changes))

    @contextmanager
    def adding(self, changes: pl.DataFrame) -> Iterator[None]:
        """As `add`, but another thread encodes the blocks while the caller does other work."""
        with ThreadPoolExecutor(1) as encoder:
            blocks = encoder.submit(lambda: list(self._blocks(changes)))
            yield
        self._append(blocks.result())

    def finish(self, commit: int, time_us: int) -> None:
        self._stored.engine.append(self._stored.family, encode(RunFooter(self._run, commit, time_us)), b"")

    def _blocks(self, changes: pl.DataFrame) -> Iterator[tuple[bytes, bytes]]:
        count = max(ceil(changes.height / BLOCK_ROWS), ceil(memory_bytes(changes) / BLOCK_BYTES), 1)
        for block in changes.iter_slices(max(ceil(changes.height / count), 1)):
            yield as_block(block, run=self._run, part=next(self._parts), version=self._stored.version)

    def _append(self, blocks: Iterable[tuple[bytes, bytes]]) -> None:
        for label, blob in blocks:
            self._stored.engine.append(self._stored.family, label, blob)


def as_block(changes: pl.DataFrame, *, run: int, part: int, version: int) -> tuple[bytes, bytes]:
    """A label and a blob for the log."""
    blob = BytesIO()
    changes.write_parquet(blob, compression="lz4", statistics=False)
    keys, events_us = changes[KEY], changes[EVENT].to_numpy()
    label = Block(
        run=run,
        part=part,
        version=version,
        first_key=keys[0],
        last_key=keys[-1],
        first_event_us=int(events_us.min()),
        last_event_us=int(events_us.max()),
        rows=changes.height,
        memory_bytes=memory_bytes(changes),
    )
    return encode(label), blob.getvalue()


def fold_deltas(stored: StoredTable, state: TableState) -> None:
    if state.deltas:
        merge(stored, state, Log((), stored.log().deltas))


def merge_newest(stored: StoredTable, state: TableState, *, max_bytes: float = inf) -> None:
    """Merge the newest runs once together they are `FAN_IN` times their largest. There must be no deltas.

    A row is thus rewritten only into a run that is `FAN_IN` times larger, and so only a few times.
    """
    runs = stored.log().runs
    sizes_bytes = [sum(block.memory_bytes for block in run.blocks.values()) for run in runs]
    rows = [run.rows for run in runs]
    for first in range(len(runs) - 1):
        if FAN_IN * max(rows[first:]) <= sum(rows[first:]) and sum(sizes_bytes[first:]) <= max_bytes:
            merge(stored, state, Log(runs[first:], {}))
            return


def merge(
    stored: StoredTable,
    state: TableState,
    newest: Log,
    keep: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> None:
    """Replace the newest part of a log, which must include any deltas, by one run."""
    writer = RunWriter(stored, state)
    for changes in History(stored, newest).walk("merging history"):
        writer.add(changes if keep is None else keep(changes))
    writer.finish(*newest.last_commit())
    stored.engine.remove_blobs(stored.family, newest.positions())
    state.deltas = state.delta_bytes = 0
