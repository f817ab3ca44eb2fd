"""A kept store and a kept model with computed features, so that no stored digest or layout changes unseen.

Never write them again. `python -m tests.features.storage.test_computed_format FOLDER` writes a new pair.
"""

import math
import shutil
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field

import colonnade as cn
from colonnade.model import ContractDriftError
from colonnade.testing import FakeClock

FORMATS = Path(__file__).parents[2] / "formats"
STORE, MODEL = "features-v2-computed.db", "model-2-computed.model"
NOON = datetime(2024, 3, 4, 12, tzinfo=UTC)
RECEIPT = "1709553600000000/payments:1@ea743cbd.0/shops:2@d9278de1.0"


class Payment(cn.Contract):
    payment: int
    card: str
    shop: str
    at: datetime
    amount: float
    fee: Decimal = Field(max_digits=6, decimal_places=2)


class Shop(cn.Contract):
    shop: str
    at: datetime
    risk: float


class Attempt(cn.Contract):
    card: Annotated[str, cn.Id()]
    at: datetime
    amount: float = Field(gt=0)


def share(amount: float, spent: float) -> float:
    return amount / (amount + spent)


def is_night(now: datetime) -> bool:
    return now.hour < 6


payments = cn.Table("payments", Payment, key="payment", event_time="at")
shops = cn.Table("shops", Shop, key="shop", event_time="at")


def activity(within="2h"):
    features = {
        "count": cn.Count(),
        "spent": cn.Sum("amount", within=within),
        "fees": cn.Sum("fee", where={"shop": ["s0", "s1"]}),
        "mean": cn.Mean("amount"),
        "spread": cn.Std("amount"),
        "least": cn.Min("amount"),
        "most": cn.Max("amount"),
        "shops": cn.Distinct("shop"),
        "shop": cn.Last("shop"),
        "idle_s": cn.SinceLast(),
    }
    return cn.Aggregate("activity", payments, by="card", features=features)


def fraud(*, within="2h", derived=share):
    tables = [activity(within).select("spent", "shop"), shops]
    return cn.FeatureSet("fraud", request=Attempt, at="at", tables=tables, derived=[derived, is_night])


def payment(n, card="ada"):
    """Payment `n` is `n` minutes before noon."""
    at = NOON - timedelta(minutes=n)
    return {"payment": n, "card": card, "shop": f"s{n % 3}", "at": at, "amount": n / 4, "fee": "0.05"}


def attempt(minutes=0, amount=185.0):
    return {"card": "ada", "at": NOON - timedelta(minutes=minutes), "amount": amount}


def write_samples(folder):
    """Ada has a tree and Bo only a tail. The receipt is of the first writer, and a second one follows."""
    clock = FakeClock(NOON)
    with cn.FeatureStore(folder / STORE, clock=clock) as store:
        store.ingest(payments, [*map(payment, range(1, 401)), payment(999, "bo")])
        store.ingest(shops, [{"shop": f"s{n}", "at": NOON - timedelta(days=1), "risk": n} for n in range(3)])
        store.apply(activity())
        print("receipt:", store.lookup(fraud(), attempt()).receipt)
        labels = [attempt(n, 1.0 + n % 7) | {"bad": n % 7 > 3} for n in range(1, 201)]
        cn.fit(store.join(labels, fraud()), contract=fraud().contract, target="bad").save(folder / MODEL)
    clock.advance(minutes=1)
    with cn.FeatureStore(folder / STORE, clock=clock) as store:
        store.update(payments, 100, {"amount": 125.0})
        store.delete(payments, 400)


@pytest.fixture
def kept(tmp_path):
    clock = FakeClock(NOON + timedelta(minutes=2))
    with cn.FeatureStore(shutil.copy(FORMATS / STORE, tmp_path), clock=clock) as store:
        yield store


def test_a_kept_aggregate_is_found_by_its_digest_and_read_from_its_tree(kept):
    assert kept.apply(activity()).unchanged == ("activity",)
    (nodes,) = (family for name, family in kept.engine.families().items() if ":nodes/" in name)
    assert any(kept.engine.scan(nodes, "ada/", "ada0"))
    amounts = [125.0 if n == 100 else n / 4 for n in range(1, 400)]
    mean = sum(amounts) / 399
    assert vars(kept.get(activity(), "ada")) == {
        "card": "ada",
        "count": 399,
        "spent": sum(amounts[:118]),
        "fees": Decimal("13.30"),
        "mean": mean,
        "spread": pytest.approx(math.sqrt(sum((each - mean) ** 2 for each in amounts) / 398), rel=1e-12),
        "least": 0.25,
        "most": 125.0,
        "shops": 3,
        "shop": "s1",
        "idle_s": 180.0,
    }
    assert kept.get(activity(), "bo").count == 1
    assert kept.verify().to_json() == {"tables": 2, "keys": 404, "changes": 406, "aggregates": 1}


def test_a_kept_aggregate_follows_writes_and_a_receipt_of_an_ended_term_replays(kept):
    kept.put_many(payments, map(payment, range(401, 601)))
    kept.erase(activity(), "bo")
    kept.compact()
    assert (kept.get(activity(), "ada").count, kept.verify().aggregates) == (599, 1)
    joined = kept.join([attempt() | {"receipt": RECEIPT}], fraud(), receipts="receipt")
    assert joined.select("spent", "shop", "risk", "share").row(0) == (1815.0, "s1", 1.0, 0.0925)


def test_a_kept_model_knows_its_window_and_its_functions(kept):
    model = cn.Model.load(FORMATS / MODEL, contract=fraud().contract)
    row = kept.lookup(fraud(), attempt(amount=6.0)).row
    assert model.score(row).probability == pytest.approx(0.9999750293661169, rel=1e-12)

    def edited(amount: float, spent: float) -> float:
        return amount / (amount + spent + 1)

    edited.__name__ = "share"
    for changed, name in ((fraud(within="3h"), "spent"), (fraud(derived=edited), "share")):
        with pytest.raises(ContractDriftError, match=f"{name}: "):
            cn.Model.load(FORMATS / MODEL, contract=changed.contract)


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
