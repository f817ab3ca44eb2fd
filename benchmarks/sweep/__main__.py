"""Run the sweep, each shape in a process of its own. With no shape named, write its tables into the docs."""

import json
import os
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.environments import CACHED_BYTECODE, SCRATCH
from benchmarks.harness import peak_mb
from benchmarks.publish import replace_section
from benchmarks.sweep.shapes import SHAPES, Shape

KEPT = SCRATCH / "sweep"


def timed(shape: Shape, scale: int, *, commands: bool) -> dict[str, tuple[float, float | None]]:
    """Each door's milliseconds, and how far it raised the process's memory, in MB."""
    from benchmarks.sweep.doors import Job

    figures = {}
    with TemporaryDirectory(dir=SCRATCH) as folder, chdir(folder):
        job = Job(shape, scale)
        for door, call in chain(job.doors(), job.commands() if commands else ()):
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
            before_mb, started = peak_mb(), time.perf_counter()
            call()
            taken_ms = 1000 * (time.perf_counter() - started)
            figures[door] = taken_ms, None if door.startswith("`colonnade") else peak_mb() - before_mb
        job.store.close()
    return figures


def run(name: str) -> None:
    os.environ |= CACHED_BYTECODE
    commands = name == "plain"
    timed(replace(SHAPES[name], rows=300), 1, commands=commands)  # Pays for the imports.
    small, large = (timed(SHAPES[name], scale, commands=commands) for scale in (1, 10))
    KEPT.mkdir(exist_ok=True)
    (KEPT / f"{name}.json").write_text(json.dumps({door: (small[door], large[door]) for door in small}))


def table(measure: int) -> str:
    figures = {name: json.loads((KEPT / f"{name}.json").read_text()) for name in SHAPES}
    lines = [
        ["", *(f"{name}, {shape.rows:,} rows" for name, shape in SHAPES.items())],
        ["---", *["--:"] * len(SHAPES)],
    ]
    for door, (small, _large) in figures["plain"].items():
        if small[measure] is not None:
            pairs = (each.get(door, ()) for each in figures.values())
            lines.append([door, *(" / ".join(shown(scale[measure]) for scale in pair) for pair in pairs)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def shown(value: float) -> str:
    return f"{value:.1f}" if 0.05 <= value < 9.95 else f"{max(value, 0):,.0f}"


if __name__ == "__main__":
    match sys.argv[1:]:
        case [name] if name in SHAPES:
            run(name)
        case [] | ["--write"] as arguments:
            for name in [] if arguments else SHAPES:
                subprocess.run([sys.executable, "-m", "benchmarks.sweep", name], check=True)
            replace_section("sweep times", table(0))
            replace_section("sweep memory", table(1))
        case _:
            sys.exit(f"give no argument, --write, or one of: {', '.join(SHAPES)}")
