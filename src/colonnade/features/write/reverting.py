"""Takes one commit's changes back, from now on. They stay in history, so that what was served replays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from colonnade.errors import UsageError
from colonnade.features.declarations.table import Table
from colonnade.features.errors import ContractChangeError, DeclarationNeededError, HistoryDroppedError
from colonnade.features.reports import Reverted
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.columns import COMMIT, DELETED, EVENT, KEY, last_of, page_rows, with_fields
from colonnade.features.storage.evolution import is_stricter, rules_of
from colonnade.features.storage.history import History
from colonnade.features.storage.rechecking import first_broken, judge_of
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.storage.versions import Revert
from colonnade.features.windows.keeping import AggregateWriter, writers
from colonnade.features.write.current import CurrentRows
from colonnade.progress import progress


def revert(
    catalog: Catalog,
    stored: StoredTable,
    state: TableState,
    commit: int,
    table: Table[Any] | None,
    *,
    dry_run: bool,
) -> Reverted:
    """Take a commit back. Call it inside a transaction, or for a dry run inside a snapshot."""
    _check_commit(stored, state, commit)
    aggregates, is_bad = writers(stored), pl.col(COMMIT) == commit
    changes = keys = restored = removed = 0
    events_us: list[int] = []
    for touched in _touched(stored, commit, events_us):
        # Only a key whose current row is of that commit gets another.
        served = touched.filter(last_of(KEY), is_bad).select(KEY)
        winners = touched.filter(~is_bad).filter(last_of(KEY)).join(served, on=KEY, how="semi")
        winners, gone = with_fields(winners, stored.schema), served.join(winners, on=KEY, how="anti")
        _check_rules(stored, table, commit, winners.filter(~pl.col(DELETED)))
        changes, keys = changes + touched.filter(is_bad).height, keys + touched[KEY].n_unique()
        restored, removed = restored + winners.height, removed + gone.height
        if not dry_run:
            _restore(stored, state, winners, aggregates)
            for page in gone.cast(pl.String).iter_slices():
                CurrentRows(stored, state, page[KEY].to_list(), aggregates=aggregates).remove()
    if not changes:
        raise UsageError(
            f'table "{stored.name}" has no change in commit {commit}; give the commit that a write reported, '
            "or one in the _commit column of store.history(table)"
        )
    report = Reverted(
        table=stored.name,
        reverted=commit,
        commit=None,
        changes=changes,
        restored=restored,
        removed=removed,
        superseded=keys - restored - removed,
    )
    if dry_run:
        return report
    for aggregate in aggregates:
        aggregate.flush()
    # With no `loaded_us`, the day of a bad snapshot can be loaded again.
    state.newest_event_us, state.loaded_us = max(events_us, default=None), None
    stored.stamp(state)
    state.last_revert = state.commit
    if removed:
        state.record_removal(None)
    stored.save(state)
    entry = stored.entry()
    catalog.save(stored, entry.changed(reverts=(*entry.reverts, Revert(commit, state.commit, state.time_us))))
    return replace(report, commit=state.commit)


def _check_commit(stored: StoredTable, state: TableState, commit: int) -> None:
    for each in stored.reverts:
        if commit in (each.reverted, each.commit):
            raise UsageError(
                f'table "{stored.name}": commit {each.reverted} was reverted in commit {each.commit}, and '
                "neither can be reverted now; to have those rows again, write them again"
            )
    if commit <= state.cutoff_commit:
        raise HistoryDroppedError(
            f'table "{stored.name}" cannot revert commit {commit}: its retention has dropped what that '
            "replaced; write the right rows, or restore a backup"
        )


def _touched(stored: StoredTable, commit: int, events_us: list[int]) -> Iterator[pl.DataFrame]:
    """Every change to the keys that a commit changed. `events_us` gets each range's newest other event."""
    history, is_bad = History(stored, standing=True), pl.col(COMMIT) == commit
    ranges = history.ranges()
    with progress("reverting", total=len(ranges), unit="parts") as advance:
        for keys in ranges:
            stamps = history.read(keys, features=())
            events_us += stamps.filter(~is_bad, ~pl.col(DELETED))[EVENT].top_k(1).to_list()
            if len(touched := stamps.filter(is_bad)[KEY].unique()):
                yield history.read(keys.narrowed_to(touched)).filter(pl.col(KEY).is_in(touched.implode()))
            advance(1)


def _check_rules(stored: StoredTable, table: Table[Any] | None, commit: int, rows: pl.DataFrame) -> None:
    """Refuse to bring back a row that breaks a rule or a validator that was added after it was replaced."""
    entry, place = stored.entry(), f'table "{stored.name}" cannot revert commit {commit}'
    looser = [each for each in entry.earlier if is_stricter(each, entry.schema)]
    if rows.is_empty():
        return
    if not (looser and entry.schema.description.has_validators):
        broken = first_broken(rules_of(stored.schema.description), rows)
        failure = broken and "The row of key {!r} has {}.".format(*broken)
    elif table and entry.declares(table.schema):
        failure = next(filter(None, (judge_of(table, passed=each)(rows) for each in looser)), None)
    else:
        raise DeclarationNeededError(
            f"{place} without its code: the rows that would come back may be older than a rule or a "
            "validator; give the Table, as the store now has it"
        )
    if failure:
        raise ContractChangeError(
            f"{place}, which would bring back a row that its contract now refuses. {failure}\n"
            "Write that key's right row first, or loosen the contract."
        )


def _restore(
    stored: StoredTable, state: TableState, winners: pl.DataFrame, aggregates: list[AggregateWriter]
) -> None:
    pack, names = stored.codec.pack, stored.schema.description.names
    for page in winners.iter_slices(page_rows(winners)):
        changes = zip(page[EVENT], page[DELETED], page.select(names).to_dicts(), strict=True)
        rows = [
            pack(at, None if deleted else cells, version=stored.version) for at, deleted, cells in changes
        ]
        current = CurrentRows(stored, state, page[KEY].cast(pl.String).to_list(), aggregates=aggregates)
        current.replace([True] * len(rows), rows, not_rows=int(page[DELETED].sum()))
