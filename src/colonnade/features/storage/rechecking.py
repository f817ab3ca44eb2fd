"""Judges stored rows by a changed contract."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from colonnade.contracts import Contract, subset
from colonnade.contracts.frames import CHECKED_BY, CheckedBatch, check_batches, check_row_rules
from colonnade.features.declarations.schema import TableSchema, newly_validated
from colonnade.features.declarations.table import Table
from colonnade.features.storage.columns import DELETED, KEY, last_of, with_fields
from colonnade.features.storage.history import History
from colonnade.features.storage.stored import StoredTable


def first_failure(stored: StoredTable, table: Table[Any], *, after_commit: int) -> str | None:
    """What is wrong with the first current row that `table` would refuse, if there is one."""
    judge = judge_of(table, passed=stored.schema)
    history = History(stored, stored.log().since(after_commit), standing=True)
    for changes in history.walk("checking stored rows"):
        if failure := judge(with_fields(changes.filter(last_of(KEY), ~pl.col(DELETED)), stored.schema)):
            return failure
    return None


def judge_of(table: Table[Any], *, passed: TableSchema) -> Callable[[pl.DataFrame], str | None]:
    """What finds the first fault, by `table`, in rows that have passed another schema.

    Validators that the rows have yet to go through must leave them as they are.
    """
    description = table.schema.description
    validated = newly_validated(passed.description, description)
    judges: list[tuple[type[Contract], Sequence[str]]] = [(description.without_validators().build(), ())]
    if validated and not passed.description.has_validators:
        judges = [(table.contract, validated)]
    elif validated:
        judges.append((subset(table.contract, validated), validated))

    def judge(rows: pl.DataFrame) -> str | None:
        fields = rows.select(name for name in description.names if name in rows.columns)
        for contract, unchanged in judges:
            rule = partial(check_row_rules, table.contract) if not unchanged else None
            for batch in _checked(contract, fields, rule=rule):
                if broken := _first_error(batch, rows):
                    return "The row of key {!r} has {}.".format(*broken)
                for name in unchanged:
                    if not batch.valid[name].equals(rows[name].gather(batch.rows)):
                        return f"Its validators would change the stored values of {name}."
        return None

    return judge


def first_inexact(stored: StoredTable, fields: Sequence[str]) -> str | None:
    """The first int that a float cannot hold, in all history, since what was served must replay."""
    history = History(stored)
    for keys in history.ranges():
        changes = history.read(keys, features=fields)
        for name in fields:
            again = pl.col(name).cast(pl.Float64).cast(pl.Int64, strict=False)
            for key, value in changes.filter(again.ne_missing(pl.col(name)))[KEY, name].head(1).rows():
                return f"A row of key {key!r} has {name} = {value}, which a float would round."
    return None


def first_broken(rules: type[Contract], rows: pl.DataFrame) -> tuple[object, str] | None:
    """The key of the first of these changes, with all their fields, to break a rule, and how it does."""
    batches = _checked(rules, rows.select(rules.describe().names))
    return next(filter(None, (_first_error(batch, rows) for batch in batches)), None)


def _checked(contract: type[Contract], rows: pl.DataFrame, **options: Any) -> Iterator[CheckedBatch]:
    """Check stored rows, without the rules across rows: those judge one load, and a table is many."""
    raw = rows.with_columns(pl.lit("").alias(CHECKED_BY))
    return check_batches(contract, raw, ignore_extra=True, unique=False, **options)


def _first_error(batch: CheckedBatch, rows: pl.DataFrame) -> tuple[object, str] | None:
    for error in batch.errors.head(1).iter_rows(named=True):
        found = " = ".join(str(error[part]) for part in ("field", "value") if error[part] is not None)
        return rows[KEY][error["row"]], f"{found}: {error['message']}"
    return None
