"""Checks a frame column by column: Polars accepts what it can, and pydantic judges the rest."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from colonnade.contracts.contract import Contract
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.acceptance import accepted
from colonnade.contracts.frames.conversions import converted, spelling_of
from colonnade.contracts.frames.dtypes import dtype_of, series_of, side_by_side
from colonnade.contracts.frames.judging import ColumnJudge
from colonnade.contracts.frames.problems import Error, errors_frame

#: From this many rows, the streaming engine repays its start by working in the processor's cache.
STREAM_FROM_ROWS = 50_000
_PLANS_KEPT = 32


@dataclass(frozen=True)
class _Step:
    """One field, and the names of its columns in the plan's result, where Polars can help."""

    judge: ColumnJudge
    value: str | None = None
    accepted: str | None = None


@dataclass(frozen=True)
class _Plan:
    steps: list[_Step]
    conversions: list[pl.Expr]
    outputs: list[pl.Expr]
    defaults: dict[str, pl.Series]


def check_columns(
    contract: type[Contract], frame: pl.DataFrame, matched: Mapping[str, str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The typed frame, in which a bad row holds anything, and the errors by position in `frame`."""
    given = {column.name: column for column in frame.get_columns()}
    raws = [given[column] for column in matched.values()]
    plan = _plan_for(contract, matched, raws)
    found = _run(plan, raws)
    columns = {name: default.new_from_index(0, frame.height) for name, default in plan.defaults.items()}
    few: list[Error] = []
    many: list[pl.DataFrame] = []
    for step, raw in zip(plan.steps, raws, strict=True):
        value = found[step.value] if step.value else raw
        if not step.accepted or not found[step.accepted].all():
            value, errors = _judged(step, raw, value, found.get(step.accepted or ""))
            many.append(errors) if isinstance(errors, pl.DataFrame) else few.extend(errors)
        columns[step.judge.spec.name] = value
    typed = side_by_side([columns[name].alias(name) for name in contract.describe().names], frame.height)
    few.sort(key=lambda error: error.row or 0)
    if not many:
        return typed, errors_frame(few)
    return typed, pl.concat([errors_frame(few), *many]).sort("row", maintain_order=True) if few or many[
        1:
    ] else many[0]


def _judged(
    step: _Step, raw: pl.Series, value: pl.Series, accepted: pl.Series | None
) -> tuple[pl.Series, list[Error] | pl.DataFrame]:
    size = len(raw)
    if accepted is None or not accepted.any():
        every_row = pl.int_range(size, eager=True)
        judgement = step.judge.judge(raw, every_row, None if accepted is None else value)
        if judgement.values is None:
            return pl.Series(dtype=dtype_of(step.judge.spec.type)).clear(size), judgement.errors
        return judgement.values, judgement.errors
    rows = (~accepted).arg_true()
    judgement = step.judge.judge(raw.gather(rows), rows, value.gather(rows))
    if judgement.values is not None:
        picks = pl.int_range(size, eager=True).scatter(rows, pl.int_range(size, size + len(rows), eager=True))
        value = pl.concat([value, judgement.values]).gather(picks)
    return value, judgement.errors


def _run(plan: _Plan, raws: list[pl.Series]) -> dict[str, pl.Series]:
    if not plan.outputs:
        return {}
    # Columns are numbered, since Polars reads some names, such as "*", as patterns.
    inputs = {
        f"raw{n}": raw for n, (step, raw) in enumerate(zip(plan.steps, raws, strict=True)) if step.accepted
    }
    query = pl.DataFrame(inputs).lazy()
    if plan.conversions:
        query = query.with_columns(plan.conversions)
    result = query.select(plan.outputs).collect(
        engine="streaming" if len(raws[0]) >= STREAM_FROM_ROWS else "in-memory"
    )
    return {column.name: column for column in result.get_columns()}


def _plan_for(contract: type[Contract], matched: Mapping[str, str], raws: list[pl.Series]) -> _Plan:
    fields = [spec for spec in contract.describe().fields if spec.name in matched]
    dtypes = [raw.dtype for raw in raws]
    spellings = [
        spelling_of(raw.first(ignore_nulls=True)) if spec.kind == "datetime" and dtype == pl.String else None  # type: ignore[arg-type]
        for spec, raw, dtype in zip(fields, raws, dtypes, strict=True)
    ]
    key = (*matched.values(), *map(repr, dtypes), *spellings)
    prepared = contract.__prepared__
    plan: _Plan | None = prepared.get(key)
    if plan is None:
        if len(prepared) >= _PLANS_KEPT:
            prepared.clear()
        plan = prepared[key] = _planned(contract, matched, list(zip(fields, dtypes, spellings, strict=True)))
    return plan


def _planned(
    contract: type[Contract],
    matched: Mapping[str, str],
    inputs: list[tuple[FieldSpec, pl.DataType, tuple[str, str | None] | None]],
) -> _Plan:
    absent = [spec for spec in contract.describe().fields if spec.name not in matched]
    plan = _Plan([], [], [], {spec.name: series_of(spec.type, [spec.default]) for spec in absent})
    for n, (spec, dtype, spelling) in enumerate(inputs):
        judge, raw = ColumnJudge(contract, spec, matched[spec.name]), pl.col(f"raw{n}")
        value = converted(spec.type, dtype, raw, spelling) if spec.type.vectorised else None
        if value is None:
            plan.steps.append(_Step(judge))
            continue
        name = None if value is raw else f"value{n}"
        if name:
            plan.conversions.append(value.alias(name))
            plan.outputs.append(value := pl.col(name))
        plan.outputs.append(accepted(spec.type, dtype, raw, value).alias(f"accepted{n}"))
        plan.steps.append(_Step(judge, name, f"accepted{n}"))
    return plan
