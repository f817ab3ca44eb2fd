"""Serves current rows. Nothing here loads Polars."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import msgspec

from colonnade.contracts import Contract
from colonnade.contracts.cells import cells_of, from_cells
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.catalog import Catalog
from colonnade.features.feature_set import FeatureSet
from colonnade.features.receipts import receipt_text
from colonnade.features.rows import Row, Status
from colonnade.features.stored import Clock, head_of
from colonnade.features.table import Table, checked_once, checked_table
from colonnade.features.times import from_seconds, to_datetime

if TYPE_CHECKING:
    from colonnade.features.online import OnlineCopy

C = TypeVar("C", bound=Contract)
Seen = tuple[bytes | None, int]
"""A key's packed row, and a commit of its table as of which that row was current."""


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
        self._ttl_us = table.shape.ttl_us
        self._bind()

    def row(self, packed: bytes | None, now_us: int) -> C | None:
        if packed is None:
            return None
        row = self._open(packed)
        return self._make(self._cells(row)) if row.status(self._ttl_us, now_us) == "found" else None

    def answer(
        self, key_text: str | None, packed: bytes | None, now_us: int
    ) -> tuple[Answer, dict[str, Any]]:
        """The answer, and the cells of its row if it has one."""
        if packed is None:
            return Answer("missing", None, None, key_text), {}
        row = self._open(packed)
        if (status := row.status(self._ttl_us, now_us)) != "found":
            return Answer(status, None, row.event_us, key_text), {}
        cells = self._cells(row)
        return Answer(status, self._make(cells), row.event_us, key_text), cells

    def _bind(self) -> None:
        with self._catalog.engine.snapshot():
            self.stored, _head = self._catalog.for_reading(self._table)
        self._unpack: Callable[[bytes], Row] = self.stored.codec.unpack
        self._cells = self.stored.codec.cells

    def _open(self, packed: bytes) -> Row:
        # Another writer may have changed the declaration since this one was found to fit.
        try:
            row = self._unpack(packed)
        except msgspec.DecodeError as error:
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
        if (reader := self._readers.get(table)) is None:
            reader = self._readers[table] = TableReader(self._catalog, checked_table(table))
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
        now_us = from_seconds(self._clock())
        return [reader.row(packed, now_us) for packed in rows]

    def read(self, table: Table[Any], keys: Iterable[object]) -> Reading:
        reader, key_texts = self.reader(table), table.key_texts(keys)
        (seen,) = self._fetch([reader], [key_texts])
        now_us = from_seconds(self._clock())
        receipts = {
            commit: receipt_text(now_us, {table.name: commit}) for commit in {commit for _, commit in seen}
        }
        return Reading(
            [reader.answer(key, packed, now_us)[0] for key, (packed, _) in zip(key_texts, seen, strict=True)],
            [receipts[commit] for _, commit in seen],
        )

    def lookup_many(self, feature_set: FeatureSet, requests: Iterable[object]) -> list[Lookup]:
        if feature_set not in self._converters:
            if not isinstance(feature_set, FeatureSet):
                raise UsageError(f"{feature_set!r} is not a FeatureSet; read a single table with get")
            self._converters[feature_set] = cells_of(feature_set.request), from_cells(feature_set.contract)
        views = feature_set.views
        request_cells, make_row = self._converters[feature_set]
        rows = [request_cells(checked_once(feature_set.request, request)) for request in requests]
        readers = [self.reader(view.table) for view in views]
        key_texts = [[view.key_text_in(row) for row in rows] for view in views]
        seen = self._fetch(readers, key_texts)
        now_us = from_seconds(self._clock())

        lookups = []
        for place, row in enumerate(rows):
            answers = {}
            commits: dict[str, int] = {}
            for view, reader, keys, found in zip(views, readers, key_texts, seen, strict=True):
                packed, commit = found[place]
                answers[view.name], cells = reader.answer(keys[place], packed, now_us)
                row.update({column: cells.get(field) for field, column in view.columns.items()})
                # An online copy may show two views of one table at different commits.
                if commits.setdefault(view.table.name, commit) != commit:
                    commits[view.name] = commit
            lookups.append(Lookup(make_row(row), receipt_text(now_us, commits), answers))
        return lookups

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
        if all(len(keys) == 1 for keys in key_texts):
            places = [place for t, (key,) in tables for place in ((t.family, key or ""), t.head_place)]
            found = self._engine.read_across(places)
            pairs = zip(key_texts, found[::2], found[1::2], strict=True)
            return [
                [(None if key is None else packed, head_of(head).commit)] for (key,), packed, head in pairs
            ]
        seen: list[list[Seen]] = []
        with self._engine.snapshot():
            for stored, keys in tables:
                commit, rows = (
                    stored.head().commit,
                    self._engine.read_many(stored.family, [key or "" for key in keys]),
                )
                seen.append(
                    [(None if key is None else row, commit) for key, row in zip(keys, rows, strict=True)]
                )
        return seen
