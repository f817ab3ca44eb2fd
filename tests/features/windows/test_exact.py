import math
from decimal import Decimal, localcontext
from fractions import Fraction
from statistics import variance

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colonnade.contracts import ValueType
from colonnade.features import AggregateOverflowError
from colonnade.features.windows import exact

FLOAT = {"of": ValueType("float"), "feature": "spent"}
INT = {"of": ValueType("int"), "feature": "spent"}
CENTS = {"of": ValueType("decimal", rules={"decimal_places": 2}), "feature": "spent"}


def in_binary(value):
    return value.numerator, 1 - value.denominator.bit_length()


@given(st.lists(st.floats(-1e150, 1e150), min_size=2))
def test_floats_are_rounded_once(values):
    fractions, count = list(map(Fraction, values)), len(values)
    total, squares = in_binary(sum(fractions)), in_binary(sum(each * each for each in fractions))
    assert exact.total(total, **FLOAT).hex() == (math.fsum(values) + 0.0).hex()
    assert exact.mean(count, total, **FLOAT) == math.fsum(values) / count
    assert exact.std(count, total, squares, **FLOAT) == math.sqrt(variance(fractions))


@given(st.lists(st.integers(-(10**30), 10**30), min_size=2))
def test_decimals_stay_exact_whatever_the_threads_precision(cents):
    fractions, count, total = [Fraction(each, 100) for each in cents], len(cents), (sum(cents), -2)
    with localcontext(prec=3):
        result = exact.total(total, **CENTS)
    assert (Fraction(result), result.as_tuple().exponent) == (sum(fractions), -2)
    assert exact.mean(count, total, **CENTS) == float(sum(fractions) / count)
    squares = sum(each * each for each in cents), -4
    assert exact.std(count, total, squares, **CENTS) == math.sqrt(variance(fractions))


def test_too_few_values_give_zero_or_null():
    assert [repr(exact.total((0, 0), **of)) for of in (FLOAT, INT)] == ["0.0", "0"]
    assert exact.total((0, 0), **CENTS).as_tuple() == Decimal("0.00").as_tuple()
    assert exact.mean(0, (0, 0), **INT) is None
    assert exact.std(1, (3, 0), (9, 0), **INT) is None


@pytest.mark.parametrize(
    ("largest", "of", "room"),
    [(2**63 - 1, INT, "64 bits"), (10**36 - 1, CENTS, "38 digits"), (2**1024 - 2**970 - 1, FLOAT, "a float")],
    ids=["int", "decimal", "float"],
)
def test_a_sum_that_its_column_cannot_hold_is_refused(largest, of, room):
    assert exact.total((largest, 0), **of) > 0
    with pytest.raises(AggregateOverflowError, match=f'feature "spent" does not fit in {room}; correct'):
        exact.total((largest + 1, 0), **of)
