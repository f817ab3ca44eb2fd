"""`colonnade train`: fit a model, and say how it does on rows that it has not seen."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from colonnade.atomic import replacing
from colonnade.cli.options import (
    definitions_option,
    file_options,
    json_option,
    max_rejected_option,
    references_option,
    rejects_option,
    show,
    store_option,
)
from colonnade.cli.quality import OUTCOME_OPTIONS, outcome_options, outcomes_named
from colonnade.errors import UsageError
from colonnade.paths import FilePath

ONE_BATCH_SHARE = 0.9


@click.command()
@click.argument("contract")
@click.argument("file", required=False, type=click.Path())
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@click.option(
    "-o", "--out", required=True, type=click.Path(), metavar="MODEL", help="Where to write the model."
)
@click.option(
    "--at",
    metavar="COLUMN",
    help="Hold out the latest rows by this time. [default: the feature set's at, else at random]",
)
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    show_default=True,
    metavar="SHARE",
    help="The share of rows to judge on. 0 skips the trial.",
)
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"]),
    help="[default: what the target's values suggest]",
)
@click.option(
    "--positive",
    metavar="CLASS",
    help="Of two classes, the one whose probability a score gives. [default: the later in sorted order]",
)
@click.option("--weight", metavar="COLUMN", help="The column of sample weights.")
@click.option(
    "--outcomes", metavar="TABLE", help="With no FILE, learn from logged predictions and this table."
)
@click.option("--name", help="The name that they were served under. [default: the feature set's]")
@outcome_options
@store_option
@rejects_option
@max_rejected_option
@references_option
@file_options("file")
@definitions_option
@json_option
def train(
    contract: str, file: FilePath | None, out: str, definitions: str | None, as_json: bool, **options: Any
) -> None:
    """Fit a model to FILE, or to logged predictions and their outcomes, through a contract or a feature set.

    A trial on part of the rows is judged on the rest. The saved model is then fitted on them all.
    """
    from colonnade.cli.definitions import load
    from colonnade.contracts.files import spare_inputs
    from colonnade.model import train

    fields = load(definitions).contract(contract)
    data: Any = file
    log = {name: options.pop(name) for name in ("outcomes", "name", "store", *OUTCOME_OPTIONS)}
    if file is None:
        data = _logged(contract, definitions, options["target"], **log)
        # The requests of one call share a time, so a log of one batch has no latest rows.
        has_times = data["_at"].unique_counts().max() <= ONE_BATCH_SHARE * len(data)
        options["at"] = options["at"] or fields.describe().at or ("_at" if has_times else None)
    elif given := [name for name, value in log.items() if value is not None]:
        raise UsageError(f"--{given[0]} is for learning from the log; leave out it or FILE")
    spare_inputs(Path(out), [file, options["rejects"], *options["references"].values()])
    with replacing(out) as draft:
        model, evaluation = train(data, contract=fields, **options)
        model.save(draft)

    classes = f" into {len(model.classes):,} classes" if model.classes else ""
    lines = [f"Fitted {model.target} ({model.task}{classes}) on {model.rows:,} rows, and wrote {out}."]
    lines.append(f"Its version is {model.version}.")
    if model.positive is not None:
        lines.append(f"A score's probability is that of {model.target} = {model.positive}.")
    if model.rows_rejected:
        lines.append(f"Set aside in {options['rejects']}: {model.rows_rejected:,} more.")
    if evaluation:
        at = options["at"] or model.description.at
        held = f"the latest by {at}" if at else "at random"
        lines.append(f"Held out {held}: {evaluation}.")
        if not evaluation.beats_baseline:
            lines.append("The model does no better than that baseline.")
    facts = {
        name: getattr(model, name)
        for name in ("target", "task", "classes", "positive", "rows", "rows_rejected", "version", "leaks")
    }
    show(
        "\n".join(lines),
        {"model": out, **facts, "holdout": evaluation and asdict(evaluation)},
        as_json=as_json,
    )


def _logged(
    contract: str,
    definitions: str | None,
    target: str,
    *,
    outcomes: str | None,
    store: str | None,
    **options: Any,
) -> Any:
    from colonnade.cli.definitions import load
    from colonnade.cli.stores import open_store
    from colonnade.serving.outcomes import training_set

    if outcomes is None:
        raise UsageError("name a FILE to learn from, or with --outcomes a table for the logged predictions")
    declared, table = load(definitions), outcomes_named(outcomes, definitions)
    fields = declared.contract(contract)
    features: Any = declared.joinable(contract) if fields.describe().feature_set else fields
    with open_store(store) as opened:
        return training_set(opened, features, table, target=target, **options)
