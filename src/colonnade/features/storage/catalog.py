"""Which tables a store holds, and under which declarations."""

import os
from dataclasses import replace
from typing import Any

import msgspec

from colonnade.errors import did_you_mean
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.declarations.table import Table
from colonnade.features.errors import TableNotFoundError
from colonnade.features.storage.aggregates import AggregateEntry, StoredAggregate
from colonnade.features.storage.evolution import check_change, check_same_keys
from colonnade.features.storage.stored import Clock, StoredTable, TableState
from colonnade.features.storage.versions import CatalogEntry
from colonnade.store.engines import Engine
from colonnade.store.reserved import INTERNAL_PREFIX, TABLE_PREFIX

CATALOG_FAMILY = f"{INTERNAL_PREFIX}tables"
UNFINISHED_ERASE = "erasing"


class Catalog:
    """Finds a store's tables, and checks each declaration that uses one against the stored one."""

    def __init__(self, engine: Engine, clock: Clock | None = None) -> None:
        self.engine = engine
        self._clock = clock
        self._readable: dict[Table[Any], tuple[StoredTable, int]] = {}
        """Each with the commit up to which its rows are known to fit."""
        self._writable: dict[Table[Any], StoredTable] = {}
        self._own_commits: dict[tuple[str, int], tuple[str, int]] = {}

    def names(self) -> list[str]:
        families = self.engine.families()
        return sorted(name.removeprefix(TABLE_PREFIX) for name in families if name.startswith(TABLE_PREFIX))

    def stored(self, name: str) -> StoredTable:
        """A table under its stored declaration."""
        if (stored := self._find(name)) is None:
            names = self.names()
            hint = did_you_mean(name, names) if names else ""
            raise TableNotFoundError(f'table "{name}" has never been written, so ingest its rows first{hint}')
        return stored

    def for_reading(self, table: Table[Any]) -> tuple[StoredTable, TableState]:
        """The stored table in the schema of `table`, if its rows fit that. Call it inside a snapshot."""
        stored, checked_commit = self._readable.get(table, (None, 0))
        if stored:
            state = stored.state()
            if state.version == stored.version and (state.commit == checked_commit or not stored.is_stricter):
                return stored, state
        stored = self.stored(table.name)
        is_stricter = check_change(stored, table, writing=False, after_commit=checked_commit)
        if stored.schema.description.has_validators and table not in self._readable:
            from colonnade.features.storage.validators import check_reader

            check_reader(stored, table)
        stored, state = replace(stored, schema=table.schema, is_stricter=is_stricter), stored.state()
        self._readable[table] = stored, state.commit
        return stored, state

    def for_writing(self, table: Table[Any], *, create: bool) -> tuple[StoredTable, TableState]:
        """The table, created or brought up to its declaration. Call it inside a transaction.

        What this transaction changes is not remembered, since it may yet be rolled back.
        """
        if (stored := self._writable.get(table)) and (state := stored.state()).version == stored.version:
            return stored, state
        stored = self._find(table.name) if create else self.stored(table.name)
        if stored is None:
            stored, state = self._create(table.schema)
            _keep_validators(stored, table, is_redeclared=True)
            return stored, state
        is_redeclared = stored.schema.to_json() != table.schema.to_json()
        if is_redeclared:
            check_change(stored, table, writing=True)
        if _keep_validators(stored, table, is_redeclared=is_redeclared) or is_redeclared:
            return self._declare(stored.entry().changed_to(table.schema), stored.state())
        stored = self._writable[table] = replace(stored, schema=table.schema)
        return stored, stored.state()

    def for_upkeep(self, table: Table[Any] | str) -> tuple[StoredTable, TableState]:
        """The table with all its stored fields, whatever a declaration says of them, if their keys agree."""
        stored = self.stored(table if isinstance(table, str) else table.name)
        if not isinstance(table, str):
            check_same_keys(stored, table)
        return stored, stored.state()

    def add_aggregate(self, stored: StoredTable, aggregate: AggregateEntry) -> StoredTable:
        """The table with one more aggregate, which is empty. Fill it in the same transaction."""
        entry = stored.entry()
        for name in aggregate.family_names:
            self.engine.create_family(name)
        return self._declare(entry.with_aggregates((*entry.aggregates, aggregate)), stored.state())[0]

    def awaiting(self, name: str) -> list[AggregateEntry]:
        """The aggregates that a table which has never been written will have from its first write."""
        family = self.engine.families().get(CATALOG_FAMILY)
        packed = None if family is None else self.engine.read(family, f"awaiting/{name}")
        return list(map(AggregateEntry.from_json, msgspec.json.decode(packed or b"[]")))

    def set_awaiting(self, name: str, aggregates: list[AggregateEntry]) -> None:
        self.engine.create_family(CATALOG_FAMILY)
        packed = msgspec.json.encode([each.to_json() for each in aggregates]) if aggregates else None
        self.engine.write(self.engine.families()[CATALOG_FAMILY], [(f"awaiting/{name}", packed)])

    def begin_erase(self, stored: StoredTable, commit: int) -> None:
        """Record, in an erase's own transaction, that the key's bytes are on disk until `reclaim`."""
        self.engine.write(stored.catalog_family, [(UNFINISHED_ERASE, str(commit).encode())])

    def unfinished_erase(self) -> bytes | None:
        family = self.engine.families().get(CATALOG_FAMILY)
        return None if family is None else self.engine.read(family, UNFINISHED_ERASE)

    def reclaim(self) -> None:
        """Give freed space back, which finishes each erase that was committed before this call."""
        finished = self.unfinished_erase()
        self.engine.reclaim()
        if finished:
            family = self.engine.families()[CATALOG_FAMILY]
            self.engine.change(family, [UNFINISHED_ERASE], lambda _key, now: None if now == finished else now)

    def _find(self, name: str) -> StoredTable | None:
        families = self.engine.families()
        if TABLE_PREFIX + name not in families:
            return None
        packed = self.engine.read(families[CATALOG_FAMILY], f"about/{name}")
        return self._table(families, CatalogEntry.unpack(name, packed))

    def _create(self, schema: TableSchema) -> tuple[StoredTable, TableState]:
        self.engine.create_family(CATALOG_FAMILY)
        self.engine.create_family(TABLE_PREFIX + schema.name)
        stored, _state = self._declare(CatalogEntry.first(os.urandom(8).hex(), schema), TableState())
        for aggregate in self.awaiting(schema.name):
            stored = self.add_aggregate(stored, aggregate)
            self.set_awaiting(schema.name, [])
        return stored, stored.state()

    def _table(self, families: dict[str, int], entry: CatalogEntry) -> StoredTable:
        return StoredTable(
            engine=self.engine,
            clock=self._clock,
            family=families[TABLE_PREFIX + entry.schema.name],
            catalog_family=families[CATALOG_FAMILY],
            id=entry.id,
            version=entry.version,
            schema=entry.schema,
            declarations=entry.declarations,
            aggregates=tuple(
                StoredAggregate(each, *(families[name] for name in each.family_names))
                for each in entry.aggregates
            ),
            own_commits=self._own_commits,
        )

    def _declare(self, entry: CatalogEntry, state: TableState) -> tuple[StoredTable, TableState]:
        families = self.engine.families()
        fitting = [each for each in entry.aggregates if each.fits(entry.schema)]
        # The others can have no reader now, and rows that nobody keeps would outlive an erase.
        for name in (name for each in entry.aggregates if each not in fitting for name in each.family_names):
            self.engine.drop_family(families[name])
        entry = replace(entry, aggregates=tuple(fitting))
        stored = self._table(families, entry)
        stored.save_entry(entry)
        state.version = stored.version
        stored.save(state)
        return stored, state


def _keep_validators(stored: StoredTable, table: Table[Any], *, is_redeclared: bool) -> bool:
    """Check a writer's validators against what the store keeps of them, and say whether that changed."""
    if not (stored.schema.description.has_validators or table.schema.description.has_validators):
        return False
    from colonnade.features.storage import validators

    if is_outdated := validators.check_writer(stored, table) or is_redeclared:
        validators.save(stored, table)
    return is_outdated
