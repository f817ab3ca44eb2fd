"""`colonnade infer`: a first draft of a contract."""

import click

from colonnade.cli.options import file_options
from colonnade.paths import FilePath


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--name", help="The name of the class. [default: from the file's name]")
@click.option(
    "--target",
    metavar="COLUMN",
    help="For a model of this column: leave it and row numbers out, and mark ids.",
)
@file_options("file")
def infer(file: FilePath, name: str | None, target: str | None) -> None:
    """Print a contract that FILE passes, for you to edit.

    FILE is a data file, a folder, a glob in quotes, or - for standard input.

    \b
    colonnade infer loans.csv --name Loan > features.py
    """
    from colonnade.contracts.infer import infer_source

    # As bytes, since Python reads source as UTF-8 whatever the console's encoding is.
    click.echo(infer_source(file, name=name, target=target).encode(), nl=False)
