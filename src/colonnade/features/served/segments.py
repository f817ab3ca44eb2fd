"""A log of compressed segments, each with a label that says what it holds. Many processes may write one."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from colonnade.errors import PersistenceError
from colonnade.store.engines import Engine

VERSION = 2
# A writer merges its small segments, so that they stay few, until the result is this big or this old.
FULL_SEGMENT_BYTES = 32 << 10
SEGMENT_SPAN_S = 600
MERGED_AT_ONCE = 32

#: Makes one blob of several that this version wrote.
Merge = Callable[[list[bytes]], bytes]

encode = msgspec.msgpack.Encoder().encode


class Label(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What can be known of a segment without reading it. Version 1 has no `names`."""

    version: int
    oldest_s: float
    newest_s: float
    count: int
    names: frozenset[str] | None = None


class Segment(NamedTuple):
    """Where a segment is stored, with its label."""

    position: int
    size_bytes: int
    label: Label


class Packed(NamedTuple):
    """A segment that is ready to be stored."""

    label: Label
    blob: bytes


class Segments:
    """One family's segments and rows. A change belongs in a transaction, and the first makes the family."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self._name = name
        self._small: dict[str, list[Segment]] = {}

    def listed(self, *, after: int = 0) -> list[Segment]:
        """Oldest first. An erase appends what it rewrites, so position alone is not age."""
        entries = [] if (family := self._family()) is None else self._engine.entries(family, after=after)
        segments = [Segment(each.position, each.size_bytes, decode(each.label, Label)) for each in entries]
        if any(segment.label.version > VERSION for segment in segments):
            raise PersistenceError("a newer Colonnade wrote this store's serving log; upgrade Colonnade")
        return sorted((each for each in segments if each.label.count), key=lambda each: each.label.newest_s)

    def blob(self, segment: Segment) -> bytes:
        return self._engine.read_blobs(self._engine.families()[self._name], [segment.position])[0]

    def add(self, packed: Packed) -> Segment:
        position = self._engine.append(self._made(), encode(packed.label), packed.blob)
        return Segment(position, len(packed.blob), packed.label)

    def remove(self, segments: Iterable[Segment]) -> None:
        if positions := [segment.position for segment in segments]:
            self._engine.remove_blobs(self._made(), positions)

    def extend(self, packed: Packed, merge: Merge, *, stream: str = "") -> int:
        """Add a segment, and now and then `merge` a stream's small ones. Returns the growth in bytes."""
        small, growth = self._small.pop(stream, []), 0
        is_old = bool(small) and packed.label.newest_s - small[0].label.oldest_s >= SEGMENT_SPAN_S
        is_full = sum(each.size_bytes for each in small) + len(packed.blob) >= FULL_SEGMENT_BYTES
        if is_old or is_full or len(small) >= MERGED_AT_ONCE:
            growth, merged = self._merge(small, merge)
            small = [] if is_old or is_full else merged
        self._small[stream] = [*small, self.add(packed)]
        return growth + len(packed.blob)

    def row(self, key: str, schema: Any) -> Any:
        packed = None if (family := self._family()) is None else self._engine.read(family, key)
        return packed and decode(packed, schema)

    def rows(self, start: str | None, stop: str | None, schema: Any) -> dict[str, Any]:
        pages = () if (family := self._family()) is None else self._engine.scan(family, start, stop)
        return {key: decode(packed, schema) for page in pages for key, packed in page}

    def write(self, rows: dict[str, Any]) -> None:
        """Set rows. `None` removes one."""
        if rows:
            packed = [(key, None if row is None else encode(row)) for key, row in sorted(rows.items())]
            self._engine.write(self._made(), packed)

    def _merge(self, small: Sequence[Segment], merge: Merge) -> tuple[int, list[Segment]]:
        if len(small) > 1:
            # An erase, retention or a rollback may have taken some away.
            stored = set(self.listed(after=small[0].position - 1))
            small = [each for each in small if each in stored]
        if len(small) < 2:
            return 0, list(small)
        blob = merge(self._engine.read_blobs(self._made(), [each.position for each in small]))
        _, oldest_s, newest_s, counts, names = zip(*(astuple(each.label) for each in small), strict=True)
        label = Label(VERSION, min(oldest_s), max(newest_s), sum(counts), frozenset().union(*names))
        self.remove(small)
        return len(blob) - sum(each.size_bytes for each in small), [self.add(Packed(label, blob))]

    def _family(self) -> int | None:
        return self._engine.families().get(self._name)

    def _made(self) -> int:
        if (family := self._family()) is None:
            self._engine.create_family(self._name)
            return self._engine.families()[self._name]
        return family


def compressed(encoded: Sequence[bytes], count: int | None = None) -> bytes:
    """Items that are MessagePack already, as one compressed list."""
    return zlib.compress(b"".join([b"\xdd", (count or len(encoded)).to_bytes(4), *encoded]), 1)


def joined(blobs: Iterable[bytes]) -> bytes:
    """Lists that `compressed` made, as one. No item is decoded, so the interpreter stays free."""
    lists = list(map(inflated, blobs))
    return compressed([each[5:] for each in lists], sum(int.from_bytes(each[1:5]) for each in lists))


def inflated(packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed)
    except zlib.error as error:
        raise _damaged(error) from None


def decode(packed: bytes, schema: Any) -> Any:
    try:
        return msgspec.msgpack.decode(packed, type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _damaged(error) from None


def _damaged(cause: Exception) -> PersistenceError:
    return PersistenceError(f"the serving log is damaged ({cause}); restore the store from a backup")
