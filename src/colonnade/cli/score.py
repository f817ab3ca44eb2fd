"""`colonnade score`: add a model's scores to each row of a file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.models import accept_changed_option, contract_option, open_model, trust_option
from colonnade.cli.options import definitions_option, file_options, json_option, rejects_option, show
from colonnade.errors import UsageError
from colonnade.paths import FilePath
from colonnade.progress import progress

if TYPE_CHECKING:
    from polars import DataFrame

    from colonnade.model import Model


@click.command()
@click.argument("model_file", metavar="MODEL", type=click.Path())
@click.argument("file", type=click.Path())
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    metavar="FILE",
    help="Where to write the scored rows. [default: print them as CSV]",
)
@rejects_option
@contract_option
@trust_option
@accept_changed_option
@file_options("file")
@definitions_option
@json_option
def score(
    model_file: str, file: FilePath, out: str | None, rejects: str | None, as_json: bool, **opening: Any
) -> None:
    """Check FILE against MODEL's contract, and score each row."""
    from colonnade.contracts.files import spare_inputs, writing

    model = open_model(model_file, **opening)
    if rejects:
        spare_inputs(Path(rejects), [model_file])
    counts = {"rows": 0, "rows_rejected": 0}
    frames = _scored(model, file, rejects, counts)
    printing = out in (None, "-")
    if printing and as_json:
        show("", [row for frame in frames for row in frame.to_dicts()], as_json=True)
    else:
        with writing(out or "-", inputs=[file, model_file, rejects]) as add:
            for frame in frames:
                add(frame)
    aside = f"Set aside in {rejects}: {counts['rows_rejected']:,}." if counts["rows_rejected"] else ""
    if not printing:
        show(f"Scored rows written to {out}: {counts['rows']:,}. {aside}".strip(), counts, as_json=as_json)
    elif aside:
        click.echo(aside, err=True)


def _scored(model: Model, file: FilePath, rejects: str | None, counts: dict[str, int]) -> Iterator[DataFrame]:
    import polars as pl

    with progress("scoring") as advance:
        for batch, scores in model.score_batches(file, rejects=rejects, others=True):
            columns = [*batch.others, *batch.valid]
            if taken := [column.name for column in columns if column.name in scores.columns]:
                raise UsageError(
                    f'{file} already has a column "{taken[0]}"; rename it, or score the original'
                )
            yield pl.DataFrame([*columns, *scores])
            counts["rows"] += len(scores)
            counts["rows_rejected"] += batch.rejected_count
            advance(batch.size)
