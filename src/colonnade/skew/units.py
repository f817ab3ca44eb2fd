"""Finds values in the wrong unit: current = training, with some share of it multiplied by a known factor.

Each factor is fitted as a mixture, and the likeliest is kept only if a change of unit is really what the data
looks like: the stray values lie where training had next to none, and they have training's own shape.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.skew.evidence import MIN_STRAY_SHARE, Bar
from colonnade.skew.histogram import Floats, Histogram
from colonnade.skew.log_axis import LogAxis
from colonnade.skew.mixture import WHOLE, Mixture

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
    axis = LogAxis(old, new)
    if not (likeliest := _likeliest(axis, old, new, bar)):
        return None
    factor, share = likeliest
    mixture = Mixture(axis, old, new, factor, share)
    if not (mixture.has_strays(bar.among(len(_FACTORS))) and mixture.looks_like_a_unit(bar)):
        return None
    stray = np.where(now.keys == 0, 0.0, mixture.stray[axis.cells(now.values)])
    stray[stray > 0.8] = 1
    share = float(stray @ now.counts) / new.total
    if share >= WHOLE and mixture.has_no_remainder(bar):
        return UnitChange(factor, 1.0, np.ones_like(stray))
    return UnitChange(factor, share, stray) if share >= MIN_STRAY_SHARE else None


def _likeliest(axis: LogAxis, old: Histogram, new: Histogram, bar: Bar) -> tuple[float, float] | None:
    """The factor, and the share of values that has it, under which the current values are likeliest."""
    counts, plain = axis.counts(new), axis.density(old)
    (used,) = counts.nonzero()
    rises = axis.slid(plain, _FACTORS, used) / plain[used] - 1
    # The gain is concave in the share, so a factor that starts by losing never gains.
    (hopeful,) = (rises @ counts[used] > 0).nonzero()
    gains = np.log1p(_SHARES[:, None, None] * rises[hopeful]) @ counts[used]
    if gains.max(initial=0) < _MIN_GAIN_NATS:
        return None
    gains -= _HANDICAP_NATS[hopeful] * bar.sharing.rows_per_draw_now()
    share, factor = np.unravel_index(gains.argmax(), gains.shape)
    return float(_FACTORS[hopeful[factor]]), float(_SHARES[share])
