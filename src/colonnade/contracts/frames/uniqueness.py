"""The rule `Unique`, across the batches of one input."""

from collections.abc import Sequence

import polars as pl

from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.batch import CheckedBatch, Refusal

_MESSAGE = "An earlier row has this value, and the field is Unique"


class SeenValues:
    """A growing set of values, held as sorted runs that at least halve in length, so that few are merged."""

    def __init__(self) -> None:
        self._runs: list[pl.Series] = []
        # Sorted only when it is needed, which for an input of one batch is never.
        self._latest: pl.Series | None = None

    def __len__(self) -> int:
        return sum(map(len, self._runs)) + (0 if self._latest is None else len(self._latest))

    def add(self, values: pl.Series) -> None:
        self._sort_latest()
        self._latest = values

    def holds(self, values: pl.Series) -> pl.Series:
        self._sort_latest()
        found = pl.repeat(False, len(values), eager=True)
        for run in self._runs:
            found |= run.gather(run.search_sorted(values).clip(upper_bound=len(run) - 1)) == values
        return found.fill_null(False)

    def drop_oldest(self) -> None:
        del self._runs[:1]

    def _sort_latest(self) -> None:
        if self._latest is None:
            return
        run, self._latest = self._latest.drop_nulls().sort(), None
        while self._runs and len(self._runs[-1]) < 2 * len(run):
            run = self._runs.pop().to_frame("key").merge_sorted(run.to_frame("key"), "key").to_series()
        if len(run):
            self._runs.append(run)


class Uniqueness:
    """Refuses each row that shares the value of a `Unique` field with an earlier row that was kept."""

    def __init__(self, fields: Sequence[FieldSpec]) -> None:
        self._fields = fields
        self._seen = [SeenValues() for _ in fields]

    def check(self, batch: CheckedBatch) -> CheckedBatch:
        columns = [batch.valid[spec.name] for spec in self._fields]
        keys = [column.to_physical() for column in columns]
        repeats = _repeats(keys, [seen.holds(key) for seen, key in zip(self._seen, keys, strict=True)])
        refused = pl.select(pl.any_horizontal(repeats)).to_series()
        for seen, key in zip(self._seen, keys, strict=True):
            seen.add(key.filter(~refused) if refused.any() else key)
        return batch.refuse_all(
            Refusal(bad, spec.column, "unique", _MESSAGE, values)
            for spec, bad, values in zip(self._fields, repeats, columns, strict=True)
        )


def _repeats(keys: list[pl.Series], earlier: list[pl.Series]) -> list[pl.Series]:
    """For each field, the rows whose value a kept row has. `earlier` says so of the batches before."""
    if len(keys) == 1:
        return [earlier[0] | (~keys[0].is_first_distinct() & keys[0].is_not_null())]
    # A row that one field refuses takes no value from another, so the contested rows go in order.
    contested = pl.select(pl.any_horizontal(key.is_duplicated() & key.is_not_null() for key in keys))
    rows = contested.to_series().arg_true()
    lost = pl.select(pl.any_horizontal(earlier)).to_series().gather(rows)
    taken: list[set[object]] = [set() for _ in keys]
    repeats: list[list[int]] = [[] for _ in keys]
    for row, is_lost, *values in zip(rows, lost, *(key.gather(rows) for key in keys), strict=True):
        clashes = [n for n, value in enumerate(values) if value is not None and value in taken[n]]
        for n in clashes:
            repeats[n].append(row)
        if not clashes and not is_lost:
            for held, value in zip(taken, values, strict=True):
                held.add(value)
    return [bad.scatter(at, True) if at else bad for bad, at in zip(earlier, repeats, strict=True)]
