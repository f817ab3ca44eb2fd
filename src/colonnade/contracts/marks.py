"""The values of the column `_checked_by`: which contract's code has run on a row, and which version of it.

A mark is `Name@digest`, where the digest is of what the code does. Code that changes no value has the bare
name, which is also how a user says that today's code has run. A feature set's mark is its request's and, if
it computes anything, `+` and a short digest of each definition. So rows serve a feature set with fewer.
"""

import hashlib
import re
from base64 import b32encode
from collections.abc import Collection
from weakref import WeakKeyDictionary

from colonnade.contracts.contract import Contract, Definition

CHECKED_BY = "_checked_by"

_DIGEST_CHARS = 5
_known: WeakKeyDictionary[type[Contract], str] = WeakKeyDictionary()


def mark_of(contract: type[Contract]) -> str:
    """The mark of rows that have passed `contract`.

    A feature set's is that of what its join runs. Stored values have had their own validators.
    """
    if contract in _known:
        return _known[contract]
    # Every check of a frame imports this file, and few need a digest.
    from colonnade.contracts.behaviour import changes_values, code_of, digest_of

    if contract.__sources__:
        computed = "".join(_digest(contract, each) for each in contract.__definitions__)
        mark = mark_of(dict(contract.__sources__)[""]) + (computed and f"+{computed}")
    else:
        codes = code_of(contract).items()
        changing = {name: code for name, code in codes if changes_values(contract, name, code)}
        mark = contract.__name__ + (f"@{digest_of(changing)}" if changing else "")
    _known[contract] = mark
    return mark


def name_in(mark: str) -> str:
    return request_in(mark).partition("@")[0]


def request_in(mark: str) -> str:
    """The part that is of the request's own code."""
    return mark.partition("+")[0]


def definitions_in(mark: str) -> list[str]:
    """The digest of each of a feature set's definitions, in their order."""
    return re.findall("." * _DIGEST_CHARS, mark.partition("+")[2])


def has_digest(mark: str) -> bool:
    return mark != name_in(mark)


def covers(mark: str, wanted: str) -> bool:
    """Whether rows with `mark` have been through all that `wanted` names."""
    return request_in(mark) == request_in(wanted) and set(definitions_in(mark)) >= set(definitions_in(wanted))


def outdated(marks: Collection[str], *current: str) -> list[str]:
    """Those of `marks` that name the same contract as the `current` ones, under other code."""
    names = set(map(name_in, current))
    return sorted(
        mark
        for mark in marks
        if has_digest(mark) and name_in(mark) in names and not any(covers(mark, each) for each in current)
    )


def _digest(contract: type[Contract], definition: Definition) -> str:
    from colonnade.contracts.behaviour import digest_of

    name = definition.name
    code = digest_of({name: contract.__derived__[name]}) if definition.kind == "derived" else ""
    digest = hashlib.sha256(f"{name}\0{definition.identity}\0{code}".encode()).digest()
    return b32encode(digest)[:_DIGEST_CHARS].decode().lower()
