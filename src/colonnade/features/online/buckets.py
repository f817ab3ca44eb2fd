"""One table in Valkey: buckets of rows, and an index that says how new each bucket has to be.

A bucket is one hash, so a failover, a flush or an eviction can only take it back to an earlier state, with
the commit that it had then. The index shows that this has happened.

The store can go back too, and then gives a commit's number out again. So the index and each bucket hold a
version: a commit's number with its random mark. Nothing is served from a version that the store does not
know, or built on one.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

from colonnade.features.storage.stored import BUCKETS, MARK_BYTES, StoredTable, TableState, bucket_of
from colonnade.store.engines.valkey.nodes import Command, Nodes, Place

FORMAT = 2
LEASE_MS = 10_000

Version = bytes
"""A commit's number, big-endian, and then its mark."""

_STAMP = Struct(">Q")
_VERSION_BYTES = _STAMP.size + MARK_BYTES
NO_VERSION = bytes(_VERSION_BYTES)

# No UTF-8 holds this byte, so a bucket's own fields cannot be taken for keys.
_OWN = b"\xff"
# The version of the last delivery to write to a bucket and, until that ends, the commit that it had before.
_STATE = _OWN + b"state"

_PRELUDE = """
local function commit_of(version) return #version > 0 and struct.unpack('>I8', version) or 0 end
local function is_among(version, marks)
    return commit_of(version) == 0 or string.find(marks, string.sub(version, 9), 1, true)
end
local version, marks, base = ARGV[1], ARGV[2], tonumber(ARGV[3])
local commit = commit_of(version)
"""

# Adds one step of a delivery to a bucket. Returns 0 if a newer delivery has begun, the bucket lacks what this
# one builds on or is of another history, or an earlier step has been lost. The last step seals the bucket.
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

# Each removes a key if it is still at the version that it was seen at.
_DISCARD_INDEX = "if redis.call('GETRANGE', KEYS[1], 0, 15) == ARGV[1] then redis.call('UNLINK', KEYS[1]) end"
_DISCARD_BUCKET = """
local state = redis.call('HGET', KEYS[1], '\\255state') or ''
if string.sub(state, 1, 16) == ARGV[1] then redis.call('UNLINK', KEYS[1]) end
"""

Held = tuple[bytes | None, int]
"""A key's row, if it has one, and a commit as of which that is so."""


def commit_of(version: Version) -> int:
    return int.from_bytes(version[: _STAMP.size])


def version_of(state: TableState) -> Version:
    return _STAMP.pack(state.commit) + state.marks[:MARK_BYTES]


def is_recent(version: Version, state: TableState) -> bool:
    """Whether this is one of the table's last commits, or none at all."""
    return version == NO_VERSION or version[_STAMP.size :] in state.marks


@dataclass(frozen=True)
class Index:
    """The version that the copy is complete to, and then the one that each bucket must have reached."""

    packed: bytes = NO_VERSION * (1 + BUCKETS)

    @property
    def version(self) -> Version:
        return self.packed[:_VERSION_BYTES]

    @property
    def commit(self) -> int:
        return commit_of(self.packed)

    def needs(self, bucket: int) -> Version:
        start = (1 + bucket) * _VERSION_BYTES
        return self.packed[start : start + _VERSION_BYTES]

    def advanced(self, version: Version, buckets: Iterable[int]) -> "Index":
        packed = bytearray(self.packed)
        for start in (0, *((1 + bucket) * _VERSION_BYTES for bucket in buckets)):
            packed[start : start + _VERSION_BYTES] = version
        return Index(bytes(packed))


class BucketState(NamedTuple):
    commit: int
    """The bucket is complete to this commit."""
    touched: Version
    """That of the last delivery to write to it, finished or not."""

    @classmethod
    def of(cls, packed: bytes | None) -> "BucketState":
        packed = packed or NO_VERSION
        return cls(commit_of(packed[_VERSION_BYTES:] or packed), packed[:_VERSION_BYTES])


class OvertakenError(Exception):
    """The copy changed under a delivery, which has to start again."""


class Buckets:
    """Where a table is in Valkey. Its id is in each key, so two stores never read each other's rows."""

    def __init__(self, keyspace: str, stored: StoredTable) -> None:
        self.stored = stored
        self._prefix = f"{keyspace}:online:{stored.name}"
        self.pattern = f"{{{self._prefix}:*"
        *self.places, self.index_place = self._places_in(FORMAT)

    def index(self, nodes: Nodes) -> Index:
        key, slot = self.index_place
        return Index((nodes.call(slot, "GET", key) or b"").ljust(len(Index.packed), b"\0"))

    def is_leased(self, nodes: Nodes) -> bool:
        key, slot = self.index_place
        return bool(nodes.call(slot, "EXISTS", f"{key}:lease"))

    def publishing(self, nodes: Nodes) -> Version | None:
        """A version that is all that the copy lacks, and whose writer has yet to acknowledge it."""
        key, slot = self.index_place
        return nodes.call(slot, "GET", f"{key}:lease") or None

    def renew_lease(self, nodes: Nodes, *, publishing: Version | None) -> None:
        """Tell readers that a delivery is under way. If its process dies, the lease lapses."""
        key, slot = self.index_place
        nodes.call(slot, "SET", f"{key}:lease", publishing or b"", "PX", LEASE_MS)

    def end_lease(self, nodes: Nodes) -> None:
        key, slot = self.index_place
        nodes.call(slot, "DEL", f"{key}:lease")

    def reading(self, bucket: int, key: str) -> tuple[int, Command]:
        place = self.places[bucket]
        return place.slot, ("HMGET", place.key, _STATE, key)

    def unlike(self, nodes: Nodes, index: Index) -> dict[int, BucketState]:
        """The buckets that are not just as the index says."""
        states = nodes.run([(slot, ("HGET", key, _STATE)) for key, slot in self.places])
        return {
            bucket: BucketState.of(bucket_state)
            for bucket, bucket_state in enumerate(states)
            if (bucket_state or NO_VERSION) != index.needs(bucket)
        }

    def discard_index(self, nodes: Nodes, index: Index) -> None:
        key, slot = self.index_place
        nodes.call(slot, "EVAL", _DISCARD_INDEX, 1, key, index.version)

    def discard(self, nodes: Nodes, versions: Mapping[int, Version]) -> None:
        places = ((self.places[bucket], version) for bucket, version in versions.items())
        nodes.run([(slot, ("EVAL", _DISCARD_BUCKET, 1, key, version)) for (key, slot), version in places])

    def discard_older_formats(self, nodes: Nodes) -> None:
        """No erase would reach the rows that they hold."""
        for older in range(1, FORMAT):
            nodes.run([(slot, ("UNLINK", key)) for key, slot in self._places_in(older)])

    def discard_all(self, nodes: Nodes) -> None:
        nodes.run([(slot, ("UNLINK", key)) for key, slot in (self.index_place, *self.places)])
        self.discard_older_formats(nodes)

    def pages(self, nodes: Nodes, buckets: Iterable[int]) -> Iterator[list[str]]:
        """The keys that these buckets hold, a page at a time."""
        cursors = [(self.places[bucket], b"0") for bucket in buckets]
        while cursors:
            now, cursors = cursors[:64], cursors[64:]
            replies = nodes.run([(slot, ("HSCAN", key, cursor, "COUNT", 256)) for (key, slot), cursor in now])
            cursors += [(place, at) for (place, _), (at, _) in zip(now, replies, strict=True) if at != b"0"]
            yield [field.decode() for _, flat in replies for field in flat[::2] if not field.startswith(_OWN)]

    def differing(self, nodes: Nodes, keys: Sequence[str]) -> list[str]:
        """Those of these keys that have one row here and another in the store."""
        replies = nodes.run([self.reading(bucket_of(key), key) for key in keys])
        copied = [value and unstamped(value)[0] for _, value in replies]
        stored = self.stored.engine.read_many(self.stored.family, keys)
        return [key for key, copy, row in zip(keys, copied, stored, strict=True) if copy != row]

    def _places_in(self, layout: int) -> list[Place]:
        tag = f"{self._prefix}:{layout}:{self.stored.id}"
        return [Place.tagged(f"{tag}:{part}") for part in (*range(BUCKETS), "index")]


def unstamped(value: bytes) -> Held:
    """A row carries the commit that it was copied at, since rows are served as soon as they land."""
    return value[_STAMP.size :], _STAMP.unpack_from(value)[0]


class Delivery:
    """Brings buckets to a state's commit, in steps that are each too short to hold up a node."""

    STEP_BYTES = 8 * 2**20

    def __init__(
        self, nodes: Nodes, buckets: Buckets, state: TableState, index: Index, lagging: Mapping[int, int]
    ) -> None:
        self._nodes, self._buckets = nodes, buckets
        self._index, self._lagging = index, lagging
        self._version, self._marks = version_of(state), state.marks
        self._id = _OWN + os.urandom(8)
        self._waiting: dict[int, list[str | bytes]] = defaultdict(list)
        self._waiting_bytes = 0
        self._steps = Counter[int]()

    def begin(self, buckets: Iterable[int]) -> None:
        """Shut older deliveries out of these buckets, and include them even if no row of theirs follows."""
        self._send({bucket: [] for bucket in buckets}, "more")

    def add(self, rows: Iterable[tuple[str, bytes | None]]) -> None:
        waiting, stamp = self._waiting, self._version[: _STAMP.size]
        for key, row in rows:
            value = b"" if row is None else stamp + row
            waiting[bucket_of(key)] += key, value
            self._waiting_bytes += len(key) + len(value) + 32
        if self._waiting_bytes > self.STEP_BYTES:
            self._send(waiting, "more")
            waiting.clear()
            self._waiting_bytes = 0

    def finish(self) -> Index:
        """Seal the buckets, then move the index on."""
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
            marks = needs[_STAMP.size :] + self._marks
            step = self._version, marks, base, self._id, self._steps[bucket], which
            commands.append((slot, ("EVAL", _DELIVER, 1, key, *step, *some)))
        self._steps.update(pairs.keys())
        if not all(self._nodes.run(commands)):
            raise OvertakenError
