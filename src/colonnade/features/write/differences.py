"""What a load changes: its rows less those that history has already, and the deletes that a snapshot implies.

A row adds nothing if it equals the change that wins at its key and event time. With no event time and no TTL,
that is the row in force at the load's time. Of a load's rows with one key and time, the last decides for all.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from colonnade.features.declarations.schema import TableSchema
from colonnade.features.storage.columns import COMMIT, COMMITTED, DELETED, EVENT, KEY, in_order, last_of
from colonnade.features.storage.history import History, KeySelection

_PLACE = [KEY, EVENT]
_SINCE = "_since_us"


@dataclass(frozen=True)
class Dating:
    """The time that a load gives to rows that have no event time.

    They replace every stored change up to `follows_us`. A row that would lose to one is dated just late
    enough to win.
    """

    at_us: int
    follows_us: int
    is_snapshot: bool


def differences(
    earlier: History, span: KeySelection, new: pl.DataFrame, dating: Dating | None, counts: Counter[str]
) -> Iterator[pl.DataFrame]:
    """The changes that sorted rows make to the keys of `span`, in order, a range of history at a time.

    Among a snapshot's rows, a delete stands for a rejected row, whose key is kept as it is.
    """
    schema, is_snapshot = earlier.stored.schema, dating is not None and dating.is_snapshot
    if new.height and not is_snapshot:
        span = replace(span, start=new[KEY][0]).narrowed_to(new[KEY])
    if new.height and dating is None:
        first_us, last_us = new.select(first=pl.min(EVENT), last=pl.max(EVENT)).row(0)
        earlier = History(earlier.stored, earlier.log.with_events_between(first_us, last_us), standing=True)
    if dating is None and not (earlier.log.runs or earlier.log.deltas):
        yield new
        return
    for keys in (_overlap(each, span) for each in earlier.ranges(wanted=span)):
        some = new.filter(replace(keys, only=None).holds())
        if some.height or is_snapshot:
            old = _stored(earlier, keys)
            if dating is None:
                yield _without_repeats(some, old, schema, counts)
            else:
                yield _dated(some, old, dating, schema, counts)


def _overlap(keys: KeySelection, span: KeySelection) -> KeySelection:
    start = max((each for each in (keys.start, span.start) if each is not None), default=None)
    stop = min((each for each in (keys.stop, span.stop) if each is not None), default=None)
    return KeySelection(start, stop, span.only)


def _stored(history: History, keys: KeySelection) -> pl.DataFrame:
    return history.read(keys).drop(COMMIT, COMMITTED)


def _dated(
    new: pl.DataFrame, old: pl.DataFrame, dating: Dating, schema: TableSchema, counts: Counter[str]
) -> pl.DataFrame:
    at_us, event = pl.lit(dating.at_us, pl.Int64), pl.col(EVENT)
    held = old.filter(event <= dating.follows_us).filter(last_of(KEY))
    rows = new.filter(~pl.col(DELETED)).with_columns(at_us.alias(EVENT))
    nudged = held.select(KEY, (event + pl.col(DELETED)).alias(_SINCE)).filter(pl.col(_SINCE) > at_us)
    if nudged.height:
        rows = rows.join(nudged, on=KEY, how="left", maintain_order="left")
        rows = rows.with_columns(pl.coalesce(_SINCE, EVENT).alias(EVENT)).drop(_SINCE)
    in_force = held.filter(~pl.col(DELETED)).with_columns(pl.max_horizontal(event, at_us))
    rows = _without_repeats(rows, in_force if schema.ttl_us is None else held, schema, counts)
    if not dating.is_snapshot:
        return rows
    absent = in_force.select(_PLACE).join(new.select(KEY), on=KEY, how="anti")
    counts.update(deleted=absent.height)
    return in_order(pl.concat([rows, absent.with_columns(pl.lit(True).alias(DELETED))], how="diagonal"))


def _without_repeats(
    new: pl.DataFrame, old: pl.DataFrame, schema: TableSchema, counts: Counter[str]
) -> pl.DataFrame:
    winners = old.filter(last_of(*_PLACE) & ~pl.col(DELETED))
    if not winners.height:
        return new
    pairs = new.filter(last_of(*_PLACE)).join(winners, on=_PLACE, suffix="/stored")
    equal = (pl.col(name).eq_missing(pl.col(f"{name}/stored")) for name in schema.features)
    same = pairs.filter(pl.all_horizontal(True, *equal)).select(_PLACE)
    counts.update(rewritten=pairs.height - same.height)
    if schema.available_at is not None:
        # A row that loses to the last of its key and time still wins until that one is available.
        unseen = new.join(old, on=[*_PLACE, schema.available_at], how="anti", nulls_equal=True)
        same = same.join(unseen, on=_PLACE, how="anti")
    return new.join(same, on=_PLACE, how="anti", maintain_order="left") if same.height else new
