"""How the commands open a model file."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import click

from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.model import Model

contract_option = click.option(
    "--contract",
    metavar="NAME",
    help="Refuse the model unless it has this contract. [default: the model's own]",
)
trust_option = click.option(
    "--trust",
    metavar="TYPE",
    multiple=True,
    help="Let the model file load this type, or this package's types.",
)
accept_changed_option = click.option(
    "--accept-changed",
    metavar="FIELD",
    multiple=True,
    help="Use the model although this field's code answers otherwise than it did in training.",
)


def open_model(
    path: str,
    *,
    definitions: str | None = None,
    contract: str | None = None,
    trust: Iterable[str] = (),
    accept_changed: Iterable[str] = (),
) -> Model:
    """A contract with Python validators is looked for by name, and only in the definitions file."""
    from colonnade.cli.definitions import load
    from colonnade.model import ContractNeededError, Model

    read = partial(Model.load, path, trust=trust, accept_changed=accept_changed)
    if contract is not None:
        return read(contract=load(definitions).contract(contract))
    try:
        return read()
    except ContractNeededError as needed:
        name = needed.feature_set or needed.contract_name
    problem = f"{path} needs the class {name}, which runs Python code; name it with --contract FILE.py:CLASS"
    # A name such as file.py:Name would have the model file choose what is imported.
    if ":" in name:
        raise UsageError(problem)
    try:
        found = load(definitions).contract(name)
    except UsageError as error:
        raise UsageError(f"{problem} ({error})") from error
    return read(contract=found)
