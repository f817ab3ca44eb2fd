"""Moving one open engine's whole contents into another, byte for byte. Copies and servers' backups use it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from pathlib import Path

import msgspec

from colonnade.errors import PersistenceError, UsageError
from colonnade.progress import progress
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Engine
from colonnade.store.engines.batches import batches
from colonnade.store.engines.sqlite import SQLiteEngine, file
from colonnade.store.engines.url import real_path


@dataclass(frozen=True)
class Copied:
    """The counts of what was copied."""

    families: int
    rows: int
    blobs: int
    last_commit: int | None

    def __str__(self) -> str:
        counts = f"families: {self.families:,}, rows: {self.rows:,}, log blobs: {self.blobs:,}"
        return counts if self.last_commit is None else f"{counts}, last commit: {self.last_commit}"


def copy_to_engine(source: Engine, target: Engine) -> Copied:
    """Copy one snapshot into an empty engine. Nothing is committed unless it reads back equal."""
    with source.snapshot(), target.transaction():
        source.verify()
        if target.families() or target.last_commit():
            raise UsageError("the target already holds a store, and a copy never overwrites; name a new one")
        families, rows, blobs = source.families(), 0, 0
        for name, family in families.items():
            twin = target.create_family(name)
            assert twin is not None
            sent, received = _Contents(source, family), _Contents(target, twin)
            target.write(twin, sent.rows(f"copying {name}"))
            target.restore_blobs(twin, sent.blobs())
            for _ in chain(received.rows(f"checking {name}"), received.blobs()):
                pass
            if received.hash.digest() != sent.hash.digest():
                raise PersistenceError(f'the copy of "{name}" reads back differently, so nothing was kept')
            rows, blobs = rows + sent.row_count, blobs + sent.blob_count
        if commit := source.last_commit():
            target.restore_commit(commit)
    return Copied(len(families), rows, blobs, commit.number if commit else None)


def copy_to_new_file(source: Engine, path: str) -> Copied:
    """Copy into a database file that appears whole or not at all."""
    copied = []

    def write(draft: Path) -> None:
        file.write_draft(draft)
        with closing(SQLiteEngine(draft)) as engine:
            copied.append(copy_to_engine(source, engine))

    if not file.create_new(real_path(path), write, no_wider_than=source.path):
        raise refusals.overwriting(path)
    return copied[0]


class _Contents:
    """Streams one family, and hashes what passes."""

    def __init__(self, engine: Engine, family: int) -> None:
        self._engine, self._family = engine, family
        self.hash = sha256()
        self.row_count = self.blob_count = 0

    def rows(self, doing: str) -> Iterator[tuple[str, bytes]]:
        with progress(doing) as advance:
            for page in self._engine.scan(self._family):
                # Engines cut their pages in different places, so the hash must not see the cuts.
                self.hash.update(b"".join(map(msgspec.msgpack.encode, page)))
                self.row_count += len(page)
                advance(len(page))
                yield from page

    def blobs(self) -> Iterator[tuple[int, bytes, bytes]]:
        for entries in batches(self._engine.entries(self._family), lambda entry: entry.size_bytes):
            labels = {entry.position: entry.label for entry in entries}
            blobs = self._engine.read_blobs(self._family, list(labels))
            for entry in zip(labels, labels.values(), blobs, strict=True):
                self.hash.update(msgspec.msgpack.encode(entry))
                self.blob_count += 1
                yield entry
