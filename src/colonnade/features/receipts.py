"""What a read saw, so that a join can replay it exactly."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from colonnade.errors import UsageError
from colonnade.features.times import to_datetime

TIME_PATTERN = r"^(-[0-9]{1,16}|[0-9]{1,17})(?:/[A-Za-z0-9_-]+:[0-9]{1,18})*$"


def commit_pattern(name: str) -> str:
    return rf"/{name}:([0-9]+)"


def receipt_text(time_us: int, commits: Mapping[str, int]) -> str:
    return "/".join([str(time_us), *[f"{name}:{commit}" for name, commit in commits.items()]])


@dataclass(frozen=True)
class Receipt:
    """A receipt's text, `1704067200000000/market:12`, taken apart: a time, and each table's commit."""

    time_us: int
    commits: Mapping[str, int]

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(TIME_PATTERN, text):
            raise UsageError(f"{text!r} is not a receipt; pass the text that a lookup returned")
        time, *tables = text.split("/")
        return cls(int(time), {name: int(commit) for name, commit in (part.split(":") for part in tables)})

    @property
    def time(self) -> datetime:
        return to_datetime(self.time_us)
