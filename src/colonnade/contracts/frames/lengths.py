"""At which lengths a column is worth more preparation. The verdicts are the same either way."""

import operator
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

T = TypeVar("T")

#: Up to this many values, it is quicker to judge each than to find those that repeat.
FEW = 200
#: Up to this many rows, optimising a query takes longer than it saves.
SHORT = 5_000
#: From this many rows, the streaming engine and the shortcuts repay the time that they take to start.
LONG = 50_000


def is_few(count: int) -> bool:
    return count <= FEW


def is_long(count: int) -> bool:
    return count >= LONG


def collected(query: pl.LazyFrame, count: int) -> pl.DataFrame:
    """The result of a query on `count` rows."""
    if is_long(count):
        return query.collect(engine="streaming")
    optimizations = pl.QueryOptFlags.none() if count <= SHORT else pl.QueryOptFlags()
    return query.collect(engine="in-memory", optimizations=optimizations)


def kept_rows(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """`frame.filter(mask)`. A column's own filter is on one thread, but needs no query."""
    if is_long(len(mask)) or not frame.width:
        return frame.filter(mask)
    return pl.DataFrame([column.filter(mask) for column in frame.get_columns()])


def positions(mask: pl.Series) -> pl.Series:
    """`mask.arg_true()`, which takes a query."""
    if is_long(len(mask)):
        return mask.arg_true()
    return pl.int_range(len(mask), dtype=pl.UInt32, eager=True).filter(mask)


def run_each(tasks: Collection[Callable[[], T]], count: int) -> list[T]:
    """The results of tasks that each work on a column of `count` rows. Long columns get threads."""
    if len(tasks) < 2 or not is_long(count):
        return [task() for task in tasks]
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        return list(threads.map(operator.call, tasks))
