"""`colonnade apply`, `drop`, `rename` and `revert`: the changes that are made on purpose."""

from typing import TYPE_CHECKING

import click

from colonnade.cli.options import definitions_option, json_option, store_option
from colonnade.cli.stores import confirm, open_store, project_option, show_written, table_argument, yes_option

if TYPE_CHECKING:
    from colonnade.features.reports import Reverted

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")


@click.command(short_help="Make the store match the definitions.")
@dry_run_option
@yes_option
@store_option
@definitions_option
@json_option
def apply(dry_run: bool, yes: bool, store: str | None, definitions: str | None, as_json: bool) -> None:
    """Store each table's declaration, build each aggregate, and print what changed.

    This makes the changes that a write will not: another TTL, int to float, a removed field, and a return to
    an older declaration. It asks first if code with the previous declaration would stop working.
    """
    from colonnade.cli.definitions import load

    declarations = load(definitions).sources
    with open_store(store) as features:
        if not dry_run:
            features.create()
        report = features.apply(*declarations, dry_run=dry_run or not yes)
        if not (dry_run or yes):
            if report.warnings:
                confirm(str(report), yes=False)
            report = features.apply(*declarations)
    show_written(report, features, as_json=as_json)


@click.command(short_help="Remove a table or an aggregate.")
@click.argument("name")
@dry_run_option
@yes_option
@store_option
@project_option
@json_option
def drop(name: str, dry_run: bool, yes: bool, store: str | None, as_json: bool) -> None:
    """Remove the table NAME for good, or stop keeping the aggregate with that name or id.

    A table's rows, history and aggregates go, and each logged request that read it. Backups are not touched.
    """
    with open_store(store) as features:
        report = features.drop(name, dry_run=True)
        if not dry_run:
            if report.kind == "table" and not yes:
                confirm(str(report), yes=False)
            report = features.drop(name)
    show_written(report, features, as_json=as_json)


@click.command(short_help="Give a table another name.")
@click.argument("old")
@click.argument("new")
@store_option
@project_option
@json_option
def rename(old: str, new: str, store: str | None, as_json: bool) -> None:
    """Call the table OLD by the name NEW, with its history, aggregates and receipts.

    Code that declares it as OLD is refused from then on.
    """
    with open_store(store) as features:
        report = features.rename(old, new)
    show_written(report, features, as_json=as_json)


@click.command(short_help="Take back one commit's changes.")
@table_argument
@click.argument("commit", type=int)
@dry_run_option
@yes_option
@store_option
@definitions_option
@json_option
def revert(
    table_name: str,
    commit: int,
    dry_run: bool,
    yes: bool,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Stop serving what COMMIT wrote to TABLE, which is its name in the store. Later changes stay.

    What was served meanwhile still replays as it was served.
    """
    from colonnade.cli.definitions import load
    from colonnade.features.errors import DeclarationNeededError

    with open_store(store) as features:

        def reverted(*, dry_run: bool) -> "Reverted":
            # Most reverts need no code, and so must work when the definitions are absent or broken.
            try:
                return features.revert(table_name, commit, dry_run=dry_run)
            except DeclarationNeededError:
                return features.revert(load(definitions).table(table_name), commit, dry_run=dry_run)

        if not (dry_run or yes):
            confirm(str(reverted(dry_run=True)), yes=False)
        report = reverted(dry_run=dry_run)
    show_written(report, features, as_json=as_json)
