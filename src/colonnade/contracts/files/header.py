"""Which row of a CSV file or a sheet is the header, and which name each of its cells stands for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.file_options import File, option
from colonnade.contracts.files.errors import MAX_COLUMNS, AmbiguousFileError, ReadError, too_many_columns
from colonnade.contracts.files.spelling import MISSING
from colonnade.contracts.messages import shown

#: The first rows of a file that are not blank, each under its line.
Top = dict[int, list[str]]

TOP_ROWS = 100
_NUMBER_OR_DATE = re.compile(r"[-+ $€£]*[0-9][-+0-9.,/: %TZ]*")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


@dataclass(frozen=True)
class Wanted:
    """The columns that the caller is looking for."""

    fields: Sequence[FieldSpec] = ()
    #: Further columns that will be asked for by name, and those of them that hold dates or instants.
    named: Collection[str] = ()
    times: Collection[str] = ()
    #: Whether every other column is wanted too, and so needs a type.
    others: bool = True
    #: Whether the contract has a model validator, which may tell a record from a row of a frame.
    whole_records: bool = False
    ignores_extra: bool = False

    @cached_property
    def types(self) -> dict[str, ValueType]:
        """The fields' types, under every name that the contract accepts."""
        # A time with no zone is spelled as any other.
        spelled = (
            replace(spec.type, kind="datetime") if spec.kind == "naive" else spec.type for spec in self.fields
        )
        return {
            name: each
            for spec, each in zip(self.fields, spelled, strict=True)
            for name in (spec.name, *spec.aliases)
        }

    @cached_property
    def names(self) -> dict[str, None]:
        """The names that a header is matched to, in order."""
        spellings = (
            {fold(name): name for name in (*spec.aliases, spec.name, spec.column)} for spec in self.fields
        )
        extra = (name for name in (*self.times, *self.named) if name not in self.types)
        return dict.fromkeys([*(name for found in spellings for name in found.values()), *extra])

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(fold, self.names))

    def count_in(self, cells: Sequence[str]) -> int:
        """How many of the names are among these cells."""
        return len(self._folded.intersection(map(fold, filter(None, set(cells))))) if self.names else 0

    def matched(self, written: Sequence[str], *, place: str) -> list[str]:
        """Each name as the contract spells it, where just one of its names fits."""
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(fold(name), []).append(name)
        names: dict[str, str] = {}
        for number, cell in enumerate(written, 1):
            fits = spellings.get(fold(cell), [])
            name = fits[0] if len(fits) == 1 else cell
            if name.startswith("^") and name.endswith("$"):
                raise ReadError(f'{place}: Polars takes the column name "{name}" for a pattern; rename it')
            if name in names and self.names and not fits:
                name = f"{name} ({number})"
            if name in names:
                both = "" if names[name] == cell else f' ("{names[name]}" and "{cell}")'
                raise AmbiguousFileError(
                    f'{place}: two columns are named "{name}"{both}; rename or delete one'
                )
            names[name] = cell
        return list(names)


@dataclass(frozen=True)
class Header:
    #: 0 if the file has none.
    line: int
    #: The name of each column, by position. Any other position should be empty.
    names: dict[int, str]
    #: The header's own cells at those positions.
    written: list[str]
    #: How many cells a row has.
    width: int
    #: Whether the first column only numbers the rows, as pandas and R write it.
    has_index: bool

    def without_repeats(self, batch: Batch) -> Batch:
        """The batch of text, with any row that is the header again set aside."""
        # With one column, a cell that equals its heading may well be a value.
        if len(self.written) < 2 or not (batch.frame.to_series() == self.written[0]).any():
            return batch
        alike = pl.all_horizontal(pl.nth(at).fill_null("") == cell for at, cell in enumerate(self.written))
        message = "the header again; delete this line"
        return batch.set_aside(batch.frame.select(alike).to_series(), type="not_a_row", message=message)


def fold(name: str) -> str:
    """A name without what people vary freely: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def unnamed(at: int) -> str:
    return f"column {at + 1} has a value here, and no name in the header"


def top_size(options: File) -> int:
    """How many rows are needed to find the header."""
    return TOP_ROWS + (options.header if isinstance(options.header, int) else 0)


def first_line(top: Top, wanted: Wanted, options: File) -> int | None:
    """Where the table starts: the line given, the first with most of the names, or the first full one."""
    if options.header is not None:
        line = options.header if type(options.header) is int else next(iter(top), None)
        return line if line in top else None
    scores = {line: wanted.count_in(row) for line, row in top.items()}
    if not any(scores.values()):
        scores = {line: _filled(row) for line, row in top.items()}
        wide = [line for line, score in scores.items() if score > 1]
        # In a file of one column, a few cells may hold what looks like a separator.
        if wide and len(wide) * 2 <= sum(line >= wide[0] for line in top) + (len(top) == 2):
            return next(iter(top))
        width = usual_width(list(top.values()))[1]
        scores = {line: min(score, width) for line, score in scores.items() if len(top[line]) >= width - 1}
        # An index column has no name. If the fullest row is data, the header is one with gaps.
        most = max(scores.values(), default=0)
        fullest = (line for line, score in scores.items() if score + (most > 1 and not top[line][0]) >= most)
        if (line := next(fullest, None)) and not any(map(_is_numeric, top[line])):
            return line
    best = max(scores.values(), default=0)
    return next((line for line, score in scores.items() if score * 2 > best), None)


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width. A line of one cell is not counted."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def read_header(top: Top, line: int, wanted: Wanted, options: File, *, place: str) -> Header:
    """Name the columns of the table that starts at `line`."""
    cells, below = top[line], [row for number, row in top.items() if number > line]
    if len(cells) > MAX_COLUMNS:
        raise too_many_columns(place)
    if options.header is None:
        _refuse_data_in_header(top, line, below, wanted, options, place=place)
    elif isinstance(options.header, Sequence):
        cells, below, line = list(options.header), [cells, *below], 0
    elif options.header is False:
        columns = [spec.column for spec in wanted.fields if not spec.computed]
        width = max(map(len, top.values())) if options.short_rows else usual_width(list(top.values()))[1]
        numbered = [f"column_{position + 1}" for position in range(min(width, MAX_COLUMNS))]
        cells, below, line = columns if len(columns) == width else numbered, [cells, *below], 0
    names = {at: cell.strip() for at, cell in enumerate(cells) if not _UNNAMED.fullmatch(cell.strip())}
    width = _row_width(below, named=max(names, default=len(cells) - 1) + 1, header=len(cells))
    rows = [row for row in below if len(row) == width]
    has_index = 0 not in names and "column_1" not in wanted.names and _counts_rows([row[0] for row in rows])
    for at in range(has_index, width):
        if at not in names and any(row[at].strip() for row in rows):
            names[at] = f"column_{at + 1}"
    positions = sorted(names)
    matched = wanted.matched([names[at] for at in positions], place=place)
    written = [cells[at] if at < len(cells) else "" for at in positions]
    return Header(line, dict(zip(positions, matched, strict=True)), written, width, has_index)


def _refuse_data_in_header(
    top: Top, line: int, below: list[list[str]], wanted: Wanted, options: File, *, place: str
) -> None:
    """The header and the lines above it give no rows, so none of them may look like one."""
    header = top[line]
    rows = [row for row in below if len(row) == len(header) and row != header]
    columns = list(zip(*rows, strict=True)) or [()] * len(header)
    numeric = {at for at, cells in enumerate(columns) if 2 * sum(map(_is_numeric, cells)) > _filled(cells)}
    recurs = any(_filled([cell]) and cell in cells for cell, cells in zip(header, columns, strict=True))
    numeric = numeric if rows else set(range(len(header)))
    votes = _votes(header, numeric)
    if not wanted.count_in(header) and (any(votes) or (recurs and not votes)):
        raise AmbiguousFileError(
            f"{place}: {shown(','.join(header))} looks like a row of data. If the file has no header, give "
            f"{option('header', False)}, or the names, as in {option('header', ('id', 'name'))}. "
            f"If this is the header, give {option('header', line)}"
        )
    lone_cells_are_usual = 2 * sum(_filled(row) == 1 for row in rows) >= len(rows)
    for number, row in top.items():
        if number == line:
            break
        votes, filled = _votes(row, numeric), _filled(row)
        fits = len(row) == len(header) or (options.short_rows and len(row) < len(header))
        by_values = 2 * sum(votes) > len(votes) if rows else any(votes)
        # With no number or date to go by, a title shows only by having fewer cells than a row.
        by_cells = filled >= max(3, _filled(header)) or (
            not (votes and rows) and (filled > 1 or lone_cells_are_usual)
        )
        if by_values or (fits and by_cells):
            raise AmbiguousFileError(
                f"{place}: this is the header, and {shown(','.join(row))} above it could be a title or "
                f"a row of data; move the header to the top, or skip it with {option('header', line)}"
            )


def _votes(row: Sequence[str], numeric: Collection[int]) -> list[bool]:
    """For each value of the row in a column of numbers or dates, whether it is one too."""
    return [_is_numeric(cell) for at, cell in enumerate(row) if at in numeric and _filled([cell])]


def _row_width(rows: Sequence[Sequence[str]], *, named: int, header: int) -> int:
    """The header's width, unless every row has some other number of empty cells at its end.

    One width holds for the whole file: a row with one cell too many may have been shifted.
    """
    full = [row for row in rows if len(row) >= named]
    widths = {len(row) for row in full}
    if (
        len(widths) == 1
        and max(widths) <= header + TOP_ROWS
        and not any("".join(row[named:]).strip() for row in full)
    ):
        return widths.pop()
    return header


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _is_numeric(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None


def _filled(cells: Sequence[str]) -> int:
    return sum(cell.strip().lower() not in MISSING for cell in cells if cell)
