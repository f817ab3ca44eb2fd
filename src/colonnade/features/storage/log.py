"""A table's log of blobs, as its labels describe it.

History is a few *runs*, oldest first, and then the *notes* of the small writes since. A run is sorted by key
and cut into Parquet *blocks*, whose labels say which keys they hold, so a read opens only those that it
needs. A *seal* closes a run. It is written last, and so can hold a commit time that was taken last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec

from colonnade.store.engines import Engine

Key = int | str


class Note(msgspec.Struct, array_like=True, tag=0):
    """Labels one small commit: a msgpack list of keys, each with its packed row."""

    commit: int
    time_us: int


class Block(msgspec.Struct, array_like=True, tag=1):
    run: int
    part: int
    version: int
    first_key: Key
    last_key: Key
    first_event_us: int
    last_event_us: int
    rows: int
    memory_bytes: int


class Seal(msgspec.Struct, array_like=True, tag=2):
    """A run's last commit. Blocks with no commit column, as an ingest writes them, are all of this one."""

    run: int
    commit: int
    time_us: int


encode = msgspec.msgpack.Encoder().encode
decode_note = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode
_decode_label = msgspec.msgpack.Decoder[Note | Block | Seal](Note | Block | Seal).decode


@dataclass(frozen=True)
class Run:
    seal: Seal
    seal_position: int
    blocks: dict[int, Block]
    """By position in the log, in key order."""

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks.values())


@dataclass(frozen=True)
class Log:
    runs: tuple[Run, ...]
    notes: dict[int, Note]
    """By position in the log, in commit order."""

    @classmethod
    def read(cls, engine: Engine, family: int) -> Self:
        notes: dict[int, Note] = {}
        blocks: dict[int, list[tuple[int, Block]]] = {}
        seals: dict[int, tuple[Seal, int]] = {}
        for position, packed, _size in engine.entries(family):
            match label := _decode_label(packed):
                case Note():
                    notes[position] = label
                case Block():
                    blocks.setdefault(label.run, []).append((position, label))
                case Seal():
                    seals[label.run] = label, position
        runs = [
            Run(*seals[run], dict(sorted(blocks.get(run, ()), key=lambda entry: entry[1].part)))
            for run in sorted(seals)
        ]
        return cls(tuple(runs), notes)

    def blocks(self) -> Iterator[Block]:
        for run in self.runs:
            yield from run.blocks.values()

    def positions(self) -> list[int]:
        return [place for run in self.runs for place in (*run.blocks, run.seal_position)] + [*self.notes]

    def since(self, commit: int) -> "Log":
        """The part that holds every change after `commit`."""
        return Log(
            tuple(run for run in self.runs if run.seal.commit > commit),
            {position: note for position, note in self.notes.items() if note.commit > commit},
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
                runs.append(Run(run.seal, run.seal_position, blocks))
        return Log(tuple(runs), self.notes)
