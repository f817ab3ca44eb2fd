"""Skew in how a field arrives: as text or as a number, null, or left to its default."""

from dataclasses import dataclass, replace

import numpy as np

from colonnade.contracts.frames import Way
from colonnade.skew.evidence import Bar, Rate
from colonnade.skew.finding import Finding
from colonnade.skew.profile import FieldProfile
from colonnade.skew.shifts import commonest_in
from colonnade.skew.tally import Tally
from colonnade.skew.wording import quoted
from colonnade.theme import percent


@dataclass(frozen=True)
class Absence:
    """A `missing` finding, and the field's values in training and now without those that it explains."""

    finding: Finding
    before: FieldProfile
    now: FieldProfile


@dataclass(frozen=True)
class _Mover:
    """The one value whose share has changed most."""

    shown: str
    gain: float
    before: FieldProfile
    now: FieldProfile


def rate_of(way: Way, field: FieldProfile | Tally) -> Rate:
    typed = field.as_text + field.as_numbers
    match way:
        case "text":
            return Rate(field.as_text, typed)
        case "number":
            return Rate(field.as_numbers, typed)
        case "null":
            return Rate(field.nulls, field.present + field.nulls)
    return Rate(field.defaults, field.arrived)


def coercion(name: str, before: FieldProfile, now: FieldProfile, bar: Bar) -> Finding | None:
    way: Way = "text" if rate_of("text", now).share > rate_of("text", before).share else "number"
    old, new = rate_of(way, before), rate_of(way, now)
    if not bar.moved(old, new):
        return None
    message = (
        f"{name}: {percent(new.share)} of values arrive as {'text' if way == 'text' else 'numbers'}, "
        f"against {percent(old.share)} in training: has the sender changed?"
    )
    examples = now.first_rows.get(way, ())
    return Finding(
        field=name, kind="coercion", message=message, share=new.share - old.share, examples=examples
    )


def moved_nulls(
    name: str, before: FieldProfile, now: FieldProfile, bar: Bar, *, failing_table: str | None
) -> Absence | None:
    """`failing_table` is the field's table, if more lookups in it find nothing than did in training."""
    old, new = rate_of("null", before), rate_of("null", now)
    # Neither failed lookups nor a field's first nulls are the luck of which table rows were served.
    failed = failing_table is not None and new.share > old.share
    if not (bar.by_rows if failed or not old.count else bar).moved(old, new):
        return None
    change = new.share - old.share
    message = f"{name}: {percent(new.share)} of values are null, against {percent(old.share)} in training"
    mover = _mover(before, now, bar, direction=-change)
    if failed:
        message += f': rows missing or expired in "{failing_table}"?'
    elif mover and 0.7 < mover.gain / abs(change) < 1.3:
        message += f": {mover.shown} for null?" if change < 0 else f": null for {mover.shown}?"
        before, now = mover.before, mover.now
    rows = now.first_rows.get("null") or now.first_rows.get("default", ())
    return Absence(_missing(name, message, change, rows), before, now)


def moved_defaults(name: str, before: FieldProfile, now: FieldProfile, bar: Bar) -> Absence | None:
    old, new = rate_of("default", before), rate_of("default", now)
    if not bar.moved(old, new):
        return None
    change = new.share - old.share
    left = f"{percent(new.share)} of rows leave it to its default"
    message = f"{name}: {left}, against {percent(old.share)} in training"
    if mover := _mover(before, now, bar, direction=change):
        before, now = mover.before, mover.now
    return Absence(_missing(name, message, change, now.first_rows.get("default", ())), before, now)


def _missing(name: str, message: str, change: float, rows: tuple[str, ...]) -> Finding:
    examples = rows if change > 0 else ()
    return Finding(field=name, kind="missing", message=message, share=abs(change), examples=examples)


def _mover(before: FieldProfile, now: FieldProfile, bar: Bar, *, direction: float) -> _Mover | None:
    labels = list(before.labels | now.labels)
    old_bins, new_bins = before.histogram.beside(now.histogram)
    old, new = old_bins.counts, new_bins.counts
    if labels:
        old, new = (np.array([side.labels.get(label, 0) for label in labels]) for side in (before, now))
    if not old.sum() or not new.sum():
        return None
    gains = np.sign(direction) * (new / now.rows - old / before.rows)
    at = int(gains.argmax())
    if not bar.moved(Rate(old[at], before.present), Rate(new[at], now.present)):
        return None

    def rest(side: FieldProfile, dropped: int) -> FieldProfile:
        side = replace(side, present=side.present - dropped)
        if labels:
            return replace(side, labels={k: count for k, count in side.labels.items() if k != labels[at]})
        bins = side.histogram.at(old_bins.precision)
        return replace(side, histogram=bins.without(bins.keys == old_bins.keys[at]))

    shown = quoted(labels[at]) if labels else commonest_in(new_bins, at, now)
    if before.role in ("text", "list"):
        shown = f"a length of {shown}"
    return _Mover(shown, float(gains[at]), rest(before, int(old[at])), rest(now, int(new[at])))
