"""The running counts of one field."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl

from colonnade.contracts import FieldSpec
from colonnade.skew.histogram import EMPTY, Floats, Histogram
from colonnade.skew.profile import FieldProfile, Role, digest_of, rare_below

MAX_CATEGORIES = 1_000
_MAX_LABEL_CHARS = 200
_MAX_STORED_BINS = 512
# Wild current values must not crowd the rest into bins coarser than training's.
_MAX_CURRENT_BINS = 2_048
_SAMPLE_SIZE = 2_000

# Up to this many values are a category whatever their counts, unless hardly any row repeats another.
_FEW_VALUES = 50
_NAMES_AN_ID = re.compile(r"(^|[_.])(?i:id|uuid|key)$|[a-z]I[dD]$")
_NUMBER_KINDS = ("int", "float", "decimal", "timedelta", "time")
_US_PER_DAY = 86_400e6


class Tally:
    """Given training's profile of the field, it follows that one's role, and keeps a sample for examples."""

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
        if self._may_give_up_labels and values.head(4 * MAX_CATEGORIES).n_unique() > MAX_CATEGORIES:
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
        if counted.height > MAX_CATEGORIES:
            # Past the limit only known values, and the commonest of the others, are still listed.
            known = pl.col("label").is_in(list(self._training.labels if self._training else ()))
            others = counted.filter(~known).top_k(MAX_CATEGORIES + 1, by=["count", "label"])
            counted = pl.concat([counted.filter(known), others])
        for label, count in counted.iter_rows():
            self._labels[label] += count
        if self._training:
            self._forget_rarest(keep=self._training.labels)
        elif self._may_give_up_labels and len(self._labels) > MAX_CATEGORIES:
            self._give_up_labels()

    def _forget_rarest(self, *, keep: Iterable[str]) -> None:
        others = self._labels.keys() - keep
        for label in sorted(others, key=lambda label: (-self._labels[label], label))[MAX_CATEGORIES:]:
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

    def finish(self) -> FieldProfile:
        if self._may_give_up_labels and not self._labels_repeat():
            self._give_up_labels()
        # Several rows to a bin, so that a small training set's values cannot be read back.
        max_bins = self._max_bins if self._training else max(self.present // 4, 32)
        rare = self._rare_labels()
        common = {label: count for label, count in self._labels.items() if label not in rare}
        return FieldProfile(
            role=self.role,
            present=self.present,
            nulls=self.nulls,
            arrived=self.arrived,
            defaults=self.defaults,
            as_numbers=self.as_numbers,
            as_text=self.as_text,
            histogram=EMPTY if self.role == "category" else self._histogram.within(max_bins),
            labels=_commonest_first(common),
            rare=_commonest_first({digest_of(label): self._labels[label] for label in rare}),
            sample=tuple(self._sample.tolist()),
            first_rows=self.first_rows,
        )


def _commonest_first(counts: dict[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _declared_role(spec: FieldSpec) -> Role:
    """The role that the contract suggests. A category may yet turn out to have too many values."""
    if spec.choices or spec.kind == "bool":
        return "category"
    if spec.kind in ("uuid", "bytes") or (spec.unique and spec.kind in ("str", "int")):
        return "identifier"
    if spec.kind == "str" or (spec.kind == "int" and _NAMES_AN_ID.search(spec.name)):
        return "category"
    if spec.kind in _NUMBER_KINDS:
        return "number"
    if spec.kind == "list":
        return "vector" if spec.type.item and spec.type.item.kind == "float" else "list"
    return "nested" if spec.kind == "struct" else "time"


def _measures(values: pl.Series, role: Role) -> pl.Series:
    """The number that stands for each value in its field's histogram."""
    match role, values.dtype:
        case "text", _:
            return values.str.len_chars()
        case "list", _:
            return values.list.len()
        case "vector", _:
            squares = values.list.eval(pl.element() * pl.element()).list.sum()
            return squares.sqrt().clip(upper_bound=np.finfo(np.float64).max)
        case _, pl.Datetime():
            return values.to_physical() / _US_PER_DAY
        case _, pl.Duration():
            return values.to_physical() / 1e6
        case _, pl.Time():
            return values.to_physical() / 1e9
    return values
