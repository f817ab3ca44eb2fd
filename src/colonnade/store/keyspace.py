"""A keyspace: column families in one file, on one server, or in memory."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Self

from colonnade.errors import UsageError, did_you_mean
from colonnade.paths import FilePath
from colonnade.progress import progress
from colonnade.store.codec import unpack
from colonnade.store.edits import compact
from colonnade.store.engines import Location, Page, best_snapshot, best_transaction, open_engine
from colonnade.store.engines.url import redacted
from colonnade.store.errors import ColumnFamilyAlreadyExistsError, ColumnFamilyNotFoundError
from colonnade.store.family import DEFAULT_GRACE, ColumnFamily
from colonnade.store.limits import Duration, checked_name, checked_timestamp
from colonnade.store.reserved import INTERNAL_PREFIX, TABLE_PREFIX, is_reserved, refuse_reserved


class Keyspace:
    """The column families at `location`, which is created unless `create=False`. `None` is in memory.

    One keyspace may be shared between threads and across a fork, and many processes may open one location.
    """

    def __init__(
        self, location: Location = None, *, clock: Callable[[], float] = time.time, create: bool = True
    ) -> None:
        if not callable(clock):
            raise UsageError(f"clock is a function that returns seconds, such as time.time, not {clock!r}")
        self._clock = clock
        self._engine = open_engine(location, create=create)
        self._shown = "in memory" if location is None else f"at {redacted(os.fspath(location))}"

    def __repr__(self) -> str:
        return f"<Keyspace {self._shown}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    def create_column_family(self, name: str) -> ColumnFamily:
        name = checked_name(name, "family name")
        refuse_reserved(name)
        # A plain family named like a table would take writes that were meant for the table.
        if TABLE_PREFIX + name in self._engine.families():
            refuse_reserved(TABLE_PREFIX + name)
        number = self._engine.create_family(name)
        if number is None:
            raise ColumnFamilyAlreadyExistsError(f'family "{name}" exists already; use get_column_family')
        return ColumnFamily(name, number, self._engine, self._clock)

    def get_column_family(self, name: str) -> ColumnFamily:
        return ColumnFamily(name, self._number_of(name), self._engine, self._clock)

    def drop_column_family(self, name: str) -> None:
        """Remove a family and all its rows. The next compaction gives the space back."""
        refuse_reserved(checked_name(name, "family name"))
        self._engine.drop_family(self._number_of(name))

    def column_family_names(self) -> list[str]:
        return sorted(self._families())

    def transaction(self) -> AbstractContextManager[None]:
        """This thread's writes in the block all land or none do, with no writer between. Blocks nest."""
        return self._engine.transaction()

    def snapshot(self) -> AbstractContextManager[None]:
        """This thread's reads in the block all see one state, whatever others write meanwhile."""
        return self._engine.snapshot()

    def compact(self, *, grace: Duration = DEFAULT_GRACE) -> int:
        """Compact every family, and return how many tombstones and expired cells were forgotten."""
        ours = [number for name, number in self._families().items() if not is_reserved(name)]
        return compact(self._engine, ours, grace, checked_timestamp(self._clock()))

    def verify(self) -> None:
        """Read every page and every row, and raise `PersistenceError` at any damage."""
        self._engine.verify()
        with best_snapshot(self._engine):
            for number in self._families().values():
                for page in self._engine.scan(number):
                    for _, packed in page:
                        unpack(packed)

    def save(self, path: FilePath) -> None:
        """Write everything, tombstones and expiries too, to a JSON file, atomically."""
        from colonnade.store.save_file import write_save_file

        with best_snapshot(self._engine):
            families = self._engine.families()
            if any(map(is_reserved, families)):
                raise UsageError(
                    f"the keyspace {self._shown} holds feature tables, whose history cannot be saved; "
                    "use FeatureStore.backup or `colonnade backup`"
                )
            pages = {name: self._engine.scan(families[name]) for name in sorted(families)}
            write_save_file(path, pages, source=self._engine.path)

    @classmethod
    def load(
        cls,
        path: FilePath,
        location: Location = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> Self:
        """A keyspace from a save file: in memory, or at a `location` that is new or has no families."""
        from colonnade.store.save_file import read_save_file

        with read_save_file(path) as families, ExitStack() as unless_loaded:
            keyspace = cls(location, clock=clock)
            unless_loaded.callback(keyspace.close)
            keyspace._fill(families)
            unless_loaded.pop_all()
        return keyspace

    def _fill(self, families: Mapping[str, Iterable[Page]]) -> None:
        with best_transaction(self._engine), progress("loading") as advance:
            if self._engine.families():
                raise UsageError(f"the keyspace {self._shown} is in use; load into a new location")
            for name, pages in families.items():
                self.create_column_family(name)
                number = self._number_of(name)
                for page in pages:
                    self._engine.write(number, page)
                    advance(len(page))

    def _families(self) -> dict[str, int]:
        return {
            name: number
            for name, number in self._engine.families().items()
            if not name.startswith(INTERNAL_PREFIX)
        }

    def _number_of(self, name: str) -> int:
        families = self._families()
        if checked_name(name, "family name") not in families:
            raise ColumnFamilyNotFoundError(f'no family "{name}"{did_you_mean(name, sorted(families))}')
        return families[name]
