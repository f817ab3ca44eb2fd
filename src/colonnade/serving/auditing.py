"""The audit: replays each logged request through the training join, and compares the two answers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from math import copysign
from typing import Any

from pydantic_core import from_json

from colonnade.contracts import ContractError
from colonnade.contracts.json_spelling import as_json, record_reader
from colonnade.contracts.marks import CHECKED_BY
from colonnade.features import FeatureSet, FeatureStore, Receipt, View
from colonnade.features.changing import newest_of_each
from colonnade.features.declarations.feature_set import views_of
from colonnade.features.read.current import Readable
from colonnade.features.serving_log import Exchange
from colonnade.phrases import counted
from colonnade.progress import progress
from colonnade.serving.traffic import pairs_in
from colonnade.serving.views import all_sources, key_record, key_specs, stored_tables, window_digests

BATCH_CELLS = 1_000_000
BATCH_BYTES = 32 << 20
# No field's name starts with an underscore.
_RECEIPT = "_receipt"
_NO_LOOKUP = "is scored with no lookup"

#: An exchange, and one of its requests with its answer.
_Logged = tuple[Exchange, tuple[Any, dict[str, Any]]]
#: A request as a label for the join, and its logged answer.
_Labelled = tuple[dict[str, Any], dict[str, Any]]


@dataclass(frozen=True)
class Difference:
    """A value, as JSON spells it, that serving gave one way and the training join gives another."""

    source: str
    key: dict[str, Any]
    receipt: str
    field: str
    served: Any
    replayed: Any

    def __str__(self) -> str:
        key = ", ".join(f"{name}={as_json(value).decode()}" for name, value in self.key.items())
        served, replayed = (as_json(value).decode() for value in (self.served, self.replayed))
        return (
            f"{self.source} ({key}), {self.field}: served {served}, but the join gives {replayed} "
            f"(receipt {self.receipt})"
        )


@dataclass(frozen=True)
class AuditReport:
    """What an audit found.

    `skipped` counts, by reason, the answers that could not be replayed, and `dropped` those never logged.
    """

    checked: int
    differences: tuple[Difference, ...]
    skipped: Mapping[str, int]
    dropped: int

    @property
    def clean(self) -> bool:
        return not self.differences

    @property
    def is_blind(self) -> bool:
        """Whether features were served, and none of them could be replayed."""
        return not self.checked and not all(why.endswith(_NO_LOOKUP) for why in self.skipped)

    def __str__(self) -> str:
        lines = [*map(str, self.differences), self._verdict()]
        lines += [f"{counted(count, 'answer')} not replayed: {why}" for why, count in self.skipped.items()]
        if self.dropped:
            lines.append(
                f"{counted(self.dropped, 'request')} never reached the log, under load or at an erase"
            )
        return "\n".join(lines)

    def _verdict(self) -> str:
        if self.is_blind:
            return "No answer could be replayed"
        if not self.checked:
            return (
                "No feature was looked up, so none can differ" if self.skipped else "The serving log is empty"
            )
        found = counted(len(self.differences), "difference") if self.differences else "no differences"
        return f"{counted(self.checked, 'answer')} replayed through the training join: {found}"


def audit(
    store: FeatureStore,
    *,
    tables: Iterable[Readable] = (),
    feature_sets: Iterable[FeatureSet] = (),
    limit: int | None = None,
) -> AuditReport:
    """Replay the serving log, or its newest `limit` answers, and report every value that differs."""
    feature_sets = list(feature_sets)
    skipped: Counter[str] = Counter()
    # One snapshot, or an erase between reading the log and joining would look like a difference.
    with store.engine.snapshot(), progress("auditing", unit="answers") as advance:
        sources = newest_of_each(all_sources(tables, feature_sets))
        replays = {("read", each.name): _Replay(store, each) for each in sources}
        renamed = {("read", name): replay for replay in replays.values() for name in replay.former_names}
        replays |= {("lookup", each.name): _Replay(store, each) for each in feature_sets}
        answered = (each for each in store.served.newest_first() if each.kind != "refusal")
        logged = ((each, pair) for each in answered for pair in pairs_in(each))
        newest = islice(logged, limit)
        while taken := _take_batch(newest, renamed | replays, skipped):
            for replay in replays.values():
                replay.run()
            advance(taken)
        return AuditReport(
            checked=sum(replay.checked for replay in replays.values()),
            differences=tuple(each for replay in replays.values() for each in replay.differences),
            skipped=dict(sum((replay.skipped for replay in replays.values()), skipped)),
            dropped=store.served.summary().dropped,
        )


class _DroppedHistory:
    """How much of the history behind some views retention has dropped. `views` names those that lost any."""

    def __init__(self, store: FeatureStore, views: Iterable[View]) -> None:
        tables = {view.name: view.table.name for view in views}
        stored = stored_tables(store, tables.values())
        self.former_names = {each.name: each.former_names for each in stored}
        self._cutoffs = {
            each.name: (state.cutoff_us, state.cutoff_commit)
            for each in stored
            if (state := each.state()).cutoff_us is not None
        }
        self.views = {view for view, table in tables.items() if table in self._cutoffs}

    def includes(self, receipt_text: str) -> bool:
        """Whether a receipt names a time or a commit that can no longer be replayed."""
        if not self._cutoffs:
            return False
        receipt = Receipt.parse(receipt_text)
        return any(
            receipt.time_us < time_us or self._commit_in(receipt, name) < commit
            for name, (time_us, commit) in self._cutoffs.items()
        )

    def _commit_in(self, receipt: Receipt, table: str) -> int:
        names = (table, *self.former_names[table])
        return next((receipt.commits[name] for name in names if name in receipt.commits), 0)


class _Replay:
    """Replays the logged answers of one source or feature set through the join, a batch at a time."""

    def __init__(self, store: FeatureStore, source: Readable | FeatureSet) -> None:
        self._store = store
        self._source = source
        self._views = views_of(source)
        self._asked = (
            source.request.describe().fields if isinstance(source, FeatureSet) else key_specs(source)
        )
        self._columns = {column for spec in self._asked for column in spec.columns}
        self._dropped = _DroppedHistory(store, self._views)
        self.former_names = self._dropped.former_names.get(source.name, ())
        self._read = record_reader(self._asked)
        self._windows = window_digests(self._views)
        self._batch: list[_Labelled] = []
        self.width = len(source.contract.describe().fields)
        self.checked = 0
        self.differences: list[Difference] = []
        self.skipped: Counter[str] = Counter()

    def add(self, request: Any, answer: dict[str, Any], windows: bytes) -> None:
        if self._dropped.includes(answer["receipt"]):
            self.skipped[f"retention has dropped that part of {self._source.name}'s history"] += 1
            return
        for column, digest in self._windows.items():
            if windows and digest not in windows and column in (answer["row"] or ()):
                self.skipped[f"{self._source.name} served {column} under another definition"] += 1
                return
        label = self._label(request, answer["row"])
        self._batch.append((self._read(label) if self._read else label, answer))

    def run(self) -> None:
        """Replay what has been added since the last run."""
        batch, self._batch = self._batch, []
        # A join takes requests that have had their validators only apart from the others.
        for is_checked in (False, True):
            self._replay([each for each in batch if (CHECKED_BY in each[0]) is is_checked])

    def _replay(self, batch: list[_Labelled]) -> None:
        if not batch:
            return
        labels = [label | {_RECEIPT: answer["receipt"]} for label, answer in batch]
        try:
            joined = self._store.join(labels, self._source, receipts=_RECEIPT, status=True)
        except ContractError as error:
            self._replay(self._without_refused(batch, error))
        else:
            for (_label, answer), row in zip(batch, from_json(as_json(joined.to_dicts())), strict=True):
                self.differences += self._compare(answer, row)
            self.checked += len(batch)

    def _label(self, request: Any, served: Mapping[str, Any]) -> Any:
        if not isinstance(self._source, FeatureSet):
            return key_record(self._source, request)
        if CHECKED_BY in request:
            return request
        if not self._source.request.describe().reshapes_records:
            # Serving ignored any other key, which a join would take for a misnamed field.
            request = {name: value for name, value in request.items() if name in self._columns}
        # A default such as the time or a random identifier differs on every call, and features follow it.
        return request | {
            spec.column: served[spec.name]
            for spec in self._asked
            if spec.default_factory and spec.name in served and request.keys().isdisjoint(spec.columns)
        }

    def _without_refused(self, batch: list[_Labelled], error: ContractError) -> list[_Labelled]:
        refused = set(error.errors["row"])
        kept = [] if None in refused else [each for row, each in enumerate(batch) if row not in refused]
        self.skipped[f"{self._source.name} has changed, and now refuses them"] += len(batch) - len(kept)
        return kept

    def _compare(self, answer: dict[str, Any], row: dict[str, Any]) -> Iterator[Difference]:
        served = (answer["row"] or {}) | self._statuses(answer["status"], row)
        for field, value in served.items():
            if not _is_same(value, row.get(field, value)):
                key = {column: row[column] for view in self._views for column in view.key}
                yield Difference(self._source.name, key, answer["receipt"], field, value, row[field])

    def _statuses(self, served: str | dict[str, str], row: dict[str, Any]) -> dict[str, str]:
        statuses = {}
        for view in self._views:
            status = served if isinstance(served, str) else served.get(view.name)
            # Retention forgets a key whose row had expired, and the key has been missing ever since.
            forgotten = view.name in self._dropped.views and row[view.status_column] == "missing"
            if status is not None and (status == "found" or not forgotten):
                statuses[view.status_column] = status
        return statuses


def _is_same(served: Any, replayed: Any) -> bool:
    """Equal, and for floats bit for bit. JSON keeps every bit, and only the two zeros compare alike."""
    if served != replayed:
        return False
    return type(served) is not float or copysign(1, served) == copysign(1, replayed)


def _take_batch(
    logged: Iterator[_Logged], replays: Mapping[tuple[str, str], _Replay], skipped: Counter[str]
) -> int:
    """Hand out answers until the replays hold `BATCH_CELLS` values or `BATCH_BYTES`, and say how many."""
    taken = cells = size_bytes = 0
    last = None
    for exchange, (request, answer) in logged:
        taken += 1
        if replay := replays.get((exchange.kind, exchange.source)):
            replay.add(request, answer, exchange.windows)
            cells += replay.width
            if exchange is not last:
                # Counted once it is past, so that a large exchange is not cut into batches of one.
                size_bytes += last.size_bytes if last else 0
                last = exchange
            if cells >= BATCH_CELLS or size_bytes >= BATCH_BYTES:
                break
        elif exchange.kind == "score":
            skipped[f"{exchange.source} {_NO_LOOKUP}"] += 1
        else:
            skipped[f'"{exchange.source}" is not among the definitions'] += 1
    return taken
