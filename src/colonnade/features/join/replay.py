"""A table's answers for many keys and times."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import polars as pl

from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.schema import FOUND
from colonnade.features.join.protocol import STATUS, Replayed, RunTasks
from colonnade.features.join.spill import SpillStore
from colonnade.features.join.windows.replay import AggregateReplayer
from colonnade.features.read.gaps import gap_error
from colonnade.features.read.periods import Reach, Vantage
from colonnade.features.read.timeline import Timeline, ttl_error
from colonnade.features.storage.columns import KEY, Ints, key_of
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.storage.stored import StoredTable, TableState


@dataclass(frozen=True, kw_only=True)
class TableReplay:
    """The `Replay` of a table."""

    keys: KeySelection
    vantage: Vantage
    fields: tuple[str, ...]

    def load(self, stored: StoredTable, spill: SpillStore) -> Callable[[pl.DataFrame], Replayed]:
        timeline = Timeline.read(stored, self.keys, self.fields, self.vantage)
        return partial(_answer, stored, timeline.fields([KEY, *self.fields]), timeline)


class TableReplayer:
    """The `Replayer` of a table. Make it inside the snapshot that has `state`."""

    def __init__(self, stored: StoredTable, state: TableState, vantage: Vantage) -> None:
        self.stored = stored
        self.state = state
        self._vantage = vantage
        self._fields = stored.schema.features
        self._history = History(stored, stored.log_under(state))

    def selecting(self, fields: Sequence[str]) -> Self:
        """One that gives only these fields, which may include the event time."""
        narrowed = copy(self)
        narrowed._fields = tuple(fields)
        return narrowed

    def aggregated(self, aggregate: Aggregate) -> AggregateReplayer:
        return AggregateReplayer(aggregate.definition, self.stored, self._vantage)

    def ask(self, keys: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
        return keys.select(key_of(self.stored.schema, keys.columns))

    def row_bytes(self) -> float:
        return self._history.row_bytes()

    def ranges(self, *, at_least: int, wanted: KeySelection) -> list[KeySelection]:
        return self._history.ranges(at_least=at_least, wanted=wanted)

    def replays(self, ranges: Sequence[KeySelection], reach: Reach, run: RunTasks) -> list[TableReplay]:
        return [TableReplay(keys=keys, vantage=self._vantage, fields=self._fields) for keys in ranges]

    def refuse_gaps(self, disputed_us: Ints, *, labels: int, now_us: int) -> None:
        """Raise if too many of the labels, whose times these are, lie in the table's gaps."""
        if not len(disputed_us):
            return
        stored = self.stored
        with stored.engine.snapshot():
            error = gap_error(
                stored, stored.state(), disputed_us, labels=labels, upto=self._vantage.upto, now_us=now_us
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
        *(
            pl.col(name).gather(if_found(pl.Series(places)))
            for name, places in verdicts.backfilled.items()
            if name in features
        ),
        pl.Series(STATUS, verdicts.statuses),
    )
    return Replayed(rows, verdicts.reconstructed, verdicts.disputed)
