"""The types that a column can hold. To add one, start here.

Give it a name in `Kind`, which is pydantic's name for it, and a row in `COLUMN_TYPES`. Then run
`tests/test_column_types.py`. It takes each row's example through every layer that has a choice of its own
to make, such as a Polars type or a model's encoding, and a failure there names the place to edit.

Most types need no kind of their own, but are a `form` of one: a narrow number, a class that is held as
text (`text_types.py`), or a container or a record that is held as a list or a struct (`core/shapes.py`).
"""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from uuid import UUID

from pydantic import NaiveDatetime

#: A list, a struct or a dict holds the others, and has no row of its own.
Kind = Literal[
    "int", "float", "bool", "str", "bytes", "date", "datetime", "time", "timedelta", "decimal", "uuid",
    "naive", "list", "struct", "dict",
]  # fmt: skip

BOUNDS = ("gt", "ge", "lt", "le")
NESTED = ("list", "struct", "dict")
LENGTHS = ("min_length", "max_length")
#: The least and the greatest value of each narrow int, under Polars' name for it.
NARROW_INTS = {
    **{f"Int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32)},
    **{f"UInt{bits}": (0, 2**bits - 1) for bits in (8, 16, 32)},
}
NARROW = (*NARROW_INTS, "Float32")


class ColumnType(NamedTuple):
    """What every layer needs to know of one type of single values."""

    #: The class that a field is annotated with.
    python: type
    #: The class of the value in a frame's column and in a stored row.
    cell: type
    example: Any
    #: The rules that `frames` can state in Polars. Any other rule leaves the field to pydantic.
    vectorised_rules: tuple[str, ...] = ()
    #: Whether JSON has a type for it. If not, JSON spells it as text.
    in_json: bool = False


COLUMN_TYPES: dict[str, ColumnType] = {
    "int": ColumnType(int, int, example=7, vectorised_rules=(*BOUNDS, "multiple_of"), in_json=True),
    "float": ColumnType(float, float, example=2.5, vectorised_rules=BOUNDS, in_json=True),
    "bool": ColumnType(bool, bool, example=True, in_json=True),
    "str": ColumnType(
        str, str, example="car", vectorised_rules=(*LENGTHS, "pattern", "strip_whitespace"), in_json=True
    ),
    "bytes": ColumnType(bytes, bytes, example=b"\x00\xff", vectorised_rules=LENGTHS),
    "date": ColumnType(date, date, example=date(2021, 3, 14), vectorised_rules=BOUNDS),
    "datetime": ColumnType(
        datetime,
        datetime,
        example=datetime(2021, 3, 14, 15, 9, 26, 535897, UTC),
        vectorised_rules=(*BOUNDS, "tz_constraint"),
    ),
    "naive": ColumnType(
        NaiveDatetime, datetime, example=datetime(2021, 3, 14, 15, 9, 26, 535897), vectorised_rules=BOUNDS
    ),
    "time": ColumnType(time, time, example=time(15, 9, 26), vectorised_rules=BOUNDS),
    "timedelta": ColumnType(timedelta, timedelta, example=timedelta(seconds=90), vectorised_rules=BOUNDS),
    "decimal": ColumnType(
        Decimal, Decimal, example=Decimal("12.50"), vectorised_rules=(*BOUNDS, "max_digits", "decimal_places")
    ),
    "uuid": ColumnType(
        UUID, str, example=UUID("9e3779b9-7f4a-4c15-b39c-c0605cedc835"), vectorised_rules=("version",)
    ),
}
