"""One table in Valkey: buckets of rows, and an index that says how new each bucket has to be.

A bucket is one hash, so a failover, a flush or an eviction can only take it back to an earlier state, with
the commit that it had then. The index shows that this has happened.

The primary can go back too, and then gives a commit's number out again. So the index and each bucket hold a
version: a commit's number with its unique mark. Nothing is served from a version that the primary does not
know, or built on one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

from colonnade.features.storage.stored import (
    BUCKETS,
    MARK_BYTES,
    TERM_BYTES,
    StoredTable,
    TableState,
    bucket_of,
)
from colonnade.store.engines.valkey.nodes import Command, Nodes, Place

FORMAT = 2
LEASE_MS = 10_000

Version = bytes
"""A commit's number, big-endian, and then its mark."""

STAMP = Struct(">Q")
_VERSION_BYTES = STAMP.size + MARK_BYTES
NO_VERSION = bytes(_VERSION_BYTES)

# No UTF-8 holds this byte, so a bucket's own fields cannot be taken for keys.
OWN = b"\xff"
# The version of the last delivery to write to a bucket and, until that ends, the commit that it had before.
_STATE = OWN + b"state"

# Each removes a key if it is still at the version that it was seen at.
_DISCARD_INDEX = "if redis.call('GETRANGE', KEYS[1], 0, 15) == ARGV[1] then redis.call('UNLINK', KEYS[1]) end"
_DISCARD_BUCKET = """
local state = redis.call('HGET', KEYS[1], '\\255state') or ''
if string.sub(state, 1, 16) == ARGV[1] then redis.call('UNLINK', KEYS[1]) end
"""

Held = tuple[bytes | None, int, str]
"""A key's row, if it has one, a commit as of which that is so, and a term that reached that commit."""


def commit_of(version: Version) -> int:
    return int.from_bytes(version[: STAMP.size])


def term_in(version: Version) -> str:
    return version[STAMP.size : STAMP.size + TERM_BYTES].hex()


def version_of(state: TableState) -> Version:
    return STAMP.pack(state.commit) + state.marks[:MARK_BYTES]


def is_recent(version: Version, state: TableState) -> bool:
    """Whether this is one of the table's last commits, or none at all."""
    return version == NO_VERSION or version[STAMP.size :] in state.marks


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
    """How far one bucket has got."""

    commit: int
    """The bucket is complete to this commit."""
    touched: Version
    """The version of the last delivery to write to it, finished or not."""

    @classmethod
    def of(cls, packed: bytes | None) -> "BucketState":
        packed = packed or NO_VERSION
        return cls(commit_of(packed[_VERSION_BYTES:] or packed), packed[:_VERSION_BYTES])


class Buckets:
    """Where a table is in Valkey. Its id is in each key, so two stores never read each other's rows."""

    def __init__(self, keyspace: str, stored: StoredTable) -> None:
        self.stored = stored
        self._prefix = f"{keyspace}:online:{stored.place}"
        self.pattern = f"{{{self._prefix}:*"
        *self.places, self.index_place = self._places_in(FORMAT)

    def index(self, nodes: Nodes) -> Index:
        key, slot = self.index_place
        return Index((nodes.call(slot, "GET", key) or b"").ljust(len(Index.packed), b"\0"))

    def is_leased(self, nodes: Nodes) -> bool:
        """Whether some process is in the middle of a long delivery."""
        key, slot = self.index_place
        return bool(nodes.call(slot, "EXISTS", f"{key}:lease"))

    def publishing(self, nodes: Nodes) -> Version | None:
        """The version that a writer is delivering and has yet to acknowledge, if the copy lacks no other."""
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

    def discard_format_1(self, nodes: Nodes) -> None:
        """Remove the keys of that layout, since no erase would reach their rows."""
        nodes.run([(slot, ("UNLINK", key)) for key, slot in self._places_in(1)])

    def discard_all(self, nodes: Nodes) -> None:
        nodes.run([(slot, ("UNLINK", key)) for key, slot in (self.index_place, *self.places)])
        self.discard_format_1(nodes)

    def pages(self, nodes: Nodes, buckets: Iterable[int]) -> Iterator[list[str]]:
        """The keys that these buckets hold, a page at a time."""
        cursors = [(self.places[bucket], b"0") for bucket in buckets]
        while cursors:
            now, cursors = cursors[:64], cursors[64:]
            replies = nodes.run([(slot, ("HSCAN", key, cursor, "COUNT", 256)) for (key, slot), cursor in now])
            cursors += [(place, at) for (place, _), (at, _) in zip(now, replies, strict=True) if at != b"0"]
            yield [field.decode() for _, flat in replies for field in flat[::2] if not field.startswith(OWN)]

    def differing(self, nodes: Nodes, keys: Sequence[str]) -> list[str]:
        """Those of these keys that have one row here and another in the primary."""
        replies = nodes.run([self.reading(bucket_of(key), key) for key in keys])
        copied = [value and unstamped(value)[0] for _, value in replies]
        stored = self.stored.engine.read_many(self.stored.family, keys)
        return [key for key, copy, row in zip(keys, copied, stored, strict=True) if copy != row]

    def _places_in(self, layout: int) -> list[Place]:
        tag = f"{self._prefix}:{layout}:{self.stored.id}"
        return [Place.tagged(f"{tag}:{part}") for part in (*range(BUCKETS), "index")]


def unstamped(value: bytes) -> tuple[bytes, int]:
    """A copied row, and the commit that it carries, since it is served before its delivery ends."""
    return value[STAMP.size :], STAMP.unpack_from(value)[0]
