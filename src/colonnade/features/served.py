"""The serving log as it is stored: compressed segments of what a server was asked and what it answered.

It lives in the store, beside the tables, so that `erase` reaches it in the same transaction.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import msgspec

from colonnade.errors import PersistenceError
from colonnade.features.receipts import Receipt
from colonnade.store.engines import Engine
from colonnade.store.reserved import INTERNAL_PREFIX

FAMILY = f"{INTERNAL_PREFIX}served"
VERSION = 1
# A quiet server adds to its last segment until it is this big or this old, so that segments stay few.
FULL_SEGMENT_BYTES = 32 << 10
SEGMENT_SPAN_S = 600
# An online copy's receipts may show an old commit for ever, so age decides too. It has the erase by then.
ERASE_SETTLES_S = 10

Kind = Literal["read", "lookup", "score"]
_Shape = TypeVar("_Shape")


class Exchange(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One request and its answer, both as JSON.

    `source` names a table for a read, a feature set for a lookup, and the contract of a model that needs
    no lookup for a score. `keys` holds the stored keys that it touched, by table, and `aliases` the
    fields that the request may name in another way.
    """

    time_s: float
    kind: Kind
    source: str
    keys: dict[str, list[str]]
    receipts: list[str]
    request: bytes
    answer: bytes
    aliases: Mapping[str, str]


class _Label(msgspec.Struct, array_like=True, frozen=True):
    version: int
    oldest_s: float
    newest_s: float
    exchanges: int


class _Blob(msgspec.Struct, array_like=True, frozen=True):
    """The keys stay outside the compression, so that `erase` opens only the segments that it must."""

    keys: dict[str, set[str]]
    exchanges: bytes


class _Erasure(NamedTuple):
    commit: int
    time_s: float


class _State(msgspec.Struct):
    """`erased` holds each table's latest erase, without its key."""

    dropped: int = 0
    erased: dict[str, _Erasure] = {}


class _Segment(NamedTuple):
    position: int
    size_bytes: int
    label: _Label


class LogSummary(NamedTuple):
    exchanges: int
    size_bytes: int
    dropped: int


class ServedLog:
    """Any number of processes may write it at once."""

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self._engine = engine
        self._clock = clock

    def append(self, exchanges: Sequence[Exchange], *, dropped: int = 0) -> int:
        """Store the exchanges and a count of others that were lost. Returns how many were stored."""
        blob = _pack(exchanges)  # Before the transaction, so that no writer waits for the compression.
        with self._engine.transaction():
            family = self._created_family()
            state = self._state(family)
            # One that was read before an erase may hold the erased key, which nothing remembers.
            kept = [exchange for exchange in exchanges if not _predates(exchange, state.erased)]
            if lost := dropped + len(exchanges) - len(kept):
                state.dropped += lost
                self._save_state(family, state)
            earlier = self._take_unfilled(family, kept[0].time_s) if 0 < len(kept) < 1000 else []
            unchanged = not earlier and len(kept) == len(exchanges)
            self._add(family, earlier + kept, blob if unchanged else None)
        return len(kept)

    def trim(self, *, max_bytes: int, before_s: float) -> None:
        """Forget each segment with anything from before a time, then the oldest until the rest fit."""
        if (family := self._family()) is None or not self._excess(family, max_bytes, before_s):
            return
        with self._engine.transaction():
            self._engine.remove_blobs(family, self._excess(family, max_bytes, before_s))

    def erase(self, table: str, key_text: str, commit: int) -> None:
        """Remove each exchange that touched a key, and bar those that a server has yet to append."""
        with self._engine.transaction():
            family = self._created_family()
            packed_key = msgspec.msgpack.encode(key_text)
            for segment in self._segments(family):
                (packed,) = self._engine.read_blobs(family, [segment.position])
                if packed_key in packed and key_text in _decode(packed, _Blob).keys.get(table, ()):
                    self._engine.remove_blobs(family, [segment.position])
                    self._add(family, [e for e in _unpack(packed) if key_text not in e.keys.get(table, ())])
            state = self._state(family)
            state.erased[table] = _Erasure(commit, self._clock())
            self._save_state(family, state)

    def newest_first(self) -> Iterator[Exchange]:
        """Every exchange, a segment at a time. Beside a running server, call it in a snapshot."""
        if (family := self._family()) is not None:
            for segment in reversed(self._segments(family)):
                yield from reversed(self._read(family, segment))

    def summary(self) -> LogSummary:
        if (family := self._family()) is None:
            return LogSummary(0, 0, 0)
        segments = self._segments(family)
        return LogSummary(
            exchanges=sum(segment.label.exchanges for segment in segments),
            size_bytes=sum(segment.size_bytes for segment in segments),
            dropped=self._state(family).dropped,
        )

    def _family(self) -> int | None:
        return self._engine.families().get(FAMILY)

    def _created_family(self) -> int:
        if self._family() is None:
            self._engine.create_family(FAMILY)
        return self._engine.families()[FAMILY]

    def _state(self, family: int) -> _State:
        packed = self._engine.read(family, "state")
        return _State() if packed is None else _decode(packed, _State)

    def _save_state(self, family: int, state: _State) -> None:
        self._engine.write(family, [("state", msgspec.msgpack.encode(state))])

    def _segments(self, family: int) -> list[_Segment]:
        """Oldest first. An erase appends what it rewrites, so position alone is not age."""
        entries = self._engine.entries(family)
        segments = [_Segment(e.position, e.size_bytes, _decode(e.label, _Label)) for e in entries]
        if any(segment.label.version != VERSION for segment in segments):
            raise PersistenceError("a newer Colonnade wrote this store's serving log; upgrade Colonnade")
        return sorted(segments, key=lambda segment: segment.label.newest_s)

    def _read(self, family: int, segment: _Segment) -> list[Exchange]:
        return _unpack(self._engine.read_blobs(family, [segment.position])[0])

    def _add(self, family: int, exchanges: Sequence[Exchange], blob: bytes | None = None) -> None:
        if exchanges:
            times_s = [exchange.time_s for exchange in exchanges]
            label = _Label(VERSION, min(times_s), max(times_s), len(exchanges))
            self._engine.append(family, msgspec.msgpack.encode(label), blob or _pack(exchanges))

    def _take_unfilled(self, family: int, now_s: float) -> list[Exchange]:
        for last in self._segments(family)[-1:]:
            if last.size_bytes < FULL_SEGMENT_BYTES and now_s - last.label.oldest_s < SEGMENT_SPAN_S:
                exchanges = self._read(family, last)
                self._engine.remove_blobs(family, [last.position])
                return exchanges
        return []

    def _excess(self, family: int, max_bytes: int, before_s: float) -> list[int]:
        excess, size_bytes = [], 0
        for segment in reversed(self._segments(family)):
            size_bytes += segment.size_bytes
            if size_bytes > max_bytes or segment.label.oldest_s < before_s:
                excess.append(segment.position)
        return excess


def _predates(exchange: Exchange, erased: dict[str, _Erasure]) -> bool:
    return not erased.keys().isdisjoint(exchange.keys) and any(
        receipt.commits.get(table, 0) < erasure.commit
        and receipt.time_us < 1e6 * (erasure.time_s + ERASE_SETTLES_S)
        for receipt in map(Receipt.parse, exchange.receipts)
        for table in exchange.keys
        if (erasure := erased.get(table))
    )


def _pack(exchanges: Sequence[Exchange]) -> bytes:
    keys: dict[str, set[str]] = {}
    for exchange in exchanges:
        for table, key_texts in exchange.keys.items():
            keys.setdefault(table, set()).update(key_texts)
    return msgspec.msgpack.encode(_Blob(keys, zlib.compress(msgspec.msgpack.encode(exchanges), 1)))


def _unpack(packed: bytes) -> list[Exchange]:
    try:
        return _decode(zlib.decompress(_decode(packed, _Blob).exchanges), list[Exchange])
    except zlib.error as error:
        raise _damaged(error) from None


def _decode(packed: bytes, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.msgpack.decode(packed, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _damaged(error) from None


def _damaged(cause: Exception) -> PersistenceError:
    return PersistenceError(f"the serving log is damaged ({cause}); restore the store from a backup")
