"""Python names and literals from a file's own words, which never become code."""

import keyword
import re
import unicodedata
from collections.abc import Collection

from colonnade.contracts import Contract

# A field of one of these names would hide what a later annotation refers to.
_TYPES = {"bool", "bytes", "dict", "dt", "float", "int", "list", "str"}
IMPORTED = {"Annotated", "Contract", "Decimal", "Field", "Id", "Literal", "UUID", "Unit"}


def field_name(column: str, taken: Collection[str]) -> str:
    name = unicodedata.normalize("NFKC", "_".join(_words(column)).lower()) or "column"
    if not name[0].isalpha() or not name.isidentifier() or name.startswith(("model_dump", "model_validate")):
        name = f"column_{name}"
    if keyword.iskeyword(name) or name in _TYPES or hasattr(Contract, name):
        name = f"{name}_"
    return _unused(name, taken)


def class_name(words: str, taken: Collection[str]) -> str:
    name = "".join(word.capitalize() for word in _words(words))
    if not name[:1].isalpha() or keyword.iskeyword(name):
        name = f"Row{name}"
    return _unused(name, {*taken, *IMPORTED})


def literal(text: str) -> str:
    """The text as a string literal on one line."""
    quoted = repr(text)
    return quoted if "'" in text or '"' in text else f'"{quoted[1:-1]}"'


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text.replace("%", " pct "))
    text = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", " ", text)
    return "".join(
        letter if letter != "_" and f"a{letter}".isidentifier() else " " for letter in text
    ).split()


def _unused(name: str, taken: Collection[str]) -> str:
    number, candidate = 1, name
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
