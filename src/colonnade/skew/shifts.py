"""A shift in a histogram, with its size, and its cause where the shape gives one away."""

import numpy as np

from colonnade.skew.evidence import MIN_MOVED_SHARE, Bar, Rate
from colonnade.skew.finding import Finding
from colonnade.skew.histogram import Floats, Histogram
from colonnade.skew.profile import FieldProfile, Role
from colonnade.skew.wording import measure
from colonnade.theme import percent

_CENTILES = np.linspace(0.005, 0.995, 100)
# When prices rise by 1%, every row at a round price moves, but not far. So distance counts as well as rows.
_MIN_DISTANCE_SPREADS = 0.1
_MIN_OUTSIDE_SHARE = 0.005
# Identifiers gain a digit now and then.
_MIN_LENGTH_RATIO = 1.5
# The largest gap over all intervals has more tries than one comparison has.
_INTERVAL_TRIES = 50

_MEASURED: dict[Role, str] = {"text": " length", "list": " length", "vector": " magnitude"}


def shift(name: str, before: FieldProfile, now: FieldProfile, bar: Bar) -> Finding | None:
    old, new = before.histogram.beside(now.histogram)
    if before.role == "text" and not _lengths_differ(old, new):
        return None
    found = _pile(old, new, now, bar) or _moved(old, new, before.role, bar) or _outside(old, new, now, bar)
    if found is None:
        return None
    share, cause = found
    examples = tuple(
        f"{label}: {_show(old.quantiles(at), now.role)} then, {_show(new.quantiles(at), now.role)} now"
        for label, at in (("5th percentile", 0.05), ("median", 0.5), ("95th percentile", 0.95))
    )
    return Finding(
        field=name, kind="distribution", message=f"{name}: {cause}", share=share, examples=examples
    )


def time_has_passed(before: Histogram, now: Histogram) -> bool:
    """Whether a time is simply later than training's, as the date of a request always will be."""
    old, new = before.beside(now)
    return bool(new.median >= old.quantiles(0.9) and new.quantiles(0.005) >= old.quantiles(0.005))


def commonest_in(histogram: Histogram, at: int, field: FieldProfile) -> str:
    """The value that stands for one bin: a real one if the sample has it."""
    low, high = (edge[at] for edge in histogram.edges)
    inside = [value for value in field.sample if low <= value <= high]
    if not inside:
        return _show(histogram.values[at], field.role)
    values, counts = np.unique(inside, return_counts=True)
    return measure(float(values[counts.argmax()]), field.role)


def _show(value: float | Floats, role: Role) -> str:
    return measure(float(value), role, digits=3)


def _lengths_differ(old: Histogram, new: Histogram) -> bool:
    short, long = sorted(float(side.values @ side.counts) / side.total for side in (old, new))
    return long >= _MIN_LENGTH_RATIO * short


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


def _moved(old: Histogram, new: Histogram, role: Role, bar: Bar) -> tuple[float, str] | None:
    if not (share := _moved_share(old, new, bar)):
        return None
    what = _MEASURED.get(role, "")
    then, now = (_show(side.median, role) for side in (old, new))
    if then != now and abs(new.median - old.median) > _MIN_DISTANCE_SPREADS * _spread(old):
        change = f"the median{what} went from {then} to {now}"
    else:
        then, now = (
            " and ".join(_show(side.quantiles(at), role) for at in (0.05, 0.95)) for side in (old, new)
        )
        change = f"nine in ten had a{what or ' value'} between {then}, and now between {now}"
    return share, f"the distribution has shifted by {percent(share)} of the rows: {change}"


def _pile(old: Histogram, new: Histogram, field: FieldProfile, bar: Bar) -> tuple[float, str] | None:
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
    return abs(float(gains[at])), (
        f"{percent(now.share)} of values are {commonest_in(new, at, field)}, "
        f"against {percent(before.share)} in training{guess}"
    )


def _outside(old: Histogram, new: Histogram, field: FieldProfile, bar: Bar) -> tuple[float, str] | None:
    """Values well beyond training's range, which a model can only guess at even if they are few."""
    lows, highs = old.edges
    least, greatest = float(lows[old.counts > 0][0]), float(highs[old.counts > 0][-1])
    margin = _spread(old) / 2
    floor = max(least - margin, 0) if least >= 0 else least - margin
    sides = (("below", least, highs < floor), ("above", greatest, lows > greatest + margin))
    for side, limit, beyond in sides:
        now = Rate(new.counts[beyond].sum(), new.total)
        if bar.rose(Rate(0, old.total), now, by=_MIN_OUTSIDE_SHARE):
            at = int((new.counts * beyond).argmax())
            value = commonest_in(new, at, field)
            guess = (
                f": is {value} a placeholder?" if new.counts[at] > 0.8 * now.count else f", such as {value}"
            )
            return now.share, (
                f"{percent(now.share)} of values have a{_MEASURED[field.role]} {side}"
                if field.role in _MEASURED
                else f"{percent(now.share)} of values are {side}"
            ) + f" all of training's (about {_show(limit, field.role)}){guess}"
    return None
