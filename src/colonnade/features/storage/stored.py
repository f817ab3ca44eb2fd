"""A table as a store holds it: a family of current rows, a log of history, and a small state."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from zlib import crc32

import msgspec

from colonnade.errors import PersistenceError, UsageError
from colonnade.features.declarations.rows import RowCodec, rank_of
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.reports import AggregateInfo, SyncInfo, TableInfo
from colonnade.features.storage.aggregates import AggregateEntry, StoredAggregate
from colonnade.features.storage.log import Log, decode_delta, encode
from colonnade.features.storage.versions import CatalogEntry, Declaration, Revert, Shortfall
from colonnade.features.times import MAX_AHEAD_US, MICROSECOND, from_local, from_seconds, to_datetime
from colonnade.store.engines import Engine
from colonnade.store.engines.base import CLOCK_ERROR_S, Stamping
from colonnade.store.limits import MAX_ROW_BYTES
from colonnade.store.reserved import TABLE_PREFIX

Clock = Callable[[], float]

BUCKETS = 1024
MAX_REMOVALS = 16
TERM_BYTES = 4
MARK_BYTES = 8
MAX_MARKS = 64
MAX_SEARCHED_BLOCKS = 16


def bucket_of(key_text: str) -> int:
    """Ten bits of a hash: enough to narrow a search for an erased key, and too few to name it."""
    return crc32(key_text.encode()) % BUCKETS


class TableState(msgspec.Struct, array_like=True):
    """A table's last commit and its counts. A writer changes its own copy, then saves it."""

    version: int = 1
    commit: int = 0
    time_us: int = 0
    first_commit: int = 0
    first_us: int = 0
    rows: int = 0
    """Keys whose current row is not the mark of a delete."""
    changes: int = 0
    newest_event_us: int | None = None
    """Of any row. A delete does not count."""
    deltas: int = 0
    delta_bytes: int = 0
    last_run: int = 0
    removals: list[tuple[int, int | None]] = msgspec.field(default_factory=list)
    """For an online copy: the commits that removed rows with no trace in the log, and from which bucket."""
    cutoff_us: int | None = None
    """Retention has dropped changes that were committed before this time."""
    cutoff_commit: int = 0
    copies: list[str] = msgspec.field(default_factory=list)
    """The online copies that may hold the table's rows, each by its address with no login."""
    marks: bytes = b""
    """While there is a copy, a mark for each recent commit, newest first: its term, then random bytes."""
    clock_went_back: bool = False
    """Whether some commit is dated before an earlier one."""
    term: str = ""
    """A random name for the writer of the last commit, in hex. Format 1 has none.

    A restore or a failover gives a commit's number out again, but never in the same term.
    """
    first_event_us: int | None = None
    """No row has an earlier time. It is unknown in a table that began in format 1."""
    loaded_us: int | None = None
    """With no event time, the latest time of any ingest."""
    fed_us: int | None = None
    """As `TableInfo.last_fed`. Format 1 has none."""
    last_revert: int = 0
    """For an online copy: the last commit that changed rows by reverting another."""

    def date(self, commit: int, time_us: int, *, fed: bool) -> None:
        self.commit, self.time_us, self.fed_us = commit, time_us, time_us if fed else self.fed_us

    def record_removal(self, bucket: int | None) -> None:
        """Record that the last commit removed rows from a bucket, or with `None` from any."""
        self.removals.append((self.commit, bucket))
        if len(self.removals) > MAX_REMOVALS:
            self.removals[:2] = [(self.removals[1][0], None)]

    def count_rows(self, first_us: int, last_us: int) -> None:
        """Record that history has rows with event times in this span."""
        if self.newest_event_us is None:
            self.first_event_us, self.newest_event_us = first_us, last_us
        if self.first_event_us is not None and first_us < self.first_event_us:
            self.first_event_us = first_us
        if last_us > self.newest_event_us:
            self.newest_event_us = last_us


_decode_state = msgspec.msgpack.Decoder(TableState).decode


def state_of(packed: bytes | None) -> TableState:
    if packed is None:
        raise PersistenceError("a table has lost its state; restore the store from a backup")
    return _decode_state(packed)


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredTable:
    """A handle on one table of a store, under one schema."""

    engine: Engine
    family: int
    catalog_family: int
    id: str
    """Random, and so different for a table of the same name in another store."""
    place: str = ""
    """What its records are kept under. It is the table's first name, unless another table had that."""
    former_names: tuple[str, ...] = ()
    """Receipts and the serving log may have it under these."""
    version: int
    """Counts the changes to its entry in the catalog."""
    schema: TableSchema
    declarations: tuple[Declaration, ...] = ()
    reverts: tuple[Revert, ...] = ()
    aggregates: tuple[StoredAggregate, ...] = ()
    """Those that every write must keep in step."""
    clock: Clock | None = None
    """`None` leaves commit times to the database, which is then the one clock of all its writers."""
    is_stricter: bool = False
    """Whether `schema` is a reader's, and forbids something that the table's writers may write."""
    floats: tuple[str, ...] = ()
    """The fields that a reader's `schema` has as ints, and that have become floats."""
    shortfall: Shortfall | None = None
    """Of a writer whose own declaration is not `schema`."""
    own_commits: dict[tuple[str, int], tuple[str, int]] = field(default_factory=dict)
    """This writer's term and last commit, by table id and by process, since a fork is another writer."""
    _last_log: dict[bytes, Log] = field(default_factory=dict, init=False)
    _own_term_end: dict[tuple[str, str, int], bytes | None] = field(default_factory=dict, init=False)
    """The last commit of this writer's term, by that term and by the state that it was read with."""

    @property
    def name(self) -> str:
        return self.schema.name

    @cached_property
    def codec(self) -> RowCodec:
        return RowCodec(self.schema)

    @cached_property
    def state_place(self) -> tuple[int, str]:
        return self.catalog_family, f"head/{self.place}"

    def aggregate(self, entry: AggregateEntry) -> StoredAggregate | None:
        names = entry.family_names
        return next((each for each in self.aggregates if each.entry.family_names == names), None)

    def entry(self) -> CatalogEntry:
        return CatalogEntry.unpack(self.name, self.engine.read(self.catalog_family, f"about/{self.name}"))

    def save_entry(self, entry: CatalogEntry) -> None:
        self.engine.write(self.catalog_family, [(f"about/{self.name}", entry.pack())])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One with no other writer of this table, even if it has another name by now."""
        with self.engine.transaction(self.name):
            if self.engine.families().get(TABLE_PREFIX + self.name) == self.family:
                yield
                return
        with self.engine.transaction():
            yield

    def state(self) -> TableState:
        if not (isinstance(self.engine, Stamping) and (own := self.own_commits.get((self.id, os.getpid())))):
            return state_of(self.engine.read(*self.state_place))
        # After another writer, `_next_term` would take a round trip for this.
        packed, end = self.engine.read_across(
            [self.state_place, (self.catalog_family, self._term_key(own[0]))]
        )
        state = state_of(packed)
        self._own_term_end.clear()
        self._own_term_end[own[0], state.term, state.commit] = end
        return state

    def save(self, state: TableState) -> None:
        family, key = self.state_place
        self.engine.write(family, [(key, encode(state))])

    def leave_unchanged(self, state: TableState, *, had_rows: bool = True) -> int | None:
        """End a write that added nothing. It takes a commit only if it has a new declaration to date."""
        if had_rows and self.schema.event_time is None:
            state.fed_us = from_seconds((self.clock or self.engine.now_s)())
        if self.declarations[-1].commit is None:
            self.stamp(state)
            return state.commit
        self.save(state)
        return None

    def stamp(self, state: TableState, *, fed: bool = False, count: int = 1) -> None:
        """Make the open transaction the table's last commit, or its last `count`, and save its state.

        Call this last: a read between the commit's time and its end is one that only a receipt can replay.
        """
        is_format_1 = not state.term
        self.take_term(state)
        commit = self.engine.stamp(None if self.clock is None else self.clock(), count=count)
        first = commit.number - count + 1
        now_s = (self.clock or self.engine.now_s)()
        # The store's time never goes back, and one fast clock must not date the commits of every table.
        time_us = from_seconds(now_s if commit.time_s > now_s + CLOCK_ERROR_S else commit.time_s)
        went_back = bool(state.first_commit) and state.time_us > time_us + MAX_AHEAD_US
        if state.first_commit and not went_back:
            time_us = max(time_us, state.time_us)
        if is_format_1 and state.first_commit:
            state.fed_us = state.time_us
        state.date(commit.number, time_us, fed=fed)
        self.own_commits[self.id, os.getpid()] = state.term, state.commit
        state.clock_went_back |= went_back
        if not state.first_commit:
            state.first_commit, state.first_us = first, state.time_us
        if went_back or is_format_1 or self.declarations[-1].commit is None:
            self.save_entry(self.entry().stamped(first, state.time_us))
        self.save(state)

    def take_term(self, state: TableState) -> None:
        """Give the next commit its term and mark. The writer has the term again once it knows the number."""
        state.term = self._next_term(state)
        if state.copies:
            state.marks = self.new_mark(state) + state.marks[: (MAX_MARKS - 1) * MARK_BYTES]

    def term_of(self, state: TableState) -> str:
        """The term of the last commit. Those of format 1 are all of one, named after the table's id."""
        return state.term or self.id[: 2 * TERM_BYTES]

    def last_commits(self, state: TableState, terms: Sequence[str]) -> dict[str, int]:
        """The last commit that this store has of each term. One that it does not know is left out."""
        found = self.engine.read_many(self.catalog_family, [self._term_key(term) for term in terms])
        ended = {term: int(commit) for term, commit in zip(terms, found, strict=True) if commit}
        return ended | {self.term_of(state): state.commit}

    def forget_terms(self, *, before_commit: int) -> None:
        pages = self.engine.scan(self.catalog_family, self._term_key(""), self._term_key("~"))
        outlived = [(key, None) for page in pages for key, commit in page if int(commit) < before_commit]
        self.engine.write(self.catalog_family, outlived)

    def new_mark(self, state: TableState) -> bytes:
        return bytes.fromhex(self.term_of(state)) + os.urandom(MARK_BYTES - TERM_BYTES)

    def _next_term(self, state: TableState) -> str:
        """A writer keeps its term only in a store that has its last commit."""
        term, commit = self.own_commits.pop((self.id, os.getpid()), ("", 0))
        if term and term == state.term and commit == state.commit:
            return term
        self.engine.write(self.catalog_family, [(self._term_key(self.term_of(state)), b"%d" % state.commit)])
        is_kept = term not in ("", self.term_of(state)) and b"%d" % commit == (
            self._own_term_end.get((term, state.term, state.commit))
            or self.engine.read(self.catalog_family, self._term_key(term))
        )
        return term if is_kept else os.urandom(TERM_BYTES).hex()

    def _term_key(self, term: str) -> str:
        return f"term/{self.place}/{term}"

    def log(self) -> Log:
        return Log.read(self.engine, self.family)

    def log_under(self, state: TableState) -> Log:
        """The log in the snapshot that has this state. It is read again only when the state has changed."""
        packed = encode(state)
        if (log := self._last_log.get(packed)) is None:
            self._last_log.clear()
            log = self._last_log[packed] = self.log()
        return log

    def may_have(self, wanted: set[tuple[str, int]]) -> set[tuple[str, int]]:
        """These keys with event times, less those that a quick search shows no change to have.

        Most late rows are new, and this tells so at a fraction of the cost of reading their keys' history.
        """
        log, history_key = self.log(), self.schema.history_key
        keys, events_us = {key for key, _event_us in wanted}, {event_us for _key, event_us in wanted}
        ordered: list[Any] = sorted(map(history_key, keys))
        blocks = [
            position
            for run in log.with_events_between(min(events_us), max(events_us)).runs
            for position, block in run.blocks.items()
            if bisect_left(ordered, block.first_key) < bisect_right(ordered, block.last_key)
        ]
        if len(blocks) > MAX_SEARCHED_BLOCKS:
            return wanted
        blobs = self.engine.read_blobs(self.family, [*blocks, *log.deltas]) if blocks or log.deltas else []
        rows = (row for blob in blobs[len(blocks) :] for row in decode_delta(blob))
        found = {(key, rank_of(row) // 2) for key, row in rows if key in keys}
        for blob in blobs[: len(blocks)]:
            from colonnade.features.storage.columns import keys_at

            found.update(keys_at(blob, events_us))
        return found & wanted

    def history_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self.engine.entries(self.family))

    def info(self, state: TableState, *, expired: int, sync: SyncInfo | None, now_us: int) -> TableInfo:
        schema, newest_us, lag_us = self.schema, state.newest_event_us, self.schema.max_lag_us
        fed_us = state.fed_us if state.term else state.time_us
        return TableInfo(
            name=self.name,
            rows=state.rows,
            live=state.rows - expired,
            expired=expired,
            changes=state.changes,
            history_bytes=self.history_bytes(),
            newest_event=None if newest_us is None else to_datetime(from_local(newest_us, schema.event_zone)),
            last_write=to_datetime(state.time_us),
            last_fed=None if fed_us is None else to_datetime(fed_us),
            max_lag=None if lag_us is None else lag_us * MICROSECOND,
            stale=lag_us is not None and (fed_us is None or now_us - fed_us > lag_us),
            sync=sync,
            commit=state.commit,
            ttl=None if schema.ttl_us is None else schema.ttl_us * MICROSECOND,
            retention=None if schema.retention_us is None else schema.retention_us * MICROSECOND,
            aggregates=tuple(
                AggregateInfo(
                    id=definition.id,
                    by=definition.by,
                    features={window.name: str(window) for window in definition.windows},
                )
                for definition in (each.definition for each in self.aggregates)
            ),
        )

    def check_sizes(self, rows: Sequence[bytes]) -> None:
        if (size_bytes := max(map(len, rows), default=0)) > MAX_ROW_BYTES:
            raise UsageError(
                f'table "{self.name}": a row takes {size_bytes:,} bytes; keep it under {MAX_ROW_BYTES:,}'
            )
