"""A table's history as *versions*: each row that was written, with the span in which it won for its key.

History is in order of the rows' own keys. Versions stand alone, and so can be shuffled by group.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.features.declarations.definition import AggregateDefinition
from colonnade.features.declarations.keys import key_text_column
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.join.spill import SpillStore
from colonnade.features.join.windows.matching import widest
from colonnade.features.read.periods import Reach, Vantage
from colonnade.features.read.timeline import Timeline
from colonnade.features.storage.columns import DELETED, EVENT, KEY, from_locals, picked, time_us
from colonnade.features.storage.history import KeySelection
from colonnade.features.storage.stored import StoredTable
from colonnade.features.times import DAY_US

TIME = "_time_us"


def since(axis: str) -> str:
    return f"_since {axis}"


def until(axis: str) -> str:
    """The column is null, or absent, for a version that nothing has beaten."""
    return f"_until {axis}"


def newest(field: str) -> str:
    """A field that was declared late, as the last row with the version's key and event time has it."""
    return f"_newest {field}"


def group_of(definition: AggregateDefinition, schema: TableSchema) -> pl.Expr:
    """A group as `KEY`: a lone int as a number, and any other as text. It is null if any part is."""
    kinds = [schema.description[field].kind for field in definition.by]
    group = pl.col(definition.by[0]) if kinds == ["int"] else key_text_column(definition.by, kinds)
    return group.alias(KEY)


def stored_fields(fields: Sequence[str], schema: TableSchema) -> list[str]:
    """Those that history has columns for, beside its key and its event time."""
    return [field for field in fields if field in schema.features]


def declared_late(definition: AggregateDefinition, stored: StoredTable) -> list[str]:
    """The fields that it reads, and that the table has at some time lacked."""
    return [
        field
        for field in stored_fields(definition.fields, stored.schema)
        if any(field not in declaration.fields for declaration in stored.declarations)
    ]


def backfilled(versions: pl.DataFrame, fields: Collection[str]) -> pl.DataFrame:
    return versions.with_columns(pl.col(newest(field)).alias(field) for field in fields)


def placed(versions: pl.DataFrame, definition: AggregateDefinition, schema: TableSchema) -> pl.DataFrame:
    """The versions that have a time, with that in `TIME` and their group in `KEY`."""
    times_us = versions.select(time_us(definition.time)).to_series()
    if schema.is_date(definition.time):
        times_us = from_locals(times_us + DAY_US, schema.timezone) - 1
    versions = versions.with_columns(group_of(definition, schema), times_us.alias(TIME))
    return versions.drop_nulls(TIME) if times_us.has_nulls() else versions


class Shuffled(NamedTuple):
    """What a `ShuffleTask` reports."""

    pieces: dict[int, str]
    """For each range of groups, the name of its versions in the spill store."""
    whole_from: dict[str, int]
    """For each axis, the least limit for which retention has left every winner."""


def whole_from(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """`Shuffled.whole_from` for the whole table, since what retention dropped may have been in any group."""
    limits: dict[str, int] = {}
    for part in parts:
        limits |= {axis: max(limit, limits.get(axis, limit)) for axis, limit in part.items()}
    return limits


@dataclass(frozen=True, kw_only=True)
class ShuffleTask:
    """Deals the versions of one range of the table's keys among the ranges of groups that are asked about."""

    name: str
    definition: AggregateDefinition
    keys: KeySelection
    groups: tuple[KeySelection, ...]
    reach: Reach
    vantage: Vantage

    def run(self, stored: StoredTable, spill: SpillStore) -> Shuffled:
        versions, limits = self.read(stored)
        pieces = {}
        for place, part in enumerate(self.deal(versions, stored)):
            # A range with no versions at all still needs their columns.
            if part.height or self.keys.start is None:
                pieces[place] = f"{self.name}-{place}"
                spill.put(pieces[place], part)
        return Shuffled(pieces, limits)

    def read(self, stored: StoredTable, *, also: Sequence[str] = ()) -> tuple[pl.DataFrame, dict[str, int]]:
        """The versions in the order of their keys, and `Shuffled.whole_from`. `also` names more fields."""
        schema, fields = stored.schema, list(dict.fromkeys([*self.definition.fields, *also]))
        events_from_us = self._events_from_us(schema)
        timeline = Timeline.read(stored, self.keys, fields, self.vantage, events_from_us=events_from_us)
        changes, axes, columns = timeline.changes, timeline.periods.axes(self.reach), []
        for axis in axes:
            columns.append(pl.Series(since(axis), timeline.available(axis)))
            if (beaten := timeline.beaten(axis)) is not None:
                columns.append(beaten.alias(until(axis)))
        if late := declared_late(self.definition, stored):
            places = timeline.newest()
            columns += [changes[field].gather(places).alias(newest(field)) for field in late]
        if timeline.periods.may_expire:
            fields.append(EVENT)
        versions = timeline.fields(fields).hstack(columns)
        if changes[DELETED].any():
            versions = versions.filter(~changes[DELETED])
        return versions, timeline.whole_from(axes)

    def deal(self, versions: pl.DataFrame, stored: StoredTable) -> list[pl.DataFrame]:
        """The versions of each range of groups, still in order.

        One whose group was declared late goes wherever that is, as served or as backfilled.
        """
        late = [field for field in declared_late(self.definition, stored) if field in self.definition.by]
        group = group_of(self.definition, stored.schema)
        places = [
            self._places(backfilled(versions, fields).select(group).to_series())
            for count in range(len(late) + 1)
            for fields in combinations(late, count)
        ]
        for each, earlier in combinations(reversed(places), 2):
            each[each == earlier] = len(self.groups)
        # NumPy sorts narrow integers by radix, which is quicker than Polars partitions.
        ranges = np.concatenate(places)
        stops = np.bincount(ranges, minlength=len(self.groups))[: len(self.groups)].cumsum().tolist()
        order = np.argsort(ranges, kind="stable")[: stops[-1]]
        if late:
            order %= max(versions.height, 1)
            order = np.concatenate([np.sort(part) for part in np.split(order, stops[:-1])])
        dealt = picked(versions, order)
        return [dealt[start:stop] for start, stop in pairwise([0, *stops])]

    def _events_from_us(self, schema: TableSchema) -> int | None:
        """A stored event time before which no row is in any window."""
        within_us = widest({window.within_us for window in self.definition.windows})
        if within_us is None or self.definition.time != schema.event_time:
            return None
        # A date is stored as its midnight in UTC, and its day ends less than two days after that.
        return self.reach.first_end_us - within_us - 2 * DAY_US * schema.is_date(schema.event_time)

    def _places(self, groups: pl.Series) -> NDArray[np.unsignedinteger]:
        """The range that each group is in, or one past the last if no question can be about it."""
        nowhere = len(self.groups)
        if all(each.only is not None for each in self.groups):
            listed = {group: place for place, each in enumerate(self.groups) for group in each.only or ()}
            known = pl.Series(list(listed), dtype=groups.dtype)
            places = groups.replace_strict(
                known, list(listed.values()), default=nowhere, return_dtype=pl.Int64
            )
            return places.to_numpy().astype(np.min_scalar_type(nowhere))
        cuts = sorted({cut for each in self.groups for cut in (each.start, each.stop) if cut is not None})
        asked = {each.start: place for place, each in enumerate(self.groups)}
        ranges = np.array([asked.get(start, nowhere) for start in (None, *cuts)], np.min_scalar_type(nowhere))
        between = pl.Series(cuts, dtype=groups.dtype).search_sorted(groups, side="right")
        return np.where(groups.is_null().to_numpy(), nowhere, ranges[between.fill_null(0).to_numpy()])
