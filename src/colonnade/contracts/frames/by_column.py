"""Checks a frame column by column: Polars accepts what it can, and pydantic judges the rest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from colonnade.contracts.contract import Contract
from colonnade.contracts.core.compiled import prepared
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.acceptance import accepted
from colonnade.contracts.frames.column_judge import ColumnJudge
from colonnade.contracts.frames.conversions import converted
from colonnade.contracts.frames.dtypes import series_of, side_by_side
from colonnade.contracts.frames.error_rows import errors_frame
from colonnade.contracts.frames.shortcuts import shortcut_test, shortcut_value

#: From this many rows, the streaming engine and the shortcuts repay the time that they take to start.
LONG = 50_000
_PLANS_KEPT = 32


class _Step(NamedTuple):
    """One field's expressions. With no `accepted` Polars cannot help; with no `value` nothing changes."""

    judge: ColumnJudge
    #: Polars reads some names, such as "*", as patterns, so the columns go by number.
    name: str
    value: pl.Expr | None = None
    accepted: pl.Expr | None = None

    def converting(self, value: pl.Expr | None, dtype: pl.DataType) -> "_Step":
        raw = pl.col(self.name)
        result = raw if value is None else pl.col(f"value {self.name}")
        test = accepted(self.judge.spec.type, dtype, raw, result)
        return self.testing(test)._replace(value=None if value is None else value.alias(f"value {self.name}"))

    def testing(self, test: pl.Expr) -> "_Step":
        return self._replace(accepted=test.alias(f"accepted {self.name}"))


class _Plan(NamedTuple):
    """The steps for frames of one schema."""

    steps: list[_Step]
    #: By position, the quicker steps that have so far accepted all that the general ones would.
    shortcuts: dict[int, _Step]


class _Outcome(NamedTuple):
    """A converted column, and which of its values Polars accepts. None if it could not try."""

    values: pl.Series
    accepted: pl.Series | None


def check_columns(
    contract: type[Contract], frame: pl.DataFrame, matched: Mapping[str, str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The typed frame, in which a bad row holds anything, and the errors by position."""
    raws = [frame.get_column(column).alias(str(n)) for n, column in enumerate(matched.values())]
    plan = _plan_for(contract, matched, raws)
    outcomes = _run_long(plan, raws) if frame.height >= LONG else _run(plan.steps, raws)
    columns, errors = {}, []
    for step, raw, outcome in zip(plan.steps, raws, outcomes, strict=True):
        values = outcome.values
        if outcome.accepted is None or not outcome.accepted.all():
            values, field_errors = _judged(step.judge, raw, outcome)
            errors.append(field_errors)
        columns[step.judge.spec.name] = values
    typed = [
        (columns[spec.name] if spec.name in columns else _defaults(spec, frame.height)).alias(spec.name)
        for spec in contract.describe().fields
    ]
    return side_by_side(typed, frame.height), _by_row(errors)


def _defaults(spec: FieldSpec, height: int) -> pl.Series:
    return series_of(spec.type, [spec.default]).new_from_index(0, height)


def _by_row(errors: list[pl.DataFrame]) -> pl.DataFrame:
    """Each field's errors as one frame. Within a row they stay in the order of the fields."""
    if len(errors) < 2:
        return errors[0] if errors else errors_frame([])
    return pl.concat(errors).sort("row", maintain_order=True)


def _judged(judge: ColumnJudge, raw: pl.Series, outcome: _Outcome) -> tuple[pl.Series, pl.DataFrame]:
    """The column and its errors, once pydantic has judged what Polars did not accept."""
    if outcome.accepted is None:
        judgement = judge.judge(raw, pl.int_range(len(raw), eager=True))
        return judgement.values, judgement.errors
    doubtful = ~outcome.accepted
    # `arg_true` would take a query, which on a short frame is ten times slower.
    rows = pl.int_range(len(raw), dtype=pl.UInt32, eager=True).filter(doubtful)
    values, errors, any_valid = judge.judge(raw.filter(doubtful), rows)
    return _patched(outcome.values, rows, values) if any_valid else outcome.values, errors


def _patched(values: pl.Series, rows: pl.Series, fixes: pl.Series) -> pl.Series:
    """`scatter` for any dtype."""
    if values.dtype.is_float():
        return values.clone().scatter(rows, fixes)
    size = len(values)
    picks = pl.int_range(size, eager=True).scatter(rows, pl.int_range(size, size + len(rows), eager=True))
    return pl.concat([values, fixes]).gather(picks)


def _run(steps: Sequence[_Step], raws: Sequence[pl.Series]) -> list[_Outcome]:
    found = {}
    if tests := [step.accepted for step in steps if step.accepted is not None]:
        tested = [raw for step, raw in zip(steps, raws, strict=True) if step.accepted is not None]
        query = pl.DataFrame(tested).lazy()
        if values := [step.value for step in steps if step.value is not None]:
            query = query.with_columns(values)
            tests.append(pl.col("^value .*$"))
        # Numbers that are only compared take less time than cutting them into morsels does.
        streams = len(raws[0]) >= LONG and (bool(values) or not all(map(_holds_numbers, tested)))
        result = _collected(query.select(tests), streams=streams)
        found = {column.name: column for column in result.get_columns()}
    return [
        _Outcome(found.get(f"value {step.name}", raw), found.get(f"accepted {step.name}"))
        for step, raw in zip(steps, raws, strict=True)
    ]


def _holds_numbers(column: pl.Series) -> bool:
    return (dtype := column.dtype).is_numeric() or dtype.is_temporal()


def _collected(query: pl.LazyFrame, *, streams: bool) -> pl.DataFrame:
    if streams:
        return query.collect(engine="streaming")
    # Optimising would take longer than it saves.
    return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())


def _run_long(plan: _Plan, raws: Sequence[pl.Series]) -> list[_Outcome]:
    """`_run` with shortcuts. What one misses goes to the general step, so the outcomes are the same."""
    steps = plan.steps
    quick = [plan.shortcuts.get(n) or _shortcut(step, raws[n]) for n, step in enumerate(steps)]
    outcomes = _run(quick, raws)
    for n, (values, passed) in enumerate(outcomes):
        if quick[n] is steps[n] or passed is None:
            continue
        plan.shortcuts[n] = quick[n]
        if passed.all():
            continue
        missed = (~passed).arg_true()
        (again,) = _run([steps[n]], [raws[n].filter(~passed)])
        values = values if steps[n].value is None else _patched(values, missed, again.values)
        if again.accepted is not None and again.accepted.any():
            passed = passed.scatter(missed, again.accepted)
            plan.shortcuts.pop(n, None)
        outcomes[n] = _Outcome(values, passed)
    return outcomes


def _shortcut(step: _Step, raw: pl.Series) -> _Step:
    if step.accepted is None or raw.is_empty():
        return step
    value_type, cell = step.judge.spec.type, pl.col(step.name)
    if (value := shortcut_value(value_type, raw, cell)) is not None:
        return step.converting(value, raw.dtype)
    test = shortcut_test(value_type, raw, cell)
    return step if test is None else step.testing(test)._replace(value=None)


def _plan_for(contract: type[Contract], matched: Mapping[str, str], raws: list[pl.Series]) -> _Plan:
    plans = prepared(contract, "plans", dict[tuple[str, ...], _Plan])
    key = (*matched.values(), *(repr(raw.dtype) for raw in raws))
    if (plan := plans.get(key)) is None:
        if len(plans) >= _PLANS_KEPT:
            plans.clear()
        fields = [spec for spec in contract.describe().fields if spec.name in matched]
        judges = [ColumnJudge(contract, spec, matched[spec.name]) for spec in fields]
        plan = plans[key] = _Plan(list(map(_planned, judges, raws)), {})
    return plan


def _planned(judge: ColumnJudge, column: pl.Series) -> _Step:
    step, raw, value_type = _Step(judge, column.name), pl.col(column.name), judge.spec.type
    value = converted(value_type, column.dtype, raw) if value_type.vectorised else None
    return step if value is None else step.converting(None if value is raw else value, column.dtype)
