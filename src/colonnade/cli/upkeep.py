"""`colonnade compact`, `verify` and `backup`: the care of a whole store."""

import click

from colonnade.cli.options import definitions_option, json_option, show, store_option
from colonnade.cli.stores import open_store


@click.command()
@store_option
@definitions_option
@json_option
def compact(store: str | None, definitions: str | None, as_json: bool) -> None:
    """Merge history, apply retention and give the space back.

    A table's retention is that of the definitions file, or else that of the table's last write.
    """
    from colonnade.cli.definitions import load

    declared = load(definitions)
    tables = declared.tables if definitions or declared.path.exists() else []
    with open_store(store) as features:
        report = features.compact(*tables)
    show(str(report), report.to_json(), as_json=as_json)


@click.command()
@store_option
@json_option
def verify(store: str | None, as_json: bool) -> None:
    """Check every page, and every current row against history."""
    with open_store(store) as features:
        report = features.verify()
    show(str(report), report.to_json(), as_json=as_json)


@click.command()
@click.argument("file", type=click.Path())
@store_option
@json_option
def backup(file: str, store: str | None, as_json: bool) -> None:
    """Write one snapshot of the store to a new FILE.

    It is safe beside writers. FILE is itself a store: to restore it, name it with --store.
    """
    with open_store(store) as features:
        features.backup(file)
    show(f"Backed up to {file}.", {"backup": file}, as_json=as_json)
