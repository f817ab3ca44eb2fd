"""Syncs a table again and again, each time in a new process that an alarm ends somewhere in the sync."""

import json
import os
import signal
import sys
import time
from importlib import import_module
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import colonnade as cn
from tests.sources.declared import payments_from


def die_in_a_sync(table, location, random):
    """With no handler, the kernel ends a process on SIGALRM as it does on SIGKILL: with no clean-up."""
    # The same sync, on copies of the store, loads the libraries and then shows how long it takes.
    for _ in range(2):
        with TemporaryDirectory() as folder:
            with cn.FeatureStore(location) as store:
                store.backup(Path(folder, "copy.db"))
            with cn.FeatureStore(Path(folder, "copy.db")) as copy:
                started_s = time.perf_counter()
                copy.sync(table, rejects=folder)
                span_s = time.perf_counter() - started_s
    with cn.FeatureStore(location) as store:
        signal.setitimer(signal.ITIMER_REAL, span_s * random.uniform(0.001, 1))
        store.sync(table, rejects=Path(location).with_name("rejects"))
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    kind, first, options, location = json.loads(sys.argv[1])
    table = payments_from(getattr(cn, kind)(first, **options))
    # Loading a library starts none of the threads that a fork would lose.
    for name in ("colonnade.features.sync", "colonnade.sources.databases", "pyarrow"):
        import_module(name)
    for seed in sys.stdin:
        if not (child := os.fork()):
            die_in_a_sync(table, location, Random(seed))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
