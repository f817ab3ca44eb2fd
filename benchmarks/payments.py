"""The declarations that the windows benchmarks use. The server reads this as its definitions file."""

from datetime import datetime

import colonnade as cn
from benchmarks.windows import DERIVED, FEATURES, SPANS


class Payment(cn.Contract):
    payment: int
    card: int
    at: datetime
    known_at: datetime
    amount: float


class Attempt(cn.Contract):
    card: int
    at: datetime
    amount: float


def window(function, span):
    if function == "count":
        return cn.Count(within=SPANS[span])
    return {"sum": cn.Sum, "mean": cn.Mean, "max": cn.Max}[function]("amount", within=SPANS[span])


payments = cn.Table("payments", Payment, key="payment", event_time="at", available_at="known_at")
activity = cn.Aggregate(
    "activity", payments, by="card", features={name: window(*name.split("_")) for name in FEATURES}
)
fraud = cn.FeatureSet("fraud", request=Attempt, at="at", tables=[activity], derived=DERIVED)
