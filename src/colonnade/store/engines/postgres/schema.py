"""The tables of one keyspace, in a PostgreSQL schema of that name, and the statements that use them.

Keys and names are UTF-8 in `bytea`: bytes sort by code point in any locale, and `text` cannot hold a NUL.
"""

from zlib import crc32

FORMAT = 1
PAGE_BYTES = 4 * 2**20

# The first half of every advisory lock that Colonnade takes; the second is the keyspace's.
_LOCK_CLASS = 0x436F6C6F


class Statements:
    """One keyspace's SQL. Each name is qualified, so no session setting can send a query to another."""

    def __init__(self, keyspace: str) -> None:
        state, families, rows, log = (
            f'"{keyspace}".{table}' for table in ("colonnade_state", "families", "rows", "log")
        )
        # At READ COMMITTED each statement after the lock sees all that its last holder wrote.
        self.begin_writing = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f" SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {crc32(keyspace.encode()) >> 1})"
        )
        # A snapshot is taken by the first query, not by BEGIN.
        self.begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT"

        self.schema = "SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = $1"
        self.tables = (
            "SELECT relname::text FROM pg_catalog.pg_class"
            f" WHERE relkind = 'r' AND relnamespace = ({self.schema})"
        )
        self.create_schema = f'CREATE SCHEMA "{keyspace}"'
        # With no statistics on them, no sample of a key or value outlives its erasure.
        self.create_tables = f"""
            CREATE TABLE {state} (
                format int NOT NULL, commit_number bigint NOT NULL, commit_time_s float8,
                position bigint NOT NULL
            );
            INSERT INTO {state} VALUES ({FORMAT}, 0, NULL, 0);
            CREATE TABLE {families} (
                family int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name bytea NOT NULL
            );
            CREATE TABLE {rows} (family int, key bytea, value bytea NOT NULL, PRIMARY KEY (family, key));
            CREATE TABLE {log} (
                family int, position bigint, label bytea NOT NULL, blob bytea NOT NULL,
                PRIMARY KEY (family, position)
            );
            ALTER TABLE {rows} ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0;
            ALTER TABLE {log} ALTER label SET STATISTICS 0, ALTER blob SET STATISTICS 0,
                ALTER blob SET STORAGE EXTERNAL
        """
        self.format = f"SELECT format FROM {state}"

        self.families = f"SELECT name, family FROM {families} ORDER BY name"
        self.create_family = (
            f"INSERT INTO {families} (name) SELECT $1::bytea"
            f" WHERE NOT EXISTS (SELECT FROM {families} WHERE name = $1) RETURNING family"
        )
        self.rename_family = f"UPDATE {families} SET name = $2 WHERE family = $1::int RETURNING family"
        self.drop_family = (
            f"WITH r AS (DELETE FROM {rows} WHERE family = $1::int),"
            f" l AS (DELETE FROM {log} WHERE family = $1)"
            f" DELETE FROM {families} WHERE family = $1 RETURNING family"
        )
        # A statement that is built on this one gives no row, and does nothing, for a dropped family.
        self.family = f"SELECT family FROM {families} WHERE family = $1::int"

        self.read = (
            f"SELECT (SELECT value FROM {rows} WHERE family = $1::int AND key = $2) FROM ({self.family}) f"
        )
        self.read_many = f"SELECT key, value FROM {rows} WHERE family = $1::int AND key = ANY($2)"
        self.read_across = (
            f"SELECT (SELECT value FROM {rows} r WHERE r.family = p.family AND r.key = p.key)"
            f" FROM unnest($1::int[], $2) WITH ORDINALITY AS p (family, key, n)"
            f" JOIN {families} USING (family) ORDER BY n"
        )
        between = f"{rows} WHERE family = $1::int AND key >= $2 AND key < $3"
        self.scan = _page(between, "ASC")
        self.scan_back = _page(between, "DESC")
        self.any_between = f"SELECT EXISTS (SELECT FROM {between}) FROM ({self.family}) f"

        self.write = (
            f"WITH f AS ({self.family}), gone AS (DELETE FROM {rows} WHERE family = $1 AND key = ANY($2)),"
            f" put AS (INSERT INTO {rows} SELECT * FROM f, unnest($3, $4)"
            " ON CONFLICT (family, key) DO UPDATE SET value = excluded.value) SELECT family FROM f"
        )
        self.copy_rows = f"COPY {rows} FROM STDIN (FORMAT BINARY)"

        self.is_standby = "SELECT pg_is_in_recovery()"
        self.clock = "SELECT extract(epoch FROM clock_timestamp())::float8"
        self.stamp = (
            f"UPDATE {state} SET commit_number = commit_number + 1,"
            f" commit_time_s = greatest(commit_time_s, coalesce($1::float8, ({self.clock})))"
            f" RETURNING commit_number, commit_time_s, ({self.clock})"
        )
        self.last_commit = f"SELECT commit_number, commit_time_s FROM {state} WHERE commit_number > 0"
        self.restore_commit = f"UPDATE {state} SET commit_number = $1, commit_time_s = $2 RETURNING NULL"

        self.append = (
            f"WITH next AS (UPDATE {state} SET position = greatest(position + 1, $2::bigint)"
            f" RETURNING position) INSERT INTO {log} SELECT family, coalesce($2, position),"
            f" $3::bytea, $4::bytea FROM next, ({self.family}) f RETURNING position"
        )
        self.entries = (
            f"SELECT position, label, octet_length(blob) FROM {log}"
            " WHERE family = $1::int AND position > $2::bigint ORDER BY position"
        )
        at_positions = f"{log} WHERE family = $1::int AND position = ANY($2::bigint[])"
        self.read_blobs = f"SELECT position, blob FROM {at_positions}"
        self.remove_blobs = f"DELETE FROM {at_positions} RETURNING NULL"

        # For any other role, VACUUM only warns. From version 17, MAINTAIN is one more way to be allowed.
        self.may_reclaim = (
            "SELECT bool_and(pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE') OR CASE WHEN"
            " current_setting('server_version_num')::int >= 170000"
            " THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END)"
            " FROM pg_catalog.pg_class c, pg_catalog.pg_database"
            f" WHERE c.oid IN ('{rows}'::regclass, '{log}'::regclass) AND datname = current_database()"
        )
        self.reclaim = f"VACUUM {rows}, {log}"
        self.verify = (
            f"SELECT (SELECT count(sha256(value)) FROM {rows} WHERE family > 0),"
            f" (SELECT count(sha256(blob)) FROM {log} WHERE family > 0)"
        )


def _page(between: str, order: str) -> str:
    """Up to a number of rows, cut short past a size. A long value's length is known without reading it."""
    return (
        "SELECT key, value FROM (SELECT key, value, sum(octet_length(value))"
        f" OVER (ORDER BY key {order} ROWS UNBOUNDED PRECEDING) AS so_far"
        f" FROM {between} ORDER BY key {order} LIMIT $4::int) page"
        f" WHERE so_far - octet_length(value) <= {PAGE_BYTES}"
    )
