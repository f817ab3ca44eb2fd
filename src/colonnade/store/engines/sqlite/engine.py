"""The `Engine` interface on SQLite."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import islice
from operator import lt
from pathlib import Path
from time import monotonic, sleep, time

import apsw
import msgspec

from colonnade.errors import PersistenceError
from colonnade.paths import FilePath
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Commit, LogEntry, Page, Rule, changes
from colonnade.store.engines.batches import ITEM_BYTES
from colonnade.store.engines.sqlite import failures, file, locks, staging, tables
from colonnade.store.engines.sqlite.buffer import ROWS_PER_WRITE
from colonnade.store.engines.sqlite.pool import FilePool, MemoryPool
from colonnade.store.engines.sqlite.tables import Family
from colonnade.store.engines.sqlite.transactions import Transactions
from colonnade.store.engines.url import real_path

FIRST_PAGE_ROWS = 16
PAGE_ROWS = 1024
PAGE_BYTES = 4 * 2**20
LOG_WAIT_S = 0.03


class SQLiteEngine:
    """An `Engine` on the file at `location`, or in memory if that is `None`."""

    transactional = True

    def __init__(self, location: FilePath | None, *, create: bool = True, checksums: bool = True) -> None:
        self.path = None if location is None else file.locate(location, create=create)
        self._transactions = Transactions(
            MemoryPool() if self.path is None else FilePool(self.path, checksums=checksums)
        )
        self._query, self._thread = self._transactions.query, self._transactions.thread
        try:
            self.families()
        except BaseException:
            self.close()
            raise

    def now_s(self) -> float:
        return time()

    def is_standby(self) -> bool:
        return False

    def families(self) -> dict[str, int]:
        found = dict(self._query("SELECT name, number FROM families ORDER BY name"))
        if buffer := self._thread.buffer:
            return {name: family for name, family in sorted((found | buffer.names).items()) if family}
        return found

    def create_family(self, name: str) -> int | None:
        # A counter would give the same number out again after a rollback.
        family = int.from_bytes(os.urandom(6))
        if buffer := self._thread.buffer:
            if name in self.families():
                return None
            self._transactions.in_steps(buffer.creating(family))
            buffer.names[name] = family
            return family
        with self.transaction():
            if not self._query("INSERT OR IGNORE INTO families VALUES (?, ?) RETURNING 1", (family, name)):
                return None
            self._query(tables.create_sql(family))
        return family

    def rename_family(self, family: int, name: str) -> None:
        self._transactions.write("UPDATE families SET name = ? WHERE number = ?", (name, family))

    def drop_family(self, family: int) -> None:
        self._thread.has_trash = True
        if buffer := self._thread.buffer:
            buffer.names |= {name: None for name, number in self.families().items() if number == family}
            buffer.dropped.append(family)
            return
        with self.transaction():
            staging.discard_family(self._query, family)
            self._query("DELETE FROM families WHERE number = ?", (family,))

    def read(self, family: int, key: str) -> bytes | None:
        if self._thread.buffer:
            return self.read_many(family, [key])[0]
        value: bytes | None = self._query(tables.read_sql(family), (key,), scalar=True)
        return value

    def read_many(self, family: int, keys: Sequence[str]) -> list[bytes | None]:
        # SQLite would copy the whole of a staged family's view to join it.
        one = tables.read_sql(self._name(family), "wanted.value")
        found = self._query(f"SELECT ({one}) FROM json_each(?) AS wanted", (_json(keys),))
        values = [value for (value,) in found]
        if (buffer := self._thread.buffer) and (rows := buffer.changes[family].rows):
            return list(map(rows.get, keys, values))
        return values

    def read_across(self, places: Sequence[tuple[int, str]]) -> list[bytes | None]:
        if not places or self._thread.buffer:
            return [self.read(*place) for place in places]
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
        if (buffer := self._thread.buffer) and any(
            start <= key and (stop is None or key < stop) for key in buffer.changes[family].rows
        ):
            if family == buffer.shared:
                self._transactions.stop_buffering()
            else:
                self._transactions.spill(buffer)
        name = self._name(family)
        with self._transactions.connection() as connection:
            while edge := staging.page_edge(connection, name, start, stop, reverse, rows):
                near, far = ((edge, stop), (start, edge)) if reverse else ((start, edge), (edge, stop))
                if page := self._rows(connection, name, *near, reverse, rows):
                    return page
                start, stop = far
            return self._rows(connection, name, start, stop, reverse, rows)

    def _rows(
        self,
        connection: apsw.Connection,
        family: Family,
        start: str,
        stop: str | None,
        reverse: bool,
        rows: int,
    ) -> Page:
        sql = tables.range_sql(f"key, {tables.value_sql(family)}", f"family_{family}_rows", stop, reverse)
        page, size_bytes = [], 0
        with closing(connection.cursor()) as cursor:
            for row in cursor.execute(f"{sql} LIMIT {rows}", (start,) if stop is None else (start, stop)):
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
            self._write(family, changes(keys, rows, rule).items())

    def write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        with self.transaction():
            self._write(family, rows)

    def _write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        if not (buffer := self._thread.buffer):
            tables.write_rows(self._query, family, rows)
            return
        rows = iter(rows)
        while some := dict(islice(rows, ROWS_PER_WRITE)):
            buffer.changes[family].rows |= some
            size_bytes = ITEM_BYTES * len(some) + sum(map(len, filter(None, some.values())))
            self._transactions.count_buffered(buffer, size_bytes)

    def transaction(self, *tables: str) -> AbstractContextManager[None]:
        if self._thread.buffer:
            return self._transactions.buffering(tables)
        return self._transactions.transaction(tables)

    def long_transaction(self, *tables: str, shared: str) -> AbstractContextManager[None]:
        if self._thread.link is not None or self.path is None or not locks.HAS_RANGES:
            return self.transaction(*tables)
        if shared not in self.families():
            with self.transaction(*tables):
                self.create_family(shared)
        return self._transactions.long_transaction(tables, self.families()[shared])

    def in_transaction(self) -> bool:
        return self._thread.link is not None

    def snapshot(self) -> AbstractContextManager[None]:
        return self._transactions.snapshot()

    def stamp(self, now_s: float | None, *, count: int = 1) -> Commit:
        thread = self._thread
        if not thread.writing:
            raise refusals.stamp_outside_transaction()
        if thread.commit is None:
            self._transactions.stop_buffering()
            now_s = self.now_s() if now_s is None else float(now_s)
            last = self.last_commit() or Commit(0, now_s)
            commit = Commit(last.number + count, max(last.time_s, now_s))
            self.restore_commit(commit)
            thread.commit = commit
        return thread.commit

    def last_commit(self) -> Commit | None:
        found = self._query("SELECT number, time_s FROM last_commit WHERE one = 1")
        return Commit(*found[0]) if found else None

    def restore_commit(self, commit: Commit) -> None:
        self._transactions.write("INSERT OR REPLACE INTO last_commit VALUES (1, ?, ?)", commit)

    def append(self, family: int, label: bytes, blob: bytes) -> int:
        if not (buffer := self._thread.buffer):
            return tables.insert_blob(self._transactions.write, family, None, label, blob)
        added, log = buffer.changes[family].added, f"family_{buffer.name(family)}_log"
        last = next(reversed(added), None) or self._query(
            "SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = ?", (log,), scalar=True
        )
        added[last + 1] = label, blob
        self._transactions.count_buffered(buffer, ITEM_BYTES + len(blob))
        return int(last + 1)

    def restore_blobs(self, family: int, entries: Iterable[tuple[int, bytes, bytes]]) -> None:
        with self._transactions.transaction():
            for entry in entries:
                tables.insert_blob(self._transactions.write, family, *entry)

    def entries(self, family: int, *, after: int = 0) -> list[LogEntry]:
        found = self._query(
            f"SELECT position, label, length(blob), label_crc FROM family_{self._name(family)}_log"
            " WHERE position > ? ORDER BY position",
            (after,),
        )
        if not all(file.is_intact(label, crc) for _, label, _, crc in found):
            raise self._damaged("a label fails its checksum")
        entries = [LogEntry(position, label, size_bytes) for position, label, size_bytes, _ in found]
        buffer = self._thread.buffer
        return buffer.changes[family].over_entries(entries, after) if buffer else entries

    def read_blobs(self, family: int, positions: Sequence[int]) -> list[bytes]:
        found = self._query(f"SELECT position, blob, blob_crc {self._blobs_sql(family)}", (_json(positions),))
        blobs = {position: blob for position, blob, crc in found if file.is_intact(blob, crc)}
        if buffer := self._thread.buffer:
            blobs |= {position: blob for position, (_, blob) in buffer.changes[family].added.items()}
        if not all(position in blobs for position in positions):
            raise self._damaged("a blob is missing or fails its checksum")
        return [blobs[position] for position in positions]

    def remove_blobs(self, family: int, positions: Sequence[int]) -> None:
        blobs, parameters = self._blobs_sql(family), (_json(positions),)
        if buffer := self._thread.buffer:
            buffer.changes[family].removed.update(positions)
            size_bytes = self._query(f"SELECT total(length(blob)) {blobs}", parameters, scalar=True)
            self._transactions.count_buffered(buffer, int(size_bytes))
        else:
            self._transactions.write(f"DELETE {blobs}", parameters)

    def _blobs_sql(self, family: int) -> str:
        return f"FROM family_{self._name(family)}_log WHERE position IN (SELECT value FROM json_each(?))"

    def _name(self, family: int) -> Family:
        """A long transaction reads its own writes, which others do not see."""
        return buffer.name(family) if (buffer := self._thread.buffer) else family

    def reclaim(self, *, wait: bool = True) -> bool:
        if self._thread.link is not None:
            raise refusals.inside_block("give space back")
        work, query = self._transactions, self._query
        with work.writer(), work.upkeep(wait=wait) as is_mine:
            if not is_mine:
                return False
            work.tidy()
            if query("PRAGMA auto_vacuum", scalar=True):
                work.in_steps(staging.shrinking(query))
            else:
                # A file that cannot shrink in steps was also written without zeroing what it freed.
                work.in_steps(map(query, [file.ORDER_SQL]))
                with work.turn():
                    query("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            self._empty_log(wait_s=file.BUSY_TIMEOUT_S if wait else 0)
        return True

    def _empty_log(self, *, wait_s: float) -> None:
        """Wait for older readers to end, with the write lock free for nearly all of that time."""
        deadline_s = monotonic() + wait_s
        while True:
            self._query("PRAGMA wal_checkpoint(PASSIVE)")
            with self._transactions.turn(), self._transactions.connection() as connection:
                if file.try_to_empty_log(connection, wait_s=LOG_WAIT_S):
                    return self._transactions.check_file()
            if monotonic() >= deadline_s:
                raise PersistenceError(
                    f"a long read of {self._transactions.pool.where} still holds the removed rows on disk; "
                    "compact again when it has ended"
                )
            sleep(10 * LOG_WAIT_S)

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
        if self._thread.writing:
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
        if self._thread.link is not None:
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
