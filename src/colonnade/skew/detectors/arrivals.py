"""Skew in how a field arrives: as text or as a number, null, or left to its default."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from colonnade.contracts.frames import Way
from colonnade.skew.detectors.finding import FieldComparison, Finding, quoted
from colonnade.skew.detectors.shifts import commonest_in
from colonnade.skew.detectors.significance import Significance
from colonnade.skew.profile.profiles import FieldProfile, Rate
from colonnade.theme import percent


@dataclass(frozen=True)
class _Mover:
    """The one value whose share has changed most, and the field on both sides without it."""

    shown: str
    gain: float
    before: FieldProfile
    now: FieldProfile


def changed_type(field: FieldComparison) -> Iterator[Finding]:
    """Numbers that now come as text, or the reverse."""
    name, before, now = field.spec.name, field.before, field.now
    way: Way = "text" if now.rate("text").share > before.rate("text").share else "number"
    old, new = before.rate(way), now.rate(way)
    if field.test.by_rows.moved(old, new):
        message = (
            f"{name}: {percent(new.share)} of values arrive as {'text' if way == 'text' else 'numbers'}, "
            f"against {percent(old.share)} in training: has the sender changed?"
        )
        share, examples = new.share - old.share, now.first_rows.get(way, ())
        yield Finding(field=name, kind="coercion", message=message, share=share, examples=examples)


def changed_nulls(field: FieldComparison) -> Iterator[Finding]:
    """More or fewer nulls, with the table or the placeholder that explains them."""
    name, before, now, test = field.spec.name, field.before, field.now, field.test
    old, new = before.rate("null"), now.rate("null")
    # Neither failed lookups nor a field's first nulls are the luck of which table rows were served.
    failed = field.failing_table is not None and new.share > old.share
    if not (test.by_rows if failed or not old.count else test).moved(old, new):
        return
    change = new.share - old.share
    message = f"{name}: {percent(new.share)} of values are null, against {percent(old.share)} in training"
    mover = _mover(before, now, test, direction=-change)
    if failed:
        message += f': rows missing or expired in "{field.failing_table}"?'
    elif mover and 0.7 < mover.gain / abs(change) < 1.3:
        message += f": {mover.shown} for null?" if change < 0 else f": null for {mover.shown}?"
        field.before, field.now = mover.before, mover.now
    yield _missing(name, message, change, now.first_rows.get("null") or now.first_rows.get("default", ()))


def changed_defaults(field: FieldComparison) -> Iterator[Finding]:
    """More or fewer rows that leave the field to its default."""
    spec, before, now = field.spec, field.before, field.now
    # A field that defaults to None is null either way, so its null rate says it all.
    has_default = not spec.required and (spec.default is not None or spec.default_factory is not None)
    old, new = before.rate("default"), now.rate("default")
    if not (has_default and field.test.moved(old, new)):
        return
    change = new.share - old.share
    left = f"{percent(new.share)} of rows leave it to its default"
    message = f"{spec.name}: {left}, against {percent(old.share)} in training"
    if mover := _mover(before, now, field.test, direction=change):
        field.before, field.now = mover.before, mover.now
    yield _missing(spec.name, message, change, now.first_rows.get("default", ()))


def _missing(name: str, message: str, change: float, rows: tuple[str, ...]) -> Finding:
    examples = rows if change > 0 else ()
    return Finding(field=name, kind="missing", message=message, share=abs(change), examples=examples)


def _mover(before: FieldProfile, now: FieldProfile, test: Significance, *, direction: float) -> _Mover | None:
    labels = list(before.labels | now.labels)
    old_bins, new_bins = before.histogram.beside(now.histogram)
    old, new = old_bins.counts, new_bins.counts
    if labels:
        old, new = (np.array([side.labels.get(label, 0) for label in labels]) for side in (before, now))
    if not old.sum() or not new.sum():
        return None
    gains = np.sign(direction) * (new / now.rows - old / before.rows)
    at = int(gains.argmax())
    if not test.moved(Rate(old[at], before.present), Rate(new[at], now.present)):
        return None

    def rest(side: FieldProfile, dropped: int) -> FieldProfile:
        side = replace(side, present=side.present - dropped)
        if labels:
            return replace(side, labels={k: count for k, count in side.labels.items() if k != labels[at]})
        bins = side.histogram.at(old_bins.precision)
        return replace(side, histogram=bins.without(bins.keys == old_bins.keys[at]))

    shown = quoted(labels[at], labels) if labels else commonest_in(new_bins, at, now)
    if before.role in ("text", "list"):
        shown = f"a length of {shown}"
    return _Mover(shown, float(gains[at]), rest(before, int(old[at])), rest(now, int(new[at])))
