from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.contracts.frames import by_column
from tests.contracts import parity


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32), rows=st.integers(1, 40))
def test_each_row_of_a_frame_gets_the_verdict_values_and_errors_of_its_record(seed, rows):
    parity.compare(seed, rows)


def test_long_columns_agree_with_records_too(full):
    counts = parity.run(10_000_000 if full else 30_000, seed=0)
    assert counts["differences"] == 0
    assert min(counts["valid_rows"], counts["bad_rows"]) > counts["cells"] / 20


def test_the_parity_check_notices_a_fast_path_that_accepts_too_much():
    def careless(value_type, dtype, raw, value):
        return value.is_not_null() | pl.lit(value_type.nullable)

    with patch.object(by_column, "accepted", careless), pytest.raises(AssertionError, match="only one edge"):
        for seed in range(50):
            parity.compare(seed, 40)
