"""What the commands on feature tables share: the store of the settings, and a key as it is typed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.features import FeatureStore, Table
    from colonnade.settings import Settings

table_argument = click.argument("table_name", metavar="TABLE")
key_argument = click.argument("key", metavar="KEY...", nargs=-1, required=True)


def open_store(flag: str | None) -> FeatureStore:
    """The store that `--store` names, else that of the settings."""
    from colonnade.settings import Settings

    return store_of(Settings(store=flag))


def store_of(settings: Settings) -> FeatureStore:
    from colonnade.features import FeatureStore

    return FeatureStore(settings.store, online=settings.online)


def typed_key(table: Table[Any], words: Sequence[str]) -> Any:
    """A command line has no types, so a strict field reads its own type's spelling."""
    from colonnade.contracts.json_spelling import record_reader

    if len(words) != len(table.key):
        raise UsageError(
            f'the key of table "{table.name}" is ({", ".join(table.key)}), and {" ".join(words)!r} is not; '
            "give one value for each field, in quotes if it has a space"
        )
    key = dict(zip(table.key, words, strict=True))
    read = record_reader([table.contract.describe()[field] for field in table.key], all_text=True)
    return read(key) if read else key
