"""The tables and aggregates behind a feature set's views: their keys, and their names in log and store."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract, FieldSpec
from colonnade.errors import UsageError
from colonnade.features import Aggregate, FeatureSet, FeatureStore, View
from colonnade.features.changing import clashing_name
from colonnade.features.read.current import Readable
from colonnade.features.served.erasing import group_name
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.stored import StoredTable
from colonnade.store.errors import StoreNotFoundError

#: Stored keys, under the names by which `erase` finds them in the log.
Keys = dict[str, list[str]]


def all_sources(tables: Iterable[Readable], feature_sets: Sequence[FeatureSet]) -> list[Readable]:
    """Those named, those of the feature sets, and then the tables of the aggregates among them.

    A name must mean one thing, in the log and in a URL, but that may have an old and a new declaration.
    """
    named = [source_of(view) for view in (*map(View.of, tables), *(v for f in feature_sets for v in f.views))]
    found = list(dict.fromkeys([*named, *(source.table for source in named)]))
    if name := clashing_name(found) or clashing_name(feature_sets):
        raise UsageError(f'"{name}" is declared twice; give each declaration its own name')
    return found


def source_of(view: View) -> Readable:
    return view.source if isinstance(view.source, Aggregate) else view.table


def log_name(source: Readable, *, is_read: bool = True) -> str:
    """What a source's keys are logged under, for `erase` to find them."""
    if isinstance(source, Aggregate):
        return group_name(source.table.name, source.by, is_read=is_read)
    return source.name


def window_digests(views: Iterable[View]) -> dict[str, bytes]:
    """For each column of an aggregate, four bytes that change with its definition, but not at a rename."""
    digests = {}
    for view in views:
        if isinstance(view.source, Aggregate):
            whole = view.source.definition
            for window in whole.windows:
                if column := view.columns.get(window.name):
                    alone = replace(whole, table="", windows=(replace(window, name=column),))
                    digests[column] = bytes.fromhex(alone.id)[:4]
    return digests


def key_specs(source: Readable) -> list[FieldSpec]:
    return [part.spec for part in View.of(source).key_parts]


def key_record(source: Readable, key: Any) -> Any:
    """A key as an object of its fields, if it has a value for each."""
    parts = key if isinstance(key, list) else [key]
    fits = not isinstance(key, dict) and len(parts) == len(source.key_fields)
    return dict(zip(source.key_fields, parts, strict=True)) if fits else key


class ReferencedKeys:
    """Finds the keys that requests hold without looking them up, so that `erase` finds them in the log too.

    A request refers to a table or an aggregate if it has each field of its key.
    """

    def __init__(
        self, contract: type[Contract], sources: Iterable[Readable], *, looked_up: Iterable[View] = ()
    ) -> None:
        logged = {log_name(source_of(view)) for view in looked_up if view.key == view.key_fields}
        self._sources = {
            log_name(source, is_read=False): source
            for source in sources
            if log_name(source) not in logged
            and all(field in contract.describe() for field in source.key_fields)
        }

    def keys_in(self, request: Contract) -> Keys:
        keys = {}
        for name, source in self._sources.items():
            parts = [getattr(request, field) for field in source.key_fields]
            try:
                keys[name] = [source.key_text(parts if len(parts) > 1 else parts[0])]
            except (ValidationError, UsageError):
                continue  # A key that the table refuses can never be erased from it.
        return keys


def former_contracts(store: FeatureStore, feature_set: FeatureSet | None) -> Iterator[type[Contract]]:
    """A feature set's contracts from before its tables were renamed. The store is asked only on demand."""
    if feature_set is not None:
        with suppress(StoreNotFoundError):
            stored = stored_tables(store, (table.name for table in feature_set.tables))
            yield from feature_set.former_contracts({each.name: each.former_names for each in stored})


def stored_tables(store: FeatureStore, names: Iterable[str]) -> list[StoredTable]:
    catalog = Catalog(store.engine)
    return [catalog.stored(name) for name in set(names) & set(catalog.names())]
