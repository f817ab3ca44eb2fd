"""The functions over matched rows, against plain loops and exact fractions."""

import math
from decimal import Decimal
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from colonnade import Contract
from colonnade.features.declarations.definition import Window
from colonnade.features.join.windows.functions import computed
from colonnade.features.join.windows.matching import Matcher, Points, Sight
from colonnade.features.join.windows.versions import TIME


class Values(Contract):
    real: float | None
    whole: int | None
    money: Decimal | None = Field(decimal_places=2)
    flag: bool | None
    text: str | None


DTYPES = {
    "real": pl.Float64,
    "whole": pl.Int64,
    "money": pl.Decimal(38, 2),
    "flag": pl.Boolean,
    "text": pl.String,
}
HARD_FLOATS = [0.0, -0.0, 1e18, -1e18, 1e-6, 0.1, 5e-324, 1.0, 2.0**-53, 2.0**-106, -(2.0**-160), 2.0**53]
VALUES = {
    "real": st.sampled_from(HARD_FLOATS) | st.floats(-1e150, 1e150),
    "whole": st.integers(-3, 3) | st.integers(-(2**58), 2**58),
    "money": st.integers(-(10**27), 10**27).map(lambda cents: Decimal(f"{cents}e-2")),
    "flag": st.booleans(),
    "text": st.sampled_from(["", "a", "B", "é", "\uffff", "😀"]),
}
small = st.integers(0, 8)


def signed(value):
    return value, math.copysign(1, value) if isinstance(value, float) else 0


def plainly(function, rows, end):
    """`rows` are times with values, in the order of their keys."""
    values = [value for _time, value in rows]
    if function in ("count", "distinct"):
        return len(values if function == "count" else set(values))
    if len(values) < {"sum": 0, "std": 2}.get(function, 1):
        return None
    if function in ("min", "max"):
        return (min if function == "min" else max)(values, key=signed)
    if function in ("last", "since_last"):
        time, value = sorted(rows, key=lambda row: row[0])[-1]
        return value if function == "last" else (end - time) / 1e6
    total = sum(map(Fraction, values))
    if function == "std":
        squares = sum((Fraction(value) - total / len(values)) ** 2 for value in values)
        return math.sqrt(squares / (len(values) - 1))
    if values and isinstance(values[0], float):
        total = math.fsum(values) + 0.0
    return total if function == "sum" else float(total / len(values))


@settings(max_examples=300)
@given(
    data=st.data(),
    field=st.sampled_from(["real", "real", "real", *VALUES]),
    step=st.sampled_from([1, 2**58]),
    most_pairs=st.sampled_from([0, 3, 1000]),
)
def test_every_function_equals_a_loop_over_the_rows_that_a_question_sees(data, field, step, most_pairs):
    seen = st.just((0, 99, 99)) | st.tuples(small, small | st.just(99), small | st.just(99))
    row = st.tuples(st.sampled_from([0, 0, 0, 4]), small, st.none() | VALUES[field] | VALUES[field], seen)
    rows = data.draw(st.lists(row, max_size=20))
    asked = data.draw(st.lists(st.tuples(st.sampled_from([0, 0, 2, 4]), small, small, small), min_size=1))
    functions = ["count", "distinct", "min", "max", "last", "since_last"]
    functions += ["sum", "mean", "std"] * (field != "text")
    withins = data.draw(st.sets(st.sampled_from([None, step, 3 * step]), min_size=1))
    windows = [
        Window(f"{function} {within}", function, None if function == "since_last" else field, within, ())
        for function in functions
        for within in withins
    ]

    groups, times, since, until, expires = (
        np.array([(group, time * step, *bounds) for group, time, _, bounds in rows], dtype=np.int64)
        .reshape(-1, 5)
        .T
    )
    its_groups, ends, commits, clocks = (np.array(asked) * [1, step, 1, 1]).T
    frame = pl.DataFrame({TIME: times, field: pl.Series([row[2] for row in rows], dtype=DTYPES[field])})
    sights = [Sight(commits, since, until), Sight(clocks, None, expires)]
    found = {}
    with patch("colonnade.features.join.windows.matching.MAX_TESTED_PAIRS", most_pairs):
        matcher = Matcher(Points(groups, times), groups=5, windows=withins)
        for part, matches in matcher.match(Points(its_groups, ends), sights):
            answers = computed(windows, Values.describe(), frame, matches, ends[part])
            found |= zip(part.tolist(), answers.to_dicts(), strict=True)

    for place, (group, end, commit, clock) in enumerate(asked):
        for window in windows:
            counted = [
                (time * step, value)
                for its_group, time, value, (first, beaten, expiry) in rows
                if its_group == group and first <= commit < beaten and clock < expiry
                if 0 < (end - time) * step <= (window.within_us or math.inf)
                if value is not None or window.field is None
            ]
            wanted, got = plainly(window.function, counted, end * step), found[place][window.name]
            assert got == wanted, window.name
            assert not isinstance(wanted, float) or got.hex() == wanted.hex(), window.name
