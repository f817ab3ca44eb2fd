"""`colonnade demo`: the whole job, on loans."""

import shlex
from pathlib import Path

import click

from colonnade.cli.options import file_options
from colonnade.paths import FilePath

NEXT = """
Try next:
  cd {folder}
  colonnade get lending CA --explain
  colonnade join risk loans.csv --at issue_d -o train.parquet
  colonnade train risk train.parquet --target default -o risk.model
  colonnade skew risk.model today.csv --html skew.html
  colonnade serve --model risk.model"""


@click.command(short_help="Run the whole job on sample loans, or on real ones.")
@click.option("--loans", metavar="FILE", help="A Lending Club file. [default: a synthetic sample]")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    default="colonnade-demo",
    show_default=True,
    help="The folder to write in.",
)
@file_options("loans")
def demo(loans: FilePath | None, out: Path) -> None:
    """Run the whole job on loans: check, store, join, fit, score, skew.

    It leaves a definitions file, data, a store and a model for the other commands. Running it again
    replaces them.
    """
    from colonnade.demo import load_loans
    from colonnade.demo.folder import filling
    from colonnade.demo.pipeline import run

    rows = load_loans(loans)
    with filling(out, spare=None if loans is None else str(loans)) as draft:
        run(rows, draft)
    click.echo(f"The same report, with plots, is {out / 'skew.html'}")
    click.echo(NEXT.format(folder=shlex.quote(str(out))))
