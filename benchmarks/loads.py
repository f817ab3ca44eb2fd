"""Snapshots, reloads and erasing many keys, each beside the plain write that it should cost little more than.

`python -m benchmarks.loads [KEYS]` loads sixty daily snapshots in which 1% of the keys change, and prints how
history grows.
"""

import shutil
import statistics
import sys
import tempfile
import time
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import Measured, Timed, Work, peak_mb, scaled
from benchmarks.tables import FEATURES, START, day_of_rows, opened, users

DAYS = 60
PUT_EVERY_S = 0.02


def profiles():
    from pydantic import create_model

    import colonnade as cn

    return cn.Table(
        "profiles", create_model("Profile", __base__=cn.Contract, user=int, **FEATURES), key="user"
    )


def snapshots(keys):
    """Each day's whole table, in which a new 1% of the keys have other values."""
    import polars as pl

    frame = day_of_rows(0, keys).drop("seen_at")
    for day in count(1):
        yield frame
        changed = day_of_rows(day, keys // 100).drop("seen_at")
        changed = changed.with_columns(frame["user"].sample(changed.height, seed=day))
        frame = pl.concat([frame.join(changed, on="user", how="anti"), changed])


snapshot = Work("snapshot", "Load a snapshot of 1M keys, 1% changed", within_floor=1)
reload = Work("reload", "Ingest 1M rows that are stored already", within_floor=1)
erase = Work("erase-many", "Erase 100 keys of 2M rows", within_floor=2)
beside = Work("put-beside-ingest", "The slowest put beside another table's 2M-row ingest", within_floor=0.03)
WORKS = [snapshot, reload, erase, beside]


@snapshot.ours
def _(data, scratch):
    table, days, today = profiles(), snapshots(scaled(1_000_000)), []
    with opened(scratch / "store.db") as store:
        store.ingest(table, next(days), snapshot=True)
        yield Timed(
            lambda: store.ingest(table, today.pop(), snapshot=True),
            answer=lambda report: report.rows,
            before=lambda: today.append(next(days)),
        )


@reload.ours
def _(data, scratch):
    table, rows = users(), day_of_rows(0, scaled(1_000_000))
    with opened(scratch / "store.db") as store:
        store.ingest(table, rows)
        yield Timed(lambda: store.ingest(table, rows), answer=lambda report: report.unchanged)


@snapshot.floor("a first ingest")
@reload.floor("a first ingest")
def _(data, scratch):
    table, rows, numbers = users(), day_of_rows(0, scaled(1_000_000)), count()

    def ingest():
        with opened(scratch / f"{next(numbers)}.db") as store:
            return store.ingest(table, rows)

    yield Timed(ingest, answer=lambda report: report.written)


def two_million_rows(data):
    with opened(data / "store.db") as store:
        store.ingest(users(), day_of_rows(0, scaled(2_000_000)))


def erasing(keys):
    def side(data, scratch):
        table, firsts, total = users(), count(), scaled(2_000_000)
        with opened(shutil.copy(data / "store.db", scratch)) as store:
            yield Timed(
                lambda: store.erase_many(table, range(next(firsts), total, total // keys)),
                answer=lambda erased: erased.changes == keys,
            )

    return side


erase.data = two_million_rows
erase.ours(erasing(100))
erase.floor("one key")(erasing(1))


def keep_putting(path, has_begun, stop, slowest_s):
    table, record = profiles(), day_of_rows(0, 1).drop("seen_at").row(0, named=True)
    with opened(path) as store:
        for user in count():
            started = time.perf_counter()
            store.put(table, record | {"user": user})
            if has_begun.is_set():
                slowest_s.value = max(slowest_s.value, time.perf_counter() - started)
            has_begun.set()
            if stop.wait(PUT_EVERY_S):
                return


def ingest_beside_puts(scratch):
    """The ingest's time, that of another process's slowest put meanwhile, and the rows written."""
    spawn, rows, path = get_context("spawn"), day_of_rows(0, scaled(2_000_000)), scratch / "store.db"
    has_begun, stop, slowest_s = spawn.Event(), spawn.Event(), spawn.Value("d")
    with opened(path) as store:
        store.create()
        (putter := spawn.Process(target=keep_putting, args=(path, has_begun, stop, slowest_s))).start()
        try:
            has_begun.wait(60)
            started = time.perf_counter()
            written = store.ingest(users(), rows).written
            ingest_s = time.perf_counter() - started
        finally:
            stop.set()
            putter.join()
    assert putter.exitcode == 0
    return ingest_s, slowest_s.value, written


@beside.ours
def _(data, scratch):
    _ingest_s, slowest_s, written = ingest_beside_puts(scratch)
    yield Measured(slowest_s, written)


@beside.floor("the ingest")
def _(data, scratch):
    ingest_s, _slowest_s, written = ingest_beside_puts(scratch)
    yield Measured(ingest_s, written)


def grow(keys):
    from colonnade.testing import FakeClock

    table, clock, infos, times_s = profiles(), FakeClock(START), [], []
    with tempfile.TemporaryDirectory() as folder, opened(Path(folder, "store.db"), clock) as store:
        for frame, _day in zip(snapshots(keys), range(DAYS), strict=False):
            started = time.perf_counter()
            store.ingest(table, frame, snapshot=True)
            times_s.append(time.perf_counter() - started)
            infos += store.tables()
            clock.advance(days=1)
    for unit in ("changes", "history_bytes"):
        first, last = getattr(infos[0], unit), getattr(infos[-1], unit)
        print(f"{unit}: {first:,} to {last:,}, or {(last / first - 1) / (DAYS - 1):.2%} a day")
    print(
        f"first {times_s[0]:.2f} s, median {statistics.median(times_s):.2f} s, last {times_s[-1]:.2f} s; "
        f"peak memory {peak_mb():,.0f} MB"
    )


if __name__ == "__main__":
    grow(int(sys.argv[1]) if sys.argv[1:] else 100_000)
