"""Bringing a table's copy up to the store, from whatever state the copy is in."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from colonnade.errors import PersistenceError
from colonnade.features.online.buckets import (
    Buckets,
    BucketState,
    Delivery,
    Index,
    OvertakenError,
    Version,
    commit_of,
    is_recent,
    version_of,
)
from colonnade.features.storage.stored import BUCKETS, TableState, bucket_of
from colonnade.store.engines.valkey.nodes import Nodes

ATTEMPTS = 100
PAGE_KEYS = 4096
LONG_REPAIR_ROWS = 1000

Page = Sequence[tuple[str, bytes | None]]


class Wrote(NamedTuple):
    """What a writer knows of its own commit, which may save it from reading the log."""

    previous_commit: int
    commit: int
    keys: Sequence[str] = ()
    """Every key that the commit changed, or none if they are too many to list."""


class CatchUp:
    """Any number of processes may do this at once, with no lock: the newest snapshot wins."""

    def __init__(self, nodes: Nodes, buckets: Buckets, closing: threading.Event) -> None:
        self._nodes, self._buckets, self._closing = nodes, buckets, closing
        self._stored, self._engine = buckets.stored, buckets.stored.engine

    def run(self, *, mend: bool, wrote: Wrote | None = None) -> tuple[Index, TableState]:
        """Copy what is new and, with `mend`, check every bucket. Returns the index, and the state it has."""
        for attempt in range(ATTEMPTS):
            # The copy is read before the snapshot begins, so it can be ahead only of another history.
            index = self._buckets.index(self._nodes)
            unlike = self._buckets.unlike(self._nodes, index) if mend or attempt or not index.commit else {}
            with suppress(OvertakenError), self._engine.snapshot():
                state = self._stored.state()
                if not state.copies:
                    raise PersistenceError(f"the copy at {self._nodes.shown} was dropped")
                self._discard_unknown(state, index, unlike)
                return self._deliver(state, index, unlike, wrote), state
        raise PersistenceError(f"{self._nodes.shown} changed under each of {ATTEMPTS} attempts to update it")

    def _discard_unknown(self, state: TableState, index: Index, unlike: dict[int, BucketState]) -> None:
        """Remove whatever may come from a commit that the store has lost, and then start again."""
        if not is_recent(index.version, state):
            self._buckets.discard_index(self._nodes, index)
            raise OvertakenError
        if unknown := {
            n: bucket_state.touched
            for n, bucket_state in unlike.items()
            if not is_recent(bucket_state.touched, state)
        }:
            self._buckets.discard(self._nodes, unknown)
            raise OvertakenError

    def _deliver(
        self, state: TableState, index: Index, unlike: dict[int, BucketState], wrote: Wrote | None
    ) -> Index:
        if index.commit == state.commit and not unlike:
            return index
        if not index.commit:
            self._buckets.discard_older_formats(self._nodes)
        lagging = {
            n: bucket_state.commit
            for n, bucket_state in unlike.items()
            if bucket_state.commit < commit_of(index.needs(n))
        }
        delivery = Delivery(self._nodes, self._buckets, state, index, lagging)
        delivery.begin(unlike)
        publishing = (
            wrote and not lagging and (wrote.previous_commit, wrote.commit) == (index.commit, state.commit)
        )
        if publishing and wrote and wrote.keys:
            delivery.add(self._rows(wrote.keys))
            return delivery.finish()
        pages = self._pages(delivery, state, index.commit, lagging)
        return self._under_lease(delivery, pages, publishing=version_of(state) if publishing else None)

    def _under_lease(self, delivery: Delivery, pages: Iterator[Page], *, publishing: Version | None) -> Index:
        # Writers that race each repair a few rows, and a lease for those would keep readers off the copy.
        rows, lease_from_rows = 0, 0 if publishing else LONG_REPAIR_ROWS
        try:
            for page in chain([[]], pages):
                if self._closing.is_set():
                    raise PersistenceError("the store was closed")
                if (rows := rows + len(page)) >= lease_from_rows:
                    self._buckets.renew_lease(self._nodes, publishing=publishing)
                delivery.add(page)
            return delivery.finish()
        finally:
            if rows >= lease_from_rows:
                with suppress(PersistenceError):
                    self._buckets.end_lease(self._nodes)

    def _pages(
        self, delivery: Delivery, state: TableState, since: int, lagging: dict[int, int]
    ) -> Iterator[Page]:
        swept = _swept(state, since)
        if lagging:
            lost_since = min(lagging.values())
            swept |= _swept(state, lost_since) & lagging.keys()
        delivery.begin(swept)
        for held in self._buckets.pages(self._nodes, swept):
            yield [(key, row) for key, row in self._rows(held) if row is None]
        if since < state.commit:
            yield from self._changed(since)
        if lagging:
            for page in self._changed(lost_since):
                yield [(key, row) for key, row in page if bucket_of(key) in lagging]

    def _changed(self, since: int) -> Iterator[Page]:
        if since == 0:
            yield from self._engine.scan(self._stored.family)
            return
        for keys in self._stored.keys_changed_since(since):
            for start in range(0, len(keys), PAGE_KEYS):
                yield self._rows(keys[start : start + PAGE_KEYS])

    def _rows(self, keys: Sequence[str]) -> Page:
        return list(zip(keys, self._engine.read_many(self._stored.family, keys), strict=True))


def _swept(state: TableState, since: int) -> set[int]:
    """The buckets that may hold a key which has left the table, and its log too, after a commit."""
    buckets = [bucket for commit, bucket in state.removals if commit > since]
    return set(range(BUCKETS)) if None in buckets else {bucket for bucket in buckets if bucket is not None}
