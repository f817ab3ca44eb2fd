"""Judges a table's whole history by a tighter contract."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from colonnade.contracts import Contract, subset
from colonnade.contracts.frames import CHECKED_BY, check_batches
from colonnade.features.declarations.table import Table
from colonnade.features.storage.columns import DELETED, KEY, with_fields
from colonnade.features.storage.history import History
from colonnade.features.storage.stored import StoredTable


def first_failure(
    stored: StoredTable, table: Table[Any], *, validated: Sequence[str], after_commit: int
) -> str | None:
    """What is wrong with the first stored row that `table` would refuse, if there is one.

    The `validated` fields also go through their validators, which must leave them as they are.
    """
    description = table.schema.description
    judges: list[tuple[type[Contract], Sequence[str]]] = [(description.without_validators().build(), ())]
    if validated and not stored.schema.description.has_validators:
        judges = [(table.contract, validated)]
    elif validated:
        judges.append((subset(table.contract, validated), validated))
    names = [name for name in description.names if name in stored.schema.description]
    history = History(stored, stored.log().since(after_commit))
    for changes in history.walk("checking stored rows"):
        rows = with_fields(changes.filter(~pl.col(DELETED)), stored.schema)
        raw = rows.select(names).with_columns(pl.lit("").alias(CHECKED_BY))
        for contract, unchanged in judges:
            # Being unique is a rule of one frame, and history is many.
            for batch in check_batches(contract, raw, ignore_extra=True, unique=False):
                for error in batch.errors.head(1).iter_rows(named=True):
                    found = f"{error['field']} = {error['value']}: {error['message']}"
                    return f"A stored row of key {rows[KEY][error['row']]!r} has {found}."
                for name in unchanged:
                    if not batch.valid[name].equals(rows[name].gather(batch.rows)):
                        return f"Its validators would change the stored values of {name}."
    return None
