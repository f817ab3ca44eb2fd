"""`colonnade predictions`: write what a model has predicted to a file."""

import click

from colonnade.cli.options import json_option, show, store_option
from colonnade.cli.stores import open_store, project_option
from colonnade.phrases import counted


@click.command(short_help="Write a model's logged predictions to a file.")
@click.argument("model_name", metavar="NAME")
@click.option("--since", metavar="TIME", help="The first time, or day in UTC, such as 2024-01-31.")
@click.option("--until", metavar="TIME", help="Stop before this time.")
@click.option("--shadows", is_flag=True, help="Add a row for each score of a shadow.")
@click.option(
    "-o",
    "--out",
    metavar="FILE",
    default="-",
    help="Where the rows go. The extension is the format. [default: CSV on standard output]",
)
@store_option
@project_option
@json_option
def predictions(
    model_name: str,
    since: str | None,
    until: str | None,
    shadows: bool,
    out: str,
    store: str | None,
    as_json: bool,
) -> None:
    """Write each prediction that was logged under NAME: its time, version, receipt, request and score.

    To add the features that were served, give the file to `colonnade join` with --receipts _receipt.
    """
    from colonnade.contracts.files.writer import writing
    from colonnade.serving.predictions import lost_predictions, prediction_frames

    rows = 0
    with open_store(store) as opened, writing(out) as add:
        for frame in prediction_frames(opened, model_name, since=since, until=until, shadows=shadows):
            add(frame)
            rows += frame.height
        lost = lost_predictions(opened, model_name, since=since, until=until, shadows=shadows)
    lines = [f"Wrote {counted(rows, 'prediction')}{'' if out == '-' else f' to {out}'}."]
    lines += [f"{count:,} more were made, and are not in the log: {why}." for why, count in lost.items()]
    show("\n".join(lines), {"predictions": rows, "lost": lost}, as_json=as_json, aside=out == "-")
