"""Changing a family's tables over many commits, while readers see one state.

A family is *staged* by renaming each of its tables, and putting a view in its place. The writer changes the
table itself, and triggers keep each old row in an undo table, through which the view shows the table as it
was. One commit takes the views away. Until then, undoing the work changes nothing that a reader sees.

Each generator here yields wherever it may be committed and other writers let in.
"""

import os
from collections.abc import Iterator, Sequence

import msgspec

from colonnade.store.engines.sqlite.tables import KINDS, STAGED_SQL, Kind, Query

PAGES_PER_VACUUM = 64


def live(family: int) -> str:
    """What stands for a staged family's number in the names of its real tables."""
    return f"{family}_live"


def stage(query: Query, family: int, locks: Sequence[str]) -> None:
    """`locks` are what the writer holds, so whoever else gets them knows that it has died."""
    query(f"{STAGED_SQL}; INSERT INTO staged VALUES (?, ?)", (family, msgspec.json.encode(locks).decode()))
    for kind, view, table, undo in _names(family):
        query(f"ALTER TABLE {view} RENAME TO {table}")
        columns, key = ", ".join(kind.columns), kind.key
        if not query(f"SELECT 1 FROM {table} LIMIT 1"):
            query(f"CREATE VIEW {view} AS SELECT * FROM {table} WHERE 0")
            continue
        keep = f"INSERT INTO {undo} VALUES (1, {kind.of('old')}) ON CONFLICT DO NOTHING"
        mark = f"INSERT INTO {undo} (existed, {key}) VALUES (0, new.{key}) ON CONFLICT DO NOTHING"
        query(f"""{kind.create_sql(undo, first="existed INTEGER,")};
            {_triggers_sql(undo, table, insert=mark, update=keep, delete=keep)};
            CREATE VIEW {view} AS SELECT * FROM {table} AS t
            WHERE NOT EXISTS (SELECT 1 FROM {undo} WHERE {key} = t.{key})
            UNION ALL SELECT {columns} FROM {undo} WHERE existed""")


def unstage(query: Query, family: int) -> None:
    """Show readers the family's tables as they are."""
    for _kind, view, table, undo in _names(family):
        if _exists(query, undo):
            _drop_triggers(query, undo)
            discard(query, undo)
        query(f"DROP VIEW {view}; ALTER TABLE {table} RENAME TO {view}")
    query("DELETE FROM staged WHERE family = ?", (family,))


def staged(query: Query) -> dict[int, list[str]]:
    """Each staged family, with its writer's locks."""
    found = query("SELECT family, locks FROM staged") if _exists(query, "staged") else []
    return {family: msgspec.json.decode(locks) for family, locks in found}


def undoing(query: Query, locks: Sequence[str]) -> Iterator[None]:
    """Take back what was staged under these locks, which the caller holds."""
    for family in [family for family, its_locks in staged(query).items() if its_locks == locks]:
        for kind, _view, table, undo in _names(family):
            if not _exists(query, undo):
                while _remove_chunk(query, kind, table):
                    yield
                continue
            _drop_triggers(query, undo)
            while (last := _chunk_end(query, kind, undo)) is not None:
                chunk = f"FROM {undo} WHERE {kind.key} <= ?"
                query(
                    f"""DELETE FROM {table} WHERE {kind.key} IN (SELECT {kind.key} {chunk});
                    INSERT INTO {table} SELECT {", ".join(kind.columns)} {chunk} AND existed;
                    DELETE {chunk}""",
                    (last,) * 3,
                )
                yield
        unstage(query, family)
        if not query("SELECT 1 FROM families WHERE number = ?", (family,)):
            discard_family(query, family)


def discard_family(query: Query, family: int) -> None:
    for kind in KINDS:
        discard(query, f"family_{family}_{kind}")


def discard(query: Query, table: str) -> None:
    """Leave a table for `clearing`. A `DROP` would hold the write lock while each page is zeroed."""
    _take_triggers(query, table)
    query(f"ALTER TABLE {table} RENAME TO trash_{os.urandom(8).hex()}_{table.rpartition('_')[2]}")


def first_trash(query: Query) -> str | None:
    name: str | None = query("SELECT min(tbl_name) FROM sqlite_schema WHERE name GLOB 'trash_*'", scalar=True)
    return name


def clearing(query: Query) -> Iterator[None]:
    """Remove every discarded table. Any number of writers may be doing so."""
    while table := first_trash(query):
        if not _remove_chunk(query, KINDS[table.rpartition("_")[2]], table):
            query(f"DROP TABLE {table}")
        yield


def rewriting(query: Query, family: int) -> Iterator[None]:
    """Replace a family's tables by copies, which triggers keep current. Only one may run at a time.

    A deleted row is zeroed, but not the stale images of it that page splits left in the table's other pages.
    """
    for kind, name, renamed, _undo in _names(family):
        if not _exists(query, table := renamed if _exists(query, renamed) else name):
            return
        copy, key = f"copy_{kind.name}", kind.key
        remove = f"DELETE FROM {copy} WHERE {key} = old.{key}"
        add = f"INSERT INTO {copy} VALUES ({kind.of('new')})"
        triggers = _triggers_sql(copy, table, insert=add, update=f"{remove}; {add}", delete=remove)
        query(f"{kind.create_sql(copy)}; {triggers}")
        start = kind.lowest
        # Between commits the table may be staged or dropped. Its triggers go where it goes.
        while table := query(f"SELECT tbl_name FROM sqlite_schema WHERE name = '{copy}_insert'", scalar=True):
            last = _chunk_end(query, kind, table, start)
            chunk = f"SELECT * FROM {table} WHERE {key} BETWEEN ? AND ? ORDER BY {key}"
            query(f"INSERT OR IGNORE INTO {copy} {chunk}", (start, last))
            if last in (None, start):
                _swap(query, table, copy)
                break
            start = last
            yield
        yield from abandoning_copies(query)


def copies(query: Query) -> list[str]:
    return [
        name
        for (name,) in query("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'copy_*'")
    ]


def abandoning_copies(query: Query) -> Iterator[None]:
    for copy in copies(query):
        _drop_triggers(query, copy)
        discard(query, copy)
    yield from clearing(query)


def shrinking(query: Query) -> Iterator[None]:
    """Move pages from the end of the file into its free ones, and cut it short."""
    # Other writers may free pages as fast as this removes them.
    for _ in range(0, query("PRAGMA freelist_count", scalar=True), PAGES_PER_VACUUM):
        query(f"PRAGMA incremental_vacuum({PAGES_PER_VACUUM})")
        yield


def _swap(query: Query, table: str, copy: str) -> None:
    _drop_triggers(query, copy)
    triggers = _take_triggers(query, table)
    # A log's positions must go on growing.
    query("DELETE FROM sqlite_sequence WHERE name = ?", (copy,))
    query("UPDATE sqlite_sequence SET name = ? WHERE name = ?", (copy, table))
    discard(query, table)
    query(";".join([f"ALTER TABLE {copy} RENAME TO {table}", *triggers]))


def _names(family: int) -> Iterator[tuple[Kind, str, str, str]]:
    """Each kind of table, with its usual name, its name while staged and that of its undo table."""
    for name, kind in KINDS.items():
        yield kind, f"family_{family}_{name}", f"family_{live(family)}_{name}", f"family_{family}_undo_{name}"


def _exists(query: Query, name: str) -> bool:
    return bool(query("SELECT 1 FROM sqlite_schema WHERE name = ? LIMIT 1", (name,)))


def _chunk_end(query: Query, kind: Kind, table: str, start: object = None) -> object:
    """The last of the first few keys from `start`, or `None` if there are none."""
    keys = f"SELECT {kind.key} FROM {table} WHERE {kind.key} >= ? ORDER BY 1 LIMIT {kind.chunk_rows}"
    return query(f"SELECT max({kind.key}) FROM ({keys})", (start or kind.lowest,), scalar=True)


def _remove_chunk(query: Query, kind: Kind, table: str) -> bool:
    if (last := _chunk_end(query, kind, table)) is not None:
        query(f"DELETE FROM {table} WHERE {kind.key} <= ?", (last,))
    return last is not None


def _triggers_sql(target: str, table: str, **actions: str) -> str:
    return ";".join(
        f"CREATE TRIGGER {target}_{event} AFTER {event} ON {table} BEGIN {action}; END"
        for event, action in actions.items()
    )


def _drop_triggers(query: Query, target: str) -> None:
    """Drop those that write to `target`."""
    query(";".join(f"DROP TRIGGER IF EXISTS {target}_{event}" for event in ("insert", "update", "delete")))


def _take_triggers(query: Query, table: str) -> list[str]:
    """Drop the triggers on a table, and return their SQL."""
    found = query("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?", (table,))
    for name, _sql in found:
        query(f"DROP TRIGGER {name}")
    return [sql for _name, sql in found]
