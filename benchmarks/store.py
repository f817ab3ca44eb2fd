"""The wide-column store beside diskcache, and beside bare apsw with the same page checksums."""

import random
import shutil
from contextlib import closing
from itertools import count, cycle

from benchmarks.harness import Timed, Work

ROWS = 100_000
NAMES = [f"cell_{number}" for number in range(10)]


def key_of(number):
    return f"user:{number:08}"


def columns(rows):
    """Ten cells a row (six floats, two ints, two texts), in shuffled key order."""
    dice = random.Random(0)
    numbers = dice.sample(range(rows), rows)
    cells = [[dice.random() for _ in numbers] for _ in range(6)]
    cells += [numbers, [number % 100 for number in numbers]]
    cells += [[f"{kind}-{number % 50}" for number in numbers] for kind in ("city", "plan")]
    return list(map(key_of, numbers)), dict(zip(NAMES, cells, strict=True))


def frame(rows):
    import polars as pl

    keys, cells = columns(rows)
    return pl.DataFrame({"key": keys, **cells})


def records():
    keys, cells = columns(ROWS)
    rows = (dict(zip(NAMES, row, strict=True)) for row in zip(*cells.values(), strict=True))
    return list(zip(keys, rows, strict=True))


def bare(path):
    import apsw
    from apsw import sqlite_extra

    sqlite_extra.load(apsw.Connection(":memory:"), "cksumvfs")
    connection = apsw.Connection(str(path), vfs="cksmvfs")
    connection.reserve_bytes("main", 8)
    connection.execute("CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")
    connection.execute(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -32768"
    ).fetchall()
    return connection


def load_bare(connection, data):
    from msgspec.msgpack import encode

    data = data.sort("key")
    values = map(encode, data.drop("key").iter_rows(named=True))
    with connection:
        connection.executemany(
            "INSERT OR REPLACE INTO rows VALUES (?, ?)", zip(data["key"], values, strict=True)
        )


def load_cache(cache, rows):
    """In one transaction, which is diskcache's fastest way."""
    with cache.transact():
        for key, row in rows:
            cache.set(key, row)


def stores(data):
    from colonnade.store import Keyspace

    with Keyspace(data / "ours.db") as keyspace, closing(bare(data / "bare.db")) as connection:
        keyspace.create_column_family("users").put_frame(frame(ROWS), key="key")
        load_bare(connection, frame(ROWS))


def add_read_sides(work, *, ours, floor, peer, answer):
    """Each argument takes an open store and gives the call to time."""

    @work.ours
    def _(data, scratch):
        from colonnade.store import Keyspace

        with Keyspace(data / "ours.db") as keyspace:
            yield Timed(ours(keyspace.get_column_family("users")), answer)

    @work.floor("apsw")
    def _(data, scratch):
        from msgspec.msgpack import Decoder

        with closing(bare(data / "bare.db")) as connection:
            yield Timed(floor(connection.cursor().execute, Decoder().decode), answer)

    @work.peer("diskcache", environment="checks")
    def _(data, scratch):
        from diskcache import Cache

        with Cache(scratch, eviction_policy="none") as cache:
            load_cache(cache, records())
            yield Timed(peer(cache), answer)


def random_keys(*, at_once):
    """The next few of all the keys, shuffled, each time that it is called."""
    keys = [key_of(number) for number in random.Random(1).sample(range(ROWS), ROWS)]
    return cycle(
        keys if at_once == 1 else [keys[at : at + at_once] for at in range(0, ROWS, at_once)]
    ).__next__


def calling(read, next_keys):
    return lambda: read(next_keys())


def total(rows):
    return sum(row["cell_6"] for row in rows)


read_one = Work("read-1", "Store: read a row of 10 cells", data=stores, times_peer=1.5)
add_read_sides(
    read_one,
    ours=lambda users: calling(users.get_row, random_keys(at_once=1)),
    floor=lambda execute, decode: calling(
        lambda key: decode(execute("SELECT value FROM rows WHERE key = ?", (key,)).get),
        random_keys(at_once=1),
    ),
    peer=lambda cache: calling(cache.get, random_keys(at_once=1)),
    answer=dict,
)

SELECT_100 = f"SELECT key, value FROM rows WHERE key IN ({', '.join('?' * 100)})"
read_100 = Work("read-100", "Store: read 100 rows", data=stores, times_peer=2.5)
add_read_sides(
    read_100,
    ours=lambda users: calling(users.get_rows, random_keys(at_once=100)),
    floor=lambda execute, decode: calling(
        lambda keys: {key: decode(value) for key, value in execute(SELECT_100, keys)},
        random_keys(at_once=100),
    ),
    peer=lambda cache: calling(lambda keys: {key: cache.get(key) for key in keys}, random_keys(at_once=100)),
    answer=lambda rows: total(rows.values()),
)

scan = Work("scan", "Store: scan 100,000 rows in key order", data=stores, times_peer=6)
add_read_sides(
    scan,
    ours=lambda users: lambda: total(users.range_query()),
    floor=lambda execute, decode: lambda: total(decode(value) for _, value in execute("SELECT * FROM rows")),
    peer=lambda cache: lambda: total(map(cache.get, cache.iterkeys())),
    answer=int,
)

bulk = Work("load", "Store: bulk load 100,000 rows", times_peer=12)


@bulk.ours
def _(data, scratch):
    from colonnade.store import Keyspace

    rows, paths = frame(ROWS), (scratch / f"{number}.db" for number in count())

    def load():
        with Keyspace(path := next(paths)) as keyspace:
            keyspace.create_column_family("users").put_frame(rows, key="key")
        return path

    yield Timed(load, lambda path: total(Keyspace(path).get_column_family("users").range_query()))


@bulk.floor("apsw")
def _(data, scratch):
    from msgspec.msgpack import decode

    rows, paths = frame(ROWS), (scratch / f"{number}.db" for number in count())

    def load():
        with closing(bare(path := next(paths))) as connection:
            load_bare(connection, rows)
        return path

    yield Timed(
        load, lambda path: total(decode(value) for _, value in bare(path).execute("SELECT * FROM rows"))
    )


@bulk.peer("diskcache", environment="checks")
def _(data, scratch):
    from diskcache import Cache

    rows, paths = records(), (scratch / str(number) for number in count())

    def load():
        with Cache(next(paths), eviction_policy="none") as cache:
            load_cache(cache, rows)
        return cache

    yield Timed(load, lambda cache: total(map(cache.get, cache)))


def upkeep_works(rows, size):
    """Scans, compaction, save and load have no peer. Two sizes show how their time and memory grow."""

    def inputs(data):
        from colonnade.store import Keyspace

        with Keyspace(data / "ours.db", clock=lambda: 0) as keyspace:
            users, everything = keyspace.create_column_family("users"), frame(rows)
            users.put_frame(everything.head(rows // 2), key="key")
            users.put_frame(everything.tail(rows // 2), key="key", ttl=1)
            keyspace.save(data / "saved.json")

    def work(name, action):
        inputs.__name__ = f"half_expired_{size}"
        made = Work(f"{name}-{size}", f"Store: {name}, {rows:,} rows, half of them expired", data=inputs)

        @made.ours
        def _(data, scratch):
            from colonnade.store import Keyspace

            def reset():
                shutil.copy(data / "ours.db", scratch)
                (scratch / "loaded.db").unlink(missing_ok=True)

            def call():
                with Keyspace(scratch / "ours.db") as keyspace:
                    return action(keyspace, data, scratch)

            yield Timed(call, answer=lambda result: result, before=reset)

        return made

    return [
        work("count", lambda keyspace, *_: keyspace.get_column_family("users").row_count()),
        work("compact", lambda keyspace, *_: keyspace.compact(grace=0)),
        work("save", lambda keyspace, _, scratch: keyspace.save(scratch / "saved.json")),
        work(
            "restore",
            lambda keyspace, data, scratch: keyspace.load(data / "saved.json", scratch / "loaded.db").close(),
        ),
    ]


WORKS = [read_one, read_100, scan, bulk, *upkeep_works(100_000, "100k"), *upkeep_works(1_000_000, "1m")]
