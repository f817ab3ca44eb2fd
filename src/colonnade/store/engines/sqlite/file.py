"""The database file: making one, recognising one, and connecting to it with page checksums on."""

import functools
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import apsw

from colonnade.atomic import replacing
from colonnade.errors import PersistenceError, UsageError
from colonnade.paths import FilePath
from colonnade.store.engines.refusals import check_format, no_store
from colonnade.store.engines.url import real_path

APPLICATION_ID = int.from_bytes(b"Clnd")
FORMAT_VERSION = 1
PAGE_BYTES = 4096
CHECKSUM_BYTES = 8
BUSY_TIMEOUT_S = 60
RESTORE = "restore it from a backup"

# apsw decodes text from the file as it reads, so damage can also surface as bad UTF-8.
FAILURES = (apsw.Error, UnicodeDecodeError)

_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sH2xB39xI4xI")
_SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE families (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
    CREATE TABLE last_commit (one INTEGER PRIMARY KEY, number INTEGER NOT NULL, time_s REAL NOT NULL);
"""


def connect_to_memory() -> apsw.Connection:
    connection = apsw.Connection(":memory:")
    connection.reserve_bytes("main", CHECKSUM_BYTES)  # A backup copies pages as they are.
    connection.pragma("temp_store", "MEMORY")
    connection.execute(_SCHEMA)
    _add_functions(connection)
    return connection


def connect(path: Path) -> apsw.Connection:
    """A connection to an existing store. Any other file is refused before SQLite can write to it."""
    connection = _open(path)
    try:
        connection.set_busy_timeout(BUSY_TIMEOUT_S * 1000)
        _check_header(connection, path)
        check_format(path, connection.pragma("user_version"), newest=FORMAT_VERSION)
        connection.execute(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF;"
            "PRAGMA cache_size = -32768; PRAGMA mmap_size = 0; PRAGMA journal_size_limit = 16777216"
        )
        _add_functions(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def locate(location: FilePath, *, create: bool) -> Path:
    """The real path of a store's file, which is made if it is absent and `create` allows."""
    if os.fspath(location) in ("", ":memory:"):
        raise UsageError(f"{location!r} is not a file's path; give one, or no location to work in memory")
    path = real_path(location)
    if not os.path.exists(path):  # noqa: PTH110
        if not create:
            raise no_store(location)
        create_new(path, lambda _connection: None)
    elif not path.is_file():
        raise PersistenceError(f"{location} is not a file; name a database file, such as colonnade.db")
    return path


def create_new(path: Path, fill: Callable[[apsw.Connection], object]) -> bool:
    """Make a store that appears whole or not at all. If there is a file already, return `False`."""
    try:
        with _only_creator(path.parent):
            if path.exists():
                return False
            with replacing(path) as draft:
                _write_draft(draft, fill)
                # SQLite would replay the log of a deleted store into this one.
                for suffix in ("-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
    except FAILURES as error:
        raise explained(error, path) from error
    except OSError as error:
        raise PersistenceError(f"cannot write {path}: {error.strerror}") from error
    return True


def is_intact(blob: object, crc: object) -> bool:
    """Page checksums pass a page of zeros, and a page in the wrong place. A long value's own CRC does not."""
    return isinstance(blob, bytes) and zlib.crc32(blob) == crc


def damaged(where: object, how: object) -> PersistenceError:
    return PersistenceError(f"{where} is damaged ({how}); {RESTORE}")


def explained(error: Exception, where: object) -> PersistenceError:
    """What a failure of SQLite means to a user."""
    if isinstance(error, apsw.FullError):
        return PersistenceError(f"cannot write {where}: the disk is full; free some space and try again")
    if isinstance(error, apsw.ReadOnlyError | apsw.CantOpenError | apsw.PermissionsError):
        return PersistenceError(f"cannot use {where} ({error}); both it and its folder must be writable")
    if isinstance(error, apsw.BusyError):
        return PersistenceError(
            f"another program has held {where} for {BUSY_TIMEOUT_S} s; close it and retry"
        )
    if isinstance(error, apsw.TooBigError):
        return PersistenceError(f"cannot write {where}: a blob is larger than 1 GB; write it in parts")
    if isinstance(error, apsw.IOError):
        if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_DATA:
            return damaged(where, "a page fails its checksum")
        return PersistenceError(f"cannot read or write {where} ({error}); check the disk and its free space")
    return damaged(where, error)


def _open(path: Path) -> apsw.Connection:
    return apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE, vfs=_checksum_vfs())


def _write_draft(draft: Path, fill: Callable[[apsw.Connection], object]) -> None:
    with closing(_open(draft)) as connection:
        connection.reserve_bytes("main", CHECKSUM_BYTES)
        connection.execute(f"PRAGMA page_size = {PAGE_BYTES}").fetchall()
        # A draft needs no journal or sync: it is thrown away on failure, and synced on success.
        connection.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        connection.execute(_SCHEMA)
        fill(connection)
        connection.pragma("journal_mode", "WAL")


@functools.cache
def _checksum_vfs() -> str:
    from apsw import sqlite_extra

    default = apsw.vfs_names()[0]
    loader = apsw.Connection(":memory:")
    sqlite_extra.load(loader, "cksumvfs")
    loader.close()
    # The extension makes itself the default, which would change the program's other databases.
    apsw.set_default_vfs(default)
    return "cksmvfs"


def _check_header(connection: apsw.Connection, path: Path) -> None:
    # Read through SQLite: closing a descriptor of our own would drop this process's locks on the file.
    whole, header = connection.read("main", 0, 0, _HEADER.size)
    magic, page_bytes, checksum_bytes, version, application = _HEADER.unpack(header.ljust(_HEADER.size))
    size_bytes = path.stat().st_size
    if size_bytes == 0:
        raise PersistenceError(f"{path} is an empty file; remove it to start a new store, or {RESTORE}")
    if header.startswith(b'{"format"'):
        raise PersistenceError(f"{path} looks like a save file; use Keyspace.load or `colonnade cells load`")
    if not whole or magic != _MAGIC or application != APPLICATION_ID:
        raise PersistenceError(
            f"{path} is not a Colonnade store, or its header is damaged; name another file"
        )
    check_format(path, version, newest=FORMAT_VERSION)
    if (page_bytes, checksum_bytes) != (PAGE_BYTES, CHECKSUM_BYTES):
        raise damaged(path, "its page checksums are off")
    # A full disk can cut a checkpoint short, but then the log still holds the page.
    if size_bytes % PAGE_BYTES and not _has_log(path):
        raise damaged(path, "it ends inside a page")


def _has_log(path: Path) -> bool:
    log = Path(f"{path}-wal")
    return log.exists() and log.stat().st_size > 0


def _add_functions(connection: apsw.Connection) -> None:
    connection.create_scalar_function("checked", _checked, 2)


def _checked(*arguments: Any) -> Any:
    if not is_intact(*arguments):
        raise apsw.CorruptError("a long value fails its checksum")
    return arguments[0]


def open_turnstile(connection: apsw.Connection) -> int:
    """A descriptor for writers to queue on. Of the store's three files, SQLite locks all but the log."""
    try:
        return os.open(connection.filename_wal, os.O_RDONLY)
    except OSError as error:
        raise PersistenceError(f"cannot open {connection.filename_wal}: {error.strerror}") from error


def take_turn(descriptor: int) -> None:
    """Wait until no one else has a turn on this file. On Windows, SQLite's own retries do the waiting."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def end_turn(descriptor: int) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def _only_creator(folder: Path) -> Iterator[None]:
    if sys.platform == "win32" or not folder.is_dir():
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        take_turn(descriptor)
        yield
    finally:
        end_turn(descriptor)
        os.close(descriptor)
