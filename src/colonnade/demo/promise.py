"""A late row, a delete and an expiry, and the training rows that they must not change."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import colonnade as cn
from colonnade.demo.definitions import market, risk
from colonnade.phrases import aligned
from colonnade.testing import FakeClock


def events(store: cn.FeatureStore, clock: FakeClock) -> Iterator[str]:
    """Plays each event, and then says what it was."""

    def deliver(month_end: str, loans_issued: int) -> None:
        figures = {"loans_issued": loans_issued, "mean_amount": 11_000}
        store.put(market, {"addr_state": "CA", "month_end": month_end, **figures})

    deliver("2024-01-31", 100)
    yield "January's row arrives"
    clock.advance(days=33)
    yield "February's row is overdue"
    clock.advance(days=5)
    deliver("2024-02-29", 200)
    yield "February's row arrives, late"
    clock.advance(days=5)
    store.delete(market, "CA")
    yield "the key is deleted"
    clock.advance(days=18)
    deliver("2024-03-31", 300)
    yield "March's row arrives"
    clock.advance(days=90)
    yield "March's row has expired"


def show_that_training_equals_serving(request: Mapping[str, Any]) -> None:
    clock = FakeClock(datetime(2024, 2, 1, tzinfo=UTC))
    with cn.FeatureStore(clock=clock) as store:
        served = [(clock.now(), event, store.lookup(risk, request).row) for event in events(store, clock)]
        labels = [{**request, "asked_at": at} for at, _, _ in served]
        training = store.join(labels, risk, at="asked_at", hindsight=False)

    table = [("when", "what happened", "served", "in training")]
    for (at, event, row), trained in zip(served, training.drop("asked_at").to_dicts(), strict=True):
        if dict(row) != trained:
            raise cn.ColonnadeError(f"on {at:%Y-%m-%d}, serving returned {row} but training has {trained}")
        table.append((f"{at:%Y-%m-%d}", event, str(dict(row)["loans_issued"]), str(trained["loans_issued"])))
    print(f"loans_issued for CA:\n{aligned(table)}")
    print(f"All {len(served)} training rows equal what was served.")
