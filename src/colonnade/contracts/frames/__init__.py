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
from colonnade.contracts.frames.dtypes import dtype_of, frame_of, series_of
from colonnade.contracts.frames.kinds import like
from colonnade.contracts.frames.rejects import Rejects
from colonnade.contracts.frames.second_pass import remember

__all__ = [
    "Arrival",
    "CheckedBatch",
    "CheckedFrame",
    "Rejects",
    "accepted_batches",
    "check_batches",
    "check_frame",
    "dtype_of",
    "frame_of",
    "like",
    "marking",
    "remember",
    "series_of",
    "validate_frame",
]
