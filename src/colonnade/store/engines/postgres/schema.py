"""The tables of one keyspace, in a PostgreSQL schema of that name, and the statements that use them.

Keys and names are UTF-8 in `bytea`: bytes sort by code point in any locale, and `text` cannot hold a NUL.
"""

from hashlib import blake2b
from zlib import crc32

from colonnade.store.engines.base import CLOCK_ERROR_S

FORMAT = 2
PAGE_BYTES = 4 * 2**20

# The first half of the advisory lock of a whole keyspace; the second is the keyspace's.
_LOCK_CLASS = 0x436F6C6F


class Statements:
    """One keyspace's SQL. Each name is qualified, so no session setting can send a query to another."""

    def __init__(self, keyspace: str) -> None:
        state, families, rows, log = (
            f'"{keyspace}".{table}' for table in ("colonnade_state", "families", "rows", "log")
        )
        self._keyspace = keyspace
        # At READ COMMITTED each statement after a lock sees all that its last holder wrote.
        self.begin_writing = "BEGIN ISOLATION LEVEL READ COMMITTED"
        self.begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        store = f"{_LOCK_CLASS}, {crc32(keyspace.encode()) >> 1}"
        self.lock_store = f"SELECT pg_advisory_xact_lock({store})"
        self.share_store = f"SELECT pg_advisory_xact_lock_shared({store})"
        self.lock = "SELECT pg_advisory_xact_lock($1::bigint)"

        self.schema = "SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = $1"
        self.tables = (
            "SELECT relname::text FROM pg_catalog.pg_class"
            f" WHERE relkind = 'r' AND relnamespace = ({self.schema})"
        )
        self.create_schema = f'CREATE SCHEMA "{keyspace}"'
        # Under a publication, a table with no primary key cannot be updated without this.
        self.identify_state = f"ALTER TABLE {state} REPLICA IDENTITY FULL"
        # With no statistics on them, no sample of a key or value outlives its erasure.
        self.create_tables = f"""
            CREATE TABLE {state} (format int NOT NULL, commit_number bigint NOT NULL, commit_time_s float8);
            {self.identify_state};
            INSERT INTO {state} VALUES ({FORMAT}, 0, NULL);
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
        """.split(";")
        self.format = (
            "SELECT format, relreplident = 'd' AND pg_has_role(relowner, 'USAGE')"
            f" FROM {state}, pg_catalog.pg_class WHERE oid = '{state}'::regclass"
        )
        # Format 1 counts the positions of all logs in one column, and each log carries on from that. Then the
        # column is filled, which needs no owner, so that a writer of format 1 that is still running fails.
        self.upgrade = f"""
            WITH old AS (SELECT position FROM {state} WHERE format = 1 FOR UPDATE),
            marks AS (INSERT INTO {log} SELECT -family, position, '', '' FROM {families}, old)
            UPDATE {state} SET format = {FORMAT}, position = {2**63 - 1} FROM old
        """

        self.families = f"SELECT name, family FROM {families} ORDER BY name"
        is_free = f"WHERE NOT EXISTS (SELECT FROM {families} WHERE name = $1::bytea)"
        self.lock_family = f"SELECT pg_advisory_xact_lock($2::bigint) {is_free}"
        self.create_family = f"INSERT INTO {families} (name) SELECT $1::bytea {is_free} RETURNING family"
        self.rename_family = f"UPDATE {families} SET name = $2 WHERE family = $1::int RETURNING family"
        self.drop_family = (
            f"WITH r AS (DELETE FROM {rows} WHERE family = $1::int),"
            f" l AS (DELETE FROM {log} WHERE family IN ($1, -$1))"
            f" DELETE FROM {families} WHERE family = $1 RETURNING family"
        )
        # A statement that is built on this one gives no row, and does nothing, for a dropped family.
        self.family = f"SELECT family FROM {families} WHERE family = $1::int"

        self.read = (
            f"SELECT (SELECT value FROM {rows} WHERE family = $1::int AND key = $2) FROM ({self.family}) f"
        )
        self.read_many = (
            f"SELECT key, value FROM {rows} WHERE family = $1::int AND key = ANY($2)"
            f" UNION ALL SELECT NULL, NULL FROM ({self.family}) f"
        )
        self.read_across = (
            f"SELECT (SELECT value FROM {rows} r WHERE r.family = p.family AND r.key = p.key)"
            f" FROM unnest($1::int[], $2::bytea[]) WITH ORDINALITY AS p (family, key, n)"
            f" JOIN {families} USING (family) ORDER BY n"
        )
        between = f"{rows} WHERE family = $1::int AND key >= $2 AND key < $3"
        self.scan = _page(between, "ASC")
        self.scan_back = _page(between, "DESC")
        self.any_between = f"SELECT EXISTS (SELECT FROM {between}) FROM ({self.family}) f"

        # COMMIT may follow before anyone sees the answer, so a dropped family has to be an error.
        upsert = "ON CONFLICT (family, key) DO UPDATE SET value = excluded.value"
        self.write = (
            f"WITH f AS ({self.family}), gone AS (DELETE FROM {rows} WHERE family = $1 AND key = ANY($2)),"
            f" put AS (INSERT INTO {rows} SELECT * FROM f, unnest($3::bytea[], $4::bytea[]) {upsert})"
            " SELECT 1 / count(*) FROM f"
        )
        self.copy_rows = f"COPY {rows} FROM STDIN (FORMAT BINARY)"

        self.is_standby = "SELECT pg_is_in_recovery()"
        clock = "extract(epoch FROM clock_timestamp())::float8"
        self.clock = f"SELECT {clock}"
        # The row stays locked until the commit is visible, so commits appear in the order of their numbers.
        self.stamp = (
            f"UPDATE {state} SET commit_number = commit_number + $2::int,"
            f" commit_time_s = greatest(commit_time_s, coalesce($1::float8, {clock}))"
            f" RETURNING commit_number, commit_time_s, {clock} AS clock_s"
        )
        filled = (
            "decode(format(encode(form, 'escape'),"
            " lpad(to_hex(number), 16, '0'), lpad(to_hex(time_us), 16, '0')), 'hex')"
        )
        self.stamp_and_fill = f"""
            WITH stamp AS ({self.stamp}),
            commit AS (
                SELECT commit_number AS number, clock_s, greatest(
                    $3::bigint, trunc(time_s)::bigint * 1000000 + ((time_s - trunc(time_s)) * 1e6)::bigint
                ) AS time_us
                FROM stamp, coalesce($1, clock_s) AS now_s, coalesce(
                    CASE WHEN commit_time_s > now_s + {CLOCK_ERROR_S} THEN now_s END, commit_time_s
                ) AS time_s
            ),
            put AS (
                INSERT INTO {rows} SELECT family, key, {filled}
                FROM commit, unnest($4::int[], $5::bytea[], $6::bytea[]) AS p (family, key, form) {upsert}
            ),
            appended AS (
                INSERT INTO {log} SELECT family, {_next_position(log)}, {filled}, blob
                FROM commit, unnest($7::int[], $8::bytea[], $9::bytea[]) AS f (family, form, blob)
            )
            SELECT number, time_us, clock_s FROM commit
        """
        self.last_commit = f"SELECT commit_number, commit_time_s FROM {state} WHERE commit_number > 0"
        self.restore_commit = f"UPDATE {state} SET commit_number = $1, commit_time_s = $2 RETURNING NULL"

        self.append = (
            f"INSERT INTO {log} SELECT family, coalesce($2::bigint, {_next_position(log)}),"
            f" $3::bytea, $4::bytea FROM ({self.family}) f RETURNING position"
        )
        self.entries = (
            f"SELECT position, label, octet_length(blob) FROM {log}"
            " WHERE family = $1::int AND position > $2::bigint ORDER BY position"
        )
        at_positions = f"{log} WHERE family = $1::int AND position = ANY($2::bigint[])"
        self.read_blobs = f"SELECT position, blob FROM {at_positions}"
        self.remove_blobs = (
            f"WITH gone AS (DELETE FROM {at_positions} RETURNING position),"
            f" mark AS (DELETE FROM {log} WHERE family = -$1 RETURNING position)"
            f" INSERT INTO {log} SELECT -$1, max(position), '', '' FROM (TABLE gone UNION TABLE mark) p"
            " HAVING count(*) > 0 RETURNING NULL"
        )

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

    def lock_id(self, kind: str, name: str) -> int:
        named = repr((self._keyspace, kind, name)).encode()
        return int.from_bytes(blake2b(named, digest_size=8).digest(), signed=True)


def _next_position(log: str) -> str:
    """Of `f.family`. Under the negative of its number, a log has a mark of the highest that it has lost."""
    last = f"(SELECT position FROM {log} l WHERE l.family = {{}}f.family ORDER BY position DESC LIMIT 1)"
    return f"greatest({last.format('')}, {last.format('-')}, 0) + 1"


def _page(between: str, order: str) -> str:
    """Up to a number of rows, cut short past a size. A long value's length is known without reading it."""
    return (
        "SELECT key, value FROM (SELECT key, value, sum(octet_length(value))"
        f" OVER (ORDER BY key {order} ROWS UNBOUNDED PRECEDING) AS so_far"
        f" FROM {between} ORDER BY key {order} LIMIT $4::int) page"
        f" WHERE so_far - octet_length(value) <= {PAGE_BYTES}"
    )
