"""Rows that pass their contract, and that an ingest or a join still cannot use."""

from dataclasses import dataclass, replace

import polars as pl

from colonnade.contracts import Contract
from colonnade.contracts.frames import CheckedBatch, check_batches
from colonnade.features.times import MAX_AHEAD_US, ahead_of


@dataclass(frozen=True)
class BadRows:
    """The rows that have one problem. `bad` marks them, and is aligned with `values`."""

    bad: pl.Series
    values: pl.Series
    type: str
    message: str

    def among(self, kept: pl.Series) -> "BadRows":
        return replace(self, bad=self.bad.filter(kept), values=self.values.filter(kept))

    def refused_in(self, batch: CheckedBatch) -> CheckedBatch:
        field = self.values.name
        return batch.refuse(self.bad, field=field, type=self.type, message=self.message, values=self.values)


def future_problem(times_us: pl.Series, values: pl.Series, now_us: int) -> BadRows:
    ahead = (times_us > now_us + MAX_AHEAD_US).fill_null(False)
    return BadRows(ahead, values, "time_in_future", f"The time {ahead_of(now_us)}")


def judged(values: pl.Series, contract: type[Contract]) -> tuple[pl.Series, list[BadRows]]:
    """The values as a contract of one field gives them, null where they were null or are refused."""
    (spec,) = contract.describe().fields
    batches = list(check_batches(contract, values.drop_nulls().to_frame(spec.name)))
    places = values.is_not_null().arg_true()
    rows = pl.concat([batch.rows for batch in batches])
    valid = pl.concat([batch.valid.to_series() for batch in batches])
    if len(valid) == len(values):
        return valid, []
    nothing = pl.repeat(False, len(values), eager=True)
    errors = pl.concat([batch.errors for batch in batches]).group_by("type", maintain_order=True)
    problems = [
        BadRows(nothing.clone().scatter(places.gather(refused), True), values, kind, message)
        for kind, refused, message in errors.agg("row", pl.first("message")).iter_rows()
    ]
    sources = pl.repeat(None, len(values), dtype=pl.Int64, eager=True)
    return valid.gather(sources.scatter(places.gather(rows), pl.int_range(len(rows), eager=True))), problems
