"""The frame edge: the one door through which any kind of data meets a contract.

`sources` turns data into chunks, `header` matches their columns to fields, `by_column` or `by_row` gets
each row's verdict, and `check` hands out the result. Pydantic is the only judge: the expressions of
`conversions` and `acceptance` may accept what is certainly valid, and leave the rest to it.
"""

from colonnade.contracts.frames.arrivals import Arrival
from colonnade.contracts.frames.batch import CheckedBatch
from colonnade.contracts.frames.check import (
    CheckedFrame,
    accepted_batches,
    check_batches,
    check_frame,
    marking,
    validate_frame,
)
from colonnade.contracts.frames.dtypes import (
    dtype_of,
    exact_series,
    frame_of,
    in_python_range,
    series_of,
    side_by_side,
)
from colonnade.contracts.frames.examples import Way, first_arrivals
from colonnade.contracts.frames.header import CHECKED_BY
from colonnade.contracts.frames.kinds import is_pandas, like
from colonnade.contracts.frames.lengths import run_each
from colonnade.contracts.frames.problems import ErrorRow, errors_frame
from colonnade.contracts.frames.rejects import Rejects
from colonnade.contracts.frames.second_pass import remember
from colonnade.contracts.frames.sources import is_path

__all__ = [
    "CHECKED_BY",
    "Arrival",
    "CheckedBatch",
    "CheckedFrame",
    "ErrorRow",
    "Rejects",
    "Way",
    "accepted_batches",
    "check_batches",
    "check_frame",
    "dtype_of",
    "errors_frame",
    "exact_series",
    "first_arrivals",
    "frame_of",
    "in_python_range",
    "is_pandas",
    "is_path",
    "like",
    "marking",
    "remember",
    "run_each",
    "series_of",
    "side_by_side",
    "validate_frame",
]
