"""At which lengths a column is worth more preparation. The verdicts are the same either way."""

from typing import Literal

#: Up to this many values, it is quicker to judge each than to find those that repeat.
FEW = 200
#: From this many rows, the streaming engine and the shortcuts repay the time that they take to start.
LONG = 50_000


def is_few(count: int) -> bool:
    return count <= FEW


def is_long(count: int) -> bool:
    return count >= LONG


def engine_for(count: int) -> Literal["streaming", "in-memory"]:
    return "streaming" if is_long(count) else "in-memory"
