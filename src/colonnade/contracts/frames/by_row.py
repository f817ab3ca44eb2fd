"""Checks records one by one, with the contract's own validator."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import polars as pl
from pydantic import ValidationError

from colonnade.contracts.batches import as_text
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.validators import record_judge
from colonnade.contracts.frames.dtypes import frame_of, python_values
from colonnade.contracts.frames.header import CHECKED_BY, Header
from colonnade.contracts.frames.problems import ErrorRow, errors_frame, errors_in

# An instance takes many times the memory of its row, so only this many are alive at once.
_ROWS_AT_ONCE = 5_000


def records_of(frame: pl.DataFrame, names: list[str]) -> Iterator[dict[str, Any]]:
    for part in frame.iter_slices(_ROWS_AT_ONCE):
        columns = [python_values(part.get_column(name).alias("")) for name in names]
        rows = zip(*columns, strict=True) if names else [()] * part.height
        yield from (dict(zip(names, row, strict=True)) for row in rows)


def check_records(
    contract: type[Contract], records: Iterable[Any], header: Header
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The typed frame of the valid records alone, and the errors by position."""
    errors: list[ErrorRow] = []
    instances = _valid_instances(contract, records, header, errors)
    frames = [frame_of(contract, list(islice(instances, _ROWS_AT_ONCE)))]
    while part := list(islice(instances, _ROWS_AT_ONCE)):
        frames.append(frame_of(contract, part))
    return pl.concat(frames), errors_frame(errors)


def _valid_instances(
    contract: type[Contract], records: Iterable[Any], header: Header, errors: list[ErrorRow]
) -> Iterator[Contract]:
    validate = record_judge(contract, ignore_extra=header.ignore_extra)
    misspelt = cache(lambda keys: list(header.unknown([key for key in keys if isinstance(key, str)])))
    aside = {CHECKED_BY, *(header.computed if header.ignore_extra else header.others(header.keep))}
    for row, record in enumerate(records):
        refused: list[ErrorRow] = []
        if type(record) is dict and header.ignore_extra and (refused := misspelt(tuple(record))):
            errors += (error._replace(row=row, value=as_text(record[error.field])) for error in refused)
        if type(record) is dict and not record.keys().isdisjoint(aside):
            record = {key: value for key, value in record.items() if key not in aside}
        try:
            instance = validate(record)
        except ValidationError as error:
            errors += errors_in(error, row, record, header.description.fields)
        else:
            if not refused:
                yield instance
