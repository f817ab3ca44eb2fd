"""Files that appear whole or not at all, and never in the place of a database."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from colonnade.errors import PersistenceError, UsageError
from colonnade.paths import FilePath

_DATABASE_MAGIC = b"SQLite format 3\0"


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a draft's path beside `path`, which durably becomes `path` if the block succeeds."""
    try:
        target = _target(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    draft = target.with_name(f".draft-{os.urandom(6).hex()}{''.join(target.suffixes[-2:])}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        _sync(draft, os.O_RDWR)
        draft.replace(target)
        if os.name == "posix":
            _sync(target.parent, os.O_RDONLY)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _target(path: FilePath) -> Path:
    if re.match(r"[A-Za-z][\w+]+:/", os.fspath(path)):
        # A URL can hold a password, so it is not repeated.
        raise UsageError("only local files are written, and this is a URL; name a file")
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise PersistenceError(
            f"cannot write {path}: the folder {Path(path).parent} does not exist; create it"
        )
    if target.exists() and not target.is_file():
        raise PersistenceError(f"cannot write {path}: it is not a regular file; name a file")
    if is_database(target):
        raise UsageError(f"{path} is a database, and saving would destroy it; name another file")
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
