"""Big work on a file holds up only its own table, and is whole or absent at each of its steps."""

import subprocess
import sys
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from itertools import count, groupby

import pytest

from colonnade import Contract, FeatureStore, Table
from colonnade.errors import PersistenceError
from colonnade.features import SnapshotError
from colonnade.features.serving_log import Exchange, ExchangeBatch
from tests.disks import no_room
from tests.promise.workers import batch_of, entries, redeclared, shelves, stocks
from tests.store.steps import (
    STUCK_S,
    as_a_kill_leaves_it,
    between_steps,
    leftovers,
    needs_steps,
    take_tiny_steps,
)

pytestmark = needs_steps

STOCK = {"id": 1, "event": datetime.fromisoformat("2020-01-01T00:00Z")}


class Tag(Contract):
    id: int
    tag: str


tags = Table("tags", Tag, key="id")
kept = Table("entries", entries.contract, key="id", event_time="event", retention=timedelta(days=1))


def refused_snapshot(store):
    with pytest.raises(SnapshotError):
        store.ingest(tags, [{"id": key, "tag": "new"} for key in range(100)], snapshot=True)


def tagged(store):
    store.ingest(tags, [{"id": key, "tag": "old"} for key in range(300)])


def loaded(store):
    store.ingest(entries, batch_of(0))
    store.ingest(entries, batch_of(1))


def aggregated(store):
    loaded(store)
    store.apply(shelves)
    for key in range(40):
        read = Exchange(store.clock(), "read", "entries", {"entries": [str(key)]}, [], b"{}", b"{}", {})
        store.served.append(ExchangeBatch([read]), max_bytes=2**20)


#: Each has what the store holds before, and the work.
WORKS = {
    "first ingest": (FeatureStore.create, lambda store: store.ingest(entries, batch_of(0))),
    "ingest": (aggregated, lambda store: store.ingest(entries, batch_of(2))),
    "snapshot": (
        tagged,
        lambda store: store.ingest(tags, [{"id": n, "tag": "new"} for n in range(50, 400)], snapshot=True),
    ),
    "refused snapshot": (tagged, refused_snapshot),
    "revert": (aggregated, lambda store: store.revert(entries, 3)),
    "build": (loaded, lambda store: store.get(shelves, 0)),
    "apply": (aggregated, lambda store: store.apply(redeclared("entries", 100_000)[1])),
    "compact": (aggregated, lambda store: store.compact(kept)),
    "erase": (aggregated, lambda store: store.erase_many(entries, range(0, 400, 3))),
    "drop": (aggregated, lambda store: store.drop(entries)),
}


def contents(store):
    """Every row and blob of the store, but for the other table's and the notes of unfinished erases."""
    engine, found = store.engine, {}
    with engine.snapshot():
        for name, family in engine.families().items():
            rows = [row for page in engine.scan(family) for row in page]
            rows = [(key, value) for key, value in rows if "stocks" not in key and "erasing" not in key]
            found[name] = rows, engine.read_blobs(family, [each.position for each in engine.entries(family)])
    del found["table:stocks"]
    return found


@pytest.fixture(params=WORKS)
def work(request, tmp_path, clock, monkeypatch):
    """A store with two tables, and big work to do on one of them."""
    prepare, work = WORKS[request.param]
    with FeatureStore(tmp_path / "store.db", clock=clock) as store:
        store.put(stocks, STOCK | {"stock": 0})
        prepare(store)
        clock.advance(days=2)
        take_tiny_steps(monkeypatch, buffer_bytes=8000)
        yield store, work


def test_another_table_is_written_at_each_step_and_readers_see_all_or_nothing(work, clock):
    store, work = work
    path, stock, seen, were_staged = store.engine.path, count(1), [contents(store)], []

    def write_and_look():
        other.put(stocks, STOCK | {"stock": (number := next(stock))})
        assert store.get(stocks, 1).stock == number
        seen.append(contents(other))
        were_staged.append(bool(leftovers(path)))

    with FeatureStore(path, clock=clock) as other:
        other.put(stocks, STOCK | {"stock": -1})
        other.put(stocks, STOCK | {"stock": -2})
        with between_steps(write_and_look):
            work(store)
    assert sum(were_staged) > 3
    states = [state for state, _ in groupby(seen)]
    assert states == ([seen[0]] if work is refused_snapshot else [seen[0], contents(store)])
    assert leftovers(path) == []
    store.verify()


def test_a_kill_at_any_step_leaves_all_or_nothing_and_the_next_writer_clears_up(work, clock, tmp_path):
    store, work = work
    before, copies = contents(store), []
    with between_steps(
        lambda: copies.append(as_a_kill_leaves_it(store.engine.path, tmp_path / str(len(copies))))
    ):
        work(store)
    after, undone = contents(store), 0
    for copy in copies:
        with FeatureStore(copy, clock=clock) as opened:
            found = contents(opened)
            assert found in (before, after)
            opened.verify()
            undone += found == before and bool(leftovers(copy))
            # It is a writer of both tables, and changes neither.
            with (
                suppress(InterruptedError),
                opened.engine.long_transaction("entries", "tags", shared="table:stocks"),
            ):
                raise InterruptedError
            assert leftovers(copy) == []
            assert contents(opened) == found
    assert undone or "table:entries" not in after


def test_another_process_writes_in_the_middle_of_an_ingest(tmp_path, monkeypatch):
    path, written = tmp_path / "store.db", []
    program = (
        "import sys; from tests.promise.workers import *;"
        "print(FeatureStore(sys.argv[1]).put(stocks, dict(id=1, event=datetime.now(UTC), stock=7)).commit)"
    )

    def put_once():
        if not written and leftovers(path):
            written.append(
                int(subprocess.check_output([sys.executable, "-c", program, path], timeout=STUCK_S))
            )

    take_tiny_steps(monkeypatch)
    with FeatureStore(path) as store:
        store.ingest(entries, batch_of(0))
        with between_steps(put_once):
            assert store.ingest(entries, batch_of(1)).commit == 3
        assert (written, store.get(stocks, 1).stock) == ([2], 7)


def test_an_ingest_that_fills_the_disk_is_undone_by_the_next_write_that_has_room(tmp_path, monkeypatch):
    path, disk = tmp_path / "store.db", ExitStack()
    take_tiny_steps(monkeypatch)
    with FeatureStore(path) as store:
        store.ingest(entries, batch_of(0))
        steps = iter([lambda: None] * 3 + [lambda: disk.enter_context(no_room())])
        with disk, between_steps(lambda: next(steps, bool)()), pytest.raises(PersistenceError, match="disk"):
            store.ingest(entries, batch_of(1))
        assert leftovers(path)
        store.delete(entries, 0)
        assert leftovers(path) == []
        assert [row and row.batch for row in store.get_many(entries, [0, 150, 400])] == [None, 0, None]
        store.verify()


def test_a_compaction_gives_back_the_space_of_what_it_drops(tmp_path, clock):
    path = tmp_path / "store.db"
    notes = Table("notes", Tag, key="id", ttl=timedelta(hours=1), retention=timedelta(days=1))
    with FeatureStore(path, clock=clock) as store:
        store.ingest(notes, [{"id": key, "tag": f"{key}" * 200} for key in range(5000)])
        store.put(stocks, STOCK | {"stock": 1})
        store.compact()
        full_bytes = path.stat().st_size
        clock.advance(days=2)
        store.compact()
        assert path.stat().st_size < full_bytes / 20
        store.verify()
