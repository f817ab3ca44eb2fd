"""Pydantic's verdict on the values of one column that Polars could not accept."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
from pydantic import ValidationError

from colonnade.contracts.contract import Contract
from colonnade.contracts.core.safe_defaults import without_reader
from colonnade.contracts.core.validators import field_schema, judge_of
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.dtypes import OUT_OF_RANGE, column_of, dtype_of, python_values
from colonnade.contracts.frames.lengths import collected, is_few
from colonnade.contracts.frames.likeness import likeness
from colonnade.contracts.frames.problems import ErrorRow, errors_frame, errors_in

_VALUES_AT_ONCE = 10_000
_ROWS_WATCHED = 1000


@dataclass(frozen=True)
class Judgement:
    """`values` is aligned with what was judged, or None if all were refused. Errors are by row."""

    values: pl.Series | None
    errors: list[ErrorRow] | pl.DataFrame


@dataclass(frozen=True)
class ColumnJudge:
    contract: type[Contract]
    spec: FieldSpec
    column: str

    @cached_property
    def _validate(self) -> Any:
        return judge_of(
            self.contract, field_schema(self.contract, self.spec.name, with_default=True)
        ).validate_python

    @cached_property
    def _without_refused(self) -> Any:
        return self._list_judge({"on_error": "omit"})

    @cached_property
    def _none_if_refused(self) -> Any:
        return self._list_judge({"on_error": "default", "default": None, "validate_default": False})

    def _list_judge(self, if_refused: dict[str, Any]) -> Any:
        """Judges a list of values. Only the verdicts on those that have a likeness can be trusted."""
        schema = field_schema(self.contract, self.spec.name)
        if self.spec.kind in ("int", "float", "bool", "str") and not (
            self.spec.unit or self.spec.type.float32_bounds
        ):
            schema = without_reader(schema)
        items = {"type": "list", "items_schema": {"type": "default", "schema": schema, **if_refused}}
        return judge_of(self.contract, items).validate_python

    def judge(self, raw: pl.Series, rows: pl.Series, converted: pl.Series | None) -> Judgement:
        if is_few(len(raw)) or raw.dtype.is_nested() or raw.dtype == pl.Object:
            return Judgement(*self._each(raw, rows.to_list()))
        if raw.dtype in (pl.Categorical, pl.Enum):
            raw = raw.cast(pl.String)
        if self.spec.type.has_validators:
            return self._with_validators(raw, rows)
        return self._grouped(raw, rows, converted)

    def _with_validators(self, raw: pl.Series, rows: pl.Series) -> Judgement:
        """A validator may count, draw or remember. The first rows show whether equal values fare alike."""
        head, rest = raw.head(_ROWS_WATCHED), raw.slice(_ROWS_WATCHED)
        if not self._mostly_repeats(raw) or rest.is_empty():
            return Judgement(*self._each(raw, rows.to_list()))
        first = Judgement(*self._each(head, rows.head(len(head)).to_list()))
        nothing = pl.Series(dtype=dtype_of(self.spec.type))
        values = nothing.clear(len(head)) if first.values is None else first.values
        distinct = head.n_unique()
        if distinct < len(head) and pl.DataFrame({"raw": head, "value": values}).n_unique() == distinct:
            later = self._grouped(rest, rows.slice(len(head)), None)
        else:
            later = Judgement(*self._each(rest, rows.slice(len(head)).to_list()))
        values = pl.concat([values, nothing.clear(len(rest)) if later.values is None else later.values])
        errors = [
            errors_frame(part) if isinstance(part, list) else part for part in (first.errors, later.errors)
        ]
        found = pl.concat(errors)
        return Judgement(values, found if found.height else [])

    @staticmethod
    def _mostly_repeats(raw: pl.Series) -> bool:
        return raw.dtype == pl.Null or bool(raw.to_physical().approx_n_unique() < len(raw) / 8)  # type: ignore[operator]

    def _grouped(self, raw: pl.Series, rows: pl.Series, converted: pl.Series | None) -> Judgement:
        key = self._same_outcome(raw, converted)
        if key is None:
            return Judgement(*self._each(raw, rows.to_list()))
        firsts, groups = _groups(key)
        values, errors = self._each(raw.gather(firsts), list(range(len(firsts))))
        spread = _spread(errors, raw, rows, groups) if errors else errors
        return Judgement(None if values is None else values.gather(groups), spread)

    def _each(self, raw: pl.Series, rows: list[int]) -> tuple[pl.Series | None, list[ErrorRow]]:
        validate, values, errors, refused = self._validate, list[Any](), list[ErrorRow](), 0
        for row, given in zip(rows, python_values(raw), strict=True):
            try:
                values.append(validate(given))
            except ValidationError as error:
                errors += errors_in(error, row, given, [self.spec], within=(self._place,))
                values.append(None)
                refused += 1
        return column_of(self.spec, values) if refused < len(rows) else None, errors

    @cached_property
    def _place(self) -> str:
        return self.column if self.contract.model_config.get("loc_by_alias", True) else self.spec.name

    def _same_outcome(self, raw: pl.Series, converted: pl.Series | None) -> pl.Series | None:
        """A key shared by values that are equal or refused in the same words. None if few would be."""
        if self._mostly_repeats(raw):
            # Polars holds 0.0 and -0.0 to be equal, but their text differs.
            return raw.cast(pl.String) if raw.dtype.is_float() else raw
        query = likeness(self.spec.type, raw, converted)
        if query is None:
            return None
        with ThreadPoolExecutor(1) as beside:
            # Polars needs none of Python's time, and pydantic takes all of it.
            coming = beside.submit(collected, query, len(raw))
            passed = self._passing(raw)
            alike = coming.result().to_series()
        if passed:
            alike = alike.scatter(passed, None)
        if not alike.count():
            return None
        if not alike.has_nulls():
            return alike
        return pl.select(pl.coalesce(alike, "#" + pl.int_range(len(alike)).cast(pl.String))).to_series()

    def _passing(self, raw: pl.Series) -> list[int]:
        passed: list[int] = []
        for start in range(0, len(raw), _VALUES_AT_ONCE):
            values = python_values(raw.slice(start, _VALUES_AT_ONCE))
            if self._without_refused(values):
                outcomes = self._none_if_refused(values)
                passed += (start + n for n, outcome in enumerate(outcomes) if outcome is not None)
        return passed


def _groups(key: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Where each distinct key first occurs, and for each row which of them it has."""
    if key.dtype == pl.Null or key.eq_missing(key.head(1)).all():
        first = pl.Series([0], dtype=pl.UInt32)
        return first, first.new_from_index(0, len(key))
    firsts = key.arg_unique()
    numbers = pl.int_range(len(firsts), dtype=pl.UInt32, eager=True)
    return firsts, key.replace_strict(key.gather(firsts), numbers, return_dtype=pl.UInt32)


def _spread(errors: list[ErrorRow], raw: pl.Series, rows: pl.Series, groups: pl.Series) -> pl.DataFrame:
    """Gives each row the errors of the first of its group, with its own value."""
    worded = errors_frame(errors).rename({"row": "group"})
    spread = pl.LazyFrame({"row": rows, "group": groups, "raw": raw}).cast(
        {"row": pl.Int64, "group": pl.Int64}
    )
    if worded.height == 1 and groups.max() == 0:
        spread = spread.with_columns(pl.lit(column[0], column.dtype).alias(column.name) for column in worded)
    else:
        spread = spread.join(worded.lazy(), on="group", maintain_order="left_right")
    if raw.dtype.is_numeric() or raw.dtype in (pl.String, pl.Date, pl.Datetime):
        own = (
            pl.when(pl.col("value").ne_missing(OUT_OF_RANGE)).then("raw")
            if raw.dtype.is_temporal()
            else pl.col("raw")
        )
        spread = spread.with_columns(value=own.cast(pl.String).fill_null(pl.col("value")))
    return collected(spread.select(ErrorRow._fields), len(raw))
