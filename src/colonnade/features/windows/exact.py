"""The one place where an aggregate's number is rounded, so that serving and a join agree bit for bit.

Sums are kept exact, in Python's integers, and so do not depend on the order of their terms.
"""

import math
from decimal import Decimal

from colonnade.contracts import ValueType
from colonnade.contracts.fields import DECIMAL_DIGITS, INT64_MAX, INT64_MIN
from colonnade.features.errors import AggregateOverflowError

Exact = tuple[int, int]
"""An integer and an exponent: of 2 for floats, and of 10 for decimals. For ints and bools it is 0."""


def total(exact_sum: Exact, *, of: ValueType, feature: str) -> int | float | Decimal:
    """A sum of values of one type, as its column holds it."""
    integer, exponent = exact_sum
    if of.kind == "float":
        return _quotient(integer, 1, 2, exponent, feature)
    if of.kind == "decimal":
        places = of.decimal_places
        shift = exponent + places
        units = integer * 10**shift if shift >= 0 else integer // 10**-shift
        if abs(units) >= 10**DECIMAL_DIGITS:
            raise _overflow(feature, f"{DECIMAL_DIGITS} digits", "give its field fewer decimal_places")
        # Text is the one way to make a Decimal that the thread's precision does not round.
        return Decimal(f"{units}e{-places}")
    integer <<= exponent
    if not INT64_MIN <= integer <= INT64_MAX:
        raise _overflow(feature, "64 bits", "make its field a float or a Decimal")
    return integer


def mean(count: int, exact_sum: Exact, *, of: ValueType, feature: str) -> float | None:
    """For floats, their rounded sum over the count. For other types, the exact mean, rounded once."""
    if not count:
        return None
    integer, exponent = exact_sum
    if of.kind == "float":
        return _quotient(integer, 1, 2, exponent, feature) / count
    return _quotient(integer, count, _base(of), exponent, feature)


def std(count: int, exact_sum: Exact, sum_of_squares: Exact, *, of: ValueType, feature: str) -> float | None:
    """The root of the sample variance, which is exact until it is rounded once."""
    if count < 2:
        return None
    base, (integer, exponent), (squares, squares_exponent) = _base(of), exact_sum, sum_of_squares
    least = min(2 * exponent, squares_exponent)
    spread = count * squares * base ** (squares_exponent - least)
    spread -= integer * integer * base ** (2 * exponent - least)
    return math.sqrt(_quotient(spread, count * (count - 1), base, least, feature))


def _base(value_type: ValueType) -> int:
    return 10 if value_type.kind == "decimal" else 2


def _quotient(numerator: int, denominator: int, base: int, exponent: int, feature: str) -> float:
    """`numerator * base**exponent / denominator`. Python rounds a division of integers correctly."""
    scale: int = base ** abs(exponent)
    try:
        return numerator * scale / denominator if exponent >= 0 else numerator / (denominator * scale)
    except OverflowError:
        raise _overflow(feature, "a float", "bound its field, as with Field(le=...)") from None


def _overflow(feature: str, room: str, fix: str) -> AggregateOverflowError:
    return AggregateOverflowError(
        f'feature "{feature}" does not fit in {room}; correct the rows that are too large, or {fix}'
    )
