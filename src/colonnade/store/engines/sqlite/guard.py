"""Guards a store's file against what other programs do to it.

`cksumvfs` gives a page its checksum at the checkpoint. Any SQLite that closes the file last makes a
checkpoint too, with no checksums, and deletes the log. So the log has a second name, which outlives that,
and from which the next open adds the checksums.

A file that is removed or replaced while open is noticed by its inode and its `revision`, which are checked
around each commit and after reads. A log is replayed only into the file whose revision it carries on.
"""

import os
import threading
import time
import weakref
from contextlib import suppress
from io import FileIO
from pathlib import Path

import apsw

from colonnade.errors import PersistenceError
from colonnade.store.engines.sqlite import failures, file, locks, revision, wal
from colonnade.store.engines.sqlite.revision import Revision

READ_CHECK_INTERVAL_S = 0.0001
"""Asking the system costs a fifth of a read, so reads that come closer than this share one answer."""


class Guard:
    """Opens and closes all of this process's connections to one file.

    There is one for each file, since closing any descriptor of a file drops the process's locks on it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_epoch = False
        self.trusted_until_s = 0.0
        self._log, self._kept_log, self._index = file.side_files(path)
        self._name, self._log_name = str(path), str(self._log)
        self._lock = threading.RLock()
        self._connections = 0
        self._held: list[FileIO] = []
        self._inode = _inode(path)
        self._log_inode: int | None = None
        self._changed: tuple[int, int] | None = None
        self._revision = Revision()
        self._is_lost = False

    @classmethod
    def of(cls, path: Path) -> "Guard":
        """The file's guard, which is a new one if the path has come to lead to another store."""
        with locks.folder(path.parent):
            guard = _guards.get(path)
            if (
                guard is None
                or guard._inode != _inode(path)
                or not (guard._connections or guard._is_unchanged())
            ):
                guard = _guards[path] = cls(path)
            return guard

    def _is_unchanged(self) -> bool:
        try:
            with FileIO(self.path) as database:
                return not self._is_lost and self._revision.may_become(wal.revision_of(database))
        except OSError:
            return False

    def connect(self, *, checksums: bool) -> apsw.Connection:
        try:
            with locks.folder(self.path.parent), self._lock:
                self._connections += 1
                try:
                    return self._connect(checksums)
                except BaseException:
                    self._count_out()
                    raise
        except OSError as error:
            raise failures.unusable(self.path, error.strerror) from error

    def disconnect(self, connection: apsw.Connection) -> None:
        with locks.folder(self.path.parent), self._lock:
            try:
                if not self._is_whole():
                    file.leave_log_at_close(connection, True)
                elif self._connections == 1:
                    with suppress(*failures.FAILURES):
                        if not file.leaves_log_at_close(connection):
                            file.try_to_empty_log(connection)
                    for held in self._held:
                        locks.release(held)
                connection.close(force=True)
                if self._connections == 1 and not self._is_lost and not self._log.exists():
                    # If this fails, the next open does it.
                    with suppress(OSError):
                        self._settle_kept_log()
            finally:
                self._count_out()

    def check(self) -> None:
        """Raise unless the path still leads to the store that was opened."""
        now_s = time.monotonic()
        if not self._is_whole():
            self.trusted_until_s = 0.0
            raise PersistenceError(
                f"{self.path} or its log was removed or replaced while it was open; "
                "close the store, or restart the server, and open it again"
            )
        self.trusted_until_s = now_s + READ_CHECK_INTERVAL_S

    def check_snapshot(self, seen: Revision) -> None:
        """As `check`, at the end of a snapshot. Its lock keeps every later commit out of the file itself."""
        self.check()
        if self._revision.number > seen.number:
            raise PersistenceError(
                f"a snapshot of {self.path} lost its lock, as when this process closes a sqlite3 connection "
                "to the file meanwhile, and may have seen later writes; read it again"
            )

    def _is_whole(self) -> bool:
        try:
            status = os.stat(self._name)  # noqa: PTH116
            if (
                status.st_ino != self._inode
                or (self._log_inode is not None and self._log_inode != os.stat(self._log_name).st_ino)  # noqa: PTH116
                or (
                    (changed := (status.st_ctime_ns, status.st_size)) != self._changed
                    and not self._is_checkpoint(changed)
                )
            ):
                self._is_lost = True
        except (FileNotFoundError, NotADirectoryError):
            self._is_lost = True
        except OSError as error:
            raise failures.unusable(self.path, error.strerror) from error
        return not self._is_lost

    def _is_checkpoint(self, changed: tuple[int, int]) -> bool:
        """Whether a change to the file is a checkpoint, and not another file's bytes copied over it."""
        # Always the folder first: the collector may close a forgotten store here, which takes that lock.
        with locks.folder(self.path.parent), self._lock:
            if not self._held:
                return True
            # A checkpoint may be writing the page just as it is read, so a bad answer is asked for twice.
            for _ in range(2):
                found = wal.revision_of(self._held[0])
                if self._revision.may_become(found) and (self._log_inode is None or self._belongs(self._log)):
                    self._changed, self._revision = changed, found
                    return True
            return False

    def _connect(self, checksums: bool) -> apsw.Connection:
        is_first = not self._held
        if is_first:
            self._held.append(FileIO(self.path, "r+"))
            # From here on no other program can be the last to close.
            if not locks.share_database(self._held[0], timeout_s=file.BUSY_TIMEOUT_S):
                raise failures.busy(self.path)
        self.check()
        if is_first:
            self._recover()
        logged = _last_number(self._log) if is_first and checksums else 0
        connection = file.connect(self.path, checksums=checksums)
        try:
            if is_first:
                self._check_recovery(connection, logged)
                self._keep_log()
            if checksums:
                file.leave_log_at_close(connection, False)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_recovery(self, connection: apsw.Connection, logged: int) -> None:
        with connection:
            if not revision.is_of_one_epoch(connection):
                raise failures.mixed(self.path)
            # Only the last commit can have been cut short, since each is synced before the next begins.
            if logged > revision.current(connection).number + 1:
                raise PersistenceError(
                    f"{failures.damaged(self._log, 'commits in it cannot be read')}, "
                    f"or keep the earlier commits with {failures.repair_command(self.path)}"
                )

    def _recover(self) -> None:
        if self._log.exists() and not self._belongs(self._log):
            raise PersistenceError(
                f"{self._log} is the log of another file than {self.path}, as when a backup is copied over "
                "a store, and the two are never mixed; use `colonnade restore BACKUP`"
            )
        if _inode(self._kept_log) in (None, _inode(self._log)):
            return
        if (
            not self._log.exists()
            and self._belongs(self._kept_log)
            and _last_number(self._kept_log) > self._revision.number
        ):
            # The log was deleted with no checkpoint.
            os.link(self._kept_log, self._log)
        else:
            self._settle_kept_log()

    def _settle_kept_log(self) -> None:
        with FileIO(self._kept_log) as log:
            wal.add_checksums(log, self._held[0])
        self._kept_log.unlink()

    def _keep_log(self) -> None:
        self._log_inode = _inode(self._log)
        if self._log_inode is not None:
            # It is there already, or the file system has no hard links.
            with suppress(OSError):
                os.link(self._log, self._kept_log)
            self._held.append(FileIO(self._index))
            locks.share_index(self._held[1])

    def _belongs(self, path: Path) -> bool:
        with FileIO(path) as log:
            return wal.belongs(log, self._held[0])

    def _count_out(self) -> None:
        self._connections -= 1
        if not self._connections:
            self._log_inode, self._changed, self.has_epoch = None, None, False
            while self._held:
                self._held.pop().close()


def _last_number(path: Path) -> int:
    with suppress(FileNotFoundError), FileIO(path) as log:
        return wal.last_number(log)
    return 0


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def is_open_here(path: Path) -> bool:
    guard = _guards.get(path)
    return guard is not None and guard._connections > 0 and guard._inode == _inode(path)


_guards: weakref.WeakValueDictionary[Path, Guard] = weakref.WeakValueDictionary()
