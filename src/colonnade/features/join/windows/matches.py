"""Which rows count for which questions, and the counts, sums and extremes over them.

A question may have millions of rows, so the pairs are never listed. Questions are in order of group and end,
and most rows can be put in an order where each question has a slice of them. Any other row, such as one that
came late, has a slice of the questions instead.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.features.read.periods import Mask
from colonnade.features.storage.columns import Ints

Within = int | None
LOWEST = np.iinfo(np.int64).min


class Spans(NamedTuple):
    """Each row counts for the questions from its start up to its stop. A row's spans never overlap."""

    rows: Ints
    starts: Ints
    stops: Ints

    def where(self, kept: Mask) -> "Spans":
        return Spans(self.rows[kept], self.starts[kept], self.stops[kept])

    @classmethod
    def of(cls, parts: Iterable["Spans"]) -> "Spans":
        """All the spans that are not empty."""
        spans = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return spans.where(spans.starts < spans.stops)


@dataclass(frozen=True)
class Matches:
    """In a window, question q has `rows[lows[within][q] : highs[q]]`, and the rows of `spans[within]`.

    Neither bound ever falls. Each method takes a value for every row, and answers for every window.
    """

    rows: Ints
    lows: Mapping[Within, Ints]
    highs: Ints
    spans: Mapping[Within, Spans]

    def within(self, windows: Iterable[Within]) -> Self:
        lows = {within: self.lows[within] for within in windows}
        return type(self)(self.rows, lows, self.highs, {within: self.spans[within] for within in lows})

    def where(self, kept: Mask) -> Self:
        is_kept = kept[self.rows]
        places = _running_sums(is_kept.astype(np.int64))
        return type(self)(
            self.rows[is_kept],
            {within: places[lows] for within, lows in self.lows.items()},
            places[self.highs],
            {within: spans.where(kept[spans.rows]) for within, spans in self.spans.items()},
        )

    def counts(self) -> dict[Within, Ints]:
        return {
            within: self.highs - self.lows[within] + _depths(spans.starts, spans.stops, len(self.highs))
            for within, spans in self.spans.items()
        }

    def sums(self, values: NDArray[Any]) -> dict[Within, NDArray[Any]]:
        """Of Python's integers, or of 64-bit ones. Those may wrap on the way, if each answer fits."""
        running, sums = _running_sums(values[self.rows]), {}
        at_highs = running[self.highs]
        for within, spans in self.spans.items():
            sums[within] = at_highs - running[self.lows[within]]
            if len(spans.rows):
                steps = np.zeros(len(self.highs) + 1, dtype=values.dtype)
                np.add.at(steps, spans.starts, values[spans.rows])
                np.subtract.at(steps, spans.stops, values[spans.rows])
                sums[within] += steps[:-1].cumsum()
        return sums

    def maxima(self, values: Ints) -> dict[Within, Ints]:
        """`LOWEST` where there are no rows. Any slice is two of one power of two, which may overlap."""
        maxima = {within: self._span_maxima(spans, values) for within, spans in self.spans.items()}
        levels = {within: _levels(self.highs - lows) for within, lows in self.lows.items()}
        table = values[self.rows]
        for level in range(max(int(each.max(initial=-1)) for each in levels.values()) + 1):
            if level:
                table = np.maximum(table[: -(1 << level - 1)], table[1 << level - 1 :])
            for within, found in maxima.items():
                asked = np.flatnonzero(levels[within] == level)
                halves = table[self.lows[within][asked]], table[self.highs[asked] - (1 << level)]
                found[asked] = np.maximum(found[asked], np.maximum(*halves))
        return maxima

    def distinct(self, codes: Ints) -> dict[Within, Ints]:
        """How many different codes. Where the spans of one code overlap, the later is cut short."""
        size, distinct = len(self.highs), {}
        firsts = first_above(self.highs, len(self.rows))
        for within, others in self.spans.items():
            spans = Spans.of([Spans(self.rows, firsts, first_above(self.lows[within], len(firsts))), others])
            offsets = codes[spans.rows] * (size + 1)
            starts, stops = np.sort(offsets + spans.starts), np.sort(offsets + spans.stops)
            starts[1:] = np.maximum(starts[1:], stops[:-1])
            distinct[within] = _depths(starts % (size + 1), stops % (size + 1), size)
        return distinct

    def _span_maxima(self, spans: Spans, values: Ints) -> Ints:
        levels, table = _levels(spans.stops - spans.starts), np.full(len(self.highs), LOWEST)
        for level in range(int(levels.max(initial=-1)), -1, -1):
            table[1 << level :] = np.maximum(table[1 << level :], table[: -(1 << level)])
            rows, starts, stops = spans.where(levels == level)
            np.maximum.at(table, starts, values[rows])
            np.maximum.at(table, stops - (1 << level), values[rows])
        return table


def first_above(bounds: Ints, size: int) -> Ints:
    """For each place below `size`, the first of the sorted bounds that is above it. None exceeds `size`."""
    return np.repeat(np.arange(len(bounds) + 1), np.diff(bounds, prepend=0, append=size))


def _running_sums(values: NDArray[Any]) -> NDArray[Any]:
    running = np.zeros(len(values) + 1, dtype=values.dtype)
    np.cumsum(values, out=running[1:])
    return running


def _depths(starts: Ints, stops: Ints, size: int) -> Ints:
    """How many spans cover each place."""
    return (np.bincount(starts, minlength=size)[:size] - np.bincount(stops, minlength=size)[:size]).cumsum()


def _levels(lengths: Ints) -> NDArray[np.int8]:
    """The greatest power of two in each length, as its exponent, or -1."""
    return (np.frexp(lengths)[1] - 1).astype(np.int8)
