"""Aggregates, written the slow and obvious way: scan the rows that a table serves, for each feature.

This imports nothing from Colonnade.
"""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from math import copysign, fsum, sqrt
from statistics import variance
from typing import NamedTuple

TICK = timedelta(microseconds=1)


class Feature(NamedTuple):
    function: str
    field: str | None = None
    within: timedelta | None = None
    where: dict | None = None
    zero: object = 0  # the sum of no values, which says the field's type


class Event(NamedTuple):
    time: datetime
    rank: int | str  # of its key
    row: dict


def instant(when, zone=UTC):
    """A date is its day's last microsecond."""
    if isinstance(when, datetime):
        return when
    return datetime.combine(when + timedelta(days=1), time(), zone).astimezone(UTC) - TICK


def rank(*key):
    """A lone int key goes by its number, and any other by its text."""
    if len(key) == 1:
        return key[0]
    return "|".join(str(part).replace("%", "%25").replace("|", "%7C") for part in key)


def aggregate(features, events, end):
    """The features of one group, whose `events` are the rows that its table serves."""
    past = sorted((event for event in events if event.time < end), key=lambda event: event[:2])
    return {name: compute(feature, past, end) for name, feature in features.items()}


def compute(feature, events, end):
    if feature.within is not None:
        start = end - feature.within
        events = [event for event in events if event.time >= start]
    for field, wanted in (feature.where or {}).items():
        allowed = wanted if isinstance(wanted, list) else [wanted]
        events = [event for event in events if event.row.get(field) in allowed]
    if feature.function == "SinceLast":
        return (end - events[-1].time) // TICK / 1e6 if events else None
    values = [event.row.get(feature.field) if feature.field else 1 for event in events]
    return summarise(feature, [value for value in values if value is not None])


def summarise(feature, values):
    match feature.function:
        case "Count":
            return len(values)
        case "Distinct":
            return len(set(values))
        case "Sum" if isinstance(feature.zero, float):
            return fsum(values) + 0.0
        case "Sum":
            return sum(values, feature.zero)
        case _ if not values:
            return None
        case "Mean" if isinstance(values[0], float):
            return (fsum(values) + 0.0) / len(values)
        case "Mean":
            return float(Fraction(sum(values)) / len(values))
        case "Std":
            exact = values if isinstance(values[0], float) else [Fraction(value) for value in values]
            return sqrt(variance(exact)) if len(values) > 1 else None
        case "Min":
            return min(values, key=order)
        case "Max":
            return max(values, key=order)
        case "Last":
            return values[-1]
    raise ValueError(feature.function)


def order(value):
    """-0.0 is below 0.0."""
    return value, copysign(1, value) if isinstance(value, float) else 0


def bits(row, names):
    """Text that is equal only for values of one type, sign and scale."""
    return {name: spell(row[name]) for name in names}


def spell(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    return f"Decimal {value:f}" if isinstance(value, Decimal) else repr(value)
