"""The audit: the training join, asked by receipt, must give each logged answer again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from colonnade.features import FeatureSet, FeatureStore, Table
from colonnade.features.served import Exchange
from colonnade.phrases import counted
from colonnade.progress import progress
from colonnade.server.declared import all_tables
from colonnade.server.replay import Difference, Replay
from colonnade.server.traffic import pairs_in

BATCH_CELLS = 1_000_000
BATCH_BYTES = 32 << 20

_Logged = tuple[Exchange, tuple[Any, dict[str, Any]]]


@dataclass(frozen=True)
class AuditReport:
    """`skipped` counts, by reason, the answers that could not be replayed; `dropped` were never logged."""

    checked: int
    differences: tuple[Difference, ...]
    skipped: Mapping[str, int]
    dropped: int

    @property
    def clean(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        lines = [*map(str, self.differences), self._verdict()]
        lines += [f"{counted(count, 'answer')} not replayed: {why}" for why, count in self.skipped.items()]
        if self.dropped:
            lines.append(
                f"{counted(self.dropped, 'request')} never reached the log, under load or at an erase"
            )
        return "\n".join(lines)

    def _verdict(self) -> str:
        if not self.checked:
            return "No answer could be replayed" if self.skipped else "The serving log is empty"
        found = counted(len(self.differences), "difference") if self.differences else "no differences"
        return f"{counted(self.checked, 'answer')} replayed through the training join: {found}"


def audit(
    store: FeatureStore,
    *,
    tables: Iterable[Table[Any]] = (),
    feature_sets: Iterable[FeatureSet] = (),
    limit: int | None = None,
) -> AuditReport:
    """Replay the serving log, or its newest `limit` answers, and report every value that differs."""
    feature_sets = list(feature_sets)
    skipped: Counter[str] = Counter()
    # One snapshot, or an erase between reading the log and joining would look like a difference.
    with store.engine.snapshot(), progress("auditing", unit="answers") as advance:
        replays = {("read", each.name): Replay(store, each) for each in all_tables(tables, feature_sets)}
        replays |= {("lookup", each.name): Replay(store, each) for each in feature_sets}
        logged = ((each, pair) for each in store.served.newest_first() for pair in pairs_in(each))
        newest = islice(logged, limit)
        while taken := _take_batch(newest, replays, skipped):
            for replay in replays.values():
                replay.run()
            advance(taken)
        return AuditReport(
            checked=sum(replay.checked for replay in replays.values()),
            differences=tuple(each for replay in replays.values() for each in replay.differences),
            skipped=dict(sum((replay.skipped for replay in replays.values()), skipped)),
            dropped=store.served.summary().dropped,
        )


def _take_batch(
    logged: Iterator[_Logged], replays: Mapping[tuple[str, str], Replay], skipped: Counter[str]
) -> int:
    """Hand out answers until the replays hold `BATCH_CELLS` values or `BATCH_BYTES`, and say how many."""
    taken = cells = size_bytes = 0
    last = None
    for exchange, (request, answer) in logged:
        taken += 1
        if replay := replays.get((exchange.kind, exchange.source)):
            replay.add(request, answer)
            cells += replay.width
            if exchange is not last:
                # Counted once it is past, so that a large exchange is not cut into batches of one.
                size_bytes += last.size_bytes if last else 0
                last = exchange
            if cells >= BATCH_CELLS or size_bytes >= BATCH_BYTES:
                break
        elif exchange.kind == "score":
            skipped[f"{exchange.source} is scored with no lookup"] += 1
        else:
            skipped[f'"{exchange.source}" is not among the definitions'] += 1
    return taken
