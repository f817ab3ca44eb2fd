"""Checks records one by one, with the contract's own validator."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import polars as pl
from pydantic import ValidationError

from colonnade.contracts.contract import Contract
from colonnade.contracts.frames.dtypes import as_text, frame_of, python_values
from colonnade.contracts.frames.header import Header
from colonnade.contracts.frames.problems import Error, errors_frame, errors_in
from colonnade.contracts.judges import record_judge

# An instance takes many times the memory of its row, so only this many are alive at once.
_ROWS_AT_ONCE = 5_000


def records_of(frame: pl.DataFrame, names: list[str]) -> Iterator[dict[str, Any]]:
    for part in frame.iter_slices(_ROWS_AT_ONCE):
        rows = (
            zip(*(python_values(part.get_column(name).alias("")) for name in names), strict=True)
            if names
            else [()] * part.height
        )
        yield from (dict(zip(names, row, strict=True)) for row in rows)


def check_records(
    contract: type[Contract], records: Iterable[Any], header: Header
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The typed frame of the valid records alone, and the errors by position."""
    key = ("record judge", header.ignore_extra)
    validate = contract.__prepared__.get(key) or contract.__prepared__.setdefault(
        key, record_judge(contract, ignore_extra=header.ignore_extra)
    )
    misspelt = cache(lambda keys: list(header.unknown([key for key in keys if isinstance(key, str)])))
    not_fields = set(header.others(header.keep))
    fields = contract.describe().fields
    numbered, frames, errors = enumerate(records), list[pl.DataFrame](), list[Error]()
    while (part := list(islice(numbered, _ROWS_AT_ONCE))) or not frames:
        instances = []
        for row, record in part:
            known = len(errors)
            if type(record) is dict:
                if header.ignore_extra:
                    errors += (
                        error._replace(row=row, value=as_text(record[error.field]))
                        for error in misspelt(tuple(record))
                    )
                elif not_fields:
                    record = {key: value for key, value in record.items() if key not in not_fields}
            try:
                instance = validate(record)
            except ValidationError as error:
                errors += errors_in(error, row, record, fields)
            if len(errors) == known:
                instances.append(instance)
        frames.append(frame_of(contract, instances))
    return pl.concat(frames), errors_frame(errors)
