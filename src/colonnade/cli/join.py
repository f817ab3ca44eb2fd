"""`colonnade join`: a training set, from labels and the features that were served at their times."""

from contextlib import nullcontext

import click

from colonnade.cli.options import (
    definitions_option,
    file_options,
    hindsight_option,
    json_option,
    max_rejected_option,
    rejects_option,
    show,
    store_option,
)
from colonnade.cli.stores import open_store
from colonnade.paths import FilePath


@click.command(short_help="Build a training set from labels and features.")
@click.argument("name")
@click.argument("labels", type=click.Path())
@click.option(
    "--at",
    metavar="COLUMN",
    help="The column of LABELS that holds each row's time. [default: the feature set's at]",
)
@click.option(
    "-o",
    "--out",
    metavar="FILE",
    required=True,
    help="Where the rows go. The extension is the format; with none, a folder of Parquet parts.",
)
@click.option("--receipts", metavar="COLUMN", help="Replay the receipts in this column, exactly.")
@click.option(
    "--upto", metavar="COMMIT", type=int, help="Ignore later commits, to rebuild an old training set."
)
@hindsight_option
@click.option("--status", is_flag=True, help="Add a column per table: found, missing, expired or deleted.")
@file_options("labels")
@rejects_option
@max_rejected_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
@store_option
@definitions_option
@json_option
def join(
    name: str,
    labels: FilePath,
    at: str | None,
    out: str,
    receipts: str | None,
    upto: int | None,
    hindsight: bool | None,
    status: bool,
    rejects: str | None,
    max_rejected: float | None,
    scheduler: str | None,
    store: str | None,
    definitions: str | None,
    as_json: bool,
) -> None:
    """Add to each row of LABELS the features that were served at its time.

    NAME is a feature set, or tables and aggregates with commas between them. It prints how many rows of each
    were found, missing, expired or deleted, and how many were reconstructed from before the first write.
    """
    from colonnade.cli.definitions import load
    from colonnade.features.join.cluster import dask_executor

    tables = load(definitions).joinable(name)
    if at is None and receipts is None and (isinstance(tables, list) or tables.at is None):
        raise click.UsageError("name the labels' time column with --at, or their receipts with --receipts")
    with open_store(store) as features, dask_executor(scheduler) if scheduler else nullcontext() as executor:
        report = features.join(
            labels,
            tables,
            at=at,
            receipts=receipts,
            upto=upto,
            hindsight=hindsight,
            status=status,
            out=out,
            rejects=rejects,
            max_rejected=max_rejected,
            executor=executor,
        )
    show(str(report), report.to_json(), as_json=as_json, aside="-" in (out, rejects))
