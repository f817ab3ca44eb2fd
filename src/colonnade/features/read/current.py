"""Reads of current rows: `get`, `read` and `lookup`. Nothing here loads Polars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from colonnade.contracts import Contract, cells_of, from_cells
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.assembly import Found, Stage
from colonnade.features.declarations.feature_set import FeatureSet
from colonnade.features.declarations.table import Table
from colonnade.features.errors import ReadTooLargeError
from colonnade.features.read.readers import Answer, Reader, TableReader
from colonnade.features.read.receipts import receipt_text
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.stored import Clock, StoredTable, TableState, state_of
from colonnade.features.times import from_seconds
from colonnade.store.errors import ColumnFamilyNotFoundError

if TYPE_CHECKING:
    from colonnade.features.online import OnlineCopy
    from colonnade.features.online.buckets import Held

Readable = Table[Any] | Aggregate
_READABLE = (Table, Aggregate)

# Up to here, one statement for the rows and their states is quicker than a snapshot.
FEW_PLACES = 24
# How many keys a read with `max_bytes` fetches before it weighs what it has.
KEYS_PER_FETCH = 1000
CHECK_ENTRIES_EVERY_S = 1.0
"""How long a read that does not fetch its table's state may miss another process's `apply` or `rename`."""

_commit_and_term = itemgetter(1, 2)


class _EntryChangedError(Exception):
    """A table's entry is no longer the one that its reader was opened under."""


_OUTDATED = (_EntryChangedError, ColumnFamilyNotFoundError)


def checked_readable(source: Readable) -> Readable:
    if isinstance(source, _READABLE):
        return source
    if isinstance(source, FeatureSet):
        raise UsageError(f'"{source.name}" is a feature set, which needs a request; read it with lookup')
    raise UsageError(f"{source!r} is not a Table or an Aggregate; pass the declaration itself")


class ReadResult(NamedTuple):
    """An answer per key, and the receipt that replays each."""

    answers: list[Answer]
    receipts: list[str]


class LookupResult(NamedTuple):
    """A request with its features, as an instance of the feature set's contract."""

    row: Any
    receipt: str
    answers: dict[str, Answer]


class _OpenFeatureSet:
    """A feature set with its readers, and all else that is worked out once for its lookups."""

    def __init__(self, feature_set: FeatureSet, open_table: Callable[[Table[Any]], TableReader[Any]]) -> None:
        self._names = [view.name for view in feature_set.views]
        tables = [open_table(view.table) for view in feature_set.views]
        self._table_names = [table.stored.name for table in tables]
        self.readers: list[Reader] = [
            view.reader(table) for view, table in zip(feature_set.views, tables, strict=True)
        ]
        self.needs_primary = any(reader.reads_more for reader in self.readers)
        self.reads_twice = self.needs_primary or len(feature_set.assembly.stages) > 1
        self.request_cells = cells_of(feature_set.request)
        self.make_row = from_cells(feature_set.contract)

    def receipt(self, now_us: int, commits: Sequence[tuple[int, str]]) -> str:
        """A lookup's receipt. A join takes the commit under a view's name, or else under its table's.

        The tables' names are enough, unless an online copy has shown two views of one at different commits.
        """
        seen = [(commit, term, self.readers[view].signature) for view, (commit, term) in enumerate(commits)]
        by_table = {table: seen[view] for view, table in enumerate(self._table_names)}
        if self._names != self._table_names:
            for name, table, each in zip(self._names, self._table_names, seen, strict=True):
                if by_table.get(name, by_table[table]) != each:
                    return receipt_text(now_us, by_table | dict(zip(self._names, seen, strict=True)))
        return receipt_text(now_us, by_table)


class CurrentReads:
    """Serves current rows from the primary, or from its online copy if it has one.

    A copy holds no aggregates. Whatever reads one goes wholly to the primary, and so sees one snapshot.
    """

    def __init__(
        self, catalog: Catalog, online: OnlineCopy | None, clock: Clock, build: Callable[[Aggregate], object]
    ) -> None:
        self._catalog = catalog
        self._build = build
        self._primary = self if online is None else CurrentReads(catalog, None, clock, build)
        self._engine = catalog.engine
        self._online = online
        self._given_clock = clock
        self._checked_s, self._edits = clock(), catalog.edits
        self._readers: dict[Readable, Any] = {}
        self._feature_sets: dict[FeatureSet, _OpenFeatureSet] = {}

    def reader(self, source: Readable) -> Any:
        reader = self._readers.get(checked_readable(source))
        if reader is None:
            table_reader = TableReader(self._catalog, source.table, self._build)
            reader = self._readers[source] = source.reader(table_reader)
        return reader

    def get(self, source: Readable, key: object) -> Any:
        try:
            reader, key_text = self.reader(source), source.key_text(key)
            if reader.reads_more:
                return reader.get(key_text, self._clock)
            if self._online is None:
                packed = self._engine.read(reader.stored.family, key_text)
            else:
                [(packed, _commit, _term)] = self._online.read([(reader.stored, key_text)])
            return reader.row(packed, from_seconds(self._clock()))
        except _OUTDATED:
            return self._reopened().get(source, key)

    def get_many(self, source: Readable, keys: Iterable[object]) -> list[Any]:
        if self.reader(source).reads_more:
            return [answer.row for answer in self.read(source, keys).answers]
        key_texts = source.key_texts(keys)
        while True:
            try:
                reader = self.reader(source)
                if self._online is None:
                    rows = self._engine.read_many(reader.stored.family, key_texts)
                else:
                    rows = [packed for packed, _commit, _term in self._fetch([reader], [key_texts])[0]]
                return list(map(reader.row, rows, repeat(from_seconds(self._clock()))))
            except _OUTDATED:
                self._reopened()

    def read(self, source: Readable, keys: Iterable[object], max_bytes: int | None = None) -> ReadResult:
        reader, key_texts = self.reader(source), source.key_texts(keys)
        while True:
            try:
                if not reader.reads_more:
                    return self._read(reader, key_texts, max_bytes)
                with self._engine.snapshot():
                    return self._primary._read(reader, key_texts, max_bytes)
            except _OUTDATED:
                reader = self._reopened().reader(source)

    def _reopened(self) -> Self:
        self._readers, self._feature_sets = {}, {}
        self._edits = self._primary._edits = self._catalog.edits
        return self

    def _clock(self) -> float:
        """The time of a read. Now and then, it checks first that no table's entry has changed."""
        now_s = self._given_clock()
        if self._edits != self._catalog.edits:
            raise _EntryChangedError
        if abs(now_s - self._checked_s) >= CHECK_ENTRIES_EVERY_S:
            self._checked_s = now_s
            latest = StoredTable.state if self._online is None else self._online.last_state
            # An online copy goes on serving while the primary is away.
            with suppress(PersistenceError):
                if any(latest(each.stored).version > each.version for each in list(self._readers.values())):
                    raise _EntryChangedError
        return now_s

    def _read(self, reader: Reader, key_texts: list[str], max_bytes: int | None) -> ReadResult:
        (seen,) = self._fetch_within([reader], [key_texts], max_bytes)
        now_us = from_seconds(self._clock())
        receipts: dict[tuple[int, str], str] = {}
        for commit, term in set(commits := list(map(_commit_and_term, seen))):
            receipts[commit, term] = receipt_text(
                now_us, {reader.stored.name: (commit, term, reader.signature)}
            )
        answers, _found = reader.answers(key_texts, seen, now_us, [now_us] * len(key_texts))
        return ReadResult(answers, list(map(receipts.__getitem__, commits)))

    def lookup_many(
        self, feature_set: FeatureSet, requests: Iterable[object], max_bytes: int | None = None
    ) -> list[LookupResult]:
        if not isinstance(feature_set, FeatureSet):
            raise UsageError(f"{feature_set!r} is not a FeatureSet; read a single table with get")
        if type(requests) is not list and isinstance(requests, Mapping | Contract):
            raise UsageError("lookup_many takes a list of requests; pass one request to lookup")
        rows = list(map(feature_set.request.model_validate, requests))
        while True:
            if (opened := self._feature_sets.get(feature_set)) is None:
                opened = self._feature_sets[feature_set] = _OpenFeatureSet(feature_set, self.reader)
            cells = list(map(opened.request_cells, rows))
            try:
                if opened.needs_primary or (opened.reads_twice and self._online is None):
                    with self._engine.snapshot():
                        return self._primary._look_up(feature_set, opened, cells, max_bytes)
                return self._look_up(feature_set, opened, cells, max_bytes)
            except _OUTDATED:
                self._reopened()

    def _look_up(
        self,
        feature_set: FeatureSet,
        opened: _OpenFeatureSet,
        rows: list[dict[str, Any]],
        max_bytes: int | None,
    ) -> list[LookupResult]:
        views = feature_set.views
        answers: list[dict[str, Answer]] = [{} for _ in rows]
        seen: list[list[Held]] = [[]] * len(views)
        now_us = 0

        def ends_us() -> list[int]:
            nonlocal now_us
            now_us = now_us or from_seconds(self._clock())
            return feature_set.ends_us(rows, now_us)

        def read(stage: Stage) -> list[Found]:
            readers, key_texts, found = [], [], []
            for view in stage:
                readers.append(opened.readers[view])
                key_texts.append(list(map(views[view].key_text_in, rows)))
            fetched = self._fetch_within(readers, key_texts, max_bytes)
            ends = ends_us()
            for place, view in enumerate(stage):
                name, seen[view] = views[view].name, fetched[place]
                its_answers, features = readers[place].answers(key_texts[place], seen[view], now_us, ends)
                for row, answer in enumerate(its_answers):
                    answers[row][name] = answer
                found.append(features)
            return found

        feature_set.assembly.fill(rows, read, ends_us)
        lookups, receipts = [], {}
        for place, row in enumerate(rows):
            commits = tuple([each[place][1:] for each in seen])
            if commits not in receipts:
                receipts[commits] = opened.receipt(now_us, commits)
            lookups.append(LookupResult(opened.make_row(row), receipts[commits], answers[place]))
        return lookups

    def _fetch_within(
        self,
        readers: Sequence[Reader],
        key_texts: Sequence[Sequence[str | None]],
        max_bytes: int | None,
    ) -> list[list[Held]]:
        """As `_fetch`. A key is fetched once, and its row weighs as often as it is named."""
        if max_bytes is None or sum(map(len, key_texts)) <= len(readers):
            return self._fetch(readers, key_texts)
        counts = [Counter(keys) for keys in key_texts]
        distinct = list(map(list, counts))
        starts = range(0, max(map(len, distinct)), KEYS_PER_FETCH)
        found: list[dict[str | None, Held]] = [{} for _ in readers]
        with self._engine.snapshot() if len(starts) > 1 and self._online is None else nullcontext():
            for start in starts:
                parts = [keys[start : start + KEYS_PER_FETCH] for keys in distinct]
                fetched = self._fetch(readers, parts)
                for by_key, count, part, seen in zip(found, counts, parts, fetched, strict=True):
                    by_key.update(pairs := list(zip(part, seen, strict=True)))
                    max_bytes -= sum([len(packed) * count[key] for key, (packed, _, _) in pairs if packed])
                if max_bytes < 0:
                    raise ReadTooLargeError("these rows come to more than max_bytes; read fewer at a time")
        return [list(map(by_key.__getitem__, keys)) for by_key, keys in zip(found, key_texts, strict=True)]

    def _fetch(
        self, readers: Sequence[Reader], key_texts: Sequence[Sequence[str | None]]
    ) -> list[list[Held]]:
        """For each table, what it holds for each of its keys. From the store itself, all of one snapshot."""
        tables = list(zip(readers, key_texts, strict=True))
        if self._online is not None:
            copied = iter(
                self._online.read([(t.stored, key) for t, keys in tables for key in keys if key is not None])
            )
            return [
                [(None, 0, t.stored.term_of(TableState())) if key is None else next(copied) for key in keys]
                for t, keys in tables
            ]
        if len(tables) + sum(map(len, key_texts)) > FEW_PLACES:
            with self._engine.snapshot():
                return [self._fetch_many(reader, keys) for reader, keys in tables]
        places = []
        for reader, keys in tables:
            places.append(reader.stored.state_place)
            places += [(reader.family, key) for key in keys if key is not None]
        found, seen = iter(self._engine.read_across(places)), []
        for reader, keys in tables:
            if (state := state_of(next(found))).version != reader.version:
                raise _EntryChangedError
            commit, term = state.commit, reader.stored.term_of(state)
            seen.append([(None if key is None else next(found), commit, term) for key in keys])
        return seen

    def _fetch_many(self, reader: Reader, keys: Sequence[str | None]) -> list[Held]:
        if (state := reader.stored.state()).version != reader.version:
            raise _EntryChangedError
        commit, term = state.commit, reader.stored.term_of(state)
        rows = iter(self._engine.read_many(reader.family, [key for key in keys if key is not None]))
        return [(None if key is None else next(rows), commit, term) for key in keys]
