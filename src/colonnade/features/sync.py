"""Brings in what is new at a table's source. The source's position is stored in the commit of its rows."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from colonnade.atomic import replacing
from colonnade.contracts import ContractError, explain
from colonnade.contracts.file_options import File
from colonnade.contracts.json_spelling import decoded, is_too_deep, record_reader
from colonnade.errors import ColonnadeError, SourceError, UsageError
from colonnade.features.connection import Connection
from colonnade.features.declarations.table import Table, checked_table
from colonnade.features.errors import PositionMovedError, SnapshotError
from colonnade.features.reports import ALL_REJECTED, SyncReport
from colonnade.features.storage.positions import Move, last_syncs, position, record_sync
from colonnade.features.times import Moment, from_seconds, to_datetime
from colonnade.features.write import changes as writes
from colonnade.features.write.ingest import commit
from colonnade.features.write.references import referred
from colonnade.features.write.staging import LoadOptions, staging
from colonnade.objects import is_object_url
from colonnade.paths import FilePath
from colonnade.progress import progress
from colonnade.sources import Delta, Kafka, Sql
from colonnade.sources.base import Extract, NothingNew, Position
from colonnade.sources.folder import new_files
from colonnade.sources.kafka import Message

STREAM_REJECTS = "rejects"
#: How often a follower stores how it is doing.
RECORD_EVERY_S = 10


@dataclass(frozen=True, kw_only=True)
class SyncOptions:
    """The options of `FeatureStore.sync`."""

    full: bool = False
    ignore_extra: bool = False
    rejects: FilePath | None = None
    max_rejected: float | None = None
    as_of: Moment | None = None
    max_deleted: float | None = None


def source_of(table: Table[Any]) -> Sql | File | Delta | Kafka:
    if not isinstance(source := checked_table(table).source, Sql | File | Delta | Kafka):
        has = "no source to sync" if source is None else f"a {type(source).__name__} as its source"
        raise UsageError(f'table "{table.name}" has {has}; give it source=Sql(...), File, Delta or Kafka')
    return source


class Sync:
    """One sync of a table."""

    def __init__(self, connection: Connection, table: Table[Any], options: SyncOptions) -> None:
        self._source = source_of(table)
        self._connection, self._table, self._options = connection, table, options
        self._engine = connection.catalog(create=True).engine
        self._nothing = SyncReport(table=table.name)
        fields = table.schema.description.fields
        self._read = record_reader(fields)
        self._columns = {name for spec in fields for name in (spec.name, *spec.columns)}
        self._stored = position(self._engine, table.name)
        # One kind of source can make nothing of another's position.
        self._kind = type(self._source).__name__
        self._start = None if options.full else (self._stored or {}).get(self._kind)

    def run(self) -> SyncReport:
        total = self._nothing
        with self._recording_errors():
            if isinstance(self._source, Kafka):
                with progress("reading", unit="messages") as advance:
                    for report in self._streamed(self._source, follow=False):
                        total += report
                        advance(report.written + report.unchanged + report.rejected)
            elif extract := self._extract(self._source):
                with suppress(NothingNew):
                    total = self._loaded(extract)
        self._record_outcome(total)
        return total

    def follow(self) -> Generator[SyncReport, None, None]:
        if not isinstance(self._source, Kafka):
            raise UsageError(f'the source of table "{self._table.name}" is no topic; call sync now and then')
        total, due_s = self._nothing, 0.0
        with self._recording_errors(), closing(self._streamed(self._source, follow=True)) as reports:
            for report in reports:
                total += report
                if time.monotonic() >= due_s:
                    self._record_outcome(total)
                    total, due_s = self._nothing, time.monotonic() + RECORD_EVERY_S
                yield report

    def _extract(self, source: Sql | File | Delta) -> Extract | None:
        if isinstance(source, Sql):
            table, now = self._table, to_datetime(self._now_us())
            ranked = (*table.key, *filter(None, [table.event_time]))
            key_columns = {column for name in ranked for column in (name, *table.description[name].columns)}
            return source.since(self._start, columns=self._columns, key_columns=key_columns, now=now)
        return source.since(self._start) if isinstance(source, Delta) else new_files(source, self._start)

    def _loaded(self, extract: Extract) -> SyncReport:
        table, options, clock = self._table, self._options, self._connection.writers_clock
        snapshot = extract.is_whole and table.event_time is None and table.ttl is None
        max_deleted = options.max_deleted if snapshot else None
        load = LoadOptions.checked(
            table, as_of=options.as_of, snapshot=snapshot, max_deleted=max_deleted, clock=clock
        )
        with ExitStack() as cleanup:
            if isinstance(extract.data, Generator):
                cleanup.enter_context(closing(extract.data))
            draft = cleanup.enter_context(_draft())
            checks = {
                "ignore_extra": options.ignore_extra,
                "increment": self._start is not None and not extract.is_whole,
                "rejects": None if options.rejects is None else draft,
                "max_rejected": options.max_rejected,
                "references": referred(table, None, self._connection),
            }
            staged = cleanup.enter_context(staging(table, extract.data, load, clock=clock, **checks))
            if snapshot and not staged.rows:
                raise SnapshotError(
                    f'table "{table.name}" is unchanged: its source gave no valid row; check that it is whole'
                )
            files = (self._set_aside(draft),) if staged.rejected else ()
            done = commit(self._connection, table, staged, self._move(extract.position()))
        counts = {name: getattr(done, name) for name in ("written", "unchanged", "deleted", "rejected")}
        return SyncReport(table=table.name, commit=done.commit, rejects=files, **counts)

    def _streamed(self, source: Kafka, *, follow: bool) -> Generator[SyncReport, None, None]:
        if self._options.as_of is not None:
            raise UsageError("as_of is not for a topic, whose rows are true from when they are read")
        with closing(source.batches(self._start, follow=follow)) as batches:
            for messages, after in batches:
                if (move := self._move(after)).new == move.old and not messages:
                    yield self._nothing
                    continue
                changes, bad = self._checked(messages)
                files: tuple[str, ...] = ()
                if bad:
                    with _draft() as draft:
                        draft.write_text("".join(f"{json.dumps(row)}\n" for row in bad))
                        files = (self._set_aside(draft),)
                done = writes.commit(self._connection, self._table, changes, move)
                self._stored = move.new
                yield SyncReport(
                    table=done.table,
                    commit=done.commit,
                    written=done.rows,
                    unchanged=done.unchanged,
                    rejected=len(bad),
                    rejects=files,
                )

    def _checked(self, messages: list[Message]) -> tuple[list[writes.RowChange], list[dict[str, Any]]]:
        """Each message is judged alone, as a request is, so that none can fail its batch."""
        table, now_us = self._table, self._now_us()
        changes, bad = [], []
        for partition, offset, value in messages:
            try:
                record = _record_in(value)
                if self._options.ignore_extra:
                    record = {name: cell for name, cell in record.items() if name in self._columns}
                changes += writes.puts(table, [self._read(record) if self._read else record], now_us=now_us)
            except Exception as error:  # noqa: BLE001 - a validator may raise anything
                reason = explain(error) if isinstance(error, ValidationError) else str(error)
                place = {"rejected_partition": partition, "rejected_offset": offset}
                text = None if value is None else value.decode(errors="backslashreplace")
                bad.append({"message": text, **place, "rejected_because": reason})
        return changes, bad

    def _set_aside(self, draft: Path) -> str:
        """Call it before the position moves. The name is from the rows, so a second try adds no file."""
        folder = str(self._options.rejects or STREAM_REJECTS).rstrip("/")
        if not is_object_url(folder):
            folder = str(Path(folder).expanduser())
            Path(folder).mkdir(parents=True, exist_ok=True)
        with draft.open("rb") as rows:
            path = f"{folder}/{self._table.name}-{file_digest(rows, 'sha256').hexdigest()[:16]}{draft.suffix}"
        with replacing(path) as copy:
            copyfile(draft, copy)
        return path

    def _move(self, after: Position) -> Move:
        return Move(self._stored, {self._kind: after})

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except OSError as error:
                raise SourceError(str(error)) from error
        except Exception as error:
            if not isinstance(error, PositionMovedError):
                with suppress(ColonnadeError):
                    self._record(_without_values(error))
            raise

    def _record_outcome(self, total: SyncReport) -> None:
        """A source whose rows were all rejected stays failed until a valid one comes."""
        error = None
        if total.all_rejected:
            error = f"{ALL_REJECTED}; the reasons are in {total.rejects[-1]}"
        elif not (total.written or total.unchanged) and (last := last_syncs(self._engine).get(total.table)):
            error = last.error if last.error and last.error.startswith(ALL_REJECTED) else None
        self._record(error)

    def _record(self, error: str | None) -> None:
        record_sync(self._engine, self._table.name, at_us=self._now_us(), error=error)

    def _now_us(self) -> int:
        return from_seconds(self._connection.writers_clock())


@contextmanager
def _draft() -> Iterator[Path]:
    with TemporaryDirectory(prefix="colonnade-") as folder:
        yield Path(folder, "rejects.jsonl")


def _without_values(error: Exception) -> str:
    """An error as the store keeps it, which no erase would reach."""
    if not isinstance(error, ColonnadeError):
        return f"{type(error).__name__} was raised; the sync's own output says where"
    if not isinstance(error, ContractError):
        return str(error)
    fields = error.errors["field"].drop_nulls().str.split(".").list.first().unique(maintain_order=True)
    return str(error).partition("\n")[0] + (f" ({', '.join(fields.head(10))})" if len(fields) else "")


def _record_in(value: bytes | None) -> dict[str, Any]:
    if value is None:
        raise ValueError("the message has no value")
    try:
        if is_too_deep(text := value.decode("utf-8-sig")):
            raise ValueError("it is nested too deeply")
        record = decoded(text)
    except ValueError as error:
        raise ValueError(f"the message is not JSON that can be read: {error}") from None
    if not isinstance(record, dict):
        raise ValueError("the message is not a JSON object")
    return record
