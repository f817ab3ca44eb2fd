"""The serving log as it is stored: compressed segments of what a server was asked and what it answered.

It lives in the store, beside the tables, so that `erase` reaches it in the same transaction.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar

import msgspec

from colonnade.errors import PersistenceError
from colonnade.features.declarations.keys import key_parts
from colonnade.features.read.receipts import Receipt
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
Keys = Mapping[str, Collection[str]]
_T = TypeVar("_T")
_encode = msgspec.msgpack.Encoder().encode


def group_name(table: str, by: Sequence[str], *, is_read: bool = True) -> str:
    """What the keys of an aggregate's groups are logged under. Aggregates with one `by` share it.

    A last `/` says that a request only held the key, so that its answer has no value from the group's rows.
    """
    return "/".join([table, *by]) + ("" if is_read else "/")


class Exchange(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One request and its answer, both as JSON.

    `source` names a table or an aggregate for a read, a feature set for a lookup, and the contract of a
    model that needs no lookup for a score. `keys` holds the stored keys that it touched, by table or by
    `group_name`, and `aliases` the fields that the request may name in another way.
    """

    time_s: float
    kind: Kind
    source: str
    keys: dict[str, list[str]]
    receipts: list[str]
    request: bytes
    answer: bytes
    aliases: Mapping[str, str]

    @property
    def size_bytes(self) -> int:
        return len(self.request) + len(self.answer)


@dataclass(frozen=True, kw_only=True)
class Traces:
    """What an erase from one table looks for in the log."""

    table: str
    row_keys: frozenset[str]
    group: Mapping[str, str]
    """The fields and key parts of the group that is being erased. It is empty for the erase of one row."""
    counted_in: Mapping[tuple[str, ...], frozenset[str]]
    """For each `by`, the groups that the rows were ever in. With a `by` that is not here, any may be."""
    cutoff_us: int | None
    """An answer from before this may have counted a change that retention has since dropped."""

    def may_be_in(self, blob: bytes, oldest_s: float) -> bool:
        """Whether a segment is worth opening. Most are passed over by a search of their bytes."""
        if len(self.row_keys) == 1 and not (
            _encode(*self.row_keys) in blob or f"{self.table}/".encode() in blob
        ):
            return False
        return self.are_in(_decode(blob, _Blob).keys, oldest_s)

    def are_in(self, keys: Keys, time_s: float) -> bool:
        """Whether these keys name what is erased, or were answered from it."""
        is_old = self.cutoff_us is not None and time_s < self.cutoff_us / 1e6 + ERASE_SETTLES_S
        for name, key_texts in keys.items():
            table, *by = name.removesuffix("/").split("/")
            if table == self.table and by:
                groups = None if is_old else self.counted_in.get(tuple(by))
                may_count = groups is None or not groups.isdisjoint(key_texts)
                if (may_count and name == group_name(table, by)) or self._has_within(by, key_texts):
                    return True
        return not self.row_keys.isdisjoint(keys.get(self.table, ()))

    def _has_within(self, by: Sequence[str], key_texts: Iterable[str]) -> bool:
        """Whether one of these groups is the erased one, or a finer one within it."""
        if not self.group or not self.group.keys() <= set(by):
            return False
        groups = (dict(zip(by, key_parts(each, len(by)), strict=True)) for each in key_texts)
        return any(self.group.items() <= each.items() for each in groups)


class _Label(msgspec.Struct, array_like=True, frozen=True):
    """What can be known of a segment without reading it."""

    version: int
    oldest_s: float
    newest_s: float
    exchanges: int


class _Blob(msgspec.Struct, array_like=True, frozen=True):
    """A segment's bytes. Its keys are not compressed, so that `erase` opens only what it must."""

    keys: dict[str, set[str]]
    exchanges: bytes


class _Erasure(NamedTuple):
    """When a table was last erased from."""

    commit: int
    time_s: float


class _State(msgspec.Struct):
    """The log's counts, and each table's latest erase, without its key."""

    exchanges: int = 0
    size_bytes: int = 0
    dropped: int = 0
    erased: dict[str, _Erasure] = {}


class _Segment(NamedTuple):
    """Where a segment is stored, with its label."""

    family: int
    position: int
    size_bytes: int
    label: _Label


class LogSummary(NamedTuple):
    """How much the log holds, and how many exchanges were lost on the way to it."""

    exchanges: int
    size_bytes: int
    dropped: int


class ExchangeBatch:
    """Exchanges on their way to one segment.

    Each is encoded as it comes, so that the thread that stores them hardly needs the interpreter.
    """

    def __init__(self, exchanges: Iterable[Exchange] = ()) -> None:
        self.keys: defaultdict[str, set[str]] = defaultdict(set)
        self.receipts: set[str] = set()
        self.size_bytes = 0
        self._times_s: list[float] = []
        self._encoded: list[bytes] = []
        for exchange in exchanges:
            self.add(exchange)

    def __len__(self) -> int:
        return len(self._encoded)

    def add(self, exchange: Exchange) -> None:
        self._encoded.append(encoded := _encode(exchange))
        self._times_s.append(exchange.time_s)
        self.size_bytes += len(encoded)
        self.receipts.update(exchange.receipts)
        for table, key_texts in exchange.keys.items():
            self.keys[table].update(key_texts)

    def exchanges(self) -> list[Exchange]:
        return [_decode(encoded, Exchange) for encoded in self._encoded]

    def label(self) -> bytes:
        return _encode(_Label(VERSION, min(self._times_s), max(self._times_s), len(self)))

    def blob(self) -> bytes:
        listed = _encode(list(map(msgspec.Raw, self._encoded)))
        return _encode(_Blob(self.keys, zlib.compress(listed, 1)))


class ServedLog:
    """A store's serving log. Any number of processes may write it at once."""

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self._engine = engine
        self._clock = clock
        self._appended_position = 0

    def append(self, batch: ExchangeBatch, *, max_bytes: int, dropped: int = 0) -> int:
        """Store a batch, and a count of other exchanges that were lost. Returns how many were stored."""
        blob = batch.blob()  # Before the transaction, so that no writer waits for the compression.
        with self._changing() as (family, state):
            kept = _after_erases(batch, state.erased)
            state.dropped += dropped + len(batch) - len(kept)
            if kept and len(blob) < FULL_SEGMENT_BYTES and (earlier := self._take_unfilled(family, state)):
                self._add(family, state, ExchangeBatch(earlier + kept.exchanges()))
            else:
                self._add(family, state, kept, blob if kept is batch else None)
            if state.size_bytes > max_bytes:
                self._shrink(family, state, to_bytes=max_bytes * 0.9)
        return len(kept)

    def forget(self, *, before_s: float) -> None:
        """Remove each segment that has anything from before a time."""
        if any(segment.label.oldest_s < before_s for segment in self._segments()):
            with self._changing() as (family, state):
                self._remove(family, state, [s for s in self._segments() if s.label.oldest_s < before_s])

    def erase(self, traces: Traces, commit: int) -> int:
        """Remove and count the exchanges that have a trace, and bar those that a server has yet to append."""
        with self._changing() as (family, state):
            before = state.exchanges
            for segment in self._segments():
                blob = self._blob(segment)
                if traces.may_be_in(blob, segment.label.oldest_s):
                    others = ExchangeBatch(e for e in _unpack(blob) if not traces.are_in(e.keys, e.time_s))
                    if len(others) < segment.label.exchanges:
                        self._remove(family, state, [segment])
                        self._add(family, state, others)
            state.erased[traces.table] = _Erasure(commit, self._clock())
        return before - state.exchanges

    def newest_first(self) -> Iterator[Exchange]:
        """Every exchange, a segment at a time. Beside a running server, call it in a snapshot."""
        for segment in reversed(self._segments()):
            yield from reversed(_unpack(self._blob(segment)))

    def summary(self) -> LogSummary:
        state = self._stored_state()
        return LogSummary(state.exchanges, state.size_bytes, state.dropped)

    def _stored_state(self) -> _State:
        return _State() if (family := self._family()) is None else self._state(family)

    def _family(self) -> int | None:
        return self._engine.families().get(FAMILY)

    def _state(self, family: int) -> _State:
        packed = self._engine.read(family, "state")
        return _State() if packed is None else _decode(packed, _State)

    @contextmanager
    def _changing(self) -> Iterator[tuple[int, _State]]:
        with self._engine.transaction():
            if self._family() is None:
                self._engine.create_family(FAMILY)
            family = self._engine.families()[FAMILY]
            yield family, (state := self._state(family))
            self._engine.write(family, [("state", _encode(state))])

    def _segments(self, *, after: int = 0) -> list[_Segment]:
        """Oldest first. An erase appends what it rewrites, so position alone is not age."""
        if (family := self._family()) is None:
            return []
        entries = self._engine.entries(family, after=after)
        segments = [_Segment(family, e.position, e.size_bytes, _decode(e.label, _Label)) for e in entries]
        if any(segment.label.version != VERSION for segment in segments):
            raise PersistenceError("a newer Colonnade wrote this store's serving log; upgrade Colonnade")
        return sorted(segments, key=lambda segment: segment.label.newest_s)

    def _blob(self, segment: _Segment) -> bytes:
        return self._engine.read_blobs(segment.family, [segment.position])[0]

    def _add(self, family: int, state: _State, batch: ExchangeBatch, blob: bytes | None = None) -> None:
        if batch:
            blob = blob or batch.blob()
            self._appended_position = self._engine.append(family, batch.label(), blob)
            state.exchanges += len(batch)
            state.size_bytes += len(blob)

    def _remove(self, family: int, state: _State, segments: Sequence[_Segment]) -> None:
        self._engine.remove_blobs(family, [segment.position for segment in segments])
        state.exchanges -= sum(segment.label.exchanges for segment in segments)
        state.size_bytes -= sum(segment.size_bytes for segment in segments)

    def _take_unfilled(self, family: int, state: _State) -> list[Exchange]:
        for last in self._segments(after=max(0, self._appended_position - 1))[-1:]:
            if last.size_bytes < FULL_SEGMENT_BYTES and self._clock() - last.label.oldest_s < SEGMENT_SPAN_S:
                exchanges = _unpack(self._blob(last))
                self._remove(family, state, [last])
                return exchanges
        return []

    def _shrink(self, family: int, state: _State, *, to_bytes: float) -> None:
        newest_first = self._segments()[::-1]
        totals = accumulate(segment.size_bytes for segment in newest_first)
        self._remove(
            family, state, [s for s, total in zip(newest_first, totals, strict=True) if total > to_bytes]
        )


def _after_erases(batch: ExchangeBatch, erased: Mapping[str, _Erasure]) -> ExchangeBatch:
    """Less what was read before an erase: it may hold the erased key, which nothing remembers."""
    early = {
        name: {receipt for receipt in batch.receipts if _predates(receipt, table, erased[table])}
        for name in batch.keys
        if (table := name.partition("/")[0]) in erased
    }
    if not any(early.values()):
        return batch
    return ExchangeBatch(
        each
        for each in batch.exchanges()
        if all(early[name].isdisjoint(each.receipts) for name in early.keys() & each.keys.keys())
    )


def _predates(receipt_text: str, table: str, erasure: _Erasure) -> bool:
    receipt = Receipt.parse(receipt_text)
    settled_us = 1e6 * (erasure.time_s + ERASE_SETTLES_S)
    return receipt.commits.get(table, 0) < erasure.commit and receipt.time_us < settled_us


def _unpack(packed: bytes) -> list[Exchange]:
    try:
        return _decode(zlib.decompress(_decode(packed, _Blob).exchanges), list[Exchange])
    except zlib.error as error:
        raise _damaged(error) from None


def _decode(packed: bytes, schema: type[_T]) -> _T:
    try:
        return msgspec.msgpack.decode(packed, type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _damaged(error) from None


def _damaged(cause: Exception) -> PersistenceError:
    return PersistenceError(f"the serving log is damaged ({cause}); restore the store from a backup")
