"""The kernel's file locks. Windows has none of these, and SQLite's own locks do the work there."""

import os
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# The bytes that each SQLite connection locks for as long as it is open, as start and length.
_DATABASE_IN_USE = (2**30 + 2, 510)
_INDEX_IN_USE = (128, 1)


class _HeldFolders(threading.local):
    """The folders whose locks the calling thread holds."""

    folders: frozenset[Path] = frozenset()


_thread = _HeldFolders()


def take_turn(descriptor: int) -> None:
    """Wait until no one else has a turn on this file."""
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def end_turn(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def folder(path: Path) -> Iterator[None]:
    """Hold the lock for opening, closing, creating or replacing the stores in a folder. Blocks nest."""
    before = _thread.folders
    with ExitStack() as stack:
        _thread.folders |= {path}
        stack.callback(setattr, _thread, "folders", before)
        if path not in before:
            # A folder that cannot be opened is reported by whatever then uses it.
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                take_turn(descriptor)
                stack.callback(end_turn, descriptor)
        yield


def share_database(database: FileIO, *, timeout_s: float) -> bool:
    """Take the shared lock of an open connection. `False` means that the wait timed out."""
    deadline_s = time.monotonic() + timeout_s
    while not _lock(database, "F_RDLCK", *_DATABASE_IN_USE):
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.01)
    return True


def share_index(index: FileIO) -> None:
    _lock(index, "F_RDLCK", *_INDEX_IN_USE)


def own_database(database: FileIO) -> bool:
    """Take the exclusive lock. `False` means that some program has the file open."""
    return _lock(database, "F_WRLCK", *_DATABASE_IN_USE)


def release(file: FileIO) -> None:
    _lock(file, "F_UNLCK", 0, 0)


def _lock(file: FileIO, kind: str, start: int, length: int) -> bool:
    """Lock as the open file where the system can, since a lock of the process never stops that process.

    Python's `sqlite3` is a second copy of SQLite, which would take itself for the file's only user.
    """
    try:
        if sys.platform == "linux":
            request = struct.pack("hhqqi4x", getattr(fcntl, kind), os.SEEK_SET, start, length, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)
        elif sys.platform != "win32":
            request = struct.pack("qqihh", start, length, 0, getattr(fcntl, kind), os.SEEK_SET)
            fcntl.fcntl(file, getattr(fcntl, "F_OFD_SETLK", fcntl.F_SETLK), request)
    except (BlockingIOError, PermissionError):
        return False
    return True
