"""Rows as a Polars frame."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice, repeat
from typing import Any

import polars as pl

from colonnade.errors import UsageError
from colonnade.store.values import Row

BATCH_ROWS = 1024

_DTYPES: dict[tuple[type, ...], pl.DataType] = {
    (): pl.Null(),
    (bool,): pl.Boolean(),
    (int,): pl.Int64(),
    (float,): pl.Float64(),
    (str,): pl.String(),
    (bytes,): pl.Binary(),
    (date,): pl.Date(),
    (datetime,): pl.Datetime("us", "UTC"),
}


def frame_of(rows: Iterator[Row], *, key: str) -> pl.DataFrame:
    """Built a batch at a time, since Python's objects take many times the room of the columns."""
    batches = [_columns(batch, key) for batch in iter(lambda: list(islice(rows, BATCH_ROWS)), [])]
    if not batches:
        return pl.DataFrame(schema={key: pl.String})
    names = [key, *sorted(set[str]().union(*batches) - {key})]
    return pl.DataFrame({name: _joined([_part(batch, name, key) for batch in batches]) for name in names})


def _columns(rows: list[Row], key: str) -> dict[str, pl.Series]:
    records = [row._values for row in rows]
    names = set[str]().union(*records)
    if key in names:
        raise UsageError(
            f'a column is named "{key}"; give the row keys another name: to_frame(key="row_key")'
        )
    columns = {name: _series(list(map(dict.get, records, repeat(name)))) for name in names}
    return columns | {key: _series([row._key for row in rows])}


def _part(batch: dict[str, pl.Series], name: str, key: str) -> pl.Series:
    return batch[name] if name in batch else pl.Series(dtype=pl.Null).clear(len(batch[key]))


def _series(values: list[Any]) -> pl.Series:
    """A column of mixed types stays Python objects, because any cast would change some value."""
    types = set(map(type, values)) - {type(None)}
    if datetime in types:
        values = [value.astimezone(UTC) if type(value) is datetime else value for value in values]
    return pl.Series(values, dtype=_DTYPES.get(tuple(types), pl.Object))


def _joined(parts: list[pl.Series]) -> pl.Series:
    dtypes = {part.dtype for part in parts} - {pl.Null()}
    if len(dtypes) > 1 or pl.Object() in dtypes:
        return _series([value for part in parts for value in part.to_list()])
    dtype = next(iter(dtypes), pl.Null())
    return pl.concat([part.cast(dtype) for part in parts], rechunk=True)
