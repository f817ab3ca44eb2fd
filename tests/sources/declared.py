from datetime import UTC, datetime, timedelta

import colonnade as cn

START = datetime(2024, 1, 1, tzinfo=UTC)


class Payment(cn.Contract):
    id: int
    card: str
    at: datetime
    amount: int


class Shop(cn.Contract):
    shop: str
    country: str


def payments_from(source):
    return cn.Table("payments", Payment, key="id", event_time="at", source=source)


def shops_from(source):
    return cn.Table("shops", Shop, key="shop", source=source)


def payment(number, *, minutes=None):
    at = START + timedelta(minutes=number if minutes is None else minutes)
    return {"id": number, "card": "ada", "at": at.isoformat(), "amount": number}


def ids_in(store):
    """The id of each change in history, so that one stored twice shows twice."""
    return sorted(store.history(payments)["id"])


payments = cn.Table("payments", Payment, key="id", event_time="at")
spending = cn.Aggregate(
    "spending", payments, by="card", features={"n": cn.Count(), "spent": cn.Sum("amount")}
)
