"""What is worked out once for each contract's class, and kept on it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from colonnade.contracts.fields import ContractSpec
from colonnade.errors import UsageError

T = TypeVar("T")


class Compiled(NamedTuple):
    """A class's declaration, and what follows from it."""

    declaration: ContractSpec
    #: The fields whose values can be changed in place.
    changeable: tuple[str, ...]
    #: Whether an instance keeps a copy of its values, to notice such a change.
    watched: bool
    #: What has been prepared on first use, such as validators of some of its fields.
    prepared: dict[object, Any]


def is_contract(model: type) -> bool:
    """False for a nested class that is a plain pydantic model."""
    return hasattr(model, "__compiled__")


def compiled(contract: type[BaseModel]) -> Compiled:
    """Raises if the class is not complete: it is generic, or names a class that is still undefined."""
    if not contract.__pydantic_complete__:
        # Using the validator retries a forward reference, and raises pydantic's error if it still fails.
        contract.__pydantic_validator__.title  # noqa: B018
    found: Compiled | None = vars(contract).get("__compiled__")
    if found is None:
        name = contract.__name__
        raise UsageError(f"{name} is generic; give it its types, as in {name}[float]")
    return found


def declaration_of(contract: type[BaseModel]) -> ContractSpec:
    return compiled(contract).declaration


def prepared(contract: type[BaseModel], key: object, make: Callable[[], T]) -> T:
    """What `make` gives, made on first use and kept for as long as the class lives."""
    kept = compiled(contract).prepared
    found: T | None = kept.get(key)
    if found is None:
        found = kept[key] = make()
    return found


def hides_values(contract: type[BaseModel]) -> bool:
    """Whether its errors must show no value."""
    return contract.model_config.get("hide_input_in_errors", False)
