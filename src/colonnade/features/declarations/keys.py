"""A row's key as one text: its parts joined by `|`, which a part of a composite key spells `%7C`."""

from collections.abc import Sequence

from colonnade.contracts import ValueType

KEY_KINDS = ("str", "int", "uuid", "date", "bool")
SEPARATOR = "|"
ESCAPES = {"%": "%25", SEPARATOR: "%7C"}

_ESCAPING = str.maketrans(ESCAPES)


def key_text(parts: Sequence[object]) -> str:
    if len(parts) == 1:
        return _spelled(parts[0])
    return SEPARATOR.join([_spelled(part).translate(_ESCAPING) for part in parts])


def has_rules(part: ValueType) -> bool:
    """Whether a part of a key can be refused or changed, though it has the right type."""
    return bool(part.rules or part.validators or part.choices or part.unit)


def _spelled(part: object) -> str:
    return str(part).lower() if type(part) is bool else str(part)
