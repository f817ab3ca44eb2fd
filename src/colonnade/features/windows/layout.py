"""How an aggregate's events are laid out in columns, and how a table's rows become events.

An *event* is a row's time, its key, and a value for each *series*: one field under one `where`. The value is
null where the row does not match. A *leaf* holds events. A *branch* holds an entry for each child: its first
time and key, its last time, its number, and the summaries that the features need of each series.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from msgspec.msgpack import Decoder

from colonnade.contracts import COLUMN_TYPES, Description, ValueType
from colonnade.features.declarations.definition import AggregateDefinition, Where, Window
from colonnade.features.declarations.rows import RowCodec
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.times import to_us
from colonnade.features.windows.summaries import MEASURES, Rule, summary_rule, summary_type

Row = tuple[Any, ...]
"""An event, or a branch's entry. Both sort by their first two items, which no two in a group share."""
Node = Sequence[Sequence[Any]]
"""Sorted rows, as columns."""

TIME, KEY, LAST_TIME, CHILD = range(4)

_PRESENCE = ValueType("bool")


@dataclass
class Series:
    """The values of one field in the rows that match one `where`."""

    field: str | None
    where: Where
    type: ValueType
    column: int
    """In a leaf. The series of every row needs none of its own, and uses the times."""
    is_only_counted: bool
    """If so, it holds `True` in place of each value."""
    summaries: dict[str, tuple[int, Rule]]
    """For each measure, its column in a branch and what makes it."""


class Layout:
    """The columns of one aggregate's nodes. Their order follows from its definition alone.

    A field that `schema` does not have yet is null in every row.
    """

    def __init__(self, definition: AggregateDefinition, schema: TableSchema) -> None:
        self.definition, self._schema = definition, schema
        read = tuple(spec for spec in schema.description.fields if spec.name in definition.fields)
        self._codec = RowCodec(replace(schema, description=Description(schema.name, read)))
        key = int if schema.has_int_key else str
        leaf: list[Any] = [int, key]
        branch: list[Any] = [int, key, int, int]
        self._series: dict[tuple[str | None, Where], Series] = {}
        for window in definition.windows:
            series = self._series.get((window.field, window.where)) or self._add_series(window, len(leaf))
            cell = COLUMN_TYPES[series.type.kind].cell
            if series.column == len(leaf):
                leaf.append(cell | None)
            for measure in MEASURES[window.function]:
                if measure not in series.summaries:
                    series.summaries[measure] = len(branch), summary_rule(measure, series.type.kind)
                    branch.append(summary_type(measure, key, cell))
        self.series = list(self._series.values())
        tested = (name for series in self.series for name, _cells in series.where)
        self.value_fields = {*definition.by, *tested, *(each.field for each in self.series if each.field)}
        """The fields whose cells it needs. Of `time`, it may need only the number."""
        self.distinct_columns = sorted(
            {self.series_of(each).column for each in definition.windows if each.function == "distinct"}
        )
        self.leaf_width, self.branch_width = len(leaf), len(branch)
        leaf_type, branch_type = _columns(leaf), _columns(branch)
        self.unpack_leaf: Callable[[bytes], Node] = Decoder(leaf_type).decode
        self.unpack_branch: Callable[[bytes], Node] = Decoder(branch_type).decode
        self.unpack_head: Callable[[bytes], Any] = Decoder(_tuple(leaf_type, branch_type, int, int)).decode
        self.unpack_distinct: Callable[[bytes], Node] = Decoder(
            _columns([leaf[column] for column in self.distinct_columns])
        ).decode

    def series_of(self, window: Window) -> Series:
        return self._series[window.field, window.where]

    def events(self, keys: Sequence[str], packed: Sequence[bytes]) -> Iterable[tuple[Row, Row]]:
        """The event of each packed row that is in a group, after the row's cells of `by`.

        A date's time is its midnight in UTC, so that what is stored does not depend on a zone.
        """
        definition, schema = self.definition, self._schema
        rows = list(map(self._codec.unpack, packed))
        cells = self._codec.columns(rows)
        if definition.time == schema.event_time:
            times: list[Any] = [row.event_us for row in rows]
        else:
            times = [time and to_us(time) for time in cells.get(definition.time, [None] * len(rows))]
        return self.events_of_columns(map(int, keys) if schema.has_int_key else keys, times, cells)

    def events_of_columns(
        self, keys: Iterable[int | str], times: Sequence[int | None], cells: Mapping[str, Sequence[Any]]
    ) -> Iterable[tuple[Row, Row]]:
        """As `events`, from history's keys, the times, and a list of cells for each of `value_fields`."""
        cells = {**dict.fromkeys(self.value_fields, (None,) * len(times)), **cells}
        by = [cells[name] for name in self.definition.by]
        values = [_values(series, cells, len(times)) for series in self.series if series.column != TIME]
        events = zip(zip(*by, strict=True), zip(times, keys, *values, strict=True), strict=True)
        # The mark of a delete has no cells, and so is in no group.
        if any(None in column for column in (times, *by)):
            return compress(events, [None not in needed for needed in zip(times, *by, strict=True)])
        return events

    def _add_series(self, window: Window, column: int) -> Series:
        name, where, description = window.field, window.where, self._schema.description
        users = [each for each in self.definition.windows if (each.field, each.where) == (name, where)]
        is_only_counted = name is None or all(each.function == "count" for each in users)
        kept = _PRESENCE if is_only_counted or name not in description else description[name or ""].type
        if name is None and not where:
            kept, column = ValueType("int"), TIME
        series = self._series[name, where] = Series(name, where, kept, column, is_only_counted, {})
        return series


def _values(series: Series, cells: Mapping[str, Sequence[Any]], rows: int) -> Sequence[Any]:
    values = [True] * rows if series.field is None else cells[series.field]
    if series.field and series.is_only_counted:
        values = [None if value is None else True for value in values]
    for name, wanted in series.where:
        matches = map(frozenset(wanted).__contains__, cells[name])
        values = [value if match else None for value, match in zip(values, matches, strict=True)]
    return values


def _columns(types: Sequence[Any]) -> Any:
    return _tuple(*map(_list, types))


def _list(item: Any) -> Any:
    return list[item]


def _tuple(*items: Any) -> Any:
    return tuple[items]  # type: ignore[valid-type]
