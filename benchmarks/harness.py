"""How a piece of work is declared and how one side of it is timed.

Peers import this from their own environments, so it uses the standard library alone.
"""

import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

BUDGET_S = 1.0
MIN_SAMPLES = 5
SLOW_S = 4.0
SAMPLE_S = 0.01
SCALE_VARIABLE = "BENCHMARK_SCALE"


@dataclass(frozen=True)
class Timed:
    """A call for the harness to time. `answer` reduces its result to JSON that every side must agree on."""

    call: Callable[[], Any]
    answer: Callable[[Any], Any] = lambda _: None
    before: Callable[[], Any] | None = None
    in_child: bool = False
    """The call starts a process, so this one's memory says nothing of the work."""
    once: bool = False
    """The call takes seconds, and cannot be made twice."""


@dataclass(frozen=True)
class Measured:
    """A time that a side took by itself, such as a load generator's seconds per request."""

    seconds: float
    answer: Any


Setup = Callable[[Path, Path], Iterator[Timed | Measured]]


@dataclass(frozen=True)
class Side:
    role: str
    name: str
    environment: str | None
    setup: Setup


@dataclass
class Work:
    """One row of the table. A target holds when every stated bound does, or any one if `either`."""

    name: str
    title: str
    data: Callable[[Path], None] | None = None
    times_peer: float | None = None
    within_floor: float | None = None
    under_mb: float | None = None
    either: bool = False
    sides: list[Side] = field(default_factory=list)

    def ours(self, setup: Setup) -> Setup:
        return self._adder("ours", "Colonnade", None)(setup)

    def floor(self, name: str, *, environment: str | None = None) -> Callable[[Setup], Setup]:
        return self._adder("floor", name, environment)

    def peer(self, name: str, *, environment: str | None = None) -> Callable[[Setup], Setup]:
        return self._adder("peer", name, environment)

    def step(self, name: str) -> Callable[[Setup], Setup]:
        """A part of the work, timed alone to show what stops a target. It has no answer to compare."""
        return self._adder("step", name, None)

    def _adder(self, role: str, name: str, environment: str | None) -> Callable[[Setup], Setup]:
        def add(setup: Setup) -> Setup:
            self.sides.append(Side(role, name, environment, setup))
            return setup

        return add


def scaled(size: int) -> int:
    """The size under `--scale`."""
    return round(size * float(os.environ.get(SCALE_VARIABLE, "1")))


def works_of(area: str) -> list[Work]:
    return import_module(f"benchmarks.{area}").WORKS


def sample(timed: Timed, calls: int) -> tuple[float, Any]:
    if timed.before:
        timed.before()
    call = timed.call
    started = time.perf_counter()
    for _ in range(calls):
        result = call()
    return (time.perf_counter() - started) / calls, result


def measure(timed: Timed) -> tuple[Measured, float | None]:
    """The median time after a warm-up, and the peak memory up to the end of the first call."""
    first_s, result = sample(timed, 1)
    memory_mb = None if timed.in_child else peak_mb()
    answer = timed.answer(result)
    del result
    if timed.once or first_s > 3 * SLOW_S:
        return Measured(first_s, answer), memory_mb
    samples = [sample(timed, 1)[0]]
    calls = 1 if timed.before else max(1, int(SAMPLE_S / samples[0]))
    started = time.perf_counter()
    while samples[0] < SLOW_S:
        spent_s = time.perf_counter() - started
        if spent_s > SLOW_S or (spent_s > BUDGET_S and len(samples) >= MIN_SAMPLES):
            break
        samples.append(sample(timed, calls)[0])
    return Measured(statistics.median(samples), answer), memory_mb


def peak_mb() -> float:
    # On Linux, ru_maxrss starts from the parent's peak. VmHWM does not.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run_side(area: str, name: str, index: str, data: str, out: str) -> None:
    side = next(work for work in works_of(area) if work.name == name).sides[int(index)]
    with (
        tempfile.TemporaryDirectory(dir=Path(data).parent) as scratch,
        contextmanager(side.setup)(Path(data), Path(scratch)) as job,
    ):
        measured, memory_mb = measure(job) if isinstance(job, Timed) else (job, None)
    Path(out).write_text(
        json.dumps({"seconds": measured.seconds, "answer": measured.answer, "mb": memory_mb})
    )


if __name__ == "__main__":
    # By its own name, so that `Timed` here is the class that the areas import.
    import_module("benchmarks.harness").run_side(*sys.argv[1:])
