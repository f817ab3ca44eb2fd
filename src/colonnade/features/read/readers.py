"""Turns what is stored of a table or an aggregate into answers. Nothing here loads Polars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from colonnade.contracts import Contract, from_cells
from colonnade.errors import PersistenceError
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.assembly import Found
from colonnade.features.declarations.rows import RowCodec, TableRow
from colonnade.features.declarations.schema import FOUND, STATUSES, Status, status_code
from colonnade.features.declarations.table import Table
from colonnade.features.read.receipts import signature
from colonnade.features.storage.aggregates import AggregateEntry, StoredAggregate
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.evolution import int_check, row_check
from colonnade.features.storage.stored import Clock, StoredTable
from colonnade.features.times import from_seconds, to_datetime
from colonnade.features.windows.group import Group, damaged, head_key, read_rows
from colonnade.features.windows.reading import GroupFeatures

if TYPE_CHECKING:
    from colonnade.features.online.buckets import Held

C = TypeVar("C", bound=Contract)
Cells = dict[str, Any]

MAX_OPENED_GROUPS = 16


class Answer(NamedTuple):
    """What a table holds for one key. The event time is that of the winning change, served or not."""

    status: Status
    row: Any
    event_us: int | None
    key_text: str | None

    @property
    def event_time(self) -> datetime | None:
        return None if self.event_us is None else to_datetime(self.event_us)


class Reader(Protocol):
    """What a lookup needs of a `FeatureSource`.

    The lookup fetches one packed row for each key from every reader's `family`, all in one statement.
    """

    stored: StoredTable
    family: int
    version: int
    signature: str
    """Its `READER` in a receipt."""
    reads_more: bool
    """Whether `answers` reads the store too, and so needs the snapshot to be held open."""

    def answers(
        self,
        key_texts: Sequence[str | None],
        seen: Sequence[Held],
        now_us: int,
        ends_us: Sequence[int],
    ) -> tuple[list[Answer], Found]:
        """Each key's answer, and its features. `ends_us` has the time at which its windows end."""


class TableReader(Generic[C]):
    """The `Reader` of a table: turns its packed rows into instances of its contract."""

    reads_more = False

    def __init__(self, catalog: Catalog, table: Table[C], build: Callable[[Aggregate], object]) -> None:
        self._catalog = catalog
        self._build = build
        self._table = table
        self._make = from_cells(table.contract)
        self._bind()
        self._expiry = self.stored.declarations[-1].expiry
        """Rows expire by the stored declaration, whatever this one says, as a join takes them to."""
        self.family, self.version = self.stored.family, self.stored.version
        self.signature = signature(self.stored.declarations, table.schema.description.names)

    def row(self, packed: bytes | None, now_us: int) -> C | None:
        if packed is None:
            return None
        row, expiry = self._open(packed), self._expiry
        if status_code(row.deleted, now_us, expiry and expiry.of(row.event_us)) != FOUND:
            return None
        return self._make(self._named(row.cells))

    def answers(
        self, key_texts: Sequence[str | None], seen: Sequence[Held], now_us: int, ends_us: object = None
    ) -> tuple[list[Answer], Found]:
        answers, found, expiry = [], [], self._expiry
        for place, key_text in enumerate(key_texts):
            cells: dict[str, Any] = {}
            if (packed := seen[place][0]) is None:
                answers.append(Answer("missing", None, None, key_text))
            else:
                row, instance = self._open(packed), None
                code = status_code(row.deleted, now_us, expiry and expiry.of(row.event_us))
                if code == FOUND:
                    instance = self._make(cells := self._named(row.cells))
                answers.append(Answer(STATUSES[code], instance, row.event_us, key_text))
            found.append(cells)
        return answers, found

    def aggregated(self, aggregate: Aggregate) -> AggregateReader:
        """The reader of one of this table's aggregates, which is built now if it never was."""
        if (built := self.stored.aggregate(AggregateEntry.of(aggregate, self.stored.floats))) is None:
            self._build(aggregate)
            return TableReader(self._catalog, self._table, self._build).aggregated(aggregate)
        return AggregateReader(self, aggregate, built)

    def _bind(self) -> None:
        with self._catalog.engine.snapshot():
            stored, _state = self._catalog.for_serving(self._table)
        table = self._table
        codec = RowCodec(table.schema.with_floats(stored.floats)) if stored.floats else table.codec
        named = _checked(codec.named, int_check(table, stored.floats)) if stored.floats else codec.named
        self._named = _checked(named, row_check(table)) if stored.is_stricter else named
        self._unpack, self.stored = codec.unpack, stored

    def _open(self, packed: bytes) -> TableRow:
        # Another writer may have changed the declaration since this one was found to fit.
        floats = self.stored.floats
        try:
            row = self._unpack(packed)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._bind()
            if self.stored.floats != floats:
                return self._open(packed)
            raise PersistenceError(
                f'a row of table "{self._table.name}" is damaged ({error}); run verify'
            ) from error
        if row.version > self.stored.version:
            self._bind()
        return row


class AggregateReader:
    """The `Reader` of an aggregate: turns a group's head, and the nodes below it, into its features."""

    reads_more = True

    def __init__(self, table: TableReader[Any], aggregate: Aggregate, built: StoredAggregate) -> None:
        self.stored, self.version, self.signature = table.stored, table.version, table.signature
        self.family, self._engine = built.heads, table.stored.engine
        self._read_nodes = partial(read_rows, self._engine, built.nodes)
        schema = aggregate.table.schema.with_floats(self.stored.floats)
        features = GroupFeatures(aggregate.definition, schema, self.stored.declarations[-1].expiry)
        self._layout = features.layout
        self._features_of: Callable[..., Cells] = features.of
        if self.stored.floats:
            ints = [name for name in aggregate.features if aggregate.description[name].kind == "int"]
            self._features_of = _checked(features.of, int_check(aggregate, ints))
        self._make = from_cells(aggregate.contract)

    def get(self, key_text: str, clock: Clock) -> Any:
        """One group's features now. Most groups are one row, and need no snapshot."""
        key = head_key(key_text)
        try:
            group = Group(self._layout, key, self._engine.read(self.family, key), self._read_nodes)
            if not group.height:
                now_us = from_seconds(clock())
                return self._make(self._features_of(key_text, group, now_us=now_us, end_us=now_us))
        except msgspec.DecodeError:
            pass  # The next read reports it.
        with self._engine.snapshot():
            head, now_us = self._engine.read(self.family, key), from_seconds(clock())
            return self._make(self._cells(key_text, head, now_us, now_us, {}))

    def answers(
        self, key_texts: Sequence[str | None], seen: Sequence[Held], now_us: int, ends_us: Sequence[int]
    ) -> tuple[list[Answer], Found]:
        answers: list[Answer] = []
        found: list[dict[str, Any]] = []
        opened: dict[str, Group] = {}
        for key_text, (head, _commit, _term), end_us in zip(key_texts, seen, ends_us, strict=True):
            if key_text is None:
                answers.append(Answer("missing", None, None, None))
                found.append({})
            else:
                found.append(cells := self._cells(key_text, head, now_us, end_us, opened))
                answers.append(Answer("found", self._make(cells), None, key_text))
        return answers, found

    def _cells(
        self, key_text: str, head: bytes | None, now_us: int, end_us: int, opened: dict[str, Group]
    ) -> dict[str, Any]:
        """`opened` keeps a snapshot's latest trees, since a busy group is asked for again and again."""
        layout, key = self._layout, head_key(key_text)
        if head is None and key != key_text:
            head = self._engine.read(self.family, key)
        try:
            group = opened.pop(key, None) or Group(layout, key, head, self._read_nodes)
            if group.height:
                opened[key] = group
                if len(opened) > MAX_OPENED_GROUPS:
                    del opened[next(iter(opened))]
            return self._features_of(key_text, group, now_us=now_us, end_us=end_us)
        except msgspec.DecodeError as error:
            raise damaged(layout, f"group {key_text!r} cannot be read ({error})") from error


def _checked(cells_of: Callable[..., Cells], check: Callable[[Cells], Cells]) -> Callable[..., Cells]:
    return lambda *arguments, **options: check(cells_of(*arguments, **options))
