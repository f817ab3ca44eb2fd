"""A late loan, a correction and a delete, and the training rows that they must not change."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import colonnade as cn
from colonnade.demo.definitions import loans, risk
from colonnade.phrases import aligned
from colonnade.testing import FakeClock


def events(store: cn.FeatureStore, clock: FakeClock) -> Iterator[str]:
    """Plays each event, and then says what it was."""

    def deliver(loan_id: int, issue_d: str, addr_state: str = "CA") -> None:
        terms = {"loan_amnt": 11_000, "int_rate": 9.0 + loan_id}
        store.put(loans, {"loan_id": loan_id, "issue_d": issue_d, "addr_state": addr_state, **terms})

    deliver(1, "2024-01-30")
    deliver(2, "2024-01-31")
    deliver(3, "2024-01-31")
    yield "three loans arrive"
    clock.advance(days=3)
    yield "a fourth, of 2 February, is overdue"
    clock.advance(days=2)
    deliver(4, "2024-02-02")
    yield "it arrives, late"
    clock.advance(days=2)
    deliver(2, "2024-01-31", addr_state="NY")
    yield "one is corrected: it was in NY"
    clock.advance(days=2)
    store.delete(loans, 3)
    yield "one is deleted"
    clock.advance(days=21)
    yield "the first has left the window"


def show_that_training_equals_serving(request: Mapping[str, Any]) -> None:
    clock = FakeClock(datetime(2024, 2, 1, tzinfo=UTC))
    with cn.FeatureStore(clock=clock) as store:
        served = [(clock.now(), event, store.lookup(risk, request).row) for event in events(store, clock)]
        labels = [{**request, "asked_at": at} for at, _, _ in served]
        training = store.join(labels, risk, at="asked_at", hindsight=False)

    table = [("when", "what happened", "served", "in training")]
    for (at, event, row), trained in zip(
        served, training[list(risk.contract.model_fields)].to_dicts(), strict=True
    ):
        if dict(row) != trained:
            raise cn.ColonnadeError(f"on {at:%Y-%m-%d}, serving returned {row} but training has {trained}")
        table.append((f"{at:%Y-%m-%d}", event, str(dict(row)["loans_issued"]), str(trained["loans_issued"])))
    print(f"loans_issued for CA:\n{aligned(table)}")
    print(f"All {len(served)} training rows equal what was served.")
