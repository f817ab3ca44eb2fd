"""How each field's values came: as numbers, as text, as null or not at all.

A contract's coercion hides this, and a skew report needs it.
"""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, NamedTuple

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.matching import ColumnMatcher
from colonnade.contracts.messages import EXAMPLES, place_of, shown
from colonnade.contracts.scalars import plain

Way = Literal["number", "text", "null", "default"]

_LEFT_OUT = object()


class Arrival(NamedTuple):
    """How a field's values came, before validation. The cells of a CSV are neither numbers nor texts."""

    numbers: int = 0
    texts: int = 0
    defaults: int = 0


def arrivals_in(given: Batch, matcher: ColumnMatcher) -> dict[str, Arrival]:
    fields = matcher.description.input_fields
    if isinstance(given.data, list):
        records = [record for record in given.data if type(record) is dict]
        return {spec.name: _arrival_in(records, spec.columns, required=spec.required) for spec in fields}
    arrivals = {spec.name: Arrival(defaults=0 if spec.required else len(given.data)) for spec in fields}
    for name, column in matcher.matched(given.names).items():
        arrivals[name] = (
            Arrival() if given.from_text else _arrival_of(given.data.get_column(column).alias(""))
        )
    return arrivals


def _arrival_of(column: pl.Series) -> Arrival:
    if column.dtype == pl.Object:
        return _arrival_among(column.to_list())
    present = len(column) - column.null_count()
    if column.dtype.is_numeric():
        return Arrival(numbers=present - (int(column.is_nan().sum()) if column.dtype.is_float() else 0))
    return Arrival(texts=present if column.dtype in (pl.String, pl.Categorical, pl.Enum) else 0)


def _arrival_in(records: list[dict[str, Any]], keys: tuple[str, ...], *, required: bool) -> Arrival:
    values = [record[key] for key in keys for record in records if key in record]
    return _arrival_among(values)._replace(defaults=0 if required else max(0, len(records) - len(values)))


def _arrival_among(values: list[Any]) -> Arrival:
    classes = Counter(map(type, map(plain, values)))
    return Arrival(numbers=classes[int] + classes[float] + classes[Decimal], texts=classes[str])


def first_arrivals(given: Batch, spec: FieldSpec, way: Way) -> list[str]:
    """The first rows in which a field came in this way, such as `line 212: "45000"`."""
    found = []
    values = ((at, plain(value)) for at, value in _values(given.data, spec, way))
    for at, value in islice((pair for pair in values if _way_of(pair[1]) == way), EXAMPLES):
        line = None if given.lines is None else given.lines[at]
        found.append(f"{place_of(given.rows[at], line)}: {'left out' if way == 'default' else shown(value)}")
    return found


def _values(data: pl.DataFrame | list[Any], spec: FieldSpec, way: Way) -> Iterator[tuple[int, Any]]:
    """The values that may have come in this way, by position."""
    if isinstance(data, list):
        for at, record in enumerate(data):
            if type(record) is dict:
                yield at, next((record[key] for key in spec.columns if key in record), _LEFT_OUT)
        return
    column = next((data.get_column(name) for name in spec.columns if name in data.columns), None)
    if column is None:
        yield from ((at, _LEFT_OUT) for at in range(min(len(data), EXAMPLES)))
    elif column.dtype == pl.Object:
        yield from enumerate(column)
    else:
        absent = (column.fill_nan(None) if column.dtype.is_float() else column).is_null()
        yield from ((at, column[at]) for at in (absent if way == "null" else ~absent).arg_true()[:EXAMPLES])


def _way_of(value: Any) -> Way | None:
    if value is _LEFT_OUT:
        return "default"
    if value is None:
        return "null"
    return "text" if type(value) is str else "number" if type(value) in (int, float, Decimal) else None
