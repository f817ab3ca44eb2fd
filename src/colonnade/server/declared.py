"""Which tables a server and an audit cover."""

from collections.abc import Iterable, Sequence
from typing import Any

from colonnade.errors import UsageError
from colonnade.features import FeatureSet, Table


def all_tables(tables: Iterable[Table[Any]], feature_sets: Sequence[FeatureSet]) -> list[Table[Any]]:
    """The tables named, then those of the feature sets. A name must mean one thing, since a URL holds it."""
    found = list(dict.fromkeys([*tables, *(table for each in feature_sets for table in each.tables)]))
    for names in ([table.name for table in found], [each.name for each in feature_sets]):
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f'"{repeated[0]}" is declared twice; give each declaration its own name')
    return found
