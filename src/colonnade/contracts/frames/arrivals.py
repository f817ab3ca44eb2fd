"""How each field's values came, which a contract's coercion hides and skew wants to know."""

from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.frames.header import Header
from colonnade.contracts.scalars import plain


@dataclass(frozen=True)
class Arrival:
    """How a field's values came, before validation. The cells of a CSV are neither numbers nor texts."""

    numbers: int = 0
    texts: int = 0
    defaults: int = 0


def arrivals_in(given: Batch, header: Header) -> dict[str, Arrival]:
    fields = [spec for spec in header.description.fields if not spec.computed]
    if isinstance(given.data, list):
        records = [record for record in given.data if type(record) is dict]
        return {spec.name: _arrival_in(records, spec.columns, required=spec.required) for spec in fields}
    arrivals = {spec.name: Arrival(defaults=0 if spec.required else len(given.data)) for spec in fields}
    typeless = given.from_text
    for name, column in header.matched(given.names).items():
        arrivals[name] = Arrival() if typeless else _arrival_of(given.data.get_column(column).alias(""))
    return arrivals


def _arrival_of(column: pl.Series) -> Arrival:
    if column.dtype == pl.Object:
        return _arrival_among(column.to_list())
    present = len(column) - column.null_count()
    if column.dtype.is_numeric():
        return Arrival(numbers=present - (int(column.is_nan().sum()) if column.dtype.is_float() else 0))
    return Arrival(texts=present if column.dtype in (pl.String, pl.Categorical, pl.Enum) else 0)


def _arrival_in(records: list[dict[str, Any]], keys: tuple[str, ...], *, required: bool) -> Arrival:
    values = [record[key] for key in keys for record in records if key in record]
    return replace(_arrival_among(values), defaults=0 if required else max(0, len(records) - len(values)))


def _arrival_among(values: list[Any]) -> Arrival:
    classes = Counter(map(type, map(plain, values)))
    return Arrival(numbers=classes[int] + classes[float] + classes[Decimal], texts=classes[str])
