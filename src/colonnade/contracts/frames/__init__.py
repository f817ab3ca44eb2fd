"""Checks any kind of data against a contract. Other packages import from here.

`check` is the way in, and puts the checks in order. `sources` turns data into batches, `matching` finds each
field's column, and `field_checks` gets each row's verdict, into a `CheckedBatch`. Pydantic is the only judge:
the expressions of `conversions` and `acceptance` accept what is certainly valid, and leave the rest to it.
"""

from colonnade.contracts.frames.arrivals import Way
from colonnade.contracts.frames.check import (
    CheckedFrame,
    accepted_batches,
    check_batches,
    check_frame,
    validate_frame,
)
from colonnade.contracts.frames.checked_batch import CheckedBatch, Refusal
from colonnade.contracts.frames.dtypes import (
    dtype_of,
    exact_series,
    in_python_range,
    series_of,
    side_by_side,
)
from colonnade.contracts.frames.error_rows import ErrorRow, errors_frame
from colonnade.contracts.frames.pandas_arrow import like
from colonnade.contracts.frames.references import by_name
from colonnade.contracts.frames.rejects import Rejects, require_rejects
from colonnade.contracts.frames.row_rules import check_row_rules
from colonnade.contracts.frames.rule_expressions import accepting
from colonnade.contracts.frames.second_pass import marking, remember
from colonnade.contracts.frames.sources import is_path
from colonnade.contracts.frames.whole_input import Tally
from colonnade.contracts.marks import CHECKED_BY

__all__ = [
    "CHECKED_BY",
    "CheckedBatch",
    "CheckedFrame",
    "ErrorRow",
    "Refusal",
    "Rejects",
    "Tally",
    "Way",
    "accepted_batches",
    "accepting",
    "by_name",
    "check_batches",
    "check_frame",
    "check_row_rules",
    "dtype_of",
    "errors_frame",
    "exact_series",
    "in_python_range",
    "is_path",
    "like",
    "marking",
    "remember",
    "require_rejects",
    "series_of",
    "side_by_side",
    "validate_frame",
]
