"""`colonnade tables`: what the store holds."""

import click

from colonnade.cli.options import json_option, show, store_option
from colonnade.cli.stores import open_store, project_option


@click.command()
@store_option
@project_option
@json_option
def tables(store: str | None, as_json: bool) -> None:
    """List each table's live and expired rows, freshness, history size and TTL."""
    from colonnade.features.reports import tabulate

    with open_store(store) as features:
        found = features.tables()
    text = tabulate(found) if found else "The store has no tables; `colonnade ingest` writes one."
    show(text, [info.to_json() for info in found], as_json=as_json)
