"""The rows of `.errors`, and how pydantic's errors become them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl
from pydantic import ValidationError

from colonnade.contracts.batches import as_text
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.dtypes import python_values
from colonnade.contracts.messages import advised
from colonnade.contracts.rules import RuleInput

ERRORS = pl.Schema(
    {"row": pl.Int64, "field": pl.String, "type": pl.String, "value": pl.String, "message": pl.String}
)
_NO_ERRORS = pl.DataFrame(schema=ERRORS)


class ErrorRow(NamedTuple):
    """One error. `row` is None for one with a whole column, and `field` for one with a whole row."""

    row: int | None
    field: str | None
    type: str
    value: str | None
    message: str


def errors_frame(errors: Sequence[ErrorRow]) -> pl.DataFrame:
    return pl.DataFrame(errors, schema=ERRORS, orient="row") if errors else _NO_ERRORS.clone()


def column_as_text(column: pl.Series) -> pl.Series:
    """Each value as Python prints it, but a Float32 in its fewest digits."""
    if column.dtype == pl.Float32:
        column = column.cast(pl.String).cast(pl.Float64)
    elif column.dtype == pl.List(pl.Float32):
        column = column.cast(pl.List(pl.String)).cast(pl.List(pl.Float64))
    return pl.Series(list(map(as_text, python_values(column))), dtype=pl.String)


def with_short_float32s(errors: pl.DataFrame, dtypes: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The errors of these columns, with each value that came from a Float32 one in its fewest digits."""
    names = [name for name, dtype in dtypes.items() if getattr(dtype, "inner", dtype) == pl.Float32]
    if not names:
        return errors
    field, number = pl.col("field"), pl.col("value").cast(pl.Float32, strict=False)
    is_float32 = field.is_in(names) | field.str.replace(r"\.\d+$", "").is_in(names)
    return errors.with_columns(
        value=pl.when(is_float32 & number.is_finite()).then(number.cast(pl.String)).otherwise("value")
    )


def rows_as_text(rows: pl.DataFrame) -> pl.Series:
    """Each row as a `RuleInput` prints."""
    texts = [
        column.cast(pl.String)
        if column.dtype.is_integer() or column.dtype in (pl.String, pl.Date)
        else column_as_text(column)
        for column in rows
    ]
    parts: list[pl.Expr | pl.Series] = []
    for name, text in zip(rows.columns, texts, strict=True):
        parts += [pl.lit(f", {name}=" if parts else f"{name}="), text.fill_null("None")]
    return pl.select(pl.concat_str(parts)).to_series()


def errors_in(
    error: ValidationError,
    row: int,
    given: object,
    fields: Iterable[FieldSpec],
    *,
    column: str | None = None,
) -> Iterator[ErrorRow]:
    """Pydantic's errors for one record, or for one value of a `column`."""
    for problem in error.errors(include_url=False, include_context=False):
        steps = problem["loc"]
        if column is not None:
            problem["loc"] = (column, *steps)
        # Pydantic reports its own input, which may have lost its unit or its zone by then.
        if isinstance(problem["input"], RuleInput):
            value: object = problem["input"] or None
        elif column is not None and not steps:
            value = given
        elif column is None and len(steps) == 1 and isinstance(given, dict):
            value = given.get(steps[0])
        else:
            value = problem["input"] if steps and problem["type"] != "missing" else None
        place = as_text(".".join(map(str, problem["loc"]))) if steps else column
        yield ErrorRow(row, place, problem["type"], as_text(value), as_text(advised(problem, fields)) or "")
