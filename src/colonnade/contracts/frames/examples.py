"""The first rows in which a field came in a certain way, to go with the counts of `Arrival`."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any, Literal

import polars as pl

from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.batch import CheckedBatch
from colonnade.contracts.messages import shown
from colonnade.contracts.scalars import plain
from colonnade.contracts.summary import EXAMPLES, example

Way = Literal["number", "text", "null", "default"]

_LEFT_OUT = object()


def first_arrivals(batch: CheckedBatch, spec: FieldSpec, way: Way) -> list[str]:
    """Such as `line 212: "45000"`, `row 7: null` or `row 9: left out`."""
    given, found = batch._input, []
    values = ((at, plain(value)) for at, value in _values(given.data, spec, way))
    for at, value in islice((pair for pair in values if _way_of(pair[1]) == way), EXAMPLES):
        line = None if given.lines is None else given.lines[at]
        where = {"row": given.rows[at], "line": line, "value": None}
        place, _ = example(spec.name, where, several_files=False)
        found.append(f"{place}: {'left out' if way == 'default' else shown(value)}")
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
