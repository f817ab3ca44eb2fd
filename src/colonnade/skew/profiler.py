"""Builds a profile in one pass over checked batches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from colonnade.contracts import Contract, FieldSpec
from colonnade.contracts.frames import CheckedBatch
from colonnade.contracts.frames.examples import Way, first_arrivals
from colonnade.skew.profile import Profile
from colonnade.skew.tally import Tally

_REFUSED_NUMBER = ["int_from_float", "greater_than", "greater_than_equal", "less_than", "less_than_equal"]
_NOT_A_CHOICE = ["literal_error", "enum"]


class Profiler:
    """Call `add` with each batch, then `finish`. To profile current data, give training's profile."""

    def __init__(self, contract: type[Contract], training: Profile | None = None) -> None:
        self._rows = self._rejected_rows = 0
        self._keeps_examples = training is not None
        fields = contract.describe().fields
        self._tallies = {
            spec.name: Tally(spec, training.fields[spec.name] if training else None)
            for spec in profiled_fields(fields)
        }
        self._by_alias = {alias: self._tallies[spec.name] for spec in fields for alias in spec.aliases}

    def add(self, batch: CheckedBatch) -> None:
        self._rows += batch.size
        self._rejected_rows += batch.rejected_count
        for name, column in _columns(batch.valid):
            self._tallies[name].add(column)
        for (column,), errors in batch.errors.partition_by("field", as_dict=True).items():
            if tally := self._tallies.get(column) or self._by_alias.get(column):
                _add_refused(tally, errors)
        for name, arrival in batch.arrivals.items():
            tally = self._tallies[name]
            tally.arrived += batch.size
            tally.defaults += arrival.defaults
            tally.as_numbers += arrival.numbers
            tally.as_text += arrival.texts
            if self._keeps_examples:
                _add_first_rows(tally, batch)

    def finish(self) -> Profile:
        fields = {name: tally.finish() for name, tally in self._tallies.items()}
        return Profile(rows=self._rows, rejected_rows=self._rejected_rows, fields=fields)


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


def _add_first_rows(tally: Tally, batch: CheckedBatch) -> None:
    counts: dict[Way, int] = {
        "number": tally.as_numbers,
        "text": tally.as_text,
        "null": tally.nulls,
        "default": tally.defaults,
    }
    for way, count in counts.items():
        if count and way not in tally.first_rows:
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
