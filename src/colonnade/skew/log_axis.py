"""Two histograms on one grid of log magnitudes, where multiplying by a factor is a slide."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from colonnade.skew.evidence import Bar
from colonnade.skew.histogram import Floats, Histogram

CELLS_PER_DECADE = 32
_MAX_DECADES = 24
_BLUR_DECADES = 0.04
# Training's tails are known only roughly, so a tenth of each value is spread much further.
_TAIL_BLUR_DECADES, _TAIL_SHARE = 0.3, 0.1
_FLOOR = 1e-9
# However few the draws, one value repeated never has the shape of a spread of them.
_MAX_GAP = 0.8


class LogAxis:
    """Cells of equal width in log magnitude: first for the negative values, then for the positive."""

    def __init__(self, old: Histogram, new: Histogram) -> None:
        exponents = np.log10(np.abs(np.concatenate([old.values, new.values])))
        middle = typical_exponent(old)
        # A third of a decade lines the cells up with the histogram's bins, away from round numbers.
        self._low = np.floor(max(exponents.min(), middle - _MAX_DECADES)) - 2 - 1 / 3
        high = min(exponents.max(), middle + _MAX_DECADES) + 2
        self._side = int((high - self._low) * CELLS_PER_DECADE) + 1

    def cells(self, values: Floats) -> NDArray[np.intp]:
        exponents = np.log10(np.maximum(np.abs(values), 1e-300))
        cells = ((exponents - self._low) * CELLS_PER_DECADE).clip(0, self._side - 1).astype(np.intp)
        sided: NDArray[np.intp] = cells + np.where(values > 0, self._side, 0)
        return sided

    def counts(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        values, weights = histogram.values * factor, histogram.counts.astype(np.float64)
        # A bin that is wider than a cell is spread over its cells, or the gaps would pass for a shape.
        if (parts := CELLS_PER_DECADE >> histogram.precision) > 1:
            steps = 10 ** ((np.arange(parts) - (parts - 1) / 2) / CELLS_PER_DECADE)
            values, weights = np.outer(values, steps).ravel(), np.repeat(weights / parts, parts)
        return np.bincount(self.cells(values), weights, minlength=2 * self._side).astype(np.float64)

    def density(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        return np.convolve(self.counts(histogram, factor), _WIDE, "same") / histogram.total + _FLOOR

    def slid(self, density: Floats, factors: Floats, cells: NDArray[np.intp]) -> Floats:
        """A row for each factor: nearly the density that it would give in these cells, and far quicker."""
        starts = np.where(cells < self._side, 0, self._side)
        sources = cells - np.log10(factors)[:, None] * CELLS_PER_DECADE
        slid: Floats = np.interp(
            sources.clip(starts, starts + self._side - 1), np.arange(len(density)), density
        )
        return slid


def _bell(width_decades: float) -> Floats:
    decades = np.arange(-48, 49) / CELLS_PER_DECADE
    heights: Floats = np.exp(-0.5 * (decades / width_decades) ** 2)
    return heights / float(heights.sum())


_NARROW = _bell(_BLUR_DECADES)
_WIDE = (1 - _TAIL_SHARE) * _NARROW + _TAIL_SHARE * _bell(_TAIL_BLUR_DECADES)


def typical_exponent(histogram: Histogram) -> float:
    return float(np.average(np.log10(np.abs(histogram.values)), weights=histogram.counts))


def alike(expected: Floats, seen: Floats, tolerance: float, bar: Bar) -> bool:
    """Whether two sets of counts have one shape, within `tolerance` and what their sizes allow."""
    if not expected.sum() or not seen.sum():
        return False
    gap = np.cumsum(np.convolve(expected / expected.sum() - seen / seen.sum(), _NARROW, "same"))
    noise = replace(bar, nats=4).noise(expected.sum(), seen.sum())
    return bool(np.ptp(gap) <= min(tolerance + noise, _MAX_GAP))
