"""Skew in a number: a changed unit first, then whatever that leaves unexplained."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from colonnade.contracts import FieldSpec
from colonnade.skew.detectors.categories import Labels, new_values
from colonnade.skew.detectors.finding import FieldComparison, Finding
from colonnade.skew.detectors.shifts import moved, sampled, shift
from colonnade.skew.detectors.significance import Significance
from colonnade.skew.detectors.unit_mixture import UnitChange, find_unit_change
from colonnade.skew.profile.histogram import FINEST, Histogram
from colonnade.skew.profile.profiles import FieldProfile
from colonnade.theme import number, percent

# Whole numbers are taken for codes, such as a term of 36 or 60, when there are few and none is rare.
_MAX_CODES = 12
_MIN_CODE_SHARE = 0.01


def changed_numbers(field: FieldComparison) -> Iterator[Finding]:
    """Each changed unit, then new codes or a shift in what is left."""
    if not field.has_values("number"):
        return
    spec, before, now, test = field.spec, field.before, field.now, field.test
    factors: list[float] = []
    while change := find_unit_change(before.histogram, now.histogram, test):
        if change.factor in factors:
            break
        undone = change.undone(now.histogram)
        yield _unit_finding(spec, change, now, undone)
        now = replace(now, histogram=undone)
        factors.append(change.factor)
        if change.share == 1:
            break
    if factors:
        # A unit can be undone only roughly, so the finer checks would find its leftovers.
        finding = shift(spec.name, before, now, test, only=moved)
    else:
        finding = _new_codes(spec, before, now, test) or shift(spec.name, before, now, test)
    if finding:
        yield finding


def _unit_finding(spec: FieldSpec, change: UnitChange, now: FieldProfile, undone: Histogram) -> Finding:
    histogram = now.histogram
    which = f"{percent(change.share)} of values" if change.share < 1 else "all values"
    if change.share < 1 and histogram.counts[histogram.keys == 0].sum() > 0.1 * histogram.total:
        which = f"{percent(change.share)} of the values other than 0"
    size = "larger" if change.factor > 1 else "smaller"
    message = f"{spec.name}: {which} look {change.ratio:,}× {size} than in training"
    if guess := _guess(spec, change, undone):
        message += f": {guess}?"
    stray_bins = (change.stray > 0.5) & (histogram.keys != 0)
    strays = sampled(now, histogram, stray_bins)
    examples = [f"{number(value)} for {number(value / change.factor, digits=6)}" for value in strays]
    return Finding(
        field=spec.name,
        kind="unit",
        message=message,
        share=change.share,
        examples=tuple(examples),
        factor=change.factor,
        marked=tuple(histogram.values[stray_bins].tolist()),
    )


def _guess(spec: FieldSpec, change: UnitChange, undone: Histogram) -> str | None:
    units = change.units
    if change.ratio == 100:
        # An amount in cents is seldom under 100, and a percentage seldom over.
        in_smaller_unit = np.abs(undone.quantiles([0.05, 0.95])).max() * max(change.factor, 1)
        if spec.unit == "%" or in_smaller_unit <= 101:
            units = ("a percentage", "a fraction")
    if units is None:
        return None
    return " for ".join(units if change.factor > 1 else reversed(units))


def _new_codes(
    spec: FieldSpec, before: FieldProfile, now: FieldProfile, test: Significance
) -> Finding | None:
    old, new = before.histogram, now.histogram
    if spec.kind != "int" or min(old.precision, new.precision) < FINEST or len(old.keys) > _MAX_CODES:
        return None
    if old.counts.min() < _MIN_CODE_SHARE * old.total:
        return None
    is_new = ~np.isin(new.keys, old.keys)
    known = new.without(is_new)
    if known.total and shift(spec.name, before, replace(now, histogram=known), test):
        return None
    finding = new_values(spec.name, _as_labels(old), _as_labels(new), test, quote=False)
    return finding and replace(finding, marked=tuple(new.values[is_new].tolist()))


def _as_labels(histogram: Histogram) -> Labels:
    counts: Counter[str] = Counter()
    for value, count in zip(histogram.values.tolist(), histogram.counts.tolist(), strict=True):
        counts[number(value, digits=5)] += count
    return Labels(dict(counts.most_common()), histogram.total)
