"""What a read saw, so that a join can replay it exactly.

A receipt is a time, and then for each table `/NAME:COMMIT@TERM.READER`. `TERM` is the random name of the
writer that had reached that commit, which tells it from a commit of the same number in another store, or in
this one after a restore. `READER` is the position of a stored declaration. Where the reader's fields differ
from those, a mask of the ones that it lacks follows, and then a hash of each that it adds. Receipts of
format 1 end at `COMMIT`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zlib import crc32

from colonnade.errors import UsageError
from colonnade.features.storage.versions import Declaration
from colonnade.features.times import to_datetime

_TERM = r"[0-9a-f]{8}"
_READER = r"[0-9]{1,9}(?:\.[0-9a-f]+)*"
TIME_PATTERN = rf"^(-[0-9]{{1,16}}|[0-9]{{1,17}})(?:/[A-Za-z0-9_-]+:[0-9]{{1,18}}(?:@{_TERM}\.{_READER})?)*$"


def table_pattern(name: str) -> str:
    return rf"/{name}:(?P<commit>[0-9]+)(?:@(?P<term>{_TERM})\.(?P<reader>{_READER}))?"


def receipt_text(time_us: int, seen: Mapping[str, tuple[int, str, str]]) -> str:
    """`seen` has each table's commit, term and reader's `signature`."""
    tables = [f"{name}:{commit}@{term}.{reader}" for name, (commit, term, reader) in seen.items()]
    return "/".join([str(time_us), *tables])


def signature(declarations: Sequence[Declaration], fields: Sequence[str]) -> str:
    """`READER`, for a reader of these fields under the last declaration."""
    declared = declarations[-1].fields
    lacked = sum(1 << place for place, name in enumerate(declared) if name not in fields)
    added = [_hashed(name) for name in fields if name not in declared]
    differences = [f"{lacked:x}", *added] if lacked or added else []
    return ".".join([str(len(declarations) - 1), *differences])


def declaration_of(reader: str, declarations: Sequence[Declaration], fields: Iterable[str]) -> Declaration:
    """What a receipt's `READER` served. Of the fields that it added, only those in `fields` can be named."""
    place, *differences = reader.split(".")
    mask, *added = differences or ["0"]
    stored, lacked = declarations[int(place)], int(mask, 16)
    kept = [name for bit, name in enumerate(stored.fields) if not lacked >> bit & 1]
    return Declaration((*kept, *(name for name in fields if _hashed(name) in added)), stored.expiry)


@dataclass(frozen=True)
class Receipt:
    """A receipt's time, and the commit that it saw of each table."""

    time_us: int
    commits: Mapping[str, int]

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(TIME_PATTERN, text):
            raise UsageError(f"{text!r} is not a receipt; pass the text that a lookup returned")
        time, *tables = text.split("/")
        seen = (part.partition("@")[0].split(":") for part in tables)
        return cls(int(time), {name: int(commit) for name, commit in seen})

    @property
    def time(self) -> datetime:
        return to_datetime(self.time_us)


def _hashed(field: str) -> str:
    return f"{crc32(field.encode()):08x}"
