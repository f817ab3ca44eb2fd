"""Print a table for each shape that is named, or for all. Each runs in a process of its own. Linux only."""

import os
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.environments import CACHED_BYTECODE, SCRATCH
from benchmarks.harness import peak_mb
from benchmarks.sweep.doors import Job
from benchmarks.sweep.shapes import SHAPES, Shape
from benchmarks.sweep.streams import STREAMS, Stream, StreamJob

ALL = SHAPES | STREAMS
WARM_UP_ROWS = 300


class Cost(NamedTuple):
    """`mb` is how far a call raised this process's memory."""

    wall_ms: float
    cpu_ms: float
    mb: float


def cpu_s() -> float:
    return time.process_time() + sum(getrusage(RUSAGE_CHILDREN)[:2])


def timed(shape: Shape | Stream, scale: int) -> dict[str, Cost]:
    costs = {}
    with TemporaryDirectory(dir=SCRATCH) as folder, chdir(folder):
        job = (Job if isinstance(shape, Shape) else StreamJob)(shape, scale)
        for door, call in job.doors():
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
            before_mb, before_s, started = peak_mb(), cpu_s(), time.perf_counter()
            call()
            taken_s = time.perf_counter() - started
            costs[door] = Cost(1000 * taken_s, 1000 * (cpu_s() - before_s), peak_mb() - before_mb)
        job.store.close()
    return costs


def run(name: str) -> None:
    os.environ |= CACHED_BYTECODE
    SCRATCH.mkdir(exist_ok=True)
    shape = ALL[name]
    timed(replace(shape, rows=WARM_UP_ROWS), 1)  # Pays for the imports.
    small, large = timed(shape, 1), timed(shape, 10)
    title = f"{name}: {shape.rows:,} rows, and ten times that"
    print(f"\n{title:60}{'ms':>16}{'CPU ms':>16}{'MB':>16}{'CPU growth':>12}")
    for door in small:
        pairs = zip(small[door], large[door], strict=True)
        cells = "".join(f"{shown(first):>8}{shown(second):>8}" for first, second in pairs)
        print(f"  {door:58}{cells}{large[door].cpu_ms / small[door].cpu_ms:11.1f}x")


def shown(value: float) -> str:
    return f"{value:.1f}" if 0.05 <= value < 9.95 else f"{max(value, 0):,.0f}"


if __name__ == "__main__":
    names = sys.argv[1:] or list(ALL)
    if unknown := set(names) - ALL.keys():
        sys.exit(f"no shape is named {min(unknown)!r}; choose from {', '.join(map(repr, ALL))}")
    if len(names) == 1:
        run(names[0])
    else:
        for name in names:
            subprocess.run([sys.executable, "-m", "benchmarks.sweep", name], check=True)
