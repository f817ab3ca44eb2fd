"""Words that the messages of every part share."""

from collections.abc import Sequence

# One long cell, such as a Literal of fifty states, must not push every other row's columns aside.
_WIDEST_ALIGNED = 40


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun: "1 row", "2,500 rows"."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of text as an indented table."""
    widths = [
        max(len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED)
        for column in zip(*rows, strict=True)
    ]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
