"""`colonnade apply`: make the store ready for the definitions."""

import click

from colonnade.cli.options import definitions_option, json_option, store_option
from colonnade.cli.stores import open_store, show_written


@click.command(short_help="Build the aggregates of the definitions.")
@store_option
@definitions_option
@json_option
def apply(store: str | None, definitions: str | None, as_json: bool) -> None:
    """Build each aggregate of the definitions that the store does not keep yet, from its table's rows.

    That is all that it does: a table is created and changed by its writes. A server's start or a first read
    builds an aggregate too, so this is for building ahead, or for readers that may not write.
    """
    from colonnade.cli.definitions import load

    declared = load(definitions)
    with open_store(store) as features:
        report = features.apply(*declared.sources)
    show_written(str(report), report.to_json(), features, as_json=as_json)
