"""A source's position moves with its rows or not at all, even in a process that is killed."""

import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from colonnade import FeatureStore
from colonnade.features import PositionMovedError, SnapshotError
from colonnade.features.storage.positions import Move, position
from colonnade.features.write import changes, ingest, staging
from tests.features.write.test_loads import rows, served, shops

KEYS = range(400)


def sizes_on(day):
    """Each day a tenth of the shops are absent, and a third have grown."""
    return {shop: (day + shop) // 3 for shop in KEYS if (shop + day) % 10}


def load(store, sizes, move):
    options = staging.LoadOptions(snapshot=True)
    with staging.staging(
        shops, rows(sizes), options, ignore_extra=False, rejects=None, clock=store.clock
    ) as staged:
        return ingest.commit(store._connection, shops, staged, move)


def put(store, sizes, move):
    puts = changes.puts(shops, rows(sizes), now_us=int(store.clock() * 1e6))
    return changes.commit(store._connection, shops, puts, move)


@pytest.mark.parametrize("write", [load, put])
def test_of_two_syncs_from_one_position_only_the_first_applies(store, write):
    write(store, {}, Move(None, {"offset": 1}))
    assert store.tables() == []
    write(store, {0: 1}, Move({"offset": 1}, [2]))
    with pytest.raises(PositionMovedError):
        write(store, {0: 2}, Move({"offset": 1}, [3]))
    assert write(store, {0: 1}, Move((2,), 4)).commit is None
    assert (position(store.engine, "shops"), served(store)) == (4, {0: 1})


def test_a_refused_snapshot_leaves_the_position(store):
    load(store, {0: 1}, Move(None, 1))
    with pytest.raises(SnapshotError):
        load(store, {}, Move(1, 2))
    assert position(store.engine, "shops") == 1


def load_until_killed(location, writes):
    """Dies just after so many writes to the engine, of which a snapshot makes about five."""
    store, left = FeatureStore(location), count(int(writes), -1)
    write = store.engine.write

    def write_or_die(*arguments):
        write(*arguments)
        if not next(left):
            signal.raise_signal(signal.SIGKILL)

    store.engine.write = write_or_die
    for day in count(position(store.engine, "shops")):
        load(store, sizes_on(day + 1), Move(day, day + 1))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_kill_leaves_a_snapshot_whole_with_its_position_or_absent(tmp_path, full):
    with FeatureStore(tmp_path / "shops.db") as store:
        load(store, sizes_on(0), Move(None, 0))
    victim = f"import sys, {__name__} as tests; tests.load_until_killed(*sys.argv[1:])"
    for writes in range(20) if full else (2, 8):
        command = [sys.executable, "-c", victim, tmp_path / "shops.db", str(writes)]
        assert subprocess.run(command, cwd=Path(__file__).parents[3]).returncode == -signal.SIGKILL
        with FeatureStore(tmp_path / "shops.db") as store:
            assert served(store, KEYS) == sizes_on(day := position(store.engine, "shops"))
            store.verify()
    assert day > 0
