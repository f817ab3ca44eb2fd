"""Keeps a table's aggregates in step with its current rows, and builds a new one from them.

It all runs inside the writer's transaction, and loads no Polars.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

import msgspec

from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.errors import TableNotFoundError
from colonnade.features.storage.aggregates import AggregateEntry, StoredAggregate
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.stored import StoredTable
from colonnade.features.windows import group
from colonnade.features.windows.group import GroupEdit, damaged, head_key
from colonnade.features.windows.layout import Layout, Row
from colonnade.progress import progress

Standing = Literal["built", "awaiting", "unchanged"]

MAX_WAITING_EVENTS = 500_000
GROUPS_PER_WRITE = 512

_layouts: WeakKeyDictionary[StoredAggregate, Layout] = WeakKeyDictionary()


class AggregateWriter:
    """Gathers changes to rows by group, so that a group is rewritten once for many. `flush` it at the end."""

    def __init__(self, stored: StoredTable, aggregate: StoredAggregate) -> None:
        self._engine, self._aggregate = stored.engine, aggregate
        if (layout := _layouts.get(aggregate)) is None:
            layout = _layouts[aggregate] = Layout(aggregate.definition, stored.schema)
        self._layout = layout
        self._removed: defaultdict[str, list[Row]] = defaultdict(list)
        self._added: defaultdict[str, list[Row]] = defaultdict(list)
        self._waiting = 0

    def change(self, keys: Sequence[str], old: Sequence[bytes | None], new: Sequence[bytes | None]) -> None:
        """Each key goes from its old row to its new one. A key may change once between two flushes."""
        for waiting, rows, others in ((self._removed, old, new), (self._added, new, old)):
            if places := [place for place, row in enumerate(rows) if row and row != others[place]]:
                its_rows = [rows[place] or b"" for place in places]
                self._gather(waiting, *self._layout.events([keys[place] for place in places], its_rows))
        if self._waiting >= MAX_WAITING_EVENTS:
            self.flush()

    def flush(self) -> None:
        groups = sorted(self._removed.keys() | self._added.keys())
        try:
            for start in range(0, len(groups), GROUPS_PER_WRITE):
                self._write(groups[start : start + GROUPS_PER_WRITE])
        except msgspec.DecodeError as error:
            raise damaged(self._layout, f"a group cannot be read ({error})") from error
        self._waiting = 0

    def _gather(self, waiting: dict[str, list[Row]], groups: Sequence[str], events: Iterable[Row]) -> None:
        for key_text, event in zip(groups, events, strict=True):
            waiting[key_text].append(event)
        self._waiting += len(groups)

    def _write(self, groups: Sequence[str]) -> None:
        engine, aggregate, keys = self._engine, self._aggregate, list(map(head_key, groups))
        read_nodes = partial(engine.read_many, aggregate.nodes)
        heads = []
        nodes: dict[str, bytes | None] = {}
        for key_text, key, head in zip(groups, keys, engine.read_many(aggregate.heads, keys), strict=True):
            edit = GroupEdit(self._layout, key, head, read_nodes, nodes, group.SIZES)
            heads.append((key, edit.apply(self._removed.pop(key_text, ()), self._added.pop(key_text, ()))))
        engine.write(aggregate.heads, heads)
        if nodes:
            engine.write(aggregate.nodes, sorted(nodes.items()))


def writers(stored: StoredTable) -> list[AggregateWriter]:
    return [AggregateWriter(stored, aggregate) for aggregate in stored.aggregates]


def standing(catalog: Catalog, aggregate: Aggregate) -> Standing | None:
    """How a store has an aggregate, or `None` if it has yet to be told of it. Call it inside a snapshot."""
    try:
        stored, _state = catalog.for_reading(aggregate.table)
    except TableNotFoundError:
        return "awaiting" if _entry(aggregate) in catalog.awaiting(aggregate.table.name) else None
    return "unchanged" if stored.aggregate(aggregate.definition) else None


def build(catalog: Catalog, aggregate: Aggregate) -> Standing:
    """Record an aggregate, and fill it from its table's current rows, unless another writer just has."""
    if found := standing(catalog, aggregate):
        return found
    if (name := aggregate.table.name) not in catalog.names():
        catalog.set_awaiting(name, [*catalog.awaiting(name), _entry(aggregate)])
        return "awaiting"
    stored = catalog.add_aggregate(catalog.stored(name), _entry(aggregate))
    writer = AggregateWriter(stored, stored.aggregates[-1])
    with progress(f"building {aggregate.name}", total=stored.state().rows) as advance:
        for page in stored.engine.scan(stored.family):
            keys, rows = zip(*page, strict=True)
            writer.change(keys, [None] * len(page), rows)
            advance(len(page))
    writer.flush()
    return "built"


def _entry(aggregate: Aggregate) -> AggregateEntry:
    return AggregateEntry.of(aggregate.definition, aggregate.table.schema)
