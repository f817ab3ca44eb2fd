"""Keeps each work's latest figures, and writes them into docs/performance.md."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.environments import SCRATCH
from benchmarks.harness import Work, works_of
from benchmarks.results import Figure, Result, duration, ratio

DOCS = Path(__file__).resolve().parents[1] / "docs"
KEPT = SCRATCH / "results"
HEADER = "| Work | Colonnade | Peak MB | Best peer | Faster by | Floor | Time ÷ floor | Target | Met |"
MISSES = "| Work | The target allows | Colonnade | Floor | Steps, each timed alone | Their sum |"


def keep(area: str, result: Result) -> None:
    KEPT.mkdir(exist_ok=True)
    (KEPT / f"{area}.{result.work.name}.json").write_text(json.dumps(list(map(asdict, result.figures))))


def kept(area: str, work: Work) -> Result:
    path = KEPT / f"{area}.{work.name}.json"
    if not path.exists():
        raise SystemExit(f"{area} {work.name} has not been run with all its sides, so nothing is written")
    return Result(work, [Figure(**figure) for figure in json.loads(path.read_text())])


def publish(areas: dict[str, str]) -> None:
    results = {area: [kept(area, work) for work in works_of(area)] for area in areas}
    lines = [HEADER, "|---|--:|--:|---|--:|---|--:|---|---|"]
    for area, title in areas.items():
        lines += [f"| **{title}** |" + " |" * 8, *map(row, results[area])]
    everything = [result for each in results.values() for result in each]
    verdicts = [result.met for result in everything if result.met is not None]
    table = "\n".join([f"{sum(verdicts)} of {len(verdicts)} targets are met.\n", *lines])
    replace_section("figures", table)
    missed = [miss(result) for result in everything if result.met is False]
    replace_section("misses", "\n".join([MISSES, "|---|--:|--:|--:|---|--:|", *missed]))
    (DOCS / "images" / "speed.svg").write_text(chart(everything))


def replace_section(name: str, text: str) -> None:
    page = DOCS / "performance.md"
    between_marks = rf"(?s)(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)"
    page.write_text(re.sub(between_marks, lambda _: f"\n{text}\n\n", page.read_text()))


def row(result: Result) -> str:
    ours, peer, floor = (result.best(role) for role in ("ours", "peer", "floor"))
    cells = [
        result.work.title,
        duration(ours.seconds),
        ours.mb and f"{ours.mb:,.0f}",
        peer and f"{peer.name}: {duration(peer.seconds)}",
        peer and ratio(result.times_peer),
        floor and f"{floor.name}: {duration(floor.seconds)}",
        floor and ratio(result.times_floor),
        target(result.work),
        {True: "yes", False: "**no**", None: ""}[result.met],
    ]
    return table_row(cells)


def miss(result: Result) -> str:
    steps, floor = [each for each in result.figures if each.role == "step"], result.best("floor")
    cells = [
        result.work.title,
        duration(result.allowed_s),
        duration(result.best("ours").seconds),
        floor and duration(floor.seconds),
        "; ".join(f"{step.name}: {duration(step.seconds)}" for step in steps),
        steps and duration(sum(step.seconds for step in steps)),
    ]
    return table_row(cells)


def table_row(cells: list[str | None]) -> str:
    return "| " + " | ".join(cell or "" for cell in cells) + " |"


def target(work: Work) -> str:
    bounds = [
        work.times_peer and f"≥ {work.times_peer:g}× peer",
        work.within_floor and f"≤ {work.within_floor:g}× floor",
        work.under_mb and f"≤ {work.under_mb:,g} MB",
    ]
    return (" or " if work.either else ", ").join(filter(None, bounds))
