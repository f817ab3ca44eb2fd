"""The steps of a join that may run anywhere. They hold plain values, and so need none of the user's code."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from colonnade.contracts.files import write
from colonnade.errors import PersistenceError
from colonnade.features.declarations.assembly import Assembly, Found, Stage
from colonnade.features.declarations.schema import STATUSES, TableSchema
from colonnade.features.join.protocol import STATUS, Replay, Task
from colonnade.features.join.spill import SpillStore
from colonnade.features.read.periods import AT, Vantage
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.columns import Ints, picked
from colonnade.features.storage.stored import StoredTable
from colonnade.store.engines import open_engine
from colonnade.store.engines.url import redacted

ROW = "_row"


class Answered(NamedTuple):
    """What an `AnswerTask` reports. Its answers stay in the spill store."""

    counts: Counter[str]
    disputed_us: Ints
    """The times of the labels that may lie in a gap."""


@dataclass(frozen=True, kw_only=True)
class AnswerTask:
    """Answers the questions about one range of one source's keys, for each chunk of labels that has any."""

    replay: Replay
    pieces: tuple[str, ...]

    @property
    def vantage(self) -> Vantage:
        return self.replay.vantage

    def run(self, stored: StoredTable, spill: SpillStore) -> Answered:
        answer, counts, disputed_us = self.replay.load(stored, spill), Counter[str](), []
        for piece in self.pieces:
            questions = spill.take(f"questions-{piece}")
            rows, reconstructed, disputed = answer(questions)
            spill.put(f"answers-{piece}", rows.with_columns(questions[ROW]))
            disputed_us.append(questions[AT].to_numpy()[disputed])
            counts.update(dict(zip(STATUSES, np.bincount(rows[STATUS]).tolist(), strict=False)))
            counts["reconstructed"] += int(reconstructed.sum())
        return Answered(counts, np.concatenate(disputed_us))


def run_at(task: Task, location: str, schema_json: dict[str, Any], table_id: str, spill: SpillStore) -> Any:
    """Run a task on a worker, which opens the store for itself."""
    schema = TableSchema.from_json(schema_json)
    with closing(open_engine(location, create=False)) as engine:
        stored, last = Catalog(engine).stored(schema.name), engine.last_commit()
        if stored.id != table_id or last is None or last.number < task.vantage.upto:
            raise PersistenceError(
                f"a worker found another store, or an older copy, at {redacted(location)}; "
                "give every worker the caller's store"
            )
        return task.run(replace(stored, schema=schema), spill)


@dataclass(frozen=True, kw_only=True)
class AssembleTask:
    """Puts one chunk of labels beside the answers of one stage."""

    labels: str
    pieces: tuple[tuple[str, ...], ...]
    """For each view of the stage, the pieces that its answers are in."""
    assembly: Assembly
    status_columns: tuple[str, ...]
    """For each view of the stage, the name of its status. It is empty if statuses are not wanted."""

    def run(self, spill: SpillStore) -> pl.DataFrame:
        columns, statuses = spill.take(self.labels).to_dict(), []

        def read(_stage: Stage) -> Iterator[Found]:
            for pieces in self.pieces:
                answers = pl.concat([spill.take(f"answers-{piece}") for piece in pieces], how="diagonal")
                if len(pieces) > 1:
                    places = np.empty(answers.height, np.uint32)
                    places[answers[ROW].to_numpy()] = np.arange(answers.height)
                    answers = picked(answers, places)
                statuses.append(answers[STATUS])
                yield [answers.to_dict()]

        self.assembly.fill([columns], read)
        for name, codes in zip(self.status_columns, statuses, strict=False):
            columns[name] = pl.Series(STATUSES).gather(codes)
        return pl.DataFrame(columns)

    def write_to(self, path: Path, spill: SpillStore) -> None:
        write(self.run(spill), path)
