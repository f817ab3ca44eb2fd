"""Judges a table's whole history by a tighter contract."""

from typing import Any

import polars as pl

from colonnade.contracts.frames import check_batches
from colonnade.features.columns import DELETED, KEY, with_fields
from colonnade.features.history import History
from colonnade.features.stored import StoredTable
from colonnade.features.table import Table


def first_failure(
    stored: StoredTable, table: Table[Any], *, with_validators: bool, after_commit: int
) -> str | None:
    """What is wrong with the first stored row that `table` would refuse, if there is one.

    Validators may only judge rows that no validator has seen, and must then leave them as they are.
    """
    description = table.shape.description
    contract = table.contract if with_validators else description.settled().build()
    names = [name for name in description.names if name in stored.shape.description]
    history = History(stored, stored.log().since(after_commit))
    for changes in history.walk("checking stored rows"):
        rows = with_fields(changes.filter(~pl.col(DELETED)), stored.shape)
        for batch in check_batches(contract, rows.select(names), ignore_extra=True):
            # Being unique is a rule of one frame, and history is many.
            errors = batch.errors.filter(pl.col("type") != "unique")
            for error in errors.head(1).iter_rows(named=True):
                found = f"{error['field']} = {error['value']}: {error['message']}"
                return f"A stored row of key {rows[KEY][error['row']]!r} has {found}."
            for name in names if with_validators else ():
                if not batch.valid[name].equals(rows[name].gather(batch.rows)):
                    return f"Its validators would change the stored values of {name}."
    return None
