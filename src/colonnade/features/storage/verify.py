"""Checks that a table's current rows are the winners of its history, and that its state counts them."""

from typing import NoReturn

import msgspec
import polars as pl

from colonnade.errors import PersistenceError
from colonnade.features.storage.columns import COMMIT, DELETED, KEY, RANK, last_of, page_rows, unpacked
from colonnade.features.storage.history import History
from colonnade.features.storage.stored import StoredTable


def verify_table(stored: StoredTable) -> tuple[int, int]:
    """Returns how many keys and changes agree. Call it inside a snapshot."""
    keys = rows = count = 0
    try:
        state, reverted = stored.state(), [each.reverted for each in stored.reverts]
        for changes in History(stored).walk(f"verifying {stored.name}"):
            _check_order(stored, changes)
            winners = changes.filter(~pl.col(COMMIT).is_in(reverted)).filter(last_of(KEY))
            for page in winners.iter_slices(page_rows(winners)):
                _check_current(stored, page)
            keys, count = keys + winners.height, count + changes.height
            rows += winners.filter(~pl.col(DELETED)).height
    except (msgspec.DecodeError, pl.exceptions.PolarsError) as error:
        _fail(stored, f"a row or a block cannot be read ({error})")
    if (current := sum(map(len, stored.engine.scan(stored.family)))) != keys:
        _fail(stored, f"it has {current:,} current keys, and its history has {keys:,}")
    if (state.rows, state.changes) != (rows, count):
        _fail(
            stored,
            f"it counts {state.rows:,} rows and {state.changes:,} changes, and holds {rows:,} and {count:,}",
        )
    return keys, count


def _check_order(stored: StoredTable, changes: pl.DataFrame) -> None:
    key = pl.col(KEY)
    misplaced = (key < key.shift()) | ((key == key.shift()) & (RANK.diff() < 0))
    for bad_key in changes.filter(misplaced)[KEY].head(1):
        _fail(stored, f"its history is out of order at key {bad_key!r}")


def _check_current(stored: StoredTable, winners: pl.DataFrame) -> None:
    keys = winners[KEY].cast(pl.String).to_list()
    found = stored.engine.read_many(stored.family, keys)
    if None in found:
        _fail(stored, f"key {keys[found.index(None)]!r} is in its history, and has no current row")
    for column in unpacked(stored.codec, keys, [row for row in found if row is not None]):
        for place in column.ne_missing(winners[column.name]).arg_true().head(1):
            _fail(stored, f"the current row of key {keys[place]!r} differs from its history in {column.name}")


def _fail(stored: StoredTable, problem: str) -> NoReturn:
    raise PersistenceError(f'table "{stored.name}" is damaged: {problem}; restore the store from a backup')
