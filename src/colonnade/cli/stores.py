"""What the commands on feature tables share: the store of the settings, and a key as it is typed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.options import show
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.features import FeatureStore
    from colonnade.features.declarations.table import FeatureSource
    from colonnade.features.reports import Report
    from colonnade.settings import Settings

table_argument = click.argument("table_name", metavar="TABLE")
key_argument = click.argument("key", metavar="KEY...", nargs=-1, required=True)
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
project_option = click.option(
    "--definitions",
    metavar="FILE",
    expose_value=False,
    callback=lambda context, _option, file: context.meta.update(definitions=file),
    help="Use the settings and the store of this file's project. [default: COLONNADE_DEFINITIONS]",
)


def command_settings(*, store: str | None) -> Settings:
    """The settings of the project that the running command names, by `--definitions` or as `file.py:Name`."""
    from colonnade.settings import Settings

    context = click.get_current_context()
    given = {**context.meta, **context.params}
    file = (given.get("table_name") or given.get("name") or "").rpartition(":")[0]
    return Settings(
        store=store, definitions=given.get("definitions") or (file if file.endswith(".py") else None)
    )


def open_store(flag: str | None) -> FeatureStore:
    """The store that `--store` names, else that of the settings."""
    return store_of(command_settings(store=flag))


def store_of(settings: Settings) -> FeatureStore:
    from colonnade.features import FeatureStore

    return FeatureStore(settings.store, online=settings.online)


def place_of(store: FeatureStore) -> str:
    """Where a store is, in full and with no password."""
    from colonnade.store.engines.url import is_url, redacted

    location = str(store.location)
    return redacted(location) if is_url(location) else str(Path(location).expanduser().absolute())


def confirm(consequence: str, *, yes: bool) -> None:
    """Say what a command will destroy, and stop unless that is agreed to."""
    click.echo(consequence, err=True)
    if not (yes or (sys.stdin.isatty() and click.confirm("Go on?", err=True))):
        raise UsageError("nothing was changed; to go on, pass --yes")


def show_written(
    report: Report, store: FeatureStore, *, note: str = "", as_json: bool, aside: bool = False
) -> None:
    """Print the result of a write, and which store took it."""
    place = place_of(store)
    show(f"{report}{note}\nStore: {place}", report.to_json() | {"store": place}, as_json=as_json, aside=aside)


def typed_key(source: FeatureSource, words: Sequence[str]) -> Any:
    """A key from its words on a command line. Each is read as its field's type, even in a strict field."""
    from colonnade.contracts.json_spelling import record_reader

    fields = source.key_fields
    if len(words) != len(fields):
        raise UsageError(
            f"the key of {source.title} is ({', '.join(fields)}), and {' '.join(words)!r} is not; "
            "give one value for each field, in quotes if it has a space"
        )
    key = dict(zip(fields, words, strict=True))
    read = record_reader([source.key_contract(field).describe()[field] for field in fields], all_text=True)
    return read(key) if read else key
