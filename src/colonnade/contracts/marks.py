"""The values of the column `_checked_by`: which contract's code has run on a row, and which version of it.

A mark is `Name@digest`, where the digest is of what the code does. Code that changes no value has the bare
name, which is also how a user says that today's code has run.
"""

from collections.abc import Collection
from weakref import WeakKeyDictionary

from colonnade.contracts.behaviour import changes_values, code_of, digest_of
from colonnade.contracts.contract import Contract

CHECKED_BY = "_checked_by"

_known: WeakKeyDictionary[type[Contract], str] = WeakKeyDictionary()


def mark_of(contract: type[Contract]) -> str:
    """The mark of rows that have passed `contract`.

    A feature set's is that of the code which its join runs, the request's. Stored values have had theirs.
    """
    if contract.__sources__:
        return mark_of(dict(contract.__sources__)[""])
    if contract not in _known:
        codes = code_of(contract).items()
        changing = {name: code for name, code in codes if changes_values(contract, name, code)}
        _known[contract] = contract.__name__ + (f"@{digest_of(changing)}" if changing else "")
    return _known[contract]


def name_in(mark: str) -> str:
    return mark.partition("@")[0]


def has_digest(mark: str) -> bool:
    return "@" in mark


def outdated(marks: Collection[str], *current: str) -> list[str]:
    """Those of `marks` that name the same contract as the `current` ones, under other code."""
    names = set(map(name_in, current))
    return sorted(
        mark for mark in marks if has_digest(mark) and name_in(mark) in names and mark not in current
    )
