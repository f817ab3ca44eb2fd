"""What serving needs to know of the tables behind a feature set's views: their keys and their retention."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract
from colonnade.errors import UsageError
from colonnade.features import FeatureSet, FeatureStore, Receipt, Table, View
from colonnade.features.storage.catalog import Catalog
from colonnade.serving.checking import BadValue, bad_values_among


def all_tables(tables: Iterable[Table[Any]], feature_sets: Sequence[FeatureSet]) -> list[Table[Any]]:
    """The tables named, then those of the feature sets. A name must mean one thing, in the log and a URL."""
    found = list(dict.fromkeys([*tables, *(table for each in feature_sets for table in each.tables)]))
    for names in ([table.name for table in found], [each.name for each in feature_sets]):
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f'"{repeated[0]}" is declared twice; give each declaration its own name')
    return found


def table_names(views: Iterable[View]) -> dict[str, str]:
    """For each view's name, the table under which its reads are counted and logged."""
    return {view.name: view.table.name for view in views}


def key_record(table: Table[Any], key: Any) -> Any:
    """A key as an object of its fields, if it has a value for each."""
    parts = key if isinstance(key, list) else [key]
    fits = not isinstance(key, dict) and len(parts) == len(table.key)
    return dict(zip(table.key, parts, strict=True)) if fits else key


def bad_keys(view: View, requests: Sequence[dict[str, Any]]) -> list[BadValue]:
    """Keys that the request's contract allows and the table's does not, under the request's names."""
    columns = dict(zip(view.key_fields, view.key, strict=True))
    values = bad_values_among(requests, view.key_text_in, field=view.key_fields[0])
    return [replace(each, field=columns.get(each.field or "")) for each in values]


class ReferencedKeys:
    """Finds the keys that requests hold without looking them up, so that `erase` finds them in the log too.

    A request refers to a table if it has each field of the table's key.
    """

    def __init__(
        self, contract: type[Contract], tables: Iterable[Table[Any]], *, looked_up: Iterable[View] = ()
    ) -> None:
        logged = {view.source for view in looked_up if view.key == view.key_fields}
        self._tables = [
            table
            for table in tables
            if table not in logged and all(field in contract.describe() for field in table.key)
        ]

    def keys_in(self, requests: Sequence[Contract]) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for table in self._tables:
            for request in requests:
                with suppress(ValidationError):  # A key that the table refuses can never be erased from it.
                    key_text = table.key_text([getattr(request, field) for field in table.key])
                    keys.setdefault(table.name, []).append(key_text)
        return keys


class DroppedHistory:
    """How much of the history behind some views retention has dropped. `views` names those that lost any."""

    def __init__(self, store: FeatureStore, views: Iterable[View]) -> None:
        catalog, tables = Catalog(store.engine), table_names(views)
        states = {name: catalog.stored(name).state() for name in set(tables.values()) & set(catalog.names())}
        self._cutoffs = {
            name: (state.cutoff_us, state.cutoff_commit)
            for name, state in states.items()
            if state.cutoff_us is not None
        }
        self.views = {view for view, table in tables.items() if table in self._cutoffs}

    def includes(self, receipt_text: str) -> bool:
        """Whether a receipt names a time or a commit that can no longer be replayed."""
        if not self._cutoffs:
            return False
        receipt = Receipt.parse(receipt_text)
        return any(
            receipt.time_us < time_us or receipt.commits.get(name, 0) < commit
            for name, (time_us, commit) in self._cutoffs.items()
        )
