"""One table in Valkey: buckets of rows, and an index that says how new each bucket has to be.

A bucket is one hash, so a failover, a flush or an eviction can only take it back to an earlier state, with
the commit that it had then. The index shows that this has happened.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from struct import Struct
from typing import Literal, NamedTuple

from colonnade.features.stored import BUCKETS, StoredTable, bucket_of
from colonnade.store.engines.valkey.nodes import Command, Nodes, Place

FORMAT = 1
LEASE_MS = 10_000

_INDEX = Struct(f">{1 + BUCKETS}Q")
_STAMP = Struct(">Q")

# No UTF-8 holds this byte, so a bucket's own fields cannot be taken for keys.
_OWN = b"\xff"
_COMMIT = _OWN + b"commit"

# Adds one step of a delivery to a bucket, or returns 0 if a newer delivery has begun, the bucket lacks what
# this one builds on, or an earlier step has been lost. The last step gives the bucket the delivery's commit.
_DELIVER = """
local commit, base, delivery, step = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local held = redis.call('HMGET', KEYS[1], '\\255commit', '\\255begun', delivery)
local has, begun, steps = tonumber(held[1] or 0), tonumber(held[2] or 0), tonumber(held[3] or 0)
if has >= commit or begun > commit or has < base or steps < step then
    redis.call('HDEL', KEYS[1], delivery)
    return has >= commit and 1 or 0
end
for i = 6, #ARGV, 2 do
    if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
    else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
if ARGV[5] == 'last' then
    redis.call('HSET', KEYS[1], '\\255commit', ARGV[1])
    redis.call('HDEL', KEYS[1], '\\255begun', delivery)
else
    redis.call('HSET', KEYS[1], '\\255begun', ARGV[1], delivery, step + 1)
end
return 1
"""

# Moves the index on to a commit, or returns 0 if it has fallen behind the commit that this builds on.
_ADVANCE = """
local held = redis.call('GETRANGE', KEYS[1], 0, 7)
local has = #held == 8 and struct.unpack('>I8', held) or 0
if has < tonumber(ARGV[1]) then return 0 end
if has < struct.unpack('>I8', ARGV[2]) then
    for i = 3, #ARGV do redis.call('SETRANGE', KEYS[1], 8 + 8 * ARGV[i], ARGV[2]) end
    redis.call('SETRANGE', KEYS[1], 0, ARGV[2])
end
return 1
"""

Work = Literal["publishing", "repairing"]
"""A writer is publishing if the copy lacks only that writer's own commit, which is not yet acknowledged."""

Held = tuple[bytes | None, int]
"""A key's row, if it has one, and a commit as of which that is so."""


class Index(NamedTuple):
    """A fact about the record: a bucket that has its `needs` is right as of `commit`."""

    commit: int
    needs: Sequence[int]


class OvertakenError(Exception):
    """The copy changed under a delivery, which has to start again."""


class Buckets:
    """Where a table is in Valkey. Its id is in each key, so two stores never read each other's rows."""

    def __init__(self, keyspace: str, stored: StoredTable) -> None:
        self.stored = stored
        self.pattern = f"{{{keyspace}:online:{stored.name}:*"
        tag = f"{keyspace}:online:{stored.name}:{FORMAT}:{stored.id}"
        self.places = [Place.tagged(f"{tag}:{bucket}") for bucket in range(BUCKETS)]
        self.index_place = Place.tagged(f"{tag}:index")

    def index(self, nodes: Nodes) -> Index:
        key, slot = self.index_place
        packed = nodes.call(slot, "GET", key) or b""
        commits = _INDEX.unpack(packed.ljust(_INDEX.size, b"\0"))
        return Index(commits[0], commits[1:])

    def condemn(self, nodes: Nodes) -> None:
        """Put the index ahead of every store, so that none trusts the copy until it is rebuilt."""
        key, slot = self.index_place
        nodes.call(slot, "SETRANGE", key, 0, _STAMP.pack(2**53))

    def is_leased(self, nodes: Nodes, *works: Work) -> bool:
        key, slot = self.index_place
        return any(nodes.call(slot, "EXISTS", f"{key}:{work}") for work in works)

    def renew_lease(self, nodes: Nodes, work: Work) -> None:
        """Tell readers that this work is in hand. If its process dies, the lease lapses."""
        key, slot = self.index_place
        nodes.call(slot, "SET", f"{key}:{work}", "", "PX", LEASE_MS)

    def end_lease(self, nodes: Nodes, work: Work) -> None:
        key, slot = self.index_place
        nodes.call(slot, "DEL", f"{key}:{work}")

    def reading(self, bucket: int, key: str) -> tuple[int, Command]:
        place = self.places[bucket]
        return place.slot, ("HMGET", place.key, _COMMIT, key)

    def lagging(self, nodes: Nodes, index: Index) -> dict[int, int]:
        """The buckets that have lost something, each with the commit that it has."""
        used = {bucket: self.places[bucket] for bucket, needs in enumerate(index.needs) if needs}
        replies = nodes.run([(slot, ("HGET", key, _COMMIT)) for key, slot in used.values()])
        held = {bucket: int(reply or 0) for bucket, reply in zip(used, replies, strict=True)}
        return {bucket: commit for bucket, commit in held.items() if commit < index.needs[bucket]}

    def pages(self, nodes: Nodes, buckets: Iterable[int]) -> Iterator[list[str]]:
        """The keys that these buckets hold, a page at a time."""
        cursors = [(self.places[bucket], b"0") for bucket in buckets]
        while cursors:
            now, cursors = cursors[:64], cursors[64:]
            replies = nodes.run([(slot, ("HSCAN", key, cursor, "COUNT", 256)) for (key, slot), cursor in now])
            cursors += [(place, at) for (place, _), (at, _) in zip(now, replies, strict=True) if at != b"0"]
            yield [field.decode() for _, flat in replies for field in flat[::2] if not field.startswith(_OWN)]

    def differing(self, nodes: Nodes, keys: Sequence[str]) -> list[str]:
        """Those of these keys that have one row here and another in the record."""
        replies = nodes.run([self.reading(bucket_of(key), key) for key in keys])
        copied = [value and unstamped(value)[0] for _, value in replies]
        recorded = self.stored.engine.read_many(self.stored.family, keys)
        return [key for key, copy, record in zip(keys, copied, recorded, strict=True) if copy != record]


def unstamped(value: bytes) -> Held:
    """A row carries the commit that it was copied at, since rows are served as soon as they land."""
    return value[_STAMP.size :], _STAMP.unpack_from(value)[0]


class Delivery:
    """Brings buckets to one commit, in steps that are each too short to hold up a node."""

    STEP_BYTES = 8 * 2**20

    def __init__(
        self, nodes: Nodes, buckets: Buckets, commit: int, index: Index, lagging: Mapping[int, int]
    ) -> None:
        self._nodes, self._buckets, self._commit = nodes, buckets, commit
        self._index, self._lagging = index, lagging
        self._stamp = _STAMP.pack(commit)
        self._id = _OWN + os.urandom(8)
        self._waiting: dict[int, list[str | bytes]] = defaultdict(list)
        self._waiting_bytes = 0
        self._steps = Counter[int]()

    def begin(self, buckets: Iterable[int]) -> None:
        """Shut older deliveries out of these buckets, and include them even if no row of theirs follows."""
        self._send({bucket: [] for bucket in buckets}, "more")

    def add(self, rows: Iterable[tuple[str, bytes | None]]) -> None:
        waiting, stamp = self._waiting, self._stamp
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
        if not self._nodes.call(slot, "EVAL", _ADVANCE, 1, key, self._index.commit, self._stamp, *last):
            raise OvertakenError
        needs = list(self._index.needs)
        for bucket in last:
            needs[bucket] = self._commit
        return Index(self._commit, needs)

    def _send(self, pairs: Mapping[int, list[str | bytes]], which: str) -> None:
        commands = []
        for bucket, some in pairs.items():
            key, slot = self._buckets.places[bucket]
            base = self._lagging.get(bucket, self._index.needs[bucket])
            step = self._commit, base, self._id, self._steps[bucket], which
            commands.append((slot, ("EVAL", _DELIVER, 1, key, *step, *some)))
        self._steps.update(pairs.keys())
        if not all(self._nodes.run(commands)):
            raise OvertakenError
