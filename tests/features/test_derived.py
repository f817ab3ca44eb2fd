"""Derived features give one answer in a lookup and in a join, and bad ones are refused by name."""

import math
import multiprocessing
import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Annotated, Any, Literal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from colonnade import Contract, FeatureSet, FeatureStore, Table
from colonnade.contracts import ContractError
from colonnade.errors import UsageError
from colonnade.features.errors import DerivedFeatureError, FutureTimeError
from colonnade.testing import FakeClock
from tests.features.tables import borrower, borrowers, hour


class Loan(Contract):
    name: str
    at: datetime
    amount: float = Field(gt=0)


def burden(amount: float, income: int) -> float:
    return amount / income


def is_heavy(burden: float) -> bool:
    return burden > 0.5


def is_unknown(income: int | None) -> bool:
    return income is None


def hour_of_day(now: datetime) -> int:
    return now.hour


def loans_with(*derived, **options):
    return FeatureSet("loans", request=Loan, tables=[borrowers], derived=derived, **{"at": "at"} | options)


def loan(name="ada", amount=6.0, at_hour=0):
    return {"name": name, "at": hour(at_hour), "amount": amount}


def on_both_edges(store, features, requests, **options):
    """The served rows as cells, once a join of their receipts is seen to give the same."""
    served = store.lookup_many(features, requests)
    logged = [request | {"receipt": each.receipt} for request, each in zip(requests, served, strict=True)]
    joined = store.join(logged, features, receipts="receipt", **options)
    rows = features.contract.validate_frame([each.row for each in served])
    assert joined.select(rows.columns).schema == rows.schema
    assert joined.select(rows.columns).to_dicts() == rows.to_dicts()
    return rows


@pytest.fixture
def filled(memory):
    memory.put_many(borrowers, [borrower("ada", 10, -2), borrower("bob", 0, -2)])
    return memory


def test_a_function_reads_the_request_its_tables_and_other_functions_in_any_order(store):
    store.put(borrowers, borrower("ada", 10, -2))
    rows = on_both_edges(store, loans_with(is_heavy, burden), [loan(amount=6), loan(amount=2)])
    assert rows.columns == ["name", "at", "amount", "income", "note", "is_heavy", "burden"]
    assert rows.select("is_heavy", "burden").rows() == [(True, 0.6), (False, 0.2)]


def test_a_null_skips_the_function_unless_its_parameter_allows_none(filled):
    features = loans_with(burden, is_heavy, is_unknown)
    rows = on_both_edges(filled, features, [loan("zed"), loan("ada"), loan("zed")])
    assert rows.select("burden", "is_heavy", "is_unknown").rows() == [
        (None, None, True),
        (0.6, True, False),
        (None, None, True),
    ]
    fields = features.contract.describe()
    assert [fields[name].nullable for name in ("burden", "is_heavy", "is_unknown")] == [True, True, False]


def test_now_is_the_requests_own_time_or_else_that_of_the_read(filled, clock):
    clock.advance(hours=5)
    requests = [loan(at_hour=3)]
    assert on_both_edges(filled, loans_with(hour_of_day), requests)["hour_of_day"][0] == 3
    assert on_both_edges(filled, loans_with(hour_of_day, at=None), requests)["hour_of_day"][0] == 5
    assert filled.join(requests, loans_with(hour_of_day, at=None), at=hour(4))["hour_of_day"][0] == 4
    assert filled.join(requests, loans_with(hour_of_day), at=hour(4))["hour_of_day"][0] == 3


def test_the_requests_own_time_is_the_default_time_of_a_join(filled, clock):
    clock.advance(hours=2)
    filled.put(borrowers, borrower("ada", 20, 2))
    clock.advance(hours=2)
    assert filled.join([loan(at_hour=1), loan(at_hour=3)], loans_with())["income"].to_list() == [10, 20]
    with pytest.raises(UsageError, match="needs the time of each label"):
        filled.join([loan()], loans_with(at=None))


def test_a_requests_date_ends_at_the_start_of_its_day_in_its_zone(filled):
    class Daily(Contract, timezone="Asia/Tokyo"):
        day: date

    features = FeatureSet("daily", request=Daily, at="day", derived=[hour_of_day])
    assert on_both_edges(filled, features, [{"day": date(2023, 5, 1)}])["hour_of_day"][0] == 15
    assert filled.join([{"day": date(2023, 5, 1)}], features)["hour_of_day"][0] == 15


def test_labels_that_lack_the_requests_time_never_take_its_default(filled):
    class Stamped(Contract):
        name: str
        at: datetime = Field(default_factory=lambda: hour(0))

    with pytest.raises(UsageError, match='no column "at"'):
        filled.join([{"name": "ada"}], FeatureSet("stamped", request=Stamped, at="at", tables=[borrowers]))


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Point(Contract):
    x: int
    tags: list[str]


class Varied(Contract):
    at: datetime
    colour: Colour
    token: UUID
    price: Decimal = Field(decimal_places=2)
    sizes: list[int]
    point: Point


def test_arguments_come_as_they_are_annotated_and_are_the_functions_own_to_change(filled):
    def other(colour: Colour) -> Colour:
        return Colour.RED if colour is Colour.BLUE else Colour.BLUE

    def shouted(colour: str, *, token: UUID) -> str:
        return colour.upper() + token.hex[-1]

    def doubled(price: Decimal) -> Annotated[Decimal, Field(decimal_places=2)]:
        return price * 2

    def smallest(sizes: list[int], point: Point) -> list[int]:
        sizes.sort()
        point.tags.clear()
        return [sizes[0], point.x]

    def moved(point: Point, at: datetime) -> Point:
        return Point(x=point.x + (at - hour(-1)) // timedelta(hours=1), tags=point.tags)

    def constant() -> Literal["x"]:
        return "x"

    derived = [other, shouted, doubled, smallest, moved, constant]
    request = {"at": hour(0), "colour": "red", "token": UUID(int=7), "price": "1.25", "sizes": [3, 1]}
    features = FeatureSet("varied", request=Varied, at="at", derived=derived)
    (row,) = on_both_edges(filled, features, [request | {"point": {"x": 1, "tags": ["a"]}}]).to_dicts()
    assert [row[each.__name__] for each in derived] == [
        *("blue", "RED7", Decimal("2.50"), [1, 1], {"x": 2, "tags": ["a"]}, "x")
    ]
    assert (row["sizes"], row["point"]["tags"]) == ([3, 1], ["a"])


def giving(result, annotation):
    def made(amount: float):
        return result if amount == 6 else {float: 1.0, int: 1, bool: True, str: "a"}.get(annotation, 1.0)

    made.__annotations__["return"] = annotation
    return loans_with(made)


@pytest.mark.parametrize(
    ("result", "annotation", "cell"),
    [
        (2, float, 2.0),
        (np.float32(0.5), float, 0.5),
        (np.True_, bool, True),
        (2.0, int, 2),
        (math.nan, float | None, None),
        (None, float | None, None),
    ],
)
def test_a_result_is_held_as_its_return_type_says(filled, result, annotation, cell):
    made = on_both_edges(filled, giving(result, annotation), [loan(amount=1), loan()])["made"][1]
    assert made == cell and type(made) is type(cell)


@pytest.mark.parametrize(
    ("result", "annotation"),
    [
        ("7", float),
        (None, float),
        (math.nan, float),
        (math.inf, float | None),
        (True, float),
        (2.5, int),
        (2**63, int),
        (2, bool),
        (7, str),
        ("\ud800", str),
        (-1.0, Annotated[float, Field(ge=0)]),
    ],
)
def test_a_result_of_another_type_is_refused_alike_on_both_edges(filled, result, annotation):
    features, requests = giving(result, annotation), [loan(amount=1), loan()]
    with pytest.raises(DerivedFeatureError, match=r'"made", row 1: made\(amount=6.0\) gave') as served:
        filled.lookup_many(features, requests)
    with pytest.raises(DerivedFeatureError) as joined:
        filled.join(requests, features)
    assert str(joined.value) == str(served.value)


def test_an_exception_names_the_function_the_row_and_the_arguments(filled, tmp_path):
    message = r'"burden", row 2: burden\(amount=6.0, income=0\) raised ZeroDivisionError'
    with pytest.raises(DerivedFeatureError, match=message) as raised:
        filled.lookup_many(loans_with(burden), [loan("zed"), loan(), loan("bob")])
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    out = tmp_path / "train.parquet"
    with pytest.raises(DerivedFeatureError, match=message):
        filled.join([loan("zed"), loan(), loan("bob")], loans_with(burden), out=out)
    assert not out.exists()


@pytest.mark.parametrize("out", [None, "train.parquet", "parts"])
@pytest.mark.parametrize("kind", ["records", "polars", "pandas", "csv", "folder"])
def test_rejects_takes_each_label_that_a_lookup_would_refuse_as_it_came(filled, tmp_path, kind, out):
    def capped(amount: float) -> float:
        return math.inf if amount > 99 else amount

    asked = [("bob", "6"), ("ada", "-1"), ("ada", "2"), ("ada", "100"), ("bob", "7.50"), ("zed", "3")]
    records = [{"name": name, "at": hour(0).isoformat(), "amount": amount} for name, amount in asked]
    frame, folder = pl.DataFrame(records), tmp_path / "labels"
    folder.mkdir()
    frame.write_csv(csv := tmp_path / "labels.csv")
    for start in (0, 3):
        frame.slice(start, 3).write_csv(folder / f"{start}.csv")
    kinds = {"records": records, "polars": frame, "pandas": frame.to_pandas(), "csv": csv, "folder": folder}
    features, rejects = loans_with(burden, is_heavy, capped), tmp_path / "rejects.csv"
    joined = filled.join(kinds[kind], features, rejects=rejects, out=out and tmp_path / out)
    if out:
        assert (joined.rows, joined.rejected) == (2, 4)
        joined = pl.read_parquet(tmp_path / out)
    elif kind == "pandas":
        assert list(joined.index) == [2, 5]
    assert (list(joined["name"]), list(joined["capped"])) == (["ada", "zed"], [2, 3])
    aside = pl.read_csv(rejects, infer_schema=False)
    assert aside.select("name", "amount").rows() == [asked[row] for row in (1, 0, 3, 4)]
    words = ["greater than 0", "income=0) raised ZeroDivisionError", "gave inf", "ZeroDivisionError"]
    assert all(word in reason for word, reason in zip(words, aside["rejected_because"], strict=True))
    places = {"csv": "3256", "folder": "3223"}.get(kind, "1034")
    assert "".join(aside[aside.columns[-2]]) == places


def test_rejects_takes_a_label_whose_derived_key_fails(filled, tmp_path):
    def guarantor(amount: float) -> str:
        return next(name for name in ["ada"] if amount > 2)

    backed = FeatureSet(
        "backed", request=Loan, at="at", tables=[borrowers.renamed(name="guarantor")], derived=[guarantor]
    )
    joined = filled.join([loan(amount=1), loan(), loan(amount=2)], backed, rejects=tmp_path / "rejects.csv")
    assert joined.select("amount", "income").rows() == [(6, 10)]
    assert pl.read_csv(tmp_path / "rejects.csv")["rejected_row"].to_list() == [0, 2]


def test_an_exception_shows_no_value_of_a_contract_that_hides_its_input(filled):
    class Private(Loan, hide_input_in_errors=True):
        pass

    def number(name: str) -> int:
        return int(name)

    with pytest.raises(DerivedFeatureError, match=r"number\(name=...\) raised ValueError$"):
        filled.lookup(FeatureSet("private", request=Private, derived=[number]), loan())


def test_a_stop_iteration_does_not_cut_a_join_short(filled):
    def first_big(amount: float) -> float:
        return next(each for each in [amount] if each > 2)

    with pytest.raises(DerivedFeatureError, match=r"row 1: .* raised StopIteration"):
        filled.join([loan(), loan(amount=1), loan()], loans_with(first_big))


def test_a_request_too_far_ahead_of_the_clock_is_refused_on_both_edges(filled, clock):
    features, edge = loans_with(hour_of_day), clock.now() + timedelta(minutes=5)
    near, far = loan() | {"at": edge}, loan() | {"at": edge + timedelta(microseconds=1)}
    on_both_edges(filled, features, [near])
    with pytest.raises(FutureTimeError, match=r"row 1, at: .* more than five minutes ahead"):
        filled.lookup_many(features, [near, far])
    label = far | {"asked": clock.now(), "receipt": filled.lookup(features, near).receipt}
    for options in ({}, {"at": "asked"}, {"receipts": "receipt"}):
        with pytest.raises(ContractError, match="more than five minutes ahead"):
            filled.join([label], features, **options)


def test_a_function_that_asks_pandas_for_the_time_is_refused():
    def age_days(at: datetime) -> int:
        return (pd.Timestamp.now("UTC") - at).days

    with pytest.raises(UsageError, match=r"it calls Timestamp\.now\(\)"):
        loans_with(age_days)


def test_a_function_is_never_given_a_value_that_the_request_refuses(filled):
    with pytest.raises(ContractError, match="amount"):
        filled.join([loan(amount=-1)], loans_with(burden))


def test_labels_may_not_hold_a_derived_feature(filled):
    with pytest.raises(UsageError, match=r'"burden": the labels have a column of that name'):
        filled.join([loan() | {"burden": 1.0}], loans_with(burden))


def test_no_labels_give_no_rows_of_the_right_types(filled):
    joined = filled.join(pl.DataFrame([loan()]).clear(), loans_with(burden, is_heavy))
    assert (joined.height, joined["burden"].dtype, joined["is_heavy"].dtype) == (0, pl.Float64, pl.Boolean)


@pytest.mark.parametrize("out", ["train.parquet", "parts"])
def test_workers_answer_and_the_caller_derives_with_code_that_cannot_be_pickled(on_file, tiny, tmp_path, out):
    def twice(income: int) -> int:
        return 2 * income

    on_file.put_many(borrowers, [borrower(f"b{n}", n, -2) for n in range(50)])
    labels = [loan(f"b{n % 60}") for n in range(300)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        on_file.join(labels, loans_with(twice), executor=pool, out=tmp_path / out, status=True)
    joined = pl.read_parquet(tmp_path / out)
    assert joined["twice"].to_list() == [2 * (n % 60) if n % 60 < 50 else None for n in range(300)]
    assert joined.columns == [*loan(), "_checked_by", "income", "note", "twice", "borrowers_status"]


def test_a_feature_set_of_importable_functions_can_be_pickled(filled):
    features = loans_with(burden)
    row = filled.lookup(features, loan()).row
    assert filled.lookup(pickle.loads(pickle.dumps(features)), loan()).row.burden == row.burden
    assert pickle.loads(pickle.dumps(row)).burden == row.burden


class Pair(Contract):
    at: datetime
    a: int | None
    b: int | None


def both(a: int, b: int) -> int | None:
    return a - b if a != b else None


def either(a: int | None, b: int) -> int:
    return (a or 0) + b


def chained(both: int, either: int | None, a: int) -> str:
    return f"{both}/{either}/{a}"


@settings(max_examples=25)
@given(
    st.lists(st.tuples(*[st.none() | st.integers(-2, 2)] * 2), min_size=1, max_size=12), st.integers(1, 99)
)
def test_any_pattern_of_nulls_over_any_pages_gives_what_the_functions_give(pairs, page_bytes):
    features = FeatureSet("pairs", request=Pair, at="at", derived=[chained, both, either])
    with FeatureStore(clock=FakeClock()) as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr("colonnade.features.join.deriving.PAGE_BYTES", page_bytes)
        store.create()
        rows = on_both_edges(store, features, [{"at": hour(0), "a": a, "b": b} for a, b in pairs])
    assert rows["either"].to_list() == [None if b is None else (a or 0) + b for a, b in pairs]
    assert rows["chained"].to_list() == [
        None if None in (a, b) or a == b else f"{a - b}/{a + b}/{a}" for a, b in pairs
    ]


def no_parameter_type(amount) -> float: ...
def no_return_type(amount: float): ...
def misspelt(amuont: float) -> float: ...
def wrong_type(amount: int) -> float: ...
def narrower(name: Literal["ada"]) -> float: ...
def wrong_now(now: float) -> float: ...
def gives_dict(amount: float) -> dict[str, Any]: ...
def gives_anything(amount: float) -> Any: ...
def gives_nothing(amount: float) -> None: ...
def gives_array(amount: float) -> np.ndarray: ...
def gives_unknown(amount: float) -> "Unknown": ...  # noqa: F821
def takes_all(**fields: float) -> float: ...
def income(amount: float) -> float: ...
def _hidden(amount: float) -> float: ...
def itself(itself: float) -> float: ...
def egg(hen: float) -> float: ...
def hen(egg: float, amount: float) -> float: ...
async def awaited(amount: float) -> float: ...


def age_days(at: datetime) -> int:
    return (datetime.now(UTC) - at).days


def age_s(at: datetime) -> float:
    return time.time() - at.timestamp()


@pytest.mark.parametrize(
    ("derived", "problem"),
    [
        ([no_parameter_type], '"no_parameter_type": the type of parameter "amount" is missing; annotate it'),
        ([no_return_type], '"no_return_type": its return type is missing; annotate it'),
        ([misspelt], '"misspelt": parameter "amuont" names no field .*did you mean "amount"'),
        ([wrong_type], '"amount" is annotated int, and would be given float; annotate it as float'),
        ([narrower], '"name" is annotated Literal.*; annotate it as str'),
        ([wrong_now], '"now" is annotated float.*; annotate it as datetime'),
        ([gives_dict], '"gives_dict": its return type is dict.*no column can hold'),
        ([gives_anything], '"gives_anything": its return type is .*no column can hold'),
        ([gives_nothing], '"gives_nothing": its return type is .*no column can hold'),
        ([gives_array], '"gives_array": its return type is numpy.ndarray, and no column can hold'),
        ([gives_unknown], '"gives_unknown": its annotations cannot be read'),
        ([takes_all], "give each field a parameter of its own"),
        ([income], '"income": the row has another field of that name'),
        ([burden, burden], '"burden": the row has another field of that name'),
        ([_hidden], "rename the function"),
        ([itself], '"itself" needs "itself"'),
        ([egg, hen], '"egg" needs "hen", which needs "egg"|"hen" needs "egg", which needs "hen"'),
        ([awaited], "neither async nor yield"),
        ([lambda amount: amount], "write a function with def"),
        ([partial(burden, 1.0)], "write a function with def"),
        (["burden"], "write a function with def"),
        ([age_days], r'calls datetime.now\(\).*"now: datetime"'),
        ([age_s], r"calls time.time\(\)"),
    ],
)
def test_a_function_that_cannot_work_is_refused_where_it_is_declared(derived, problem):
    with pytest.raises(UsageError, match=problem):
        loans_with(*derived)


@pytest.mark.parametrize(
    ("at", "problem"),
    [
        ("ta", 'at "ta" is not a field of Asked'),
        ("amount", "is float"),
        ("seen", "never None"),
        ("day", "zones"),
    ],
)
def test_a_requests_time_that_cannot_work_is_refused(at, problem):
    class Asked(Contract):
        name: str
        amount: float
        seen: datetime | None
        day: date

    class Abroad(Contract, timezone="Asia/Tokyo"):
        name: str
        day: date

    tables = [borrowers, Table("abroad", Abroad, key="name", event_time="day")]
    with pytest.raises(UsageError, match=problem):
        FeatureSet("asked", request=Asked, at=at, tables=tables)
