"""Putting a checked file in the place of a store: a backup, or the store itself with new checksums."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import FileIO
from pathlib import Path

from colonnade.atomic import drafting, publish
from colonnade.errors import PersistenceError, UsageError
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
    from colonnade.store.engines.sqlite import SQLiteEngine, file

    source, target = real_path(backup), _file(location)
    if not source.is_file():
        raise refusals.no_store(backup)
    if target.exists() and source.samefile(target):
        raise UsageError(f"{backup} is the store itself; name a backup of it")
    with _replacing_store(target, source) as draft:
        if any(map(Path.exists, file.side_files(source))):
            with closing(SQLiteEngine(source, create=False)) as engine:
                engine.copy_into(draft)
        else:
            # The backup is not opened, so it may be read-only.
            shutil.copyfile(source, draft)
        _verify(draft, source)
        yield draft


@contextmanager
def repairing(location: FilePath) -> Iterator[Path]:
    """As `restoring`, with a copy of the store itself in which each page has a new checksum."""
    from colonnade.store.engines.sqlite import SQLiteEngine

    target = _file(location)
    if not target.is_file():
        raise refusals.no_store(location)
    with _replacing_store(target, target) as draft:
        with closing(SQLiteEngine(target, create=False, checksums=False)) as engine:
            engine.copy_into(draft)
        copied_ns = target.stat().st_mtime_ns
        _verify(draft, target)
        yield draft
        if target.stat().st_mtime_ns != copied_ns:
            raise PersistenceError(f"{target} was written to during its repair; repair it again")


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


@contextmanager
def _replacing_store(target: Path, source: Path) -> Iterator[Path]:
    from colonnade.store.engines.sqlite import file, locks

    with drafting(target, no_wider_than=source) as draft:
        with _only_user(target):
            pass
        yield draft
        with locks.folder(target.parent):
            # This empties the log of a store that opens, so a crash below leaves that store whole.
            with suppress(PersistenceError):
                Keyspace(target, create=False).close()
            with _only_user(target):
                if target.exists() and os.name == "posix":
                    with suppress(PermissionError):
                        os.chown(draft, target.stat().st_uid, target.stat().st_gid)
                    shutil.copymode(target, draft)
                file.remove_side_files(target)
                publish(draft, target)


@contextmanager
def _only_user(target: Path) -> Iterator[None]:
    from colonnade.store.engines.sqlite import guard, locks

    with ExitStack() as stack:
        if guard.is_open_here(target) or (
            target.exists()
            and os.name == "posix"
            and not locks.own_database(stack.enter_context(FileIO(target, "r+")))
        ):
            raise PersistenceError(
                f"{target} is open, so nothing was changed; stop the server and whatever else uses it"
            )
        yield
