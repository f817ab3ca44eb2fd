"""A feature store's connection to its database and its online copy. Each is opened on first use."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.table import Table
from colonnade.features.storage.catalog import CATALOG_FAMILY, Catalog
from colonnade.features.storage.stored import Clock, StoredTable, TableState
from colonnade.features.windows.keeping import build, is_kept
from colonnade.store.engines import Location, open_engine
from colonnade.store.engines.url import is_url

if TYPE_CHECKING:
    from colonnade.features.online import OnlineCopy

Opened = tuple[StoredTable, TableState]

CHECK_COPY_EVERY_S = 1.0
"""How long a reader goes on trusting an online copy before it asks the store again."""


class _Write(NamedTuple):
    """One table's part in a transaction. The writer moves `state` on from `previous_commit`."""

    stored: StoredTable
    state: TableState
    previous_commit: int
    keys: Sequence[str]


class Connection:
    """Opens the store, runs each write's transaction, and brings the online copy up to it afterwards."""

    def __init__(self, location: Location, *, clock: Clock | None, online: str | None) -> None:
        self.address = _address(location)
        self.is_server = self.address is not None and is_url(self.address)
        self._given_clock = clock
        self.clock: Clock = clock or time.time
        self.online: OnlineCopy | None = None
        self._catalog: Catalog | None = None
        self._closed = False
        self._may_owe_erase = True
        self._may_lack_catalog = self.is_server
        self._warned_of: set[str] = set()
        self._opening = threading.Lock()
        if online is not None:
            from colonnade.features.online import OnlineCopy

            self.online = OnlineCopy(online, clock=lambda: self.clock(), check_every_s=CHECK_COPY_EVERY_S)

    def catalog(self, *, create: bool = False) -> Catalog:
        if (catalog := self._catalog) is not None:
            return catalog
        with self._opening:
            if self._closed:
                raise UsageError("the feature store is closed; open it again")
            if self._catalog is None:
                engine = open_engine(self.address, create=create or self.address is None)
                if not engine.transactional:
                    engine.close()
                    raise UsageError(
                        "feature tables need transactions, which Valkey lacks; keep them in a file or "
                        'PostgreSQL, and serve from a copy with online="valkey://..."'
                    )
                self.clock = self._given_clock or engine.now_s
                self._catalog = Catalog(engine, self._given_clock)
            return self._catalog

    def writers_clock(self) -> float:
        """The time, for judging a write. A server is asked, but a file is not created just for this."""
        if self.is_server:
            self.catalog(create=True)
        return self.clock()

    @contextmanager
    def writing(
        self, table: Table[Any], keys: Sequence[str] = (), *, create: bool = True, long: bool = False
    ) -> Iterator[Opened]:
        """A transaction on a table under its declaration. `keys` spares the online copy a search."""
        catalog = self.catalog(create=create)
        with self._transaction(table.name, long=long or not catalog.has_checked(table)):
            stored, state = catalog.for_writing(table, create=create)
            write = _Write(stored, state, state.commit, keys)
            yield stored, state
        self._publish([write])

    @contextmanager
    def writing_all(self, keys: Mapping[Table[Any], Sequence[str]]) -> Iterator[list[Opened]]:
        """One transaction on several tables, in the order of `keys`."""
        catalog = self.catalog(create=True)
        with self._transaction(*(table.name for table in keys), long=not all(map(catalog.has_checked, keys))):
            opened = [catalog.for_writing(table, create=True) for table in keys]
            writes = [
                _Write(stored, state, state.commit, its_keys)
                for (stored, state), its_keys in zip(opened, keys.values(), strict=True)
            ]
            yield opened
        self._publish(writes)

    @contextmanager
    def upkeep(self, table: Table[Any] | str) -> Iterator[Opened]:
        """A transaction on a table as it is stored."""
        with self._transaction(table if isinstance(table, str) else table.name, long=True):
            stored, state = self.catalog().for_upkeep(table)
            write = _Write(stored, state, state.commit, ())
            yield stored, state
        self._publish([write])

    @contextmanager
    def changing(self, *names: str) -> Iterator[None]:
        """A transaction on these tables' entries in the catalog, which dates each new declaration."""
        catalog, writes = self.catalog(), []
        with self._transaction(*names, long=True):
            yield
            for stored in map(catalog.stored, filter(catalog.entry, names)):
                # What is served has changed, so joins must know from when.
                if stored.declarations[-1].commit is None:
                    writes.append(_Write(stored, state := stored.state(), state.commit, ()))
                    stored.stamp(state)
        self._publish(writes)

    @contextmanager
    def dropping(self, name: str) -> Iterator[None]:
        """A transaction that ends by removing a table, here and in its copy. The disk is cleared after it."""
        catalog = self.catalog()
        with self._transaction(name, long=True):
            stored, state = catalog.for_upkeep(name)
            self._require_every_copy(stored, state)
            yield
            if self.online is not None:
                self.online.drop(stored, unreachable=False)
            catalog.drop(stored)
            catalog.begin_erase(stored)
        self.finish_erase()

    @contextmanager
    def erasing(self, table: Table[Any]) -> Iterator[Opened]:
        """As `upkeep`, and then clears the disk of what the block removed."""
        catalog = self.catalog()
        with self._transaction(table.name, long=True):
            stored, state = catalog.for_upkeep(table)
            self._require_every_copy(stored, state)
            write = _Write(stored, state, state.commit, ())
            yield stored, state
            catalog.begin_erase(stored)
        try:
            self._publish([write])
        except PersistenceError as error:
            self.try_to_finish_erase()
            raise PersistenceError(
                f'the erase from "{stored.name}" is in the store, but its online copy may go on serving the'
                f" keys, and servers logging them; repeat the erase: {error.__cause__}"
            ) from error
        self.finish_erase()

    def build(self, aggregate: Aggregate) -> None:
        """Have the store keep an aggregate. If it already does, this only reads."""
        catalog = self.catalog(create=True)
        with catalog.engine.snapshot():
            if is_kept(catalog, aggregate):
                return
        try:
            with self._transaction(aggregate.table.name, long=True):
                build(catalog, aggregate)
        except PersistenceError as error:
            raise PersistenceError(
                f"{aggregate.title} is not built yet, and building it failed: {error}\n"
                "Build it once with store.apply(...) or `colonnade apply`, as a role that may write."
            ) from error

    def remains_of(self, state: TableState) -> tuple[str, ...]:
        """Where servers may keep the bytes of a key that was erased from this table."""
        in_postgres = (
            "PostgreSQL may keep its bytes in free space until VACUUM FULL, and in its WAL and archives"
        )
        in_valkey = "{} may keep its bytes in its own files until BGREWRITEAOF and BGSAVE"
        return (*[in_postgres] * self.is_server, *map(in_valkey.format, state.copies))

    def drop_online(self, *, unreachable: bool) -> None:
        if self.online is None:
            raise UsageError('name the copy to drop: open the store with online="valkey://..."')
        catalog = self.catalog()
        for name in catalog.names():
            self.online.drop(catalog.stored(name), unreachable=unreachable)

    def finish_erase(self, *, wait: bool = True) -> None:
        """Clear the disk of any key whose erase was committed and then interrupted."""
        if self.catalog().unfinished_erases():
            try:
                self.catalog().reclaim(wait=wait)
            except BaseException:
                self._may_owe_erase |= wait
                raise

    def try_to_finish_erase(self) -> None:
        """As `finish_erase`, but a failure only warns: a disk too full for it must not stop other work."""
        self._may_owe_erase = False
        try:
            self.finish_erase(wait=False)
        except ColonnadeError as error:
            _warn(
                f"an erase was interrupted, and the key's bytes are on disk until a compact succeeds: {error}"
            )

    def close(self) -> None:
        with self._opening:
            catalog, self._catalog, self._closed = self._catalog, None, True
        if self.online is not None:
            self.online.close()
        if catalog is not None:
            catalog.engine.close()

    def _transaction(self, *tables: str, long: bool = False) -> AbstractContextManager[None]:
        if self._may_owe_erase:
            self.try_to_finish_erase()
        engine = self.catalog().engine
        if self._may_lack_catalog and CATALOG_FAMILY not in engine.families():
            # All tables share it, so a first ingest that made it would hold up the others' first writes.
            with engine.transaction(CATALOG_FAMILY):
                engine.create_family(CATALOG_FAMILY)
        self._may_lack_catalog = False
        # One transaction: a crash between a row and its history would serve what training never sees.
        return (
            engine.long_transaction(*tables, shared=CATALOG_FAMILY) if long else engine.transaction(*tables)
        )

    def _publish(self, writes: Iterable[_Write]) -> None:
        """Return once no reader of any online copy could miss these committed writes."""
        missed: set[str] = set()
        for stored, state, previous_commit, keys in writes:
            if self.online is not None:
                self.online.catch_up(stored, state, previous_commit=previous_commit, keys=keys)
            if state.copies and state.commit != previous_commit:
                missed.update(self._other_copies(state))
        if missed:
            self._outwait_readers(missed)

    def _other_copies(self, state: TableState) -> list[str]:
        """The table's online copies that this connection does not write to."""
        return [name for name in state.copies if self.online is None or name not in self.online.server.names]

    def _outwait_readers(self, copies: set[str]) -> None:
        """Hold back the acknowledgement until no reader of these copies could answer with an older row."""
        for name in copies - self._warned_of:
            self._warned_of.add(name)
            _warn(f"each write waits a second for the readers of the online copy at {name}; {_advice(name)}")
        time.sleep(CHECK_COPY_EVERY_S)

    def _require_every_copy(self, stored: StoredTable, state: TableState) -> None:
        if self.online is not None and self._other_copies(state):
            self.online.server.learn_name(self.online.server.writing)
        if others := self._other_copies(state):
            raise UsageError(
                f'nothing was erased: "{stored.name}" has an online copy at {others[0]}, which would keep the'
                f" key; {_advice(others[0])}"
            )


def _advice(copy: str) -> str:
    return (
        "give that as online= or COLONNADE_ONLINE, with its password."
        f" If it is no longer this store's: colonnade copy STORE '{copy}' --drop, or --forget if it is gone"
    )


def _warn(message: str) -> None:
    import logging

    logging.getLogger("colonnade").warning("%s", message)


def _address(location: Location) -> str | None:
    """The location as another process, or this one after a change of folder, would find it."""
    if location is None:
        return None
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"a location is a path or a URL, not {type(location).__name__}")
    text = os.fspath(location)
    return text if is_url(text) or text in ("", ":memory:") else str(Path(text).expanduser().absolute())
