"""What a join needs of a source: its answers for many keys and times."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import polars as pl

from colonnade.features.join.spill import SpillStore
from colonnade.features.read.periods import Mask, Reach, Vantage
from colonnade.features.storage.history import KeySelection
from colonnade.features.storage.stored import StoredTable

STATUS = "_status"


class Replayed(NamedTuple):
    """The answers to some questions, in their order."""

    rows: pl.DataFrame
    """The source's features, and in `STATUS` a position in `STATUSES`."""
    reconstructed: Mask
    disputed: Mask
    """The questions that may lie in a gap."""


class Task(Protocol):
    """Work on one table's history. It holds plain values, since it may be sent to a worker."""

    @property
    def vantage(self) -> Vantage: ...

    def run(self, stored: StoredTable, spill: SpillStore) -> Any: ...


RunTasks = Callable[[Sequence[Task]], list[Any]]


class Replay(Protocol):
    """A source's past for one range of keys, as plain values."""

    @property
    def vantage(self) -> Vantage: ...

    def load(self, stored: StoredTable, spill: SpillStore) -> Callable[[pl.DataFrame], Replayed]:
        """Read the history of the source's table once, and return what answers questions from it."""


class Replayer(Protocol):
    """What a join needs of a `FeatureSource`."""

    def ask(self, keys: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
        """`KEY` for each label, from its checked key fields, beside whatever else a `Replay` needs of it."""

    def row_bytes(self) -> float:
        """About how much memory one answer takes."""

    def ranges(self, *, at_least: int, wanted: KeySelection) -> list[KeySelection]:
        """Ranges that cover every `KEY`, each with a history that fits in memory."""

    def replays(self, ranges: Sequence[KeySelection], reach: Reach, run: RunTasks) -> Sequence[Replay]:
        """A `Replay` for each range that was asked about. `run` runs any tasks that must come first."""
