"""Many keys or rows in PostgreSQL's binary formats. psycopg's general way costs more than the query does."""

from collections.abc import Collection, Iterable, Mapping
from struct import Struct

_BYTEA = 17

_length = Struct("!i").pack
_array_header = Struct("!5i").pack
_row_header = Struct("!hii").pack

# The signature, no flags and no extension; and then the mark of the end.
_COPY_START = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_END = b"\xff\xff"


def bytea_array(items: Collection[bytes]) -> bytes:
    # One dimension, no nulls, the type of an item, how many there are, and the first index.
    header = _array_header(1, 0, _BYTEA, len(items), 1)
    return header + b"".join([_length(len(item)) + item for item in items])


def int_array(items: Iterable[int]) -> str:
    return "{" + ",".join(map(str, items)) + "}"


def copy_data(family: int, rows: Mapping[bytes, bytes]) -> bytes:
    """The input of a binary COPY into the table of rows."""
    # Three fields, of which the first takes four bytes.
    start = _row_header(3, 4, family)
    parts = [_COPY_START]
    for key, value in rows.items():
        parts += start, _length(len(key)), key, _length(len(value)), value
    parts.append(_COPY_END)
    return b"".join(parts)
