"""Checked rows, each with its target: what a model learns from and is judged on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from colonnade.contracts import Contract
from colonnade.contracts.frames import CheckedBatch, accepted_batches
from colonnade.errors import UsageError
from colonnade.model.errors import TargetError
from colonnade.paths import FilePath
from colonnade.progress import progress


@dataclass(frozen=True)
class Examples:
    """Valid rows, with their targets, and their times and weights if columns were named for those."""

    features: pl.DataFrame
    targets: pl.Series
    times: pl.Series | None
    weights: pl.Series | None
    rows_rejected: int

    def where(self, chosen: pl.Series) -> "Examples":
        weights = None if self.weights is None else self.weights.filter(chosen)
        return Examples(self.features.filter(chosen), self.targets.filter(chosen), None, weights, 0)


def read_examples(
    data: Any,
    *,
    contract: type[Contract],
    target: str,
    at: str | None = None,
    weight: str | None = None,
    rejects: FilePath | None = None,
    check: Callable[[CheckedBatch], CheckedBatch],
    watch: Callable[[CheckedBatch], object] = lambda _batch: None,
    **options: Any,
) -> Examples:
    """Check `data`. A row with no target, no time in the column `at` or no `weight` is a bad row.

    `check` may refuse more of each batch, and `watch` sees it once its bad rows are set aside. `options` are
    those of `check_batches`.
    """
    _refuse_leak(contract, target)
    times = [at] if at and at not in contract.describe() else []
    needed = {target: "target"} | ({at: "time"} if at else {})

    def rule(batch: CheckedBatch) -> CheckedBatch:
        batch = check(batch)
        for name, role in needed.items():
            values = _column(batch, name)
            message = f"a row needs its {role}; leave it out, or set it aside with rejects (--rejects)"
            batch = batch.refuse(
                _is_missing(values), field=name, type="missing", message=message, values=values
            )
        if weight:
            values = _column(batch, weight)
            weights = values.cast(float, strict=False)
            is_bad = ~(weights.is_finite() & (weights >= 0)).fill_null(False)
            message = "a weight is a number of 0 or more"
            batch = batch.refuse(is_bad, field=weight, type="weight", message=message, values=values)
        return batch

    frames, rows_rejected = [], 0
    keep = [name for name in (target, at, weight) if name and name not in contract.describe()]
    options |= {"ignore_extra": True, "keep": keep, "times": times}
    with progress("checking") as advance:
        for batch in accepted_batches(contract, data, rejects=rejects, rule=rule, **options):
            watch(batch)
            frames.append(batch.valid.hstack(batch.others))
            rows_rejected += batch.rejected_count
            advance(batch.size)
    frame = pl.concat(frames, how="vertical_relaxed")
    if frame.is_empty():
        raise TargetError(
            f"every row was set aside; see why in {rejects}" if rows_rejected else "the data has no rows"
        )
    features = frame.select(pl.selectors.by_name(contract.describe().names))
    weights = frame[weight].cast(float) if weight else None
    if weights is not None and not weights.sum():
        raise TargetError(f'the weight "{weight}" is 0 in every row: nothing to learn')
    return Examples(features, frame[target], frame[at] if at else None, weights, rows_rejected)


def _refuse_leak(contract: type[Contract], target: str) -> None:
    description = contract.describe()
    for field in description.fields:
        if target in (field.name, *field.aliases):
            raise UsageError(
                f'the target "{target}" is also a field of {description.name}, so the model would be '
                "given the answer; fit with a contract that lacks it"
            )


def _column(batch: CheckedBatch, name: str) -> pl.Series:
    return batch.valid[name] if name in batch.valid.columns else batch.others[name]


def _is_missing(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return (values.str.strip_chars() == "").fill_null(True)
    return values.is_nan().fill_null(True) if values.dtype.is_float() else values.is_null()
