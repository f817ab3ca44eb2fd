"""`colonnade ingest`: check a file and commit it to a table."""

import click

from colonnade.cli.options import (
    definitions_option,
    file_options,
    ignore_extra_option,
    json_option,
    max_rejected_option,
    references_option,
    rejects_option,
    store_option,
)
from colonnade.cli.stores import open_store, show_written, table_argument
from colonnade.paths import FilePath


@click.command()
@table_argument
@click.argument("file", type=click.Path())
@click.option(
    "--as-of", metavar="TIME", help="When the rows became true, if they have no event time. [default: now]"
)
@click.option("--snapshot", is_flag=True, help="FILE is all of TABLE: delete the keys that it lacks.")
@click.option(
    "--max-deleted",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The most of the keys that a snapshot may delete. [default: 0.5]",
)
@ignore_extra_option
@references_option
@rejects_option
@max_rejected_option
@file_options("file")
@store_option
@definitions_option
@json_option
def ingest(
    table_name: str,
    file: FilePath,
    as_of: str | None,
    snapshot: bool,
    max_deleted: float | None,
    ignore_extra: bool,
    references: dict[str, str | None],
    rejects: str | None,
    max_rejected: float | None,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Check FILE and write its rows to TABLE, all or none.

    One bad row stops it, unless --rejects sets bad rows aside. FILE is a data file, a folder, a glob in
    quotes, or - for standard input. Rows that are stored already are not written again.
    """
    from colonnade.cli.definitions import load

    table = load(definitions).table(table_name)
    with open_store(store) as features:
        report = features.ingest(
            table,
            file,
            ignore_extra=ignore_extra,
            rejects=rejects,
            max_rejected=max_rejected,
            references=references,
            as_of=as_of,
            snapshot=snapshot,
            max_deleted=max_deleted,
        )
    where = f"\nThe rejected rows are in {rejects}." if report.rejected else ""
    show_written(report, features, note=where, as_json=as_json, aside=rejects == "-")
