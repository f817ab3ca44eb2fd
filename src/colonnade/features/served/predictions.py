"""Predictions as they are stored: a request's fields, its score, and a receipt in place of its features."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from colonnade.features.served.counts import Counted
from colonnade.features.served.erasing import Erasure, Traces, has_table, unsettled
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


class Prediction(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """`keys` has the stored keys that the request touched, and `request` its cells, once checked."""

    receipt: str
    keys: dict[str, list[str]]
    request: dict[str, Any]
    score: dict[str, Any]


class Deployment(msgspec.Struct, frozen=True, eq=False):
    """One version of a model under one name, in one role, with one contract for its requests.

    `request` is that contract's description and `summary` the model's own, both as JSON. `mark` is the
    requests' `_checked_by`, if they have had validators. A name's predictions are kept for its latest
    deployment's retention.
    """

    name: str
    version: str
    shadow: bool
    request: bytes
    mark: str | None
    summary: bytes
    retention_s: float

    @property
    def id(self) -> str:
        return sha256(encode(self)).hexdigest()[:16]

    def lost(self, time_s: float, reason: str) -> Counted:
        return (
            "lost",
            int(time_s // 60),
            (self.name, self.version, "shadow" if self.shadow else "live", reason),
        )


class _Record(msgspec.Struct):
    """A deployment, with when and how much it has served. `scores` has the type of each part of a score."""

    deployment: Deployment
    scores: dict[str, str]
    first_s: float
    last_s: float
    predictions: int


class Version(NamedTuple):
    """A version of a model that has served under a name, live or as a shadow. `summary` is the model's."""

    name: str
    version: str
    shadow: bool
    first_s: float
    last_s: float
    predictions: int
    summary: dict[str, Any]


class PredictionBatch:
    """One deployment's predictions on their way to a segment. Each is encoded as it comes."""

    def __init__(self, deployment: Deployment, predictions: Iterable[Prediction] = ()) -> None:
        self.deployment = deployment
        self.times_s: list[float] = []
        self.encoded: list[bytes] = []
        for each in predictions:
            self.times_s.append(time_of(each.receipt))
            self.encoded.append(encode(each))

    def packed(self) -> Packed:
        times_s, names = self.times_s, frozenset([self.deployment.id])
        return Packed(
            Label(VERSION, min(times_s), max(times_s), len(times_s), names), compressed(self.encoded)
        )


class PredictionLog:
    """The predictions of every name. A segment holds one deployment's, and its label gives their times."""

    def __init__(self, engine: Engine) -> None:
        self._segments = Segments(engine, f"{INTERNAL_PREFIX}predictions")

    def versions(self, name: str | None = None) -> list[Version]:
        """What has served under one name or all, in the order in which each began."""
        found: dict[tuple[str, str, bool], Version] = {}
        for record in sorted(self._records().values(), key=lambda each: each.first_s):
            of = record.deployment
            key, summary = (of.name, of.version, of.shadow), msgspec.json.decode(of.summary)
            so_far = found.get(key) or Version(*key, record.first_s, record.last_s, 0, summary)
            found[key] = so_far._replace(
                last_s=max(so_far.last_s, record.last_s), predictions=so_far.predictions + record.predictions
            )
        return [each for each in found.values() if name in (None, each.name)]

    def deployments(self, name: str) -> dict[Deployment, dict[str, str]]:
        """Newest first, each with the name of the type of each part of its scores."""
        records = sorted(self._records().values(), key=lambda each: -each.last_s)
        return {each.deployment: each.scores for each in records if each.deployment.name == name}

    def between(
        self, deployments: Iterable[Deployment], since_s: float, until_s: float
    ) -> Iterator[tuple[Deployment, bytes]]:
        """The list of predictions, as MessagePack, of each segment that overlaps a period. Use a snapshot."""
        wanted = {each.id: each for each in deployments}
        for segment in self._segments.listed():
            label = segment.label
            if _id(segment) in wanted and label.newest_s >= since_s and label.oldest_s <= until_s:
                yield wanted[_id(segment)], inflated(self._segments.blob(segment))

    def append(
        self, deployment: Deployment, packed: Packed, erased: Mapping[str, Erasure]
    ) -> Counter[Counted]:
        """Store a segment, less what an erase came too early to find, which is counted."""
        label, lost = packed.label, Counter[Counted]()
        if not (record := self._segments.row(deployment.id, _Record)):
            scores = {part: type(value).__name__ for part, value in _unpack(packed.blob)[0].score.items()}
            record = _Record(deployment, scores, label.oldest_s, 0, 0)
        record.first_s, record.last_s = (
            min(record.first_s, label.oldest_s),
            max(record.last_s, label.newest_s),
        )
        record.predictions += label.count
        self._segments.write({deployment.id: record})
        if recent := unsettled(erased, label.oldest_s):
            kept = _without(deployment, _unpack(packed.blob), partial(_came_before, recent), lost)
            if not kept:
                return lost
            packed = _packed(deployment, kept)
        self._segments.extend(packed, joined, stream=deployment.id)
        return lost

    def erase(self, traces: Traces) -> tuple[Counter[Counted], list[float]]:
        """Remove the predictions that held an erased key or looked it up. Gives their times too, in order."""
        lost, times_s, records = Counter[Counted](), [], self._records()

        def is_erased(each: Prediction) -> bool:
            if found := traces.named_in(each.keys) or traces.held_by(each.request):
                times_s.append(time_of(each.receipt))
            return found

        for segment in self._segments.listed():
            if traces.may_be_in(listed := inflated(self._segments.blob(segment))):
                deployment = records[_id(segment)].deployment
                kept = _without(deployment, decode(listed, list[Prediction]), is_erased, lost)
                if len(kept) < segment.label.count:
                    self._segments.remove([segment])
                    if kept:
                        self._segments.add(_packed(deployment, kept))
        return lost, sorted(times_s)

    def retentions_s(self) -> dict[str, float]:
        records = sorted(self._records().values(), key=lambda each: each.last_s)
        return {each.deployment.name: each.deployment.retention_s for each in records}

    def expired(self, now_s: float) -> list[Segment]:
        """The segments whose every prediction is past its name's retention."""
        segments, kept_s = self._segments.listed(), self.retentions_s()
        names = {key: each.deployment.name for key, each in self._records().items()}
        return [each for each in segments if each.label.newest_s < now_s - kept_s[names[_id(each)]]]

    def remove(self, segments: Iterable[Segment]) -> None:
        self._segments.remove(segments)

    def _records(self) -> dict[str, _Record]:
        return self._segments.rows(None, None, _Record)


def time_of(receipt: str) -> float:
    return int(receipt.partition("/")[0]) / 1e6


def _id(segment: Segment) -> str:
    return min(segment.label.names or [""])


def _unpack(blob: bytes) -> list[Prediction]:
    predictions: list[Prediction] = decode(inflated(blob), list[Prediction])
    return predictions


def _packed(deployment: Deployment, predictions: Iterable[Prediction]) -> Packed:
    return PredictionBatch(deployment, predictions).packed()


def _without(
    deployment: Deployment,
    predictions: Iterable[Prediction],
    is_erased: Callable[[Prediction], bool],
    lost: Counter[Counted],
) -> list[Prediction]:
    """The predictions that stay. The others are counted in `lost`."""
    kept = []
    for each in predictions:
        if is_erased(each):
            lost[deployment.lost(time_of(each.receipt), "erased")] += 1
        else:
            kept.append(each)
    return kept


def _came_before(erased: Mapping[str, Erasure], each: Prediction) -> bool:
    return any(
        (has_table(each.keys, table) or not erasure.fields.isdisjoint(each.request))
        and erasure.follows(each.receipt, table)
        for table, erasure in erased.items()
    )
