"""A shift in a histogram, with its size, and its cause where the shape gives one away."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log10

import numpy as np
from numpy.typing import NDArray

from colonnade.skew.evidence import MIN_MOVED_SHARE, Bar, Rate
from colonnade.skew.finding import MAX_EXAMPLES, Finding
from colonnade.skew.histogram import Floats, Histogram
from colonnade.skew.profile import FieldProfile, Role
from colonnade.skew.wording import measure
from colonnade.theme import percent

_CENTILES = np.linspace(0.005, 0.995, 100)
# When prices rise by 1%, every row at a round price moves, but not far. So distance counts as well as rows.
_MIN_DISTANCE_SPREADS = 0.1
_MIN_OUTSIDE_SHARE = 0.005
# Identifiers gain a digit now and then.
_MIN_LENGTH_RATIO, _MIN_LENGTH_GAP_CHARS = 1.5, 6
# The largest gap over all intervals has more tries than one comparison has.
_INTERVAL_TRIES = 50

_MEASURED: dict[Role, str] = {"text": " length", "list": " length", "vector": " magnitude"}


@dataclass(frozen=True)
class Shift:
    share: float
    cause: str
    examples: tuple[str, ...]


# Looks at training's histogram beside the current one, and at the current field.
Check = Callable[[Histogram, Histogram, FieldProfile, Bar], Shift | None]


def shift(
    name: str, before: FieldProfile, now: FieldProfile, bar: Bar, *, only: Check | None = None
) -> Finding | None:
    old, new = before.histogram.beside(now.histogram)
    if before.role == "text" and not _lengths_differ(old, new):
        return None
    for check in [only] if only else [_pile, moved, below, _above]:
        if found := check(old, new, now, bar):
            message = f"{name}: {found.cause}"
            return Finding(
                field=name, kind="distribution", message=message, share=found.share, examples=found.examples
            )
    return None


def time_has_passed(before: Histogram, now: Histogram) -> bool:
    """Whether a time is simply later than training's, as the date of a request always will be."""
    old, new = before.beside(now)
    return bool(new.median >= old.quantiles(0.9) > old.quantiles(0.1) or new.median > old.quantiles(1))


def commonest_in(histogram: Histogram, at: int, field: FieldProfile) -> str:
    """The value that stands for one bin: a real one if the sample has it."""
    low, high = (edge[at] for edge in histogram.edges)
    inside = [value for value in field.sample if low <= value <= high]
    if not inside:
        return _show(histogram.values[at], field.role, histogram)
    values, counts = np.unique(inside, return_counts=True)
    return measure(float(values[counts.argmax()]), field.role)


def sampled(field: FieldProfile, histogram: Histogram, bins: NDArray[np.bool_]) -> list[float]:
    """A few real values, from across these bins."""
    low, high = histogram.edges
    sample = np.unique(field.sample)
    at = np.minimum(np.searchsorted(high, sample), len(high) - 1)
    inside = sample[bins[at] & (low[at] <= sample)]
    parts = np.array_split(inside, MAX_EXAMPLES)
    return [float(part[len(part) // 2]) for part in parts if len(part)]


def _show(value: float | Floats, role: Role, among: Histogram) -> str:
    """Three digits, or more where the values differ only in later ones, as years and latitudes do."""
    size, spread = abs(among.median), _spread(among)
    shared_digits = int(log10(size / spread)) if size > spread else 0
    return measure(float(value), role, digits=min(max(2 + shared_digits, 3), 6))


def _lengths_differ(old: Histogram, new: Histogram) -> bool:
    short, long = sorted(float(side.values @ side.counts) / side.total for side in (old, new))
    return long >= _MIN_LENGTH_RATIO * short + _MIN_LENGTH_GAP_CHARS


def _spread(histogram: Histogram) -> float:
    centiles = histogram.quantiles(_CENTILES)
    return max(float(centiles.std()), 1e-4 * float(np.abs(centiles).max()))


def _moved_share(old: Histogram, new: Histogram, bar: Bar) -> float:
    """Kuiper's statistic: the most that any range of values has gained or lost. 0 unless it counts."""
    if not old.total or not new.total:
        return 0.0
    share = float(np.ptp(np.cumsum(new.counts / new.total - old.counts / old.total)))
    distance = float(np.abs(new.quantiles(_CENTILES) - old.quantiles(_CENTILES)).mean())
    needed = max(MIN_MOVED_SHARE, bar.among(_INTERVAL_TRIES).noise(old.total, new.total))
    return share if share >= needed and distance > _MIN_DISTANCE_SPREADS * _spread(old) else 0.0


def moved(old: Histogram, new: Histogram, field: FieldProfile, bar: Bar) -> Shift | None:
    if not (share := _moved_share(old, new, bar)):
        return None
    role, what = field.role, _MEASURED.get(field.role, "")
    then, now = (_show(side.median, role, old) for side in (old, new))
    if then != now and abs(new.median - old.median) > _MIN_DISTANCE_SPREADS * _spread(old):
        change = f"the median{what} went from {then} to {now}"
    else:
        then, now = (
            " and ".join(_show(side.quantiles(at), role, old) for at in (0.05, 0.95)) for side in (old, new)
        )
        change = f"nine in ten had a{what or ' value'} between {then}, and now between {now}"
    examples = tuple(
        f"{label} was {_show(old.quantiles(at), role, old)}, is {_show(new.quantiles(at), role, old)}"
        for label, at in (("5th percentile", 0.05), ("median", 0.5), ("95th percentile", 0.95))
    )
    return Shift(share, f"{percent(share)} of the distribution has moved: {change}", examples)


def _pile(old: Histogram, new: Histogram, field: FieldProfile, bar: Bar) -> Shift | None:
    """One value whose share has changed while the rest kept their shape, as a placeholder's does."""
    gains = new.counts / new.total - old.counts / old.total
    at = int(np.where(old.keys == 0, np.abs(gains), gains).argmax())
    before, now = Rate(old.counts[at], old.total), Rate(new.counts[at], new.total)
    if field.role in _MEASURED or not bar.among(len(gains)).moved(before, now):
        return None
    # Only 0 is the same value after a slight rescaling, so any other must show in the whole distribution.
    if old.keys[at] != 0 and not (gains[at] > 0.7 * _moved_share(old, new, bar) > 0):
        return None
    dropped = old.keys == old.keys[at]
    if _moved_share(old.without(dropped), new.without(dropped), bar):
        return None
    guess = ": a placeholder?" if now.share > 10 * before.share else ""
    value = commonest_in(new, at, field)
    cause = f"{percent(now.share)} of values are {value}, against {percent(before.share)} in training{guess}"
    return Shift(abs(float(gains[at])), cause, (value,))


def below(old: Histogram, new: Histogram, field: FieldProfile, bar: Bar) -> Shift | None:
    least = float(old.values[old.counts > 0][0])
    floor = least - _spread(old) / 2
    beyond = new.edges[1] < (max(floor, 0) if least >= 0 else floor)
    where = f"below training's least (about {_show(least, field.role, old)})"
    return _outside(old, new, field, bar, beyond, where)


def _above(old: Histogram, new: Histogram, field: FieldProfile, bar: Bar) -> Shift | None:
    most = float(old.values[old.counts > 0][-1])
    beyond = new.edges[0] > most + _spread(old) / 2
    where = f"above training's greatest (about {_show(most, field.role, old)})"
    return _outside(old, new, field, bar, beyond, where)


def _outside(
    old: Histogram, new: Histogram, field: FieldProfile, bar: Bar, beyond: NDArray[np.bool_], where: str
) -> Shift | None:
    """Values well beyond training's range, at which a model can only guess, even if they are few."""
    now = Rate(new.counts[beyond].sum(), new.total)
    if not bar.rose(Rate(0, old.total), now, by=_MIN_OUTSIDE_SHARE):
        return None
    at = int((new.counts * beyond).argmax())
    value = commonest_in(new, at, field)
    guess = f": is {value} a placeholder?" if new.counts[at] > 0.8 * now.count else f", such as {value}"
    verb = f"have a{_MEASURED[field.role]}" if field.role in _MEASURED else "are"
    examples = tuple(measure(value, field.role) for value in sampled(field, new, beyond))
    return Shift(float(now.share), f"{percent(now.share)} of values {verb} {where}{guess}", examples)
