"""Keeps a table's aggregates in step with its current rows, and builds a new one from them.

It all runs inside the writer's transaction, and loads no Polars.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.keys import key_text
from colonnade.features.errors import ContractChangeError, TableNotFoundError
from colonnade.features.storage.aggregates import AggregateEntry, StoredAggregate
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.evolution import floats_error, widened
from colonnade.features.storage.stored import StoredTable
from colonnade.features.windows import group
from colonnade.features.windows.group import GroupEdit, NodeRows, damaged, head_key, read_rows
from colonnade.features.windows.layout import Layout, Row
from colonnade.progress import progress

Rows = Sequence[bytes | None]
Waiting = defaultdict[Row, list[Row]]
"""Events, by their group's cells."""

MAX_WAITING_EVENTS = 500_000
# About what an event takes in memory. A row of long texts counts as several.
EVENT_BYTES = 256
GROUPS_PER_WRITE = 512

_layouts: WeakKeyDictionary[StoredAggregate, Layout] = WeakKeyDictionary()


class AggregateWriter:
    """Gathers changes to rows by group, so that a group is rewritten once for many. `flush` it at the end."""

    def __init__(self, stored: StoredTable, aggregate: StoredAggregate) -> None:
        self._engine, self._aggregate = stored.engine, aggregate
        if (layout := _layouts.get(aggregate)) is None:
            layout = _layouts[aggregate] = Layout(aggregate.definition, stored.schema)
        self._layout = layout
        self._removed: Waiting = defaultdict(list)
        self._added: Waiting = defaultdict(list)
        self._waiting = 0

    def change(self, keys: Sequence[str], old: Rows, new: Rows, frame: Any = None) -> None:
        """Each key goes from its old row to its new one. A key may change once between two flushes.

        `frame` has the new rows again, for a writer that is quicker with columns.
        """
        self._unpack_into(self._removed, keys, old, unless=new)
        self._unpack_into(self._added, keys, new, unless=old)

    def flush(self) -> None:
        self._write_waiting()

    def _unpack_into(self, waiting: Waiting, keys: Sequence[str], rows: Rows, *, unless: Rows) -> None:
        if any(rows):
            chosen = [row is not None and row != other for row, other in zip(rows, unless, strict=True)]
            packed: list[Any] = list(compress(rows, chosen))
            self._gather(waiting, self._layout.events(list(compress(keys, chosen)), packed))
            self._waiting += len(packed) + sum(map(len, packed)) // EVENT_BYTES
            if self._waiting >= MAX_WAITING_EVENTS:
                self._write_waiting()

    @staticmethod
    def _gather(waiting: Waiting, events: Iterable[tuple[Row, Row]]) -> None:
        for by, event in events:
            waiting[by].append(event)

    def _write_waiting(self) -> None:
        groups = sorted([(head_key(key_text(by)), by) for by in self._removed.keys() | self._added.keys()])
        try:
            for start in range(0, len(groups), GROUPS_PER_WRITE):
                self._write(groups[start : start + GROUPS_PER_WRITE])
        except msgspec.DecodeError as error:
            raise damaged(self._layout, f"a group cannot be read ({error})") from error
        self._waiting = 0

    def _write(self, groups: Sequence[tuple[str, Row]]) -> None:
        engine, aggregate = self._engine, self._aggregate
        nodes = NodeRows(partial(read_rows, engine, aggregate.nodes), partial(engine.write, aggregate.nodes))
        old_heads, heads = read_rows(engine, aggregate.heads, [key for key, _by in groups]), []
        for (key, by), head in zip(groups, old_heads, strict=True):
            edit = GroupEdit(self._layout, key, head, nodes, group.SIZES)
            heads.append((key, edit.apply(self._removed.pop(by, ()), self._added.pop(by, ()))))
        engine.write(aggregate.heads, heads)
        nodes.flush()


def writers(stored: StoredTable) -> list[AggregateWriter]:
    return [AggregateWriter(stored, aggregate) for aggregate in stored.aggregates]


def is_kept(catalog: Catalog, aggregate: Aggregate) -> bool:
    """Whether the store keeps an aggregate, or will from its table's first write. Use a snapshot."""
    try:
        stored, _state = catalog.for_serving(aggregate.table)
    except TableNotFoundError:
        return AggregateEntry.of(aggregate) in catalog.awaiting(aggregate.table.name)
    if keys := [field for field in aggregate.by if field in stored.floats]:
        raise floats_error(aggregate.table, keys, f"group {aggregate.title} by it")
    return stored.aggregate(AggregateEntry.of(aggregate, stored.floats)) is not None


def build(catalog: Catalog, aggregate: Aggregate) -> None:
    """Record an aggregate, and fill it from its table's current rows, unless another writer just has."""
    if is_kept(catalog, aggregate):
        return
    if (name := aggregate.table.name) not in catalog.names():
        catalog.set_awaiting(name, [*catalog.awaiting(name), AggregateEntry.of(aggregate)])
        return
    stored = catalog.stored(name)
    entry = AggregateEntry.of(aggregate, widened(aggregate.table.schema, stored.schema))
    if not entry.fits(stored.schema):
        raise ContractChangeError(
            f'{aggregate.title} has its own time, and table "{name}" has been given a ttl; leave out time, '
            "or take the ttl off again with store.apply(table) or `colonnade apply`"
        )
    stored = catalog.add_aggregate(stored, entry)
    writer = AggregateWriter(stored, stored.aggregates[-1])
    with progress(f"building {aggregate.name}", total=stored.state().rows) as advance:
        for page in stored.engine.scan(stored.family):
            keys, rows = zip(*page, strict=True)
            writer.change(keys, [None] * len(page), rows)
            advance(len(page))
    writer.flush()
