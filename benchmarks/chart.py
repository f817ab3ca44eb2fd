"""The chart of ratios: a bar per work on a logarithmic axis, with a tick at its target."""

import math
from html import escape

from benchmarks.harness import Work
from benchmarks.results import ratio

WIDTH, LABELS, ROW, TOP = 900, 420, 21, 58
STYLE = """text { font: 12.5px system-ui, sans-serif; fill: #1f2933 }
.title { font-size: 15px; font-weight: 600 }
.axis { stroke: #d9dee4 } .target { stroke: #1f2933; stroke-width: 2 }
.met { fill: #3b6fb6 } .missed { fill: #d9822b }"""


def chart(ratios: list[tuple[Work, float]]) -> str:
    least = min(1, *(value for _, value in ratios))
    decades = math.log10(max(max(value, work.times_peer or 1) for work, value in ratios) / least)
    height = TOP + ROW * len(ratios) + 12

    def x(value: float) -> float:
        return round(LABELS + (WIDTH - LABELS - 60) * math.log10(value / least) / decades, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"><style>{STYLE}</style>',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        '<text class="title" x="12" y="22">Times faster than the best peer</text>',
        f'<text x="{WIDTH - 12}" y="22" text-anchor="end">A tick is the target. Orange falls short.</text>',
    ]
    for mark in (1, 3, 10, 30, 100, 300, 1000):
        if x(mark) < WIDTH - 20:
            parts.append(f'<path class="axis" d="M{x(mark)} {TOP - 6}V{height - 8}"/>')
            parts.append(f'<text x="{x(mark)}" y="{TOP - 12}" text-anchor="middle">{mark}×</text>')
    for place, (work, value) in enumerate(ratios):
        y, target = TOP + ROW * place, work.times_peer
        left, right = sorted((x(1), x(value)))
        colour = "missed" if value < (target or 0) else "met"
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(work.title)}</text>',
            f'<rect class="{colour}" x="{left}" y="{y + 1}" width="{right - left:.1f}" height="14"/>',
            f'<path class="target" d="M{x(target)} {y - 1}v18"/>' if target else "",
            f'<text x="{max(right, x(target or 1)) + 6}" y="{y + 12}">{ratio(value)}</text>',
        ]
    return "\n".join([*filter(None, parts), "</svg>\n"])
