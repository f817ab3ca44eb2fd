"""Which tables a store holds, and under which declarations."""

import os
from dataclasses import replace
from typing import Any

import msgspec

from colonnade.errors import did_you_mean
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.declarations.table import Table
from colonnade.features.errors import ContractChangeError, TableNotFoundError
from colonnade.features.storage import evolution
from colonnade.features.storage.aggregates import AggregateEntry, StoredAggregate
from colonnade.features.storage.stored import Clock, StoredTable, TableState
from colonnade.features.storage.versions import CatalogEntry
from colonnade.store.engines import Engine
from colonnade.store.reserved import INTERNAL_PREFIX, TABLE_PREFIX

CATALOG_FAMILY = f"{INTERNAL_PREFIX}tables"
UNFINISHED_ERASE = "erasing"
_BY_NAME = ("position", "sync", "awaiting")
"""Records that a table may have before its first write. The rest are kept under its `place`."""


class Catalog:
    """Finds a store's tables, and checks each declaration that uses one against the stored one."""

    def __init__(self, engine: Engine, clock: Clock | None = None) -> None:
        self.engine = engine
        self.edits = 0
        """How many entries it has changed, so that this process's readers need not wait to notice."""
        self._clock = clock
        self._readable: dict[Table[Any], tuple[StoredTable, int | None]] = {}
        """Each with the commit up to which its rows are known to fit, or `None` if they need no check."""
        self._writable: dict[Table[Any], StoredTable] = {}
        self._checked_writers: dict[Table[Any], tuple[str, int]] = {}
        self._own_commits: dict[tuple[str, int], tuple[str, int]] = {}

    def names(self) -> list[str]:
        families = self.engine.families()
        names = sorted(name.removeprefix(TABLE_PREFIX) for name in families if name.startswith(TABLE_PREFIX))
        entries = names and self.engine.read_many(families[CATALOG_FAMILY], [f"about/{n}" for n in names])
        is_renamed = ("renamed_to" in msgspec.json.decode(packed or b"{}") for packed in entries)
        return [name for name, is_gone in zip(names, is_renamed, strict=True) if not is_gone]

    def entry(self, name: str) -> CatalogEntry | None:
        families = self.engine.families()
        if TABLE_PREFIX + name not in families:
            return None
        return CatalogEntry.unpack(name, self.engine.read(families[CATALOG_FAMILY], f"about/{name}"))

    def stored(self, name: str) -> StoredTable:
        """A table with every field that it holds."""
        return self._open(name)[0]

    def for_reading(self, table: Table[Any]) -> tuple[StoredTable, TableState]:
        """As `for_serving`, for a reader of history."""
        stored, state = self.for_serving(table)
        if stored.floats:
            raise evolution.floats_error(table, stored.floats, "join it or read its history")
        return stored, state

    def for_serving(self, table: Table[Any]) -> tuple[StoredTable, TableState]:
        """The stored table in the schema of `table`, if its rows fit that. Call it inside a snapshot."""
        stored, checked_commit = self._readable.get(table, (None, 0))
        if stored:
            state = stored.state()
            if state.version == stored.version and checked_commit in (state.commit, None):
                return stored, state
        stored, entry = self._open(table.name)
        evolution.check_reader(entry, table)
        is_stricter = evolution.is_stricter(stored.schema, table.schema)
        if entry.schema.description.has_validators and table not in self._readable:
            from colonnade.features.storage.validators import check_reader

            check_reader(replace(stored, schema=entry.schema), table)
        # Old code is refused only the rows that it cannot hold, so that one of them does not stop it.
        must_check = is_stricter and not entry.declared_before(table.schema)
        if must_check:
            evolution.check_rows(stored, table, after_commit=checked_commit or 0)
        floats, state = tuple(evolution.widened(table.schema, stored.schema)), stored.state()
        stored = replace(stored, schema=table.schema, is_stricter=is_stricter, floats=floats)
        if stored.declarations[-1].commit is not None:
            self._readable[table] = stored, state.commit if must_check else None
        return stored, state

    def for_writing(self, table: Table[Any], *, create: bool) -> tuple[StoredTable, TableState]:
        """The table, created or brought up to a newer declaration. Call it inside a transaction.

        What this transaction changes is not remembered, since it may yet be rolled back.
        """
        if (stored := self._writable.get(table)) and (state := stored.state()).version == stored.version:
            return stored, state
        if create and self.entry(table.name) is None:
            stored = self._create(table.schema)
            _keep_validators(stored, table)
            return stored, stored.state()
        stored, entry = self._open(table.name)
        self._checked_writers.pop(table, None)
        if is_newer := evolution.check_writer(stored, entry, table):
            stored, entry = self.declare(stored, table), entry.changed_to(table.schema)
        stored = evolution.as_written_by(stored, entry, table)
        if not is_newer:
            self._writable[table] = stored
        return stored, stored.state()

    def has_checked(self, table: Table[Any]) -> bool:
        """False if `for_writing` may have every stored row to check against the declaration."""
        return table in self._writable

    def check_writer(self, table: Table[Any]) -> None:
        """Raise what a write would, for its declaration. Call it inside a snapshot."""
        if self.entry(table.name):
            stored, entry = self._open(table.name)
            # A tighter rule has every row checked, which is too much for each probe of a server.
            if self._checked_writers.get(table) != (checked := (stored.id, stored.version)):
                evolution.check_writer(stored, entry, table)
                self._checked_writers[table] = checked

    def for_upkeep(self, table: Table[Any] | str) -> tuple[StoredTable, TableState]:
        """The table with all its stored fields, whatever a declaration says of them, if their keys agree."""
        stored = self.stored(table if isinstance(table, str) else table.name)
        if not isinstance(table, str):
            evolution.check_same_keys(stored, table)
        return stored, stored.state()

    def declare(self, stored: StoredTable, table: Table[Any]) -> StoredTable:
        """Store a declaration that has been checked."""
        _keep_validators(stored, table)
        return self.save(stored, stored.entry().changed_to(table.schema))

    def add_aggregate(self, stored: StoredTable, aggregate: AggregateEntry) -> StoredTable:
        """The table with one more aggregate, which is empty. Fill it in the same transaction."""
        entry = stored.entry()
        for name in aggregate.family_names:
            self.engine.create_family(name)
        return self.save(stored, entry.changed(aggregates=(*entry.aggregates, aggregate)))

    def save(self, stored: StoredTable, entry: CatalogEntry) -> StoredTable:
        """Store a changed entry, and return the table under it."""
        state, changed = stored.state(), self._table(entry)
        kept = {each.heads for each in changed.aggregates}
        # Rows that nobody keeps would outlive an erase.
        self._drop_aggregates([each for each in stored.aggregates if each.heads not in kept])
        changed.save_entry(entry)
        state.version = entry.version
        changed.save(state)
        self.edits += 1
        return changed

    def rename(self, stored: StoredTable, name: str) -> None:
        """Rename a table. The old name keeps an empty one, or old code would start a new table under it."""
        families, old, entry = self.engine.families(), stored.entry(), stored.entry().renamed(name)
        self.engine.rename_family(stored.family, TABLE_PREFIX + name)
        for was, now in zip(old.aggregates, entry.aggregates, strict=True):
            for family_name, new_name in zip(was.family_names, now.family_names, strict=True):
                self.engine.rename_family(families[family_name], new_name)
        self.engine.create_family(TABLE_PREFIX + stored.name)
        stored.save_entry(replace(old, renamed_to=name))
        self.save(stored, entry)
        for record in _BY_NAME:
            value = self.engine.read(stored.catalog_family, f"{record}/{stored.name}")
            moved = [(f"{record}/{stored.name}", None), (f"{record}/{name}", value)]
            self.engine.write(stored.catalog_family, moved)

    def release(self, name: str) -> None:
        """Free a name, whose table has been renamed or is being dropped."""
        families = self.engine.families()
        self.engine.drop_family(families[TABLE_PREFIX + name])
        self.engine.write(families[CATALOG_FAMILY], [(f"about/{name}", None)])

    def drop(self, stored: StoredTable) -> None:
        """Remove a table. An empty state of a new version stays, so that open handles notice."""
        self._drop_aggregates(list(stored.aggregates))
        self.release(stored.name)
        keys = [f"code/{stored.place}", *(f"{record}/{stored.name}" for record in _BY_NAME)]
        self.engine.write(stored.catalog_family, [(key, None) for key in keys])
        stored.forget_terms(before_commit=stored.state().commit + 1)
        stored.save(TableState(version=stored.version + 1))
        self.edits += 1

    def awaiting(self, name: str) -> list[AggregateEntry]:
        """The aggregates that a table which has never been written will have from its first write."""
        return list(map(AggregateEntry.from_json, read_record(self.engine, f"awaiting/{name}") or ()))

    def set_awaiting(self, name: str, aggregates: list[AggregateEntry]) -> None:
        write_record(self.engine, f"awaiting/{name}", [each.to_json() for each in aggregates] or None)

    def begin_erase(self, stored: StoredTable) -> None:
        """Record, in an erase's own transaction, that the key's bytes are on disk until `reclaim`."""
        self.engine.write(stored.catalog_family, [(f"{UNFINISHED_ERASE}/{os.urandom(8).hex()}", b"")])

    def unfinished_erases(self) -> list[str]:
        return [f"{UNFINISHED_ERASE}/{name}" for name in records_in(self.engine, UNFINISHED_ERASE)]

    def reclaim(self, *, wait: bool = True) -> None:
        """Give freed space back, which finishes each erase that was committed before this call."""
        finished = self.unfinished_erases()
        if self.engine.reclaim(wait=wait) and finished:
            with self.engine.transaction(UNFINISHED_ERASE):
                self.engine.write(self.engine.families()[CATALOG_FAMILY], [(key, None) for key in finished])

    def _open(self, name: str) -> tuple[StoredTable, CatalogEntry]:
        if (entry := self.entry(name)) is None:
            names = self.names()
            for table in names:
                if any(each.entry.name == name for each in self.stored(table).aggregates):
                    raise TableNotFoundError(f'"{name}" is not a table, but an aggregate of "{table}"')
            hint = did_you_mean(name, names) if names else ""
            raise TableNotFoundError(f'table "{name}" has never been written, so ingest its rows first{hint}')
        if entry.renamed_to:
            raise ContractChangeError(
                f'table "{name}" was renamed "{entry.renamed_to}"; declare it under that name. To start '
                f'another table under the old one, first run store.drop("{name}") or `colonnade drop {name}`'
            )
        return self._table(entry), entry

    def _create(self, schema: TableSchema) -> StoredTable:
        self.engine.create_family(CATALOG_FAMILY)
        self.engine.create_family(TABLE_PREFIX + schema.name)
        id = os.urandom(8).hex()
        is_taken = self.engine.read(self.engine.families()[CATALOG_FAMILY], f"head/{schema.name}")
        entry = CatalogEntry.first(id, schema, place=f"{schema.name}.{id}" if is_taken else schema.name)
        stored = self._table(entry)
        stored.save_entry(entry)
        stored.save(TableState())
        for aggregate in self.awaiting(schema.name):
            if aggregate.fits(schema):
                stored = self.add_aggregate(stored, aggregate)
            self.set_awaiting(schema.name, [])
        return stored

    def _table(self, entry: CatalogEntry) -> StoredTable:
        families = self.engine.families()
        return StoredTable(
            engine=self.engine,
            clock=self._clock,
            family=families[TABLE_PREFIX + entry.schema.name],
            catalog_family=families[CATALOG_FAMILY],
            id=entry.id,
            place=entry.place,
            former_names=entry.former_names,
            version=entry.version,
            schema=entry.whole_schema,
            declarations=entry.declarations,
            reverts=entry.reverts,
            aggregates=tuple(
                StoredAggregate(each, *(families[name] for name in each.family_names))
                for each in entry.aggregates
            ),
            own_commits=self._own_commits,
        )

    def _drop_aggregates(self, aggregates: list[StoredAggregate]) -> None:
        for each in aggregates:
            self.engine.drop_family(each.heads)
            self.engine.drop_family(each.nodes)


def read_record(engine: Engine, key: str, kind: Any = Any) -> Any:
    """A JSON record of the catalog, or `None`. The store need not have a catalog yet."""
    family = engine.families().get(CATALOG_FAMILY)
    packed = None if family is None else engine.read(family, key)
    return None if packed is None else msgspec.json.decode(packed, type=kind)


def write_record(engine: Engine, key: str, value: object) -> None:
    """Store a JSON record of the catalog. `None` removes it."""
    if CATALOG_FAMILY not in engine.families():
        engine.create_family(CATALOG_FAMILY)
    packed = None if value is None else msgspec.json.encode(value)
    engine.write(engine.families()[CATALOG_FAMILY], [(key, packed)])


def records_in(engine: Engine, folder: str) -> dict[str, bytes]:
    """The catalog's records whose keys start with `folder/`, by the rest of their keys."""
    family = engine.families().get(CATALOG_FAMILY)
    pages = () if family is None else engine.scan(family, f"{folder}/", f"{folder}0")
    return {key.removeprefix(f"{folder}/"): packed for page in pages for key, packed in page}


def _keep_validators(stored: StoredTable, table: Table[Any]) -> None:
    if stored.schema.description.has_validators or table.schema.description.has_validators:
        from colonnade.features.storage import validators

        validators.save(stored, table)
