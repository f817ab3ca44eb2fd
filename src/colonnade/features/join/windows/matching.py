"""Matches rows with questions: by group, by window, and by what each question could see."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from colonnade.features.join.windows.matches import LOWEST, Matches, Spans, Within, first_above
from colonnade.features.storage.columns import Ints

MAX_TESTED_PAIRS = 2**21


class Points(NamedTuple):
    """Rows with their times, or questions with their ends. Groups are numbered from 0."""

    groups: Ints
    times_us: Ints


class Sight(NamedTuple):
    """A question sees a row only if `since <= limit < until`. Either bound may be absent."""

    limits: Ints
    since: Ints | None
    until: Ints | None


class _Scale:
    """Packs a group and a value into one integer, which sorts as the pair does.

    Any other value is packed so that it is above just those given ones that it exceeds.
    """

    def __init__(self, groups: int, values: Ints) -> None:
        self._least, self._most = (int(values.min()), int(values.max()) + 1) if len(values) else (0, 0)
        self._width = self._most - self._least + 1
        self._distinct = None
        if self._width * groups >= 2**63:
            self._distinct = np.unique(values)
            self._width = len(self._distinct) + 1

    def pack(self, groups: Ints, values: Ints) -> Ints:
        if self._distinct is None:
            packed = values.clip(self._least, self._most)
            packed -= self._least
        else:
            packed = np.searchsorted(self._distinct, values)
        packed += groups * self._width
        return packed

    def unpack(self, groups: Ints, packed: Ints) -> Ints:
        values = packed - groups * self._width
        return values + self._least if self._distinct is None else self._distinct[values]


class _Limits:
    """One sight of questions that are in order of their ends, along which its limits need not rise."""

    def __init__(self, groups: int, asked_groups: Ints, limits: Ints) -> None:
        self._scale = _Scale(groups, limits)
        self.limits = limits
        packed = self._scale.pack(asked_groups, limits)
        self._most = np.maximum.accumulate(packed)
        self._least = np.minimum.accumulate(packed[::-1])[::-1].copy()
        self.most_so_far = self._scale.unpack(asked_groups, self._most)
        self.least_from_here = self._scale.unpack(asked_groups, self._least)

    def reaching(self, groups: Ints, bounds: Ints) -> tuple[Ints, Ints]:
        """In each group, the first question to reach its bound, and the first from which all do."""
        packed = self._scale.pack(groups, bounds)
        return np.searchsorted(self._most, packed), np.searchsorted(self._least, packed)


class Matcher:
    """Finds the `Matches` of questions with some rows."""

    def __init__(self, rows: Points, *, groups: int, windows: Collection[Within]) -> None:
        self._scale = _Scale(groups, rows.times_us)
        packed = self._scale.pack(*rows)
        self._order = np.argsort(packed)
        self._packed = packed[self._order]
        self._row_groups = rows.groups
        self._groups = groups
        self._windows = windows

    def match(self, questions: Points, sights: Sequence[Sight]) -> Iterator[tuple[Ints, Matches]]:
        """The places of some of the questions, with their matches, until all have come."""
        ends = _Scale(self._groups, questions.times_us).pack(*questions)
        sights = [
            Sight(limits, *(None if bound is None else bound[self._order] for bound in bounds))
            for limits, *bounds in sights
        ]
        parts = [np.argsort(ends)]
        while parts:
            asked = parts.pop()
            own = [sight._replace(limits=sight.limits[asked]) for sight in sights]
            if matches := self._match(Points(questions.groups[asked], questions.times_us[asked]), own):
                yield asked, matches
                continue
            # Questions with nearer limits differ on fewer rows.
            halves = np.array_split(np.lexsort([sight.limits for sight in reversed(own)]), 2)
            parts += [asked[np.sort(half)] for half in halves]

    def _match(self, questions: Points, sights: Sequence[Sight]) -> Matches | None:
        """`None` if too many pairs of a row and a question would have to be tested one by one."""
        groups, ends_us = questions
        highs = self._rows_before(groups, ends_us)
        lows = {
            within: self._rows_before(groups, ends_us - within if within else np.full_like(ends_us, LOWEST))
            for within in self._windows
        }
        size = len(self._order)
        starts, stops = first_above(highs, size), first_above(lows[widest(self._windows)], size)
        is_due = starts < stops
        is_steady = is_due.copy()
        tests = []
        for sight in sights:
            limits = _Limits(self._groups, groups, sight.limits)
            for bound, is_since in ((sight.since, True), (sight.until, False)):
                if bound is not None:
                    if is_since:
                        is_steady &= bound <= limits.least_from_here.take(starts, mode="clip")
                    else:
                        is_steady &= bound > limits.most_so_far.take(stops - 1, mode="clip")
                    tests.append((limits, bound, is_since))
        rest = np.flatnonzero(is_due & ~is_steady)
        due = Spans(rest, starts[rest], stops[rest])
        if (seen := _seen(due, self._row_groups[self._order[rest]], tests)) is None:
            return None
        spans = {}
        for within, its_lows in lows.items():
            its_stops = np.minimum(seen.stops, np.searchsorted(its_lows, seen.rows, side="right"))
            spans[within] = Spans.of([Spans(self._order[seen.rows], seen.starts, its_stops)])
        places = np.zeros(size + 1, dtype=np.int64)
        np.cumsum(is_steady, out=places[1:])
        steady_lows = {within: places[its_lows] for within, its_lows in lows.items()}
        return Matches(self._order[is_steady], steady_lows, places[highs], spans)

    def _rows_before(self, groups: Ints, times_us: Ints) -> Ints:
        return np.searchsorted(self._packed, self._scale.pack(groups, times_us))


def widest(windows: Collection[Within]) -> Within:
    return None if None in windows else max(filter(None, windows))


def _seen(due: Spans, groups: Ints, tests: Sequence[tuple[_Limits, Ints, bool]]) -> Spans | None:
    """The parts of these spans whose questions see the row. Each test is of a `since`, or else an `until`."""
    rows, starts, stops = due
    sure_starts, sure_stops = starts, stops
    for limits, bound, is_since in tests:
        some, every = limits.reaching(groups, bound[rows])
        if is_since:
            starts, sure_starts = np.maximum(starts, some), np.maximum(sure_starts, every)
        else:
            stops, sure_stops = np.minimum(stops, every), np.minimum(sure_stops, some)
    sure_starts = np.minimum(sure_starts, stops)
    sure_stops = np.maximum(sure_stops, sure_starts)
    unsure = Spans.of([Spans(rows, starts, sure_starts), Spans(rows, sure_stops, stops)])
    lengths = unsure.stops - unsure.starts
    if (pairs := int(lengths.sum())) > MAX_TESTED_PAIRS:
        return None
    tested = np.repeat(unsure.rows, lengths)
    asked = np.arange(pairs) + np.repeat(unsure.stops - lengths.cumsum(), lengths)
    passed = np.ones(pairs, dtype=bool)
    for limits, bound, is_since in tests:
        passed &= (bound[tested] <= limits.limits[asked]) == is_since
    return Spans.of([Spans(rows, sure_starts, sure_stops), Spans(tested, asked, asked + 1).where(passed)])
