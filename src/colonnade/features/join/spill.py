"""Holds frames between the steps of a join: in memory while they fit, and then in a folder."""

from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import polars as pl

from colonnade.errors import PersistenceError
from colonnade.features.storage.columns import memory_bytes


@dataclass
class SpillStore:
    """Frames by name. With no `room_bytes` all go to `folder`, where other processes find them too."""

    folder: Path
    room_bytes: int
    _held: dict[str, pl.DataFrame] = field(default_factory=dict)

    def put(self, name: str, frame: pl.DataFrame) -> None:
        if (size_bytes := memory_bytes(frame)) < self.room_bytes:
            self._held[name] = frame
            self.room_bytes -= size_bytes
            return
        # A task that is run twice, as a cluster may do, must never leave half a file under its name.
        draft = self.folder / uuid4().hex
        try:
            frame.write_ipc(draft, compression="lz4")
            draft.replace(self.folder / name)
        except OSError as error:
            raise PersistenceError(
                f"cannot write a join's working files in {self.folder.parent}: {error}; free some space there"
            ) from error

    def take(self, name: str) -> pl.DataFrame:
        """A frame that was in memory leaves it. A file stays, for a task that is run twice."""
        if name not in self._held:
            try:
                return pl.read_ipc((self.folder / name).read_bytes())
            except OSError as error:
                raise PersistenceError(
                    f"cannot read a join's working files in {self.folder.parent}: {error.strerror}; "
                    "give out= a place that the caller and every worker share"
                ) from error
        frame = self._held.pop(name)
        self.room_bytes += memory_bytes(frame)
        return frame
