"""What one piece of work measured: its ratios, and whether they meet its target."""

import math
from dataclasses import dataclass
from typing import Any

from benchmarks.harness import Work


@dataclass(frozen=True)
class Figure:
    role: str
    name: str
    seconds: float
    mb: float | None
    answer: Any


@dataclass(frozen=True)
class Result:
    work: Work
    figures: list[Figure]

    def best(self, role: str) -> Figure | None:
        return min(
            (each for each in self.figures if each.role == role), key=lambda f: f.seconds, default=None
        )

    @property
    def times_peer(self) -> float | None:
        ours, peer = self.best("ours"), self.best("peer")
        return peer.seconds / ours.seconds if ours and peer else None

    @property
    def times_floor(self) -> float | None:
        ours, floor = self.best("ours"), self.best("floor")
        return ours.seconds / floor.seconds if ours and floor else None

    @property
    def met(self) -> bool | None:
        """`None` where there is no target, or a side that the target needs was not run."""
        work, ours = self.work, self.best("ours")
        bounds = [
            (work.times_peer, self.times_peer, 1),
            (work.within_floor, self.times_floor, -1),
            (work.under_mb, ours and ours.mb, -1),
        ]
        stated = [(bound, value, sign) for bound, value, sign in bounds if bound]
        if not stated or any(value is None for _, value, _ in stated):
            return None
        return (any if work.either else all)(sign * (value - bound) >= 0 for bound, value, sign in stated)

    @property
    def allowed_s(self) -> float:
        """The longest time that would meet the target."""
        work, limits = self.work, []
        if work.times_peer:
            limits.append(self.best("peer").seconds / work.times_peer)
        if work.within_floor:
            limits.append(self.best("floor").seconds * work.within_floor)
        return max(limits) if work.either else min(limits)

    def disagreements(self) -> list[Figure]:
        whole = [each for each in self.figures if each.role != "step"]
        return [each for each in whole[1:] if not same(each.answer, whole[0].answer)]


def same(one: Any, other: Any) -> bool:
    """Equal, but for the rounding of floats that were summed in another order."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-9)
    return one == other


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:,.0f}×" if value >= 100 else f"{value:.1f}×" if value >= 3 else f"{value:.2f}×"
