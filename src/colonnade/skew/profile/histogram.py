"""A small, mergeable summary of numbers, in bins that are evenly spaced on a log scale.

On that scale a change of unit is a slide along the axis. Empty bins are not kept, and the bins are as narrow
as their number allows, so latitudes that differ in the third decimal are told apart as well as incomes are.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

# A decade has 2**precision bins. The finest are two parts in a million wide, which is above float32's noise.
FINEST = 20
# Makes every exponent positive. Its fraction keeps round numbers, which are common, off the edges of bins.
_OFFSET = 330 + 1 / 3
_BLOCK = 32
_WORTH_BLOCKS = 1_000 * _BLOCK
_CENTILES = np.linspace(0.005, 0.995, 100)


class Histogram:
    """Counts by bin. Keys ascend with the values and have their sign. Zero has a bin to itself."""

    def __init__(self, precision: int, keys: Ints, counts: Ints) -> None:
        self.precision, self.keys, self.counts = precision, keys, counts

    @classmethod
    def of(cls, values: ArrayLike, counts: ArrayLike, *, precision: int = FINEST) -> Self:
        return cls._summed(precision, _keys(values, precision), np.asarray(counts, dtype=np.int64))

    @classmethod
    def of_sorted(cls, values: Floats, *, max_bins: int) -> Self:
        """Bins a large array by looking closely only at those of its blocks in which a new bin starts."""
        if len(values) < _WORTH_BLOCKS:
            return cls.of(values, np.ones(len(values))).within(max_bins)
        firsts = np.append(values[::_BLOCK], values[-1:])
        precision = cls.of(firsts, np.ones(len(firsts))).within(max_bins).precision
        keys = _keys(firsts, precision)
        sizes = np.diff(np.arange(0, len(values), _BLOCK), append=len(values))
        mixed = keys[1:] != keys[:-1]
        singles = values[np.repeat(mixed, sizes)]
        whole = cls._summed(precision, keys[:-1][~mixed], sizes[~mixed])
        return (whole + cls.of(singles, np.ones(len(singles)), precision=precision)).within(max_bins)

    @classmethod
    def _summed(cls, precision: int, keys: Ints, counts: Ints) -> Self:
        if (keys[1:] < keys[:-1]).any():
            order = keys.argsort(kind="stable")
            keys, counts = keys[order], counts[order]
        is_first = np.ones(len(keys), dtype=bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        (starts,) = is_first.nonzero()
        keys, sums = keys[starts], np.add.reduceat(counts, starts)
        return cls(precision, keys, sums) if sums.all() else cls(precision, keys[sums > 0], sums[sums > 0])

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def values(self) -> Floats:
        """The middle of each bin."""
        return self._inside_bins(0.5)

    @cached_property
    def edges(self) -> tuple[Floats, Floats]:
        """The low and the high end of each bin."""
        near, far = self._inside_bins(0.0), self._inside_bins(1.0)
        return np.minimum(near, far), np.maximum(near, far)

    def _inside_bins(self, fraction: float) -> Floats:
        exponents = (np.abs(self.keys) + fraction) / 2.0**self.precision - _OFFSET
        # The bound leaves room to square a value, or to multiply it by a unit's factor.
        values: Floats = np.sign(self.keys) * 10.0 ** np.clip(exponents, -140, 140)
        return values

    def quantiles(self, shares: ArrayLike) -> Floats:
        places = self.counts.cumsum().searchsorted(np.asarray(shares) * self.total)
        quantiles: Floats = self.values[places]
        return quantiles

    @property
    def median(self) -> float:
        return float(self.quantiles(0.5))

    @cached_property
    def centiles(self) -> Floats:
        return self.quantiles(_CENTILES)

    @cached_property
    def spread(self) -> float:
        """A standard deviation that outliers do not move, and that is above 0 for any constant but 0."""
        return max(float(self.centiles.std()), 1e-4 * float(np.abs(self.centiles).max()))

    def at(self, precision: int) -> Self:
        """The same counts in bins no finer than `precision`."""
        if precision >= self.precision:
            return self
        keys = np.sign(self.keys) * (np.abs(self.keys) >> (self.precision - precision))
        return self._summed(precision, keys, self.counts)

    def within(self, max_bins: int) -> Self:
        """The same counts in the finest bins of which there are at most `max_bins`, or in whole decades."""
        if len(self.keys) <= max_bins:
            return self
        # Two neighbours stay apart until every bit in which their keys differ is dropped.
        sizes, signs = np.abs(self.keys), np.sign(self.keys)
        differences = np.where(signs[1:] == signs[:-1], sizes[1:] ^ sizes[:-1], 2**FINEST)
        dropped_bits = int(np.partition(differences, -max_bins)[-max_bins]).bit_length()
        return self.at(max(self.precision - dropped_bits, 0))

    def __add__(self, other: Self) -> Self:
        if not len(self.keys):
            return other.at(self.precision)
        left, right = self.at(other.precision), other.at(self.precision)
        keys, counts = np.concatenate([left.keys, right.keys]), np.concatenate([left.counts, right.counts])
        return self._summed(left.precision, keys, counts)

    def beside(self, other: Self) -> tuple[Self, Self]:
        """This histogram and the other over the same bins, some of which may then be empty."""
        both = self + other

        def spread(one: Self) -> Self:
            counts = np.zeros_like(both.counts)
            counts[np.searchsorted(both.keys, one.keys)] = one.counts
            return type(self)(both.precision, both.keys, counts)

        return spread(self.at(both.precision)), spread(other.at(both.precision))

    def without(self, dropped: Mask) -> Self:
        return type(self)(self.precision, self.keys[~dropped], self.counts[~dropped])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Histogram) and self.to_json() == other.to_json()

    def to_json(self) -> dict[str, Any]:
        """Keys are written as steps from the key before, which are mostly 1."""
        steps = np.diff(self.keys, prepend=0)
        return {"precision": self.precision, "steps": steps.tolist(), "counts": self.counts.tolist()}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        steps, counts = (np.array(value[name], dtype=np.int64).ravel() for name in ("steps", "counts"))
        precision = int(value["precision"])
        if len(steps) != len(counts) or (steps[1:] < 1).any() or (counts < 1).any():
            raise ValueError("a histogram's bins are out of order")
        if not 0 <= precision <= FINEST:
            raise ValueError(f"a histogram's precision is {precision}")
        return cls(precision, np.cumsum(steps), counts)


def _keys(values: ArrayLike, precision: int) -> Ints:
    values = np.asarray(values, dtype=np.float64)
    exponents = np.log10(np.abs(values), out=np.zeros_like(values), where=values != 0)
    keys: Floats = np.sign(values) * np.floor((exponents + _OFFSET) * 2.0**precision)
    return keys.astype(np.int64)


EMPTY = Histogram.of([], [])
