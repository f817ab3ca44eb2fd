"""One key and a column of keys are spelled alike, and the spelling can be undone."""

from datetime import UTC

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from colonnade.features.declarations.keys import KEY_KINDS, key_part_columns, key_text, key_text_column

PARTS = {
    "str": st.lists(st.sampled_from(["%", "|", "%7C", "25", "é", " "]), max_size=4).map("".join),
    "int": st.integers(-(2**63), 2**63 - 1),
    "uuid": st.uuids().map(str),
    "date": st.dates(),
    "datetime": st.datetimes(timezones=st.just(UTC)),
    "bool": st.booleans(),
}


@given(st.lists(st.sampled_from(KEY_KINDS), min_size=1, max_size=3), st.data())
def test_a_column_spells_a_key_as_a_single_write_does_and_gives_its_parts_back(kinds, data):
    parts = tuple(data.draw(PARTS[kind]) for kind in kinds)
    frame = pl.DataFrame([parts], orient="row")
    keys = frame.select(key=key_text_column(frame.columns, kinds))
    assert keys.item() == key_text(parts)
    columns = key_part_columns(pl.col("key"), kinds)
    assert keys.select(map(pl.Expr.alias, columns, frame.columns)).row(0) == parts
