"""An aggregate's declaration: features computed from a table's rows, by group, over sliding windows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import ValidationError

from colonnade.contracts import COLUMN_TYPES, Contract, Description, FieldSpec, explain
from colonnade.features.declarations.definition import AggregateDefinition, FunctionName, Where, Window
from colonnade.features.declarations.keys import KEY_KINDS
from colonnade.features.declarations.table import (
    FeatureSource,
    Table,
    cell_checker,
    checked_name,
    checked_table,
    span_of,
)
from colonnade.features.times import MICROSECOND, show_span
from colonnade.spans import read_span

_NUMBERS = ("int", "float", "decimal", "bool")
_ORDERED = (*_NUMBERS, "str", "date", "datetime", "timedelta")
_SINGLE_VALUES = tuple(COLUMN_TYPES)


@dataclass(frozen=True)
class Function:
    """What to compute from a group's rows. Null values are skipped.

    `within` is a timedelta, or text such as "90s", "15m", "1h" or "7d". By default it is the table's TTL, or
    all time. `where` maps each field to a value, or to a list of values, that a row must have.
    """

    name: ClassVar[FunctionName]
    kinds: ClassVar[tuple[str, ...]]
    """The types of field that it takes."""

    field: str | None
    _: KW_ONLY
    within: timedelta | str | None = None
    where: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Count(Function):
    """The number of rows, or of those in which `field` is not null."""

    name, kinds = "count", (*_SINGLE_VALUES, "list", "struct")
    field: str | None = None


class Distinct(Function):
    """The exact number of different values."""

    name, kinds = "distinct", _SINGLE_VALUES


class Sum(Function):
    """The exact sum, rounded once. It is 0 with no values, and of bools it counts the true ones."""

    name, kinds = "sum", _NUMBERS


class Mean(Function):
    """The sum over the count, or `None` with no values."""

    name, kinds = "mean", _NUMBERS


class Std(Function):
    """The sample standard deviation, or `None` with fewer than two values."""

    name, kinds = "std", _NUMBERS


class Min(Function):
    """The least value, or `None` with no values."""

    name, kinds = "min", _ORDERED


class Max(Function):
    """The greatest value, or `None` with no values."""

    name, kinds = "max", _ORDERED


class Last(Function):
    """The value of the latest row that has one. A tie in time goes to the greatest key."""

    name, kinds = "last", _SINGLE_VALUES


class SinceLast(Function):
    """Seconds since the latest row's time, or `None` with no rows."""

    name, kinds = "since_last", ()

    def __init__(
        self, *, within: timedelta | str | None = None, where: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(None, within=within, where=where)


class Aggregate(FeatureSource):
    """Features of each group of a table's rows that share the values of `by`.

    At time t, a feature is computed from the rows that the table serves at t whose `time` is in
    `[t - within, t)`. By default `time` is the table's event time.
    """

    def __init__(
        self,
        name: str,
        table: Table[Any],
        *,
        by: str | Sequence[str],
        features: Mapping[str, Function],
        time: str | None = None,
    ) -> None:
        self.name = checked_name(name, "aggregate")
        self._table = checked_table(table)
        self.by = tuple(by) if isinstance(by, list | tuple) else (by,)
        if (time := table.event_time if time is None else time) is None:
            raise self._refusal(
                f"{table.title} has no event time; give time=, the field that windows run over"
            )
        self.time = time
        if name == table.name:
            raise self._refusal(f'its table has that name; call it something else, such as "{name}_stats"')
        self._check_by()
        self._check_time()
        if not isinstance(features, Mapping) or not features:
            raise self._refusal(
                f'features is {features!r}; give each a name, as in {{"rows_1h": Count(within="1h")}}'
            )
        windows = tuple(self._window(feature, function) for feature, function in features.items())
        self.definition = AggregateDefinition(table.name, self.by, self.time, windows)
        # A join builds nothing, so the store may never hear of these windows, and `update` must.
        table.has_windows |= self.time == table.event_time

    def __repr__(self) -> str:
        return f"Aggregate({self.name!r}, {self.table.name}, by={self.by!r}, features={self.features!r})"

    @property
    def title(self) -> str:
        return f'aggregate "{self.name}"'

    @property
    def table(self) -> Table[Any]:
        return self._table

    @property
    def key_fields(self) -> tuple[str, ...]:
        return self.by

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(window.name for window in self.definition.windows)

    @cached_property
    def description(self) -> Description:
        return self.definition.description(self.table.schema, name=self.name)

    @cached_property
    def contract(self) -> type[Contract]:
        """What `get` returns: the `by` fields, then the features."""
        return self.description.build()

    def key_contract(self, field: str) -> type[Contract]:
        return self.contract if self.table.description[field].computed else self.table.contract

    def reader(self, table_reader: Any) -> Any:
        return table_reader.aggregated(self)

    def replayer(self, table_replayer: Any) -> Any:
        return table_replayer.aggregated(self)

    def with_table_named(self, name: str) -> Self:
        aggregate = copy(self)
        aggregate._table = self.table.with_table_named(name)
        aggregate.definition = replace(self.definition, table=name)
        return aggregate

    def _check_by(self) -> None:
        if not self.by or not all(isinstance(f, str) for f in self.by) or len(set(self.by)) < len(self.by):
            raise self._refusal(f"by is {self.by!r}; name one field, or several different ones")
        for field in self.by:
            if (spec := self._field("by", field)).kind not in KEY_KINDS:
                raise self._refusal(
                    f'by "{field}" is {spec.type}, which cannot be a key; '
                    f"use a field, or a computed field, that is {' or '.join(KEY_KINDS)}"
                )

    def _check_time(self) -> None:
        if (spec := self._field("time", self.time)).kind not in ("datetime", "date"):
            raise self._refusal(f'time "{self.time}" is {spec.type}; name a datetime or a date')
        if self.table.ttl is not None and self.table.event_time is None:
            raise self._refusal(
                f'{self.table.title} has a ttl and no event time; give it event_time="{self.time}"'
            )
        if self.table.ttl is not None and self.time != self.table.event_time:
            raise self._refusal(
                f'time is "{self.time}", but the rows of {self.table.title} expire by '
                f'"{self.table.event_time}"; leave out time, or the table\'s ttl'
            )

    def _window(self, feature: str, function: Function) -> Window:
        self._check_feature_name(feature)
        place = f'feature "{feature}"'
        if not isinstance(function, Function):
            raise self._refusal(
                f'{place} is {function!r}; give a call such as Count(within="1h") or Sum("amount"), of '
                + ", ".join(known.__name__ for known in Function.__subclasses__())
            )
        if function.field is not None or not isinstance(function, Count | SinceLast):
            self._check_operand(place, function)
        # Of a single row, one may still ask whether it is there, what it holds and how old it is.
        if set(self.table.key) <= set(self.by) and not isinstance(function, Count | Last | SinceLast):
            raise self._refusal(
                f"{place}: {self.table.title} serves one row for each {' and '.join(self.table.key)}, so no "
                "group has more; give the table a key for each event, such as its id, or "
                f"key={(*self.table.key, self.time)!r}"
            )
        within_us, where = self._within_us(place, function.within), self._where(place, function.where)
        return Window(feature, function.name, function.field, within_us, where)

    def _check_feature_name(self, feature: str) -> None:
        if not isinstance(feature, str) or not feature.isidentifier() or feature.startswith("_"):
            raise self._refusal(
                f"{feature!r} cannot name a feature; use letters, digits and _, starting with a letter"
            )
        if feature in self.by or hasattr(Contract, feature):
            holder = "a field of by" if feature in self.by else "an attribute of every contract"
            raise self._refusal(f'feature "{feature}" has the name of {holder}; give it another')

    def _check_operand(self, place: str, function: Function) -> None:
        if isinstance(function.field, str) and read_span(function.field):
            raise self._refusal(
                f'{place}: "{function.field}" is a window, not a field; write within="{function.field}"'
            )
        spec, called = self._field(f"{place}:", function.field), type(function).__name__
        if spec.kind not in function.kinds:
            other = "Distinct or Last" if spec.kind in _SINGLE_VALUES else "Count"
            raise self._refusal(
                f'{place}: {called} takes {", ".join(function.kinds)}, and "{spec.name}" is {spec.type}; '
                f"use {other}, or add a computed field of such a type"
            )
        if function.kinds == _NUMBERS and spec.type.rules.get("allow_inf_nan"):
            raise self._refusal(
                f'{place}: "{spec.name}" may be infinite, which has no exact {called}; '
                "drop its allow_inf_nan, or add a computed field that is finite or None"
            )

    def _within_us(self, place: str, within: timedelta | str | None) -> int | None:
        ttl = self.table.ttl
        if within is None:
            return self.table.schema.ttl_us
        if (span := span_of(within)) is None:
            raise self._refusal(
                f"{place}: within is {within!r}; give a positive timedelta of at most 1,000 years, or text "
                'such as "90s", "15m", "1h", "7d" or "4w"'
            )
        if ttl is not None and span > ttl:
            raise self._refusal(
                f"{place}: within is {show_span(span)}, but the rows of {self.table.title} expire after "
                f"{show_span(ttl)}; shorten the window, or lengthen the table's ttl"
            )
        return span // MICROSECOND

    def _where(self, place: str, where: Mapping[str, Any] | None) -> Where:
        if where is not None and not isinstance(where, Mapping):
            raise self._refusal(
                f'{place}: where is {where!r}; map fields to values, as in {{"status": ["paid", "sent"]}}, '
                "and make anything richer a computed field"
            )
        place, tests = f"{place}: where", {}
        for field, wanted in (where or {}).items():
            spec = self._field(place, field)
            if _reads_as_condition(wanted, spec):
                raise self._refusal(
                    f'{place} "{field}" is {wanted!r}, which would match only those very values; '
                    "make a condition a computed field, or put the values in a list"
                )
            # An array, or a column of pandas or Polars.
            wanted = wanted.__array__().tolist() if hasattr(wanted, "__array__") else wanted
            values = wanted if isinstance(wanted, list | tuple | set | frozenset | range) else [wanted]
            if spec.kind not in _SINGLE_VALUES:
                raise self._refusal(f'{place} "{field}" is {spec.type}; test it in a computed field')
            if not values:
                raise self._refusal(f'{place} "{field}" lists no values, so no row would count; give one')
            tests[field] = tuple(sorted(self._cells(place, spec, values), key=repr))
        return tuple(sorted(tests.items()))

    def _cells(self, place: str, spec: FieldSpec, values: Any) -> set[Any]:
        """Values as the field's column holds them, which is after its validators."""
        as_stored = cell_checker(Description(self.name, (spec.without_validators(),)).build(), spec.name)
        try:
            # Adding zero leaves one spelling of it, and so one id.
            cells = {cell + 0 if isinstance(cell, float) else cell for cell in map(as_stored, values)}
        except ValidationError as error:
            raise self._refusal(
                f"{place} has a value that no row can hold: {explain(error)}; "
                "give plain values, and make a condition a computed field"
            ) from None
        if spec.type.validators and not spec.needs_whole_row:
            validated = cell_checker(self.table.contract, spec.name)
            for cell in cells:
                # A validator that leaves its own result alone, as one that lowers case does, normalises.
                with suppress(ValidationError):
                    if cell != (stored := validated(cell)) == validated(stored):
                        raise self._refusal(
                            f'{place} "{spec.name}" is {cell!r}, which its validator stores as {stored!r}; '
                            "give that"
                        )
        return cells


def _reads_as_condition(wanted: object, spec: FieldSpec) -> bool:
    """Whether it looks like "between" or "not", which as plain values would quietly match next to nothing."""
    if isinstance(wanted, tuple):
        return len(wanted) == 2 and spec.kind in ("int", "float", "decimal", "date", "datetime", "timedelta")
    return isinstance(wanted, str) and wanted.startswith("!=")
