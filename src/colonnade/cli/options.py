"""Options that several commands share, and how a command prints its result."""

import json
import os
import re
from collections.abc import Callable
from functools import wraps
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
hindsight_option = click.option(
    "--hindsight/--no-hindsight",
    default=None,
    help="Answer as if nothing had come late, or as served even across a gap.",
)
rejects_option = click.option(
    "--rejects", metavar="FILE", help="Set bad rows aside in FILE, with their reasons."
)


def _references(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f'"{odd[0]}": name a contract and its file, as in Hotel=hotels.csv')
    return {name: file or None for name, _, file in (pair.partition("=") for pair in pairs)}


references_option = click.option(
    "--references",
    metavar="CONTRACT=FILE",
    multiple=True,
    callback=_references,
    help="The rows of a contract that a field refers to. With no FILE, that is not checked.",
)
max_rejected_option = click.option(
    "--max-rejected", type=float, metavar="SHARE", help="Fail if more of the rows are bad, such as 0.01."
)


def _character(text: str) -> str:
    """A shell makes a tab hard to type, so `tab`, `\\t` and `\\x01` are understood."""
    if re.fullmatch(r"\\(t|x[0-9a-fA-F]{2})", text):
        return text.encode().decode("unicode_escape")
    return "\t" if text == "tab" else text


def _header(text: str) -> int | list[str]:
    if text.isdecimal():
        return int(text)
    return False if text.lower() == "none" else [name.strip() for name in text.split(",")]


_FILE_OPTIONS: dict[str, dict[str, Any]] = {
    "encoding": {"metavar": "NAME", "help": "The encoding of text that is not Unicode, such as cp1252."},
    "separator": {
        "metavar": "CHAR",
        "type": _character,
        "help": "What separates cells, if not , ; | or tab.",
    },
    "escape": {"metavar": "CHAR", "help": "What comes before a quote inside a cell, if it is not doubled."},
    "header": {
        "metavar": "LINE|none|NAMES",
        "type": _header,
        "help": "The header's line. If there is none: none, or the names with commas between.",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "records": {"metavar": "KEY", "help": "The key of a JSON object that holds the records."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "date_order": {"type": click.Choice(["dmy", "mdy", "ymd"]), "help": "The order of dates like 01/02/03."},
    "short_rows": {"is_flag": True, "help": "Allow rows that leave out their last cells."},
    "url": {"metavar": "URL", "help": "A database. The file's place then holds a query to run on it."},
    "delta": {"is_flag": True, "help": "Read the folder as a Delta Lake table."},
}


def _data(text: str, *, url: str | None, delta: bool, **options: Any) -> Any:
    from colonnade.contracts.file_options import File

    file = File(text, **options)
    if url is None and not delta:
        if re.match(r"(?is)\s*(select|with)\s.*\bfrom\b", text) and not os.path.lexists(text):
            raise click.UsageError("a query needs its database; name that with --url")
        return file
    if file.options or (url and delta):
        raise click.UsageError("--url and --delta take no other flag about how to read; leave those out")
    from colonnade.sources import Delta, Sql

    return Delta(text) if url is None else Sql(text, url=url)


def file_options(parameter: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the flags that say how to read `parameter`. The command gets a `File`, a `Sql` or a `Delta`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_file(**given: Any) -> None:
            options = {name: given.pop(name) for name in _FILE_OPTIONS}
            if given[parameter] is not None:
                given[parameter] = _data(given[parameter], **options)
            command(**given)

        for name, settings in reversed(_FILE_OPTIONS.items()):
            click.option(f"--{name.replace('_', '-')}", **settings)(with_file)
        return with_file

    return decorate


def show(text: str, data: Any, *, as_json: bool, aside: bool = False) -> None:
    """Print `text` for a person, or `data` for a program. `aside` leaves standard output to the rows."""
    if as_json:
        from pydantic_core import to_jsonable_python

        text = json.dumps(to_jsonable_python(data, bytes_mode="base64", inf_nan_mode="strings"), indent=2)
    click.echo(text, err=aside)
