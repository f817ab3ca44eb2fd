"""Records as JSON spells them, and what a store holds when a test begins."""

from datetime import timedelta

from tests.server.definitions import borrowers, market

JSON = {"content-type": "application/json"}


def borrower(borrower_id, updated_at, **fields):
    return {"borrower_id": borrower_id, "updated_at": updated_at.isoformat(), "income": 45000} | fields


def loan(**fields):
    return {"borrower_id": 1, "state": "CA", "purpose": "car", "amount": 10000} | fields


def oddment(**fields):
    return {
        "serial": 7,
        "seen_at": "2023-12-31T10:00:00Z",
        "day": "2023-12-31",
        "opens": "09:30:00",
        "lasts": "PT1H30M",
        "price": "12.50",
        "token": "12345678-1234-5678-1234-567812345678",
        "colour": "red",
        "grade": 2,
        "active": True,
        "blob": "_wA=",
        "embedding": [0.1, -2.5],
        "size": {"width": 1.5, "photo": "AAE="},
        "label": "é\n<b>",
    } | fields


def fill(store, now):
    """Borrower 1 is served, 2 has expired and 3 is deleted."""
    hours_ago = {1: 1, 2: 48, 3: 1}
    store.put_many(borrowers, [borrower(key, now - timedelta(hours=age)) for key, age in hours_ago.items()])
    store.delete(borrowers, 3)
    rates = [
        {"state": "CA", "purpose": each, "month_end": "2023-11-30", "rate": 10.65}
        for each in ("car", "house")
    ]
    store.put_many(market, rates)


def problems(response):
    """Each error of a 422 as its row, field and value."""
    assert response.status_code == 422, response.text
    return [(each["row"], each["field"], each["value"]) for each in response.json()["errors"]]
