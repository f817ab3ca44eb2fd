"""Tells a fall in a model's quality from chance, however many periods are looked at.

Each period is compared with training, and with the periods before it. So are the latest 2, 4, 8 and so on
together, in which a small fall shows. All those comparisons share one chance of a false alarm.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, groupby, islice
from math import sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

from colonnade.model.metrics import SHARES, Figure

#: The chance of a false alarm, for each of the two metrics that a model may be tested by.
FALSE_ALARMS = 0.005

Reference = Literal["training", "earlier periods"]


class Loss(NamedTuple):
    """A loss, such as the squared error or 1 - AUC, summed over rows, so that periods can be added."""

    weight: float = 0
    total: float = 0
    variance: float = 0

    @classmethod
    def of(cls, metric: str, figure: Figure) -> Self:
        value, error, weight = figure.value, figure.error, figure.weight
        loss, error = (value**2, 2 * value * error) if metric == "RMSE" else (value, error)
        loss = 1 - loss if metric in SHARES else loss
        return cls(weight, weight * loss, (weight * error) ** 2)

    def plus(self, other: "Loss") -> "Loss":
        return Loss(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    @property
    def mean(self) -> float:
        return self.total / self.weight

    def value(self, metric: str) -> float:
        return 1 - self.mean if metric in SHARES else sqrt(self.mean) if metric == "RMSE" else self.mean


class FallenRun(NamedTuple):
    """The periods from `start` to before `stop`, with their figure and the one that it fell from."""

    start: int
    stop: int
    value: float
    before: float
    against: Reference


def falls(
    metric: str, periods: Sequence[Figure], training: Figure | None, *, tolerance: float
) -> Iterator[FallenRun]:
    """The runs in which the error is higher by more than the share `tolerance`, and not by chance."""
    losses = [Loss.of(metric, each) for each in periods]
    earlier = list(accumulate(losses, Loss.plus, initial=Loss()))
    count = len(losses)
    latest = [(count - 2**power, count) for power in range(1, count.bit_length())]
    comparisons = (count + len(latest)) * (2 if training else 1)
    z = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(comparisons, 1))

    def pooled(start: int, stop: int) -> Loss:
        return reduce(Loss.plus, losses[start:stop])

    def fall(start: int, stop: int) -> FallenRun | None:
        now = pooled(start, stop)
        references: dict[Reference, Loss] = {"training": Loss.of(metric, training)} if training else {}
        if start:
            references["earlier periods"] = earlier[start]
        for against, was in references.items():
            # The larger spread, since a small sample that missed the rare large errors shows too little.
            spread = max(each.variance / each.weight for each in (now, was))
            is_sure = now.mean - was.mean > z * sqrt(spread / now.weight + spread / was.weight)
            if is_sure and now.mean > was.mean * (1 + tolerance) ** (2 if metric == "RMSE" else 1):
                return FallenRun(start, stop, now.value(metric), was.value(metric), against)
        return None

    singles = [fall(place, place + 1) for place in range(count)]
    for _, neighbours in groupby(singles, bool):
        if runs := list(filter(None, neighbours)):
            first, stop = runs[0], runs[-1].stop
            yield first._replace(stop=stop, value=pooled(first.start, stop).value(metric))
    together = (fall(start, stop) for start, stop in latest if not any(singles[start:]))
    yield from islice(filter(None, together), 1)
