"""How JSON spells what it has no type for: bytes in base64, and times, UUIDs and decimals as text."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any

import jiter
from pydantic import TypeAdapter
from pydantic_core import to_json

from colonnade.contracts.column_types import COLUMN_TYPES
from colonnade.contracts.fields import FieldSpec, ValueType

Reader = Callable[[Any], Any]

as_json = partial(to_json, bytes_mode="base64", inf_nan_mode="strings", fallback=str)

MAX_NESTING = 64
_BRACKET = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|([][{}])')


class NotBase64:
    """Marks text that is not base64, so that a bytes field refuses it rather than taking it as UTF-8."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def record_reader(fields: Iterable[FieldSpec], *, all_text: bool = False) -> Reader | None:
    """Reads the spellings in a record that its contract would misread or, being strict, could never get.

    What cannot be read is left for the contract to refuse. `all_text` is for a query string.
    """
    readers = {
        name: reader
        for spec in fields
        if (reader := value_reader(spec.type, all_text=all_text))
        for name in (spec.name, *spec.aliases)
    }

    def read(record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        return record | {name: reader(record[name]) for name, reader in readers.items() if name in record}

    return read if readers else None


def value_reader(value_type: ValueType, *, all_text: bool = False) -> Reader | None:
    if value_type.item:
        return _list_reader(value_reader(value_type.item), value_type.cls if value_type.strict else None)
    if value_type.kind == "dict":
        key, value = (spec.type for spec in value_type.fields)
        return _dict_reader(value_reader(key, all_text=True), value_reader(value))
    if value_type.kind == "struct":
        read = record_reader(value_type.fields)
        return _by_place(read, value_type) if read and value_type.form == "tuple" else read
    if value_type.is_held_as_text:
        return None
    if value_type.kind == "bytes":
        return _from_base64
    exact = value_type.strict or value_type.choices is not None
    column = COLUMN_TYPES[value_type.kind]
    is_spelled = column.python is not str and (all_text or not column.in_json)
    if value_type.strict and value_type.cls:
        return partial(_or_unread, TypeAdapter(value_type.cls).validate_python)
    if exact and is_spelled and value_type.format is None:
        return partial(_or_unread, partial(TypeAdapter(column.python).validate_strings, strict=True))
    return None


def _list_reader(item: Reader | None, container: Reader | None) -> Reader | None:
    if item is None and container is None:
        return None
    collect = container or list
    return lambda value: collect(map(item, value) if item else value) if isinstance(value, list) else value


def _dict_reader(key: Reader | None, value: Reader | None) -> Reader | None:
    def read(entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        return {key(name) if key else name: value(each) if value else each for name, each in entries.items()}

    return read if key or value else None


def _by_place(read: Reader, value_type: ValueType) -> Reader:
    """A record's reader, for a tuple that may also be an array."""
    names = [spec.name for spec in value_type.fields]

    def read_either(value: Any) -> Any:
        is_array = isinstance(value, list) and len(value) <= len(names)
        return list(read(dict(zip(names, value, strict=False))).values()) if is_array else read(value)

    return read_either


def _or_unread(read: Reader, value: Any) -> Any:
    try:
        return read(value)
    except ValueError:
        return value


def _from_base64(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return base64.b64decode(value, altchars="-_", validate=True)
    except ValueError:
        return NotBase64(value)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'two keys are named "{key}"; rename or delete one')
    return record


DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def decoded(text: str) -> Any:
    """The value of JSON text. jiter is faster, so the standard decoder runs only to word an error."""
    try:
        return jiter.from_json(text.encode(), catch_duplicate_keys=True, cache_mode="keys")
    except ValueError:
        return DECODER.decode(text)


def read_cell(text: str) -> Any:
    """The list or object that a cell of text holds, or the text itself if it holds none."""
    try:
        return decoded(text) if text.startswith(("[", "{")) and not is_too_deep(text) else text
    except ValueError:
        return text


def is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    steps = (1 if found[1] in "[{" else -1 for found in _BRACKET.finditer(text) if found[1])
    return any(depth > MAX_NESTING for depth in accumulate(steps))
