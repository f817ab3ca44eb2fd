"""Each function of an aggregate, for many questions at once, with the bits that serving gives.

Sums are exact. They are rounded here only where floats are sure to do it as `windows.exact` does.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.contracts import Description
from colonnade.contracts.frames import dtype_of, series_of
from colonnade.features.declarations.definition import Window
from colonnade.features.join.windows.matches import Matches, Within
from colonnade.features.join.windows.versions import TIME
from colonnade.features.read.periods import Mask
from colonnade.features.storage.columns import Ints
from colonnade.features.windows import exact

FLOAT_BITS = 53
LEAST_EXPONENT = -1074

Floats = NDArray[np.float64]
Limb = tuple[Ints, int]
"""Integers, and the power of two that they stand for multiples of."""


def counted_by(window: Window, table: Description) -> pl.Expr:
    """Whether a row has a value for the window, and matches its `where`."""
    tests = [pl.col(window.field).is_not_null()] if window.field else []
    for field, cells in window.where:
        wanted = series_of(table[field].type, list(cells))
        tests.append(pl.col(field).is_in(wanted.implode(), nulls_equal=True))
    return pl.all_horizontal(pl.col(TIME).is_not_null(), *tests)


def computed(
    windows: Sequence[Window], table: Description, rows: pl.DataFrame, matches: Matches, ends_us: Ints
) -> pl.DataFrame:
    """A column for each window. `rows` are in the order of their keys."""
    alike: dict[object, list[Window]] = {}
    for window in windows:
        alike.setdefault((window.field, window.where), []).append(window)
    columns = {}
    for its_windows in alike.values():
        operand = _Operand(its_windows, table, rows, matches)
        for window in its_windows:
            column = operand.column(window, ends_us).cast(dtype_of(window.result_type(table)))
            columns[window.name] = column
    return pl.DataFrame({window.name: columns[window.name] for window in windows})


class _Operand:
    """The values that some windows share, since they have one field and one `where`."""

    def __init__(
        self, windows: Sequence[Window], table: Description, rows: pl.DataFrame, matches: Matches
    ) -> None:
        first = windows[0]
        kept = rows.select(counted_by(first, table)).to_series()
        matches = matches.within(window.within_us for window in windows)
        self._matches = matches if kept.all() else matches.where(kept.to_numpy())
        self._windows = windows
        self._times_us = rows[TIME]
        values = rows[first.field or TIME]
        self._values = values.cast(pl.Float64) if values.dtype == pl.Float32 else values
        self._table = table
        self._counts = self._matches.counts()
        self._float_sums: dict[Within, tuple[Floats, Mask]] = {}

    def column(self, window: Window, ends_us: Ints) -> pl.Series:
        within, counts = window.within_us, self._counts[window.within_us]
        match window.function:
            case "count":
                return pl.Series(counts)
            case "distinct":
                return pl.Series(self._distinct[within])
            case "sum" | "mean":
                return self._total_or_mean(window)
            case "std":
                return self._std(window)
            case "min":
                return self._minima[within]
            case "max":
                return self._maxima[within]
            case "last":
                return self._lasts[within]
            case "since_last":
                return _seconds(ends_us - self._latest_us[within], counts > 0)

    def _of(self, *functions: str) -> Matches:
        return self._matches.within(each.within_us for each in self._windows if each.function in functions)

    @cached_property
    def _distinct(self) -> dict[Within, Ints]:
        return self._of("distinct").distinct(_integers(self._values.to_physical().rank("dense")))

    @cached_property
    def _minima(self) -> dict[Within, pl.Series]:
        codes, decode = _ordered(self._values)
        return self._decoded(self._of("min").maxima(~codes), lambda found: decode(~found))

    @cached_property
    def _maxima(self) -> dict[Within, pl.Series]:
        codes, decode = _ordered(self._values)
        return self._decoded(self._of("max").maxima(codes), decode)

    @cached_property
    def _lasts(self) -> dict[Within, pl.Series]:
        codes, decode = _ranked(self._values, by=self._times_us)
        return self._decoded(self._of("last").maxima(codes), decode)

    @cached_property
    def _latest_us(self) -> dict[Within, Ints]:
        return self._of("since_last").maxima(self._times_us.to_numpy())

    def _decoded(
        self, found: dict[Within, Ints], decode: Callable[[Ints], pl.Series]
    ) -> dict[Within, pl.Series]:
        return {within: _only(decode(codes), self._counts[within] > 0) for within, codes in found.items()}

    def _total_or_mean(self, window: Window) -> pl.Series:
        within, of = window.within_us, self._table[self._values.name].type
        counts, limbs = self._counts[within], self._limb_sums[within]
        if within not in self._float_sums:
            self._float_sums[within] = _rounded(limbs, len(counts))
        sums, is_sure = self._float_sums[within]
        if of.kind != "float":
            is_sure = is_sure & (np.abs(sums) < 2**FLOAT_BITS)
        if of.kind == "decimal":
            is_sure = counts == 0
        sums, unsure = np.where(is_sure, sums, 0.0), np.flatnonzero(~is_sure)
        integers, exponent = _joined([(limb[unsure], power) for limb, power in limbs], len(unsure))
        if of.kind != "float":
            integers, exponent = integers << exponent, -of.decimal_places if of.kind == "decimal" else 0
        exact_sums, result = zip(integers.tolist(), repeat(exponent)), window.result_type(self._table)
        cells: list[Any]
        if window.function == "sum":
            column = pl.Series(sums).cast(dtype_of(result))
            cells = [exact.total(each, of=of, feature=window.name) for each in exact_sums]
        else:
            column = _only(pl.Series(sums / np.maximum(counts, 1)), counts > 0)
            pairs = zip(counts[unsure].tolist(), exact_sums, strict=True)
            cells = [exact.mean(*pair, of=of, feature=window.name) for pair in pairs]
        return _replaced(column, unsure, series_of(result, cells)) if cells else column

    @cached_property
    def _limb_sums(self) -> dict[Within, list[Limb]]:
        """Limbs are narrow enough that a float holds each of their sums."""
        matches = self._of("sum", "mean")
        most = max(int(self._counts[within].max(initial=0)) for within in matches.lows)
        sums: dict[Within, list[Limb]] = {within: [] for within in matches.lows}
        for limb, power in _limbs(self._values, FLOAT_BITS - most.bit_length()):
            for within, its_sums in matches.sums(limb).items():
                sums[within].append((its_sums, power))
        return sums

    def _std(self, window: Window) -> pl.Series:
        within, of = window.within_us, self._table[self._values.name].type
        sums, squares, exponent = self._moments
        moments = zip(*(each[within].tolist() for each in (self._counts, sums, squares)), strict=True)
        cells = [
            exact.std(count, (total, exponent), (square, 2 * exponent), of=of, feature=window.name)
            for count, total, square in moments
        ]
        return pl.Series(cells, dtype=pl.Float64)

    @cached_property
    def _moments(self) -> tuple[dict[Within, NDArray[Any]], dict[Within, NDArray[Any]], int]:
        """Sums and sums of squares, in Python's integers, and the exponent of the sums."""
        values, matches = self._values, self._of("std")
        if values.dtype.is_float():
            fractions, powers = np.frexp(values.fill_null(0).to_numpy())
            exponent = int(powers.min(initial=0)) - FLOAT_BITS
            mantissas = np.ldexp(fractions, FLOAT_BITS).astype(np.int64).astype(object)
            integers = mantissas << (powers - FLOAT_BITS - exponent).astype(object)
        else:
            integers = np.array(_whole(values).to_list(), dtype=object)
            exponent = -getattr(values.dtype, "scale", 0)
        return matches.sums(integers), matches.sums(integers * integers), exponent


def _limbs(values: pl.Series, bits: int) -> Iterator[Limb]:
    """Parts of at most so many bits that add up to each value. Those of a decimal count its units."""
    if values.dtype.is_float():
        rest = values.fill_null(0).to_numpy().copy()
        while largest := max(rest.max(initial=0), -rest.min(initial=0)):
            power = max(int(np.frexp(largest)[1]) - bits, LEAST_EXPONENT)
            limb = np.ldexp(rest, -power)
            yield np.trunc(limb, out=limb).astype(np.int64), power
            rest -= np.ldexp(limb, power, out=limb)
        return
    whole, power = _whole(values), 0
    unit = pl.Series([2**bits], dtype=whole.dtype)
    while not (whole // unit).is_between(-1, 0).all():
        yield _integers(whole % unit), power
        whole, power = whole // unit, power + bits
    yield _integers(whole), power


def _rounded(limbs: Sequence[Limb], size: int) -> tuple[Floats, Mask]:
    """The sum of limbs as a float, and where that is sure to be the exact sum, rounded once."""
    sums, errors, is_sure = np.zeros(size), np.zeros(size), np.ones(size, dtype=bool)
    with np.errstate(over="ignore", invalid="ignore"):
        for place, (limb, power) in enumerate(limbs):
            term = np.ldexp(limb.astype(np.float64), power)
            sums, error = _two_sum(sums, term) if place else (term, errors)
            if place > 1:
                error, lost = _two_sum(errors, error)
                is_sure &= lost == 0
            errors = error
        sums = sums + errors
    return sums, is_sure & np.isfinite(sums)


def _two_sum(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The rounded sum, and exactly what the rounding lost."""
    sums = left + right
    from_right = sums - left
    return sums, (left - (sums - from_right)) + (right - from_right)


def _joined(limbs: Sequence[Limb], size: int) -> tuple[NDArray[Any], int]:
    """The sum of limbs, as Python's integers and their power of two."""
    least, integers = min((power for _, power in limbs), default=0), np.zeros(size, dtype=object)
    for limb, power in limbs:
        integers += limb.astype(object) << power - least
    return integers, least


def _ordered(values: pl.Series) -> tuple[Ints, Callable[[Ints], pl.Series]]:
    """Integers that sort as the values do, with -0.0 below 0.0, and what turns them back."""
    if values.dtype.is_float():
        bits = values.fill_null(0).to_numpy().view(np.int64)
        return _unsigned_order(bits), lambda codes: pl.Series(_unsigned_order(codes).view(np.float64))
    if values.to_physical().dtype == pl.Int64:
        return _integers(values), lambda codes: pl.Series(codes).cast(values.dtype)
    return _ranked(values, by=values)


def _unsigned_order(bits: Ints) -> Ints:
    """The bits of a negative float rise as it falls. This reverses them, and is its own inverse."""
    return bits ^ (bits >> 63 & 2**63 - 1)


def _ranked(values: pl.Series, *, by: pl.Series) -> tuple[Ints, Callable[[Ints], pl.Series]]:
    """Each value's place in an order where a tie goes to the later row, and what turns places back."""
    order = by.to_frame("by").with_row_index().sort("by", maintain_order=True)["index"].to_numpy()
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.arange(len(order))
    if not len(order):
        return places, lambda codes: values.clear(len(codes))
    return places, lambda codes: values.gather(order.take(codes, mode="clip"))


def _seconds(spans_us: Ints, is_known: Mask) -> pl.Series:
    return _only(pl.Series(spans_us / 1e6), is_known)


def _whole(values: pl.Series) -> pl.Series:
    return (values.to_physical() if values.dtype.is_decimal() else values.cast(pl.Int64)).fill_null(0)


def _integers(values: pl.Series) -> Ints:
    return values.cast(pl.Int64).fill_null(0).to_numpy()


def _only(values: pl.Series, kept: Mask) -> pl.Series:
    return pl.select(pl.when(pl.Series(kept)).then(values)).to_series()


def _replaced(values: pl.Series, places: Ints, others: pl.Series) -> pl.Series:
    picks = np.arange(len(values))
    picks[places] = len(values) + np.arange(len(places))
    return pl.concat([values, others]).gather(picks)
