"""The shapes of data in the sweep: each a contract's fields, and rows that pass it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

START_US = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp() * 1e6)
DEFINITIONS = """from datetime import datetime
import colonnade as cn

class Request(cn.Contract):
{key}

class Row(Request):
    at: datetime
{features}

table = cn.Table("table", Row, key=tuple(Request.model_fields), event_time="at")
features = cn.FeatureSet("features", request=Request, tables=[table])
"""
ANNOTATIONS = {pl.Int64: "int", pl.Float64: "float", pl.String: "str", pl.List: "list[float]"}
Columns = Callable[[np.random.Generator, int], dict[str, object]]


def plain(random, rows):
    numbers = {f"x{place}": random.lognormal(3, 1, rows).round(3) for place in range(7)}
    return numbers | {"count": random.integers(0, 99, rows), "kind": random.choice(list("abcdef"), rows)}


def wide(random, rows):
    return {f"x{place}": random.normal(size=rows).round(3) for place in range(200)}


def long_text(random, rows):
    words = np.array([f"wörd{number}," for number in range(5000)])
    return {"x0": random.random(rows), "text": [" ".join(row) for row in random.choice(words, (rows, 200))]}


def embeddings(random, rows):
    return {"vector": pl.Series(random.normal(size=(rows, 128))).arr.to_list()}


def mostly_nulls(random, rows):
    def sparse(values):
        return pl.Series(values).scatter(np.flatnonzero(random.random(rows) < 0.95), None)

    return {name: sparse(values) for name, values in plain(random, rows).items()}


def int_key(random, rows):
    return {"id": random.integers(0, rows // 2, rows)}


def text_keys(random, rows):
    ids = random.integers(0, rows // 2, rows)
    return {"tenant": [f"tenant|{n % 97}" for n in ids], "user": [f"user-{n}@example.org" for n in ids]}


def one_key(random, rows):
    return {"id": np.zeros(rows, np.int64)}


@dataclass(frozen=True)
class Shape:
    rows: int
    features: Columns = plain
    key: Columns = int_key
    extension: str = "csv"
    pandas: bool = False
    commands: bool = False

    def made(self, scale: int) -> tuple[pl.DataFrame, str]:
        """The rows, and a definitions file for them."""
        random, rows = np.random.default_rng(0), self.rows * scale
        key, features = pl.DataFrame(self.key(random, rows)), pl.DataFrame(self.features(random, rows))
        at = pl.Series(START_US + random.permutation(rows) * 10**6).cast(pl.Datetime("us", "UTC"))
        source = DEFINITIONS.format(key=fields(key), features=fields(features))
        return key.with_columns(at=at).hstack(features), source


def fields(frame: pl.DataFrame) -> str:
    return "\n".join(
        f"    {column.name}: {ANNOTATIONS[column.dtype.base_type()]}{' | None' * column.has_nulls()}"
        for column in frame
    )


SHAPES = {
    "plain": Shape(20_000, commands=True),
    "200 columns": Shape(2_000, wide),
    "2 kB of text": Shape(2_000, long_text),
    "128 floats in a list": Shape(2_000, embeddings),
    "two text keys": Shape(20_000, key=text_keys),
    "one hot key": Shape(20_000, key=one_key),
    "95% nulls": Shape(20_000, mostly_nulls),
    "pandas and xlsx": Shape(2_000, extension="xlsx", pandas=True),
}
