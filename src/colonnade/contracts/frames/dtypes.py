"""The Polars type of each field, and the conversions between columns and Python values."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import chain, count
from operator import attrgetter
from typing import Any

import polars as pl

from colonnade.contracts.batches import as_text, objects
from colonnade.contracts.column_types import NARROW
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.cells import to_field_cell
from colonnade.contracts.fields import DECIMAL_DIGITS, INT64_MAX, FieldSpec, ValueType
from colonnade.contracts.scalars import plain

_DTYPES: dict[str, pl.DataType] = {
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "str": pl.String(),
    "uuid": pl.String(),
    "bytes": pl.Binary(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us", "UTC"),
    "naive": pl.Datetime("us"),
    "time": pl.Time(),
    **{name: getattr(pl, name)() for name in NARROW},
    "timedelta": pl.Duration("us"),
}
_EXACT_DTYPES = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean, str: pl.String, date: pl.Date}


class _OutOfRange:
    """Stands for a time that Python cannot hold. No field takes it."""

    def __repr__(self) -> str:
        return "(out of range)"


def dtype_of(value_type: ValueType) -> pl.DataType:
    if value_type.item:
        return pl.List(dtype_of(value_type.item))
    if value_type.kind == "struct":
        return pl.Struct({spec.name: dtype_of(spec.type) for spec in value_type.fields})
    if value_type.kind == "dict":
        return pl.Map(*(dtype_of(spec.type) for spec in value_type.fields))
    if value_type.kind == "decimal":
        return pl.Decimal(DECIMAL_DIGITS, value_type.decimal_places)
    return _DTYPES.get(value_type.form or "", _DTYPES[value_type.kind])


def frame_of(contract: type[Contract], instances: Sequence[Contract]) -> pl.DataFrame:
    """The typed frame of checked instances."""
    fields = contract.describe().fields
    columns = [column_of(spec, list(map(attrgetter(spec.name), instances))) for spec in fields]
    return side_by_side(columns, len(instances))


def side_by_side(columns: list[pl.Series], height: int) -> pl.DataFrame:
    """A frame that keeps its height even with no columns."""
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def column_of(spec: FieldSpec, values: list[Any]) -> pl.Series:
    """A field's column from its valid Python values."""
    convert = to_field_cell(spec)
    return series_of(spec.type, list(map(convert, values)) if convert else values).alias(spec.name)


def series_of(value_type: ValueType, cells: list[Any]) -> pl.Series:
    """Nested columns are put together from flat ones: Polars guesses at the types inside nested values."""
    dtype = dtype_of(value_type)
    if not dtype.is_nested() or not cells:
        return pl.Series(values=cells, dtype=dtype)
    if value_type.item:
        return _lists_of(value_type.item, cells)
    if value_type.kind == "dict":
        entries = [cell and [{"key": key, "value": each} for key, each in cell.items()] for cell in cells]
        return series_of(value_type.entries, entries).cast(dtype)
    parts = [
        series_of(spec.type, [cell and cell[spec.name] for cell in cells]).alias(spec.name)
        for spec in value_type.fields
    ]
    structs = side_by_side(parts, len(cells)).to_struct()
    picks = [None if cell is None else n for n, cell in enumerate(cells)]
    return structs.gather(pl.Series(picks, dtype=pl.Int64))


def _lists_of(item_type: ValueType, cells: list[Any]) -> pl.Series:
    filled = list(filter(None, cells))
    items = series_of(item_type, list(chain.from_iterable(filled)))
    if len(filled) == len(cells) and len(set(map(len, filled))) == 1 and items.dtype.is_float():
        return items.reshape((len(cells), -1)).arr.to_list()
    # The empty list comes first, then the filled ones in order.
    lists = items.clear().implode()
    if filled:
        owners = pl.int_range(len(filled)).repeat_by(pl.Series(list(map(len, filled))))
        owned = pl.DataFrame({"owner": pl.select(owners).to_series().explode().set_sorted(), "items": items})
        lists = pl.concat([lists, owned.group_by("owner", maintain_order=True).all()["items"]])
    places = count(1)
    picks = [None if cell is None else next(places) if cell else 0 for cell in cells]
    return lists.gather(pl.Series(picks, dtype=pl.Int64))


def exact_series(name: str, values: list[Any]) -> pl.Series:
    """Python values in a typed column if that changes none of them, and else as objects."""
    classes = set(map(type, values)) - {type(None)}
    if not classes <= _EXACT_DTYPES.keys() or len(classes) > 1:
        values = list(map(plain, values))
        classes = set(map(type, values)) - {type(None)}
    if not classes:
        return pl.Series(name, values, dtype=pl.Null)
    if len(classes) == 1 and (dtype := _EXACT_DTYPES.get(classes.pop())):
        try:
            return pl.Series(name, values, dtype=dtype)
        except (OverflowError, TypeError, UnicodeError):
            pass  # An int beyond 64 bits, or half of a surrogate pair.
    return objects(name, values)


def python_values(column: pl.Series) -> list[Any]:
    """A column's values, even if some hold a time beyond Python's range."""
    if not _would_panic(column):
        with suppress(OverflowError, ValueError, pl.exceptions.PanicException):
            return column.to_list()
    half = len(column) // 2
    return python_values(column[:half]) + python_values(column[half:]) if half else [_OutOfRange()]


def _would_panic(column: pl.Series) -> bool:
    """Far beyond the calendar, as at PostgreSQL's infinity, Polars prints a panic before it raises."""
    if isinstance(dtype := column.dtype, pl.List | pl.Array):
        return _would_panic(column.explode())
    if isinstance(dtype, pl.Struct):
        return any(map(_would_panic, column.struct.unnest()))
    if isinstance(dtype, pl.Datetime) and dtype.time_unit != "ns":
        dtype = pl.Datetime(dtype.time_unit)
    elif dtype != pl.Date:
        return False
    return not pl.select(in_python_range(pl.lit(column), dtype).all()).item()


def in_python_range(times: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Whether each time is in the years 1 to 9999, or each duration fits its column. Not for nanoseconds."""
    first_day, last_day = -719_162, 2_932_896
    if dtype == pl.Date:
        return times.to_physical().is_between(first_day, last_day)
    per_ms = 1 if getattr(dtype, "time_unit", None) == "ms" else 1000
    if dtype == pl.Duration:
        most = INT64_MAX // 1000 * per_ms
        return times.to_physical().is_between(-most, most)
    # In another zone than UTC, the first and last days may lie beyond the range.
    margin = 0 if getattr(dtype, "time_zone", None) in (None, "UTC") else 1
    start, end = (day * 86_400_000 * per_ms for day in (first_day + margin, last_day + 1 - margin))
    return times.to_physical().is_between(start, end, closed="left")


def storable(column: pl.Series) -> pl.Series:
    """A column of objects as one that Polars can work with: inferred if they agree, and else as text."""
    if column.dtype != pl.Object:
        return column
    values = column.to_list()
    classes = set(map(type, values)) - {type(None)}
    # Polars panics at a Decimal that is not finite.
    is_finite = Decimal not in classes or all(each.is_finite() for each in values if type(each) is Decimal)
    if is_finite and (len(classes) == 1 or classes == {int, float}):
        try:
            inferred = pl.Series(column.name, values, dtype=pl.Float64 if float in classes else None)
            if inferred.dtype != pl.Object and inferred.to_list() == values:
                return inferred
        except (OverflowError, TypeError, ValueError, pl.exceptions.PolarsError):
            pass
    return pl.Series(column.name, list(map(as_text, values)), dtype=pl.String)
