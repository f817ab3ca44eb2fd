"""Serves current rows. Nothing here loads Polars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import msgspec

from colonnade.contracts import Contract, cells_of, from_cells
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.declarations.feature_set import FeatureSet
from colonnade.features.declarations.rows import Status, StoredRow
from colonnade.features.declarations.table import Table, View, checked_table
from colonnade.features.errors import ReadTooLargeError
from colonnade.features.read.receipts import receipt_text, signature
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.evolution import row_check
from colonnade.features.storage.stored import Clock, StoredTable, state_of
from colonnade.features.times import from_seconds, to_datetime

if TYPE_CHECKING:
    from colonnade.features.online import OnlineCopy

C = TypeVar("C", bound=Contract)
Seen = tuple[bytes | None, int]
"""A key's packed row, and a commit of its table as of which that row was current."""

# Up to here, one statement for the rows and their states is quicker than a snapshot.
FEW_PLACES = 24
# How many keys a read with `max_bytes` fetches before it weighs what it has.
KEYS_PER_FETCH = 1000


class Answer(NamedTuple):
    """What a table holds for one key. The event time is that of the winning change, served or not."""

    status: Status
    row: Any
    event_us: int | None
    key_text: str | None

    @property
    def event_time(self) -> datetime | None:
        return None if self.event_us is None else to_datetime(self.event_us)


class Reading(NamedTuple):
    """An answer per key, and the receipt that replays each."""

    answers: list[Answer]
    receipts: list[str]


class Lookup(NamedTuple):
    """A request with its features, as an instance of the feature set's contract."""

    row: Any
    receipt: str
    answers: dict[str, Answer]


class TableReader(Generic[C]):
    """Turns a table's packed rows into instances of its contract."""

    def __init__(self, catalog: Catalog, table: Table[C]) -> None:
        self._catalog = catalog
        self._table = table
        self._make = from_cells(table.contract)
        self._unpack = table.codec.unpack
        self._bind()
        self._expiry = self.stored.declarations[-1].expiry
        self.version = self.stored.version
        self.awaits_declaration = self._expiry != table.schema.expiry
        """Rows expire by the stored declaration, as a join takes them to, until a write records this one."""
        self.signature = signature(self.stored.id, self.stored.declarations, table.schema.description.names)

    def row(self, packed: bytes | None, now_us: int) -> C | None:
        if packed is None or (row := self._open(packed)).status(self._expiry, now_us) != "found":
            return None
        return self._make(self._named(row.cells))

    def answers(
        self, key_texts: Sequence[str | None], seen: Sequence[Seen], now_us: int
    ) -> Iterator[tuple[Answer, dict[str, Any], int]]:
        """Each key's answer, the cells of its row if it has one, and the commit that was seen."""
        for key_text, (packed, commit) in zip(key_texts, seen, strict=True):
            if packed is None:
                yield Answer("missing", None, None, key_text), {}, commit
            elif (status := (row := self._open(packed)).status(self._expiry, now_us)) != "found":
                yield Answer(status, None, row.event_us, key_text), {}, commit
            else:
                cells = self._named(row.cells)
                yield Answer(status, self._make(cells), row.event_us, key_text), cells, commit

    def _bind(self) -> None:
        with self._catalog.engine.snapshot():
            stored, _state = self._catalog.for_reading(self._table)
        named = self._table.codec.named
        if stored.is_stricter:
            check = row_check(self._table)
            self._named: Callable[[Any], dict[str, Any]] = lambda cells: check(named(cells))
        else:
            self._named = named
        self.stored = stored

    def _open(self, packed: bytes) -> StoredRow:
        # Another writer may have changed the declaration since this one was found to fit.
        try:
            row = self._unpack(packed)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._bind()
            raise PersistenceError(
                f'a row of table "{self._table.name}" is damaged ({error}); run verify'
            ) from error
        if row.version > self.stored.version:
            self._bind()
        return row


class Serving:
    """Reads from the store, or from its online copy if it has one."""

    def __init__(self, catalog: Catalog, online: OnlineCopy | None, clock: Clock) -> None:
        self._catalog = catalog
        self._engine = catalog.engine
        self._online = online
        self._clock = clock
        self._readers: dict[Table[Any], TableReader[Any]] = {}
        self._converters: dict[FeatureSet, tuple[Any, Any]] = {}

    def reader(self, table: Table[C]) -> TableReader[C]:
        reader = self._readers.get(checked_table(table))
        if reader is None or (reader.awaits_declaration and reader.stored.state().version > reader.version):
            reader = self._readers[table] = TableReader(self._catalog, table)
        return reader

    def get(self, table: Table[C], key: object) -> C | None:
        reader, key_text = self.reader(table), table.key_text(key)
        if self._online is None:
            packed = self._engine.read(reader.stored.family, key_text)
        else:
            [(packed, _commit)] = self._online.read([(reader.stored, key_text)])
        return reader.row(packed, from_seconds(self._clock()))

    def get_many(self, table: Table[C], keys: Iterable[object]) -> list[C | None]:
        reader, key_texts = self.reader(table), table.key_texts(keys)
        if self._online is None:
            rows = self._engine.read_many(reader.stored.family, key_texts)
        else:
            rows = [packed for packed, _commit in self._fetch([reader], [key_texts])[0]]
        return list(map(reader.row, rows, repeat(from_seconds(self._clock()))))

    def read(self, table: Table[Any], keys: Iterable[object], max_bytes: int | None = None) -> Reading:
        reader, key_texts = self.reader(table), table.key_texts(keys)
        (seen,) = self._fetch_within([reader], [key_texts], max_bytes)
        now_us = from_seconds(self._clock())
        receipts = {
            commit: receipt_text(now_us, {table.name: (commit, reader.signature)})
            for commit in {commit for _, commit in seen}
        }
        return Reading(
            [answer for answer, _cells, _commit in reader.answers(key_texts, seen, now_us)],
            [receipts[commit] for _, commit in seen],
        )

    def lookup_many(
        self, feature_set: FeatureSet, requests: Iterable[object], max_bytes: int | None = None
    ) -> list[Lookup]:
        if not isinstance(feature_set, FeatureSet):
            raise UsageError(f"{feature_set!r} is not a FeatureSet; read a single table with get")
        if type(requests) is not list and isinstance(requests, Mapping | Contract):
            raise UsageError("lookup_many takes a list of requests; pass one request to lookup")
        if feature_set not in self._converters:
            self._converters[feature_set] = cells_of(feature_set.request), from_cells(feature_set.contract)
        views = feature_set.views
        request_cells, make_row = self._converters[feature_set]
        rows = [request_cells(feature_set.request.model_validate(request)) for request in requests]
        readers = [self.reader(view.table) for view in views]
        key_texts = [[view.key_text_in(row) for row in rows] for view in views]
        seen = self._fetch_within(readers, key_texts, max_bytes)
        now_us = from_seconds(self._clock())

        lookups, receipts = [], {}
        by_view = map(TableReader.answers, readers, key_texts, seen, repeat(now_us))
        for row, *answered in zip(rows, *by_view, strict=True):
            answers = {}
            commits: tuple[int, ...] = ()
            for view, (answer, cells, commit) in zip(views, answered, strict=True):
                answers[view.name] = answer
                commits += (commit,)
                for field, column in view.columns.items():
                    row[column] = cells.get(field)
            if commits not in receipts:
                receipts[commits] = receipt_text(now_us, _by_name(views, readers, commits))
            lookups.append(Lookup(make_row(row), receipts[commits], answers))
        return lookups

    def _fetch_within(
        self,
        readers: Sequence[TableReader[Any]],
        key_texts: Sequence[Sequence[str | None]],
        max_bytes: int | None,
    ) -> list[list[Seen]]:
        """As `_fetch`. A key is fetched once, and its row weighs as often as it is named."""
        if max_bytes is None or sum(map(len, key_texts)) <= len(readers):
            return self._fetch(readers, key_texts)
        counts = [Counter(keys) for keys in key_texts]
        distinct = list(map(list, counts))
        starts = range(0, max(map(len, distinct)), KEYS_PER_FETCH)
        found: list[dict[str | None, Seen]] = [{} for _ in readers]
        with self._engine.snapshot() if len(starts) > 1 and self._online is None else nullcontext():
            for start in starts:
                parts = [keys[start : start + KEYS_PER_FETCH] for keys in distinct]
                fetched = self._fetch(readers, parts)
                for by_key, count, part, seen in zip(found, counts, parts, fetched, strict=True):
                    by_key.update(pairs := list(zip(part, seen, strict=True)))
                    max_bytes -= sum([len(packed) * count[key] for key, (packed, _) in pairs if packed])
                if max_bytes < 0:
                    raise ReadTooLargeError("these rows come to more than max_bytes; read fewer at a time")
        return [list(map(by_key.__getitem__, keys)) for by_key, keys in zip(found, key_texts, strict=True)]

    def _fetch(
        self, readers: Sequence[TableReader[Any]], key_texts: Sequence[Sequence[str | None]]
    ) -> list[list[Seen]]:
        """For each table, what it holds for each of its keys. From the store itself, all of one snapshot."""
        tables = [(reader.stored, keys) for reader, keys in zip(readers, key_texts, strict=True)]
        if self._online is not None:
            copied = iter(
                self._online.read([(t, key) for t, keys in tables for key in keys if key is not None])
            )
            return [[(None, 0) if key is None else next(copied) for key in keys] for keys in key_texts]
        if len(tables) + sum(map(len, key_texts)) > FEW_PLACES:
            with self._engine.snapshot():
                return [self._fetch_many(stored, keys) for stored, keys in tables]
        places = []
        for stored, keys in tables:
            places.append(stored.state_place)
            places += [(stored.family, key) for key in keys if key is not None]
        found, seen = iter(self._engine.read_across(places)), []
        for keys in key_texts:
            commit = state_of(next(found)).commit
            seen.append([(None if key is None else next(found), commit) for key in keys])
        return seen

    def _fetch_many(self, stored: StoredTable, keys: Sequence[str | None]) -> list[Seen]:
        commit = stored.state().commit
        rows = iter(self._engine.read_many(stored.family, [key for key in keys if key is not None]))
        return [(None if key is None else next(rows), commit) for key in keys]


def _by_name(
    views: Sequence[View], readers: Sequence[TableReader[Any]], commits: Sequence[int]
) -> dict[str, tuple[int, str]]:
    """A join takes the commit under a view's name, or else the one under its table's.

    The tables' names are enough, unless an online copy has shown two views of one at different commits.
    """
    seen = [(commit, reader.signature) for commit, reader in zip(commits, readers, strict=True)]
    by_table = {view.table.name: each for view, each in zip(views, seen, strict=True)}
    for view, each in zip(views, seen, strict=True):
        if by_table.get(view.name, by_table[view.table.name]) != each:
            return by_table | dict(zip((view.name for view in views), seen, strict=True))
    return by_table
