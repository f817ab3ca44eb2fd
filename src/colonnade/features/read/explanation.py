"""Why a key had its value at a time, as values and in words."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from colonnade.features.declarations.schema import Status
from colonnade.features.reports import Report
from colonnade.features.times import show_time, to_us
from colonnade.phrases import counted

Outcome = Literal[
    "won", "older", "late", "arrived_earlier", "tied_with_delete", "not_yet_available", "reverted"
]

_REASONS: dict[Outcome, str] = {
    "won": "won: the greatest event time of what was available",
    "older": "lost: its event is older",
    "late": "lost: it came late, after a newer event",
    "arrived_earlier": "lost: the winner has the same event time, and arrived later",
    "tied_with_delete": "lost: a delete has the same event time",
    "not_yet_available": "did not count: not available until {available_at}",
    "reverted": "did not count: its commit was reverted",
}

EventOutcome = Literal["counted", "late", "replaced", "reverted", "expired", "unmatched"]

_EVENT_REASONS: dict[EventOutcome, str] = {
    "counted": "counted in {features}",
    "late": "came late: not available until {available_at}",
    "replaced": "did not count: its key was corrected or deleted",
    "reverted": "did not count: its commit was reverted",
    "expired": "did not count: it had expired",
    "unmatched": "did not count: it has a null, or does not match a where",
}


@dataclass(frozen=True, kw_only=True)
class ExplainedChange:
    """One change to a key, and why it won or lost."""

    commit: int
    event_time: datetime
    available_at: datetime
    deleted: bool
    values: Mapping[str, Any]
    outcome: Outcome

    def __str__(self) -> str:
        what = f"{'delete' if self.deleted else 'row'} of {_shown(self.event_time)}, commit {self.commit}"
        return f"{what}, {_REASONS[self.outcome].format(available_at=_shown(self.available_at))}"


@dataclass(frozen=True, kw_only=True)
class Explanation(Report):
    """What `explain` gives: the row that a key had at a time, and the changes that decided it."""

    table: str
    key: str
    as_of: datetime
    status: Status
    row: Any
    backfilled: Mapping[str, Any]
    """The fields of `row` that were declared after `as_of`, and come from a later load of the winner."""
    reconstructed: bool
    hindsight: bool
    first_commit_at: datetime
    expires_at: datetime | None
    changes: tuple[ExplainedChange, ...]
    """The winner and the changes nearest to it in strength, strongest first."""
    changes_left_out: int
    caution: str | None
    """Why `get` and `join` refuse this question, if they do."""

    def __str__(self) -> str:
        lines = [f'{self.table}, key "{self.key}", at {_shown(self.as_of)}: {self._verdict()}']
        lines += _how_reconstructed(self)
        for change in self.changes:
            lines.append(f"  {change}")
            if change.values:
                lines.append(f"    {_values(change.values)}")
        if self.changes_left_out:
            lines.append(f"  and {counted(self.changes_left_out, 'other change')}, which history() lists")
        if self.backfilled:
            values = _values(self.backfilled)
            lines.append(f"Declared since, and so taken from the winner's newest load: {values}")
        return "\n".join([*lines, self.caution] if self.caution else lines)

    def to_json(self) -> dict[str, Any]:
        won = next((change.values for change in self.changes if change.outcome == "won"), {})
        return self._json(
            vars(self) | {"row": {**won, **self.backfilled} if self.status == "found" else None}
        )

    def _verdict(self) -> str:
        if self.status == "missing":
            return "missing; " + ("no change was available yet" if self.changes else "it has no history")
        if self.expires_at is None:
            return self.status
        if self.status == "expired":
            return f"expired at {_shown(self.expires_at)}; nothing falls back to an older row"
        return f"found; it expires at {_shown(self.expires_at)}"


@dataclass(frozen=True, kw_only=True)
class ExplainedEvent:
    """One row whose time is in a window, and why it counted or did not."""

    commit: int
    time: datetime
    available_at: datetime
    values: Mapping[str, Any]
    """Its key, and the fields that the aggregate reads."""
    outcome: EventOutcome
    features: tuple[str, ...]
    """Those that it counted in."""

    def __str__(self) -> str:
        reason = _EVENT_REASONS[self.outcome].format(
            features=", ".join(self.features), available_at=_shown(self.available_at)
        )
        return f"row of {_shown(self.time)}, commit {self.commit}, {reason}"


@dataclass(frozen=True, kw_only=True)
class AggregateExplanation(Report):
    """What `explain` gives for an aggregate: a group's features at a time, and the events behind them."""

    aggregate: str
    table: str
    key: str
    as_of: datetime
    status: Status = "found"
    row: Any
    values: Mapping[str, Any]
    """The fields of `row`, as their columns hold them."""
    reconstructed: bool
    hindsight: bool
    first_commit_at: datetime
    outcomes: Mapping[EventOutcome, int]
    """Of all the rows whose time is in a window, how many had each outcome."""
    events: tuple[ExplainedEvent, ...]
    """The latest few of each outcome, latest first."""
    caution: str | None
    """Why `get` and `join` refuse this question, if they do."""

    @property
    def events_left_out(self) -> int:
        return sum(self.outcomes.values()) - len(self.events)

    def __str__(self) -> str:
        lines = [f'{self.aggregate}, key "{self.key}", at {_shown(self.as_of)}: {_values(self.values)}']
        lines += _how_reconstructed(self)
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.items())
        lines.append(f'Rows of "{self.table}" in its windows: {outcomes or "none"}')
        for event in self.events:
            lines += [f"  {event}", f"    {_values(event.values)}"]
        if self.events_left_out:
            lines.append(f"  and {counted(self.events_left_out, 'earlier row')}, which history() lists")
        return "\n".join([*lines, self.caution] if self.caution else lines)

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "values"}
        return self._json(fields | {"row": self.values, "events_left_out": self.events_left_out})


def _how_reconstructed(explanation: Explanation | AggregateExplanation) -> list[str]:
    if explanation.hindsight:
        return ["Reconstructed with hindsight, as if nothing had come late."]
    if explanation.reconstructed:
        return [f"Reconstructed: the table was first written at {_shown(explanation.first_commit_at)}."]
    return []


def _values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in values.items())


def _shown(moment: datetime) -> str:
    return show_time(to_us(moment))


def _value(value: Any) -> str:
    if isinstance(value, datetime):
        return _shown(value)
    return reprlib.repr(value) if isinstance(value, str | bytes | list | dict) else str(value)
