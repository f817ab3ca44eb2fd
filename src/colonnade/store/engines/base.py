"""The narrow interface between the store's rules and a database."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from colonnade.paths import FilePath

Page = list[tuple[str, bytes]]
"""Some rows, each with its key, in order."""

Rule = Callable[[str, bytes | None], bytes | None]
"""Makes a key's new row from its old one. `None` is no row."""

# A database's clock is known only as well as a round trip to it.
CLOCK_ERROR_S = 1.0

BLANKS = tuple(2**62 + int.from_bytes(os.urandom(7)) for _ in range(2))
"""Stand for a commit's number and its time in microseconds, as eight big-endian bytes, until it has them."""


class Commit(NamedTuple):
    """A transaction's place in history. Neither field ever goes backwards."""

    number: int
    time_s: float


class LogEntry(NamedTuple):
    """A blob's place in its family's log, with the small label that says what it holds."""

    position: int
    label: bytes
    size_bytes: int


class Engine(Protocol):
    """Families of opaque rows, each with a log of blobs. Safe to share between threads, and after a fork.

    A family is addressed by a number that is never reused. Keys sort by code point. Every failure of the
    database is a `PersistenceError`, and using a dropped family is a `ColumnFamilyNotFoundError`.
    """

    transactional: bool
    """Whether there are transactions, snapshots and logs. Without them, only `change` is safe from a race."""

    @property
    def path(self) -> FilePath | None:
        """The file whose mode a copy of the store follows: `A_SERVER` for a server, and `None` in memory."""

    def now_s(self) -> float:
        """The database's clock, without a round trip."""

    def is_standby(self) -> bool:
        """Whether this is a read-only replica, which may lag behind its primary."""

    def families(self) -> dict[str, int]: ...

    def create_family(self, name: str) -> int | None:
        """The new family's number, or `None` if the name is taken."""

    def rename_family(self, family: int, name: str) -> None:
        """Give a family a name that is free. It needs `transactional`."""

    def drop_family(self, family: int) -> None:
        """Remove a family with its rows and its log."""

    def read(self, family: int, key: str) -> bytes | None: ...

    def read_many(self, family: int, keys: Sequence[str]) -> list[bytes | None]:
        """The rows in the order of `keys`."""

    def read_across(self, places: Sequence[tuple[int, str]]) -> list[bytes | None]:
        """A few rows, each named by family and key, from one snapshot and in one round trip."""

    def scan(
        self, family: int, start: str | None = None, stop: str | None = None, *, reverse: bool = False
    ) -> Iterator[Page]:
        """The rows with `start <= key < stop`, in order, a page at a time."""

    def change(self, family: int, keys: Sequence[str], rule: Rule) -> None:
        """Atomically replace each row by what `rule` makes of it. `rule` may run again."""

    def write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        """Set rows without reading them. `None` removes one. Fastest in key order."""

    def transaction(self, *tables: str) -> AbstractContextManager[None]:
        """All of this thread's writes in the block, or none. Blocks nest.

        From the block's first read, no other writer of these tables comes between. A table is any name that
        its writers agree on. If the outermost block names none, no other writer of the store does.
        """

    def long_transaction(self, *tables: str, shared: str) -> AbstractContextManager[None]:
        """As `transaction`, for work that may take long, and so must leave room for other tables' writers.

        They all write the family named `shared`. A nested block that fails undoes the whole.
        """

    def in_transaction(self) -> bool:
        """Whether this thread has a transaction or snapshot open."""

    def snapshot(self) -> AbstractContextManager[None]:
        """All of this thread's reads in the block see one state. It never waits for a writer."""

    def stamp(self, now_s: float | None, *, count: int = 1) -> Commit:
        """The open transaction's commit, fixed at the first call. `None` takes the database's clock.

        It takes `count` numbers, and gives the last. No other transaction is stamped until this one ends, so
        call it last.
        """

    def last_commit(self) -> Commit | None: ...

    def restore_commit(self, commit: Commit) -> None:
        """Carry on from another store's last commit."""

    def append(self, family: int, label: bytes, blob: bytes) -> int:
        """Add a blob to the family's log and return its position. Positions only grow."""

    def restore_blobs(self, family: int, entries: Iterable[tuple[int, bytes, bytes]]) -> None:
        """Add another store's blobs, each as position, label and blob. Later appends go past them."""

    def entries(self, family: int, *, after: int = 0) -> list[LogEntry]:
        """The log past a position, oldest first, without reading its blobs."""

    def read_blobs(self, family: int, positions: Sequence[int]) -> list[bytes]: ...

    def remove_blobs(self, family: int, positions: Sequence[int]) -> None: ...

    def reclaim(self, *, wait: bool = True) -> bool:
        """Give freed space back, and leave no byte of what was removed.

        Without `wait`, it returns `False` at once if another caller is doing so.
        """

    def verify(self) -> None:
        """Read everything, and raise `PersistenceError` at any damage."""

    def backup(self, path: str) -> None:
        """Write one snapshot to a new database file, beside any writers."""

    def close(self) -> None: ...


class Stamping(ABC):
    """An engine across a network, where a `stamp` holds up every other commit for a round trip."""

    @abstractmethod
    def may_commit(self) -> bool:
        """Whether the open transaction has no stamp, and no block is nested in it."""

    @abstractmethod
    def commit_stamped(
        self,
        now_s: float | None,
        *,
        count: int,
        not_before_us: int,
        rows: Sequence[tuple[int, str, bytes]],
        blobs: Sequence[tuple[int, bytes, bytes]],
    ) -> tuple[int, int]:
        """Stamp, write and commit in one round trip. Returns what took the place of `BLANKS`.

        Those are filled in `rows`, and in the labels of `blobs`, of which a family may have one. The time is
        the commit's, unless that is over `CLOCK_ERROR_S` ahead of `now_s`.
        """


def changes(keys: Sequence[str], rows: Sequence[bytes | None], rule: Rule) -> dict[str, bytes | None]:
    """The new rows that differ from `rows`, which `keys` hold. A key named twice is changed twice."""
    before = dict(zip(keys, rows, strict=True))
    after = before.copy()
    for key in keys:
        after[key] = rule(key, after[key])
    return {key: row for key, row in after.items() if row != before[key]}
