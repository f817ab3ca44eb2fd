"""When a difference counts: it must be too large for chance, and large enough to matter."""

from dataclasses import dataclass
from math import asin, log, sqrt
from typing import Self

# The chance of any false finding that a whole report may have. The bounds used are loose, so it has less.
FALSE_ALARM_BUDGET = 0.01
_TESTS_PER_FIELD = 6

# Values that training never held matter from this share of the rows on.
MIN_STRAY_SHARE = 0.001
# A distribution has shifted when this share of its rows would have to move to undo the change.
MIN_MOVED_SHARE = 0.1
# Cohen's h. A rate has moved from 0% at 0.6%, from 10% at 15%, and from 50% at 57.5%.
_MIN_RATE_EFFECT = 0.15


@dataclass(frozen=True)
class Rate:
    count: float
    total: float

    @property
    def share(self) -> float:
        return self.count / self.total if self.total else 0.0


@dataclass(frozen=True)
class Bar:
    """The evidence that one test needs. Chance gives `nats` of it about once in e**nats tries, or less."""

    nats: float

    @classmethod
    def for_fields(cls, fields: int) -> Self:
        return cls(log(max(fields, 1) * _TESTS_PER_FIELD / FALSE_ALARM_BUDGET))

    def among(self, tries: float) -> Self:
        """The bar for the best of several tries."""
        return type(self)(self.nats + log(max(tries, 1)))

    def differs(self, before: Rate, now: Rate) -> bool:
        pooled = Rate(before.count + now.count, before.total + now.total)
        return _log_likelihood(before) + _log_likelihood(now) - _log_likelihood(pooled) > self.nats

    def rose(self, before: Rate, now: Rate, *, by: float) -> bool:
        return now.share - before.share >= by and self.differs(before, now)

    def moved(self, before: Rate, now: Rate) -> bool:
        effect = 2 * abs(asin(sqrt(now.share)) - asin(sqrt(before.share)))
        return effect >= _MIN_RATE_EFFECT and self.differs(before, now)

    def noise(self, rows: float, other_rows: float) -> float:
        """The share of rows that chance alone can seem to move between two samples (Hoeffding's bound)."""
        return sqrt(self.nats / 2 * (1 / rows + 1 / other_rows))


def _log_likelihood(rate: Rate) -> float:
    return sum(part * log(part / rate.total) for part in (rate.count, rate.total - rate.count) if part > 0)
