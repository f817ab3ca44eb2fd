"""A shift in a histogram, with its size, and its cause where the shape gives one away."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import log10

import numpy as np

from colonnade.skew.detectors.finding import MAX_EXAMPLES, FieldComparison, Finding, measure
from colonnade.skew.detectors.significance import MIN_MOVED_SHARE, Significance
from colonnade.skew.profile.histogram import Floats, Histogram, Mask
from colonnade.skew.profile.profiles import FieldProfile, Rate, Role
from colonnade.theme import percent

# When prices rise by 1%, every row at a round price moves, but not far. So distance counts as well as rows.
_MIN_DISTANCE_SPREADS = 0.1
_TELLING_END_SPREADS = 0.25
_MIN_OUTSIDE_SHARE = 0.005
# Identifiers gain a digit now and then.
_MIN_LENGTH_RATIO, _MIN_LENGTH_GAP_CHARS = 1.5, 6
# The largest gap over all intervals has more tries than one comparison has.
_INTERVAL_TRIES = 50

_MEASURED: dict[Role, str] = {"text": " length", "list": " length", "vector": " magnitude"}


@dataclass(frozen=True)
class Shift:
    """What one check found in a histogram: the makings of a `distribution` finding."""

    share: float
    cause: str
    examples: tuple[str, ...]
    marked: tuple[float, ...] = ()


# Looks at training's histogram beside the current one, and at the current field.
Check = Callable[[Histogram, Histogram, FieldProfile, Significance], Shift | None]


def changed_times(field: FieldComparison) -> Iterator[Finding]:
    """A shift in dates. If time has simply passed, only dates before training's count."""
    if field.has_values("time"):
        only = _below if time_has_passed(field.before.histogram, field.now.histogram) else None
        if finding := shift(field.spec.name, field.before, field.now, field.test, only=only):
            yield finding


def changed_sizes(field: FieldComparison) -> Iterator[Finding]:
    """A shift in the length of a text or a list, or in the magnitude of a vector."""
    if field.has_values(*_MEASURED) and (
        finding := shift(field.spec.name, field.before, field.now, field.test)
    ):
        yield finding


def shift(
    name: str, before: FieldProfile, now: FieldProfile, test: Significance, *, only: Check | None = None
) -> Finding | None:
    """The first of the checks that finds something, from the most telling cause to the least."""
    old, new = before.histogram.beside(now.histogram)
    if before.role == "text" and not _lengths_differ(old, new):
        return None
    for check in [only] if only else [_pile, moved, _below, _above]:
        if found := check(old, new, now, test):
            return Finding(
                field=name,
                kind="distribution",
                message=f"{name}: {found.cause}",
                share=found.share,
                examples=found.examples,
                marked=found.marked,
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


def sampled(field: FieldProfile, histogram: Histogram, bins: Mask) -> list[float]:
    """A few real values, from across these bins."""
    low, high = histogram.edges
    sample = np.unique(field.sample)
    at = np.minimum(np.searchsorted(high, sample), len(high) - 1)
    inside = sample[bins[at] & (low[at] <= sample)]
    parts = np.array_split(inside, MAX_EXAMPLES)
    return [float(part[len(part) // 2]) for part in parts if len(part)]


def _show(value: float | Floats, role: Role, among: Histogram) -> str:
    """Three digits, or more where the values differ only in later ones, as years and latitudes do."""
    size, spread = abs(among.median), among.spread
    shared_digits = int(log10(size / spread)) if size > spread else 0
    return measure(float(value), role, digits=min(max(2 + shared_digits, 3), 6))


def _lengths_differ(old: Histogram, new: Histogram) -> bool:
    short, long = sorted(float(side.values @ side.counts) / side.total for side in (old, new))
    return long >= _MIN_LENGTH_RATIO * short + _MIN_LENGTH_GAP_CHARS


def _moved_share(old: Histogram, new: Histogram, test: Significance) -> float:
    """Kuiper's statistic: the most that any range of values has gained or lost. 0 unless it counts."""
    if not old.total or not new.total:
        return 0.0
    share = float(np.ptp(np.cumsum(new.counts / new.total - old.counts / old.total)))
    if share < max(MIN_MOVED_SHARE, test.among(_INTERVAL_TRIES).noise(old.total, new.total)):
        return 0.0
    return share if np.abs(new.centiles - old.centiles).mean() > _MIN_DISTANCE_SPREADS * old.spread else 0.0


def moved(old: Histogram, new: Histogram, field: FieldProfile, test: Significance) -> Shift | None:
    """A shift of the whole distribution."""
    if not (share := _moved_share(old, new, test)):
        return None
    role = field.role
    examples = tuple(
        f"{label} was {_show(old.quantiles(at), role, old)}, is {_show(new.quantiles(at), role, old)}"
        for label, at in (("5th percentile", 0.05), ("median", 0.5), ("95th percentile", 0.95))
    )
    return Shift(
        share, f"{percent(share)} of the distribution has moved: {_change(old, new, role)}", examples
    )


def _change(old: Histogram, new: Histogram, role: Role) -> str:
    """What shows a shift best: the middle, else the ends, else the range of values that changed most."""

    def said(shares: list[float], least_spreads: float) -> tuple[str, str] | None:
        before, after = old.quantiles(shares), new.quantiles(shares)
        then, now = (" and ".join(_show(value, role, old) for value in side) for side in (before, after))
        return (
            (then, now) if then != now and np.abs(after - before).max() > least_spreads * old.spread else None
        )

    what = _MEASURED.get(role, "")
    if medians := said([0.5], _MIN_DISTANCE_SPREADS):
        return f"the median{what} went from {medians[0]} to {medians[1]}"
    if ends := said([0.05, 0.95], _TELLING_END_SPREADS):
        return f"nine in ten had a{what or ' value'} between {ends[0]}, and now between {ends[1]}"
    gaps = np.append(0, np.cumsum(new.counts / new.total - old.counts / old.total))
    start, stop = sorted([gaps.argmin(), gaps.argmax()])
    low, high = (_show(old.values[at], role, old) for at in (start, stop - 1))
    then, now = (percent(side.counts[start:stop].sum() / side.total) for side in (old, new))
    values = f"of {low}" if low == high else f"from {low} to {high}"
    return f"{now} have a{what or ' value'} {values}, against {then} in training"


def _pile(old: Histogram, new: Histogram, field: FieldProfile, test: Significance) -> Shift | None:
    """One value whose share has changed while the rest kept their shape, as a placeholder's does."""
    gains = new.counts / new.total - old.counts / old.total
    at = int(np.where(old.keys == 0, np.abs(gains), gains).argmax())
    before, now = Rate(old.counts[at], old.total), Rate(new.counts[at], new.total)
    if field.role in _MEASURED or not test.among(len(gains)).moved(before, now):
        return None
    # Only 0 is the same value after a slight rescaling, so any other must show in the whole distribution.
    if old.keys[at] != 0 and not (gains[at] > 0.7 * _moved_share(old, new, test) > 0):
        return None
    dropped = old.keys == old.keys[at]
    if _moved_share(old.without(dropped), new.without(dropped), test):
        return None
    guess = ": a placeholder?" if now.share > 10 * before.share else ""
    value = commonest_in(new, at, field)
    cause = f"{percent(now.share)} of values are {value}, against {percent(before.share)} in training{guess}"
    return Shift(abs(float(gains[at])), cause, (value,), (float(new.values[at]),))


def _below(old: Histogram, new: Histogram, field: FieldProfile, test: Significance) -> Shift | None:
    least, most = _range(old)
    floor, far = least - old.spread / 2, least - (most - least)
    if least >= 0:
        floor, far = max(floor, 0), max(far, least / 10)
    beyond = new.edges[1] < floor
    if not _has_strays(old, new, test, beyond=beyond, far=new.edges[1] < far):
        return None
    return _strays(new, field, beyond, f"below training's least ({_about(least, field.role, old)})")


def _above(old: Histogram, new: Histogram, field: FieldProfile, test: Significance) -> Shift | None:
    least, most = _range(old)
    beyond = new.edges[0] > most + old.spread / 2
    if not _has_strays(old, new, test, beyond=beyond, far=new.edges[0] > most + (most - least)):
        return None
    return _strays(new, field, beyond, f"above training's greatest ({_about(most, field.role, old)})")


def _about(value: float, role: Role, among: Histogram) -> str:
    """A bin's value is only near the real one, except that 0 has a bin to itself."""
    return f"{'about ' if value else ''}{_show(value, role, among)}"


def _range(histogram: Histogram) -> tuple[float, float]:
    held = histogram.values[histogram.counts > 0]
    return float(held[0]), float(held[-1])


def _has_strays(old: Histogram, new: Histogram, test: Significance, *, beyond: Mask, far: Mask) -> bool:
    """Whether values lie well beyond training's range, where a model can only guess, even if they are few.

    One row of a table can set a record by chance, but not one that is `far` beyond.
    """
    never = Rate(0, old.total)
    return any(
        needed.rose(never, Rate(counts.sum(), new.total), by=_MIN_OUTSIDE_SHARE)
        for needed, counts in ((test, new.counts[beyond]), (test.by_rows, new.counts[beyond & far]))
    )


def _strays(new: Histogram, field: FieldProfile, beyond: Mask, where: str) -> Shift:
    now = Rate(new.counts[beyond].sum(), new.total)
    at = int((new.counts * beyond).argmax())
    value = commonest_in(new, at, field)
    guess = f": is {value} a placeholder?" if new.counts[at] > 0.8 * now.count else f", such as {value}"
    verb = f"have a{_MEASURED[field.role]}" if field.role in _MEASURED else "are"
    examples = tuple(measure(value, field.role) for value in sampled(field, new, beyond))
    cause = f"{percent(now.share)} of values {verb} {where}{guess}"
    return Shift(float(now.share), cause, examples, tuple(new.values[beyond & (new.counts > 0)].tolist()))
