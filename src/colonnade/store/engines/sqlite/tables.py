"""A family as three tables, and how a row is put into them and found again.

`rows` is ordered by key. A value that would not fit its page goes to `long` instead, which keeps searches
quick and gives the value a checksum of its own. `log` holds the blobs.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

# SQLite keeps a record in its page up to 1,000 bytes, header included.
INLINE_BYTES = 990
# Most of the cost of a statement is not in its rows.
ROWS_PER_INSERT = 64
STAGED_SQL = "CREATE TABLE IF NOT EXISTS staged (family INTEGER PRIMARY KEY, locks TEXT NOT NULL)"

Query = Callable[..., Any]
Family = int | str
"""A family's number, or what stands for it in the names of its tables."""


class Kind(NamedTuple):
    """One of a family's three tables."""

    columns: dict[str, str]
    """Each with its type. The key is first."""
    chunk_rows: int
    """How many rows one statement of a long job may take."""
    options: str = ""

    @property
    def key(self) -> str:
        return next(iter(self.columns))

    def create_sql(self, table: str, *, first: str = "") -> str:
        columns = ", ".join(map(" ".join, self.columns.items()))
        return f"CREATE TABLE {table} ({first}{columns}) {self.options}"


_BLOB = {"label_crc": "INTEGER", "blob_crc": "INTEGER", "label": "BLOB", "blob": "BLOB"}
KINDS = {
    "rows": Kind({"key": "TEXT PRIMARY KEY", "value": "BLOB"}, 512, "WITHOUT ROWID"),
    "long": Kind({"key": "TEXT NOT NULL UNIQUE", "crc": "INTEGER", "value": "BLOB"}, 8),
    "log": Kind({"position": "INTEGER PRIMARY KEY AUTOINCREMENT", **_BLOB}, 4),
}


def create_sql(family: int) -> str:
    return ";".join(kind.create_sql(f"family_{family}_{name}") for name, kind in KINDS.items())


def value_sql(family: Family, wanted: str | None = None) -> str:
    """The value of row `r`, wherever it is kept. A row that has none fails the check.

    So does a search for `wanted` that a page in the wrong place has led to the row of another key.
    """
    is_inline = "typeof(r.value) = 'blob'" + (f" AND r.key = {wanted}" if wanted else "")
    long_value = f"(SELECT checked(value, crc) FROM family_{family}_long WHERE key = {wanted or 'r.key'})"
    return f"iif({is_inline}, r.value, ifnull({long_value}, checked(0, 0)))"


@lru_cache(maxsize=1024)
def read_sql(family: Family, key: str = "?1") -> str:
    return f"SELECT {value_sql(family, key)} FROM family_{family}_rows AS r WHERE key = {key}"


@lru_cache(maxsize=1024)
def read_across_sql(families: tuple[int, ...]) -> str:
    return "SELECT " + ", ".join(f"({read_sql(family, f'?{n}')})" for n, family in enumerate(families, 1))


def range_sql(columns: str, table: str, stop: str | None, reverse: bool) -> str:
    """Its parameters are a start, and `stop` if there is one."""
    return (
        f"SELECT {columns} FROM {table} AS r WHERE key >= ? {'' if stop is None else 'AND key < ?'}"
        f" ORDER BY key {'DESC' if reverse else ''}"
    )


def insert_blob(query: Query, family: Family, position: int | None, label: bytes, blob: bytes) -> int:
    [[position]] = query(
        f"INSERT INTO family_{family}_log VALUES (?, ?, ?, ?, ?); SELECT last_insert_rowid()",
        (position, crc32(label), crc32(blob), label, blob),
    )
    return int(position)


def write_rows(query: Query, family: Family, rows: Iterable[tuple[str, bytes | None]]) -> None:
    """Set or remove each row, in order. Only a few short rows are held at a time."""
    table, long = f"family_{family}_rows", f"family_{family}_long"
    any_long = bool(query(f"SELECT 1 FROM {long} LIMIT 1"))
    waiting: list[Any] = []

    def insert_waiting() -> None:
        if waiting:
            if any_long:
                keys = waiting[::2]
                query(f"DELETE FROM {long} WHERE key IN ({', '.join('?' * len(keys))})", keys)
            query(_insert_sql(table, len(waiting) // 2), waiting)
            waiting.clear()

    for row in rows:
        key, value = row
        # A character of a key takes up to four bytes.
        if value is not None and len(value) + 4 * len(key) <= INLINE_BYTES:
            waiting += row
            if len(waiting) == 2 * ROWS_PER_INSERT:
                insert_waiting()
            continue
        insert_waiting()
        if value is None:
            query(f"DELETE FROM {table} WHERE key = ?", (key,))
            if any_long:
                query(f"DELETE FROM {long} WHERE key = ?", (key,))
        else:
            query(_insert_sql(table, 1), (key, None))
            # OR REPLACE would remove the old value without firing a trigger.
            query(
                f"DELETE FROM {long} WHERE key = ?; INSERT INTO {long} VALUES (?, ?, ?)",
                (key, key, crc32(value), value),
            )
            any_long = True
    insert_waiting()


@lru_cache(maxsize=1024)
def _insert_sql(table: str, rows: int) -> str:
    # The caller's transaction undoes a failure. With OR REPLACE, SQLite would also journal each statement.
    values = ", ".join(["(?, ?)"] * rows)
    return f"INSERT OR FAIL INTO {table} VALUES {values} ON CONFLICT DO UPDATE SET value = excluded.value"
