"""The keys that a request holds without looking them up, which `erase` must find in the log all the same."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract
from colonnade.features import Table


class Mentions:
    """A request mentions a table if it has each field of the table's key."""

    def __init__(self, contract: type[Contract], tables: Iterable[Table[Any]]) -> None:
        self._tables = [table for table in tables if all(field in contract.describe() for field in table.key)]

    def keys_in(self, requests: Sequence[Contract]) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for table in self._tables:
            for request in requests:
                with suppress(ValidationError):  # A key that the table refuses can never be erased from it.
                    key_text = table.key_text([getattr(request, field) for field in table.key])
                    keys.setdefault(table.name, []).append(key_text)
        return keys
