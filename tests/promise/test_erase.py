"""After `erase`, a key and its values are nowhere: in no file, and in no blob once it is decoded."""

import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock, patch

import msgspec
import polars as pl
import pytest

from colonnade import Aggregate, Contract, Distinct, FeatureStore, Last, Max, Table
from colonnade.errors import PersistenceError
from colonnade.features.serving_log import Exchange, ExchangeBatch
from colonnade.store.engines import open_engine
from colonnade.store.engines.sqlite import file
from tests.store.steps import STUCK_S, as_a_kill_leaves_it, needs_steps, take_tiny_steps

KEY, VALUE, BYSTANDER = "Zq7xMARKEDKEYv9", "Hj3pMARKEDVALUEw5", "Yw4kBYSTANDERj2"


class Person(Contract):
    name: str
    seen: datetime
    note: str


people = Table("people", Person, key="name", event_time="seen")
# Between them, these store the key and the value as a group, as a member and as a summary.
aggregates = [
    Aggregate("by_name", people, by="name", features={"last": Last("note")}),
    Aggregate(
        "by_note",
        people,
        by="note",
        features={
            f"{function.name}_{of}": function(of)
            for function in (Distinct, Max, Last)
            for of in ("name", "note")
        },
    ),
]


def decoded(value):
    """Every byte string in `value`, unpacked again and again as MessagePack, zlib or Parquet."""
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from decoded(part)
    elif isinstance(value, str):
        yield value.encode()
    elif isinstance(value, bytes):
        yield value
        if value.startswith(b"PAR1"):
            yield from decoded(pl.read_parquet(BytesIO(value)).rows())
        for unpack in (zlib.decompress, msgspec.msgpack.decode):
            with suppress(zlib.error, ValueError):
                yield from decoded(unpack(value))


def stored_contents(location):
    contents = {}
    with closing(open_engine(location, create=False)) as engine:
        for name, family in engine.families().items():
            log = engine.entries(family)
            blobs = engine.read_blobs(family, [entry.position for entry in log])
            contents[f"rows of {name}"] = b" ".join(decoded(list(engine.scan(family))))
            contents[f"log of {name}"] = b" ".join(decoded([[entry.label for entry in log], blobs]))
    return contents


def file_contents(location):
    """Read by another process: closing a database file in this one would drop SQLite's locks on it."""
    show = "import sys; [sys.stdout.buffer.write(open(path, 'rb').read()) for path in sys.argv[1:]]"
    paths = Path(location).parent.glob(f"{Path(location).name}*")
    return {"the files": subprocess.check_output([sys.executable, "-S", "-c", show, *paths])}


def online_contents(url, valkey):
    held = []
    for port in valkey.primaries():
        for key in valkey.call(port, "KEYS", f"*{url.rpartition('=')[2]}:*"):
            is_hash = valkey.call(port, "TYPE", key) == b"hash"
            held += [key, valkey.call(port, "HGETALL" if is_hash else "GET", key)]
    return {"the online copy": b" ".join(decoded(held))}


def places(arguments, request):
    """For each word, the places that hold it."""
    location = arguments["location"]
    contents = stored_contents(location) | ({} if "://" in location else file_contents(location))
    if arguments["online"]:
        contents |= online_contents(arguments["online"], request.getfixturevalue("valkey"))
    words = (KEY, VALUE, BYSTANDER)
    return {word: {place for place, held in contents.items() if word.encode() in held} for word in words}


def rows(clock, *, crowd=0, repeats=1):
    others = [{"name": f"A{n}", "seen": clock.now(), "note": "plain"} for n in range(crowd)]
    marked = {"name": KEY, "seen": clock.now(), "note": VALUE * repeats}
    return [*others, {"name": BYSTANDER, "seen": clock.now(), "note": "stays"}, marked]


def log_a_read(store, clock):
    for name, answer in [(KEY, VALUE), (BYSTANDER, "stays")]:
        receipts = store.read(people, [name]).receipts
        texts = {"request": name.encode(), "answer": answer.encode()}
        read = Exchange(clock(), "read", "people", {"people": [name]}, receipts, **texts, aliases={})
        store.served.append(ExchangeBatch([read]), max_bytes=2**20)


# The marked key sorts last, so that it is also a bound of whichever block holds it.
STEPS = {
    "put": lambda store, clock: store.put_many(people, rows(clock)),
    "put a long value": lambda store, clock: store.put_many(people, rows(clock, repeats=2000)),
    "put until it folds": lambda store, clock: [store.put_many(people, rows(clock)) for _ in range(14)],
    "ingest": lambda store, clock: store.ingest(people, rows(clock, crowd=30)),
    "overwrite": lambda store, clock: store.update(people, KEY, {"note": "plain"}),
    "delete": lambda store, clock: store.delete(people, KEY),
    "compact": lambda store, clock: store.compact(),
    "serve": log_a_read,
    "aggregate": lambda store, clock: [store.get(aggregate, "plain") for aggregate in aggregates],
}


@pytest.mark.usefixtures("tiny_storage")
@pytest.mark.parametrize(
    "story",
    [
        "put",
        "put a long value, overwrite",
        "put until it folds, delete",
        "ingest",
        "ingest, put, overwrite, compact",
        "ingest, serve, delete, compact, put until it folds, serve",
        "ingest, aggregate",
        "ingest, aggregate, put a long value, put until it folds, overwrite",
    ],
)
def test_an_erased_key_is_in_no_file_and_no_decoded_blob(story, store_arguments, clock, request):
    with (
        FeatureStore(**store_arguments, clock=clock) as store,
        FeatureStore(**store_arguments, clock=clock) as reader,
    ):
        for step in story.split(", "):
            clock.advance(1)
            STEPS[step](store, clock)
        assert reader.get(people, BYSTANDER)
        before = places(store_arguments, request)
        assert "log of table:people" in before[KEY] & before[VALUE]
        assert ("the online copy" in before[BYSTANDER]) == bool(store_arguments["online"])

        store.erase(people, KEY)
        assert places(store_arguments, request) == {KEY: set(), VALUE: set(), BYSTANDER: before[BYSTANDER]}
        assert reader.get(people, KEY) is None
        store.verify()
    assert places(store_arguments, request)[KEY] == places(store_arguments, request)[VALUE] == set()


@needs_steps
def test_a_staged_erase_leaves_no_byte(tmp_path, clock, monkeypatch, request):
    take_tiny_steps(monkeypatch, buffer_bytes=100)
    with FeatureStore(path := tmp_path / "people.db", clock=clock) as store:
        for step in ("ingest", "aggregate", "serve", "put a long value", "ingest", "compact"):
            clock.advance(1)
            STEPS[step](store, clock)
        store.erase(people, KEY)
        found = places({"location": str(path), "online": None}, request)
    assert found[KEY] == found[VALUE] == set() != found[BYSTANDER]


def test_an_erase_clears_a_file_of_the_last_release_which_zeroed_nothing(tmp_path, clock, monkeypatch):
    path = Path(shutil.copy(Path(__file__).parents[1] / "formats/served-v1.db", tmp_path))
    with monkeypatch.context() as old:
        old.setattr(file, "_SETTINGS", file._SETTINGS.replace("secure_delete = ON", "secure_delete = OFF"))
        with FeatureStore(path, clock=clock) as store:
            for step in ("put a long value", "ingest", "put a long value", "overwrite"):
                clock.advance(1)
                STEPS[step](store, clock)
    with FeatureStore(path, clock=clock) as store, FeatureStore(path, clock=clock) as other:
        assert other.get(people, KEY)
        store.erase(people, KEY)
        assert not is_on_disk(path)
        other.delete(people, BYSTANDER)
        killed = as_a_kill_leaves_it(path, tmp_path / "killed")
    with FeatureStore(killed, clock=clock) as store:
        store.verify()
        assert store.get(people, BYSTANDER) is None
        # It has been made a file that can shrink in place, so this was its last `VACUUM`.
        assert store.engine._query("PRAGMA auto_vacuum") == [(2,)]


def test_an_erase_waits_for_a_long_reader_while_writers_go_on(tmp_path, clock, monkeypatch, caplog):
    path, audit, waits = tmp_path / "people.db", ExitStack(), []

    def while_it_waits(_seconds):
        with FeatureStore(path, clock=clock) as writer:
            waits.append(elsewhere.submit(writer.delete, people, "ada").result(STUCK_S))
        assert is_on_disk(path)
        audit.close()

    with (
        FeatureStore(path, clock=clock) as store,
        FeatureStore(path, clock=clock) as reader,
        ThreadPoolExecutor(1) as elsewhere,
    ):
        STEPS["put a long value"](store, clock)
        audit.enter_context(reader.engine.snapshot())
        monkeypatch.setattr("colonnade.store.engines.sqlite.engine.sleep", while_it_waits)
        store.erase(people, KEY)
        assert not is_on_disk(path)
    assert [written.commit for written in waits] == [3]
    assert not caplog.text


@pytest.fixture
def interrupted(tmp_path, clock):
    """The file of a store whose erase was committed, and then cut short."""
    path = tmp_path / "people.db"
    with FeatureStore(path, clock=clock) as store:
        store.put_many(people, rows(clock, repeats=20_000))
        with (
            patch.object(store.engine, "reclaim", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            store.erase(people, KEY)
        assert store.get(people, KEY) is None
        # The store stays open, since the last to close it would empty its log.
        assert is_on_disk(path)
        yield path


def is_on_disk(path):
    return VALUE.encode() in file_contents(path)["the files"]


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.delete(people, BYSTANDER),
        lambda store: store.delete(Table("others", Person, key="name", event_time="seen"), "ada"),
        FeatureStore.create,
        FeatureStore.verify,
        FeatureStore.compact,
    ],
)
def test_an_interrupted_erase_is_finished_once_by_the_next_writer(interrupted, clock, call):
    with FeatureStore(interrupted, clock=clock) as store:
        call(store)
        assert not is_on_disk(interrupted)
    with FeatureStore(interrupted, clock=clock) as store, patch.object(store.engine, "reclaim") as reclaim:
        store.delete(people, BYSTANDER)
        reclaim.assert_not_called()


def test_a_backup_holds_nothing_of_an_interrupted_erase(interrupted, tmp_path):
    with FeatureStore(interrupted) as store:
        store.backup(tmp_path / "backup.db")
    assert not is_on_disk(tmp_path / "backup.db")


def test_an_erase_that_cannot_be_finished_stops_no_write_and_is_not_forgotten(interrupted, clock, caplog):
    with FeatureStore(interrupted, clock=clock) as store:
        store.engine.reclaim = Mock(side_effect=PersistenceError("the disk is full"))
        assert store.delete(people, BYSTANDER).commit
    assert "an erase was interrupted" in caplog.text
    with FeatureStore(interrupted, clock=clock) as store:
        store.create()
    assert not is_on_disk(interrupted)


def test_an_erase_clears_the_file_even_if_its_online_copy_fails(tmp_path, clock):
    path = tmp_path / "people.db"
    with FeatureStore(path, clock=clock) as store:
        store.put_many(people, rows(clock, repeats=20_000))
    with patch("colonnade.features.online.OnlineCopy") as copy:
        copy().catch_up.side_effect = PersistenceError("Valkey is down")
        with (
            FeatureStore(path, clock=clock, online="valkey://mocked") as store,
            pytest.raises(PersistenceError),
        ):
            store.erase(people, KEY)
    assert not is_on_disk(path)
