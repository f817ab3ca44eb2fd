"""Words that the messages of every part share."""

import json
from collections.abc import Sequence

# One long cell, such as a Literal of fifty states, must not push every other row's columns aside.
_WIDEST_ALIGNED = 40


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun: "1 row", "2,500 rows"."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def printable(text: str) -> str:
    """With whatever cannot be seen, such as a tab or a no-break space, escaped as in JSON."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of text as an indented table."""
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED), default=0)
        for column in zip(*rows, strict=True)
    ]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
