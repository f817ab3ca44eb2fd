"""Builds a profile in one pass over checked batches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

import polars as pl

from colonnade.contracts import Contract, FieldSpec
from colonnade.contracts.frames import CheckedBatch, Way, first_arrivals, run_each
from colonnade.skew.arrivals import rate_of
from colonnade.skew.lookups import LookupTally
from colonnade.skew.profile import FieldProfile, Profile
from colonnade.skew.tally import Tally

_REFUSED_NUMBER = ["int_from_float", "greater_than", "greater_than_equal", "less_than", "less_than_equal"]
_NOT_A_CHOICE = ["literal_error", "enum"]


class Profiler:
    """Call `add` with each batch, then `finish`. To profile current data, give training's profile."""

    def __init__(self, contract: type[Contract], training: Profile | None = None) -> None:
        self._rows = self._rejected_rows = 0
        self._training = training
        description = contract.describe()
        fields = description.fields
        self._tallies = {
            spec.name: Tally(spec, training.fields[spec.name] if training else None)
            for spec in profiled_fields(fields)
        }
        self._by_alias = {alias: self._tallies[spec.name] for spec in fields for alias in spec.aliases}
        self._lookups = [LookupTally(lookup) for lookup in description.lookups if lookup.fields]

    def add(self, batch: CheckedBatch) -> None:
        self._rows += batch.size
        self._rejected_rows += batch.rejected_count
        self._add_valid(batch.valid)
        for (column,), errors in batch.errors.partition_by("field", as_dict=True).items():
            if tally := self._tallies.get(column) or self._by_alias.get(column):
                _add_refused(tally, errors)
        for name, arrival in batch.arrivals.items():
            tally = self._tallies[name]
            tally.arrived += batch.size
            tally.defaults += arrival.defaults
            tally.as_numbers += arrival.numbers
            tally.as_text += arrival.texts
            if self._training:
                _add_first_rows(tally, batch, self._training.fields[name])

    def _add_valid(self, valid: pl.DataFrame) -> None:
        jobs = [partial(self._tallies[name].add, column) for name, column in _columns(valid)]
        jobs += [partial(tally.add, valid) for tally in self._lookups]
        run_each(jobs, valid.height)

    def finish(self) -> Profile:
        return Profile(
            rows=self._rows,
            rejected_rows=self._rejected_rows,
            fields={name: tally.finish() for name, tally in self._tallies.items()},
            lookups={tally.lookup.fields[0]: tally.finish() for tally in self._lookups},
        )


def profiled_fields(specs: Iterable[FieldSpec], prefix: str = "") -> Iterator[FieldSpec]:
    """Each field, and under a dotted name each field of a nested contract."""
    for spec in specs:
        yield replace(spec, name=prefix + spec.name)
        if spec.kind == "struct":
            yield from profiled_fields(spec.type.fields, f"{prefix}{spec.name}.")


def _columns(frame: pl.DataFrame, prefix: str = "") -> Iterator[tuple[str, pl.Series]]:
    for column in frame:
        yield prefix + column.name, column
        if column.dtype == pl.Struct:
            yield from _columns(column.drop_nulls().struct.unnest(), f"{prefix}{column.name}.")


def _add_first_rows(tally: Tally, batch: CheckedBatch, training: FieldProfile) -> None:
    """Examples of each way of arriving that is commoner than in training, since only those are shown."""
    for way in get_args(Way):
        if way not in tally.first_rows and rate_of(way, tally).share > rate_of(way, training).share:
            tally.first_rows[way] = tuple(first_arrivals(batch, tally.spec, way))


def _add_refused(tally: Tally, errors: pl.DataFrame) -> None:
    """Count refused values too, since cents are the same bug on both sides of a field's limit."""
    tally.nulls += errors["value"].null_count()
    if tally.spec.type.validators:
        # A refused value has not been through them, so it may be in another unit than those that have.
        return
    if tally.role == "category":
        tally.add(errors.filter(pl.col("type").is_in(_NOT_A_CHOICE))["value"].drop_nulls())
    elif tally.role == "number":
        refused = errors.filter(pl.col("type").is_in(_REFUSED_NUMBER))["value"]
        numbers = refused.str.strip_chars(f" {tally.spec.unit or ''}").cast(pl.Float64, strict=False)
        tally.add(numbers.filter(numbers.is_finite()))
