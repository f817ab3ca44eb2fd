"""Values as the text that reads back to them, in CSV and in JSON."""

import operator
from functools import reduce
from io import BytesIO

import polars as pl
from polars.datatypes import DataTypeClass

from colonnade.contracts.files.formulas import guarded


def csv_text(frame: pl.DataFrame, *, separator: str, header: bool) -> bytes:
    out = BytesIO()
    if header and frame.width:
        names = guarded(pl.Series(frame.columns)).to_frame().transpose()
        names.write_csv(out, separator=separator, include_header=False)
    columns = [as_cells(column) for column in frame]
    cells = [
        guarded(column) if source.dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum) else column
        for source, column in zip(frame, columns, strict=True)
    ]
    if marker := null_marker(frame):
        position, blank = marker
        cells[position] = cells[position].cast(pl.String).set(blank, "null")
    pl.DataFrame(cells).write_csv(out, separator=separator, include_header=False)
    return out.getvalue()


def json_lines(frame: pl.DataFrame) -> bytes:
    out = BytesIO()
    pl.DataFrame([_for_json(column) for column in frame]).write_ndjson(out)
    return out.getvalue()


def as_cells(column: pl.Series) -> pl.Series:
    """The column as text, unless it is of numbers, booleans or dates. Lists and structs become JSON."""
    if not column.dtype.is_nested():
        return column if column.dtype.is_numeric() else _for_json(column)
    wrapped = _for_json(column).alias("v").to_frame().to_struct().struct.json_encode()
    texts = wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
    return texts.set(column.is_null(), None).alias(column.name)


def _for_json(column: pl.Series) -> pl.Series:
    if column.dtype.is_integer() or column.dtype in (pl.Float64, pl.String):
        return column
    return (
        column.rename("v")
        .to_frame()
        .select(_json_form(pl.col("v"), column.dtype))
        .to_series()
        .alias(column.name)
    )


def _json_form(values: pl.Expr, dtype: pl.DataType | DataTypeClass) -> pl.Expr:
    match dtype:
        case pl.Datetime(time_zone=None):
            return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
        case pl.Datetime():
            return values.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        case pl.Time():
            return values.dt.to_string("%H:%M:%S%.f")
        case pl.Duration():
            return values.dt.to_string("iso")
        case pl.Binary():
            return values.bin.encode("base64")
        case pl.Categorical() | pl.Enum() | pl.Decimal():
            return values.cast(pl.String)
        case pl.Array(inner=inner):
            return _json_form(values.arr.to_list(), pl.List(inner))
        case pl.List(inner=inner) if not inner.is_float():
            return values.list.eval(_json_form(pl.element(), inner))
        case pl.Struct(fields=fields) if fields:
            parts = [
                _json_form(values.struct[i], part.dtype).alias(part.name) for i, part in enumerate(fields)
            ]
            return pl.when(values.is_not_null()).then(pl.struct(parts))
    return values


def null_marker(frame: pl.DataFrame) -> tuple[int, pl.Series] | None:
    """The column and the rows that must say `null`, because a row that looks blank is skipped when read."""
    is_text = [dtype in (pl.String, pl.Binary) for dtype in frame.dtypes]
    if all(is_text) or not all(
        text or column.has_nulls() for text, column in zip(is_text, frame, strict=True)
    ):
        return None
    empty = [
        column.is_null() | (column.str.strip_chars() == "") if column.dtype == pl.String else column.is_null()
        for column in frame
    ]
    return is_text.index(False), reduce(operator.and_, empty)
