"""Plant faults in the public loans and flights, and count how often Colonnade and Evidently find them."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.environments import NO_TELEMETRY, python_of
from tests.skew.public_sources import IDENTIFIERS
from tests.skew.trials import CASES, Case, Trial, ours, trials_of

# The detector was tuned on seeds 1 to 3.
PUBLISHED_SEED = 2027


@contextmanager
def evidently() -> Iterator[Callable[[Trial], list[str]]]:
    command = [python_of("evidently"), "-m", "benchmarks.detector.evidently_side"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, env=os.environ | NO_TELEMETRY, **pipes) as process,
    ):

        def drifted(trial: Trial) -> list[str]:
            # Identifiers always differ, so a user would leave them out, unless the fault is in one.
            unused = [name for name in IDENTIFIERS if name != trial.field]
            for side, frame in (("reference", trial.reference), ("current", trial.current)):
                frame.drop(unused, strict=False).write_parquet(Path(folder, f"{side}.parquet"))
            print(folder, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield drifted


def cells(outcomes: list[tuple[bool | None, bool]]) -> list[str]:
    """How many trials found their fault, and how many reported anything else."""
    if not outcomes:
        return ["", ""]
    columns = zip(*outcomes, strict=True)
    return ["" if None in column else f"{sum(column)} of {len(column)}" for column in columns]


def measure_ours(name: str, options: argparse.Namespace) -> list[str]:
    case, outcomes = CASES[name], []
    for trial in trials_of(name, options.seed, min(case.trials, options.trials)):
        found, others = ours(case, trial)
        outcomes.append((found if trial.field else None, bool(others)))
        if options.misses and (others or (trial.field and not found)):
            print(
                f"{name}: planted {trial.field} {trial.factor}, found {found}, also {others}", file=sys.stderr
            )
    return cells(outcomes)


def measure_peer(name: str, options: argparse.Namespace, drifted: Callable[[Trial], list[str]]) -> list[str]:
    case, outcomes = CASES[name], []
    # It names no cause, so a real shift leaves it nothing to get wrong.
    count = 0 if case.units_only else -(-options.peer_trials * case.trials // Case.trials)
    for trial in trials_of(name, options.seed, count):
        columns = set(drifted(trial))
        outcomes.append(
            (trial.field in columns if trial.field else None, bool(columns - {trial.field, case.unscored}))
        )
    return cells(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detector", description=__doc__)
    parser.add_argument("-k", default="*", metavar="GLOB", help=f"only such cases, of: {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=PUBLISHED_SEED)
    parser.add_argument("--trials", type=int, default=Case.trials, help="at most this many of each case")
    parser.add_argument(
        "--peer-trials", type=int, default=10, help="Evidently's trials in 200; 0 leaves it out"
    )
    parser.add_argument("--misses", action="store_true", help="describe each trial that Colonnade got wrong")
    options = parser.parse_args()
    names = [name for name in CASES if fnmatch(name, options.k)]
    peer = {name: ["", ""] for name in names}
    if options.peer_trials:
        with evidently() as drifted:
            peer = {name: measure_peer(name, options, drifted) for name in names}
    print("| Case | Colonnade: found | Anything else | Evidently: column flagged | Any other column |")
    print("|---|---|---|---|---|")
    for name in names:
        print(f"| {' | '.join([CASES[name].title, *measure_ours(name, options), *peer[name]])} |", flush=True)


if __name__ == "__main__":
    main()
