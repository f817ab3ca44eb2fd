"""Ranges of keys, and the live rows inside one."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from colonnade.errors import UsageError
from colonnade.store.codec import StoredRow
from colonnade.store.limits import checked_key
from colonnade.store.values import Row

_LAST_BEFORE_SURROGATES, _FIRST_AFTER_SURROGATES = "\ud7ff", "\ue000"


@dataclass(frozen=True)
class KeyRange:
    """The keys with `start <= key < stop`, where `None` is no limit."""

    start: str
    stop: str | None

    @classmethod
    def between(
        cls,
        start: str | None,
        end: str | None,
        *,
        inclusive_start: bool,
        inclusive_end: bool,
        prefix: str | None,
    ) -> "KeyRange":
        starts: list[str] = []
        stops: list[str] = []
        if start is not None:
            starts.append(checked_key(start) if inclusive_start else _next_key(checked_key(start)))
        if end is not None:
            stops.append(_next_key(checked_key(end)) if inclusive_end else checked_key(end))
        if prefix is not None:
            starts.append(checked_key(prefix))
            if stop := _past_prefix(prefix):
                stops.append(stop)
        return cls(max(starts, default=""), min(stops, default=None))


def live_rows(
    pages: Iterable[Iterable[tuple[str, bytes | None]]],
    clock: Callable[[], float],
    unpacker: Callable[[], Callable[[bytes], StoredRow]],
) -> Iterator[Row]:
    for page in pages:
        now_s, unpack = clock(), unpacker()
        for key, packed in page:
            if packed is not None and (values := (stored := unpack(packed)).live_values(now_s)):
                yield Row(key, values, stored)


def filtered(
    rows: Iterable[Row], names: frozenset[str], where: Callable[[Row], object] | None
) -> Iterator[Row]:
    """`where` sees the whole row. What passes is cut down to `names`, and left out if it has none."""
    for row in rows:
        if (cut := row.only(names)) and (where is None or where(row)):
            yield cut


def limited(rows: Iterator[Row], limit: int | None) -> Iterator[Row]:
    if limit is None:
        return rows
    if type(limit) is not int or limit < 0:
        raise UsageError(f"limit {limit!r} is not a count; give an int from 0, or None for every row")
    return islice(rows, min(limit, sys.maxsize))


def _next_key(key: str) -> str:
    return key + "\0"


def _past_prefix(prefix: str) -> str | None:
    """The first key after all that start with `prefix`, if there is one."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    last = stem[-1]
    return stem[:-1] + (_FIRST_AFTER_SURROGATES if last == _LAST_BEFORE_SURROGATES else chr(ord(last) + 1))
