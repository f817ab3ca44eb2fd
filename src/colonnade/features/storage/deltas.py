"""The last step of a small write: its commit, which goes into the table's state and its delta's label."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from colonnade.features.storage.log import DeltaLabel, encode
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import from_seconds
from colonnade.store.engines.base import BLANKS, CLOCK_ERROR_S, Stamping


class Delta(NamedTuple):
    """A small write that lacks only its commit. `fed` is whether it brought a row that is served."""

    stored: StoredTable
    state: TableState
    blob: bytes
    fed: bool


def commit_deltas(deltas: Sequence[Delta]) -> None:
    """Stamp each table and log its delta. On a server, that ends the transaction if it is not nested."""
    if not deltas:
        return
    engine, clock = deltas[0].stored.engine, deltas[0].stored.clock
    if not (isinstance(engine, Stamping) and engine.may_commit() and all(map(_is_routine, deltas))):
        for stored, state, blob, fed in deltas:
            stored.stamp(state, fed=fed)
            engine.append(stored.family, encode(DeltaLabel(state.commit, state.time_us)), blob)
        return
    last_us = max(delta.state.time_us for delta in deltas)
    for stored, state, _, fed in deltas:
        stored.take_term(state)
        state.date(*BLANKS, fed=fed)
    commit = engine.commit_stamped(
        clock() if clock else None,
        not_before_us=last_us,
        rows=[(*stored.state_place, encode(state)) for stored, state, _, _ in deltas],
        blobs=[(stored.family, encode(DeltaLabel(*BLANKS)), blob) for stored, _, blob, _ in deltas],
    )
    for stored, state, _, fed in deltas:
        state.date(*commit, fed=fed)
        stored.own_commits[stored.id, os.getpid()] = state.term, state.commit


def _is_routine(delta: Delta) -> bool:
    """False if `stamp` may have more to record: a first commit, a declaration or a clock that went back."""
    stored, state, _, _ = delta
    latest_us = from_seconds((stored.clock or stored.engine.now_s)() + CLOCK_ERROR_S)
    return bool(state.term) and stored.declarations[-1].commit is not None and 0 <= state.time_us <= latest_us
