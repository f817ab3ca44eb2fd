"""A contract's row rules on a checked batch. Polars accepts what it can, and the function judges the rest."""

from collections.abc import Iterator
from itertools import repeat
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import polars as pl

from colonnade.contracts.contract import Contract
from colonnade.contracts.core.cells import from_cell, from_cells
from colonnade.contracts.core.compiled import hides_values
from colonnade.contracts.frames.checked_batch import CheckedBatch
from colonnade.contracts.frames.error_rows import ERRORS, rows_as_text
from colonnade.contracts.frames.rule_expressions import accepting
from colonnade.contracts.rules import Rule, broken

_ROWS_AT_ONCE = 20_000


def check_row_rules(contract: type[Contract], batch: CheckedBatch) -> CheckedBatch:
    """The batch, whose valid rows have the contract's fields, without those that break a rule."""
    description, hides = contract.describe(), hides_values(contract)
    errors = []
    for rule in description.rules_of("rule"):
        rows, places = batch.valid_columns(rule.fields or description.names), None
        if (test := accepting(rule, description)) is not None:
            # A rule that answers with a constant gives one value, which this spreads over the rows.
            passed = rows.with_columns(_passed=test)["_passed"]
            if passed.all(ignore_nulls=False):
                continue
            places = (~passed.fill_null(False)).arg_true()
            rows = rows[places]
        messages = [
            broken(rule, row, hides_values=hides)
            for part in rows.iter_slices(_ROWS_AT_ONCE)
            for row in _as_python(contract, rule, part)
        ]
        said = pl.Series(messages, dtype=pl.String)
        bad = said.is_not_null().arg_true()
        found = {
            "row": bad if places is None else places.gather(bad),
            "field": None,
            "type": rule.name,
            "value": rows_as_text(rows[bad]) if rule.fields else None,
            "message": said.drop_nulls(),
        }
        errors += [pl.DataFrame(found, schema=ERRORS)] if len(bad) else []
    return batch.refuse_rows(pl.concat(errors)) if errors else batch


def _as_python(contract: type[Contract], rule: Rule, rows: pl.DataFrame) -> Iterator[Any]:
    """Each row as the rule's `self`: an instance, or one object that takes on the fields that it reads."""
    if not rule.fields:
        return map(from_cells(contract), rows.to_dicts())
    row, setters = SimpleNamespace(), []
    for column in rows:
        convert, cells = from_cell(contract.describe()[column.name].type), column.to_list()
        values = map(convert, cells) if convert else cells
        setters.append(map(setattr, repeat(row), repeat(column.name), values))
    # Each step of the zip sets every field, with no Python code run for it.
    return map(itemgetter(0), zip(repeat(row), *setters))
