"""Rows that pass their contract, and that a table still cannot use."""

from dataclasses import dataclass, replace

import polars as pl

from colonnade.contracts.frames import CheckedBatch
from colonnade.features.times import MAX_AHEAD_US, ahead_of


@dataclass(frozen=True)
class Problem:
    """Why some rows cannot be used. `bad` is aligned with `values`."""

    bad: pl.Series
    values: pl.Series
    type: str
    message: str

    def among(self, kept: pl.Series) -> "Problem":
        return replace(self, bad=self.bad.filter(kept), values=self.values.filter(kept))

    def refused_in(self, batch: CheckedBatch) -> CheckedBatch:
        field = self.values.name
        return batch.refuse(self.bad, field=field, type=self.type, message=self.message, values=self.values)


def future_problem(times_us: pl.Series, values: pl.Series, now_us: int) -> Problem:
    ahead = (times_us > now_us + MAX_AHEAD_US).fill_null(False)
    return Problem(ahead, values, "time_in_future", f"The time {ahead_of(now_us)}")
