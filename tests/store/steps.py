"""Stops long work on a file wherever it has let go of the write lock."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from colonnade.store.engines import open_engine
from colonnade.store.engines.sqlite import transactions
from colonnade.store.engines.sqlite.pool import PooledConnection

STUCK_S = 120

needs_steps = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a writer holds the whole file")


def take_tiny_steps(patch, *, buffer_bytes=2000):
    """A few rows are enough to be staged, and each statement of long work is a step."""
    patch.setattr(transactions, "BUFFER_BYTES", buffer_bytes)
    patch.setattr(transactions, "LAST_STEP_BYTES", buffer_bytes // 4)
    patch.setattr(transactions, "STEP_S", 0)


@contextmanager
def between_steps(action):
    """After each of this thread's turns, another thread runs `action` to its end."""
    worker, end_turn = threading.get_ident(), PooledConnection.end_turn

    def end_turn_and_act(link):
        end_turn(link)
        if threading.get_ident() == worker:
            other.submit(action).result(STUCK_S)

    other = ThreadPoolExecutor(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PooledConnection, "end_turn", end_turn_and_act)
        yield
    other.shutdown()


def as_a_kill_leaves_it(path, folder):
    """A copy of an open store's files. Another process makes it, since closing them here would drop locks."""
    folder.mkdir()
    subprocess.run(["cp", path, f"{path}-wal", folder], check=True)
    return folder / Path(path).name


def leftovers(path):
    """Whatever the file has beyond its own four tables and the three of each family."""
    with closing(open_engine(path, create=False)) as engine, engine.snapshot():
        families = engine.families().values()
        wanted = {f"family_{family}_{kind}" for family in families for kind in ("rows", "long", "log")}
        wanted |= {"families", "last_commit", "epoch", "staged"}
        found = engine._query("SELECT name, type FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*'")
        staged = engine._query("SELECT * FROM staged")
    return [name for name, kind in found if name not in wanted or kind != "table"] + staged
