"""Restore and repair: a verified copy, of a backup or of the store itself, takes the store's place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from colonnade.errors import PersistenceError, UsageError
from colonnade.objects import downloaded, is_object_url
from colonnade.paths import FilePath
from colonnade.store.engines import refusals
from colonnade.store.engines.url import is_url, real_path, redacted
from colonnade.store.keyspace import Keyspace


def restore(backup: FilePath, location: FilePath, *, replace: bool = False) -> None:
    """Verify a backup, and make the file at `location` a copy of it, atomically.

    A store that is there already is destroyed, so that takes `replace=True`. One that is open is refused.
    """
    if not replace and _file(location).exists():
        raise UsageError(f"{location} exists, and a restore destroys what it holds; pass replace=True")
    with restoring(backup, location):
        pass


@contextmanager
def restoring(backup: FilePath, location: FilePath) -> Iterator[Path]:
    """Yield a verified copy of a backup, which takes the store's place if the block succeeds."""
    from colonnade.store.engines.sqlite.replacing import replacing_with_backup

    if is_object_url(backup):
        with downloaded(backup) as copy, restoring(copy, location) as draft:
            yield draft
        return
    source, target = real_path(backup), _file(location)
    if not source.is_file():
        raise refusals.no_store(backup)
    if target.exists() and source.samefile(target):
        raise UsageError(f"{backup} is the store itself; name a backup of it")
    with replacing_with_backup(target, source) as draft:
        _verify(draft, source)
        yield draft


@contextmanager
def repairing(location: FilePath) -> Iterator[Path]:
    """As `restoring`, with a copy of the store itself in which each page has a new checksum."""
    from colonnade.store.engines.sqlite.replacing import replacing_checksums

    target = _file(location)
    if not target.is_file():
        raise refusals.no_store(location)
    with replacing_checksums(target) as draft:
        _verify(draft, target)
        yield draft


def _file(location: FilePath) -> Path:
    if is_url(text := os.fspath(location)):
        raise UsageError(
            f"{redacted(text)} is not a file; to put a backup on a server, "
            "use `colonnade copy BACKUP URL` with a new ?keyspace="
        )
    return real_path(location)


def _verify(draft: Path, source: Path) -> None:
    try:
        with Keyspace(draft, create=False) as keyspace:
            keyspace.verify()
    except PersistenceError as error:
        raise PersistenceError(str(error).replace(str(draft), str(source))) from error
