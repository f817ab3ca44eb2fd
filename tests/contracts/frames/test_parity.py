import random
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from colonnade.contracts.frames import by_column
from tests.contracts import generated, parity
from tests.contracts.edges import contract_of


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32), rows=st.integers(1, 40))
def test_each_row_of_a_frame_gets_the_verdict_values_and_errors_of_its_record(seed, rows):
    parity.compare(seed, rows)


def test_long_columns_agree_with_records_too(full):
    counts = parity.run(10_000_000 if full else 80_000, seed=0)
    assert counts["differences"] == 0
    assert min(counts["valid_rows"], counts["bad_rows"]) > counts["cells"] / 20


@pytest.mark.parametrize(
    ("annotation", "first"),
    [
        (datetime, "2024-01-15T10:30:00Z"),
        (datetime | None, "2024-01-15 10:30:00"),
        (datetime, "2024-01-15T10:30:00.123-05:30"),
        (datetime, "2024-01-15T10:30:00.123456+01:00"),
        (bool | None, "Yes"),
        (Literal["a", "red"], "a"),
        (Annotated[str | None, Field(pattern="^[a-z1]+$")], "a"),
        (Annotated[str, Field(min_length=1, max_length=3)], "日本語"),
    ],
)
@pytest.mark.parametrize("timezone", [None, "Europe/Paris"])
def test_the_shortcuts_for_long_text_agree_with_records(annotation, first, timezone):
    rng, contract = random.Random(first), contract_of(annotation, timezone=timezone)
    alike = [generated.mistyped(rng, first) for _ in range(500)]
    other = generated.text_maker(rng, "time" if first.startswith("2024") else "word")
    texts = [first, None, *alike, *(other(rng) for _ in range(200))]
    valid, errors = parity.by_records(contract, [{"x": text} for text in texts])
    padded = pl.Series("x", texts).extend_constant(first, by_column.LONG).to_frame()
    checked = contract.check_frame(padded)
    assert len(checked.rejected) == checked.errors["row"].n_unique() == len(padded) - len(checked.valid)
    assert parity.exactly(checked.valid.head(len(valid)).rows(named=True)) == valid
    assert (
        checked.errors.filter(pl.col("row") < len(texts)).select("row", "field", "type", "message").rows()
        == errors
    )


@pytest.mark.parametrize(
    ("annotation", "texts"),
    [(Decimal, ["x", "na_n", "in_f"]), (generated.Level, ["x", "3", "-9223372036854775809"])],
)
def test_refused_text_that_looks_alike_keeps_its_own_error_type(annotation, texts):
    contract, frame = contract_of(annotation), pl.DataFrame({"x": texts * 100})
    assert parity.by_frame(contract, frame) == parity.by_records(contract, frame.rows(named=True))


def test_the_parity_check_notices_a_fast_path_that_accepts_too_much():
    def careless(value_type, dtype, raw, value):
        return value.is_not_null() | pl.lit(value_type.nullable)

    with patch.object(by_column, "accepted", careless), pytest.raises(AssertionError, match="only one edge"):
        for seed in range(50):
            parity.compare(seed, 40)
