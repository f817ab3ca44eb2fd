"""A source's answers for many keys and times: what a join needs of it, and how a table gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import polars as pl

from colonnade.features.declarations.schema import FOUND
from colonnade.features.errors import HistoryDroppedError
from colonnade.features.join.spill import SpillStore
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.gaps import gap_error
from colonnade.features.read.timeline import Mask, Timeline, ttl_error
from colonnade.features.storage.columns import COMMIT, KEY, Ints, key_of
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.storage.stored import StoredTable, TableState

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
    def upto(self) -> int:
        """The last commit that it sees."""

    def run(self, stored: StoredTable, spill: SpillStore) -> Any: ...


RunTasks = Callable[[Sequence[Task]], list[Any]]


class Replay(Protocol):
    """A source's past for one range of keys, as plain values."""

    @property
    def upto(self) -> int:
        """The last commit that it sees."""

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

    def replays(self, ranges: Sequence[KeySelection], run: RunTasks) -> Sequence[Replay]:
        """A `Replay` for each range that was asked about. `run` runs any tasks that must come first."""


@dataclass(frozen=True, kw_only=True)
class TableReplay:
    """The `Replay` of a table."""

    keys: KeySelection
    upto: int
    hindsight: bool | None
    times: CommitTimes | None

    def load(self, stored: StoredTable, spill: SpillStore) -> Callable[[pl.DataFrame], Replayed]:
        with stored.engine.snapshot():
            state = stored.state()
            if self.upto < state.cutoff_commit:
                raise HistoryDroppedError(
                    f'table "{stored.name}" cannot answer as of commit {self.upto}: its retention has '
                    f"dropped changes up to commit {state.cutoff_commit}; give a later one, or use a backup"
                )
            changes = History(stored, stored.log_under(state)).read(self.keys)
        # Every task hides the commits since the join began, so that together they see one state.
        if self.upto < state.commit:
            changes = changes.filter(pl.col(COMMIT) <= self.upto)
        timeline = Timeline(
            changes, stored, state, upto=self.upto, hindsight=self.hindsight, times=self.times
        )
        return partial(_answer, stored, changes.select(KEY, *stored.schema.features), timeline)


class TableReplayer:
    """The `Replayer` of a table. Make it inside the snapshot that has `state`."""

    def __init__(
        self,
        stored: StoredTable,
        state: TableState,
        *,
        upto: int,
        hindsight: bool | None,
        times: CommitTimes | None,
    ) -> None:
        self.stored = stored
        self.state = state
        self._upto = upto
        self._history = History(stored, stored.log_under(state))
        self._replay = partial(TableReplay, upto=upto, hindsight=hindsight, times=times)

    def ask(self, keys: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
        return keys.select(key_of(self.stored.schema, keys.columns))

    def row_bytes(self) -> float:
        return self._history.row_bytes()

    def ranges(self, *, at_least: int, wanted: KeySelection) -> list[KeySelection]:
        return self._history.ranges(at_least=at_least, wanted=wanted)

    def replays(self, ranges: Sequence[KeySelection], run: RunTasks) -> list[TableReplay]:
        return [self._replay(keys=keys) for keys in ranges]

    def refuse_gaps(self, disputed_us: Ints, *, labels: int, now_us: int) -> None:
        """Raise if too many of the labels, whose times these are, lie in the table's gaps."""
        if not len(disputed_us):
            return
        stored = self.stored
        with stored.engine.snapshot():
            error = gap_error(
                stored, stored.state(), disputed_us, labels=labels, upto=self._upto, now_us=now_us
            )
        if error:
            raise error


def _answer(
    stored: StoredTable, features: pl.DataFrame, timeline: Timeline, questions: pl.DataFrame
) -> Replayed:
    verdicts = timeline.judge(questions)
    if verdicts.reconstructed.any() and (error := ttl_error(stored.schema)):
        raise error
    if_found = pl.when(pl.Series(verdicts.statuses == FOUND)).then
    rows = features.select(
        pl.exclude(KEY, *verdicts.backfilled).gather(if_found(pl.Series(verdicts.places))),
        *(pl.col(name).gather(if_found(pl.Series(places))) for name, places in verdicts.backfilled.items()),
        pl.Series(STATUS, verdicts.statuses),
    )
    return Replayed(rows, verdicts.reconstructed, verdicts.disputed)
