"""Cuts a join two ways: labels into chunks of rows, and each table into ranges of keys.

The questions of one chunk about one range are a *piece*. Each range of history is then read once, however
many labels there are, and each chunk of the output is put together once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from colonnade.features.declarations.assembly import Assembly
from colonnade.features.join.protocol import Replayer, RunTasks
from colonnade.features.join.spill import SpillStore
from colonnade.features.join.tasks import ROW, AnswerTask, AssembleTask
from colonnade.features.read.periods import Reach
from colonnade.features.storage.columns import KEY, memory_bytes
from colonnade.features.storage.history import EVERY_KEY, MAX_LISTED_KEYS, KeySelection

CHUNK_BYTES = 256 * 2**20


@dataclass
class _Asked:
    """What the labels ask of one range of keys."""

    keys: KeySelection
    pieces: list[str] = field(default_factory=list)
    questions: int = 0
    few_keys: list[pl.Series] = field(default_factory=list)

    def add(self, piece: str, keys: pl.Series) -> None:
        self.pieces.append(piece)
        self.questions += len(keys)
        if self.questions <= MAX_LISTED_KEYS:
            self.few_keys.append(keys)

    def narrowed(self) -> KeySelection:
        return (
            self.keys.narrowed_to(pl.concat(self.few_keys))
            if self.questions <= MAX_LISTED_KEYS
            else self.keys
        )


class JoinPlan:
    """Takes labels with their questions to one stage's views, and gives the tasks that answer them."""

    def __init__(
        self, replayers: Sequence[Replayer], spill: SpillStore, *, stage: int, least_ranges: int
    ) -> None:
        """Make it inside the snapshot that the replayers are of."""
        self._stage = stage
        self._replayers = replayers
        self._least_ranges = least_ranges
        self._asked: list[list[_Asked]] = []
        self._reaches = [Reach() for _ in replayers]
        self._spill = spill
        # What the tables add to a label limits the rows of a chunk.
        self._row_bytes = sum(replayer.row_bytes() for replayer in replayers)
        self._pieces: list[tuple[tuple[str, ...], ...]] = []
        self._pending: list[Sequence[pl.DataFrame]] = []
        self._pending_bytes = 0.0

    def add(self, labels: pl.DataFrame, questions: Sequence[pl.DataFrame]) -> None:
        row_bytes = self._row_bytes + memory_bytes(labels) / max(labels.height, 1)
        most_rows = max(int(CHUNK_BYTES / max(row_bytes, 1)), 1)
        for start in range(0, max(labels.height, 1), most_rows):
            frames = [frame.slice(start, most_rows) for frame in (labels, *questions)]
            if self._pending_bytes and self._pending_bytes + row_bytes * frames[0].height > CHUNK_BYTES:
                self.end_chunk(is_last=False)
            self._pending.append(frames)
            self._pending_bytes += row_bytes * frames[0].height

    def end_chunk(self, *, is_last: bool) -> None:
        labels, *questions = (
            pl.concat(frames, how="diagonal_relaxed") for frames in zip(*self._pending, strict=True)
        )
        self._pending, self._pending_bytes = [], 0
        if (chunk := len(self._pieces)) == 0:
            self._cut_ranges(
                [EVERY_KEY.narrowed_to(asked[KEY]) if is_last else EVERY_KEY for asked in questions]
            )
        self._spill.put(f"labels-{self._stage}-{chunk}", labels)
        self._pieces.append(
            tuple(tuple(self._cut_pieces(view, chunk, asked)) for view, asked in enumerate(questions))
        )

    def answer_tasks(self, view: int, run: RunTasks) -> list[AnswerTask]:
        ranges = [asked for asked in self._asked[view] if asked.pieces]
        keys = [asked.narrowed() for asked in ranges]
        replays = self._replayers[view].replays(keys, self._reaches[view], run)
        return [
            AnswerTask(replay=replay, pieces=tuple(asked.pieces))
            for replay, asked in zip(replays, ranges, strict=True)
        ]

    def assemble_tasks(self, assembly: Assembly, status_columns: tuple[str, ...]) -> list[AssembleTask]:
        return [
            AssembleTask(
                labels=f"labels-{self._stage}-{chunk}",
                pieces=pieces,
                assembly=assembly.of_stage(self._stage),
                status_columns=status_columns,
            )
            for chunk, pieces in enumerate(self._pieces)
        ]

    def _cut_ranges(self, wanted: Sequence[KeySelection]) -> None:
        self._asked = [
            list(map(_Asked, replayer.ranges(at_least=self._least_ranges, wanted=keys)))
            for replayer, keys in zip(self._replayers, wanted, strict=True)
        ]

    def _cut_pieces(self, view: int, chunk: int, questions: pl.DataFrame) -> Iterator[str]:
        ranges = self._asked[view]
        self._reaches[view].add(questions)
        questions = questions.with_row_index(ROW)
        parts = {0: questions}
        if len(ranges) > 1 and questions.height:
            cuts = pl.Series([asked.keys.start for asked in ranges[1:]], dtype=questions[KEY].dtype)
            places = cuts.search_sorted(questions[KEY], side="right").alias("_range")
            split = questions.with_columns(places).partition_by("_range", as_dict=True, include_key=False)
            parts = {place: part for (place,), part in split.items()}
        for place, part in parts.items():
            piece = f"{self._stage}-{view}-{place}-{chunk}"
            self._spill.put(f"questions-{piece}", part)
            ranges[place].add(piece, part[KEY])
            yield piece
