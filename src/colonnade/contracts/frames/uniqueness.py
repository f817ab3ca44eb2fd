"""`Unique`, across the batches of one input."""

import polars as pl

from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.batch import CheckedBatch


class Uniqueness:
    """Keeps the first otherwise valid row with each value of a field, and refuses the later ones."""

    def __init__(self, spec: FieldSpec) -> None:
        self._spec = spec
        self._latest: pl.Series | None = None
        # Sorted runs that at least double in length, so that a value is merged only a few times.
        self._runs: list[pl.Series] = []

    def apply(self, batch: CheckedBatch) -> CheckedBatch:
        values = batch.valid[self._spec.name]
        if self._latest is not None:
            self._remember(self._latest.drop_nulls().sort())
        self._latest = keys = values.to_physical()
        repeated = ~keys.is_first_distinct()
        for run in self._runs:
            repeated |= run.gather(run.search_sorted(keys).clip(upper_bound=len(run) - 1)) == keys
        return batch.refuse(
            repeated & values.is_not_null(),
            field=self._spec.column,
            type="unique",
            message="An earlier row has this value, and the field is Unique",
            values=values,
        )

    def _remember(self, run: pl.Series) -> None:
        while self._runs and len(self._runs[-1]) < 2 * len(run):
            run = self._runs.pop().to_frame("key").merge_sorted(run.to_frame("key"), "key").to_series()
        if len(run):
            self._runs.append(run)
