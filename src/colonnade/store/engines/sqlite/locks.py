"""The kernel's file locks. Windows has none of these, and SQLite's own locks do the work there."""

import os
import struct
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from zlib import crc32

if sys.platform != "win32":
    import fcntl

HAS_RANGES = sys.platform == "linux"
"""Whether an open file can lock ranges beside its `flock`. Without that, any writer holds the whole store."""

# Ranges of the log, as start and length. The rest stand for tables.
_QUEUE, _UPKEEP, _EVERY_TABLE = (0, 1), (1, 1), (2, 0)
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


def queue_for_turn(descriptor: int) -> None:
    """As `take_turn`, but behind whoever is waiting. Long work would take its next turn before they woke."""
    _lock_range(descriptor, "F_WRLCK", _QUEUE, wait=True)
    try:
        take_turn(descriptor)
    finally:
        _lock_range(descriptor, "F_UNLCK", _QUEUE)


def lock_tables(descriptor: int, tables: Sequence[str], *, alone: bool, wait: bool) -> bool:
    """Lock all of these, or every table if none is named. It holds none while it waits for one."""
    kind, spans = "F_WRLCK" if alone else "F_RDLCK", _spans(tables)
    while busy := next((span for span in spans if not _lock_range(descriptor, kind, span)), None):
        unlock_tables(descriptor, tables)
        if not wait:
            return False
        _lock_range(descriptor, kind, busy, wait=True)
    return True


def unlock_tables(descriptor: int, tables: Sequence[str]) -> None:
    for span in _spans(tables):
        _lock_range(descriptor, "F_UNLCK", span)


def _spans(tables: Sequence[str]) -> list[tuple[int, int]]:
    return [(_EVERY_TABLE[0] + crc32(table.encode()), 1) for table in tables] or [_EVERY_TABLE]


@contextmanager
def upkeep(descriptor: int, *, wait: bool) -> Iterator[bool]:
    """Hold the lock of whoever is giving space back, and yield whether it was got."""
    try:
        yield _lock_range(descriptor, "F_WRLCK", _UPKEEP, wait=wait)
    finally:
        _lock_range(descriptor, "F_UNLCK", _UPKEEP)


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


def _lock_range(descriptor: int, kind: str, span: tuple[int, int], *, wait: bool = False) -> bool:
    return not HAS_RANGES or _lock(descriptor, kind, *span, wait=wait)


def _lock(file: FileIO | int, kind: str, start: int, length: int, *, wait: bool = False) -> bool:
    """Lock as the open file where the system can, since a lock of the process never stops that process.

    Python's `sqlite3` is a second copy of SQLite, which would take itself for the file's only user.
    """
    try:
        if sys.platform == "linux":
            request = struct.pack("hhqqi4x", getattr(fcntl, kind), os.SEEK_SET, start, length, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
        elif sys.platform != "win32":
            request = struct.pack("qqihh", start, length, 0, getattr(fcntl, kind), os.SEEK_SET)
            fcntl.fcntl(file, getattr(fcntl, "F_OFD_SETLK", fcntl.F_SETLK), request)
    except (BlockingIOError, PermissionError):
        return False
    return True
