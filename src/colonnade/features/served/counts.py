"""Counts by the minute, which all of a store's servers add to: requests, refusals and lost predictions."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from colonnade.features.served.segments import Segments
from colonnade.store.engines import Engine
from colonnade.store.reserved import INTERNAL_PREFIX

Topic = Literal["requests", "refusals", "lost"]
#: A topic, a minute since 1970, and the labels of one count.
Counted = tuple[Topic, int, tuple[str, ...]]

_Row = list[tuple[tuple[str, ...], int]]


class Count(NamedTuple):
    """How often something happened in the minute that starts at `time_s`."""

    time_s: float
    labels: tuple[str, ...]
    count: int  # type: ignore[assignment]


class Counts:
    """A row for each topic and minute. Labels come from definitions and never from a request."""

    def __init__(self, engine: Engine) -> None:
        self._rows = Segments(engine, f"{INTERNAL_PREFIX}counts")

    def __call__(
        self, topic: Topic, *, since_s: float | None = None, until_s: float | None = None
    ) -> list[Count]:
        """The counts of each minute that overlaps the period, oldest first."""
        stop = f"{topic}/:" if until_s is None else _key(topic, -int(-until_s // 60))
        rows = self._rows.rows(_key(topic, int((since_s or 0) // 60)), stop, _Row)
        return [Count(60.0 * int(key.partition("/")[2]), *each) for key, row in rows.items() for each in row]

    def add(self, counts: Mapping[Counted, int]) -> None:
        rows: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        for (topic, minute, labels), count in counts.items():
            rows[_key(topic, minute)][labels] += count
        for key, row in rows.items():
            row.update(dict(self._rows.row(key, _Row) or ()))
        self._rows.write({key: list(row.items()) for key, row in rows.items()})

    def older(self, topic: Topic, *, than_s: float) -> list[str]:
        return list(self._rows.rows(_key(topic, 0), _key(topic, int(than_s // 60)), _Row))

    def remove(self, keys: list[str]) -> None:
        self._rows.write(dict.fromkeys(keys))


def _key(topic: Topic, minute: int) -> str:
    return f"{topic}/{max(minute, 0):010d}"
