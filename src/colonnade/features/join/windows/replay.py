"""An aggregate in a join: history is shuffled by group, and then each range of groups is answered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil
from uuid import uuid4

import polars as pl

from colonnade.features.declarations.definition import AggregateDefinition
from colonnade.features.join.protocol import Replayed, RunTasks
from colonnade.features.join.spill import SpillStore
from colonnade.features.join.windows.answers import GroupAnswers
from colonnade.features.join.windows.versions import (
    Shuffled,
    ShuffleTask,
    group_of,
    stored_fields,
    whole_from,
)
from colonnade.features.read.periods import Periods, Reach, Vantage
from colonnade.features.storage.columns import with_fields
from colonnade.features.storage.history import EVERY_KEY, History, KeySelection
from colonnade.features.storage.log import Key, Log
from colonnade.features.storage.stored import StoredTable

QUICK_VERSIONS = 2**18
QUICK_RANGES = 16
"""Small ranges stay in the processor's cache, but a shuffle has a piece for each pair of them."""
RANGE_VERSIONS = 2**20
RANGE_BYTES = 128 * 2**20
SAMPLED_BLOCKS = 2
"""For each range of groups, how many blocks are read to find where to cut."""
FEATURE_BYTES = 32


@dataclass(frozen=True, kw_only=True)
class AggregateReplay:
    """The `Replay` of an aggregate. `pieces` hold its versions, in the order of their keys."""

    definition: AggregateDefinition
    pieces: tuple[str, ...]
    whole_from: dict[str, int]
    vantage: Vantage

    def load(self, stored: StoredTable, spill: SpillStore) -> Callable[[pl.DataFrame], Replayed]:
        versions = pl.concat(map(spill.take, self.pieces), how="diagonal", rechunk=True)
        periods = Periods(stored, stored.state(), self.vantage)
        return GroupAnswers(self.definition, versions, periods, self.whole_from).answer


class AggregateReplayer:
    """The `Replayer` of an aggregate."""

    def __init__(self, definition: AggregateDefinition, stored: StoredTable, vantage: Vantage) -> None:
        self._definition = definition
        self._stored = stored
        self._shuffle = partial(ShuffleTask, definition=definition, vantage=vantage)
        self._replay = partial(AggregateReplay, definition=definition, vantage=vantage)
        self._key_ranges = [EVERY_KEY]

    def ask(self, keys: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
        return keys.select(group_of(self._definition, self._stored.schema))

    def row_bytes(self) -> float:
        return FEATURE_BYTES * len(self._definition.windows)

    def ranges(self, *, at_least: int, wanted: KeySelection) -> list[KeySelection]:
        stored = self._stored
        with stored.engine.snapshot():
            log = stored.log_under(stored.state())
            versions = sum(block.rows for block in log.blocks())
            at_least = max(at_least, min(ceil(versions / QUICK_VERSIONS), QUICK_RANGES))
            count = max(
                ceil(versions / RANGE_VERSIONS),
                ceil(sum(block.memory_bytes for block in log.blocks()) / RANGE_BYTES),
                at_least,
            )
            self._key_ranges = History(stored, log).ranges(at_least=at_least)
            cuts = self._cuts(log, count) if count > 1 else []
        return [KeySelection(start, stop) for start, stop in pairwise([None, *cuts, None])]

    def replays(self, ranges: Sequence[KeySelection], reach: Reach, run: RunTasks) -> list[AggregateReplay]:
        tasks = [
            self._shuffle(name=f"versions-{uuid4().hex}", keys=keys, groups=tuple(ranges), reach=reach)
            for keys in self._key_ranges
        ]
        results: list[Shuffled] = run(tasks) if ranges else []
        limits = whole_from(result.whole_from for result in results)
        return [
            self._replay(
                pieces=tuple(result.pieces[place] for result in results if place in result.pieces),
                whole_from=limits,
            )
            for place in range(len(ranges))
        ]

    def _cuts(self, log: Log, count: int) -> list[Key]:
        """Groups that cut a sample of history, from blocks all through it, into equal parts."""
        schema, positions = self._stored.schema, [place for run in log.runs for place in run.blocks]
        sampled = set(positions[:: max(len(positions) // (SAMPLED_BLOCKS * count), 1)])
        runs = tuple(
            replace(run, blocks={place: block for place, block in run.blocks.items() if place in sampled})
            for run in log.runs
        )
        sample = History(self._stored, Log(runs, {})).read(
            EVERY_KEY, features=stored_fields(self._definition.by, schema)
        )
        groups = with_fields(sample, schema).select(group_of(self._definition, schema)).to_series()
        groups = groups.drop_nulls().sort()
        step = ceil(len(groups) / count) or 1
        return groups.gather_every(step, offset=step).unique(maintain_order=True).to_list()
