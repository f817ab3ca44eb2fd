"""The geometry of each field's plots of training against current."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, log10

import numpy as np
from numpy.typing import NDArray

from colonnade.contracts.frames import Way
from colonnade.skew.detectors.finding import (
    Finding,
    Kind,
    measure,
    measures,
    moment,
    quoted,
    shortened,
)
from colonnade.skew.profile.histogram import Floats, Histogram
from colonnade.skew.profile.profiles import FieldProfile, Rate, Role
from colonnade.theme import number
from colonnade.theme.scales import round_values

_COLUMNS = 22
_MAX_BARS = 6
# As shares of the narrowest plot's width: one character of a tick, and how far a tick may stick out.
_CHARACTER, _MARGIN = 0.025, 0.05
_CAPTIONS: dict[Role, str] = {"text": "length", "list": "length", "vector": "magnitude"}
_RATES: list[tuple[Way, str, Kind]] = [
    ("null", "null", "missing"),
    ("default", "left to default", "missing"),
    ("text", "sent as text", "coercion"),
]


@dataclass(frozen=True)
class Pair:
    """One label's share in training and now. `odd` is true if a finding concerns it."""

    label: str
    before: float
    now: float
    odd: bool = False


@dataclass(frozen=True)
class Bars:
    """A bar chart, with a pair of bars for each value."""

    pairs: list[Pair]
    full_share: float
    # The values left out, as one. It has no bar, which would dwarf the others.
    rest: Pair | None = None


@dataclass(frozen=True)
class Columns:
    """A histogram, with a pair of columns for each range of values."""

    pairs: list[Pair]
    full_share: float
    # Each is a position from 0 to 1, and its label.
    ticks: list[tuple[float, str]]
    caption: str


def plots_of(before: FieldProfile, now: FieldProfile, findings: Sequence[Finding]) -> list[Columns | Bars]:
    kinds = {finding.kind for finding in findings}
    plots: list[Columns | Bars] = []
    marked = [each for finding in findings for each in finding.marked]
    if before.labels or now.labels:
        plots.append(_bars(_label_pairs(before, now, marked), skewed=bool(kinds)))
    elif before.histogram.total or now.histogram.total:
        plots.append(_histogram_plot(before, now, np.array(marked, dtype=np.float64)))
    rates = [
        Pair(label, before.rate(way).share, now.rate(way).share, odd=kind in kinds)
        for way, label, kind in _RATES
        if kind in kinds or kind == "missing"
        if before.rate(way).count or now.rate(way).count
    ]
    return [*plots, Bars(rates, 1.0)] if rates else plots


def _label_pairs(before: FieldProfile, now: FieldProfile, marked: list[str | float]) -> list[Pair]:
    def share(side: FieldProfile, label: str) -> float:
        return Rate(side.labels.get(label, 0), side.present).share

    return [
        Pair(label, share(before, label), share(now, label), label in marked)
        for label in before.labels | now.labels
    ]


def _bars(pairs: list[Pair], *, skewed: bool) -> Bars:
    """The values that a finding names, then the commonest or most changed ones."""
    odd, others = [pair for pair in pairs if pair.odd], [pair for pair in pairs if not pair.odd]
    room, rest = max(_MAX_BARS - len(odd), 0), None
    if len(others) > room + 1:
        others.sort(key=lambda pair: -pair.before - 10 * abs(pair.now - pair.before) * skewed)
        others, left_out = sorted(others[:room], key=lambda pair: -pair.before), others[room:]
        shares = sum(pair.before for pair in left_out), sum(pair.now for pair in left_out)
        rest = Pair(f"{len(left_out):,} others", *shares)
    labels = [pair.label for pair in odd + others]
    shown = [replace(pair, label=_shown(pair.label, labels)) for pair in odd + others]
    return Bars(shown, _largest(shown), rest)


def _shown(label: str, beside: list[str]) -> str:
    is_plain = label and label == label.strip() and label.isprintable()
    return shortened(label, beside) if is_plain else quoted(label, beside)


def _largest(pairs: list[Pair]) -> float:
    return max(max(pair.before, pair.now) for pair in pairs)


def _histogram_plot(before: FieldProfile, now: FieldProfile, marked: Floats) -> Columns | Bars:
    old, new = before.histogram.beside(now.histogram)
    if len(old.keys) <= _MAX_BARS + 1:
        prefix = f"{_CAPTIONS[now.role]} " if now.role in _CAPTIONS else ""
        labels = [prefix + label for label in measures(old.values.tolist(), now.role, digits=5)]
        shares = [(side.counts / max(side.total, 1)).tolist() for side in (old, new)]
        pairs = _pairs(labels, shares, odd=old.edges[1][:-1].searchsorted(marked))
        return Bars(pairs, _largest(pairs))
    sides = before.histogram, now.histogram
    axis = _Axis([side for side in sides if side.total], now.role, whole=bool(len(marked)))
    labels = [f"from {label}" for label in measures(axis.edges[:-1].tolist(), now.role, digits=3)]
    pairs = _pairs(labels, list(map(axis.shares, sides)), odd=axis.edges[1:-1].searchsorted(marked))
    caption = [_CAPTIONS.get(now.role), "log scale" if axis.knee else None]
    return Columns(pairs, _largest(pairs), axis.ticks(), ", ".join(filter(None, caption)))


def _pairs(labels: list[str], shares: list[list[float]], *, odd: NDArray[np.intp]) -> list[Pair]:
    return [
        Pair(label, before, now, at in odd)
        for at, (label, before, now) in enumerate(zip(labels, *shares, strict=True))
    ]


class _Axis:
    """Linear, unless the values span so much that it must be logarithmic beyond a `knee` near zero."""

    def __init__(self, sides: list[Histogram], role: Role, *, whole: bool) -> None:
        self._role = role
        cut = 0.0005 if whole else 0.005
        ends = np.array([side.quantiles([cut, 0.25, 0.75, 1 - cut]) for side in sides])
        low, high = float(ends.min()), float(ends.max())
        middle = float((ends[:, 2] - ends[:, 1]).min())
        sizes = np.abs(np.concatenate([side.quantiles(np.linspace(0.05, 0.95, 19)) for side in sides]))
        wide = role != "time" and 0 < 15 * middle < high - low and low < high / 10
        self.knee = (low / 10 if low > 0 else float(np.quantile(sizes[sizes > 0], 0.3))) if wide else None
        self.edges = self._whole_number_edges(sides, low, high)
        if not len(self.edges):
            start, end = self._scaled(np.array([low, high if high > low else low + max(abs(low), 1)]))
            spaced = np.linspace(start, end, _COLUMNS + 1)
            self.edges = np.sinh(spaced) * self.knee if self.knee else spaced

    def _whole_number_edges(self, sides: list[Histogram], low: float, high: float) -> Floats:
        """Edges that give each column the same number of integers, or none if that is no concern."""
        values = np.concatenate([side.values for side in sides])
        if self.knee or not 1 < high - low <= 200 or np.abs(values - values.round()).max() > 0.01:
            return np.empty(0)
        step = ceil((high - low + 1) / (_COLUMNS + 3))
        return np.arange(round(low) - 0.5, round(high) + step, step, dtype=np.float64)

    def _scaled(self, values: Floats) -> Floats:
        return np.arcsinh(values / self.knee) if self.knee else values

    def shares(self, histogram: Histogram) -> list[float]:
        """The share of values in each column. The outer two take in what lies beyond them."""
        if not histogram.total:
            return [0.0] * (len(self.edges) - 1)
        upto = histogram.counts.cumsum() / histogram.total
        points = np.column_stack(histogram.edges).ravel()
        below = np.column_stack([upto - histogram.counts / histogram.total, upto]).ravel()
        inner = np.interp(self.edges[1:-1], points, below)
        return [max(float(share), 0.0) for share in np.diff(inner, prepend=0, append=1).round(9)]

    def ticks(self) -> list[tuple[float, str]]:
        low, high = self.edges[0], self.edges[-1]
        if self._role == "time":
            if high - low <= 3:
                return [(at, moment(low + at * (high - low))) for at in (0.22, 0.78)]
            return [(at, measure(low + at * (high - low), "time")) for at in (0.15, 0.5, 0.85)]
        if self.knee:
            powers = 10.0 ** np.arange(ceil(log10(self.knee)), floor(log10(max(-low, high))) + 1)
            values = np.concatenate([-powers[::-1], [0], powers])
        else:
            values = np.array(round_values(low, high, most_steps=5))
        start, end = self._scaled(np.array([low, high]))
        places_of = (self._scaled(values) - start) / (end - start)
        inside = {
            float(at): float(value)
            for at, value in zip(places_of, values, strict=True)
            if -0.01 <= at <= 0.98
        }
        # Either every large tick is shortened or none is: "1k" beside "1,010" reads badly.
        shorten = all(_short(value) for value in inside.values() if abs(value) >= 1e3)
        kept: list[tuple[float, str]] = []
        for at, value in inside.items():
            label = (shorten and _short(value)) or number(value)
            room = _CHARACTER * len(label)
            fits = room / 2 - _MARGIN < min(at, 1 - at)
            if fits and (not kept or at - kept[-1][0] > max(0.16, room + _CHARACTER)):
                kept.append((at, label))
        return kept


def _short(value: float) -> str | None:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e12 and len(text := number(abs(value) / size, digits=8)) <= 3:
            return f"{'-' * (value < 0)}{text}{suffix}"
    return None
