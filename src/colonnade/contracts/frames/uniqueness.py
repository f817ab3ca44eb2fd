"""`Unique` and `unique=`, across the batches of one input."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import polars as pl

from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.checked_batch import CheckedBatch, Refusal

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


class _Field:
    """The values of a `Unique` field in the rows that were kept."""

    def __init__(self, spec: FieldSpec) -> None:
        self._spec, self._seen = spec, SeenValues()

    def read(self, batch: CheckedBatch) -> tuple[pl.Series, pl.Series]:
        """For each valid row, a value that only the rows with its key share, and whether the key is taken."""
        self._values = batch.valid_column(self._spec.name)
        return self._values.to_physical(), self._seen.holds(self._values.to_physical())

    def record(self, bad: pl.Series, kept: pl.Series | None) -> Refusal:
        """Remember the `kept` rows of the batch that was read, and refuse the `bad` ones."""
        self._seen.add((self._values if kept is None else self._values.filter(kept)).to_physical())
        return Refusal(bad, self._spec.column, "unique", _MESSAGE, self._values)


class _Key:
    """As `_Field`, for several fields. Hashes find the few rows whose values need comparing."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._seen = names, SeenValues()
        self._kept: list[tuple[pl.Series, pl.DataFrame]] = []

    def read(self, batch: CheckedBatch) -> tuple[pl.Series, pl.Series]:
        rows = self._rows = batch.valid_columns(self._names)
        hashes = self._hashes = rows.hash_rows()
        groups, taken = pl.Series(dtype=pl.UInt32).clear(rows.height), self._seen.holds(hashes)
        if hashes.n_unique() < rows.height:
            places = self._complete(hashes.is_duplicated())
            groups = groups.scatter(places, rows[places].to_struct().rank("dense"))
        if taken.any():
            places = self._complete(taken)
            wanted = hashes.gather(places).implode()
            earlier = pl.concat([part.filter(known.is_in(wanted)) for known, part in self._kept])
            found = rows[places].with_row_index("_row").join(earlier, on=self._names, how="semi")["_row"]
            taken = (taken & False).scatter(places.gather(found), True)
        return groups, taken

    def _complete(self, among: pl.Series) -> pl.Series:
        """The positions of those rows in which no part of the key is missing."""
        return (among & self._rows.select(pl.all_horizontal(pl.all().is_not_null())).to_series()).arg_true()

    def record(self, bad: pl.Series, kept: pl.Series | None) -> Refusal:
        hashes, rows = self._hashes, self._rows
        self._kept.append((hashes, rows) if kept is None else (hashes.filter(kept), rows.filter(kept)))
        self._seen.add(self._kept[-1][0])
        return Refusal(bad, None, "unique", f"An earlier row has the same {', '.join(self._names)}", rows)


class Uniqueness:
    """Refuses each row that shares a `Unique` field, or a key of `unique=`, with an earlier kept row."""

    def __init__(self, fields: Sequence[FieldSpec], keys: Sequence[Sequence[str]]) -> None:
        self._keys: list[_Field | _Key] = [*map(_Field, fields), *map(_Key, keys)]

    def check(self, batch: CheckedBatch) -> CheckedBatch:
        values, taken = zip(*(key.read(batch) for key in self._keys), strict=True)
        repeats = _repeats(values, taken)
        refused = reduce(or_, repeats)
        kept = ~refused if refused.any() else None
        return batch.refuse_all([key.record(bad, kept) for key, bad in zip(self._keys, repeats, strict=True)])


def _repeats(keys: Sequence[pl.Series], earlier: Sequence[pl.Series]) -> list[pl.Series]:
    """For each field, the rows whose value a kept row has. `earlier` says so of the batches before."""
    if not any(key.count() for key in keys):
        return list(earlier)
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
