"""A write means the same, and is as whole, whichever endpoint it comes through."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import model_validator

from colonnade import Contract, FeatureStore, Format, Table
from tests.server.records import problems


class Shop(Contract):
    shop: str
    day: Annotated[date, Format("%d/%m/%Y")]


class Owner(Contract):
    owner: str
    day: Annotated[date, Format("%d/%m/%Y")]


class Visit(Contract, timezone="Asia/Tokyo"):
    shop: str
    at: datetime


class Daily(Contract, timezone="Pacific/Kiritimati"):
    shop: str
    day: date


shops = Table("shops", Shop, key="shop", event_time="day")
owners = Table("owners", Owner, key="owner", event_time="day")
visits = Table("visits", Visit, key="shop", event_time="at")
daily = Table("daily", Daily, key="shop", event_time="day")


@pytest.fixture
def client(serve):
    return serve(tables=[shops, owners, visits, daily], push_sources={"both": ["shops", "owners"]})


def push(client, source, **row):
    return client.post("/push", json={"push_source_name": source, "df": {k: [v] for k, v in row.items()}})


def test_a_push_that_its_second_table_refuses_writes_nothing(client, store):
    before = store.tables()
    response = push(client, "both", shop="a", owner="x" * 1000, day="16/01/2023")
    assert [(row, field) for row, field, _ in problems(response)] == [(0, "owner")]
    assert store.tables() == before


def test_a_push_that_fails_inside_its_transaction_writes_nothing(client, store):
    store.put(Table("owners", Shop, key="shop", event_time="day"), {"shop": "a", "day": "16/01/2023"})
    before = store.tables()
    assert push(client, "both", shop="a", owner="b", day="16/01/2023").status_code == 409
    assert store.tables() == before
    assert push(client, "shops", shop="a", day="16/01/2023").status_code == 200
    assert store.get(shops, "a").day == date(2023, 1, 16)


@pytest.mark.parametrize("door", ["http", "command", "python"])
def test_a_delete_s_time_is_spelled_as_a_row_s(client, store, cli, door):
    with FeatureStore(store.location) as now:
        client.post("/tables/shops/rows", json={"shop": "a", "day": "01/02/2023"})
        if door == "http":
            client.delete("/tables/shops/rows?shop=a&day=02/03/2023")
        elif door == "command":
            Path("features.py").write_text(f"from {__name__} import shops")
            cli("delete", "shops", "a", "--event-time", "02/03/2023")
        else:
            now.delete(shops, "a", event_time="02/03/2023")
        assert now.history(shops)["day"].to_list() == [date(2023, 2, 1), date(2023, 3, 2)]


def test_a_feast_time_that_two_zones_claim_is_refused(client, store):
    assert problems(push(client, "visits", shop="a", at="2023-06-01 09:00")) == [
        (0, "at", "2023-06-01 09:00")
    ]
    assert push(client, "visits", shop="a", at="1 Jun 2023 09:00").status_code == 422
    push(client, "visits", shop="a", at="2023-06-01 09:00+09:00")
    push(client, "visits", shop="b", event_timestamp="2023-06-01T00:00:00")
    assert [row.at for row in store.get_many(visits, ["a", "b"])] == [datetime(2023, 6, 1, tzinfo=UTC)] * 2


def test_today_s_date_east_of_greenwich_is_not_in_the_future(client, clock):
    clock.advance(hours=12)
    assert client.post("/tables/daily/rows", json={"shop": "a", "day": "2024-01-02"}).status_code == 200
    assert client.post("/tables/daily/rows", json={"shop": "a", "day": "2024-01-03"}).status_code == 422


def test_a_key_that_a_model_validator_rewrites_is_refused(serve):
    class Lowered(Shop):
        @model_validator(mode="before")
        @classmethod
        def lower(cls, record):
            return record | {"shop": record["shop"].lower()}

    client = serve(tables=[Table("shops", Lowered, key="shop", event_time="day")])
    rows = [{"shop": shop, "day": "16/01/2023"} for shop in ("bo", "Ada")]
    assert [each[:2] for each in problems(client.post("/tables/shops/rows", json=rows))] == [(1, "shop")]
    assert push(client, "shops", **rows[1]).status_code == 422
    assert client.post("/tables/shops/rows", json=rows[0]).status_code == 200
