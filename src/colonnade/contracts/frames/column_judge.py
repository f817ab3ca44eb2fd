"""Pydantic's verdict on the values of one column that Polars could not accept."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
from pydantic import ValidationError

from colonnade.contracts.contract import Contract
from colonnade.contracts.core.validators import value_judge
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.dtypes import column_of, python_values
from colonnade.contracts.frames.error_rows import (
    ERRORS,
    ErrorRow,
    errors_frame,
    errors_in,
    with_short_float32s,
)

#: Up to this many values, it is quicker to judge each than to find those that repeat.
FEW = 200
# An error takes many times more memory in Python than in a frame.
_VALUES_AT_ONCE = 10_000
_ROWS_WATCHED = 1000


class Judgement(NamedTuple):
    """`values` is aligned with what was judged, and null where that was refused. Errors are by row."""

    values: pl.Series
    errors: pl.DataFrame
    any_valid: bool


@dataclass(frozen=True, eq=False, repr=False)
class ColumnJudge:
    """Judges the values of one field, read from `column`. Where most repeat, each is judged only once."""

    contract: type[Contract]
    spec: FieldSpec
    column: str

    def judge(self, raw: pl.Series, rows: pl.Series) -> Judgement:
        if raw.dtype in (pl.Categorical, pl.Enum):
            raw = raw.cast(pl.String)
        has_validators = self.spec.type.has_validators
        if len(raw) <= FEW or not _mostly_repeats(raw, times=8 if has_validators else 2):
            return self._each(raw, rows)
        if not has_validators:
            return self._each_distinct(raw, rows)
        # A validator may count, draw or remember. The first rows show whether equal values fare alike.
        head, rest = raw.head(_ROWS_WATCHED), raw.slice(_ROWS_WATCHED)
        first = self._each(head, rows.head(_ROWS_WATCHED))
        outcomes = pl.DataFrame({"raw": head, "value": first.values})
        fare_alike = outcomes.n_unique() == head.n_unique() < len(head)
        judge_rest = self._each_distinct if fare_alike and len(rest) else self._each
        return _joined([first, judge_rest(rest, rows.slice(_ROWS_WATCHED))])

    def _each_distinct(self, raw: pl.Series, rows: pl.Series) -> Judgement:
        firsts, groups = _groups(raw)
        values, errors, any_valid = self._each(raw.gather(firsts), pl.int_range(len(firsts), eager=True))
        if errors.height:
            members = pl.DataFrame({"row": rows, "group": groups}).cast(pl.Int64)
            errors = members.join(errors, left_on="group", right_on="row", maintain_order="left_right")
        return Judgement(values.gather(groups), errors[ERRORS.names()], any_valid)

    def _each(self, raw: pl.Series, rows: pl.Series) -> Judgement:
        if len(raw) > _VALUES_AT_ONCE:
            parts = (slice(at, at + _VALUES_AT_ONCE) for at in range(0, len(raw), _VALUES_AT_ONCE))
            return _joined([self._each(raw[part], rows[part]) for part in parts])
        validate, fields, place = self._validate, [self.spec], self._place
        values, errors, any_valid = list[Any](), list[ErrorRow](), False
        for row, given in zip(rows.to_list(), python_values(raw), strict=True):
            try:
                values.append(validate(given))
                any_valid = True
            except ValidationError as error:
                errors += errors_in(error, row, given, fields, column=place)
                values.append(None)
        found = with_short_float32s(errors_frame(errors), {place: raw.dtype})
        return Judgement(column_of(self.spec, values), found, any_valid)

    @cached_property
    def _validate(self) -> Any:
        return value_judge(self.contract, self.spec.name)

    @cached_property
    def _place(self) -> str:
        return self.column if self.contract.model_config.get("loc_by_alias", True) else self.spec.name


def _joined(parts: list[Judgement]) -> Judgement:
    values, errors, any_valid = zip(*parts, strict=True)
    return Judgement(pl.concat(values), pl.concat(errors), any(any_valid))


def _mostly_repeats(raw: pl.Series, *, times: int) -> bool:
    """Whether the average value occurs more than this many times."""
    if raw.dtype.is_nested() or raw.dtype == pl.Object:
        return False
    return raw.dtype == pl.Null or bool(raw.to_physical().approx_n_unique() < len(raw) / times)  # type: ignore[operator]


def _groups(raw: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Where each distinct value first occurs, and for each row which of them it has."""
    # Polars holds 0.0 and -0.0 to be equal, but their text differs.
    key = raw.cast(pl.String) if raw.dtype.is_float() or raw.dtype == pl.Null else raw
    firsts = key.arg_unique()
    numbers = pl.int_range(len(firsts), dtype=pl.UInt32, eager=True)
    if len(firsts) == 1:
        return firsts, numbers.new_from_index(0, len(key))
    return firsts, key.replace_strict(key.gather(firsts), numbers, return_dtype=pl.UInt32)
