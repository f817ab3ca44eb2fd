"""Run the benchmarks: each side in a process of its own, one after another."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.environments import CACHED_BYTECODE, NO_TELEMETRY, SCRATCH, python_of
from benchmarks.harness import SCALE_VARIABLE, Work, works_of
from benchmarks.publish import keep, publish
from benchmarks.results import Figure, Result, duration, ratio

AREAS = {
    "contracts": "Contracts",
    "rules": "Rules",
    "files": "Files",
    "store": "The store",
    "tables": "Feature tables",
    "loads": "Snapshots, reloads and erasing",
    "changes": "Changing a table",
    "windows": "Computed features",
    "model": "Models",
    "skew": "Skew",
    "quality": "Quality",
    "serving": "HTTP",
    "sources": "Sources",
    "engines": "PostgreSQL and Valkey",
    "writers": "Writers on PostgreSQL",
}
ROLES = ("ours", "floor", "peer", "step")


def folder_of(work: Work) -> Path:
    name = f"{work.data.__module__}.{work.data.__name__}" if work.data else "none"
    scale = os.environ[SCALE_VARIABLE]
    return SCRATCH / "data" / (name if scale == "1" else f"{name}-{scale}")


def prepared(work: Work) -> Path:
    """The folder of the work's inputs, made once and shared by every work with the same maker."""
    folder = folder_of(work)
    if not (folder / ".complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if work.data:
            work.data(folder)
        (folder / ".complete").touch()
    return folder


def run(area: str, work: Work, roles: list[str]) -> Result:
    out, figures = SCRATCH / f"side-{os.getpid()}.json", []
    print(f"{work.name}: {work.title}")
    for index, side in sorted(enumerate(work.sides), key=lambda pair: ROLES.index(pair[1].role)):
        if side.role in roles:
            arguments = ["-m", "benchmarks.harness", area, work.name, str(index), prepared(work), out]
            subprocess.run(
                [python_of(side.environment), *arguments],
                env=os.environ | NO_TELEMETRY | CACHED_BYTECODE,
                check=True,
            )
            figures.append(figure := Figure(side.role, side.name, **json.loads(out.read_text())))
            out.unlink()
            memory = f"{figure.mb:8,.0f} MB" if figure.mb else ""
            print(f"  {side.role:6}{side.name:40}{duration(figure.seconds):>10}{memory}", flush=True)
    return Result(work, figures)


def conclude(result: Result) -> None:
    if wrong := result.disagreements():
        answers = "; ".join(f"{each.name}: {each.answer}" for each in [result.figures[0], *wrong])
        sys.exit(f"{result.work.name}: the sides gave different answers. {answers}")
    parts = [
        result.times_peer and f"{ratio(result.times_peer)} faster than the best peer",
        result.times_floor and f"{ratio(result.times_floor)} the floor's time",
        {True: "target met", False: "TARGET MISSED", None: None}[result.met],
    ]
    print("  " + ", ".join(filter(None, parts)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of: {', '.join(AREAS)}")
    parser.add_argument("-k", action="append", metavar="GLOB", help="only the works with such a name")
    parser.add_argument("--roles", default=",".join(ROLES), help="only these sides (default: %(default)s)")
    parser.add_argument("--scale", type=float, default=1, help="of the windows' inputs; only 1 is published")
    parser.add_argument("--fresh", action="store_true", help="make the inputs again")
    parser.add_argument("--prepare", action="store_true", help="make the inputs and time nothing")
    parser.add_argument("--write", action="store_true", help="time nothing; rewrite the rows that were run")
    options = parser.parse_args()
    if unknown := set(options.areas) - AREAS.keys():
        parser.error(f"no area {min(unknown)}; choose from {', '.join(AREAS)}")
    os.environ[SCALE_VARIABLE] = f"{options.scale:g}"
    chosen = [
        (area, work)
        for area in ([] if options.write else options.areas or AREAS)
        for work in works_of(area)
        if any(fnmatch(work.name, glob) for glob in options.k or ["*"])
    ]
    if not (chosen or options.write):
        parser.error(f"no work is named {' or '.join(options.k)}")
    for _, work in chosen if options.fresh else []:
        shutil.rmtree(folder_of(work), ignore_errors=True)
    for area, work in chosen:
        if options.prepare:
            prepared(work)
            for side in work.sides:
                python_of(side.environment)
            continue
        result = run(area, work, options.roles.split(","))
        conclude(result)
        if len(result.figures) == len(work.sides) and options.scale == 1:
            keep(area, result)
    if options.write or len(sys.argv) == 1:
        publish(AREAS)


if __name__ == "__main__":
    main()
