"""The database file: making one, recognising one, and connecting to it with page checksums on."""

import functools
import os
import re
import struct
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw

from colonnade.atomic import drafting, is_draft, publish
from colonnade.errors import PersistenceError, UsageError
from colonnade.paths import FilePath
from colonnade.store.engines.refusals import check_format, no_store
from colonnade.store.engines.sqlite import locks, revision
from colonnade.store.engines.sqlite.failures import FAILURES, RESTORE, damaged, explained
from colonnade.store.engines.sqlite.revision import FORMAT_VERSION
from colonnade.store.engines.sqlite.tables import STAGED_SQL
from colonnade.store.engines.url import real_path

APPLICATION_ID = int.from_bytes(b"Clnd")
PAGE_BYTES = 4096
CHECKSUM_BYTES = 8
BUSY_TIMEOUT_S = 60

MOUNTS = Path("/proc/self/mounts")

# The log's index is shared memory, which one machine cannot see of another.
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|gpfs|fuse\.(glusterfs|sshfs|s3fs|gcsfuse)")
_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sH2xB39xI4xI")
_SCHEMA = f"""
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    {STAGED_SQL};
    CREATE TABLE last_commit (one INTEGER PRIMARY KEY, number INTEGER NOT NULL, time_s REAL NOT NULL);
    CREATE TABLE families (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
"""
# An erase counts on every freed page being zeroed. Staging renames tables that views go on naming.
_SETTINGS = "PRAGMA secure_delete = ON; PRAGMA legacy_alter_table = ON"
# VACUUM lays tables out in this order, and the revision must keep its page.
ORDER_SQL = f"""{STAGED_SQL}; PRAGMA writable_schema = ON;
    UPDATE sqlite_schema SET rowid = -2 WHERE name = 'staged';
    UPDATE sqlite_schema SET rowid = -1 WHERE name = 'last_commit';
    PRAGMA writable_schema = RESET"""


def connect_to_memory() -> apsw.Connection:
    connection = apsw.Connection(":memory:")
    connection.reserve_bytes("main", CHECKSUM_BYTES)  # A backup copies pages as they are.
    connection.pragma("temp_store", "MEMORY")
    connection.execute(_SCHEMA + _SETTINGS).fetchall()
    connection.create_scalar_function("checked", _checked, 2)
    return connection


def connect(path: Path, *, checksums: bool) -> apsw.Connection:
    """A connection to an existing store. Any other file is refused before SQLite can write to it."""
    connection = _open(path)
    try:
        connection.set_busy_timeout(BUSY_TIMEOUT_S * 1000)
        leave_log_at_close(connection, has_log(path))
        _check_header(connection, path)
        if not checksums:
            connection.pragma("checksum_verification", "OFF")
        check_format(path, connection.pragma("user_version"), newest=FORMAT_VERSION)
        connection.execute(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF;"
            "PRAGMA cache_size = -32768; PRAGMA mmap_size = 0; PRAGMA journal_size_limit = 16777216"
        )
        connection.execute(_SETTINGS).fetchall()
        connection.create_scalar_function("checked", _checked, 2)
    except BaseException:
        connection.close()
        raise
    return connection


def leave_log_at_close(connection: apsw.Connection, leave: bool) -> None:
    """Stop or allow the checkpoint at close, which does harm unless the log and the file belong together."""
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(leave))


def leaves_log_at_close(connection: apsw.Connection) -> bool:
    return bool(connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, -1))


def try_to_empty_log(connection: apsw.Connection, *, wait_s: float = 0) -> bool:
    """Copy as much of the log into the file as readers allow, and say whether it is now empty."""
    connection.set_busy_timeout(int(wait_s * 1000))
    try:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    finally:
        connection.set_busy_timeout(BUSY_TIMEOUT_S * 1000)


def side_files(path: Path) -> tuple[Path, Path, Path]:
    """The log, its second name, and its index."""
    return Path(f"{path}-wal"), Path(f"{path}-wal-kept"), Path(f"{path}-shm")


def locate(location: FilePath, *, create: bool) -> Path:
    """The real path of a store's file, which is made if it is absent and `create` allows."""
    if os.fspath(location) in ("", ":memory:"):
        raise UsageError(f"{location!r} is not a file's path; give one, or no location to work in memory")
    path = real_path(location)
    if not is_draft(path) and _NETWORK_FILE_SYSTEMS.fullmatch(kind := _file_system(path)):
        raise PersistenceError(
            f"{location} is on a network file system ({kind}), where two machines would damage it; "
            "keep the store on a local disk, or in PostgreSQL"
        )
    if not os.path.exists(path):  # noqa: PTH110
        if not create:
            raise no_store(location)
        create_new(path, write_draft)
    elif not path.is_file():
        raise PersistenceError(f"{location} is not a file; name a database file, such as colonnade.db")
    return path


def create_new(path: Path, write: Callable[[Path], object], *, no_wider_than: FilePath | None = None) -> bool:
    """Make a store that appears whole or not at all. If there is a file already, return `False`."""
    if os.path.exists(path):  # noqa: PTH110
        return False
    with drafting(path, no_wider_than=no_wider_than) as draft:
        try:
            write(draft)
        except FAILURES as error:
            raise explained(error, path) from error
        with locks.folder(path.parent):
            if path.exists():
                return False
            # SQLite would replay the log of a deleted store into this one.
            publish(draft, path, removing=side_files(path))
    return True


def is_intact(blob: object, crc: object) -> bool:
    """Whether a long value has its CRC, which catches the zeroed or misplaced page that checksums pass."""
    return isinstance(blob, bytes) and zlib.crc32(blob) == crc


def _file_system(path: Path) -> str:
    """The kind of file system that holds a path, where the system lists its mounts."""
    try:
        mounts = [line.split(" ") for line in os.fsdecode(MOUNTS.read_bytes()).split("\n") if line]
    except OSError:
        return ""
    kinds = {point.replace(r"\040", " "): kind for _device, point, kind, *_ in mounts}
    return next((kinds[place] for place in map(str, (path, *path.parents)) if place in kinds), "")


def _open(path: Path) -> apsw.Connection:
    return apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE, vfs=_checksum_vfs())


def write_draft(draft: Path, source: apsw.Connection | None = None) -> None:
    """Make an empty file a store, with the pages of `source` if there is one."""
    with closing(_open(draft)) as connection:
        connection.reserve_bytes("main", CHECKSUM_BYTES)
        connection.execute(f"PRAGMA page_size = {PAGE_BYTES}").fetchall()
        # A draft needs no journal or sync: it is thrown away on failure, and synced on success.
        connection.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        connection.execute(_SCHEMA)
        if source is not None:
            with connection.backup("main", source, "main") as backup:
                backup.step()
        revision.begin_epoch(connection, new_store=True)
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
    if size_bytes % PAGE_BYTES and not has_log(path):
        raise damaged(path, "it ends inside a page")


def has_log(path: Path) -> bool:
    log = Path(f"{path}-wal")
    return log.exists() and log.stat().st_size > 0


def _checked(*arguments: Any) -> Any:
    """SQL's `checked(value, crc)`."""
    if not is_intact(*arguments):
        raise apsw.CorruptError("a value is out of place or fails its checksum")
    return arguments[0]
