"""Group commit: small writes to a table that arrive together share one transaction, and so one sync.

None waits for company. Whoever finds the table idle commits all that is waiting, and those who come meanwhile
form the next group. Each write has a commit number of its own, and so can be reverted alone.
"""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from colonnade.errors import PersistenceError
from colonnade.features.connection import Connection
from colonnade.features.declarations.table import Table
from colonnade.features.reports import Written
from colonnade.features.storage.stored import StoredTable
from colonnade.features.write.changes import RowChange, write_each

MAX_GROUP_KEYS = 1000


@dataclass(eq=False)
class SmallWrite:
    """One caller's write. `changes` is called in the transaction, perhaps twice and by another thread."""

    keys: Sequence[str] = ()
    changes: Callable[[StoredTable], Sequence[RowChange]] = lambda _stored: ()
    creates: bool = True
    outcome: Written | Exception | None = None

    @classmethod
    def of(cls, table: Table[Any], changes: Sequence[RowChange]) -> "SmallWrite":
        if not changes:
            return cls(outcome=Written(table=table.name, commit=None, rows=0, late=0))
        return cls([change.key for change in changes], lambda _stored: changes)


@dataclass
class _Queue:
    """The writes to one table that have no outcome yet, oldest first."""

    waiting: list[SmallWrite] = field(default_factory=list)
    is_committing: bool = False
    changed: threading.Condition = field(default_factory=threading.Condition)


class GroupCommit:
    """Commits a store's small writes. Each table has its own queue, so none waits for another's."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queues: dict[tuple[Table[Any], int], _Queue] = {}

    def commit(self, table: Table[Any], writes: Sequence[SmallWrite]) -> list[Written | Exception]:
        """Each write's outcome, once it is durable or has failed."""
        if waiting := [write for write in writes if write.outcome is None]:
            self._see_through(table, waiting)
        return [write.outcome for write in writes if write.outcome is not None]

    def _see_through(self, table: Table[Any], own: Sequence[SmallWrite]) -> None:
        # A fork has none of its parent's threads.
        place = table, os.getpid()
        queue = self._queues.get(place) or self._queues.setdefault(place, _Queue())
        if self._connection.catalog(create=own[0].creates).engine.in_transaction():
            # The others may be waiting for this thread's lock, and must not depend on its commit.
            for write in own:
                self._commit(table, [write])
            return

        def is_done() -> bool:
            return all(write.outcome is not None for write in own)

        with queue.changed:
            queue.waiting += own
        try:
            while True:
                with queue.changed:
                    queue.changed.wait_for(lambda: not queue.is_committing or is_done())
                    if is_done():
                        return
                    queue.is_committing, group = True, _next_group(queue.waiting)
                try:
                    self._commit(table, group)
                finally:
                    with queue.changed:
                        queue.is_committing = False
                        queue.waiting = [write for write in queue.waiting if write.outcome is None]
                        queue.changed.notify_all()
        except BaseException:
            with queue.changed:
                queue.waiting = [write for write in queue.waiting if write not in own]
            raise

    def _commit(self, table: Table[Any], group: Sequence[SmallWrite]) -> None:
        keys, outcomes = [key for write in group for key in write.keys], list[Written | Exception]()
        creates = any(write.creates for write in group)
        try:
            with self._connection.writing(table, keys, create=creates) as (stored, state):
                outcomes += write_each(stored, state, [write.changes(stored) for write in group])
        except Exception as error:  # noqa: BLE001 - Its caller raises it, and a validator can raise anything.
            # The database's failure is everyone's, and trying each alone would wait out a deadline for each.
            if len(group) > 1 and not isinstance(error, PersistenceError):
                for write in group:
                    self._commit(table, [write])
                return
            outcomes = [error] * len(group)
        for write, outcome in zip(group, outcomes, strict=True):
            write.outcome = outcome


def _next_group(waiting: Sequence[SmallWrite]) -> list[SmallWrite]:
    """No two share a key, so each gets just what it would alone, and a key's writes stay in order."""
    group, keys = list[SmallWrite](), set[str]()
    for write in waiting:
        if group and len(keys) + len(write.keys) > MAX_GROUP_KEYS:
            break
        if keys.isdisjoint(write.keys):
            group.append(write)
        keys.update(write.keys)
    return group
