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
FASTER_BY, MET = 4, 8

Cells = list[str | None]


def keep(area: str, result: Result) -> None:
    KEPT.mkdir(exist_ok=True)
    (KEPT / f"{area}.{result.work.name}.json").write_text(json.dumps(list(map(asdict, result.figures))))


def kept(area: str, work: Work) -> Result | None:
    path = KEPT / f"{area}.{work.name}.json"
    return Result(work, [Figure(**each) for each in json.loads(path.read_text())]) if path.exists() else None


def publish(areas: dict[str, str]) -> None:
    """Rewrites the row of each work that has been run here. The others keep the row that the page has."""
    rows, misses = published("figures"), published("misses")
    lines, shown = [HEADER, "|---|--:|--:|---|--:|---|--:|---|---|"], []
    for area, heading in areas.items():
        lines.append(f"| **{heading}** |" + " |" * 8)
        for work in works_of(area):
            if result := kept(area, work):
                rows[work.title] = row(result)
                misses[work.title] = miss(result) if result.met is False else None
            if work.title in rows:
                lines.append(table_row(rows[work.title]))
                shown.append(work)
            else:
                print(f"{area} {work.name} has not been run with all its sides, so it has no row")
    verdicts = [verdict for work in shown if (verdict := rows[work.title][MET])]
    replace_section(
        "figures", "\n".join([f"{verdicts.count('yes')} of {len(verdicts)} targets are met.\n", *lines])
    )
    missed = [table_row(cells) for work in shown if (cells := misses.get(work.title))]
    replace_section("misses", "\n".join([MISSES, "|---|--:|--:|--:|---|--:|", *missed]))
    ratios = [(work, text) for work in shown if (text := rows[work.title][FASTER_BY])]
    bars = [(work, float(text.rstrip("×").replace(",", ""))) for work, text in ratios]
    (DOCS / "images" / "speed.svg").write_text(chart(bars))


def between_marks(name: str) -> str:
    return rf"(?s)(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)"


def published(name: str) -> dict[str, Cells | None]:
    """The rows of one of the page's tables, by the work's title."""
    lines = re.search(between_marks(name), (DOCS / "performance.md").read_text())[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    return {cells[0]: cells for cells in rows}


def replace_section(name: str, text: str) -> None:
    page = DOCS / "performance.md"
    page.write_text(re.sub(between_marks(name), lambda _: f"\n{text}\n\n", page.read_text()))


def row(result: Result) -> Cells:
    ours, peer, floor = (result.best(role) for role in ("ours", "peer", "floor"))
    return [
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


def miss(result: Result) -> Cells:
    steps, floor = [each for each in result.figures if each.role == "step"], result.best("floor")
    return [
        result.work.title,
        duration(result.allowed_s),
        duration(result.best("ours").seconds),
        floor and duration(floor.seconds),
        "; ".join(f"{step.name}: {duration(step.seconds)}" for step in steps),
        steps and duration(sum(step.seconds for step in steps)),
    ]


def table_row(cells: Cells) -> str:
    return "| " + " | ".join(cell or "" for cell in cells) + " |"


def target(work: Work) -> str:
    bounds = [
        work.times_peer and f"≥ {work.times_peer:g}× peer",
        work.within_floor and f"≤ {work.within_floor:g}× floor",
        work.under_mb and f"≤ {work.under_mb:,g} MB",
    ]
    return (" or " if work.either else ", ").join(filter(None, bounds))
