"""The `Engine` interface on PostgreSQL. Writers take turns table by table, and readers never wait.

Locks are taken in one order: the store's, the tables' by name, those of nested blocks, the commit counter.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain, islice
from typing import Any

from colonnade.atomic import A_SERVER
from colonnade.errors import PersistenceError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import BLANKS, Commit, LogEntry, Page, Rule, Stamping, changes
from colonnade.store.engines.batches import batches
from colonnade.store.engines.postgres.binary import bytea_array, copy_data, int_array
from colonnade.store.engines.postgres.clock import ServerClock
from colonnade.store.engines.postgres.pool import ConnectionPool
from colonnade.store.engines.postgres.schema import FORMAT, Statements
from colonnade.store.engines.postgres.session import Rows, Statement
from colonnade.store.engines.url import ServerUrl

FIRST_PAGE_ROWS = 128
PAGE_ROWS = 4096
# Below this, one INSERT is quicker than COPY.
COPY_FROM_ROWS = 256

# No UTF-8 holds this byte, so it sorts after every key.
_END = b"\xff"


class PostgresEngine(Stamping):
    """An `Engine` on the schema that a `postgresql://` location names."""

    transactional = True
    path = A_SERVER

    def __init__(self, location: str, *, create: bool = True) -> None:
        self._url = ServerUrl.parse(location)
        self._sql = Statements(self._url.keyspace)
        self._pool = ConnectionPool(self._url)
        self._fetch = self._pool.fetch
        self._deadlock_check = refusals.DeadlockCheck(self._url, self._url.shown)
        self._format, self._lacks_identity = FORMAT, False
        try:
            self._find_tables(create)
            self._clock = ServerClock(lambda: self._fetch(self._sql.clock)[0][0])
        except BaseException:
            self._pool.close()
            raise

    def now_s(self) -> float:
        return self._clock()

    def is_standby(self) -> bool:
        return bool(self._fetch(self._sql.is_standby)[0][0])

    def families(self) -> dict[str, int]:
        return {name.decode(): family for name, family in self._fetch(self._sql.families)}

    def create_family(self, name: str) -> int | None:
        with self._writing():
            self._pool.queue(self._sql.lock_family, (name.encode(), self._sql.lock_id("family", name)))
            created = self._fetch(self._sql.create_family, (name.encode(),))
        return created[0][0] if created else None

    def rename_family(self, family: int, name: str) -> None:
        with self._writing():
            self._fetch_in(family, self._sql.rename_family, name.encode())

    def drop_family(self, family: int) -> None:
        with self._writing():
            self._fetch_in(family, self._sql.drop_family)

    def read(self, family: int, key: str) -> bytes | None:
        value: bytes | None = self._fetch_in(family, self._sql.read, key.encode())[0][0]
        return value

    def read_many(self, family: int, keys: Sequence[str]) -> list[bytes | None]:
        wanted = list(map(str.encode, keys))
        return list(map(dict(self._fetch_in(family, self._sql.read_many, bytea_array(wanted))).get, wanted))

    def read_across(self, places: Sequence[tuple[int, str]]) -> list[bytes | None]:
        found = self._fetch(self._sql.read_across, _arrays(places))
        if len(found) < len(places):
            raise refusals.dropped()
        return [value for (value,) in found]

    def scan(
        self, family: int, start: str | None = None, stop: str | None = None, *, reverse: bool = False
    ) -> Iterator[Page]:
        low, high = (start or "").encode(), _END if stop is None else stop.encode()
        query, page_rows = self._sql.scan_back if reverse else self._sql.scan, FIRST_PAGE_ROWS
        while page := self._fetch_any(family, query, low, high, page_rows):
            low, high = (low, page[-1][0]) if reverse else (page[-1][0] + b"\0", high)
            page_rows = PAGE_ROWS
            yield [(key.decode(), value) for key, value in page]

    def change(self, family: int, keys: Sequence[str], rule: Rule) -> None:
        with self._writing():
            if changed := changes(keys, self.read_many(family, keys), rule):
                self._write(family, changed)

    def write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        later = batches(rows, lambda row: len(row[1] or b""))
        first = list(islice(later, 2))
        with self.transaction() if len(first) > 1 else self._writing():
            for batch in chain(first, later):
                self._write(family, dict(batch))

    @contextmanager
    def transaction(self, *tables: str) -> Iterator[None]:
        current, sql = self._pool.transaction, self._sql
        if current is None:
            if self._lacks_identity:
                self._add_identity()
            if self._format < FORMAT:
                self._upgrade()
            opening: list[Statement] = [
                (sql.begin_writing, ()),
                (sql.share_store if tables else sql.lock_store, ()),
            ]
            opening += self._locks(tables)
            with self._deadlock_check, self._pool.begin(opening, writes=True, lazily=bool(tables)):
                yield
        elif current.writes:
            with self._pool.savepoint(current):
                current.queued += self._locks(tables)
                yield
        else:
            raise refusals.write_in_snapshot()

    def long_transaction(self, *tables: str, shared: str) -> AbstractContextManager[None]:
        return self.transaction(*tables)

    def snapshot(self) -> AbstractContextManager[None]:
        if self._pool.transaction:
            return nullcontext()
        # A snapshot is taken by the first query, not by BEGIN.
        return self._pool.begin([(self._sql.begin_reading, ()), ("SELECT", ())], writes=False)

    def in_transaction(self) -> bool:
        return self._pool.transaction is not None

    def stamp(self, now_s: float | None, *, count: int = 1) -> Commit:
        current = self._pool.transaction
        if not (current and current.writes):
            raise refusals.stamp_outside_transaction()
        if current.commit is None:
            [(number, time_s, clock_s)] = self._fetch(self._sql.stamp, (now_s, count))
            current.commit = Commit(number, time_s)
            self._clock.has_passed(clock_s)
        return current.commit

    def may_commit(self) -> bool:
        current = self._pool.transaction
        return current is not None and current.writes and not current.depth and not current.commit

    def commit_stamped(
        self,
        now_s: float | None,
        *,
        count: int,
        not_before_us: int,
        rows: Sequence[tuple[int, str, bytes]],
        blobs: Sequence[tuple[int, bytes, bytes]],
    ) -> tuple[int, int]:
        values = (
            *_arrays([(family, key) for family, key, _ in rows]),
            bytea_array([_form(row) for _, _, row in rows]),
            int_array(family for family, _, _ in blobs),
            bytea_array([_form(label) for _, label, _ in blobs]),
            bytea_array([blob for _, _, blob in blobs]),
        )
        [(number, time_us, clock_s)] = self._pool.commit(
            (self._sql.stamp_and_fill, (now_s, count, not_before_us, *values))
        )
        self._clock.has_passed(clock_s)
        return number, time_us

    def last_commit(self) -> Commit | None:
        found = self._fetch(self._sql.last_commit)
        return Commit(*found[0]) if found else None

    def restore_commit(self, commit: Commit) -> None:
        with self._writing():
            self._fetch(self._sql.restore_commit, commit)

    def append(self, family: int, label: bytes, blob: bytes) -> int:
        with self._writing():
            return int(self._fetch_in(family, self._sql.append, None, label, blob)[0][0])

    def restore_blobs(self, family: int, entries: Iterable[tuple[int, bytes, bytes]]) -> None:
        with self.transaction():
            for entry in entries:
                self._fetch_in(family, self._sql.append, *entry)

    def entries(self, family: int, *, after: int = 0) -> list[LogEntry]:
        return list(map(LogEntry._make, self._fetch_any(family, self._sql.entries, after)))

    def read_blobs(self, family: int, positions: Sequence[int]) -> list[bytes]:
        found = dict(self._fetch_any(family, self._sql.read_blobs, int_array(positions)))
        if found.keys() != set(positions):
            raise PersistenceError(f"{self._url.shown}: a blob is missing from its log; verify the store")
        return [found[position] for position in positions]

    def remove_blobs(self, family: int, positions: Sequence[int]) -> None:
        with self._writing():
            self._fetch_any(family, self._sql.remove_blobs, int_array(positions))

    def reclaim(self, *, wait: bool = True) -> bool:
        if self._pool.transaction:
            raise refusals.inside_block("give space back")
        if not self._fetch(self._sql.may_reclaim)[0][0]:
            raise PersistenceError(
                f"{self._url.shown}: no query finds what was removed, but its bytes remain in the tables"
                " because this role may not VACUUM them; run compact as their owner, or grant it MAINTAIN"
            )
        self._fetch(self._sql.reclaim, alone=True)
        return True

    def verify(self) -> None:
        self._fetch(self._sql.verify)

    def backup(self, path: str) -> None:
        from colonnade.store.engines.transfer import copy_to_new_file

        if self._pool.is_writing:
            raise refusals.backup_in_transaction()
        copy_to_new_file(self, path)

    def close(self) -> None:
        if self._pool.transaction:
            raise refusals.inside_block("close")
        self._pool.close()

    def _find_tables(self, create: bool) -> None:
        if not self._has_tables():
            if not create:
                raise refusals.no_store(self._url.shown)
            with self.transaction():
                self._create_tables()
        [(self._format, self._lacks_identity)] = self._fetch(self._sql.format)
        refusals.check_format(self._url.shown, self._format, newest=FORMAT)

    def _has_tables(self) -> bool:
        tables = self._fetch(self._sql.tables, (self._url.keyspace,))
        if tables and ("colonnade_state",) not in tables:
            raise PersistenceError(
                f'{self._url.shown}: the schema "{self._url.keyspace}" holds tables that are not a Colonnade'
                " store; name another with ?keyspace="
            )
        return bool(tables)

    def _create_tables(self) -> None:
        if self._has_tables():
            return
        # A role may be given its schema, and no right to make one.
        if not self._fetch(self._sql.schema, (self._url.keyspace,)):
            self._pool.queue(self._sql.create_schema)
        for statement in self._sql.create_tables:
            self._pool.queue(statement)

    def _add_identity(self) -> None:
        """Bring an older store's tables up to date, if that holds nobody up. The next process tries again."""
        self._lacks_identity = False
        with suppress(PersistenceError), self._pool.begin([(self._sql.begin_writing, ())], writes=True):
            self._pool.queue("SET LOCAL lock_timeout = '1s'")
            self._pool.queue(self._sql.identify_state)

    def _upgrade(self) -> None:
        """In a transaction of its own, since it holds the counter's row and the write may be long."""
        opening: list[Statement] = [(self._sql.begin_writing, ()), (self._sql.share_store, ())]
        with self._deadlock_check, self._pool.begin(opening, writes=True):
            self._pool.queue(self._sql.upgrade)
        self._format = FORMAT

    def _locks(self, tables: Iterable[str]) -> list[Statement]:
        return [(self._sql.lock, (self._sql.lock_id("table", name),)) for name in sorted(set(tables))]

    def _fetch_in(self, family: int, query: str, *values: Any) -> Rows:
        """The rows of a statement that gives some unless its family has been dropped."""
        if found := self._fetch(query, (family, *values)):
            return found
        raise refusals.dropped()

    def _fetch_any(self, family: int, query: str, *values: Any) -> Rows:
        found = self._fetch(query, (family, *values))
        if not found:
            self._fetch_in(family, self._sql.family)
        return found

    def _write(self, family: int, rows: dict[str, bytes | None]) -> None:
        kept = {key.encode(): value for key, value in rows.items() if value is not None}
        if len(kept) < COPY_FROM_ROWS:
            gone = [key.encode() for key, value in rows.items() if value is None]
            self._pool.queue(self._sql.write, (family, *map(bytea_array, (gone, kept, kept.values()))))
            return
        # COPY cannot replace a row, so the old ones go first. A load in key order seldom meets any.
        keys = list(kept if len(kept) == len(rows) else map(str.encode, rows))
        # Made before the next statement, which waits for the server to store the last batch.
        data = copy_data(family, kept)
        if self._fetch_in(family, self._sql.any_between, min(keys), max(keys) + b"\0")[0][0]:
            self._fetch_in(family, self._sql.write, *map(bytea_array, (keys, (), ())))
        self._pool.copy(self._sql.copy_rows, data)

    def _writing(self) -> AbstractContextManager[None]:
        """A transaction with no savepoint, for a step that only the database can fail halfway."""
        return nullcontext() if self._pool.is_writing else self.transaction()


def _arrays(places: Sequence[tuple[int, str]]) -> tuple[str, bytes]:
    return int_array(family for family, _ in places), bytea_array([key.encode() for _, key in places])


def _form(packed: bytes) -> bytes:
    """Hex for SQL's `format`, with a place for each blank. The spaces keep a match to whole bytes."""
    text = packed.hex(" ")
    for place, blank in enumerate(BLANKS, 1):
        text = text.replace(blank.to_bytes(8).hex(" "), f"%{place}$s")
    return text.encode()
