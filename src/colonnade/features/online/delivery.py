"""Deliveries: bringing a table's copy up to the primary, from whatever state the copy is in."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from colonnade.errors import PersistenceError
from colonnade.features.online.buckets import (
    OWN,
    STAMP,
    Buckets,
    BucketState,
    Index,
    Version,
    commit_of,
    is_recent,
    version_of,
)
from colonnade.features.storage.log import Log, decode_delta
from colonnade.features.storage.stored import BUCKETS, StoredTable, TableState, bucket_of
from colonnade.store.engines.valkey.nodes import Nodes

ATTEMPTS = 100
PAGE_KEYS = 4096
LONG_REPAIR_ROWS = 1000

Page = Sequence[tuple[str, bytes | None]]

_PRELUDE = """
local function commit_of(version) return #version > 0 and struct.unpack('>I8', version) or 0 end
local function is_among(version, marks)
    return commit_of(version) == 0 or string.find(marks, string.sub(version, 9), 1, true)
end
local version, marks, base = ARGV[1], ARGV[2], tonumber(ARGV[3])
local commit = commit_of(version)
"""

# Adds one step of a delivery to a bucket. Returns 0 if a newer delivery has begun, the bucket lacks what this
# one builds on or is of another history, or an earlier step has been lost. The last step completes it.
_DELIVER = f"""{_PRELUDE}
local delivery, step = ARGV[4], tonumber(ARGV[5])
local held = redis.call('HMGET', KEYS[1], '\\255state', delivery)
local state, steps = held[1] or '', tonumber(held[2] or 0)
local touched, has = string.sub(state, 1, 16), commit_of(#state > 16 and string.sub(state, 17) or state)
local is_done = has > commit or has == commit and touched == version
if is_done or commit_of(touched) > commit or not is_among(touched, marks) or has < base or steps < step then
    redis.call('HDEL', KEYS[1], delivery)
    return is_done and 1 or 0
end
for i = 7, #ARGV, 2 do
    if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
    else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
if ARGV[6] == 'last' then
    redis.call('HSET', KEYS[1], '\\255state', version)
    redis.call('HDEL', KEYS[1], delivery)
else
    redis.call('HSET', KEYS[1], '\\255state', version .. struct.pack('>I8', has), delivery, step + 1)
end
return 1
"""

# Moves the index, and its entries for some buckets, on to a version. Returns 0 if it has fallen behind the
# commit that this builds on, is of another history, or has gone further without those buckets.
_ADVANCE = f"""{_PRELUDE}
local held = redis.call('GETRANGE', KEYS[1], 0, 15)
if commit_of(held) > commit then
    for i = 4, #ARGV do
        local at = 16 + 16 * ARGV[i]
        if commit_of(redis.call('GETRANGE', KEYS[1], at, at + 15)) < commit then return 0 end
    end
    return 1
end
if commit_of(held) < base or not is_among(held, marks) then return 0 end
for i = 4, #ARGV do redis.call('SETRANGE', KEYS[1], 16 + 16 * ARGV[i], version) end
redis.call('SETRANGE', KEYS[1], 0, version)
return 1
"""


class OvertakenError(Exception):
    """The copy changed under a delivery, which has to start again."""


class Delivery:
    """Brings buckets to a table's last commit, in steps that are each too short to hold up a node."""

    STEP_BYTES = 8 * 2**20

    def __init__(
        self, nodes: Nodes, buckets: Buckets, state: TableState, index: Index, lagging: Mapping[int, int]
    ) -> None:
        self._nodes, self._buckets = nodes, buckets
        self._index, self._lagging = index, lagging
        self._version, self._marks = version_of(state), state.marks
        self._id = OWN + os.urandom(8)
        self._waiting: dict[int, list[str | bytes]] = defaultdict(list)
        self._waiting_bytes = 0
        self._steps = Counter[int]()

    def begin(self, buckets: Iterable[int]) -> None:
        """Shut older deliveries out of these buckets, and include them even if no row of theirs follows."""
        self._send({bucket: [] for bucket in buckets}, "more")

    def add(self, rows: Iterable[tuple[str, bytes | None]]) -> None:
        waiting, stamp = self._waiting, self._version[: STAMP.size]
        for key, row in rows:
            value = b"" if row is None else stamp + row
            waiting[bucket_of(key)] += key, value
            self._waiting_bytes += len(key) + len(value) + 32
        if self._waiting_bytes > self.STEP_BYTES:
            self._send(waiting, "more")
            waiting.clear()
            self._waiting_bytes = 0

    def finish(self) -> Index:
        """Complete the buckets, then move the index on."""
        last = {bucket: self._waiting[bucket] for bucket in {*self._steps, *self._waiting}}
        self._send(last, "last")
        key, slot = self._buckets.index_place
        advance = self._version, self._marks, self._index.commit
        if not self._nodes.call(slot, "EVAL", _ADVANCE, 1, key, *advance, *last):
            raise OvertakenError
        return self._index.advanced(self._version, last)

    def _send(self, pairs: Mapping[int, list[str | bytes]], which: str) -> None:
        commands = []
        for bucket, some in pairs.items():
            (key, slot), needs = self._buckets.places[bucket], self._index.needs(bucket)
            base = self._lagging.get(bucket, commit_of(needs))
            marks = needs[STAMP.size :] + self._marks
            step = self._version, marks, base, self._id, self._steps[bucket], which
            commands.append((slot, ("EVAL", _DELIVER, 1, key, *step, *some)))
        self._steps.update(pairs.keys())
        if not all(self._nodes.run(commands)):
            raise OvertakenError


class Wrote(NamedTuple):
    """What a writer knows of its own commit, which may save it from reading the log."""

    previous_commit: int
    commit: int
    keys: Sequence[str] = ()
    """Every key that the commit changed, or none if they are too many to list."""


class CatchUp:
    """Works out what a copy lacks, and delivers it.

    Any number of processes may do this at once, with no lock: the newest snapshot wins.
    """

    def __init__(self, nodes: Nodes, buckets: Buckets, closing: threading.Event) -> None:
        self._nodes, self._buckets, self._closing = nodes, buckets, closing
        self._stored, self._engine = buckets.stored, buckets.stored.engine

    def run(self, wrote: Wrote | None) -> tuple[Index, TableState]:
        """Returns the new index, and the state that it has reached.

        Every bucket is checked too, except for a small write, which must be quick.
        """
        is_small = wrote is not None and bool(wrote.keys)
        for attempt in range(ATTEMPTS):
            # The copy is read before the snapshot begins, so it can be ahead only of another history.
            index = self._buckets.index(self._nodes)
            may_skip = is_small and index.commit and not attempt
            unlike = {} if may_skip else self._buckets.unlike(self._nodes, index)
            with suppress(OvertakenError), self._engine.snapshot():
                state = self._stored.state()
                if not state.copies:
                    raise PersistenceError(f"the copy at {self._nodes.shown} was dropped")
                self._discard_unknown(state, index, unlike)
                return self._deliver(state, index, unlike, wrote), state
        raise PersistenceError(f"{self._nodes.shown} changed under each of {ATTEMPTS} attempts to update it")

    def _discard_unknown(self, state: TableState, index: Index, unlike: dict[int, BucketState]) -> None:
        """Remove whatever may come from a commit that the primary has lost, and then start again."""
        if not is_recent(index.version, state):
            self._buckets.discard_index(self._nodes, index)
            raise OvertakenError
        if unknown := {n: held.touched for n, held in unlike.items() if not is_recent(held.touched, state)}:
            self._buckets.discard(self._nodes, unknown)
            raise OvertakenError

    def _deliver(
        self, state: TableState, index: Index, unlike: dict[int, BucketState], wrote: Wrote | None
    ) -> Index:
        if index.commit == state.commit and not unlike:
            return index
        if not index.commit:
            self._buckets.discard_format_1(self._nodes)
        lagging = {n: held.commit for n, held in unlike.items() if held.commit < commit_of(index.needs(n))}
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
        """The removals, then the rows changed since a commit, then those that lagging buckets lost."""
        swept = _swept(state, since)
        if lagging:
            lost_since = min(lagging.values())
            swept |= _swept(state, lost_since) & lagging.keys()
        delivery.begin(swept)
        for held in self._buckets.pages(self._nodes, swept):
            yield [(key, row) for key, row in self._rows(held) if row is None]
        if since < state.commit:
            yield from self._changed(state, since)
        if lagging:
            for page in self._changed(state, lost_since):
                yield [(key, row) for key, row in page if bucket_of(key) in lagging]

    def _changed(self, state: TableState, since: int) -> Iterator[Page]:
        # A revert changes rows and adds nothing to the log.
        if since == 0 or since < state.last_revert:
            yield from self._engine.scan(self._stored.family)
            return
        for keys in keys_changed_since(self._stored, since):
            for start in range(0, len(keys), PAGE_KEYS):
                yield self._rows(keys[start : start + PAGE_KEYS])

    def _rows(self, keys: Sequence[str]) -> Page:
        return list(zip(keys, self._engine.read_many(self._stored.family, keys), strict=True))


def keys_changed_since(stored: StoredTable, commit: int) -> Iterator[list[str]]:
    """At least every key with a change after `commit`, a page at a time. Only runs need Polars."""
    log = stored.log().since(commit)
    if log.runs:
        from colonnade.features.storage.history import History

        yield from History(stored, Log(log.runs, {})).keys_changed_since(commit)
    if log.deltas:
        deltas = stored.engine.read_blobs(stored.family, list(log.deltas))
        yield list({key: None for delta in deltas for key, _row in decode_delta(delta)})


def _swept(state: TableState, since: int) -> set[int]:
    """The buckets that may hold a key which has left the table, and its log too, after a commit."""
    buckets = [bucket for commit, bucket in state.removals if commit > since]
    return set(range(BUCKETS)) if None in buckets else {bucket for bucket in buckets if bucket is not None}
