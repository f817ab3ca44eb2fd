"""The revision: a row that names the store and counts its commits, and so ties a log to its file.

SQLite itself cannot tell whether a log belongs to a database. Every commit rewrites this row, so it is in
every log, where it can be read without SQLite.
"""

import os
import re
from typing import NamedTuple

import apsw

FORMAT_VERSION = 2
PAGE = 4
"""The only page of `last_commit`, which follows the schema, the pointer map and `staged`.

In a file with no pointer map it follows the schema, `families` and its index.
"""

CURRENT_SQL = "SELECT (SELECT number FROM last_commit WHERE one = 2)"

_NONE = "0" * 16
_TEXT = re.compile(rb"Clnd([0-9a-f]{16})([0-9a-f]{16})([0-9a-f]{16})([0-9]{16})")


class Revision(NamedTuple):
    """The identity of one commit of one store. The defaults stand for a file that has none yet."""

    store: str = _NONE
    """Random, and new in each backup."""
    epoch: str = _NONE
    """Random, and new at each process's first write, so two copies of a file never reach one revision."""
    previous_epoch: str = _NONE
    number: int = 0

    @classmethod
    def find(cls, page: bytes) -> "Revision":
        if (found := _TEXT.search(page)) is None:
            return cls()
        store, epoch, previous_epoch, number = map(bytes.decode, found.groups())
        return cls(store, epoch, previous_epoch, int(number))

    def is_or_follows(self, other: "Revision") -> bool:
        return self == other or (self.previous_epoch, self.number - 1) == (other.epoch, other.number)

    def may_become(self, later: "Revision") -> bool:
        return self.number == 0 or self == later or (self.store == later.store and self.number < later.number)


def current(connection: apsw.Connection) -> Revision:
    return Revision.find(str(connection.execute(CURRENT_SQL).get).encode())


def advance(connection: apsw.Connection) -> None:
    """Count the open transaction. The row keeps its length, so SQLite overwrites it in place."""
    connection.execute(
        "UPDATE last_commit SET number = substr(number, 1, 36) || substr(number, 21, 16)"
        " || format('%016d', substr(number, 53) + 1) WHERE one = 2"
    )


def begin_epoch(connection: apsw.Connection, *, new_store: bool = False) -> None:
    """As `advance`, with a new epoch. That is also put on a page of its own, which no other commit writes."""
    last = Revision() if new_store else current(connection)
    store, epoch = last.store if last.number else os.urandom(8).hex(), os.urandom(8).hex()
    if connection.pragma("user_version") != FORMAT_VERSION:
        connection.pragma("user_version", FORMAT_VERSION)
    connection.execute(
        """CREATE TABLE IF NOT EXISTS epoch (one INTEGER PRIMARY KEY, id TEXT NOT NULL);
        INSERT OR REPLACE INTO epoch VALUES (1, ?);
        INSERT INTO last_commit VALUES (2, ?, 0) ON CONFLICT DO UPDATE SET number = excluded.number""",
        (epoch, f"Clnd{store}{epoch}{last.epoch}{last.number + 1:016}"),
    )


def is_of_one_epoch(connection: apsw.Connection) -> bool:
    """False if some program has copied one file's log into another file. Call it inside a transaction."""
    has_page = connection.table_exists("main", "epoch")
    on_its_page = connection.execute("SELECT id FROM epoch").get if has_page else _NONE
    return bool(current(connection).epoch == on_its_page)
