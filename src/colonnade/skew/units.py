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
_MAX_MISFIT = 0.2
_MAX_OVERLAPPING_MISFIT = 0.03
_MIN_APART = 0.7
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
    old, new = before.without(before.keys == 0), now.without(now.keys == 0)
    if not old.total or not new.total:
        return None
    axis = _Axis(old, new)
    factor, share = _likeliest(axis, old, new)
    mixture = _Mixture(axis, old, new, factor, share)
    if not (mixture.has_strays(bar.among(len(_FACTORS))) and mixture.looks_like_a_unit()):
        return None
    stray = np.where(now.keys == 0, 0.0, mixture.stray[axis.cells(now.values)])
    share = float(stray @ now.counts) / new.total
    if share >= WHOLE and mixture.has_no_remainder():
        return UnitChange(factor, 1.0, np.ones_like(stray))
    return UnitChange(factor, share, stray) if share >= MIN_STRAY_SHARE else None


class _Axis:
    """Cells of equal width in log magnitude: first for the negative values, then for the positive."""

    def __init__(self, old: Histogram, new: Histogram) -> None:
        exponents = np.log10(np.abs(np.concatenate([old.values, new.values])))
        middle = _typical_exponent(old)
        self._low = max(exponents.min(), middle - _MAX_DECADES) - 2
        high = min(exponents.max(), middle + _MAX_DECADES) + 2
        self._side = int((high - self._low) * _CELLS_PER_DECADE) + 1

    def cells(self, values: Floats) -> NDArray[np.intp]:
        exponents = np.log10(np.maximum(np.abs(values), 1e-300))
        cells = np.clip((exponents - self._low) * _CELLS_PER_DECADE, 0, self._side - 1).astype(np.intp)
        return cells + np.where(values > 0, self._side, 0)

    def counts(self, histogram: Histogram, factor: float = 1.0) -> Floats:
        cells = self.cells(histogram.values * factor)
        return np.bincount(cells, histogram.counts, minlength=2 * self._side).astype(np.float64)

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
        before = Rate(self._before[self._odd].sum(), self._old.total)
        now = Rate(self._now[self._odd].sum(), self._new.total)
        return now.share > _MIN_ODDS * before.share and bar.differs(before, now)

    def has_no_remainder(self) -> bool:
        """Whether the values that seem to be in the old unit are only the tail of those in the new."""
        plain = self.stray < 0.5
        expected = Rate(self._scaled[plain].sum(), self._old.total)
        return not Bar(3).rose(expected, Rate(self._now[plain].sum(), self._new.total), by=0.005)

    def looks_like_a_unit(self) -> bool:
        """False for a placeholder such as 9999, a tail that has grown, or growth by another factor."""
        beyond = self._odd | (self.stray > 0.5)
        if not _alike(self._scaled * beyond, self._now * beyond, _MAX_MISFIT):
            return False
        if self._scaled[self._odd].sum() >= _MIN_APART * self._old.total:
            return True
        # The two groups overlap, so only the whole picture can tell a unit from a real shift.
        growth = _typical_exponent(self._new) - _typical_exponent(self._old)
        if abs(growth - log10(self._factor)) < 0.1:
            return True
        grown = self._axis.density(self._old, 10**growth)
        mixed = (1 - self._share) * self._before + self._share * self._scaled
        likelier = float(np.log(self._density / grown) @ self._now) > 0
        return likelier and _alike(mixed, self._now, _MAX_OVERLAPPING_MISFIT)


def _alike(expected: Floats, seen: Floats, tolerance: float) -> bool:
    """Whether two sets of counts have one shape, within `tolerance` and what their sizes allow."""
    if not expected.sum() or not seen.sum():
        return False
    gap = np.cumsum(np.convolve(expected / expected.sum() - seen / seen.sum(), _NARROW, "same"))
    return bool(np.ptp(gap) <= tolerance + Bar(4).noise(expected.sum(), seen.sum()))
