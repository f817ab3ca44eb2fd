"""Builds a profile in one pass over checked batches."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import assert_never, get_args

import numpy as np
import polars as pl

from colonnade.contracts import Contract, FieldSpec, Lookup
from colonnade.contracts.frames import CheckedBatch, Way
from colonnade.skew.profile.histogram import EMPTY, Floats, Histogram
from colonnade.skew.profile.profiles import FieldProfile, LookupProfile, Profile, Role, digest_of, rare_below

_MAX_LABELS = 1_000
_MAX_LABEL_CHARS = 200
_MAX_STORED_BINS = 512
# Wild current values must not crowd the rest into bins coarser than training's.
_MAX_CURRENT_BINS = 2_048
_SAMPLE_SIZE = 2_000
_ROWS_WORTH_THREADS = 50_000

# Up to this many values are a category whatever their counts, unless hardly any row repeats another.
_FEW_VALUES = 50
_NAMES_AN_ID = re.compile(r"(^|[_.])(?i:id|uuid|key)$|[a-z]I[dD]$")
# Past this many, the values that fewest rows hold are forgotten, and count as held by one row each.
_MAX_COUNTED = 100_000
_US_PER_DAY = 86_400e6
_REFUSED_NUMBER = ["int_from_float", "greater_than", "greater_than_equal", "less_than", "less_than_equal"]
_NOT_A_CHOICE = ["literal_error", "enum"]


class Profiler:
    """Profiles a data set: call `add` with each batch, then `finish`.

    To profile current data, give training's profile.
    """

    def __init__(self, contract: type[Contract], training: Profile | None = None) -> None:
        self._rows = self._rejected_rows = 0
        self._training = training
        description = contract.describe()
        fields = description.fields
        self._tallies = {
            spec.name: _FieldTally(spec, training.fields[spec.name] if training else None)
            for spec in profiled_fields(fields)
        }
        self._by_alias = {alias: self._tallies[spec.name] for spec in fields for alias in spec.aliases}
        self._lookups = [_LookupTally(lookup) for lookup in description.lookups if lookup.fields]

    def add(self, batch: CheckedBatch) -> None:
        self._rows += batch.size
        self._rejected_rows += batch.rejected_count
        self._add_valid(batch.valid)
        self._add_errors(batch.errors)
        for name, arrival in batch.arrivals.items():
            tally = self._tallies[name]
            tally.arrived += batch.size
            tally.defaults += arrival.defaults
            tally.as_numbers += arrival.numbers
            tally.as_text += arrival.texts
            if self._training:
                _add_first_rows(tally, batch, self._training.fields[name])

    def add_refused(self, errors: pl.DataFrame) -> None:
        """Count rows of which only the errors are known."""
        self._rows += (rows := errors["row"].n_unique())
        self._rejected_rows += rows
        self._add_errors(errors)

    def _add_errors(self, errors: pl.DataFrame) -> None:
        for (column,), own in errors.partition_by("field", as_dict=True).items():
            if tally := self._tallies.get(column) or self._by_alias.get(column):
                _add_refused(tally, own)

    def _add_valid(self, valid: pl.DataFrame) -> None:
        jobs = [partial(self._tallies[name].add, column) for name, column in _columns(valid)]
        jobs += [partial(tally.add, valid) for tally in self._lookups]
        if valid.height < _ROWS_WORTH_THREADS:
            for job in jobs:
                job()
        else:
            with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
                list(threads.map(operator.call, jobs))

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
            inside = (
                replace(each, identifies=each.identifies or spec.identifies) for each in spec.type.fields
            )
            yield from profiled_fields(inside, f"{prefix}{spec.name}.")


def _columns(frame: pl.DataFrame, prefix: str = "") -> Iterator[tuple[str, pl.Series]]:
    for column in frame:
        yield prefix + column.name, column
        if column.dtype == pl.Struct:
            yield from _columns(column.drop_nulls().struct.unnest(), f"{prefix}{column.name}.")


class _FieldTally:
    """The running counts of one field.

    Given training's profile of the field, it follows that one's role, and keeps a sample for examples.
    """

    def __init__(self, spec: FieldSpec, training: FieldProfile | None) -> None:
        self.spec = spec
        self.role = training.role if training else _declared_role(spec)
        self.present = self.nulls = 0
        self.arrived = self.defaults = self.as_numbers = self.as_text = 0
        self.first_rows: dict[str, tuple[str, ...]] = {}
        self._training = training
        self._histogram = EMPTY
        self._max_bins = _MAX_CURRENT_BINS if training else _MAX_STORED_BINS
        self._labels: Counter[str] = Counter()
        self._sample: Floats = np.empty(0)

    def add(self, column: pl.Series) -> None:
        values = column.drop_nulls() if column.has_nulls() else column
        self.present += len(values)
        self.nulls += column.null_count()
        # Counting a million distinct identifiers is slow, and the first few thousand give them away.
        if self._may_give_up_labels and values.head(4 * _MAX_LABELS).n_unique() > _MAX_LABELS:
            self._give_up_labels()
        if self.role == "category":
            self._add_labels(values.rename("label").value_counts())
        elif self.role not in ("identifier", "nested"):
            self._add_measures(np.sort(_measures(values, self.role).cast(pl.Float64).to_numpy()))

    @property
    def _may_give_up_labels(self) -> bool:
        declared = self.spec.choices or self.spec.kind == "bool"
        return self.role == "category" and not self._training and not declared

    def _add_measures(self, measures: Floats) -> None:
        self._add_bins(Histogram.of_sorted(measures, max_bins=self._max_bins))
        if self._training:
            sample = np.sort(np.concatenate([self._sample, measures[:: 1 + len(measures) // _SAMPLE_SIZE]]))
            self._sample = sample[::2] if len(sample) > 2 * _SAMPLE_SIZE else sample

    def _add_bins(self, added: Histogram) -> None:
        self._histogram = (self._histogram + added).within(self._max_bins)

    def _add_labels(self, counted: pl.DataFrame) -> None:
        if self._may_give_up_labels and self.spec.kind == "str":
            self._add_bins(Histogram.of(counted["label"].str.len_chars(), counted["count"]))
        counted = counted.with_columns(pl.col("label").cast(pl.String).str.head(_MAX_LABEL_CHARS))
        if counted.height > _MAX_LABELS:
            # Past the limit only known values, and the commonest of the others, are still listed.
            known = pl.col("label").is_in(list(self._training.labels if self._training else ()))
            others = counted.filter(~known).top_k(_MAX_LABELS + 1, by=["count", "label"])
            counted = pl.concat([counted.filter(known), others])
        for label, count in counted.iter_rows():
            self._labels[label] += count
        if self._training:
            self._forget_rarest(keep=self._training.labels)
        elif self._may_give_up_labels and len(self._labels) > _MAX_LABELS:
            self._give_up_labels()

    def _forget_rarest(self, *, keep: Iterable[str]) -> None:
        others = self._labels.keys() - keep
        for label in sorted(others, key=lambda label: (-self._labels[label], label))[_MAX_LABELS:]:
            del self._labels[label]

    def _give_up_labels(self) -> None:
        self.role = "text" if self.spec.kind == "str" else "identifier"
        self._labels.clear()

    def _labels_repeat(self) -> bool:
        seen_once = sum(count == 1 for count in self._labels.values())
        if len(self._labels) <= _FEW_VALUES:
            return seen_once <= self.present / 2
        return seen_once <= len(self._labels) / 2 and not _NAMES_AN_ID.search(self.spec.name)

    def _rare_labels(self) -> set[str]:
        if self._training or self.spec.kind == "bool":
            return set()
        least, declared = rare_below(self.present), set(map(str, self.spec.choices or ()))
        return {label for label, count in self._labels.items() if count < least} - declared

    def counts(self) -> FieldProfile:
        """How the field has arrived so far, without its values."""
        return FieldProfile(
            role=self.role,
            present=self.present,
            nulls=self.nulls,
            arrived=self.arrived,
            defaults=self.defaults,
            as_numbers=self.as_numbers,
            as_text=self.as_text,
            histogram=EMPTY,
        )

    def finish(self) -> FieldProfile:
        if self._may_give_up_labels and not self._labels_repeat():
            self._give_up_labels()
        # Several rows to a bin, so that a small training set's values cannot be read back.
        max_bins = self._max_bins if self._training else max(self.present // 4, 32)
        rare = self._rare_labels()
        common = {label: count for label, count in self._labels.items() if label not in rare}
        return replace(
            self.counts(),
            histogram=EMPTY if self.role == "category" else self._histogram.within(max_bins),
            labels=_commonest_first(common),
            rare=_commonest_first({digest_of(label): self._labels[label] for label in rare}),
            sample=tuple(self._sample.tolist()),
            first_rows=self.first_rows,
        )


def _add_first_rows(tally: _FieldTally, batch: CheckedBatch, training: FieldProfile) -> None:
    """Examples of each way of arriving that is commoner than in training, since only those are shown."""
    counts = tally.counts()
    for way in get_args(Way):
        if way not in tally.first_rows and counts.rate(way).share > training.rate(way).share:
            tally.first_rows[way] = tuple(batch.first_arrivals(tally.spec, way))


def _add_refused(tally: _FieldTally, errors: pl.DataFrame) -> None:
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


def _commonest_first(counts: dict[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _declared_role(spec: FieldSpec) -> Role:
    """The role that the contract suggests. A category may yet turn out to have too many values."""
    if spec.identifies:
        return "identifier"
    if spec.choices:
        return "category"
    match spec.kind:
        case "uuid" | "bytes":
            return "identifier"
        case "str" | "int" if spec.unique:
            return "identifier"
        case "str" | "bool":
            return "category"
        case "int" if _NAMES_AN_ID.search(spec.name):
            return "category"
        case "int" | "float" | "decimal" | "timedelta" | "time":
            return "number"
        case "date" | "datetime" | "naive":
            return "time"
        case "list" | "dict":
            return "vector" if spec.type.item and spec.type.item.kind == "float" else "list"
        case "struct":
            return "nested"
    assert_never(spec.kind)


def _measures(values: pl.Series, role: Role) -> pl.Series:
    """The number that stands for each value in its field's histogram."""
    match role, values.dtype:
        case "text", _:
            return values.str.len_chars()
        case "list", pl.Map():
            return values.map.len()
        case "list", _:
            return values.list.len()
        case "vector", _:
            squares = values.cast(pl.List(pl.Float64)).list.eval(pl.element() * pl.element()).list.sum()
            return squares.sqrt().clip(upper_bound=np.finfo(np.float64).max)
        case _, pl.Datetime():
            return values.to_physical() / _US_PER_DAY
        case _, pl.Duration():
            return values.to_physical() / 1e6
        case _, pl.Time():
            return values.to_physical() / 1e9
    return values


class _LookupTally:
    """Counts the rows that share a key, and those that share a row of the table."""

    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self._rows = self._failed = 0
        self._keys, self._table_rows = _Repeats(), _Repeats()

    def add(self, valid: pl.DataFrame) -> None:
        keys, values = (
            valid.select(pl.selectors.by_name(*dict.fromkeys(names)))
            for names in (self.lookup.key, self.lookup.fields)
        )
        self._rows += valid.height
        if all(column.has_nulls() for column in values):
            self._failed += values.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
        self._keys.add(keys.hash_rows())
        self._table_rows.add(keys.hstack(values).hash_rows())

    def finish(self) -> LookupProfile:
        return LookupProfile(
            rows=self._rows,
            failed=self._failed,
            key_crowds=self._keys.crowds(),
            row_crowds=self._table_rows.crowds(),
        )


class _Repeats:
    """How many rows have each hash."""

    def __init__(self) -> None:
        self._hashes, self._rows = np.empty(0, dtype=np.uint64), np.empty(0, dtype=np.int64)

    def add(self, added: pl.Series) -> None:
        hashes, rows = np.unique(added.to_numpy(), return_counts=True)
        places = hashes.searchsorted(self._hashes)
        again = places < hashes.searchsorted(self._hashes, side="right")
        rows[places[again]] += self._rows[again]
        hashes, rows = np.append(hashes, self._hashes[~again]), np.append(rows, self._rows[~again])
        kept = rows.argpartition(-_MAX_COUNTED)[-_MAX_COUNTED:] if len(rows) > _MAX_COUNTED else slice(None)
        self._hashes, self._rows = hashes[kept], rows[kept]

    def crowds(self) -> tuple[tuple[int, int], ...]:
        sizes, counts = np.unique(self._rows[self._rows > 1], return_counts=True)
        return tuple(zip(sizes.tolist(), counts.tolist(), strict=True))
