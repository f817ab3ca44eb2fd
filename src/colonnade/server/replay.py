"""Replays the logged answers of one table or feature set through the join, a batch at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from colonnade.contracts import ContractError
from colonnade.contracts.json_spelling import as_json, record_reader
from colonnade.features import FeatureSet, FeatureStore, Receipt, Table
from colonnade.features.catalog import Catalog
from colonnade.features.feature_set import views_of
from colonnade.features.stored import Head
from colonnade.server.keys import key_record

# No field's name starts with an underscore.
_RECEIPT = "_receipt"

_Logged = tuple[dict[str, Any], dict[str, Any]]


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


class Replay:
    def __init__(self, store: FeatureStore, source: Table[Any] | FeatureSet) -> None:
        self._store = store
        self._source = source
        self._views = views_of(source)
        if isinstance(source, Table):
            self._asked = tuple(source.contract.describe()[field] for field in source.key)
        else:
            self._asked = source.request.describe().fields
        self._read = record_reader(self._asked)
        self._batch: list[_Logged] = []
        self.width = len(source.contract.describe().fields)
        self.checked = 0
        self.differences: list[Difference] = []
        self.skipped: Counter[str] = Counter()

    def add(self, request: Any, answer: dict[str, Any]) -> None:
        if self._cutoffs and self._is_forgotten(Receipt.parse(answer["receipt"])):
            self.skipped[f"retention has dropped that part of {self._source.name}'s history"] += 1
            return
        label = key_record(self._source, request) if isinstance(self._source, Table) else request
        self._batch.append((self._read(label) if self._read else label, answer))

    def run(self) -> None:
        """Replay what has been added since the last run."""
        batch, self._batch = self._batch, []
        while batch:
            labels = [label | {_RECEIPT: answer["receipt"]} for label, answer in batch]
            try:
                joined = self._store.join(labels, self._source, receipts=_RECEIPT, status=True)
            except ContractError as error:
                batch = self._without_refused(batch, error)
                continue
            for (label, answer), row in zip(batch, from_json(as_json(joined.to_dicts())), strict=True):
                self.differences += self._compare(label, answer, row)
            self.checked += len(batch)
            return

    @cached_property
    def _cutoffs(self) -> dict[str, Head]:
        """The tables of which retention has dropped something."""
        catalog = Catalog(self._store.engine)
        names = {view.table.name for view in self._views} & set(catalog.names())
        heads = {name: catalog.stored(name).head() for name in names}
        return {name: head for name, head in heads.items() if head.cutoff_us is not None}

    def _is_forgotten(self, receipt: Receipt) -> bool:
        return any(
            receipt.time_us < (head.cutoff_us or 0) or receipt.commits.get(name, 0) < head.cutoff_commit
            for name, head in self._cutoffs.items()
        )

    def _without_refused(self, batch: list[_Logged], error: ContractError) -> list[_Logged]:
        refused = set(error.errors["row"])
        kept = [] if None in refused else [each for row, each in enumerate(batch) if row not in refused]
        self.skipped[f"{self._source.name} has changed, and now refuses them"] += len(batch) - len(kept)
        return kept

    def _compare(
        self, label: dict[str, Any], answer: dict[str, Any], row: dict[str, Any]
    ) -> Iterator[Difference]:
        served = (answer["row"] or {}) | self._statuses(answer["status"], row)
        for field, value in served.items():
            if row.get(field, value) != value and not self._is_made_afresh(field, label):
                key = {column: row[column] for view in self._views for column in view.key}
                yield Difference(self._source.name, key, answer["receipt"], field, value, row[field])

    def _statuses(self, served: str | dict[str, str], row: dict[str, Any]) -> dict[str, str]:
        statuses = {}
        for view in self._views:
            status = served if isinstance(served, str) else served.get(view.name)
            # Retention forgets a key whose row had expired, and the key has been missing ever since.
            forgotten = view.table.name in self._cutoffs and row[view.status_column] == "missing"
            if status is not None and (status == "found" or not forgotten):
                statuses[view.status_column] = status
        return statuses

    def _is_made_afresh(self, field: str, label: dict[str, Any]) -> bool:
        """A default such as the time or a random identifier differs on every call."""
        return any(
            spec.name == field and spec.default_factory and label.keys().isdisjoint((field, *spec.aliases))
            for spec in self._asked
        )
