"""Refuses rows that did not come from a feature set's join under the model's code.

A feature set's contract runs no validators, so only `_checked_by` shows that the request's have run, and
which windows and functions made the computed features.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from colonnade.contracts import Contract, Description
from colonnade.contracts.marks import (
    CHECKED_BY,
    definitions_in,
    has_digest,
    mark_of,
    name_in,
    outdated,
    request_in,
)
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.contracts.frames import CheckedBatch


def join_mark(contract: type[Contract], description: Description) -> str | None:
    """The `_checked_by` that a join gives, cut down to `description`'s features. None for a plain class."""
    if not contract.__sources__:
        return None
    mark = mark_of(contract)
    digests = dict(zip((each.name for each in contract.__definitions__), definitions_in(mark), strict=True))
    kept = "".join(digests.get(each.name, "") for each in description.definitions)
    return request_in(mark) + (kept and f"+{kept}")


def marks_in(data: object, batch: CheckedBatch) -> set[str]:
    """The marks of a batch of `data`. Instances of the contract, as lookups give them, need none."""
    if isinstance(data, list | tuple) and all(isinstance(row, Contract) for row in data):
        return set()
    if (marks := batch.marks()) is not None:
        return set(marks.unique())
    return {""} if batch.size > batch.rejected_count else set()


def require_joined(
    marks: Collection[str], *, accepted: Sequence[str], description: Description, fix: str
) -> None:
    """Raise unless each of the rows' `marks` is `accepted`. `fix` is the advice if other code made them."""
    wanted, feature_set = accepted[0], description.name
    request = name_in(wanted)
    for mark in outdated(marks, *accepted):
        if request_in(mark) != request_in(wanted):
            raise UsageError(
                f'the rows were joined to "{feature_set}" under other code of {request}: their {CHECKED_BY} '
                f'is "{request_in(mark)}", not "{request_in(wanted)}"; {fix}'
            )
        digests = zip(description.definitions, definitions_in(wanted), strict=False)
        names = ", ".join(each.name for each, digest in digests if digest not in definitions_in(mark))
        raise UsageError(
            f'the rows were joined to "{feature_set}" under another definition of {names}, as their '
            f"{CHECKED_BY} shows; {fix}"
        )
    if any(map(has_digest, accepted)) and not set(map(name_in, marks)) <= set(map(name_in, accepted)):
        need, done = (
            (f"{request} changes values in Python", "that it has run")
            if has_digest(request_in(wanted))
            else (f'"{feature_set}" computes features', "how they were computed")
        )
        raise UsageError(
            f"{need}, and not every row has the {CHECKED_BY} which shows {done}. Join the raw rows to the "
            f'feature set "{feature_set}" and keep that column, or pass a lookup\'s .row. If the rows have '
            f'been through today\'s code, set {CHECKED_BY} to "{request}"'
        )
