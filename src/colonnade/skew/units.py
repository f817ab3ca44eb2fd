"""Finds values in the wrong unit: current = training, with some share of it multiplied by a known factor.

Each factor is fitted as a mixture, and the likeliest is kept only if a change of unit is really what the data
looks like: the stray values lie where training had next to none, and they have training's own shape.
"""

from dataclasses import dataclass
from math import log10

import numpy as np
from numpy.typing import NDArray

from colonnade.skew.evidence import MIN_STRAY_SHARE, Bar, Rate
from colonnade.skew.histogram import Floats, Histogram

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
_SHARES = np.concatenate([np.geomspace(0.0005, 0.5, 16), 1 - np.geomspace(0.3, 0.0005, 8)])

_CELLS_PER_DECADE = 32
_MAX_DECADES = 24
_BLUR_DECADES = 0.04
# Training's tails are known only roughly, so a tenth of each value is spread much further.
_TAIL_BLUR_DECADES, _TAIL_SHARE = 0.3, 0.1
_FLOOR = 1e-9

_MIN_ODDS = 4
_NEARBY = np.ones(2 * (_CELLS_PER_DECADE // 3) + 1)
_FEW_STRAYS, _MIN_RISE_OF_FEW = 0.006, 10
_MAX_MISFIT = 0.25
_MAX_STRAY_MISFIT = 0.12
_MAX_MIXTURE_MISFIT = 0.02
_MIN_APART = 0.7
_MIN_FAR_RATIO = 60
WHOLE = 0.97


@dataclass(frozen=True)
class UnitChange:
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


def find_unit_change(before: Histogram, now: Histogram, bar: Bar) -> UnitChange | None:
    # Zero is the same in every unit, so it says nothing.
    old = before.without(before.keys == 0).at(now.precision)
    new = now.without(now.keys == 0).at(before.precision)
    if not old.total or not new.total:
        return None
    axis = _Axis(old, new)
    factor, share = _likeliest(axis, old, new)
    mixture = _Mixture(axis, old, new, factor, share)
    if not (mixture.has_strays(bar.among(len(_FACTORS))) and mixture.looks_like_a_unit()):
        return None
    stray = np.where(now.keys == 0, 0.0, mixture.stray[axis.cells(now.values)])
    stray[stray > 0.8] = 1
    share = float(stray @ now.counts) / new.total
    if share >= WHOLE and mixture.has_no_remainder():
        return UnitChange(factor, 1.0, np.ones_like(stray))
    return UnitChange(factor, share, stray) if share >= MIN_STRAY_SHARE else None


class _Axis:
    """Cells of equal width in log magnitude: first for the negative values, then for the positive."""

    def __init__(self, old: Histogram, new: Histogram) -> None:
        exponents = np.log10(np.abs(np.concatenate([old.values, new.values])))
        middle = _typical_exponent(old)
        # A third of a decade lines the cells up with the histogram's bins, away from round numbers.
        self._low = np.floor(max(exponents.min(), middle - _MAX_DECADES)) - 2 - 1 / 3
        high = min(exponents.max(), middle + _MAX_DECADES) + 2
        self._side = int((high - self._low) * _CELLS_PER_DECADE) + 1

    def cells(self, values: Floats) -> NDArray[np.intp]:
        exponents = np.log10(np.maximum(np.abs(values), 1e-300))
        cells = np.clip((exponents - self._low) * _CELLS_PER_DECADE, 0, self._side - 1).astype(np.intp)
        return np.where(values > 0, cells + self._side, cells)

    def counts(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        # A bin that is wider than a cell is spread over its cells, or the gaps would pass for a shape.
        parts = max(_CELLS_PER_DECADE >> histogram.precision, 1)
        steps = 10 ** ((np.arange(parts) - (parts - 1) / 2) / _CELLS_PER_DECADE)
        cells = self.cells(np.outer(histogram.values * factor, steps).ravel())
        weights = np.repeat(histogram.counts / parts, parts)
        return np.bincount(cells, weights, minlength=2 * self._side).astype(np.float64)

    def density(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        return np.convolve(self.counts(histogram, factor), _WIDE, "same") / histogram.total + _FLOOR


def _bell(width_decades: float) -> Floats:
    decades = np.arange(-48, 49) / _CELLS_PER_DECADE
    heights: Floats = np.exp(-0.5 * (decades / width_decades) ** 2)
    return heights / float(heights.sum())


_NARROW = _bell(_BLUR_DECADES)
_WIDE = (1 - _TAIL_SHARE) * _NARROW + _TAIL_SHARE * _bell(_TAIL_BLUR_DECADES)


def _typical_exponent(histogram: Histogram) -> float:
    return float(np.average(np.log10(np.abs(histogram.values)), weights=histogram.counts))


def _likeliest(axis: _Axis, old: Histogram, new: Histogram) -> tuple[float, float]:
    """The factor, and the share of values that has it, under which the current values are likeliest."""
    counts = axis.counts(new)
    used = counts > 0
    plain = axis.density(old)[used]
    odds = np.array([axis.density(old, factor)[used] / plain for factor in _FACTORS])
    gains = np.log1p(_SHARES[:, None, None] * (odds - 1)) @ counts[used] - _HANDICAP_NATS
    share, factor = np.unravel_index(gains.argmax(), gains.shape)
    return float(_FACTORS[factor]), float(_SHARES[share])


class _Mixture:
    def __init__(self, axis: _Axis, old: Histogram, new: Histogram, factor: float, share: float) -> None:
        self._axis, self._old, self._new, self._factor = axis, old, new, factor
        self._before, self._now, self._scaled = axis.counts(old), axis.counts(new), axis.counts(old, factor)
        plain, scaled = axis.density(old), axis.density(old, factor)
        for _ in range(20):
            self._density = (1 - share) * plain + share * scaled
            self.stray = share * scaled / self._density
            share = float(self.stray @ self._now) / new.total
        self._share = share
        self._odd = (self.stray > 0.75) & (scaled > _MIN_ODDS * plain)

    def has_strays(self, bar: Bar) -> bool:
        before, now = self._rates(self._odd)
        # A few strays may only fill the gaps in a small group that training had, such as times past midnight.
        before_nearby, now_nearby = self._rates(np.convolve(self._odd, _NEARBY, "same") > 0)
        clear = now.share > _FEW_STRAYS or now_nearby.share > _MIN_RISE_OF_FEW * before_nearby.share
        return clear and now.share > _MIN_ODDS * before.share and bar.differs(before, now)

    def _rates(self, cells: NDArray[np.bool_]) -> tuple[Rate, Rate]:
        return Rate(self._before[cells].sum(), self._old.total), Rate(self._now[cells].sum(), self._new.total)

    def has_no_remainder(self) -> bool:
        """Whether the values that seem to be in the old unit are only the tail of those in the new."""
        plain = self.stray < 0.5
        expected = Rate(self._scaled[plain].sum(), self._old.total)
        return not Bar(3).rose(expected, Rate(self._now[plain].sum(), self._new.total), by=0.005)

    def looks_like_a_unit(self) -> bool:
        """False for a placeholder such as 9999, a tail that has grown, or growth by another factor."""
        growth = _typical_exponent(self._new) - _typical_exponent(self._old)
        beyond = self._odd | (self.stray > 0.5)
        if self._share >= WHOLE or abs(growth - log10(self._factor)) < 0.1:
            return _alike(self._scaled, self._now, _MAX_MISFIT)
        if self._stands_apart() and self._strays_mirror_the_rest(beyond):
            return True
        # A real shift could make the same strays, so the mixture must explain everything, and best.
        grown = self._axis.density(self._old, 10**growth)
        mixed = (1 - self._share) * self._before + self._share * self._scaled
        return (
            float(np.log(self._density / grown) @ self._now) > 0
            and _alike(self._scaled * beyond, self._now * beyond, _MAX_STRAY_MISFIT)
            and _alike(mixed, self._now, _MAX_MIXTURE_MISFIT)
        )

    def _stands_apart(self) -> bool:
        far = abs(log10(self._factor)) >= log10(_MIN_FAR_RATIO)
        return far and bool(self._scaled[self._odd].sum() >= _MIN_APART * self._old.total)

    def _strays_mirror_the_rest(self, beyond: NDArray[np.bool_]) -> bool:
        """Whether the strays have the shape of the other current values, which may have shifted too."""
        rest = self._new.without(beyond[self._axis.cells(self._new.values)])
        return _alike(self._axis.counts(rest, self._factor) * beyond, self._now * beyond, _MAX_STRAY_MISFIT)


def _alike(expected: Floats, seen: Floats, tolerance: float) -> bool:
    """Whether two sets of counts have one shape, within `tolerance` and what their sizes allow."""
    if not expected.sum() or not seen.sum():
        return False
    gap = np.cumsum(np.convolve(expected / expected.sum() - seen / seen.sum(), _NARROW, "same"))
    return bool(np.ptp(gap) <= tolerance + Bar(4).noise(expected.sum(), seen.sum()))
