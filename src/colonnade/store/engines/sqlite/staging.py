"""Changing a family's tables over many commits, while readers see one state.

A family is *staged* by renaming each of its tables, and putting a view in its place. The writer changes the
table itself, and triggers keep each old row in an undo table, through which the view shows the table as it
was. One commit takes the views away. Until then, undoing the work changes nothing that a reader sees.

Each generator here yields wherever it may be committed and other writers let in.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import apsw
import msgspec

from colonnade.store.engines.sqlite.tables import KINDS, STAGED_SQL, Family, Kind, Query, range_sql

PAGES_PER_VACUUM = 64


def live(family: Family) -> str:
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
        keep = f"INSERT INTO {undo} VALUES (1, old.{', old.'.join(kind.columns)}) ON CONFLICT DO NOTHING"
        mark = f"INSERT INTO {undo} (existed, {key}) VALUES (0, new.{key}) ON CONFLICT DO NOTHING"
        query(f"""{kind.create_sql(undo, first="existed INTEGER,")};
            CREATE TRIGGER {undo}_insert AFTER INSERT ON {table} BEGIN {mark}; END;
            CREATE TRIGGER {undo}_update AFTER UPDATE ON {table} BEGIN {keep}; END;
            CREATE TRIGGER {undo}_delete AFTER DELETE ON {table} BEGIN {keep}; END;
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


def page_edge(
    connection: apsw.Connection, family: Family, start: str, stop: str | None, reverse: bool, rows: int
) -> str | None:
    """If the family is staged, a key at which to cut a scan's next page.

    The view merges two tables, and for each page would search one of them to its end for a row that it shows.
    """
    if not connection.table_exists("main", undo := f"family_{family}_undo_rows"):
        return None
    bounds, edges = (start,) if stop is None else (start, stop), []
    # The work may have just been committed.
    with suppress(apsw.SQLError):
        for table in (undo, f"family_{live(family)}_rows"):
            sql = f"{range_sql('key', table, stop, reverse)} LIMIT 1 OFFSET {rows}"
            edges += [key for (key,) in connection.execute(sql, bounds)]
    return (max if reverse else min)(edges, default=None)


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


def shrinking(query: Query) -> Iterator[None]:
    """Move pages from the end of the file into its free ones, and cut it short."""
    # Other writers may free pages as fast as this removes them.
    for _ in range(0, query("PRAGMA freelist_count", scalar=True), PAGES_PER_VACUUM):
        query(f"PRAGMA incremental_vacuum({PAGES_PER_VACUUM})")
        yield


def _names(family: int) -> Iterator[tuple[Kind, str, str, str]]:
    """Each kind of table, with its usual name, its name while staged and that of its undo table."""
    for name, kind in KINDS.items():
        yield kind, f"family_{family}_{name}", f"family_{live(family)}_{name}", f"family_{family}_undo_{name}"


def _exists(query: Query, name: str) -> bool:
    return bool(query("SELECT 1 FROM sqlite_schema WHERE name = ? LIMIT 1", (name,)))


def _chunk_end(query: Query, kind: Kind, table: str) -> object:
    """The last of the first few keys, or `None` if there are none."""
    keys = f"SELECT {kind.key} FROM {table} ORDER BY 1 LIMIT {kind.chunk_rows}"
    return query(f"SELECT max({kind.key}) FROM ({keys})", scalar=True)


def _remove_chunk(query: Query, kind: Kind, table: str) -> bool:
    if (last := _chunk_end(query, kind, table)) is not None:
        query(f"DELETE FROM {table} WHERE {kind.key} <= ?", (last,))
    return last is not None


def _drop_triggers(query: Query, undo: str) -> None:
    query(";".join(f"DROP TRIGGER IF EXISTS {undo}_{event}" for event in ("insert", "update", "delete")))
