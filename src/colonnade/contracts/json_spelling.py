"""How JSON spells what it has no type for: bytes in base64, and times, UUIDs and decimals as text."""

import base64
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import to_json

from colonnade.contracts.fields import FieldSpec, ValueType

Reader = Callable[[Any], Any]

as_json = partial(to_json, bytes_mode="base64", inf_nan_mode="strings", fallback=str)

_SPELLED_AS_TEXT = {
    "date": date,
    "datetime": datetime,
    "time": time,
    "timedelta": timedelta,
    "decimal": Decimal,
    "uuid": UUID,
}
_TYPED_IN_JSON = {"int": int, "float": float, "bool": bool}


class NotBase64:
    """No contract takes this, whereas text would pass as its own UTF-8 bytes."""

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
    if value_type.kind == "struct":
        return record_reader(value_type.fields)
    if value_type.kind == "bytes":
        return _from_base64
    exact = value_type.strict or value_type.choices is not None
    spelled = _SPELLED_AS_TEXT | (_TYPED_IN_JSON if all_text else {})
    if value_type.strict and value_type.cls:
        return partial(_or_unread, TypeAdapter(value_type.cls).validate_python)
    if exact and value_type.kind in spelled and value_type.format is None:
        return partial(
            _or_unread, partial(TypeAdapter(spelled[value_type.kind]).validate_strings, strict=True)
        )
    return None


def _list_reader(item: Reader | None, container: Reader | None) -> Reader | None:
    if item is None and container is None:
        return None
    collect = container or list
    return lambda value: collect(map(item, value) if item else value) if isinstance(value, list) else value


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
