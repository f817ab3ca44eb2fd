"""The layout of a table's history: a log of blobs, each with a small label that says what it holds.

History is a few *runs*, oldest first, and then a *delta* for each small write since. A run is sorted by key
and cut into Parquet *blocks*, whose labels say which keys they hold, so a read opens only those that it
needs. A run's *footer* is written last, and so can hold a commit time that was taken last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Self

import msgspec

from colonnade.store.engines import Engine

Key = int | str


class DeltaLabel(msgspec.Struct, array_like=True, omit_defaults=True, tag=0):
    """The label of a small write, whose blob is a msgpack list of keys, each with its packed row."""

    commit: int
    time_us: int
    earlier: tuple[int, ...] = ()
    """If writes shared the transaction, the rows of each but the last. They have the commits just before."""

    def commits(self) -> Iterator[int]:
        """The commit of each row in turn, without end."""
        for commit, rows in enumerate(self.earlier, self.commit - len(self.earlier)):
            yield from repeat(commit, rows)
        yield from repeat(self.commit)


class Block(msgspec.Struct, array_like=True, tag=1):
    """The label of one Parquet block: its place in a run, and the keys and event times that it spans."""

    run: int
    part: int
    version: int
    first_key: Key
    last_key: Key
    first_event_us: int
    last_event_us: int
    rows: int
    memory_bytes: int


class RunFooter(msgspec.Struct, array_like=True, tag=2):
    """The label that ends a run, with its last commit: that of every block with no commit column."""

    run: int
    commit: int
    time_us: int


encode = msgspec.msgpack.Encoder().encode
decode_delta = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode
_decode_label = msgspec.msgpack.Decoder[DeltaLabel | Block | RunFooter](DeltaLabel | Block | RunFooter).decode


@dataclass(frozen=True)
class Run:
    """Changes that are sorted by key, as the labels of their blocks."""

    footer: RunFooter
    footer_position: int
    blocks: dict[int, Block]
    """By position in the log, in key order."""

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks.values())


@dataclass(frozen=True)
class Log:
    """The labels of a table's history, or of a part of it."""

    runs: tuple[Run, ...]
    deltas: dict[int, DeltaLabel]
    """By position in the log, in commit order."""

    @classmethod
    def read(cls, engine: Engine, family: int) -> Self:
        deltas: dict[int, DeltaLabel] = {}
        blocks: dict[int, list[tuple[int, Block]]] = {}
        footers: dict[int, tuple[RunFooter, int]] = {}
        for position, packed, _size in engine.entries(family):
            match label := _decode_label(packed):
                case DeltaLabel():
                    deltas[position] = label
                case Block():
                    blocks.setdefault(label.run, []).append((position, label))
                case RunFooter():
                    footers[label.run] = label, position
        runs = [
            Run(*footers[run], dict(sorted(blocks.get(run, ()), key=lambda entry: entry[1].part)))
            for run in sorted(footers)
        ]
        return cls(tuple(runs), deltas)

    def blocks(self) -> Iterator[Block]:
        for run in self.runs:
            yield from run.blocks.values()

    def positions(self) -> list[int]:
        return [place for run in self.runs for place in (*run.blocks, run.footer_position)] + [*self.deltas]

    def last_commit(self) -> tuple[int, int]:
        """Its number and its time."""
        last = next(reversed(self.deltas.values())) if self.deltas else self.runs[-1].footer
        return last.commit, last.time_us

    def since(self, commit: int) -> "Log":
        """The part that holds every change after `commit`."""
        return Log(
            tuple(run for run in self.runs if run.footer.commit > commit),
            {position: delta for position, delta in self.deltas.items() if delta.commit > commit},
        )

    def with_events_between(self, first_us: int, last_us: int) -> "Log":
        """The part that holds every change whose event time is in this span."""
        runs = []
        for run in self.runs:
            blocks = {
                position: block
                for position, block in run.blocks.items()
                if block.first_event_us <= last_us and first_us <= block.last_event_us
            }
            if blocks:
                runs.append(Run(run.footer, run.footer_position, blocks))
        return Log(tuple(runs), self.deltas)
