"""PostgreSQL and a six-node Valkey Cluster on loopback, beside their bare clients and beside Feast.

Each side starts its own servers, all with the same settings: PostgreSQL syncs each commit, and Valkey keeps
no file. `python -m benchmarks.engines` prints the bytes that a row takes in each.
"""

from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from itertools import count

from benchmarks.harness import Timed, Work
from benchmarks.store import NAMES, ROWS, calling, columns, frame, random_keys, total
from tests.servers import HOST, Postgres, Valkey

SEEN_AT = datetime(2024, 1, 1, tzinfo=UTC)
TYPES = [float] * 6 + [int] * 2 + [str] * 2
SERVERS = {"postgres": ("PostgreSQL", partial(Postgres, durable=True)), "valkey": ("Valkey", Valkey)}


def timed(rows):
    import polars as pl

    return rows.with_columns(seen_at=pl.lit(SEEN_AT))


# Each class below is one way to do the same three things. `empty` gives the next load a fresh place.


class Cells:
    """Colonnade's wide-column store."""

    def __init__(self, server, scratch, rows=ROWS):
        from colonnade import Keyspace

        self.keyspace, self.rows = Keyspace(server.url), frame(rows)

    def empty(self):
        for name in self.keyspace.column_family_names():
            self.keyspace.drop_column_family(name)
        self.users = self.keyspace.create_column_family("users")
        self.one = self.users.get_row

    def load(self):
        self.users.put_frame(self.rows, key="key")

    def many(self, keys):
        return self.users.get_rows(keys).values()


class Tables:
    """A Colonnade table, checked and with history: in PostgreSQL, or in a file with a copy in Valkey."""

    def __init__(self, server, scratch, rows=ROWS):
        from pydantic import create_model

        import colonnade as cn

        fields = dict(zip(NAMES, TYPES, strict=True))
        self.contract = create_model("User", __base__=cn.Contract, key=str, seen_at=datetime, **fields)
        on_postgres = isinstance(server, Postgres)
        self.store = cn.FeatureStore(
            server.url if on_postgres else scratch / "record.db", online=None if on_postgres else server.url
        )
        self.rows, self.serial = timed(frame(rows)), count()

    def empty(self):
        from colonnade import Table

        self.users = Table(f"users_{next(self.serial)}", self.contract, key="key", event_time="seen_at")

    def load(self):
        self.store.ingest(self.users, self.rows)

    def one(self, key):
        return vars(self.store.get(self.users, key))

    def many(self, keys):
        return list(map(vars, self.store.get_many(self.users, keys)))


class Bare:
    def __init__(self, server, scratch):
        from msgspec import msgpack

        self.rows, self.encode, self.decode = frame(ROWS), msgpack.encode, msgpack.Decoder().decode
        self.connect(server)

    def packed(self, keys, cells):
        return zip(keys, map(self.encode, cells.iter_rows(named=True)), strict=True)

    def load(self):
        rows = self.rows.sort("key")
        self.copy(rows["key"], rows.drop("key"))


class Psycopg(Bare):
    def connect(self, server):
        import psycopg

        self.cursor = psycopg.connect(server.url, autocommit=True, prepare_threshold=0).cursor(binary=True)

    def empty(self):
        self.cursor.execute("DROP TABLE IF EXISTS rows")
        self.cursor.execute('CREATE TABLE rows (key text COLLATE "C" PRIMARY KEY, value bytea)')

    def copy(self, keys, cells):
        with self.cursor.copy("COPY rows FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "bytea"])
            for row in self.packed(keys, cells):
                copy.write_row(row)

    def one(self, key):
        return self.decode(self.cursor.execute("SELECT value FROM rows WHERE key = %s", [key]).fetchone()[0])

    def many(self, keys):
        found = self.cursor.execute("SELECT key, value FROM rows WHERE key = ANY(%b)", [keys]).fetchall()
        return [self.decode(value) for _, value in found]


class PsycopgTables(Psycopg):
    """A table's work, as in `tables.ByHand`: whole rows, and a Parquet log in the same commit. No checks."""

    def __init__(self, server, scratch):
        super().__init__(server, scratch)
        self.rows = timed(self.rows)

    def empty(self):
        super().empty()
        self.cursor.execute("DROP TABLE IF EXISTS log")
        self.cursor.execute("CREATE TABLE log (blob bytea STORAGE EXTERNAL)")

    def load(self):
        rows, blob = self.rows.sort("key"), BytesIO()
        rows.write_parquet(blob, compression="lz4")
        with self.cursor.connection.transaction():
            # Python's datetimes are slow to make, and an int holds the same instant.
            self.copy(rows["key"], rows.with_columns(rows["seen_at"].to_physical()))
            self.cursor.execute("INSERT INTO log VALUES (%b)", [blob.getvalue()])


class ValkeyPy(Bare):
    def connect(self, server):
        from valkey.cluster import ValkeyCluster

        self.client = ValkeyCluster(HOST, server.ports[0], password=server.password)

    def empty(self):
        self.client.flushall()

    def copy(self, keys, cells):
        pipeline = self.client.pipeline()
        for key, value in self.packed(keys, cells):
            pipeline.set(key, value)
        pipeline.execute()

    def one(self, key):
        return self.decode(self.client.get(key))

    def many(self, keys):
        return list(map(self.decode, self.client.mget_nonatomic(keys)))


class Feast:
    """Its online store alone: no checks, and no history."""

    def __init__(self, server, scratch):
        import feast
        import pandas as pd

        keys, cells = columns(ROWS)
        self.rows, self.serial = pd.DataFrame({"key": keys, "seen_at": SEEN_AT, **cells}), count()
        self.rows.head().to_parquet(scratch / "users.parquet")
        self.source = feast.FileSource(path=str(scratch / "users.parquet"), timestamp_field="seen_at")
        config = feast.RepoConfig(
            project="bench",
            provider="local",
            registry={"path": str(scratch / "registry.db"), "cache_ttl_seconds": 0},
            online_store=self.online_store(server),
            entity_key_serialization_version=3,
        )
        self.store = feast.FeatureStore(config=config)

    @staticmethod
    def online_store(server):
        if isinstance(server, Valkey):
            address = f'{HOST}:{server.ports[0]},password="{server.password}"'
            return {"type": "redis", "redis_type": "redis_cluster", "connection_string": address}
        login = {"user": "colonnade", "password": server.password, "database": "postgres"}
        return {"type": "postgres", "host": HOST, "port": server.port, "sslmode": "disable", **login}

    def empty(self):
        import feast
        from feast.types import Float64, Int64, String

        dtypes = map({float: Float64, int: Int64, str: String}.get, TYPES)
        self.view = f"users_{next(self.serial)}"
        user = feast.Entity(name="user", join_keys=["key"], value_type=feast.ValueType.STRING)
        schema = [feast.Field(name=name, dtype=dtype) for name, dtype in zip(NAMES, dtypes, strict=True)]
        self.store.apply(
            [user, feast.FeatureView(name=self.view, entities=[user], schema=schema, source=self.source)]
        )
        self.features = [f"{self.view}:{name}" for name in NAMES]

    def load(self):
        self.store.write_to_online_store(self.view, self.rows)

    def one(self, key):
        return self.many([key])[0]

    def many(self, keys):
        found = self.store.get_online_features(self.features, {"key": keys}).to_dict()
        return [{"cell_6": value} for value in found["cell_6"]]


def read_one(way):
    way.load()
    return Timed(calling(way.one, random_keys(at_once=1)), lambda row: row["cell_6"])


def read_100(way):
    way.load()
    return Timed(calling(way.many, random_keys(at_once=100)), total)


def load(way):
    return Timed(way.load, lambda _: total(way.many(random_keys(at_once=100)())), before=way.empty)


@contextmanager
def running(engine, kind, scratch, **options):
    with SERVERS[engine][1]() as server:
        way = kind(server, scratch, **options)
        way.empty()
        yield server, way


def side(engine, kind, job):
    def setup(data, scratch):
        with running(engine, kind, scratch) as (_, way):
            yield job(way)

    return setup


def works(engine, client_name, client, *, table_by_hand=None):
    name = SERVERS[engine][0]
    for job, label, doing in [
        (read_one, "1", "read a row"),
        (read_100, "100", "read 100 rows"),
        (load, "load", f"load {ROWS:,} rows"),
    ]:
        cells = Work(f"{engine}-cells-{label}", f"Store on {name}: {doing}", within_floor=1.5)
        table = Work(f"{engine}-table-{label}", f"Table on {name}: {doing}", times_peer=3, within_floor=1.5)
        for work, ours in (cells, Cells), (table, Tables):
            work.ours(side(engine, ours, job))
            work.floor(client_name)(side(engine, client, job))
        if table_by_hand:
            table.step("a table's work by hand, with no checks")(side(engine, table_by_hand, job))
        table.peer("Feast", environment="feast")(side(engine, Feast, job))
        yield from (cells, table)


WORKS = [
    *works("postgres", "psycopg", Psycopg, table_by_hand=PsycopgTables),
    *works("valkey", "valkey-py", ValkeyPy),
]


def used_bytes(server):
    if isinstance(server, Valkey):
        infos = [server.call(port, "INFO", "memory").decode() for port in server.primaries()]
        return {"memory": sum(int(info.split("used_memory_dataset:")[1].split()[0]) for info in infos)}
    import psycopg

    with psycopg.connect(server.url) as connection:
        size = "SELECT coalesce(pg_total_relation_size(to_regclass(%s)), 0)"
        return {
            name: connection.execute(size, [f"colonnade.{name}"]).fetchone()[0] for name in ("rows", "log")
        }


def print_sizes(rows=1_000_000):
    from pathlib import Path
    from tempfile import TemporaryDirectory

    for engine in SERVERS:
        for kind in Cells, Tables:
            with (
                TemporaryDirectory() as scratch,
                running(engine, kind, Path(scratch), rows=rows) as (server, way),
            ):
                before = used_bytes(server)
                way.load()
                sizes = {part: size - before[part] for part, size in used_bytes(server).items()}
                if kind is Tables:
                    way.store.close()
                    sizes |= {path.name: path.stat().st_size for path in Path(scratch).glob("*.db")}
                print(
                    engine, kind.__name__, *(f"{part}: {size / rows:.0f} B" for part, size in sizes.items())
                )


if __name__ == "__main__":
    print_sizes()
