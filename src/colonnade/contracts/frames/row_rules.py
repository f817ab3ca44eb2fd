"""A contract's row rules on a checked batch. Polars accepts what it can, and the function judges the rest."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import polars as pl

from colonnade.contracts.batches import as_text
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.cells import from_cell, from_cells
from colonnade.contracts.frames.batch import CheckedBatch
from colonnade.contracts.frames.error_rows import ErrorRow, errors_frame
from colonnade.contracts.frames.rule_expressions import accepting
from colonnade.contracts.rules import Rule, RuleInput, broken

_ROWS_AT_ONCE = 20_000


def check_row_rules(contract: type[Contract], batch: CheckedBatch) -> CheckedBatch:
    """The batch, whose valid rows have the contract's fields, without those that break a rule."""
    errors = [
        errors_frame(list(_errors(contract, rule, batch))) for rule in contract.describe().rules_of("rule")
    ]
    return batch.refuse_rows(pl.concat(errors)) if errors else batch


def _errors(contract: type[Contract], rule: Rule, batch: CheckedBatch) -> Iterator[ErrorRow]:
    description, hides = contract.describe(), contract.model_config.get("hide_input_in_errors", False)
    rows = batch.valid_columns(rule.fields or description.names)
    places: range | pl.Series = range(rows.height)
    if (test := accepting(rule, description)) is not None:
        doubtful = ~rows.select(test.fill_null(False)).to_series()
        if not doubtful.any():
            return
        # A rule that answers with a constant gives one value for all rows.
        if len(doubtful) == rows.height:
            rows, places = rows.filter(doubtful), doubtful.arg_true()
    for place, row in zip(places, _as_python(contract, rule, rows), strict=True):
        if message := broken(rule, row, hides_values=hides):
            read = as_text(RuleInput(vars(row))) if rule.fields else None
            yield ErrorRow(place, None, rule.name, read, as_text(message) or "")


def _as_python(contract: type[Contract], rule: Rule, rows: pl.DataFrame) -> Iterator[Any]:
    """Each row as the rule's `self`: an instance, or only the fields that it reads."""
    converters = [from_cell(contract.describe()[name].type) for name in rule.fields]
    for part in rows.iter_slices(_ROWS_AT_ONCE):
        if not rule.fields:
            yield from map(from_cells(contract), part.to_dicts())
            continue
        columns = (
            map(convert, column.to_list()) if convert else column.to_list()
            for convert, column in zip(converters, part, strict=True)
        )
        row = SimpleNamespace()
        held, names = vars(row), rule.fields
        for values in zip(*columns, strict=True):
            held.update(zip(names, values, strict=False))
            yield row
