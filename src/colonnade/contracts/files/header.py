"""Which row is the header, and which name each of its cells stands for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from colonnade.contracts.files.errors import MAX_COLUMNS, AmbiguousFileError, ReadError, too_many_columns

SAMPLE_ROWS = 100
_NUMBER = re.compile(r"[-+ $]*[0-9][-0-9.,/: %]*")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


@dataclass(frozen=True)
class Header:
    written: Sequence[str]
    names: dict[int, str]
    """The name of each column that is kept, by position."""
    empty: Sequence[int]
    """The positions that have no name and should hold nothing."""
    width: int
    """How many cells a row has."""


def fold(name: str) -> str:
    """A name without what people vary freely: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def count_known(cells: Sequence[str], known: Collection[str]) -> int:
    return len(_folded(cells) & _folded(known))


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width. A line of one cell is not counted."""
    widths = Counter(len(row) for row in rows if len(row) > 1 and _filled(row))
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def find_header(rows: Sequence[Sequence[str]], known: Collection[str]) -> int | None:
    """The index of the first row that has most of the known names or, failing that, looks like names."""
    wanted = _folded(known)
    scores = [len(wanted & _folded(row)) for row in rows] if wanted else []
    return _first_over_half(scores) if any(scores) else _likeliest_header(rows)


def _likeliest_header(rows: Sequence[Sequence[str]]) -> int | None:
    count, width = usual_width(rows)
    if count * 2 < sum(map(bool, map(_filled, rows))):
        width = 1
    filled = [min(_filled(row), width) for row in rows]
    most = max(filled, default=0)
    for index, row in enumerate(rows):
        # An index column has no name.
        if filled[index] and filled[index] + (not row[0].strip() and most > 2) >= most:
            if not any(_NUMBER.fullmatch(cell) for cell in row):
                return index
            break
    return _first_over_half([score * (len(row) >= most) for score, row in zip(filled, rows, strict=True)])


def _first_over_half(scores: Sequence[int]) -> int | None:
    best = max(scores, default=0)
    return next((index for index, score in enumerate(scores) if score * 2 > best), None)


def read_header(rows: Sequence[Sequence[str]], index: int, known: Collection[str], *, place: str) -> Header:
    """Name the columns, given the top `rows` of a file and the index of its header."""
    cells, below = rows[index], rows[index + 1 :]
    _check_titles(rows[:index], cells, place=place)
    if len(cells) > MAX_COLUMNS:
        raise too_many_columns(place, len(cells))
    named = [position for position, cell in enumerate(cells) if not _UNNAMED.fullmatch(cell.strip())]
    needed = max(named, default=len(cells) - 1) + 1
    width = _row_width(below, needed=needed, default=len(cells))
    rows = [row for row in below if len(row) == width]
    names, empty = {position: cells[position].strip() for position in named}, []
    for position in sorted(set(range(width)) - set(named)):
        values = [row[position].strip() for row in rows if row[position].strip()]
        is_index = position < min(named, default=0) and all(map(str.isdigit, values))
        if named and not values:
            empty.append(position)
        elif not is_index:
            names[position] = f"column_{position + 1}"
    positions = sorted(names)
    matched = match_names([names[position] for position in positions], known, place=place)
    return Header([*cells, *[""] * width], dict(zip(positions, matched, strict=True)), empty, width)


def match_names(written: Sequence[str], known: Collection[str], *, place: str) -> list[str]:
    """Each name as the contract spells it, where just one of its names fits."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(fold(name), []).append(name)
    names: dict[str, str] = {}
    for cell in written:
        fits = spellings.get(fold(cell), [])
        name = fits[0] if len(fits) == 1 else cell
        if name.startswith("^") and name.endswith("$"):
            raise ReadError(f'{place}: Polars takes the column name "{name}" for a pattern; rename it')
        if name in names:
            both = "" if names[name] == cell else f' ("{names[name]}" and "{cell}")'
            raise AmbiguousFileError(f'{place}: two columns are named "{name}"{both}; rename or delete one')
        names[name] = cell
    return list(names)


def _check_titles(titles: Sequence[Sequence[str]], header: Sequence[str], *, place: str) -> None:
    """Lines above the header are skipped, so they must not be data, as in a file that has been sorted."""
    named = _filled(header)
    enough = min(named, max(3, named // 2 + 1))
    like_rows = sum(len(row) == len(header) and _filled(row) >= enough for row in titles)
    # In a narrow table, a few lines such as "Exported,Monday" are as wide as a row.
    if like_rows > (0 if named > 2 else 3):
        raise AmbiguousFileError(
            f"{place}: this is the header, and what comes above it could be titles or rows of data; "
            "move the header to the top, or delete the titles"
        )


def _row_width(rows: Sequence[Sequence[str]], *, needed: int, default: int) -> int:
    """The header's width, unless every row has some other number of empty cells at its end.

    One width holds for the whole file: a row with one cell too many may have been shifted.
    """
    full = [row for row in rows if len(row) >= needed and _filled(row)]
    widths = {len(row) for row in full}
    if len(widths) == 1 and not any(_filled(row[needed:]) for row in full):
        return widths.pop()
    return default


def _folded(names: Collection[str]) -> set[str]:
    return set(fold("\0".join(names)).split("\0")) - {""}


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())
