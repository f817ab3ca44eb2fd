"""Files that appear whole or not at all, and never in the place of a database."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from colonnade.errors import PersistenceError, UsageError
from colonnade.objects import is_object_url, uploading
from colonnade.paths import FilePath

A_SERVER = ""
"""A source that is no file, and so has no mode to follow."""

_DRAFT_PREFIX = ".draft-"
_DATABASE_MAGIC = b"SQLite format 3\0"


@contextmanager
def replacing(path: FilePath, *, no_wider_than: FilePath | None = None) -> Iterator[Path]:
    """Yield a draft's path beside `path`, which durably becomes `path` if the block succeeds."""
    if is_object_url(path):
        with uploading(path) as draft:
            yield draft
        return
    with drafting(path, no_wider_than=no_wider_than) as draft:
        target = Path(path).resolve()
        if is_database(target):
            raise UsageError(f"{path} is a database, and saving would destroy it; name another file")
        yield draft
        publish(draft, target)


@contextmanager
def drafting(path: FilePath, *, no_wider_than: FilePath | None = None) -> Iterator[Path]:
    """Yield an empty file beside `path`, with its mode. It is removed unless the block publishes it.

    No one may read it who may not read `no_wider_than`. If that is `A_SERVER`, only its owner may.
    """
    try:
        target = _target(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    draft = target.with_name(f"{_DRAFT_PREFIX}{os.urandom(6).hex()}{''.join(target.suffixes[-2:])}")
    try:
        _create(draft, target, no_wider_than)
        yield draft
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def is_draft(path: Path) -> bool:
    return path.name.startswith(_DRAFT_PREFIX)


def publish(draft: Path, target: Path, *, removing: Iterable[Path] = ()) -> None:
    """Durably rename a draft to `target`. The files in `removing` go first, once the draft is on disk."""
    _sync(draft, os.O_RDWR)
    for path in removing:
        path.unlink(missing_ok=True)
    draft.replace(target)
    if os.name == "posix":
        _sync(target.parent, os.O_RDONLY)


def _create(draft: Path, target: Path, source: FilePath | None) -> None:
    """Create the draft with its final mode, since a file that someone has opened stays open to them."""
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    if source is not None and not os.path.exists(source):  # noqa: PTH110
        mode &= 0o700
    elif source is not None:
        status, folder = Path(source).stat(), draft.parent.stat()
        mode &= status.st_mode | 0o700
        group = folder.st_gid if os.name != "posix" or folder.st_mode & stat.S_ISGID else os.getegid()
        if status.st_gid != group:
            mode &= 0o707 | (mode & 0o007) << 3
    draft.touch(mode, exist_ok=False)
    if target.exists():
        draft.chmod(mode)


def _target(path: FilePath) -> Path:
    if re.match(r"[A-Za-z][\w+]+:/", os.fspath(path)):
        # A URL can hold a password, so it is not repeated.
        raise UsageError(
            "cannot write to a URL of this kind; name a file, or an object as in s3://bucket/key"
        )
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise PersistenceError(
            f"cannot write {path}: the folder {Path(path).parent} does not exist; create it"
        )
    if target.exists() and not target.is_file():
        raise PersistenceError(f"cannot write {path}: it is not a regular file; name a file")
    return target


def _unwritable(path: FilePath, error: OSError) -> PersistenceError:
    return PersistenceError(f"cannot write {path}: {error.strerror or error}")


def is_database(path: Path) -> bool:
    # An open database has a log beside it. Reading its header here would drop this process's locks on it.
    try:
        if not path.is_file():
            return False
        if Path(f"{path.resolve()}-wal").exists():
            return True
        with path.open("rb") as file:
            return file.read(len(_DATABASE_MAGIC)) == _DATABASE_MAGIC
    except OSError:
        return False


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
