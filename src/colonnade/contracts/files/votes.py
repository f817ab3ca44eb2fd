"""How a column's cells decide between two ways to read it."""

from dataclasses import dataclass

from colonnade.contracts.files.errors import AmbiguousFileError


@dataclass(frozen=True)
class Doubt:
    """A cell that reads two ways."""

    line: int | None
    cell: str
    readings: tuple[str, str]
    fix: str

    def refusal(self, source: str, column: str) -> AmbiguousFileError:
        place = source if self.line is None else f"{source}, line {self.line}"
        first, second = self.readings
        return AmbiguousFileError(
            f'{place}, {column}: "{self.cell}" could be {first} or {second}, '
            f"and the rest of the column does not settle it; {self.fix}"
        )


def majority(for_first: int, for_second: int, doubt: Doubt | None) -> bool | Doubt:
    """Whether the second reading wins. Cells in doubt follow the rest only if the rest agree."""
    if doubt and bool(for_first) == bool(for_second):
        return doubt
    return for_second > for_first
