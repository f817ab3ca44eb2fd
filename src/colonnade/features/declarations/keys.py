"""A row's key as one text: its parts joined by `|`, which a part of a composite key spells `%7C`.

The spelling is here for one key and for columns of them. Only the functions for columns load Polars.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from operator import call
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from colonnade.contracts import ValueType

if TYPE_CHECKING:
    import polars as pl

KEY_KINDS = ("str", "int", "uuid", "date", "datetime", "bool")

_SEPARATOR = "|"
_ESCAPES = {"%": "%25", _SEPARATOR: "%7C"}
_INSTANT = "%Y-%m-%dT%H:%M:%S%.6fZ"
_ESCAPING = str.maketrans(_ESCAPES)
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "bool": "true".__eq__,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


def has_rules(part: ValueType) -> bool:
    """Whether a part of a key can be refused or changed, though it has the right type."""
    return bool(part.rules or part.validators or part.choices or part.unit or part.form)


def key_text(parts: Sequence[object]) -> str:
    if len(parts) == 1:
        return _spelled(parts[0])
    return _SEPARATOR.join([_spelled(part).translate(_ESCAPING) for part in parts])


def key_parts(text: str, count: int) -> list[str]:
    """The inverse of `key_text` for a key of `count` parts, each left as text."""
    return [text] if count == 1 else list(map(unquote, text.split(_SEPARATOR)))


def key_parser(fields: Sequence[str], kinds: list[str]) -> Callable[[str], dict[str, Any]]:
    """What turns a key's text back into the cell of each of its fields."""
    if kinds == ["str"]:
        return lambda text: {fields[0]: text}
    parsers = [_PARSERS.get(kind, str) for kind in kinds]
    return lambda text: dict(zip(fields, map(call, parsers, key_parts(text, len(fields))), strict=True))


def key_text_column(columns: Sequence[str], kinds: Sequence[str]) -> pl.Expr:
    """`key_text` of each row of these columns. It is null if any part is."""
    import polars as pl

    parts = [
        pl.col(column).dt.to_string(_INSTANT) if kind == "datetime" else pl.col(column).cast(pl.String)
        for column, kind in zip(columns, kinds, strict=True)
    ]
    if len(parts) == 1:
        return parts[0]
    escaped = (
        part.str.replace_many(_ESCAPES) if kind == "str" else part
        for part, kind in zip(parts, kinds, strict=True)
    )
    return pl.concat_str(escaped, separator=_SEPARATOR)


def key_part_columns(keys: pl.Expr, kinds: Sequence[str]) -> list[pl.Expr]:
    """The inverse of `key_text_column`."""
    parts = [keys]
    if len(kinds) > 1:
        split = keys.str.split_exact(_SEPARATOR, len(kinds) - 1)
        unescapes = {spelled: plain for plain, spelled in _ESCAPES.items()}
        parts = [split.struct[place].str.replace_many(unescapes) for place in range(len(kinds))]
    return list(map(_parsed, parts, kinds))


def _spelled(part: object) -> str:
    """As `key_text_column` spells it. Instants have one width, so that their texts sort by time."""
    if type(part) is str:
        return part
    if isinstance(part, datetime):
        return part.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    return str(part).lower() if type(part) is bool else str(part)


def _parsed(part: pl.Expr, kind: str) -> pl.Expr:
    if kind == "bool":
        return part == "true"
    if kind == "date":
        return part.str.to_date("%Y-%m-%d")
    if kind == "datetime":
        return part.str.to_datetime(_INSTANT, time_unit="us", time_zone="UTC")
    return part.cast(int) if kind == "int" else part
