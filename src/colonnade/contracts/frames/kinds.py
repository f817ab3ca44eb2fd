"""pandas and Arrow frames: into Polars with no value changed, and back as the kind that came in."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl

from colonnade.contracts.description import Description
from colonnade.contracts.fields import ValueType
from colonnade.contracts.frames.dtypes import exact_series, side_by_side
from colonnade.errors import MissingExtraError, UsageError


def is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_arrow(data: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch | arrow.RecordBatchReader)


def from_arrow(data: Any) -> pl.DataFrame:
    _require_distinct(data.schema.names)
    return pl.DataFrame(data)


def from_pandas(data: Any) -> pl.DataFrame:
    _require_distinct(map(str, data.columns))
    return side_by_side([_from_pandas(str(name), column) for name, column in data.items()], len(data))


def _require_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f'{count} columns are named "{name}"; rename or drop all but one')


def _from_pandas(name: str, column: Any) -> pl.Series:
    pandas, arrow = sys.modules["pandas"], _pyarrow()
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy()).cast(pl.UInt32, strict=False)
        return _from_pandas("", dtype.categories.to_series()).gather(codes).alias(name)
    if (
        type(dtype).__module__.startswith("numpy")
        and dtype.kind in "iufb"
        and dtype.isnative
        and dtype.itemsize <= 8
    ):
        return pl.Series(name, column.to_numpy())
    if dtype.kind in "iufbMm" or isinstance(dtype, pandas.StringDtype | pandas.ArrowDtype):
        try:
            return pl.Series(name, arrow.array(column.array))
        except (arrow.ArrowException, pl.exceptions.PolarsError, TypeError, UnicodeError):
            pass  # Such as a zone that is a bare offset, or a sparse column.
    return exact_series(name, column.tolist())


def like(data: Any, frame: pl.DataFrame, *, rows: pl.Series | None = None) -> Any:
    """`frame` as the kind of frame that `data` is. A pandas frame keeps its index, at `rows` if given."""
    if isinstance(data, pl.LazyFrame):
        return frame.lazy()
    if is_pandas(data):
        return _with_index(data, rows, {column.name: _to_pandas(column, nullable=False) for column in frame})
    if not is_arrow(data):
        return frame
    table, arrow = frame.to_arrow(), _pyarrow()
    if isinstance(data, arrow.RecordBatch):
        return arrow.RecordBatch.from_arrays([part.combine_chunks() for part in table], schema=table.schema)
    return table


def valid_like_pandas(data: Any, valid: pl.DataFrame, rows: pl.Series, description: Description) -> Any:
    """As `like`, but a field that may be missing gets a nullable dtype even where nothing is."""
    whole = len(rows) == len(data) and not description.needs_whole_rows
    given = dict(data.items()) if whole else {}
    columns = {
        spec.name: given[spec.column].array.copy()
        if spec.column in given and _is_unchanged(spec.type, given[spec.column].dtype)
        else _to_pandas(column, nullable=spec.nullable)
        for spec, column in zip(description.fields, valid, strict=True)
    }
    return _with_index(data, rows, columns)


def _is_unchanged(value_type: ValueType, dtype: Any) -> bool:
    """Whether a valid column of this dtype is its own result. Text is worth it: it is slow to convert."""
    is_text = (
        value_type.kind == "str" and value_type.vectorised and "strip_whitespace" not in value_type.rules
    )
    return is_text and str(dtype) == "str"


def _with_index(data: Any, rows: pl.Series | None, columns: dict[str, Any]) -> Any:
    index = data.index if rows is None or len(rows) == len(data) else data.index.take(rows.to_numpy())
    return sys.modules["pandas"].DataFrame(columns, index=index, copy=False)


def _to_pandas(column: pl.Series, *, nullable: bool) -> Any:
    pandas, dtype, column = sys.modules["pandas"], column.dtype, column.alias("")
    if dtype.is_integer() or dtype == pl.Boolean:
        if not nullable and not column.has_nulls():
            return column.to_numpy(writable=True)
        masked = pandas.arrays.BooleanArray if dtype == pl.Boolean else pandas.arrays.IntegerArray
        filled = column.fill_null(strategy="zero").to_numpy(writable=True)
        return masked(filled, column.is_null().to_numpy(writable=True))
    if dtype.is_float():
        return column.to_numpy(writable=True)
    if dtype in (pl.String, pl.Datetime, pl.Duration, pl.Categorical, pl.Enum, pl.Null):
        return column.to_pandas().array
    # NumPy has no dates, decimals or lists, and would hold them as a Python object a cell.
    return pandas.arrays.ArrowExtensionArray(column.to_arrow())


def _pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError:
        raise MissingExtraError.needed_for("A pandas frame", extra="pandas") from None
    return pyarrow
