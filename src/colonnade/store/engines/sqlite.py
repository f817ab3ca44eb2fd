"""The default engine: one SQLite file with page checksums, or the same tables in memory.

A family is three tables. `rows` is ordered by key. A value that would not fit its page goes to `long`
instead, which keeps searches quick and gives the value a checksum of its own. `log` holds the blobs.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zlib import crc32

import apsw
import msgspec

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import refusals, sqlite_file
from colonnade.store.engines.base import Commit, LogEntry
from colonnade.store.engines.sqlite_pool import FilePool, MemoryPool
from colonnade.store.engines.sqlite_session import FAILURES, Sessions

# SQLite keeps a record in its page up to 1,000 bytes, header included.
INLINE_BYTES = 990
ROWS_PER_INSERT = 64
FIRST_PAGE_ROWS = 16
PAGE_ROWS = 1024
PAGE_BYTES = 4 * 2**20


class SQLiteEngine:
    """An `Engine` on the file at `location`, or in memory if that is `None`."""

    transactional = True

    def __init__(self, location: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        self._sessions = Sessions(MemoryPool() if location is None else FilePool(_found(location, create)))
        self._query = self._sessions.query
        self.families()

    def now_s(self) -> float:
        return time.time()

    def families(self) -> dict[str, int]:
        return dict(self._query("SELECT name, number FROM families ORDER BY name"))

    def create_family(self, name: str) -> int | None:
        # A counter would give the same number out again after a rollback.
        family = int.from_bytes(os.urandom(6))
        with self.transaction():
            if not self._query("INSERT OR IGNORE INTO families VALUES (?, ?) RETURNING 1", (family, name)):
                return None
            self._query(f"""
                CREATE TABLE family_{family}_rows (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
                CREATE TABLE family_{family}_long (key TEXT NOT NULL UNIQUE, crc INTEGER, value BLOB);
                CREATE TABLE family_{family}_log (
                    position INTEGER PRIMARY KEY AUTOINCREMENT,
                    label_crc INTEGER, blob_crc INTEGER, label BLOB, blob BLOB
                )""")
        return family

    def drop_family(self, family: int) -> None:
        with self.transaction():
            for table in ("rows", "long", "log"):
                self._query(f"DROP TABLE family_{family}_{table}")
            self._query("DELETE FROM families WHERE number = ?", (family,))

    def read(self, family: int, key: str) -> bytes | None:
        found = self._query(_read_sql(family), (key,))
        return found[0][0] if found else None

    def read_many(self, family: int, keys: Sequence[str]) -> list[bytes | None]:
        found = self._query(
            f"SELECT iif(r.key IS NULL, NULL, {_value_sql(family)}) FROM json_each(?) AS wanted"
            f" LEFT JOIN family_{family}_rows AS r ON r.key = wanted.value",
            (msgspec.json.encode(keys).decode(),),
        )
        return [value for (value,) in found]

    def read_across(self, places: Sequence[tuple[int, str]]) -> list[bytes | None]:
        if not places:
            return []
        families, keys = zip(*places, strict=True)
        return list(self._query(_read_across_sql(families), keys)[0])

    def scan(
        self, family: int, start: str | None = None, stop: str | None = None, *, reverse: bool = False
    ) -> Iterator[list[tuple[str, bytes]]]:
        # Each page is its own query, so a scan that is left half read holds nothing open.
        start, page_rows = start or "", FIRST_PAGE_ROWS
        while page := self._page(family, start, stop, reverse, page_rows):
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + "\0", stop)
            page_rows = min(8 * page_rows, PAGE_ROWS)
            yield page

    def _page(
        self, family: int, start: str, stop: str | None, reverse: bool, rows: int
    ) -> list[tuple[str, bytes]]:
        sql = (
            f"SELECT key, {_value_sql(family)} FROM family_{family}_rows AS r WHERE key >= ?"
            f" {'' if stop is None else 'AND key < ?'} ORDER BY key {'DESC' if reverse else ''} LIMIT {rows}"
        )
        page, size_bytes = [], 0
        with self._sessions.connection() as connection, closing(connection.cursor()) as cursor:
            for row in cursor.execute(sql, (start,) if stop is None else (start, stop)):
                page.append(row)
                size_bytes += len(row[1])
                if size_bytes > PAGE_BYTES:
                    break
        # A page in the wrong place can end a run with an earlier key, and the scan would go round for ever.
        last = page[-1][0] if page else start
        if page and not (isinstance(last, str) and start <= last and (stop is None or last < stop)):
            raise sqlite_file.damaged(self._sessions.pool.where, "its keys are out of order")
        return page

    def change(
        self, family: int, keys: Sequence[str], rule: Callable[[str, bytes | None], bytes | None]
    ) -> None:
        with self.transaction():
            before = dict(zip(keys, self.read_many(family, keys), strict=True))
            after = before.copy()
            for key in keys:
                after[key] = rule(key, after[key])
            self._write(family, {key: value for key, value in after.items() if value != before[key]})

    def write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        remaining = iter(rows)
        with self.transaction():
            while batch := dict(islice(remaining, 8192)):
                self._write(family, batch)

    def _write(self, family: int, rows: dict[str, bytes | None]) -> None:
        table, long = f"family_{family}_rows", f"family_{family}_long"
        short, others = _by_size(rows)
        with self._sessions.connection() as connection:
            if self._query(f"SELECT 1 FROM {long} LIMIT 1"):
                connection.executemany(f"DELETE FROM {long} WHERE key = ?", zip(rows))
            _insert(connection, table, short)
            for key, value in others.items():
                if value is None:
                    connection.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
                else:
                    connection.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, NULL)", (key,))
                    connection.execute(f"INSERT INTO {long} VALUES (?, ?, ?)", (key, crc32(value), value))

    def transaction(self) -> AbstractContextManager[None]:
        return self._sessions.transaction()

    def snapshot(self) -> AbstractContextManager[None]:
        return self._sessions.snapshot()

    def stamp(self, now_s: float | None) -> Commit:
        thread = self._sessions.thread
        if not thread.writing:
            raise UsageError("only a transaction has a commit; call stamp() inside transaction()")
        if thread.commit is None:
            now_s = self.now_s() if now_s is None else float(now_s)
            last = self.last_commit() or Commit(0, now_s)
            commit = Commit(last.number + 1, max(last.time_s, now_s))
            self.restore_commit(commit)
            thread.commit = commit
        return thread.commit

    def last_commit(self) -> Commit | None:
        found = self._query("SELECT number, time_s FROM last_commit")
        return Commit(*found[0]) if found else None

    def restore_commit(self, commit: Commit) -> None:
        with self.transaction():
            self._query("INSERT OR REPLACE INTO last_commit VALUES (1, ?, ?)", commit)

    def append(self, family: int, label: bytes, blob: bytes) -> int:
        with self.transaction():
            return self._insert_blob(family, None, label, blob)

    def restore_blobs(self, family: int, entries: Iterable[tuple[int, bytes, bytes]]) -> None:
        with self.transaction():
            for entry in entries:
                self._insert_blob(family, *entry)

    def _insert_blob(self, family: int, position: int | None, label: bytes, blob: bytes) -> int:
        [[position]] = self._query(
            f"INSERT INTO family_{family}_log VALUES (?, ?, ?, ?, ?); SELECT last_insert_rowid()",
            (position, crc32(label), crc32(blob), label, blob),
        )
        return int(position)

    def entries(self, family: int, *, after: int = 0) -> list[LogEntry]:
        found = self._query(
            f"SELECT position, checked(label, label_crc), length(blob) FROM family_{family}_log"
            " WHERE position > ? ORDER BY position",
            (after,),
        )
        return list(map(LogEntry._make, found))

    def read_blobs(self, family: int, positions: Sequence[int]) -> list[bytes]:
        found = self._query(
            f"SELECT blob_crc, blob FROM json_each(?) AS wanted"
            f" LEFT JOIN family_{family}_log ON position = wanted.value",
            (msgspec.json.encode(list(positions)).decode(),),
        )
        if any(blob is None or crc32(blob) != crc for crc, blob in found):
            raise sqlite_file.damaged(self._sessions.pool.where, "a blob is missing or fails its checksum")
        return [blob for _, blob in found]

    def remove_blobs(self, family: int, positions: Sequence[int]) -> None:
        with self.transaction():
            self._query(
                f"DELETE FROM family_{family}_log WHERE position IN (SELECT value FROM json_each(?))",
                (msgspec.json.encode(list(positions)).decode(),),
            )

    def reclaim(self) -> None:
        if self._sessions.thread.link is not None:
            raise UsageError("space cannot be given back inside a transaction or snapshot; do it afterwards")
        # Only a rewrite clears the copies of old rows that page splits leave behind.
        with self._sessions.only_writer():
            [(blocked, _, _)] = self._query("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        if blocked:
            raise PersistenceError(
                f"a long read of {self._sessions.pool.where} still holds the removed rows on disk; "
                "compact again when it has ended"
            )

    def verify(self) -> None:
        with self.snapshot():
            # Pages in the cache were checked when they were read, and the disk may have changed since.
            self._query("PRAGMA shrink_memory")
            [(finding,), *_] = self._query("PRAGMA integrity_check(1)")
            if finding != "ok":
                raise sqlite_file.damaged(self._sessions.pool.where, finding.splitlines()[-1])
            for family in self.families().values():
                self._verify_family(family)

    def _verify_family(self, family: int) -> None:
        [[long_rows, long_values, _]] = self._query(f"""SELECT
            (SELECT count({_value_sql(family)}) FROM family_{family}_rows AS r WHERE value IS NULL),
            (SELECT count(*) FROM family_{family}_long),
            (SELECT count(checked(label, label_crc)) + count(checked(blob, blob_crc))
                FROM family_{family}_log)
        """)
        if long_rows != long_values:
            raise sqlite_file.damaged(self._sessions.pool.where, "a long value has lost its row")

    def backup(self, path: str) -> None:
        def copy(target: apsw.Connection) -> None:
            with self._sessions.connection() as source, target.backup("main", source, "main") as backup:
                backup.step()

        if self._sessions.thread.writing:
            raise UsageError("a backup cannot be made inside a transaction; make it afterwards")
        with self.snapshot():
            self.verify()
            if not _create(Path(path).resolve(), copy):
                raise UsageError(f"{path} exists, and a backup never overwrites; name a new file")

    def close(self) -> None:
        if self._sessions.thread.link is not None:
            raise UsageError("cannot close inside a transaction or snapshot; leave its block first")
        self._sessions.pool.close()


def _found(location: str | os.PathLike[str], create: bool) -> Path:
    if os.fspath(location) in ("", ":memory:") or "\0" in os.fspath(location):
        raise UsageError(f"{location!r} is not a file's path; give one, or no location to work in memory")
    path = Path(os.path.realpath(os.path.expanduser(location)))  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        if not create:
            raise refusals.no_store(location)
        _create(path)
    elif not path.is_file():
        raise PersistenceError(f"{location} is not a file; name a database file, such as colonnade.db")
    return path


def _create(path: Path, fill: Callable[[apsw.Connection], object] = lambda _connection: None) -> bool:
    try:
        return sqlite_file.create(path, fill)
    except FAILURES as error:
        raise sqlite_file.explained(error, path) from error
    except OSError as error:
        raise PersistenceError(f"cannot write {path}: {error.strerror}") from error


def _by_size(rows: dict[str, Any]) -> tuple[dict[str, bytes], dict[str, bytes | None]]:
    """The rows that are sure to fit their page, at four bytes to a character of key, and the others."""
    if rows and all(rows.values()) and max(map(len, rows.values())) + 4 * max(map(len, rows)) <= INLINE_BYTES:
        return rows, {}
    others = {key: row for key, row in rows.items() if row is None or len(row) + 4 * len(key) > INLINE_BYTES}
    return {key: row for key, row in rows.items() if key not in others}, others


def _insert(connection: apsw.Connection, table: str, rows: dict[str, bytes]) -> None:
    """Many rows to a statement, since most of the cost of a statement is not in its rows."""
    flat = list(chain.from_iterable(rows.items()))
    for start in range(0, len(flat), 2 * ROWS_PER_INSERT):
        part = flat[start : start + 2 * ROWS_PER_INSERT]
        connection.execute(
            f"INSERT OR REPLACE INTO {table} VALUES {','.join(['(?, ?)'] * (len(part) // 2))}", part
        )


def _value_sql(family: int) -> str:
    """The value of row `r`, wherever it is kept. A row that has none fails the check."""
    long_value = f"(SELECT checked(value, crc) FROM family_{family}_long WHERE key = r.key)"
    return f"iif(typeof(r.value) = 'blob', r.value, coalesce({long_value}, checked(NULL, NULL)))"


@lru_cache(maxsize=1024)
def _read_sql(family: int) -> str:
    return f"SELECT {_value_sql(family)} FROM family_{family}_rows AS r WHERE key = ?"


@lru_cache(maxsize=1024)
def _read_across_sql(families: tuple[int, ...]) -> str:
    return "SELECT " + ", ".join(f"({_read_sql(family)})" for family in families)
