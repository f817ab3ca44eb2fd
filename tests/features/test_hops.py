"""A table's key may be a field of another table, or a derived feature."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Annotated

import pandas as pd
import pytest
from pydantic import AfterValidator, Field

from colonnade import Aggregate, Contract, Count, FeatureSet, FeatureStore, Last, Table
from colonnade.errors import UsageError
from tests.features.tables import hour
from tests.features.test_derived import on_both_edges

Masked = Annotated[str, AfterValidator(lambda name: f"#{name}")]


class Shop(Contract):
    shop: str
    at: datetime
    owner: Masked | None
    country: str = "fr"


class Owner(Contract):
    owner: Masked
    at: datetime
    age: int
    boss: Masked | None = None


class Rate(Contract):
    country: str = Field(max_length=2)
    band: int
    at: datetime
    rate: float


class Sale(Contract):
    shop: str
    at: datetime
    amount: float


shops = Table("shops", Shop, key="shop", event_time="at")
owners = Table("owners", Owner, key="owner", event_time="at")
rates = Table("rates", Rate, key=("country", "band"), event_time="at")
bosses = owners.select("age").prefixed("boss_").renamed(owner="boss")


def band(age: int, amount: float) -> int:
    return age // 10 + int(amount > 100)


def fee(rate: float, amount: float) -> float:
    return rate * amount


sales = FeatureSet("sales", request=Sale, at="at", tables=[rates, bosses, owners, shops], derived=[fee, band])


def sale(shop, amount=10.0, at_hour=0):
    return {"shop": shop, "at": hour(at_hour), "amount": amount}


def fill(store):
    at = {"at": hour(-1)}
    store.put_many(
        shops,
        [
            at | {"shop": "cafe", "owner": "ada"},
            at | {"shop": "stall", "owner": None},
            at | {"shop": "kiosk", "owner": "zed"},
            at | {"shop": "boat", "owner": "ada", "country": "at sea"},
        ],
    )
    store.put_many(
        owners, [at | {"owner": "ada", "age": 36, "boss": "bob"}, at | {"owner": "bob", "age": 58}]
    )
    store.put_many(rates, [at | {"country": "fr", "band": band, "rate": band / 4} for band in (3, 4, 5)])
    return store


def test_keys_follow_the_names_through_tables_and_functions_on_both_edges(store):
    requests = [sale("cafe"), sale("cafe", 200), sale("stall"), sale("kiosk"), sale("boat"), sale("none")]
    rows = on_both_edges(fill(store), sales, requests)
    assert rows.columns == [*sale(""), "rate", "boss_age", "age", "boss", "owner", "country", "fee", "band"]
    assert rows.select("age", "boss_age", "band", "fee").rows() == [
        (36, 58, 3, 7.5),
        (36, 58, 4, 200.0),
        (None, None, None, None),
        (None, None, None, None),
        (36, 58, 3, None),
        (None, None, None, None),
    ]


def test_every_hop_of_a_join_is_as_of_its_labels_time(memory, clock):
    fill(memory)
    clock.advance(hours=2)
    memory.put(shops, {"shop": "cafe", "at": hour(2), "owner": "bob"})
    clock.advance(hours=2)
    memory.update(owners, "bob", {"age": 59})
    clock.advance(hours=2)
    joined = memory.join(pd.DataFrame([sale("cafe", at_hour=at) for at in (1, 3, 5)]), sales)
    assert joined["age"].tolist() == [36, 58, 59]


def test_a_hops_value_that_its_table_refuses_is_missing_and_no_fault_of_the_request(memory):
    assert fill(memory).lookup(sales, sale("boat")).answers["rates"].status == "missing"
    joined = memory.join([sale("boat"), sale("cafe")], sales, status=True)
    assert joined["rates_status"].to_list() == ["missing", "found"]
    assert joined.columns[-4:] == ["rates_status", "boss_owners_status", "owners_status", "shops_status"]


def test_hops_see_one_snapshot_or_on_a_copy_a_commit_each_and_replay_either_way(
    store, store_arguments, clock
):
    def superior(boss: str) -> str:
        if writes:
            with ThreadPoolExecutor(1) as elsewhere:
                elsewhere.submit(writer.put_many, owners, writes.pop()).result()
        return boss.removeprefix("#")

    tables = [shops, owners, bosses.renamed(owner="superior")]
    features = FeatureSet("sales", request=Sale, tables=tables, derived=[superior])
    writes = [[{"owner": name, "at": hour(0), "age": 1} for name in ("ada", "bob")]]
    with FeatureStore(**store_arguments, clock=clock) as writer:
        rows = on_both_edges(fill(store), features, [sale("cafe")])
    assert not writes
    assert rows.select("age", "boss_age").row(0) == (36, 1 if store_arguments.get("online") else 58)


def test_a_join_that_is_cut_and_spilled_keeps_its_rows_in_order_through_each_hop(on_file, tiny, tmp_path):
    at = {"at": hour(-1)}
    on_file.ingest(shops, [at | {"shop": f"s{n}", "owner": f"o{n * 7 % 100}"} for n in range(100)])
    on_file.ingest(owners, [at | {"owner": f"o{n}", "age": n} for n in range(100)])
    features = FeatureSet("sales", request=Sale, at="at", tables=[owners, shops])
    labels = [sale(f"s{n * 3 % 100}", at_hour=0 if n else 9) for n in range(400)]
    for options in {}, {"executor": ThreadPoolExecutor(2)}:
        joined = on_file.join(labels, features, rejects=tmp_path / "future.csv", **options)
        assert joined["age"].to_list() == [n * 21 % 100 for n in range(1, 400)]


def test_an_aggregate_may_give_a_key_and_may_take_one(store):
    latest = Aggregate("latest", shops, by="country", features={"newest_owner": Last("owner")})
    held = Aggregate("held", shops, by="owner", features={"shops_held": Count()})
    tables = [shops, held, latest, owners.select("age").renamed(owner="newest_owner")]
    features = FeatureSet("sales", request=Sale, at="at", tables=tables)
    rows = on_both_edges(fill(store), features, [sale("boat"), sale("stall")])
    assert rows.select("shops_held", "newest_owner", "age").rows() == [(2, "#ada", 36), (None, "#zed", None)]


def test_a_view_may_select_the_event_time_for_a_function_to_read(store):
    def hours_old(now: datetime, shop_at: datetime) -> float:
        return (now - shop_at).total_seconds() / 3600

    tables = [shops.prefixed("shop_").select("shop_at")]
    features = FeatureSet("sales", request=Sale, at="at", tables=tables, derived=[hours_old])
    rows = on_both_edges(fill(store), features, [sale("cafe"), sale("none")])
    assert rows.select("shop_at", "hours_old").rows() == [(hour(-1), 1.0), (None, None)]


def proprietor(age: int) -> str: ...
def number(amount: float) -> int: ...


@pytest.mark.parametrize(
    ("tables", "derived", "problem"),
    [
        ([owners.renamed(owner="boss")], [], '"boss" needs "boss"; take one of these from the request'),
        ([owners.renamed(owner="proprietor")], [proprietor], '"(age|proprietor)" needs .*, which needs'),
        ([owners.renamed(owner="number")], [number], '"number" is int in the row, and str in the key'),
        ([shops, owners.renamed(owner="ownr")], [], 'no field "ownr".*did you mean "owner"'),
        ([shops.select("country"), owners], [], 'no field "owner", the key of table "owners"'),
    ],
)
def test_a_hop_that_cannot_work_is_refused_where_it_is_declared(tables, derived, problem):
    with pytest.raises(UsageError, match=problem):
        FeatureSet("sales", request=Sale, tables=tables, derived=derived)
