"""Definitions with computed features, for the tests of each door: a window, a hop and a derived feature."""

from datetime import datetime
from typing import Literal

import colonnade as cn


class Payment(cn.Contract):
    payment_id: str
    card: str
    shop: str
    at: datetime
    amount: float
    status: Literal["paid", "declined"] = "paid"


class Shop(cn.Contract):
    shop: str
    country: str
    updated_at: datetime


class Country(cn.Contract):
    country: str
    risk: float
    updated_at: datetime


class Attempt(cn.Contract):
    card: str
    shop: str
    at: datetime
    amount: float


class Reading(cn.Contract):
    sensor: str
    at: datetime
    celsius: float


def share(amount: float, spent_7d: float) -> float:
    return amount / (amount + spent_7d)


payments = cn.Table("payments", Payment, key="payment_id", event_time="at")
shops = cn.Table("shops", Shop, key="shop", event_time="updated_at")
countries = cn.Table("countries", Country, key="country", event_time="updated_at")
readings = cn.Table("readings", Reading, key=("sensor", "at"), event_time="at")

activity = cn.Aggregate(
    "activity",
    payments,
    by="card",
    features={
        "payments_1h": cn.Count(within="1h"),
        "spent_7d": cn.Sum("amount", within="7d", where={"status": "paid"}),
        "idle_s": cn.SinceLast(),
    },
)
sales = cn.Aggregate("sales", payments, by="shop", features={"takings": cn.Sum("amount")})
visits = cn.Aggregate("visits", payments, by=("shop", "card"), features={"times": cn.Count()})
warmth = cn.Aggregate("warmth", readings, by="sensor", features={"mean_1h": cn.Mean("celsius", within="1h")})

fraud = cn.FeatureSet("fraud", request=Attempt, at="at", tables=[activity, shops, countries], derived=[share])
