"""Finds values in the wrong unit: current = training, with some share of it multiplied by a known factor.

Each factor is fitted as a mixture, and the likeliest is kept only if a change of unit is really what the data
looks like: the stray values lie where training had next to none, and they have training's own shape.
"""

from dataclasses import dataclass, replace
from math import log10

import numpy as np
from numpy.typing import NDArray

from colonnade.skew.detectors.significance import MIN_STRAY_SHARE, Significance
from colonnade.skew.profile.histogram import Floats, Histogram, Mask
from colonnade.skew.profile.profiles import Rate

# Each factor, with the units that it is usually between: first the one that gives the larger numbers.
_UNITS: dict[int, tuple[str, str] | None] = {
    10: None,
    12: ("yearly", "monthly"),
    24: ("hours", "days"),
    60: ("seconds", "minutes"),
    100: ("cents", "dollars"),
    365: ("days", "years"),
    1_000: ("units", "thousands"),
    3_600: ("seconds", "hours"),
    10_000: ("basis points", "a fraction"),
    86_400: ("seconds", "days"),
    1_000_000: ("units", "millions"),
    1_000_000_000: ("nanoseconds", "seconds"),
}
_FACTORS = np.array([*_UNITS, *(1 / ratio for ratio in _UNITS)])
# A few dozen strays cannot tell 60 from 100, so a rarer factor must be clearly the likelier.
_HANDICAP_NATS = np.array([0 if ratio in (12, 100, 1_000) else 4 for ratio in _UNITS] * 2)
# Strays enough to be a finding gain several times this.
_MIN_GAIN_NATS = 3
_SHARES = np.concatenate([np.geomspace(0.0005, 0.5, 16), 1 - np.geomspace(0.3, 0.0005, 8)])

_CELLS_PER_DECADE = 32
_MAX_DECADES = 24
_BLUR_DECADES = 0.04
# Training's tails are known only roughly, so a tenth of each value is spread much further.
_TAIL_BLUR_DECADES, _TAIL_SHARE = 0.3, 0.1
_FLOOR = 1e-9
# However few the draws, one value repeated never has the shape of a spread of them.
_MAX_GAP = 0.8

# From this share on, the whole column may have changed.
_WHOLE = 0.97

# A cell is odd if the new unit makes it this much likelier. Its share of the values must rise as much.
_MIN_ODDS = 4
_FEW_STRAYS, _MIN_RISE_OF_FEW = 0.006, 10
_NEARBY = np.ones(2 * (_CELLS_PER_DECADE // 3) + 1)

# Strays stand apart if most of them fall in odd cells, by a factor that no tail grows by.
_MIN_APART, _MIN_FAR_RATIO = 0.7, 60

# The share of values that may be out of place in a changed column, among the strays, and in the mixture.
_MAX_MISFIT, _MAX_STRAY_MISFIT, _MAX_MIXTURE_MISFIT = 0.25, 0.12, 0.02


@dataclass(frozen=True)
class UnitChange:
    """A factor, and the share of the current values that it has multiplied."""

    factor: float
    share: float
    # For each bin of the current histogram, the chance that a value in it is in the wrong unit.
    stray: Floats

    @property
    def ratio(self) -> int:
        return round(max(self.factor, 1 / self.factor))

    @property
    def units(self) -> tuple[str, str] | None:
        return _UNITS[self.ratio]

    def undone(self, current: Histogram) -> Histogram:
        """The current histogram as it would be in the right unit."""
        moved = np.rint(current.counts * self.stray).astype(np.int64)
        return Histogram.of(
            np.concatenate([current.values, current.values / self.factor]),
            np.concatenate([current.counts - moved, moved]),
            precision=current.precision,
        )


def find_unit_change(before: Histogram, now: Histogram, test: Significance) -> UnitChange | None:
    # Zero is the same in every unit, so it says nothing.
    old = before.without(before.keys == 0).at(now.precision)
    new = now.without(now.keys == 0).at(before.precision)
    if not old.total or not new.total:
        return None
    axis = _LogAxis(old, new)
    if not (likeliest := _likeliest(axis, old, new, test)):
        return None
    factor, share = likeliest
    mixture = _Mixture(axis, old, new, factor, share)
    if not (mixture.has_strays(test.among(len(_FACTORS))) and mixture.looks_like_a_unit(test)):
        return None
    stray = np.where(now.keys == 0, 0.0, mixture.stray[axis.cells(now.values)])
    stray[stray > 0.8] = 1
    share = float(stray @ now.counts) / new.total
    if share >= _WHOLE and mixture.has_no_remainder(test):
        return UnitChange(factor, 1.0, np.ones_like(stray))
    return UnitChange(factor, share, stray) if share >= MIN_STRAY_SHARE else None


class _LogAxis:
    """A grid of log magnitudes, on which multiplying by a factor is a slide.

    Its cells are of equal width: first for the negative values, then for the positive.
    """

    def __init__(self, old: Histogram, new: Histogram) -> None:
        exponents = np.log10(np.abs(np.concatenate([old.values, new.values])))
        middle = _typical_exponent(old)
        # A third of a decade lines the cells up with the histogram's bins, away from round numbers.
        self._low = np.floor(max(exponents.min(), middle - _MAX_DECADES)) - 2 - 1 / 3
        high = min(exponents.max(), middle + _MAX_DECADES) + 2
        self._side = int((high - self._low) * _CELLS_PER_DECADE) + 1

    def cells(self, values: Floats) -> NDArray[np.intp]:
        exponents = np.log10(np.maximum(np.abs(values), 1e-300))
        cells = ((exponents - self._low) * _CELLS_PER_DECADE).clip(0, self._side - 1).astype(np.intp)
        sided: NDArray[np.intp] = cells + np.where(values > 0, self._side, 0)
        return sided

    def counts(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        values, weights = histogram.values * factor, histogram.counts.astype(np.float64)
        # A bin that is wider than a cell is spread over its cells, or the gaps would pass for a shape.
        if (parts := _CELLS_PER_DECADE >> histogram.precision) > 1:
            steps = 10 ** ((np.arange(parts) - (parts - 1) / 2) / _CELLS_PER_DECADE)
            values, weights = np.outer(values, steps).ravel(), np.repeat(weights / parts, parts)
        return np.bincount(self.cells(values), weights, minlength=2 * self._side).astype(np.float64)

    def density(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        return np.convolve(self.counts(histogram, factor), _WIDE, "same") / histogram.total + _FLOOR

    def slid(self, density: Floats, factors: Floats, cells: NDArray[np.intp]) -> Floats:
        """A row for each factor: nearly the density that it would give in these cells, and far quicker."""
        starts = np.where(cells < self._side, 0, self._side)
        sources = cells - np.log10(factors)[:, None] * _CELLS_PER_DECADE
        slid: Floats = np.interp(
            sources.clip(starts, starts + self._side - 1), np.arange(len(density)), density
        )
        return slid


def _bell(width_decades: float) -> Floats:
    decades = np.arange(-48, 49) / _CELLS_PER_DECADE
    heights: Floats = np.exp(-0.5 * (decades / width_decades) ** 2)
    return heights / float(heights.sum())


_NARROW = _bell(_BLUR_DECADES)
_WIDE = (1 - _TAIL_SHARE) * _NARROW + _TAIL_SHARE * _bell(_TAIL_BLUR_DECADES)


def _typical_exponent(histogram: Histogram) -> float:
    return float(np.average(np.log10(np.abs(histogram.values)), weights=histogram.counts))


def _alike(expected: Floats, seen: Floats, tolerance: float, test: Significance) -> bool:
    """Whether two sets of counts have one shape, within `tolerance` and what their sizes allow."""
    if not expected.sum() or not seen.sum():
        return False
    gap = np.cumsum(np.convolve(expected / expected.sum() - seen / seen.sum(), _NARROW, "same"))
    noise = replace(test, nats=4).noise(expected.sum(), seen.sum())
    return bool(np.ptp(gap) <= min(tolerance + noise, _MAX_GAP))


class _Mixture:
    """Training's values mixed with a share of them times `factor`, fitted by expectation-maximisation.

    `stray` is the chance, for each cell, that a current value in it has been multiplied.
    """

    def __init__(self, axis: _LogAxis, old: Histogram, new: Histogram, factor: float, share: float) -> None:
        self._axis, self._old, self._new, self._factor = axis, old, new, factor
        self._before, self._now, self._scaled = axis.counts(old), axis.counts(new), axis.counts(old, factor)
        plain, scaled = axis.density(old), axis.density(old, factor)
        for _ in range(20):
            self._density = (1 - share) * plain + share * scaled
            self.stray = share * scaled / self._density
            share = float(self.stray @ self._now) / new.total
        self._share = share
        self._odd = (self.stray > 0.75) & (scaled > _MIN_ODDS * plain)

    def has_strays(self, test: Significance) -> bool:
        before, now = self._rates(self._odd)
        # A few strays may only fill the gaps in a small group that training had, such as times past midnight.
        before_nearby, now_nearby = self._rates(np.convolve(self._odd, _NEARBY, "same") > 0)
        clear = now.share > _FEW_STRAYS or now_nearby.share > _MIN_RISE_OF_FEW * before_nearby.share
        values = int(np.count_nonzero(self._now[self._odd]))
        test = replace(test, design=test.design.among(now.count, values=values))
        return clear and now.share > _MIN_ODDS * before.share and test.differs(before, now)

    def _rates(self, cells: Mask) -> tuple[Rate, Rate]:
        return Rate(self._before[cells].sum(), self._old.total), Rate(self._now[cells].sum(), self._new.total)

    def has_no_remainder(self, test: Significance) -> bool:
        """Whether the values that seem to be in the old unit are only the tail of those in the new."""
        plain = self.stray < 0.5
        expected = Rate(self._scaled[plain].sum(), self._old.total)
        seen = Rate(self._now[plain].sum(), self._new.total)
        return not replace(test, nats=3).rose(expected, seen, by=0.005)

    def looks_like_a_unit(self, test: Significance) -> bool:
        """False for a placeholder such as 9999, a tail that has grown, or growth by another factor."""
        growth = _typical_exponent(self._new) - _typical_exponent(self._old)
        beyond = self._odd | (self.stray > 0.5)
        if self._share >= _WHOLE or abs(growth - log10(self._factor)) < 0.1:
            return _alike(self._scaled, self._now, _MAX_MISFIT, test)
        if self._stands_apart() and self._strays_mirror_the_rest(beyond, test):
            return True
        # A real shift could make the same strays, so the mixture must explain everything, and best.
        grown = self._axis.density(self._old, 10**growth)
        mixed = (1 - self._share) * self._before + self._share * self._scaled
        return (
            float(np.log(self._density / grown) @ self._now) > 0
            and _alike(self._scaled * beyond, self._now * beyond, _MAX_STRAY_MISFIT, test)
            and _alike(mixed, self._now, _MAX_MIXTURE_MISFIT, test)
        )

    def _stands_apart(self) -> bool:
        far = abs(log10(self._factor)) >= log10(_MIN_FAR_RATIO)
        return far and bool(self._scaled[self._odd].sum() >= _MIN_APART * self._old.total)

    def _strays_mirror_the_rest(self, beyond: Mask, test: Significance) -> bool:
        """Whether the strays have the shape of the other current values, which may have shifted too."""
        rest = self._new.without(beyond[self._axis.cells(self._new.values)])
        expected = self._axis.counts(rest, self._factor) * beyond
        return _alike(expected, self._now * beyond, _MAX_STRAY_MISFIT, test)


def _likeliest(
    axis: _LogAxis, old: Histogram, new: Histogram, test: Significance
) -> tuple[float, float] | None:
    """The factor, and the share of values that has it, under which the current values are likeliest."""
    counts, plain = axis.counts(new), axis.density(old)
    (used,) = counts.nonzero()
    rises = axis.slid(plain, _FACTORS, used) / plain[used] - 1
    # The gain is concave in the share, so a factor that starts by losing never gains.
    (hopeful,) = (rises @ counts[used] > 0).nonzero()
    gains = np.log1p(_SHARES[:, None, None] * rises[hopeful]) @ counts[used]
    if gains.max(initial=0) < _MIN_GAIN_NATS:
        return None
    gains -= _HANDICAP_NATS[hopeful] * test.design.now
    share, factor = np.unravel_index(gains.argmax(), gains.shape)
    return float(_FACTORS[hopeful[factor]]), float(_SHARES[share])
