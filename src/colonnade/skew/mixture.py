"""Whether current values are training's with some share multiplied by a factor, and not a real shift."""

from dataclasses import replace
from math import log10

import numpy as np

from colonnade.skew.evidence import Bar, Rate
from colonnade.skew.histogram import Histogram, Mask
from colonnade.skew.log_axis import CELLS_PER_DECADE, LogAxis, alike, typical_exponent

# From this share on, the whole column may have changed.
WHOLE = 0.97

# A cell is odd if the new unit makes it this much likelier. Its share of the values must rise as much.
_MIN_ODDS = 4
_FEW_STRAYS, _MIN_RISE_OF_FEW = 0.006, 10
_NEARBY = np.ones(2 * (CELLS_PER_DECADE // 3) + 1)

# Strays stand apart if most of them fall in odd cells, by a factor that no tail grows by.
_MIN_APART, _MIN_FAR_RATIO = 0.7, 60

# The share of values that may be out of place in a changed column, among the strays, and in the mixture.
_MAX_MISFIT, _MAX_STRAY_MISFIT, _MAX_MIXTURE_MISFIT = 0.25, 0.12, 0.02


class Mixture:
    """`stray` is the chance, for each cell, that a current value in it has been multiplied."""

    def __init__(self, axis: LogAxis, old: Histogram, new: Histogram, factor: float, share: float) -> None:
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
        values = int(np.count_nonzero(self._now[self._odd]))
        return clear and now.share > _MIN_ODDS * before.share and bar.differs(before, now, values=values)

    def _rates(self, cells: Mask) -> tuple[Rate, Rate]:
        return Rate(self._before[cells].sum(), self._old.total), Rate(self._now[cells].sum(), self._new.total)

    def has_no_remainder(self, bar: Bar) -> bool:
        """Whether the values that seem to be in the old unit are only the tail of those in the new."""
        plain = self.stray < 0.5
        expected = Rate(self._scaled[plain].sum(), self._old.total)
        seen = Rate(self._now[plain].sum(), self._new.total)
        return not replace(bar, nats=3).rose(expected, seen, by=0.005)

    def looks_like_a_unit(self, bar: Bar) -> bool:
        """False for a placeholder such as 9999, a tail that has grown, or growth by another factor."""
        growth = typical_exponent(self._new) - typical_exponent(self._old)
        beyond = self._odd | (self.stray > 0.5)
        if self._share >= WHOLE or abs(growth - log10(self._factor)) < 0.1:
            return alike(self._scaled, self._now, _MAX_MISFIT, bar)
        if self._stands_apart() and self._strays_mirror_the_rest(beyond, bar):
            return True
        # A real shift could make the same strays, so the mixture must explain everything, and best.
        grown = self._axis.density(self._old, 10**growth)
        mixed = (1 - self._share) * self._before + self._share * self._scaled
        return (
            float(np.log(self._density / grown) @ self._now) > 0
            and alike(self._scaled * beyond, self._now * beyond, _MAX_STRAY_MISFIT, bar)
            and alike(mixed, self._now, _MAX_MIXTURE_MISFIT, bar)
        )

    def _stands_apart(self) -> bool:
        far = abs(log10(self._factor)) >= log10(_MIN_FAR_RATIO)
        return far and bool(self._scaled[self._odd].sum() >= _MIN_APART * self._old.total)

    def _strays_mirror_the_rest(self, beyond: Mask, bar: Bar) -> bool:
        """Whether the strays have the shape of the other current values, which may have shifted too."""
        rest = self._new.without(beyond[self._axis.cells(self._new.values)])
        expected = self._axis.counts(rest, self._factor) * beyond
        return alike(expected, self._now * beyond, _MAX_STRAY_MISFIT, bar)
