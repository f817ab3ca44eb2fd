"""The classes that a column holds as their text: URLs, IP addresses and paths.

Such a field's kind is `str`, and its form is its class's name. Its cell is `str(value)`.
"""

import ipaddress
import pathlib
from functools import cache
from typing import Any

from pydantic_core import MultiHostUrl, PydanticCustomError, Url

from colonnade.contracts.fields import ValueType

URL_RULES = {"max_length", "allowed_schemes", "host_required", "default_host", "default_port", "default_path"}


@cache
def text_types() -> dict[str, Any]:
    """Each by its name. A stored description can name no other class."""
    from pydantic import networks

    urls = [name for name in networks.__all__ if name.endswith(("Url", "Dsn")) or name.startswith("IPvAny")]
    addresses = [f"IPv{version}{what}" for version in "46" for what in ("Address", "Network", "Interface")]
    homes = ((networks, urls), (ipaddress, addresses), (pathlib, ["Path", "PurePath", "PurePosixPath"]))
    return {name: getattr(module, name) for module, names in homes for name in names}


def text_class(value_type: ValueType) -> Any:
    return value_type.cls or text_types()[str(value_type.form)]


def url_rules(cls: Any) -> dict[str, Any]:
    """The rules that a class of URLs has by itself."""
    return dict(cls._constraints.defined_constraints) if hasattr(cls, "_constraints") else {}


def as_its_text(value: Any, *, takes_numbers: bool) -> Any:
    """An instance is read again from its text, as a stored one will be. An address may also be a number."""
    if takes_numbers and type(value) is int:
        return value
    if not isinstance(value, (str, Url, MultiHostUrl, *text_types().values())):
        raise PydanticCustomError("string_type", "Input should be a valid string")
    # Half of a surrogate pair raises a ValueError, which refuses it.
    return (value if isinstance(value, str) else str(value)).encode().decode()


def made_up_text(value_type: ValueType, number: int) -> str:
    """A cell of the type for each number below 2**32."""
    form, cls = str(value_type.form), text_class(value_type)
    if form.startswith("IP"):
        is_v6 = "v6" in form or ("Any" in form and number % 2)
        return str(cls(str(ipaddress.IPv6Address(number << 96) if is_v6 else ipaddress.IPv4Address(number))))
    if "Path" in form:
        return f"data/{number}.csv"
    scheme, *_ = {**url_rules(cls), **value_type.rules}.get("allowed_schemes", ["https"])
    return str(cls(f"{scheme}://host{number % 7}.example.com/{number}"))
