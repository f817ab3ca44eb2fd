"""Axes with round ticks, for the charts that templates draw."""

from collections.abc import Iterable
from math import ceil, floor, log10


def round_values(low: float, high: float, *, most_steps: int) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from at most `low` to at least `high`."""
    power = 10.0 ** floor(log10((high - low) / most_steps))
    step = next(power * times for times in (1, 2, 5, 10, 20) if high - low <= most_steps * power * times)
    return [times * step for times in range(floor(low / step), ceil(high / step) + 1)]


class Scale:
    """A linear axis that holds all the values."""

    def __init__(self, values: Iterable[float], *, most_steps: int = 4) -> None:
        low, *_, high = sorted([*values] * 2 or [0, 1])
        margin = 0 if high > low else abs(low) / 10 or 1
        self.ticks = round_values(low - margin, high + margin, most_steps=most_steps)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, in percent."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)
