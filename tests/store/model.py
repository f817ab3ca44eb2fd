"""The store's rules on a plain dict of dicts. It shares no code with the store."""

import math
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace

from colonnade.errors import ColonnadeError

TEN_DAYS_S = 864_000


@dataclass(frozen=True)
class Written:
    value: object
    timestamp: float
    expiry: float


@dataclass(frozen=True)
class Deleted:
    timestamp: float
    when: float


class RefusedError(Exception):
    """Carries the name of the error that the store must raise."""


class Model:
    def __init__(self, clock):
        self.clock = clock
        self.rows = {}

    def live(self, key):
        cells = sorted(self.rows.get(key, {}).items())
        return {
            name: cell for name, cell in cells if isinstance(cell, Written) and self.clock() < cell.expiry
        }

    def put(self, key, column, *, ttl=None):
        old = self.rows.setdefault(key, {}).get(column.name)
        timestamp = column.timestamp
        if timestamp is None:
            timestamp = self.clock()
            if isinstance(old, Written) and old.timestamp > timestamp:
                timestamp = old.timestamp
            if isinstance(old, Deleted) and old.timestamp >= timestamp:
                timestamp = math.nextafter(old.timestamp, math.inf)
        elif old and (timestamp < old.timestamp or (timestamp == old.timestamp and isinstance(old, Deleted))):
            return False
        self.rows[key][column.name] = Written(
            column.value, float(timestamp), self.clock() + (ttl or math.inf)
        )
        return True

    def put_row(self, key, values, *, timestamp=None, ttl=None):
        columns = [
            SimpleNamespace(name=name, value=value, timestamp=timestamp) for name, value in values.items()
        ]
        return sum(self.put(key, column, ttl=ttl) for column in columns)

    def put_frame(self, frame, *, key, timestamp=None, ttl=None):
        landed = 0
        for values in frame.to_dicts():
            own = values.pop(timestamp) if isinstance(timestamp, str) else timestamp
            landed += self.put_row(values.pop(key), values, timestamp=own, ttl=ttl)
        return landed

    def delete_column(self, key, name, *, timestamp=None):
        cell = self.cell(key, name)
        self.rows[key][name] = Deleted(
            float(cell.timestamp if timestamp is None else timestamp), self.clock()
        )

    def delete_row(self, key, *, timestamp=None):
        for name in self.row(key):
            self.delete_column(key, name, timestamp=timestamp)

    def compact(self, *, grace=TEN_DAYS_S):
        count = 0
        for key, cells in self.rows.items():
            for name in cells.keys() - self.live(key).keys():
                died = cells[name].when if isinstance(cells[name], Deleted) else cells[name].expiry
                if grace == 0 or self.clock() - died >= grace:
                    del cells[name]
                    count += 1
        return count

    def row(self, key):
        if not self.live(key):
            raise RefusedError("RowNotFoundError")
        return self.live(key)

    def cell(self, key, name):
        if name not in self.row(key):
            raise RefusedError("ColumnNotFoundError")
        return self.row(key)[name]

    def keys_in(
        self, start=None, end=None, *, inclusive_start=True, inclusive_end=True, prefix=None, reverse=False
    ):
        return [
            key
            for key in sorted(self.rows, reverse=reverse)
            if self.live(key)
            and (start is None or key > start or (inclusive_start and key == start))
            and (end is None or key < end or (inclusive_end and key == end))
            and key.startswith(prefix or "")
        ]

    def contents(self):
        """The live cells and the tombstones, in the form of `contents_of`."""
        live = [(key, cells_in(self.live(key))) for key in self.keys_in()]
        tombstones = [
            (key, name, cell.timestamp)
            for key, cells in self.rows.items()
            for name, cell in cells.items()
            if isinstance(cell, Deleted)
        ]
        return live, sorted(tombstones)


def exactly(value):
    """A value in a form that tells 1 from True and from 1.0, and in which NaN equals itself."""
    return type(value).__name__, value.isoformat() if isinstance(value, datetime) else repr(value)


def cells_in(columns):
    return [(name, exactly(cell.value), cell.timestamp) for name, cell in columns.items()]


def contents_of(family):
    live = [(row.key, cells_in(row.columns)) for row in family.range_query()]
    return live, [(each.row_key, each.column_name, each.deleted_at) for each in family.get_tombstones()]


def outcome(action, *arguments, **options):
    """What a call returns, or the name of what it raises."""
    try:
        return action(*arguments, **options)
    except RefusedError as refusal:
        return str(refusal)
    except ColonnadeError as error:
        return type(error).__name__


class Step:
    """One call, which prints as the line of Python that makes it."""

    def __init__(self, method, *arguments, **options):
        self.method, self.arguments, self.options = method, arguments, options

    def __repr__(self):
        options = [f"{name}={value!r}" for name, value in self.options.items() if value is not None]
        return f"{self.method}({', '.join([*map(repr, self.arguments), *options])})"

    def _repr_pretty_(self, printer, _cycle):
        """Hypothesis would otherwise print how the step was built."""
        printer.text(repr(self))

    def play(self, clock, *targets):
        """The outcome on each target: a family or a model."""
        if self.method == "wait":
            clock.advance(*self.arguments)
            return [None] * len(targets)
        return [outcome(getattr(target, self.method), *self.arguments, **self.options) for target in targets]
