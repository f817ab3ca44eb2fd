"""The writes of a long transaction, held in memory until there are enough to be worth a turn at the file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from colonnade.store.engines.base import LogEntry
from colonnade.store.engines.sqlite import staging, tables
from colonnade.store.engines.sqlite.tables import Family, Query

ROWS_PER_WRITE = 256


@dataclass
class Changes:
    """What is yet to be written to one family."""

    rows: dict[str, bytes | None] = field(default_factory=dict)
    added: dict[int, tuple[bytes, bytes]] = field(default_factory=dict)
    """Each label and blob, by position."""
    removed: set[int] = field(default_factory=set)

    def over_entries(self, entries: list[LogEntry], after: int) -> list[LogEntry]:
        added = [LogEntry(at, label, len(blob)) for at, (label, blob) in self.added.items() if at > after]
        return [entry for entry in entries + added if entry.position not in self.removed]

    def writing(self, query: Query, family: Family) -> Iterator[None]:
        rows = list(self.rows.items())
        for start in range(0, len(rows), ROWS_PER_WRITE):
            tables.write_rows(query, family, rows[start : start + ROWS_PER_WRITE])
            yield
        for position, (label, blob) in self.added.items():
            tables.insert_blob(query, family, position, label, blob)
            yield
        for position in self.removed:
            query(f"DELETE FROM family_{family}_log WHERE position = ?", (position,))
            yield


class Buffer:
    """Writes that wait for the commit, or to be staged before it. Those to `shared` are never staged."""

    def __init__(self, query: Query, locks: list[str], shared: int) -> None:
        self.locks, self.shared = locks, shared
        self.changes = defaultdict[int, Changes](Changes)
        self.size_bytes = 0
        self.names: dict[str, int | None] = {}
        """The families that were created, and with `None` the names that were freed."""
        self.dropped: list[int] = []
        self.staged: set[int] = set()
        self._query = query

    def name(self, family: int) -> Family:
        return staging.live(family) if family in self.staged else family

    def creating(self, family: int) -> Iterator[None]:
        self._query(tables.create_sql(family))
        self._stage(family)
        yield

    def spilling(self) -> Iterator[None]:
        for family in [family for family in self.changes if family != self.shared]:
            if (changes := self.changes.pop(family)) != Changes():
                self._stage(family)
                yield from changes.writing(self._query, self.name(family))
        self.size_bytes = 0

    def finish(self) -> None:
        """Write the rest and show it all, in the transaction that is open."""
        for family in self.staged:
            staging.unstage(self._query, family)
        for family, changes in self.changes.items():
            list(changes.writing(self._query, family))
        for name, number in self.names.items():
            self._query("DELETE FROM families WHERE name = ?", (name,))
            if number is not None:
                self._query("INSERT INTO families VALUES (?, ?)", (number, name))
        for family in self.dropped:
            staging.discard_family(self._query, family)

    def _stage(self, family: int) -> None:
        if family not in self.staged:
            staging.stage(self._query, family, self.locks)
            self.staged.add(family)
