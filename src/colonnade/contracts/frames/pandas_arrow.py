"""pandas and Arrow frames: into Polars with no value changed, and back as the kind that came in."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import polars as pl

from colonnade.contracts.contract import Description
from colonnade.contracts.fields import ValueType
from colonnade.contracts.frames.dtypes import exact_series, side_by_side
from colonnade.errors import MissingExtraError, UsageError

_IN_PANDAS = {
    "int": "int64",
    "float": "float64",
    "bool": "bool",
    "str": "str",
    "datetime": "datetime64[us, UTC]",
}
_NULLABLE_IN_PANDAS = _IN_PANDAS | {"int": "Int64", "bool": "boolean"}


def is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_arrow(data: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch | arrow.RecordBatchReader)


def from_arrow(data: Any) -> pl.DataFrame:
    table = data.read_all() if hasattr(data, "read_all") else data
    require_distinct(table.schema.names)
    return side_by_side(list(map(_from_arrow, table.schema.names, table.columns)), table.num_rows)


def _from_arrow(name: str, column: Any) -> pl.Series:
    # Polars has no 256-bit decimals, and no zone that is a bare offset.
    if "decimal256" not in str(column.type):
        with suppress(pl.exceptions.PolarsError):
            return pl.Series(name, column)
    return exact_series(name, column.to_pylist())


def from_pandas(data: Any) -> pl.DataFrame:
    require_distinct(map(str, data.columns))
    arrow, columns = _pyarrow(), {str(name): column for name, column in data.items()}
    # Text is the only thing that must be copied, and Polars copies the columns of a table side by side.
    texts = {
        name: arrow.array(column.array) for name, column in columns.items() if _is_arrow_text(column.dtype)
    }
    copies = pl.DataFrame(arrow.table(list(texts.values()), names=list(map(str, range(len(texts))))))
    copied = {name: copy.alias(name) for name, copy in zip(texts, copies, strict=True)}
    series = [copied[name] if name in copied else _from_pandas(name, columns[name]) for name in columns]
    return side_by_side(series, len(data))


def _is_arrow_text(dtype: Any) -> bool:
    return isinstance(dtype, sys.modules["pandas"].StringDtype) and dtype.storage.startswith("pyarrow")


def require_distinct(names: Iterable[str]) -> None:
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
            return _from_arrow(name, arrow.array(column.array))
        except (arrow.ArrowException, TypeError, UnicodeError):
            pass  # Such as a sparse column.
    values = column.tolist()
    if _are_vectors(values):
        return pl.Series(name, sys.modules["numpy"].stack(values))
    return exact_series(name, values)


def _are_vectors(values: list[Any]) -> bool:
    """Whether these are NumPy arrays of floats, all alike, which is how pandas holds embeddings."""
    if set(map(type, values)) != {sys.modules["numpy"].ndarray}:
        return False
    (dtype, shape), *others = {(value.dtype, value.shape) for value in values}
    return not others and dtype in ("float32", "float64") and len(shape) == 1 and shape[0] > 0


def like(
    data: Any, frame: pl.DataFrame, *, rows: pl.Series | None = None, unchanged: Collection[str] = ()
) -> Any:
    """`frame` as the kind of frame that `data` is, of which it holds the `rows`, or else every row.

    A pandas frame keeps its index, and its own columns for those of `frame` that are `unchanged`.
    """
    if isinstance(data, pl.LazyFrame):
        return frame.lazy()
    if is_pandas(data):
        return _like_pandas(data, frame, rows, unchanged)
    if not is_arrow(data):
        return frame
    table, arrow = frame.to_arrow(), _pyarrow()
    if isinstance(data, arrow.RecordBatch):
        return arrow.RecordBatch.from_arrays([part.combine_chunks() for part in table], schema=table.schema)
    return table


def _like_pandas(data: Any, frame: pl.DataFrame, rows: pl.Series | None, unchanged: Collection[str]) -> Any:
    picks = slice(None) if rows is None or len(rows) == len(data) else rows.to_numpy()
    index = data.index[picks]
    # Polars has no match for some of pandas' dtypes, nor for names that are not text.
    own = {str(name): name for name in data.columns if str(name) in unchanged}
    columns = {
        column.name: data[own[column.name]].iloc[picks].set_axis(index).copy()
        if column.name in own
        else _to_pandas(column, nullable=False)
        for column in frame
    }
    result = sys.modules["pandas"].DataFrame(columns, index=index, copy=False)
    return result.rename(columns=own) if own else result


def valid_like_pandas(
    data: Any, valid_column: Callable[[str], pl.Series], kept: pl.Series | None, description: Description
) -> Any:
    """The `kept` rows as `like` gives them, but a field that may be missing always has a nullable dtype."""
    mask = None if kept is None else kept.to_numpy()
    # From pandas 3 on, a shared column is copied before either frame writes to it.
    can_share = int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3
    given = {} if description.needs_whole_rows else dict(data.items())
    columns = {}
    for spec in description.fields:
        column = given.get(spec.column)
        if column is None or not _is_unchanged(spec.type, column.dtype) or (mask is None and not can_share):
            columns[spec.name] = _to_pandas(valid_column(spec.name), nullable=spec.nullable)
        else:
            columns[spec.name] = column if mask is None else column.array[mask]
    return sys.modules["pandas"].DataFrame(
        columns, index=data.index if mask is None else data.index[mask], copy=False
    )


def _is_unchanged(value_type: ValueType, dtype: Any) -> bool:
    """Whether a valid pandas column of this dtype is its own result."""
    results = _NULLABLE_IN_PANDAS if value_type.nullable else _IN_PANDAS
    transforms = value_type.form or not value_type.vectorised or "strip_whitespace" in value_type.rules
    return not transforms and results.get(value_type.kind) == str(dtype)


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
