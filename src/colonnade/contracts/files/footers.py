"""Rows of the full width, at the end of a table of text, that are not data."""

import math
import re
from collections.abc import Callable, Iterator, Mapping

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.files.spelling import Spelling, plain_values, respelled, trimmed

Read = Callable[[Mapping[str, pl.DataType]], Iterator[Batch]]

_TOTAL = re.compile(r"(?i)(grand )?totals?:?")


def without_footers(read: Read, types: Mapping[str, pl.DataType], *, has_contract: bool) -> Iterator[Batch]:
    """The batches, with a totals row set aside. So is a padded footer, if no contract will refuse it."""
    batches = read(types) if has_contract else _without_notes(read(types))
    for batch in batches:
        if _ends_in_total(batch, read):
            is_last = pl.int_range(len(batch.data), eager=True) == len(batch.data) - 1
            batch = batch.set_aside(
                is_last, type="not_a_row", message="the total of the rows above; delete this line"
            )
        yield batch


def _without_notes(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Sets aside the last rows if they alone have just a first cell, and it holds several words."""
    last = next(batches)
    for batch in batches:
        yield last
        last = batch
    cells = last.frame
    if cells.width > 1:
        is_lone = cells.select(pl.all_horizontal(pl.nth(range(1, cells.width)).is_null())).to_series()
        are_words = cells.to_series().filter(is_lone).cast(pl.String).str.contains(r"\S\s+\S").all()
        if is_lone.is_sorted() and are_words and not is_lone.all():
            last = last.set_aside(is_lone, type="not_a_row", message="one cell: a footer? Delete this line")
    yield last


def _ends_in_total(batch: Batch, read: Read) -> bool:
    """Whether the last row is labelled as a total, and a number in it is the sum of two or more above."""
    cells = [cell for row in batch.frame.tail(1).rows() for cell in row if cell is not None]
    if batch.lines is None or not cells or not _TOTAL.fullmatch(str(cells[0]).strip()):
        return False
    line = batch.lines[-1]
    numbers = {(name, mark): list[pl.Series]() for name in batch.names for mark in ".,"}
    for part in read({}):
        rows = part.frame if part.lines is None else part.frame.filter(part.lines <= line)
        for (name, mark), found in numbers.items():
            digits = respelled(trimmed(rows[name]), "float", Spelling(mark)).str.strip_chars(" $€£%")
            if (values := plain_values(digits, "float")).count():
                found.append(values)
    return any(
        column[-1]
        and column.count() > 2
        and math.isclose(column[:-1].sum(), column[-1], rel_tol=1e-6, abs_tol=0.01)
        for column in map(pl.concat, filter(None, numbers.values()))
    )
