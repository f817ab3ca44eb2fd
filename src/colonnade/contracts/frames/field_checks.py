"""The first of a frame's checks: the contract's own verdict on each row.

A frame goes column by column. Records, and any rows that the user's code must see whole, go one by one.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import polars as pl
from pydantic import ValidationError

from colonnade.contracts.batches import Batch, as_text
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.validators import record_judge
from colonnade.contracts.frames.by_column import check_columns
from colonnade.contracts.frames.checked_batch import CheckedBatch, all_but
from colonnade.contracts.frames.dtypes import frame_of, python_values
from colonnade.contracts.frames.error_rows import ErrorRow, errors_frame, errors_in, with_short_float32s
from colonnade.contracts.frames.matching import ColumnMatcher
from colonnade.contracts.marks import CHECKED_BY

# An instance takes many times the memory of its row, so only this many are alive at once.
_ROWS_AT_ONCE = 5_000


def check_fields(
    contract: type[Contract],
    matcher: ColumnMatcher,
    given: Batch,
    *,
    all_others: bool = False,
    hides_values: bool = False,
) -> CheckedBatch:
    """The batch after the contract's types, field rules and validators, model validators included."""
    data, description = given.data, matcher.description
    if isinstance(data, list):
        typed, errors = _check_records(contract, data, matcher)
    else:
        matched = matcher.matched(given.names)
        needs_factory = any(spec.default_factory for spec in description.fields if spec.name not in matched)
        if description.needs_whole_rows or needs_factory:
            read = given.names if description.reshapes_records else matched.values()
            names = dict.fromkeys([*read, *(name for name in matcher.computed if name in given.names)])
            typed, errors = _check_records(contract, _records_of(data, list(names)), matcher)
            errors = with_short_float32s(errors, data.schema)
        else:
            typed, errors = check_columns(contract, data, matched)
    return CheckedBatch(
        typed, errors, all_but(errors["row"], len(data)), given, matcher, all_others, hides_values
    )


def _records_of(frame: pl.DataFrame, names: list[str]) -> Iterator[dict[str, Any]]:
    for part in frame.iter_slices(_ROWS_AT_ONCE):
        columns = [python_values(part.get_column(name).alias("")) for name in names]
        rows = zip(*columns, strict=True) if names else [()] * part.height
        yield from (dict(zip(names, row, strict=True)) for row in rows)


def _check_records(
    contract: type[Contract], records: Iterable[Any], matcher: ColumnMatcher
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The typed frame of the valid records alone, and the errors by position."""
    errors: list[ErrorRow] = []
    instances = _valid_instances(contract, records, matcher, errors)
    frames = [frame_of(contract, list(islice(instances, _ROWS_AT_ONCE)))]
    while part := list(islice(instances, _ROWS_AT_ONCE)):
        frames.append(frame_of(contract, part))
    return pl.concat(frames), errors_frame(errors)


def _valid_instances(
    contract: type[Contract], records: Iterable[Any], matcher: ColumnMatcher, errors: list[ErrorRow]
) -> Iterator[Contract]:
    validate = record_judge(contract, ignore_extra=matcher.ignore_extra)
    misspelt = cache(lambda keys: list(matcher.unknown([key for key in keys if isinstance(key, str)])))
    aside = {CHECKED_BY, *(matcher.computed if matcher.ignore_extra else matcher.others(matcher.keep))}
    for row, record in enumerate(records):
        refused: list[ErrorRow] = []
        if type(record) is dict and matcher.ignore_extra and (refused := misspelt(tuple(record))):
            errors += (error._replace(row=row, value=as_text(record[error.field])) for error in refused)
        if type(record) is dict and not record.keys().isdisjoint(aside):
            record = {key: value for key, value in record.items() if key not in aside}
        try:
            instance = validate(record)
        except ValidationError as error:
            errors += errors_in(error, row, record, matcher.description.fields)
        else:
            if not refused:
                yield instance
