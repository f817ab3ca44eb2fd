"""Finds a field that alone all but gives the target, as one that is filled in afterwards does."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.contracts import FieldSpec
from colonnade.model.encoding import inputs_of
from colonnade.model.metrics import auc
from colonnade.model.target import Target

LEAST_AUC = 0.95
LEAST_EXPLAINED = 0.9

_SAMPLE_ROWS = 10_000
_MOST_BINS = 64
# Fewer rows, or fewer of a class, could look that good by chance.
_FEWEST_ROWS = 40


def leaks(
    fields: Iterable[FieldSpec], features: pl.DataFrame, target: Target, targets: pl.Series
) -> dict[str, str]:
    """Each such field, with how well it does on half of a sample, after learning from the other half."""
    truths = target.truths(targets)
    rows = np.random.default_rng(0).permutation(len(truths))
    is_binary = len(target.classes) == 2
    strata = [rows[truths[rows] == place] for place in (0, 1)] if is_binary else [rows]
    if min(map(len, strata)) < _FEWEST_ROWS:
        return {}
    rows = np.concatenate([each[: _SAMPLE_ROWS // len(strata)] for each in strata])
    # By rank, so that a few huge amounts do not decide.
    truths = truths[rows] if target.classes else pl.Series(truths[rows]).rank().to_numpy()
    found = {}
    for name, bins in _binned(fields, features[rows]):
        if len(target.classes) > 2:
            if (share := _mistakes_saved(bins, truths)) >= LEAST_EXPLAINED:
                found[name] = f"it saves {share:.0%} of the mistakes"
            continue
        guesses, later = _means_by(bins, truths), truths[1::2]
        if is_binary and (area := auc(guesses, later == 1).value) >= LEAST_AUC:
            found[name] = f"AUC {area:.3f}"
        elif not is_binary and np.mean((guesses - later) ** 2) < (1 - LEAST_EXPLAINED) * later.var():
            found[name] = f"rank correlation {np.corrcoef(guesses, later)[0, 1]:.3f}"
    return found


def _binned(fields: Iterable[FieldSpec], rows: pl.DataFrame) -> Iterator[tuple[str, NDArray[Any]]]:
    """For each field, each row's category or range of values as a small number. Null is 0."""
    for spec in inputs_of(fields):
        values = rows[spec.name]
        if spec.kind == "struct":
            inner = _binned(spec.type.fields, values.struct.unnest())
            yield from ((f"{spec.name}.{name}", bins) for name, bins in inner)
        elif not values.dtype.is_nested():
            bins = values.rank("dense")
            most = min(_MOST_BINS, len(values) // 10)
            if (values.dtype.is_numeric() or values.dtype.is_temporal()) and bins.n_unique() > most:
                bins = 1 + (values.rank("min") - 1) * most // len(values)
            yield spec.name, bins.fill_null(0).to_numpy().astype(np.int64)


def _means_by(bins: NDArray[Any], truths: NDArray[Any]) -> NDArray[Any]:
    """For each odd row, the mean of the even rows in its bin."""
    counts, sums = (np.bincount(bins[::2], each, bins.max() + 1) for each in (None, truths[::2]))
    means: NDArray[Any] = np.where(counts > 0, sums / counts.clip(1), truths[::2].mean())[bins[1::2]]
    return means


def _mistakes_saved(bins: NDArray[Any], truths: NDArray[Any]) -> float:
    """The share of mistakes on the odd rows that is saved by guessing from the even rows of their bins."""
    counts = np.zeros((bins.max() + 1, truths.max() + 1), np.int32)
    np.add.at(counts, (bins[::2], truths[::2]), 1)
    later = truths[1::2]
    blind = len(later) - np.bincount(later).max()
    wrong = np.sum(counts.argmax(axis=1)[bins[1::2]] != later)
    return float(1 - wrong / blind) if blind >= _FEWEST_ROWS // 2 else 0
