"""Bringing a table's copy up to its record, from whatever state the copy is in."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from colonnade.errors import PersistenceError
from colonnade.features.online.buckets import Buckets, Delivery, Index, OvertakenError, Work
from colonnade.features.stored import BUCKETS, Head, bucket_of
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

    def run(self, *, mend: bool, wrote: Wrote | None = None) -> Index:
        """Copy what is new and, with `mend`, look in every bucket for what it has lost."""
        for attempt in range(ATTEMPTS):
            # The copy is read before the snapshot begins, so it can be ahead only of another history.
            index = self._buckets.index(self._nodes)
            lagging = self._buckets.lagging(self._nodes, index) if mend or attempt else {}
            with suppress(OvertakenError), self._engine.snapshot():
                return self._deliver(index, lagging, wrote)
        raise PersistenceError(f"{self._nodes.shown} changed under each of {ATTEMPTS} attempts to update it")

    def _deliver(self, index: Index, lagging: dict[int, int], wrote: Wrote | None) -> Index:
        head = self._stored.head()
        self._require_one_history(index, head, wrote)
        if index.commit == head.commit and not lagging:
            return index
        delivery = Delivery(self._nodes, self._buckets, head.commit, index, lagging)
        publishing = wrote is not None and wrote.previous_commit == index.commit and not lagging
        if publishing and wrote and wrote.keys and wrote.commit == head.commit:
            delivery.add(self._rows(wrote.keys))
            return delivery.finish()
        pages = self._pages(delivery, head, index.commit, lagging)
        return self._under_lease("publishing" if publishing else "repairing", delivery, pages)

    def _under_lease(self, work: Work, delivery: Delivery, pages: Iterator[Page]) -> Index:
        # Writers that race each repair a few rows, and a lease for those would keep readers off the copy.
        rows, lease_from_rows = 0, 0 if work == "publishing" else LONG_REPAIR_ROWS
        try:
            for page in chain([[]], pages):
                if self._closing.is_set():
                    raise PersistenceError("the store was closed")
                if (rows := rows + len(page)) >= lease_from_rows:
                    self._buckets.renew_lease(self._nodes, work)
                delivery.add(page)
            return delivery.finish()
        finally:
            if rows >= lease_from_rows:
                with suppress(PersistenceError):
                    self._buckets.end_lease(self._nodes, work)

    def _require_one_history(self, index: Index, head: Head, wrote: Wrote | None) -> None:
        if index.commit <= head.commit and not (
            wrote and wrote.previous_commit < index.commit < wrote.commit
        ):
            return
        # More writes would take this store's commit past the copy's, and hide the difference.
        if wrote:
            self._buckets.condemn(self._nodes)
        raise PersistenceError(
            f'{self._nodes.shown} has had writes to "{self._stored.name}" that this store lacks.'
            " If the store was restored from a backup, rebuild the copy: colonnade copy STORE ONLINE."
            " If two copies of the store are in use, give each its own ?keyspace="
        )

    def _pages(self, delivery: Delivery, head: Head, since: int, lagging: dict[int, int]) -> Iterator[Page]:
        swept = _swept(head, since)
        if lagging:
            lost_since = min(lagging.values())
            swept |= _swept(head, lost_since) & lagging.keys()
        delivery.begin(swept | lagging.keys())
        for held in self._buckets.pages(self._nodes, swept):
            yield [(key, row) for key, row in self._rows(held) if row is None]
        if since < head.commit:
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


def _swept(head: Head, since: int) -> set[int]:
    """The buckets that may hold a key which has left the record, and its log too, after a commit."""
    buckets = [bucket for commit, bucket in head.removals if commit > since]
    return set(range(BUCKETS)) if None in buckets else {bucket for bucket in buckets if bucket is not None}
