"""Narrow numbers, addresses and the like as keys, in aggregates, in derived features and in a model."""

from dataclasses import make_dataclass
from datetime import UTC, datetime
from ipaddress import IPv6Address

import polars as pl
import pytest
from pydantic import IPvAnyAddress, NaiveDatetime, create_model
from sklearn.ensemble import RandomForestClassifier

import colonnade as cn
from colonnade.contracts import cells_of
from colonnade.errors import UsageError


class Visit(cn.Contract):
    visit: cn.Int32
    ip: IPvAnyAddress
    at: datetime
    local: NaiveDatetime
    seconds: cn.Float32
    clicks: cn.Int8
    weights: dict[str, cn.Float32]


class Request(cn.Contract):
    ip: IPvAnyAddress
    visit: cn.Int32


def is_private(ip: IPvAnyAddress) -> bool:
    return ip.is_private


def heaviest(weights: dict[str, float]) -> set[str]:
    return {key for key, weight in weights.items() if weight == max(weights.values())}


def third(seconds: float) -> cn.Float32:
    return seconds / 3


def visit(number, clock):
    return {
        "visit": number,
        "ip": "2001:DB8:0::1",
        "at": clock.hours_ago(number),
        "local": datetime(2024, 3, 31, 2, number),
        "seconds": 0.1 * number,
        "clicks": 100 + number,
        "weights": {"b": 0.1, "a": 0.1, "c": 0},
    }


def test_a_training_row_is_the_served_row(store, clock):
    visits = cn.Table("visits", Visit, key="visit", event_time="at")
    features = {
        f"{function.__name__}_{field}": function(field)
        for function in (cn.Sum, cn.Mean, cn.Std, cn.Min, cn.Max, cn.Last, cn.Distinct)
        for field in ("seconds", "clicks")
    }
    features |= {"last_local": cn.Last("local"), "times": cn.Distinct("local"), "last_ip": cn.Last("ip")}
    by_ip = cn.Aggregate("by_ip", visits, by="ip", features=features)
    tables = [by_ip, visits.select("seconds", "weights", "local")]
    both = cn.FeatureSet("both", request=Request, tables=tables, derived=[is_private, heaviest, third])
    store.put(visits, visit(1, clock))
    store.ingest(visits, [visit(2, clock), visit(3, clock)])
    clock.advance(1)
    request = {"ip": "2001:db8:0:0::1", "visit": 2}
    served = store.lookup(both, request).row
    joined = store.join([request], both, at=clock.now()).select(both.contract.describe().names)
    assert joined.row(0, named=True) == cells_of(both.contract)(served)
    assert (served.Sum_clicks, served.heaviest, served.last_ip) == (
        306,
        {"a", "b"},
        IPv6Address("2001:db8::1"),
    )
    narrow = joined.select("visit", "Max_seconds", "Min_clicks", "third", "Sum_seconds")
    assert narrow.dtypes == [pl.Int32, pl.Float32, pl.Int8, pl.Float32, pl.Float64]


def test_every_spelling_of_an_address_is_one_key(store, clock):
    by_ip = cn.Table("by_ip", Visit, key="ip", event_time="at")
    store.ingest(by_ip, [visit(1, clock)])
    clock.advance(1)
    spellings = ["2001:db8::1", "2001:0DB8::0001"]
    assert [store.get(by_ip, key).visit for key in (*spellings, IPv6Address(spellings[0]))] == [1, 1, 1]
    assert store.join(pl.DataFrame({"ip": spellings}), by_ip, at=clock.now())["visit"].to_list() == [1, 1]


def test_a_narrow_key_keeps_its_type_in_history_and_in_a_join(store, clock):
    visits = cn.Table("visits", Visit, key="visit", event_time="at")
    store.ingest(visits, [visit(1, clock)])
    clock.advance(1)
    assert store.history(visits, 1)["visit"].dtype == pl.Int32
    assert store.join(pl.DataFrame({"visit": [1, 2]}), visits, at=clock.now())["clicks"].to_list() == [
        101,
        None,
    ]


@pytest.mark.parametrize(
    "leg", [make_dataclass("Leg", [("left", datetime)]), create_model("Leg", left=datetime)]
)
def test_a_join_reads_the_times_of_a_nested_class_in_the_requests_zone(store, clock, leg):
    class Trip(cn.Contract, timezone="Europe/Paris"):
        visit: cn.Int32
        legs: list[leg]

    visits = cn.Table("visits", Visit, key="visit", event_time="at")
    trips = cn.FeatureSet("trips", request=Trip, tables=[visits.select("clicks")])
    store.put(visits, visit(1, clock))
    clock.advance(1)
    joined = store.join([{"visit": 1, "legs": [{"left": "2024-01-15 10:00"}]}], trips, at=clock.now())
    assert joined["legs"].to_list() == [[{"left": datetime(2024, 1, 15, 9, tzinfo=UTC)}]]


def test_a_time_with_no_zone_cannot_date_a_row():
    with pytest.raises(UsageError, match='event_time "local" is NaiveDatetime; make it datetime or date'):
        cn.Table("visits", Visit, key="visit", event_time="local")


def test_a_model_learns_from_each_common_key_of_a_dict(tmp_path):
    class Basket(cn.Contract):
        spent: dict[str, float]

    rows = [{"spent": {"tea": n % 2, "milk": n % 3, f"rare{n}": 1}, "y": n % 2} for n in range(200)]
    estimator = RandomForestClassifier(5, max_features=None, random_state=0)
    cn.fit(rows, contract=Basket, target="y", estimator=estimator).save(tmp_path / "basket.model")
    model = cn.Model.load(tmp_path / "basket.model")
    assert [model.score({"spent": {"new": 5, "tea": tea}}).prediction for tea in (0, 1)] == [0, 1]
