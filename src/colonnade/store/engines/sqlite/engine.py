"""The `Engine` interface on SQLite."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from operator import lt
from pathlib import Path
from zlib import crc32

import apsw
import msgspec

from colonnade.errors import PersistenceError
from colonnade.paths import FilePath
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit, LogEntry, Page, Rule, changes
from colonnade.store.engines.sqlite import failures, file, tables
from colonnade.store.engines.sqlite.pool import FilePool, MemoryPool
from colonnade.store.engines.sqlite.transactions import Transactions
from colonnade.store.engines.url import real_path

FIRST_PAGE_ROWS = 16
PAGE_ROWS = 1024
PAGE_BYTES = 4 * 2**20


class SQLiteEngine:
    """An `Engine` on the file at `location`, or in memory if that is `None`."""

    transactional = True

    def __init__(self, location: FilePath | None, *, create: bool = True, checksums: bool = True) -> None:
        self.path = None if location is None else file.locate(location, create=create)
        self._transactions = Transactions(
            MemoryPool() if self.path is None else FilePool(self.path, checksums=checksums)
        )
        self._query = self._transactions.query
        try:
            self.families()
        except BaseException:
            self.close()
            raise

    def now_s(self) -> float:
        return time.time()

    def is_standby(self) -> bool:
        return False

    def families(self) -> dict[str, int]:
        return dict(self._query("SELECT name, number FROM families ORDER BY name"))

    def create_family(self, name: str) -> int | None:
        # A counter would give the same number out again after a rollback.
        family = int.from_bytes(os.urandom(6))
        with self.transaction():
            if not self._query("INSERT OR IGNORE INTO families VALUES (?, ?) RETURNING 1", (family, name)):
                return None
            self._query(tables.create_sql(family))
        return family

    def rename_family(self, family: int, name: str) -> None:
        with self.transaction():
            self._query("UPDATE families SET name = ? WHERE number = ?", (name, family))

    def drop_family(self, family: int) -> None:
        with self.transaction():
            for table in ("rows", "long", "log"):
                self._query(f"DROP TABLE family_{family}_{table}")
            self._query("DELETE FROM families WHERE number = ?", (family,))

    def read(self, family: int, key: str) -> bytes | None:
        value: bytes | None = self._query(tables.read_sql(family), (key,), scalar=True)
        return value

    def read_many(self, family: int, keys: Sequence[str]) -> list[bytes | None]:
        value = tables.value_sql(family, "wanted.value")
        found = self._query(
            f"SELECT iif(r.key IS NULL, NULL, {value}) FROM json_each(?) AS wanted"
            f" LEFT JOIN family_{family}_rows AS r ON r.key = wanted.value",
            (_json(keys),),
        )
        return [value for (value,) in found]

    def read_across(self, places: Sequence[tuple[int, str]]) -> list[bytes | None]:
        if not places:
            return []
        families, keys = zip(*places, strict=True)
        return list(self._query(tables.read_across_sql(families), keys)[0])

    def scan(
        self, family: int, start: str | None = None, stop: str | None = None, *, reverse: bool = False
    ) -> Iterator[Page]:
        # Each page is its own query, so a scan that is left half read holds nothing open.
        start, page_rows = start or "", FIRST_PAGE_ROWS
        while page := self._page(family, start, stop, reverse, page_rows):
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + "\0", stop)
            page_rows = min(8 * page_rows, PAGE_ROWS)
            yield page

    def _page(self, family: int, start: str, stop: str | None, reverse: bool, rows: int) -> Page:
        sql = (
            f"SELECT key, {tables.value_sql(family)} FROM family_{family}_rows AS r WHERE key >= ?"
            f" {'' if stop is None else 'AND key < ?'} ORDER BY key {'DESC' if reverse else ''} LIMIT {rows}"
        )
        page, size_bytes = [], 0
        with self._transactions.connection() as connection, closing(connection.cursor()) as cursor:
            for row in cursor.execute(sql, (start,) if stop is None else (start, stop)):
                page.append(row)
                size_bytes += len(row[1])
                if size_bytes > PAGE_BYTES:
                    break
        if page and not _is_in_order(page[::-1] if reverse else page, start, stop):
            raise self._damaged("its keys are out of order")
        return page

    def change(self, family: int, keys: Sequence[str], rule: Rule) -> None:
        with self.transaction():
            rows = [self.read(family, keys[0])] if len(keys) == 1 else self.read_many(family, keys)
            tables.write_rows(self._query, family, changes(keys, rows, rule).items())

    def write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        with self.transaction():
            tables.write_rows(self._query, family, rows)

    def transaction(self, *tables: str) -> AbstractContextManager[None]:
        return self._transactions.transaction()

    def snapshot(self) -> AbstractContextManager[None]:
        return self._transactions.snapshot()

    def stamp(self, now_s: float | None) -> Commit:
        thread = self._transactions.thread
        if not thread.writing:
            raise refusals.stamp_outside_transaction()
        if thread.commit is None:
            now_s = self.now_s() if now_s is None else float(now_s)
            last = self.last_commit() or Commit(0, now_s)
            commit = Commit(last.number + 1, max(last.time_s, now_s))
            self.restore_commit(commit)
            thread.commit = commit
        return thread.commit

    def last_commit(self) -> Commit | None:
        found = self._query("SELECT number, time_s FROM last_commit WHERE one = 1")
        return Commit(*found[0]) if found else None

    def restore_commit(self, commit: Commit) -> None:
        self._transactions.write("INSERT OR REPLACE INTO last_commit VALUES (1, ?, ?)", commit)

    def append(self, family: int, label: bytes, blob: bytes) -> int:
        return self._insert_blob(family, None, label, blob)

    def restore_blobs(self, family: int, entries: Iterable[tuple[int, bytes, bytes]]) -> None:
        with self.transaction():
            for entry in entries:
                self._insert_blob(family, *entry)

    def _insert_blob(self, family: int, position: int | None, label: bytes, blob: bytes) -> int:
        [[position]] = self._transactions.write(
            f"INSERT INTO family_{family}_log VALUES (?, ?, ?, ?, ?); SELECT last_insert_rowid()",
            (position, crc32(label), crc32(blob), label, blob),
        )
        return int(position)

    def entries(self, family: int, *, after: int = 0) -> list[LogEntry]:
        found = self._query(
            f"SELECT position, label, length(blob), label_crc FROM family_{family}_log"
            " WHERE position > ? ORDER BY position",
            (after,),
        )
        if not all(file.is_intact(label, crc) for _, label, _, crc in found):
            raise self._damaged("a label fails its checksum")
        return [LogEntry(position, label, size_bytes) for position, label, size_bytes, _ in found]

    def read_blobs(self, family: int, positions: Sequence[int]) -> list[bytes]:
        found = self._query(
            f"SELECT blob_crc, blob FROM json_each(?) AS wanted"
            f" LEFT JOIN family_{family}_log ON position = wanted.value",
            (_json(positions),),
        )
        if not all(file.is_intact(blob, crc) for crc, blob in found):
            raise self._damaged("a blob is missing or fails its checksum")
        return [blob for _, blob in found]

    def remove_blobs(self, family: int, positions: Sequence[int]) -> None:
        self._transactions.write(
            f"DELETE FROM family_{family}_log WHERE position IN (SELECT value FROM json_each(?))",
            (_json(positions),),
        )

    def reclaim(self) -> None:
        if self._transactions.thread.link is not None:
            raise refusals.inside_block("give space back")
        with self._transactions.only_writer():
            self._transactions.check_file()
            # Only a rewrite clears the copies of old rows that page splits leave behind.
            [(blocked, _, _)] = self._query("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        if blocked:
            raise PersistenceError(
                f"a long read of {self._transactions.pool.where} still holds the removed rows on disk; "
                "compact again when it has ended"
            )

    def verify(self) -> None:
        with self.snapshot():
            # Pages in the cache were checked when they were read, and the disk may have changed since.
            self._query("PRAGMA shrink_memory")
            [(finding,), *_] = self._query("PRAGMA integrity_check(1)")
            if f"error code={apsw.SQLITE_IOERR_DATA}" in finding:
                raise failures.bad_checksum(self._transactions.pool.where)
            if finding != "ok":
                raise self._damaged(finding.splitlines()[-1])
            for family in self.families().values():
                self._verify_family(family)

    def _verify_family(self, family: int) -> None:
        [[long_rows, long_values, _]] = self._query(f"""SELECT
            (SELECT count({tables.value_sql(family)}) FROM family_{family}_rows AS r WHERE value IS NULL),
            (SELECT count(*) FROM family_{family}_long),
            (SELECT count(checked(label, label_crc)) + count(checked(blob, blob_crc))
                FROM family_{family}_log)
        """)
        if long_rows != long_values:
            raise self._damaged("a long value has lost its row")

    def backup(self, path: str) -> None:
        if self._transactions.thread.writing:
            raise refusals.backup_in_transaction()
        if not file.create_new(real_path(path), self.copy_into, no_wider_than=self.path):
            raise refusals.overwriting(path)

    def copy_into(self, draft: Path) -> None:
        """Verify one snapshot, and write its pages to an empty file."""
        with self.snapshot(), self._transactions.connection() as source:
            self.verify()
            try:
                file.write_draft(draft, source)
            except failures.FAILURES as error:
                raise failures.explained(error, draft.parent) from error

    def close(self) -> None:
        if self._transactions.thread.link is not None:
            raise refusals.inside_block("close")
        self._transactions.pool.close()

    def _damaged(self, how: str) -> PersistenceError:
        return failures.damaged(self._transactions.pool.where, how)


def _is_in_order(page: Page, start: str, stop: str | None) -> bool:
    """Whether the keys rise within their bounds. A database page in the wrong place can break that."""
    keys = [key for key, _ in page]
    try:
        return start <= keys[0] and all(map(lt, keys, keys[1:])) and (stop is None or keys[-1] < stop)
    except TypeError:
        return False


def _json(items: Sequence[str] | Sequence[int]) -> str:
    """A list as one parameter, which `json_each` takes apart. SQLite limits how many a statement has."""
    return msgspec.json.encode(list(items)).decode()
