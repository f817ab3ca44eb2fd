"""Replacing a closed store's file and its log with a draft, atomically."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import FileIO
from pathlib import Path

from colonnade.atomic import drafting, publish
from colonnade.errors import PersistenceError
from colonnade.store.engines.sqlite import file, guard, locks
from colonnade.store.engines.sqlite.engine import SQLiteEngine


@contextmanager
def replacing_with_backup(target: Path, backup: Path) -> Iterator[Path]:
    """Yield a copy of the backup, which becomes `target` if the block succeeds."""
    with drafting(target, no_wider_than=backup) as draft:
        _refuse_if_open(target)
        if any(map(Path.exists, file.side_files(backup))):
            with closing(SQLiteEngine(backup, create=False)) as engine:
                engine.copy_into(draft)
        else:
            # The backup is not opened, so it may be read-only.
            shutil.copyfile(backup, draft)
        yield draft
        _swap(draft, target)


@contextmanager
def replacing_checksums(target: Path) -> Iterator[Path]:
    """Yield a copy of the store with new page checksums, which becomes `target` if the block succeeds."""
    with drafting(target, no_wider_than=target) as draft:
        _refuse_if_open(target)
        with closing(SQLiteEngine(target, create=False, checksums=False)) as engine:
            # Noted before the copy, so that a write during the copy is noticed too.
            copied_ns = _written_ns(target)
            engine.copy_into(draft)
        yield draft
        with locks.folder(target.parent):
            if _written_ns(target) != copied_ns:
                raise PersistenceError(f"{target} was written to during its repair; repair it again")
            _swap(draft, target)


def _written_ns(path: Path) -> int:
    """When the store was last written. A commit may have reached only its log."""
    files = [path, Path(f"{path}-wal")] if file.has_log(path) else [path]
    return max(each.stat().st_mtime_ns for each in files)


def _swap(draft: Path, target: Path) -> None:
    with locks.folder(target.parent):
        # This empties the log of a store that opens, so a crash below leaves that store whole.
        with suppress(PersistenceError):
            SQLiteEngine(target, create=False).close()
        with _only_user(target):
            if target.exists() and os.name == "posix":
                with suppress(PermissionError):
                    os.chown(draft, target.stat().st_uid, target.stat().st_gid)
                shutil.copymode(target, draft)
            publish(draft, target, removing=file.side_files(target))


def _refuse_if_open(target: Path) -> None:
    with _only_user(target):
        pass


@contextmanager
def _only_user(target: Path) -> Iterator[None]:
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
