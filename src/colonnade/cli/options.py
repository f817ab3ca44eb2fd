"""Options that several commands share, and how a command prints its result."""

import json
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
store_option = click.option(
    "--store",
    metavar="LOCATION",
    help="A database file or URL. [default: COLONNADE_STORE, else colonnade.db]",
)
definitions_option = click.option(
    "--definitions",
    metavar="FILE",
    help="The Python file of contracts and tables. [default: COLONNADE_DEFINITIONS, else features.py]",
)
ignore_extra_option = click.option(
    "--ignore-extra", is_flag=True, help="Allow columns that the contract lacks."
)
rejects_option = click.option(
    "--rejects", metavar="FILE", help="Set bad rows aside in FILE, with their reasons."
)


def show(text: str, data: Any, *, as_json: bool, aside: bool = False) -> None:
    """Print `text` for a person, or `data` for a program. `aside` leaves standard output to the rows."""
    if as_json:
        from pydantic_core import to_jsonable_python

        text = json.dumps(to_jsonable_python(data, bytes_mode="base64", inf_nan_mode="strings"), indent=2)
    click.echo(text, err=aside)
