"""Why a file is refused whole, and the limits past which it is."""

from colonnade.contracts.file_options import option
from colonnade.errors import ColonnadeError, DataError

MAX_ROW_BYTES = 16 * 2**20
MAX_COLUMNS = 20_000
MAX_WORKBOOK_BYTES = 2**30
MAX_SHEET_CELLS = 50_000_000


class ReadError(ColonnadeError):
    """A file is absent, empty, damaged, not a table, or past a limit."""


class AmbiguousFileError(DataError):
    """A file reads two ways, and picking one would be a guess."""


def row_too_long(name: str, line: int) -> ReadError:
    return ReadError(
        f"{name}, line {line}: this row is over the limit of {MAX_ROW_BYTES // 2**20} MiB; "
        "look for a quote that is never closed. If one JSON object holds the records, give their key, "
        f"as in {option('records', 'results')}"
    )


def too_many_columns(place: str) -> ReadError:
    return ReadError(
        f"{place}: the columns are over the limit of {MAX_COLUMNS:,}; keep a vector in one column"
    )


def empty_file(name: str) -> ReadError:
    return ReadError(f"{name} is empty; check the step that wrote it")


def no_header(name: str, header: object) -> ReadError:
    if type(header) is not int:
        return empty_file(name)
    return ReadError(f"{name} has nothing on line {header}; give the header's line, counting from 1")
