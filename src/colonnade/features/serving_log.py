"""The serving log as it is stored: recent requests with their answers, predictions, and counts.

It lives in the store, beside the tables, so that `erase` reaches it in the same transaction.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import msgspec
from pydantic_core import from_json

from colonnade.features.served.counts import Counted, Counts
from colonnade.features.served.erasing import ANY_KEY, UNLISTED, Erasure, Traces, has_table, unsettled
from colonnade.features.served.predictions import PredictionBatch, PredictionLog
from colonnade.features.served.segments import (
    VERSION,
    Label,
    Packed,
    Segment,
    Segments,
    compressed,
    decode,
    encode,
    inflated,
    joined,
)
from colonnade.store.engines import Engine
from colonnade.store.reserved import INTERNAL_PREFIX

FAMILY = f"{INTERNAL_PREFIX}served"
LOCK = FAMILY
"""What the log's transactions name in place of a table. It comes after any table's lock."""

Kind = Literal["read", "lookup", "score", "refusal"]


class Exchange(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One request and its answer, both as JSON.

    `source` names a table or an aggregate for a read, a feature set for a lookup, the contract of a model
    that needs no lookup for a score, and any of those or a model for a refusal. `keys` holds the stored keys
    that it touched, by table or by `group_name`, and `aliases` the fields that the request may name in
    another way. If a model answered, `model` is the name that it serves under. `windows` tells how the
    answer's aggregates were defined, in four bytes for each feature.
    """

    time_s: float
    kind: Kind
    source: str
    keys: dict[str, list[str]]
    receipts: list[str]
    request: bytes
    answer: bytes
    aliases: Mapping[str, str]
    model: str = ""
    version: str = ""
    windows: bytes = b""

    @property
    def name(self) -> str:
        return self.model or self.source

    @property
    def size_bytes(self) -> int:
        return len(self.request) + len(self.answer)


class _Blob(msgspec.Struct, array_like=True, frozen=True):
    """A segment's bytes. Its keys are not compressed, so that `erase` opens only what it must."""

    keys: dict[str, set[str]]
    exchanges: bytes


class _State(msgspec.Struct):
    """The log's counts, and each table's latest erase."""

    exchanges: int = 0
    size_bytes: int = 0
    dropped: int = 0
    erased: dict[str, Erasure] = {}
    version: int = 1


class LogSummary(NamedTuple):
    """How many exchanges the log holds, in how many bytes, and how many were lost on the way to it."""

    exchanges: int
    size_bytes: int
    dropped: int


class ExchangeBatch:
    """Exchanges on their way to one segment.

    Each is encoded as it comes, so that the thread that stores them hardly needs the interpreter.
    """

    def __init__(self, exchanges: Iterable[Exchange] = ()) -> None:
        self.size_bytes = 0
        self._keys: defaultdict[str, set[str]] = defaultdict(set)
        self._names: set[str] = set()
        self._times_s: list[float] = []
        self._encoded: list[bytes] = []
        for exchange in exchanges:
            self.add(exchange)

    def __len__(self) -> int:
        return len(self._encoded)

    def add(self, exchange: Exchange) -> None:
        self._encoded.append(encoded := encode(exchange))
        self._times_s.append(exchange.time_s)
        self._names.add(exchange.model or exchange.source)
        self.size_bytes += len(encoded)
        for table, key_texts in exchange.keys.items():
            self._keys[table].update(key_texts)

    def packed(self) -> Packed | None:
        if not (times_s := self._times_s):
            return None
        label = Label(VERSION, min(times_s), max(times_s), len(self), frozenset(self._names))
        return Packed(label, encode(_Blob(self._keys, compressed(self._encoded))))


class ServedLog:
    """A store's serving log. Any number of processes may write it at once.

    `writers` has a call for each that holds a buffer in this process, which `close` makes.
    """

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self.predictions = PredictionLog(engine)
        self.counts = Counts(engine)
        self.writers: set[Callable[[], None]] = set()
        self._engine = engine
        self._clock = clock
        self._segments = Segments(engine, FAMILY)

    def close(self) -> None:
        for finish in list(self.writers):
            finish()

    def append(
        self,
        batch: ExchangeBatch,
        *,
        max_bytes: int,
        dropped: int = 0,
        predictions: Iterable[PredictionBatch] = (),
        counts: Mapping[Counted, int] | None = None,
    ) -> int:
        """Store all of these or none, with how many exchanges were `dropped`. Returns how many were kept."""
        # Before the transaction, so that no writer waits for the compression.
        packed, scored = batch.packed(), [(each.deployment, each.packed()) for each in predictions]
        tally = Counter(counts)
        if packed and len(packed.blob) > max_bytes:
            # It would be removed at once, but only after it had taken room on the disk.
            packed = None
        with self._changing() as state:
            if packed := packed and _after_erases(packed, state.erased):
                state.size_bytes += self._segments.extend(packed, _merged)
            kept = packed.label.count if packed else 0
            state.exchanges += kept
            state.dropped += dropped + len(batch) - kept
            if state.size_bytes > max_bytes:
                self._shrink(state, to_bytes=max_bytes * 0.9)
            for deployment, segment in scored:
                tally += self.predictions.append(deployment, segment, state.erased)
            self.counts.add(tally)
        return kept

    def forget(self, *, before_s: float) -> None:
        """Remove each segment of exchanges that has anything from before a time, and the counts of then."""
        counts = [
            *self.counts.older("requests", than_s=before_s),
            *self.counts.older("refusals", than_s=before_s),
        ]
        if counts or any(each.label.oldest_s < before_s for each in self._segments.listed()):
            with self._changing() as state:
                self._remove(
                    state, [each for each in self._segments.listed() if each.label.oldest_s < before_s]
                )
                self.counts.remove(counts)

    def forget_predictions(self) -> None:
        """Remove the predictions that are past their retention, and the counts of those that were lost."""
        now_s = self._clock()
        longest_s = max(self.predictions.retentions_s().values(), default=now_s)
        expired, counts = self.predictions.expired(now_s), self.counts.older("lost", than_s=now_s - longest_s)
        if expired or counts:
            with self._engine.transaction(LOCK):
                self.predictions.remove(expired)
                self.counts.remove(counts)

    def erase(self, traces: Traces, commit: int) -> int:
        """Remove and count the entries that have a trace, and bar those that a server has yet to append."""
        with self._changing() as state:
            before, (lost, times_s) = state.exchanges, self.predictions.erase(traces)
            self.counts.add(lost)
            for segment in self._segments.listed():
                if (
                    kept := _without(traces, times_s, self._segments.blob(segment), segment.label)
                ) is not None:
                    self._replace(state, segment, kept)
            fields = frozenset([*traces.key_fields, *traces.by])
            if (last := state.erased.get(traces.table)) is not None:
                fields |= last.fields
            state.erased[traces.table] = Erasure(commit, self._clock(), fields)
        return before - state.exchanges + lost.total()

    def drop(self, table: str, commit: int, *, dry_run: bool) -> int:
        """As `erase`, for every exchange with a key of a table. Predictions hold none of its values."""
        dropped = 0
        with nullcontext(self._state()) if dry_run else self._changing() as state:
            for segment in self._segments.listed():
                if has_table(decode(blob := self._segments.blob(segment), _Blob).keys, table):
                    kept = [each for each in _unpack(blob) if not has_table(each.keys, table)]
                    dropped += segment.label.count - len(kept)
                    if not dry_run:
                        self._replace(state, segment, kept)
            state.erased[table] = Erasure(commit, self._clock())
        return dropped

    def newest_first(self, name: str | None = None, *, max_bytes: int | None = None) -> Iterator[Exchange]:
        """Every exchange, or one name's, from about `max_bytes` as stored. Call it in a snapshot."""
        opened_bytes = 0
        for segment in reversed(self._segments.listed()):
            if max_bytes is not None and opened_bytes >= max_bytes:
                return
            if name is None or segment.label.names is None or name in segment.label.names:
                opened_bytes += segment.size_bytes
                exchanges = reversed(_unpack(self._segments.blob(segment)))
                yield from (each for each in exchanges if name is None or each.name == name)

    def summary(self) -> LogSummary:
        state = self._state()
        return LogSummary(state.exchanges, state.size_bytes, state.dropped)

    def _state(self) -> _State:
        state = self._segments.row("state", dict[str, Any]) or {}
        # Version 1 may give an erase as its commit alone.
        if isinstance(erased := state.get("erased"), dict):
            erased |= {table: Erasure(at, 0.0) for table, at in erased.items() if isinstance(at, int)}
        found: _State = decode(encode(state), _State)
        return found

    @contextmanager
    def _changing(self) -> Iterator[_State]:
        with self._engine.transaction(LOCK):
            state = self._state()
            if state.version < VERSION:
                # This stays for good. It stops the erase of a version that would miss the predictions.
                self._segments.add(Packed(Label(VERSION, 0, 0, 0), b""))
                state.version = VERSION
            yield state
            self._segments.write({"state": state})

    def _remove(self, state: _State, segments: Sequence[Segment]) -> None:
        self._segments.remove(segments)
        state.exchanges -= sum(segment.label.count for segment in segments)
        state.size_bytes -= sum(segment.size_bytes for segment in segments)

    def _replace(self, state: _State, segment: Segment, kept: Sequence[Exchange]) -> None:
        self._remove(state, [segment])
        if packed := ExchangeBatch(kept).packed():
            state.exchanges += len(kept)
            state.size_bytes += self._segments.add(packed).size_bytes

    def _shrink(self, state: _State, *, to_bytes: float) -> None:
        newest_first = self._segments.listed()[::-1]
        totals = accumulate(segment.size_bytes for segment in newest_first)
        self._remove(state, [s for s, total in zip(newest_first, totals, strict=True) if total > to_bytes])


def _without(traces: Traces, times_s: list[float], blob: bytes, label: Label) -> list[Exchange] | None:
    """The exchanges of a segment that have no trace, nor an erased prediction's time. None if all stay."""

    def is_erased(since_s: float, until_s: float) -> bool:
        return bisect_left(times_s, since_s) < bisect_right(times_s, until_s)

    keys, packed = msgspec.structs.astuple(decode(blob, _Blob))
    may_hold = UNLISTED in keys and (
        is_erased(label.oldest_s, label.newest_s) or traces.may_be_in(inflated(packed))
    )
    if not (may_hold or traces.shown_in(keys, label.oldest_s)):
        return None

    def has_trace(each: Exchange) -> bool:
        # With no lookup there is no row, and only the prediction has the key as the contract read it.
        if each.kind == "score" and UNLISTED in each.keys and is_erased(each.time_s, each.time_s):
            return True
        if may_hold and UNLISTED in each.keys and traces.may_be_in(each.request + each.answer):
            requests, answers = (_items(text) for text in (each.request, each.answer))
            if any(map(traces.held_by, [*requests, *(answer.get("row", {}) for answer in answers)])):
                return True
        return traces.shown_in(each.keys, each.time_s)

    kept = [each for each in _unpack(blob) if not has_trace(each)]
    return kept if len(kept) < label.count else None


def _items(text: bytes) -> list[dict[str, Any]]:
    value = from_json(text)
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _after_erases(packed: Packed, erased: Mapping[str, Erasure]) -> Packed | None:
    """A segment less the exchanges that were answered before an erase, and so may hold its key."""
    recent = unsettled(erased, packed.label.oldest_s)

    def came_before(each: Exchange) -> bool:
        return any(
            (has_table(each.keys, table) or UNLISTED in each.keys or ANY_KEY in each.keys)
            and any(erasure.follows(receipt, table) for receipt in each.receipts)
            for table, erasure in recent.items()
        )

    return ExchangeBatch(e for e in _unpack(packed.blob) if not came_before(e)).packed() if recent else packed


def _merged(blobs: list[bytes]) -> bytes:
    parts, keys = [decode(blob, _Blob) for blob in blobs], defaultdict[str, set[str]](set)
    for part in parts:
        for name, key_texts in part.keys.items():
            keys[name] |= key_texts
    return encode(_Blob(keys, joined(part.exchanges for part in parts)))


def _unpack(blob: bytes) -> list[Exchange]:
    exchanges: list[Exchange] = decode(inflated(decode(blob, _Blob).exchanges), list[Exchange])
    return exchanges
