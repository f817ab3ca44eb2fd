"""When a difference counts: it must be too large for chance, and large enough to matter."""

from dataclasses import dataclass, replace
from math import asin, log, sqrt
from typing import Self

from colonnade.skew.profile.profiles import Rate

# The chance of any false finding that a whole report may have. The bounds used are loose, so it has less.
FALSE_ALARM_BUDGET = 0.01
_TESTS_PER_FIELD = 6

# Values that training never held matter from this share of the rows on.
MIN_STRAY_SHARE = 0.001
# A distribution has shifted when this share of its rows would have to move to undo the change.
MIN_MOVED_SHARE = 0.1
# Cohen's h. A rate has moved from 0% at 0.6%, from 10% at 15%, and from 50% at 57.5%.
_MIN_RATE_EFFECT = 0.15


@dataclass(frozen=True, kw_only=True)
class DesignEffect:
    """Kish's design effect: how many rows make one independent draw, when rows come in clusters."""

    training: float = 1.0
    now: float = 1.0
    # How many of the table's rows make one current draw.
    table_rows: float = 1.0

    def among(self, rows: float, *, values: int) -> Self:
        """For a group of rows that hold so many different values, and so as many rows of the table."""
        return replace(self, now=min(self.now, 1 + self.table_rows * rows / max(values, 1)))


@dataclass(frozen=True)
class Significance:
    """A significance level of e**-nats, and the tests that use it."""

    nats: float
    design: DesignEffect = DesignEffect()

    @classmethod
    def for_fields(cls, fields: int) -> Self:
        return cls(log(max(fields, 1) * _TESTS_PER_FIELD / FALSE_ALARM_BUDGET))

    def among(self, tries: float) -> Self:
        """Bonferroni's correction, for the best of several tries."""
        return replace(self, nats=self.nats + log(max(tries, 1)))

    @property
    def by_rows(self) -> Self:
        """With every row as a draw, for what no choice of table rows would explain."""
        return type(self)(self.nats)

    def differs(self, before: Rate, now: Rate) -> bool:
        """The G-test of two rates, with Rao and Scott's correction: counts are divided by design effects."""
        before, now = _effective(before, self.design.training), _effective(now, self.design.now)
        pooled = Rate(before.count + now.count, before.total + now.total)
        return _log_likelihood(before) + _log_likelihood(now) - _log_likelihood(pooled) > self.nats

    def rose(self, before: Rate, now: Rate, *, by: float) -> bool:
        return now.share - before.share >= by and self.differs(before, now)

    def moved(self, before: Rate, now: Rate) -> bool:
        effect = 2 * abs(asin(sqrt(now.share)) - asin(sqrt(before.share)))
        return effect >= _MIN_RATE_EFFECT and self.differs(before, now)

    def variance(self, rows_before: float, rows_now: float) -> float:
        """Of the difference between two samples' means, if one draw has a variance of 1."""
        return self.design.training / rows_before + self.design.now / rows_now

    def noise(self, rows_before: float, rows_now: float) -> float:
        """The share of rows that chance alone can seem to move between two samples (Hoeffding's bound)."""
        return sqrt(self.nats / 2 * self.variance(rows_before, rows_now))


def _effective(rate: Rate, design_effect: float) -> Rate:
    return Rate(rate.count / design_effect, rate.total / design_effect)


def _log_likelihood(rate: Rate) -> float:
    return sum(part * log(part / rate.total) for part in (rate.count, rate.total - rate.count) if part > 0)
