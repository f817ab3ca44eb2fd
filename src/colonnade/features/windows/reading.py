"""A stored group's features, for windows that end at any time."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from colonnade.features.declarations.definition import AggregateDefinition
from colonnade.features.declarations.keys import key_parser
from colonnade.features.declarations.schema import Expiry, TableSchema
from colonnade.features.times import DAY_US, day_end_us
from colonnade.features.windows.group import Group
from colonnade.features.windows.layout import Layout, Series
from colonnade.features.windows.summaries import Rule, feature_rule


class GroupFeatures:
    """Works out an aggregate's features. Those of one span share a cover, and those of one series a tally."""

    def __init__(self, definition: AggregateDefinition, schema: TableSchema, expiry: Expiry | None) -> None:
        self.layout = layout = Layout(definition, schema)
        self._expiry, self._day_end_us = expiry, partial(day_end_us, timezone=schema.timezone)
        self._has_dates = schema.is_date(definition.time)
        self._names = dict.fromkeys((*definition.by, *(window.name for window in definition.windows)))
        self._since_last = [window.name for window in definition.windows if window.function == "since_last"]
        self._key_cells = key_parser(definition.by, [schema.description[name].kind for name in definition.by])
        spans: dict[float, dict[tuple[int, bool], tuple[Series, bool, list[tuple[str, Rule]]]]] = {}
        for window in definition.windows:
            series, is_distinct = layout.series_of(window), window.function == "distinct"
            tallies = spans.setdefault(window.within_us or inf, {})
            tally = tallies.setdefault((series.column, is_distinct), (series, is_distinct, []))
            tally[2].append((window.name, feature_rule(window, series.type)))
        self._spans = [(within_us, list(tallies.values())) for within_us, tallies in spans.items()]

    def of(self, key_text: str, group: Group, *, now_us: int, end_us: int) -> dict[str, Any]:
        """The group's key and features, from the rows that have not expired at `now_us`."""
        cells = self._names | self._key_cells(key_text)
        has_dates, unexpired = self._has_dates, -inf if self._expiry is None else self._unexpired(now_us)
        end = _first_day(end_us, self._day_end_us) if has_dates else end_us
        for within_us, tallies in self._spans:
            start = end_us - within_us
            if has_dates and start > -inf:
                start = _first_day(int(start), self._day_end_us)
            leaves, branches = group.cover(start if start > unexpired else unexpired, end)
            for series, is_distinct, rules in tallies:
                values, parts = group.tally(series, leaves, branches)
                if is_distinct and branches:
                    parts = {"distinct": group.union(series.column, branches, span=within_us)}
                for name, rule in rules:
                    cells[name] = rule(values, parts)
        for name in self._since_last:
            if (time := cells[name]) is not None:
                cells[name] = (end_us - (self._day_end_us(time) if has_dates else time)) / 1e6
        return cells

    def _unexpired(self, now_us: int) -> int:
        """The first stored time whose row is still served."""
        assert self._expiry is not None
        if self._has_dates:
            return _first_day(now_us + 1, self._expiry.of, behind_us=self._expiry.ttl_us)
        return now_us + 1 - self._expiry.ttl_us


def _first_day(time_us: int, instant_us: Callable[[int], int], *, behind_us: int = 0) -> int:
    """The first day, as its midnight in UTC, whose instant is not before a time."""
    day_us = ((time_us - behind_us) // DAY_US - 2) * DAY_US
    while instant_us(day_us) < time_us:
        day_us += DAY_US
    return day_us
