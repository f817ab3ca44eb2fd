"""The steps of a join that may run anywhere. They hold plain values, and so need none of the user's code."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from colonnade.contracts.files import write
from colonnade.errors import PersistenceError
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.errors import HistoryDroppedError
from colonnade.features.join.spill import SpillStore
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.timeline import AT, FOUND, STATUSES, Timeline, ttl_error
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.columns import COMMIT, KEY, Ints
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.storage.stored import StoredTable
from colonnade.store.engines import open_engine
from colonnade.store.engines.url import redacted

ROW = "_row"
STATUS_COLUMN = "_status"


class Answered(NamedTuple):
    counts: Counter[str]
    disputed_us: Ints
    """The times of the labels that may lie in a gap."""


@dataclass(frozen=True, kw_only=True)
class Answering:
    """Answers the questions about one range of one table's keys, for each chunk of labels that has any."""

    keys: KeySelection
    upto: int
    hindsight: bool | None
    times: CommitTimes | None
    pieces: tuple[str, ...]

    def run(self, stored: StoredTable, shelf: SpillStore) -> Answered:
        changes, timeline = self._history(stored)
        features, counts, disputed_us = changes.select(KEY, *stored.schema.features), Counter[str](), []
        for piece in self.pieces:
            questions = shelf.take(f"questions-{piece}")
            verdicts = timeline.judge(questions)
            if verdicts.reconstructed.any() and (error := ttl_error(stored.schema)):
                raise error
            if_found = pl.when(pl.Series(verdicts.statuses == FOUND)).then
            answers = features.select(
                pl.exclude(KEY, *verdicts.backfilled).gather(if_found(pl.Series(verdicts.places))),
                *(
                    pl.col(name).gather(if_found(pl.Series(places)))
                    for name, places in verdicts.backfilled.items()
                ),
                questions[ROW],
                pl.Series(STATUS_COLUMN, verdicts.statuses),
            )
            disputed_us.append(questions[AT].to_numpy()[verdicts.disputed])
            shelf.put(f"answers-{piece}", answers)
            counts.update(dict(zip(STATUSES, np.bincount(verdicts.statuses).tolist(), strict=False)))
            counts["reconstructed"] += int(verdicts.reconstructed.sum())
        return Answered(counts, np.concatenate(disputed_us))

    def run_at(self, location: str, shape_json: dict[str, Any], table_id: str, shelf: SpillStore) -> Answered:
        schema = TableSchema.from_json(shape_json)
        with closing(open_engine(location, create=False)) as engine:
            stored, last = Catalog(engine).stored(schema.name), engine.last_commit()
            if stored.id != table_id or last is None or last.number < self.upto:
                raise PersistenceError(
                    f"a worker found another store, or an older copy, at {redacted(location)}; "
                    "give every worker the caller's store"
                )
            return self.run(replace(stored, schema=schema), shelf)

    def _history(self, stored: StoredTable) -> tuple[pl.DataFrame, Timeline]:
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
        return changes, Timeline(
            changes, stored, state, upto=self.upto, hindsight=self.hindsight, times=self.times
        )


@dataclass(frozen=True, kw_only=True)
class Assembling:
    """Puts one chunk of labels beside its answers."""

    chunk: int
    pieces: tuple[tuple[str, ...], ...]
    """For each table, the pieces that its answers are in."""
    columns: tuple[Mapping[str, str], ...]
    """For each table, the name in the output of each column of its answers."""

    def run(self, shelf: SpillStore) -> pl.DataFrame:
        features: list[pl.Series] = []
        statuses: list[pl.Series] = []
        for pieces, columns in zip(self.pieces, self.columns, strict=True):
            answers = pl.concat([shelf.take(f"answers-{piece}").select(ROW, *columns) for piece in pieces])
            answers = answers.sort(ROW) if len(pieces) > 1 else answers
            features += [answers[old].alias(new) for old, new in columns.items() if old != STATUS_COLUMN]
            if STATUS_COLUMN in columns:
                statuses.append(pl.Series(columns[STATUS_COLUMN], STATUSES).gather(answers[STATUS_COLUMN]))
        return shelf.take(f"labels-{self.chunk}").hstack([*features, *statuses])

    def write_into(self, folder: Path, shelf: SpillStore) -> None:
        write(self.run(shelf), folder / f"part-{self.chunk:05}.parquet")
