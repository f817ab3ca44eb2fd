"""A table's past: its `history`, and one key's row at an earlier time with the reasons for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from colonnade.contracts import Contract, from_cells
from colonnade.contracts.frames import remember
from colonnade.errors import UsageError
from colonnade.features.declarations.schema import STATUSES, TableSchema
from colonnade.features.declarations.table import Table
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.explanation import ExplainedChange, Explanation, Outcome
from colonnade.features.read.gaps import gap_error
from colonnade.features.read.periods import Mask, Periods, Vantage
from colonnade.features.read.reverts import NEVER, ORIGIN
from colonnade.features.read.timeline import Timeline, reconstructed_availability, ttl_error
from colonnade.features.storage.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    INSTANT,
    Ints,
    with_fields,
)
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.storage.versions import Revert
from colonnade.features.times import EARLIEST_US, LATEST_US, from_local, to_datetime

# Explaining a hot key must not turn a million changes into Python objects.
CHANGES_EACH_SIDE = 5


def changes_to(stored: StoredTable, state: TableState, key_text: str | None) -> pl.DataFrame:
    only = None if key_text is None else [stored.schema.history_key(key_text)]
    return History(stored, stored.log_under(state)).read(KeySelection(only=only))


def as_history(changes: pl.DataFrame, table: Table[Any], reverts: Sequence[Revert] = ()) -> pl.DataFrame:
    schema = table.schema
    committed_at = pl.col(COMMITTED).cast(INSTANT).alias("_committed_at")
    as_of = [pl.col(EVENT).cast(INSTANT).alias("_as_of")] if schema.event_time is None else []
    rows = with_fields(changes, schema).select(
        *schema.description.names, *as_of, COMMIT, committed_at, DELETED
    )
    if reverted := [each.reverted for each in reverts]:
        rows = rows.with_columns(_reverted=pl.col(COMMIT).is_in(reverted))
    remember(table.contract, rows)
    return rows.sort(COMMIT, maintain_order=True)


@dataclass(frozen=True)
class Viewpoint:
    """The time and the commit from which `explain` looks at a table. Make it and use it in one snapshot."""

    stored: StoredTable
    periods: Periods
    at_us: int
    seen: int | None
    now_us: int

    @classmethod
    def at(
        cls, at_us: int | None, stored: StoredTable, state: TableState, *, now_us: int, hindsight: bool | None
    ) -> Self:
        """With no time, what a read gives now: all that is committed, even if the clock has stepped back."""
        seen = state.commit if at_us is None and not hindsight else None
        times = None if seen or hindsight else CommitTimes.in_doubt(stored, state, now_us=now_us)
        periods = Periods(stored, state, Vantage(state.commit, hindsight, times))
        return cls(stored, periods, now_us if at_us is None else at_us, seen, now_us)

    def reverted(self, *, reconstructed: bool) -> list[int]:
        """The commits that no longer count."""
        is_past = not reconstructed and self.seen is None
        return [each.reverted for each in self.stored.reverts if not is_past or each.time_us <= self.at_us]

    def refusal(self, *, reconstructed: bool, disputed: Mask) -> UsageError | None:
        """What a join would refuse the question with."""
        if reconstructed:
            return ttl_error(self.stored.schema)
        state, disputed_us = self.periods.state, np.array([self.at_us])[disputed]
        return gap_error(self.stored, state, disputed_us, labels=1, upto=state.commit, now_us=self.now_us)


def explain_key(table: Table[Any], key_text: str, view: Viewpoint) -> tuple[Explanation, UsageError | None]:
    """The explanation, and what a join would refuse it with."""
    stored, state, at_us, seen = view.stored, view.periods.state, view.at_us, view.seen
    history = changes_to(stored, state, key_text)
    timeline = Timeline(history, view.periods)
    verdicts = timeline.judge_only_key(at_us, seen)
    status, reconstructed = STATUSES[verdicts.statuses[0]], bool(verdicts.reconstructed[0])
    winner = None if status == "missing" else int(verdicts.places[0])
    shown = winner if winner is None or not timeline.has_reverts else timeline.changes[ORIGIN][winner]
    available_us = (
        reconstructed_availability(history, stored.schema)
        if reconstructed
        else view.periods.committed_us(history)
    )
    reverted = view.reverted(reconstructed=reconstructed)
    changes = _around(history, stored.schema, shown, available_us, LATEST_US if seen else at_us, reverted)
    row, backfilled = None, {}
    if status == "found":
        won = next(change for change in changes if change.outcome == "won")
        later = {name: places for name, places in verdicts.backfilled.items() if places[0] != winner}
        backfilled = {name: timeline.changes[name].gather(later[name]).to_list()[0] for name in sorted(later)}
        row = past_row(table.contract, {**won.values, **backfilled})
    expires_us = verdicts.expires_us if status in ("found", "expired") else None
    expires_us = None if expires_us is None or expires_us[0] == NEVER else expires_us
    refusal = view.refusal(reconstructed=reconstructed, disputed=verdicts.disputed)
    explanation = Explanation(
        table=stored.name,
        key=key_text,
        as_of=to_datetime(at_us),
        status=status,
        row=row,
        backfilled=backfilled,
        reconstructed=reconstructed,
        hindsight=bool(view.periods.hindsight),
        first_commit_at=to_datetime(state.first_us),
        expires_at=None if expires_us is None else to_datetime(min(int(expires_us[0]), LATEST_US)),
        changes=changes,
        changes_left_out=history.height - len(changes),
        caution=None if refusal is None else str(refusal),
    )
    return explanation, refusal


def past_row(contract: type[Contract], cells: dict[str, Any]) -> Contract:
    """An instance from cells of history, even if they have a value that an Enum has since lost."""
    try:
        return from_cells(contract)(cells)
    except ValueError:
        return contract.model_construct(**cells)


def _around(
    history: pl.DataFrame,
    schema: TableSchema,
    winner: int | None,
    available_us: Ints,
    limit_us: int,
    reverted: Collection[int],
) -> tuple[ExplainedChange, ...]:
    """The winner and its nearest rivals, strongest first."""
    middle = -1 if winner is None else winner
    first = max(middle - CHANGES_EACH_SIDE, 0)
    near = with_fields(history[first : middle + CHANGES_EACH_SIDE + 1], schema)
    rows = near.rows(named=True)
    explained = []
    for place, row in enumerate(rows, first):
        since_us = int(available_us[place])
        outcome: Outcome = "won" if place == winner else "not_yet_available"
        if place != winner and row[COMMIT] in reverted:
            outcome = "reverted"
        elif place != winner and since_us <= limit_us:
            outcome = _why_it_lost(row, rows[middle - first])
        change = ExplainedChange(
            commit=row[COMMIT],
            event_time=to_datetime(max(from_local(row[EVENT], schema.event_zone), EARLIEST_US)),
            available_at=to_datetime(min(since_us, LATEST_US)),
            deleted=row[DELETED],
            values={} if row[DELETED] else {name: row[name] for name in schema.description.names},
            outcome=outcome,
        )
        explained.append(change)
    return tuple(reversed(explained))


def _why_it_lost(row: dict[str, Any], winner: dict[str, Any]) -> Outcome:
    if row[EVENT] < winner[EVENT]:
        return "late" if row[COMMIT] > winner[COMMIT] else "older"
    return "tied_with_delete" if winner[DELETED] and not row[DELETED] else "arrived_earlier"
