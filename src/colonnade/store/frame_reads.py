"""Rows as a Polars frame."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from itertools import islice, repeat
from typing import Any

import polars as pl

from colonnade.errors import UsageError
from colonnade.store.values import Row

_DTYPES: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
    bytes: pl.Binary(),
    date: pl.Date(),
    datetime: pl.Datetime("us", "UTC"),
}


def frame_of(rows: Iterable[Row], *, key: str) -> pl.DataFrame:
    keys: list[str] = []
    columns: dict[str, list[Any]] = {}
    remaining = iter(rows)
    while batch := list(islice(remaining, 4096)):
        records = [row._values for row in batch]
        for name in set[str]().union(*records) - columns.keys():
            columns[name] = [None] * len(keys)
        for name, column in columns.items():
            column.extend(map(dict.get, records, repeat(name)))
        keys.extend(row.key for row in batch)
    if key in columns:
        raise UsageError(
            f'a column is named "{key}"; give the row keys another name: to_frame(key="row_key")'
        )
    return pl.DataFrame(
        {key: pl.Series(keys, dtype=pl.String)} | {name: _series(columns[name]) for name in sorted(columns)}
    )


def _series(values: list[Any]) -> pl.Series:
    """A column of mixed types stays Python objects, because any cast would change some value."""
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pl.Series(values, dtype=pl.Null)
    if types == {datetime}:
        values = [value and value.astimezone(UTC) for value in values]
    return pl.Series(values, dtype=_DTYPES.get(types.pop(), pl.Object) if len(types) == 1 else pl.Object)
