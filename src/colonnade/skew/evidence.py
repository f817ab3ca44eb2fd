"""When a difference counts: it must be too large for chance, and large enough to matter."""

from dataclasses import dataclass, replace
from math import asin, inf, log, sqrt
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

    def thinned(self, rows_per_draw: float) -> "Rate":
        return Rate(self.count / rows_per_draw, self.total / rows_per_draw)


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """How many rows it takes to make one independent draw, where rows share the value of a table's row."""

    rows_per_draw_before: float = 1.0
    rows_now: int = 0
    # As in `LookupProfile.row_crowds`, from the smallest to the largest.
    crowds: tuple[tuple[int, int], ...] = ()
    # How many table rows make one draw. It is under 1 where training drew on the very same ones.
    weight: float = 1.0

    def rows_per_draw_now(self, among: float = inf) -> float:
        """Kish's design effect, for a group of `among` rows. A crowd far larger than that is not in it."""
        pairs = sum(size * (size - 1) * count for size, count in self.crowds if size <= 2 * among)
        rows = self.rows_now - sum(size * count for size, count in self.crowds if size > 2 * among)
        return 1 + self.weight * pairs / max(rows, 1)

    def fewest_draws(self, rows: float, *, values: int) -> float:
        """The fewest draws that could make a group of so many rows, which hold so many different values."""
        table_rows, left = 0.0, rows
        for size, count in reversed(self.crowds):
            if size <= 2 * rows:
                taken = min(count, left / size)
                table_rows, left = table_rows + taken, left - taken * size
        return max(table_rows + left, values) / self.weight if self.crowds and self.weight else inf


@dataclass(frozen=True)
class Bar:
    """The evidence that one test needs. Chance gives `nats` of it about once in e**nats tries, or less."""

    nats: float
    sharing: Sharing = Sharing()

    @classmethod
    def for_fields(cls, fields: int) -> Self:
        return cls(log(max(fields, 1) * _TESTS_PER_FIELD / FALSE_ALARM_BUDGET))

    def among(self, tries: float) -> Self:
        """The bar for the best of several tries."""
        return replace(self, nats=self.nats + log(max(tries, 1)))

    @property
    def by_rows(self) -> Self:
        """The bar for what no choice of table rows would explain, for which every row is evidence."""
        return type(self)(self.nats)

    def differs(self, before: Rate, now: Rate, *, values: int = 1) -> bool:
        """`values` is how many different ones the rows counted now are known to hold."""
        sharing = self.sharing
        before, rows_per_draw = before.thinned(sharing.rows_per_draw_before), sharing.rows_per_draw_now()
        if now.share > before.share:
            # One hot key can make a large share, and it takes only one unusual draw to do so.
            draws = sharing.fewest_draws(now.count, values=values)
            if draws * log((before.total + 1) / (before.count + 1)) <= self.nats:
                return False
            rows_per_draw = min(
                sharing.rows_per_draw_now(now.count), 1 + sharing.weight * now.count / max(values, 1)
            )
        now = now.thinned(rows_per_draw)
        pooled = Rate(before.count + now.count, before.total + now.total)
        return _log_likelihood(before) + _log_likelihood(now) - _log_likelihood(pooled) > self.nats

    def rose(self, before: Rate, now: Rate, *, by: float, values: int = 1) -> bool:
        return now.share - before.share >= by and self.differs(before, now, values=values)

    def moved(self, before: Rate, now: Rate) -> bool:
        effect = 2 * abs(asin(sqrt(now.share)) - asin(sqrt(before.share)))
        return effect >= _MIN_RATE_EFFECT and self.differs(before, now)

    def variance(self, rows_before: float, rows_now: float) -> float:
        """Of the difference between two samples' means, if one draw has a variance of 1."""
        sharing = self.sharing
        return sharing.rows_per_draw_before / rows_before + sharing.rows_per_draw_now(rows_now) / rows_now

    def noise(self, rows_before: float, rows_now: float) -> float:
        """The share of rows that chance alone can seem to move between two samples (Hoeffding's bound)."""
        return sqrt(self.nats / 2 * self.variance(rows_before, rows_now))


def _log_likelihood(rate: Rate) -> float:
    return sum(part * log(part / rate.total) for part in (rate.count, rate.total - rate.count) if part > 0)
