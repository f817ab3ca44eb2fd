"""The last step of a small write: its commit, which goes into the table's state and its delta's label."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from colonnade.features.storage.log import DeltaLabel, encode
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import from_seconds
from colonnade.store.engines.base import BLANKS, CLOCK_ERROR_S, Stamping


class PendingDelta(NamedTuple):
    """A small write that lacks only its commit. `fed` is whether it brought a row that is served."""

    stored: StoredTable
    state: TableState
    blob: bytes
    fed: bool
    earlier: tuple[int, ...]
    """As in its label. Only a transaction's one delta may have any."""


def commit_deltas(deltas: Sequence[PendingDelta]) -> None:
    """Stamp each table and log its delta. On a server, that ends the transaction if it is not nested."""
    if not deltas:
        return
    engine, clock = deltas[0].stored.engine, deltas[0].stored.clock
    count = 1 + len(deltas[0].earlier)
    if not (isinstance(engine, Stamping) and engine.may_commit() and all(map(_is_routine, deltas))):
        for stored, state, blob, fed, earlier in deltas:
            stored.stamp(state, fed=fed, count=count)
            engine.append(stored.family, encode(DeltaLabel(state.commit, state.time_us, earlier)), blob)
        return
    last_us = max(delta.state.time_us for delta in deltas)
    for stored, state, _, fed, _ in deltas:
        stored.take_term(state)
        state.date(*BLANKS, fed=fed)
    number, time_us = BLANKS
    commit = engine.commit_stamped(
        clock() if clock else None,
        count=count,
        not_before_us=last_us,
        rows=[(*each.stored.state_place, encode(each.state)) for each in deltas],
        blobs=[
            (each.stored.family, encode(DeltaLabel(number, time_us, each.earlier)), each.blob)
            for each in deltas
        ],
    )
    for stored, state, _, fed, _ in deltas:
        state.date(*commit, fed=fed)
        stored.own_commits[stored.id, os.getpid()] = state.term, state.commit


def _is_routine(delta: PendingDelta) -> bool:
    """False if `stamp` may have more to record: a first commit, a declaration or a clock that went back."""
    stored, state = delta.stored, delta.state
    latest_us = from_seconds((stored.clock or stored.engine.now_s)() + CLOCK_ERROR_S)
    return bool(state.term) and stored.declarations[-1].commit is not None and 0 <= state.time_us <= latest_us
