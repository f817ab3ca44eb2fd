"""The feature store: every public call, and which transaction or snapshot it runs in."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from colonnade.contracts import Contract
from colonnade.errors import UsageError
from colonnade.features import changing
from colonnade.features.connection import Connection
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.feature_set import FeatureSet, Joinable
from colonnade.features.declarations.table import FeatureSource, Table, checked_table
from colonnade.features.read.current import CurrentReads, LookupResult, Readable, ReadResult, checked_readable
from colonnade.features.read.expired import ExpiredCounts
from colonnade.features.reports import (
    Applied,
    Compaction,
    Dropped,
    Erased,
    IngestReport,
    Renamed,
    Reverted,
    SyncReport,
    TableInfo,
    Verification,
    Written,
)
from colonnade.features.storage.positions import last_syncs
from colonnade.features.storage.stored import Clock, StoredTable
from colonnade.features.times import Moment, from_seconds
from colonnade.features.write import changes as writes
from colonnade.features.write.grouping import GroupCommit, SmallWrite
from colonnade.objects import is_object_url, uploading
from colonnade.paths import FilePath
from colonnade.store.engines import Engine, Location
from colonnade.store.engines.url import redacted

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import polars as pl

    from colonnade.features.read.explanation import AggregateExplanation, Explanation
    from colonnade.features.serving_log import ServedLog

C = TypeVar("C", bound=Contract)


class FeatureStore:
    """Feature tables at `location`: a file, a `postgresql://` URL, or `None` for memory.

    The first write creates the store. `online` names a Valkey copy of the current rows, to serve reads from.
    One instance may be shared between threads.
    """

    def __init__(
        self, location: Location = None, *, clock: Clock | None = None, online: str | None = None
    ) -> None:
        self.location = location
        self._connection = Connection(location, clock=clock, online=online)
        self._expired = ExpiredCounts()
        self._groups = GroupCommit(self._connection)

    def __repr__(self) -> str:
        address = self._connection.address
        return f"FeatureStore({address and redacted(address)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        if "served" in vars(self):
            self.served.close()
        self._connection.close()
        for name in ("_current", "served"):
            vars(self).pop(name, None)

    def create(self) -> None:
        """Create the store now, if there is none, as the first write would."""
        self._connection.catalog(create=True)
        self._connection.try_to_finish_erase()

    @property
    def clock(self) -> Clock:
        return self._connection.clock

    @property
    def is_file(self) -> bool:
        """Whether a read stays on this machine, and so never waits for a network."""
        return not self._connection.is_server and not self.has_copy

    @property
    def has_copy(self) -> bool:
        return self._connection.online is not None

    @property
    def engine(self) -> Engine:
        return self._connection.catalog().engine

    @cached_property
    def served(self) -> ServedLog:
        """The log that a server keeps of what it was asked and what it answered."""
        from colonnade.features.serving_log import ServedLog

        return ServedLog(self.engine, lambda: self.clock())

    def apply(self, *declarations: FeatureSource | FeatureSet, dry_run: bool = False) -> Applied:
        """Make the store match these tables and build these aggregates, all or none, and return the plan.

        It also makes the changes that a write will not: another TTL, int to float, a removed field, and a
        return to an older declaration. Other writers wait for a build. With nothing to do, this only reads.
        """
        return changing.apply(self._connection, declarations, dry_run=dry_run)

    def prepare(self, *aggregates: Aggregate) -> None:
        """Build each of these that the store lacks, as a server's start does. No table is changed."""
        for aggregate in aggregates:
            self._connection.build(aggregate)

    def check_writable(self, *tables: Table[Any]) -> None:
        """Raise what a write would, for its declaration or from the online copy, and write nothing."""
        with self.engine.snapshot():
            for table in tables:
                self._connection.catalog().check_writer(checked_table(table))
        if self._connection.online is not None:
            self._connection.online.server.check_writable()

    def drop(self, source: Readable | str, *, dry_run: bool = False) -> Dropped:
        """Remove a table for good, or stop keeping an aggregate, which may also be named by its id.

        A table's history and aggregates go with it, and so does each logged request that read it.
        """
        return changing.drop(self._connection, self.served, source, dry_run=dry_run)

    def rename(self, old: Table[Any] | str, new: str) -> Renamed:
        """Give a table another name. Its receipts still replay, and code with the old name is refused."""
        return changing.rename(self._connection, old, new)

    def revert(self, table: Table[Any] | str, commit: int, *, dry_run: bool = False) -> Reverted:
        """Take back one commit's changes to a table, from now on. Later changes stay.

        What was served meanwhile still replays as served. Reconstruction and hindsight forget it.
        """
        return changing.revert(self._connection, table, commit, dry_run=dry_run)

    def ingest(
        self,
        table: Table[Any],
        data: Any,
        *,
        ignore_extra: bool = False,
        rejects: FilePath | None = None,
        max_rejected: float | None = None,
        references: Mapping[Any, Any] | None = None,
        as_of: Moment | None = None,
        snapshot: bool = False,
        max_deleted: float | None = None,
    ) -> IngestReport:
        """Check a frame, a list of records or a file, and commit all its rows or none.

        With `rejects`, bad rows go to that file, and the rest are committed, unless more than the share
        `max_rejected` is bad. A reference is to the store's table of that contract, unless `references` gives
        a table or data for it.

        In a table with no event time, the rows are true from `as_of`, by default now. A `snapshot` is all of
        such a table, so the keys that it lacks are deleted, up to the share `max_deleted`, by default half.
        """
        from colonnade.features.write.ingest import commit
        from colonnade.features.write.references import referred
        from colonnade.features.write.staging import LoadOptions, staging

        table, clock = checked_table(table), self._connection.writers_clock
        options = LoadOptions.checked(
            table, as_of=as_of, snapshot=snapshot, max_deleted=max_deleted, clock=clock
        )
        checks = {"ignore_extra": ignore_extra, "rejects": rejects, "max_rejected": max_rejected}
        references = referred(table, references, self._connection)
        with staging(table, data, options, clock=clock, references=references, **checks) as staged:
            return commit(self._connection, table, staged)

    def sync(
        self,
        table: Table[Any],
        *,
        full: bool = False,
        ignore_extra: bool = False,
        rejects: FilePath | None = None,
        max_rejected: float | None = None,
        as_of: Moment | None = None,
        max_deleted: float | None = None,
    ) -> SyncReport:
        """Bring in what is new at the table's source, or with `full`, all that it has.

        `rejects` is a folder, in which bad rows get a new file. The other options are those of `ingest`.
        """
        from colonnade.features.sync import Sync, SyncOptions

        options = SyncOptions(
            full=full,
            ignore_extra=ignore_extra,
            rejects=rejects,
            max_rejected=max_rejected,
            as_of=as_of,
            max_deleted=max_deleted,
        )
        return Sync(self._connection, table, options).run()

    def follow(
        self, table: Table[Any], *, ignore_extra: bool = False, rejects: FilePath | None = None
    ) -> Generator[SyncReport, None, None]:
        """Sync a topic for as long as you iterate. A report comes after each batch, or each wait for one."""
        from colonnade.features.sync import Sync, SyncOptions

        return Sync(self._connection, table, SyncOptions(ignore_extra=ignore_extra, rejects=rejects)).follow()

    def put(self, table: Table[C], record: C | Mapping[str, Any]) -> Written:
        """Check one record and commit it, durably."""
        return self.put_many(table, [record])

    def put_many(self, table: Table[C], records: Iterable[C | Mapping[str, Any]]) -> Written:
        """Check a few records and commit all or none. For many, `ingest` is faster."""
        now_us = from_seconds(self._connection.writers_clock())
        return self._write(
            table, SmallWrite.of(table, writes.puts(checked_table(table), records, now_us=now_us))
        )

    def put_each(
        self, table: Table[C], lists: Iterable[Iterable[C | Mapping[str, Any]]]
    ) -> list[Written | Exception]:
        """As `put_many` from a thread for each list: they share a sync, and each has its own outcome."""
        now_us, each = from_seconds(self._connection.writers_clock()), []
        for records in lists:
            try:
                each.append(SmallWrite.of(table, writes.puts(checked_table(table), records, now_us=now_us)))
            except Exception as error:  # noqa: BLE001 - It is returned.
                each.append(SmallWrite(outcome=error))
        return self._groups.commit(table, each)

    def put_all(self, records: Mapping[Table[Any], Iterable[Contract | Mapping[str, Any]]]) -> list[Written]:
        """As `put_many`, for several tables in one commit. A table with no records is left out."""
        if len({checked_table(table).name for table in records}) < len(records):
            raise UsageError("put_all was given two declarations of one table; give each table once")
        now_us = from_seconds(self._connection.writers_clock())
        changes = {
            table: puts
            for table, given in records.items()
            if (puts := writes.puts(table, given, now_us=now_us))
        }
        if not changes:
            return []
        keys = {table: [change.key for change in puts] for table, puts in changes.items()}
        with self._connection.writing_all(keys) as opened:
            return writes.write_all(zip(opened, changes.values(), strict=True))

    def update(self, table: Table[Any], key: object, changes: Mapping[str, Any]) -> Written:
        """Merge `changes` into the row being served.

        Unless they give an event time it happens now, but a time that the key or a window uses is kept.
        """
        key_text = checked_table(table).key_text(key)

        def change(stored: StoredTable) -> list[writes.RowChange]:
            return [writes.update(stored, table, key_text, changes, now_us=from_seconds(self.clock()))]

        return self._write(table, SmallWrite([key_text], change, creates=False))

    def delete(self, table: Table[Any], key: object, *, event_time: Moment | None = None) -> Written:
        """Stop serving a key, from `event_time` or from now. Its history stays.

        Where the key or a window uses the event time, the default is the row's own time, which takes it back.
        """
        key_text = checked_table(table).key_text(key)
        event_us = self._given_us(table, event_time, "event_time", self._connection.writers_clock)

        def change(stored: StoredTable) -> list[writes.RowChange]:
            return [writes.delete(stored, table, key_text, event_us, now_us=from_seconds(self.clock()))]

        return self._write(table, SmallWrite([key_text], change))

    def erase(self, table: Readable, key: object) -> Erased:
        """Remove every byte of a key: its row, its history and what the serving log has of it.

        An aggregate's key is a group, and every key of its table that was ever in that group goes. So does
        each logged answer of any group that may have counted one of the rows.
        """
        return self.erase_many(table, [key])

    def erase_many(self, table: Readable, keys: Iterable[object]) -> Erased:
        """As `erase`, for many keys in one commit and one pass over the disk."""
        from colonnade.features.served.erasing import Traces
        from colonnade.features.write.upkeep import erase, groups_ever_of, keys_ever_in, stamp_erase

        if not (named := sorted(set(checked_readable(table).key_texts(keys)))):
            return Erased(table=table.table.name, commit=None, changes=0)
        with self._connection.erasing(table.table) as (stored, state):
            by = table.by if isinstance(table, Aggregate) else ()
            row_keys = keys_ever_in(stored, by, named) if by else named
            traces = Traces(
                table=stored.name,
                key_fields=stored.schema.key,
                row_keys=frozenset(row_keys),
                by=by,
                groups=frozenset(named if by else ()),
                counted_in=groups_ever_of(stored, row_keys),
                cutoff_us=state.cutoff_us,
            )
            changes = erase(stored, state, row_keys)
            names = (stored.name, *stored.former_names)
            logged = sum(self.served.erase(replace(traces, table=name), state.commit + 1) for name in names)
            stamp_erase(stored, state, row_keys)
        remains = self._connection.remains_of(state)
        return Erased(
            table=stored.name, commit=state.commit, changes=changes, logged_requests=logged, remains=remains
        )

    @overload
    def get(
        self, table: Table[C], key: object, *, as_of: Moment | None = None, hindsight: bool | None = None
    ) -> C | None: ...

    @overload
    def get(
        self, table: Aggregate, key: object, *, as_of: Moment | None = None, hindsight: bool | None = None
    ) -> Any: ...

    def get(
        self, table: Readable, key: object, *, as_of: Moment | None = None, hindsight: bool | None = None
    ) -> Any:
        """The row served for a key, now or at an earlier time. A composite key is a tuple or a mapping."""
        if as_of is None and not hindsight:
            return self._current.get(table, key)
        explanation, refusal = self._look_back(table, key, as_of, hindsight)
        if refusal:
            raise refusal
        return explanation.row

    @overload
    def get_many(self, table: Table[C], keys: Iterable[object]) -> list[C | None]: ...

    @overload
    def get_many(self, table: Aggregate, keys: Iterable[object]) -> list[Any]: ...

    def get_many(self, table: Readable, keys: Iterable[object]) -> list[Any]:
        """The row served for each key, in order, from one snapshot."""
        return self._current.get_many(table, keys)

    def read(self, table: Readable, keys: Iterable[object], *, max_bytes: int | None = None) -> ReadResult:
        """As `get_many`, with each key's status, event time and receipt.

        Rows that come to over `max_bytes` as stored are a `ReadTooLargeError`, before any is unpacked.
        """
        return self._current.read(table, keys, max_bytes)

    def lookup(self, feature_set: FeatureSet, request: Contract | Mapping[str, Any]) -> LookupResult:
        """Check a request and add its features, from one snapshot. The receipt lets a join replay it."""
        return self._current.lookup_many(feature_set, [request])[0]

    def lookup_many(
        self,
        feature_set: FeatureSet,
        requests: Iterable[Contract | Mapping[str, Any]],
        *,
        max_bytes: int | None = None,
    ) -> list[LookupResult]:
        return self._current.lookup_many(feature_set, requests, max_bytes)

    def join(
        self,
        labels: Any,
        tables: Joinable,
        *,
        at: str | date | None = None,
        receipts: str | None = None,
        upto: int | None = None,
        hindsight: bool | None = None,
        status: bool = False,
        out: FilePath | None = None,
        rejects: FilePath | None = None,
        max_rejected: float | None = None,
        executor: Executor | None = None,
    ) -> Any:
        """Each label beside the features that were served at its time, as a frame of the labels' kind.

        `at` names the column of times, and `receipts` one of receipts, for an exact replay. `upto` hides
        later commits. `hindsight=True` answers as if nothing had come late, and `False` as served even
        across a gap. With `out`, the rows stream to that file, or to a folder of Parquet parts, and the
        counts are returned.
        """
        from colonnade.features.join.run import Join, JoinOptions

        options = JoinOptions(
            at=at,
            receipts=receipts,
            upto=upto,
            hindsight=hindsight,
            status=status,
            out=out,
            rejects=rejects,
            max_rejected=max_rejected,
            executor=executor,
        )
        catalog, location = self._connection.catalog(), self._connection.address
        return Join(catalog, tables, options, location=location, clock=self.clock).run(labels)

    def history(self, table: Table[Any], key: object = None) -> pl.DataFrame:
        """Every change to a key, or to the whole table, in commit order."""
        from colonnade.features.read.past import as_history, changes_to

        table, catalog = checked_table(table), self._connection.catalog()
        key_text = None if key is None else table.key_text(key)
        with catalog.engine.snapshot():
            stored, state = catalog.for_reading(table)
            return as_history(changes_to(stored, state, key_text), table, stored.reverts)

    @overload
    def explain(
        self, table: Table[Any], key: object, *, as_of: Moment | None = None, hindsight: bool | None = None
    ) -> Explanation: ...

    @overload
    def explain(
        self, table: Aggregate, key: object, *, as_of: Moment | None = None, hindsight: bool | None = None
    ) -> AggregateExplanation: ...

    def explain(
        self, table: Readable, key: object, *, as_of: Moment | None = None, hindsight: bool | None = None
    ) -> Any:
        """Why a key has its value at a time: which change won, lost or expired, or which events counted."""
        return self._look_back(table, key, as_of, hindsight)[0]

    def tables(self) -> list[TableInfo]:
        """The size and freshness of each table that was written or synced, in the order of their names.

        One that has partly expired is read, but seldom.
        """
        catalog = self._connection.catalog()
        with catalog.engine.snapshot():
            syncs = last_syncs(catalog.engine)
            infos = {name: TableInfo(name=name, sync=sync) for name, sync in syncs.items()}
            for name in catalog.names():
                stored = catalog.stored(name)
                state, now_us = stored.state(), from_seconds(self.clock())
                expired = self._expired.of(stored, state, now_us)
                infos[name] = stored.info(state, expired=expired, sync=syncs.get(name), now_us=now_us)
        return [infos[name] for name in sorted(infos)]

    def compact(self, *tables: Table[Any]) -> Compaction:
        """Merge the history of these tables, apply their retention and give the space back.

        With none named it does so for all, each with the retention of its last write.
        """
        from colonnade.features.write.upkeep import compact

        catalog = self._connection.catalog()
        retentions_us = {checked_table(table).name: table.schema.retention_us for table in tables}
        names = [name for name in catalog.names() if name in retentions_us or not tables]
        bytes_before = sum(catalog.stored(name).history_bytes() for name in names)
        dropped = []
        for name in names:
            with self._connection.upkeep(name) as (stored, state):
                retention_us = retentions_us.get(stored.name, stored.schema.retention_us)
                now_us = from_seconds(self.clock())
                dropped.append(compact(stored, state, retention_us=retention_us, now_us=now_us))
        catalog.reclaim()
        return Compaction(
            tables=len(names),
            dropped_changes=sum(changes for changes, _keys in dropped),
            dropped_keys=sum(keys for _changes, keys in dropped),
            history_bytes_before=bytes_before,
            history_bytes=sum(catalog.stored(name).history_bytes() for name in names),
        )

    def verify(self) -> Verification:
        """Check each current row against history, and each aggregate against its table's rows.

        It reads everything. Damage is a `PersistenceError`.
        """
        from colonnade.features.storage.verify import verify_table
        from colonnade.features.windows.verify import verify_aggregate

        catalog = self._connection.catalog()
        catalog.engine.verify()
        with catalog.engine.snapshot():
            tables = [catalog.stored(name) for name in catalog.names()]
            counts = [verify_table(stored) for stored in tables]
            for stored in tables:
                for aggregate in stored.aggregates:
                    verify_aggregate(stored, aggregate)
        self._connection.try_to_finish_erase()
        if self._connection.online is not None:
            for stored in tables:
                self._connection.online.verify(stored)
        return Verification(
            tables=len(counts),
            keys=sum(keys for keys, _ in counts),
            changes=sum(changes for _, changes in counts),
            aggregates=sum(len(stored.aggregates) for stored in tables),
        )

    def rebuild_online(self) -> dict[str, int]:
        """Make the online copy anew from the store, and count each table's keys in it."""
        catalog = self._connection.catalog()
        if self._connection.online is None:
            raise UsageError('this store has no online copy; open it with online="valkey://..."')
        return {name: self._connection.online.rebuild(catalog.stored(name)) for name in catalog.names()}

    def drop_online(self, *, unreachable: bool = False) -> None:
        """Empty the online copy and stop keeping it. With `unreachable`, the store only forgets it."""
        self._connection.drop_online(unreachable=unreachable)

    def backup(self, path: FilePath) -> None:
        """Write one snapshot of the store to a new file, beside any writers. That file is a store."""
        # The backup of a file copies its free pages too.
        if not self._connection.is_server:
            self._connection.finish_erase()
        with uploading(path, new=True) if is_object_url(path) else nullcontext(path) as local:
            self.engine.backup(os.fspath(local))

    def _write(self, table: Table[Any], write: SmallWrite) -> Written:
        [outcome] = self._groups.commit(table, [write])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @cached_property
    def _current(self) -> CurrentReads:
        connection = self._connection
        return CurrentReads(connection.catalog(), connection.online, self.clock, connection.build)

    def _look_back(
        self, source: Readable, key: object, as_of: Moment | None, hindsight: bool | None
    ) -> tuple[Any, UsageError | None]:
        """An explanation, and why `get` would refuse its row."""
        from colonnade.features.join.windows.past import explain_group
        from colonnade.features.read.past import Viewpoint, explain_key

        key_text, catalog = checked_readable(source).key_text(key), self._connection.catalog()
        at_us = self._given_us(source.table, as_of, "as_of", self.clock)
        with catalog.engine.snapshot():
            stored, state = catalog.for_reading(source.table)
            view = Viewpoint.at(at_us, stored, state, now_us=from_seconds(self.clock()), hindsight=hindsight)
            if isinstance(source, Aggregate):
                return explain_group(source, key_text, view)
            return explain_key(source, key_text, view)

    @staticmethod
    def _given_us(table: Table[Any], moment: Moment | None, argument: str, clock: Clock) -> int | None:
        if moment is None:
            return None
        return table.given_us(moment, argument=argument, now_us=from_seconds(clock()))
