"""Looks back over a table's changes: `history`, a read at an earlier time, and why it gave what it gave."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from colonnade.contracts.cells import from_cells
from colonnade.features.columns import (
    COMMIT,
    COMMITTED,
    DELETED,
    EVENT,
    INSTANT,
    with_fields,
)
from colonnade.features.explanation import ExplainedChange, Explanation, Outcome
from colonnade.features.history import History, KeyRange
from colonnade.features.shape import Shape
from colonnade.features.stored import Head, StoredTable
from colonnade.features.table import Table
from colonnade.features.timeline import STATUSES, Timeline, reconstructed_availability
from colonnade.features.times import LATEST_US, to_datetime

# Explaining a hot key must not turn a million changes into Python objects.
CHANGES_EACH_SIDE = 5


def changes_to(stored: StoredTable, head: Head, key_text: str | None) -> pl.DataFrame:
    only = None if key_text is None else [stored.shape.history_key(key_text)]
    return History(stored, stored.log_under(head)).read(KeyRange(only=only))


def as_history(changes: pl.DataFrame, shape: Shape) -> pl.DataFrame:
    committed_at = pl.col(COMMITTED).cast(INSTANT).alias("_committed_at")
    rows = with_fields(changes, shape).select(*shape.description.names, COMMIT, committed_at, DELETED)
    return rows.sort(COMMIT, maintain_order=True)


@dataclass(frozen=True)
class KeyPast:
    """Every change to one key, from the weakest to the winner."""

    table: Table[Any]
    key_text: str
    changes: pl.DataFrame
    head: Head

    def explain(self, at_us: int | None, *, now_us: int, hindsight: bool) -> Explanation:
        """With no time, what a read gives now: all that is committed, even if the clock has stepped back."""
        shape = self.table.shape
        seen = self.head.commit if at_us is None and not hindsight else None
        at_us = now_us if at_us is None else at_us
        verdicts = Timeline(self.changes, shape, self.head, hindsight=hindsight).judge_only_key(at_us, seen)
        status, reconstructed = STATUSES[verdicts.statuses[0]], bool(verdicts.reconstructed[0])
        winner = None if status == "missing" else int(verdicts.places[0])
        changes = self._around(
            winner, at_us if seen is None else self.head.time_us, reconstructed=reconstructed
        )
        won = next((change for change in changes if change.outcome == "won"), None)
        return Explanation(
            table=shape.name,
            key=self.key_text,
            as_of=to_datetime(at_us),
            status=status,
            row=from_cells(self.table.contract)(dict(won.values)) if won and status == "found" else None,
            reconstructed=reconstructed,
            hindsight=hindsight,
            first_commit_at=to_datetime(self.head.first_us),
            expires_at=won.event_time + self.table.ttl
            if won and self.table.ttl and not won.deleted
            else None,
            changes=changes,
            changes_left_out=self.changes.height - len(changes),
        )

    def _around(
        self, winner: int | None, limit_us: int, *, reconstructed: bool
    ) -> tuple[ExplainedChange, ...]:
        """The winner and its nearest rivals, strongest first."""
        shape, middle = self.table.shape, -1 if winner is None else winner
        first = max(middle - CHANGES_EACH_SIDE, 0)
        near = with_fields(self.changes[first : middle + CHANGES_EACH_SIDE + 1], shape)
        available_us = near.select(
            reconstructed_availability(shape) if reconstructed else COMMITTED
        ).to_series()
        rows = near.rows(named=True)
        explained = []
        for place, (row, since_us) in enumerate(zip(rows, available_us, strict=True), first):
            outcome: Outcome = "won" if place == winner else "not_yet_available"
            if place != winner and since_us <= limit_us:
                outcome = _why_it_lost(row, rows[middle - first])
            change = ExplainedChange(
                commit=row[COMMIT],
                event_time=to_datetime(row[EVENT]),
                available_at=to_datetime(min(since_us, LATEST_US)),
                deleted=row[DELETED],
                values={} if row[DELETED] else {name: row[name] for name in shape.description.names},
                outcome=outcome,
            )
            explained.append(change)
        return tuple(reversed(explained))


def _why_it_lost(row: dict[str, Any], winner: dict[str, Any]) -> Outcome:
    if row[EVENT] < winner[EVENT]:
        return "late" if row[COMMIT] > winner[COMMIT] else "older"
    return "tied_with_delete" if winner[DELETED] and not row[DELETED] else "arrived_earlier"
