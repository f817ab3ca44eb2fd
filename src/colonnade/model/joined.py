"""Refuses rows that did not come from a feature set's join under the model's code.

A feature set's contract runs no validators, so only `_checked_by` shows that the request's have run.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from colonnade.contracts import Contract
from colonnade.contracts.marks import CHECKED_BY, has_digest, mark_of, name_in, outdated
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.contracts.frames import CheckedBatch


def join_mark(contract: type[Contract]) -> str | None:
    """The mark that a join gives today. None unless `contract` is a feature set's own."""
    return mark_of(contract) if contract.__sources__ else None


def marks_in(data: object, batch: CheckedBatch) -> set[str]:
    """The marks of a batch of `data`. Instances of the contract, as lookups give them, need none."""
    if isinstance(data, list | tuple) and all(isinstance(row, Contract) for row in data):
        return set()
    if (marks := batch.marks()) is not None:
        return set(marks.unique())
    return {""} if batch.size > batch.rejected_count else set()


def require_joined(marks: Collection[str], *, accepted: Sequence[str], feature_set: str, fix: str) -> None:
    """`marks` are the rows', and `accepted` those of the model's code. `fix` is the cure for other code."""
    request = name_in(accepted[0])
    if other := outdated(marks, *accepted):
        raise UsageError(
            f'the rows were joined to "{feature_set}" under other code of {request}: their {CHECKED_BY} is '
            f'"{other[0]}", not "{accepted[0]}"; {fix}'
        )
    if any(map(has_digest, accepted)) and not set(marks) <= {request, *accepted}:
        raise UsageError(
            f"{request} changes values in Python, and not every row has the {CHECKED_BY} which shows that it "
            f'has run. Join the raw rows to the feature set "{feature_set}" and keep that column, or pass '
            f"a lookup's .row. If the rows have been through today's {request}, set {CHECKED_BY} to "
            f'"{request}"'
        )
