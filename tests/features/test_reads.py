import pickle
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated
from uuid import UUID

import polars as pl
import pytest
from pydantic import AfterValidator, ValidationError, create_model

from colonnade import Contract, FeatureSet, FeatureStore, Keyspace, Table
from colonnade.errors import PersistenceError, UsageError
from colonnade.features import Receipt, TableNotFoundError
from tests.features.tables import Request, borrower, borrowers, borrowers_with, hour, labels, market, risk


@pytest.fixture
def filled(store):
    store.put(borrowers, borrower("ada", 10, -1))
    store.put(market, {"state": "CA", "month_end": "2023-11-30", "rate": 5})
    return store


def test_reading_never_creates_a_store(tmp_path):
    with FeatureStore(tmp_path / "absent.db") as store:
        for read in (
            lambda: store.get(borrowers, "ada"),
            store.tables,
            lambda: store.erase(borrowers, "ada"),
        ):
            with pytest.raises(PersistenceError, match="no store at"):
                read()
    assert list(tmp_path.iterdir()) == []


def test_a_table_that_was_never_written_is_an_error_and_not_a_miss(store):
    store.delete(market, "CA")
    for read in (store.get, store.history, store.explain):
        with pytest.raises(TableNotFoundError, match='"borrowers" has never been written'):
            read(borrowers, "ada")
    with pytest.raises(TableNotFoundError):
        store.join(labels(("ada", 0)), borrowers, at="at")


def test_a_closed_store_says_so(memory):
    memory.put(borrowers, borrower("ada", 10, 0))
    assert memory.get(borrowers, "ada")
    memory.close()
    with pytest.raises(UsageError, match="closed"):
        memory.get(borrowers, "ada")


def test_read_gives_each_keys_status_and_event_time(store):
    table = borrowers_with(ttl=timedelta(hours=2))
    store.put_many(table, [borrower("ada", 10, -1), borrower("bo", 1, -3)])
    store.delete(table, "cy")
    answers = store.read(table, ["ada", "bo", "cy", "di"]).answers
    assert [(answer.status, answer.event_time) for answer in answers] == [
        ("found", hour(-1)),
        ("expired", hour(-3)),
        ("deleted", hour(0)),
        ("missing", None),
    ]
    assert [answer.row for answer in answers] == store.get_many(table, ["ada", "bo", "cy", "di"])


def test_a_lookup_equals_the_row_that_its_receipt_replays(filled):
    requests = [{"name": "ada", "state": "CA", "amount": "5"}, {"name": "bo", "state": None, "amount": 1}]
    served = [filled.lookup(risk, request) for request in requests] + filled.lookup_many(risk, requests)
    filled.update(borrowers, "ada", {"income": 99})
    asked = [
        request | {"receipt": lookup.receipt} for request, lookup in zip(requests * 2, served, strict=True)
    ]
    replayed = filled.join(asked, risk, receipts="receipt").drop("receipt")
    assert replayed.to_dicts() == [lookup.row.model_dump() for lookup in served]
    assert (served[0].row.income, served[0].row.rate, served[1].row.rate) == (10, 0.05, None)
    assert isinstance(served[0].row, risk.contract)
    assert pickle.loads(pickle.dumps(served[1])).answers["market"].key_text is None


def test_a_null_key_does_not_find_the_empty_one(filled):
    filled.put(market, {"state": "", "month_end": "2023-11-30", "rate": 5})
    requests = [{"name": "ada", "state": state, "amount": 1} for state in (None, "")]
    assert [filled.lookup(risk, request).row.rate for request in requests] == [None, 0.05]
    assert [lookup.row.rate for lookup in filled.lookup_many(risk, requests)] == [None, 0.05]
    assert filled.join(requests, risk, at=hour(0))["rate"].to_list() == [None, 0.05]


def test_a_receipt_holds_the_time_and_each_tables_commit(memory):
    commits = {
        "borrowers": memory.delete(borrowers, "ada").commit,
        "market": memory.delete(market, "CA").commit,
    }
    receipt = Receipt.parse(memory.lookup(risk, Request(name="ada", state="CA", amount=1)).receipt)
    assert (receipt.time, receipt.commits) == (hour(0), commits)
    with pytest.raises(UsageError, match="not a receipt"):
        Receipt.parse("yesterday")


def test_a_request_without_its_lookup_is_refused_naming_the_absent_fields():
    with pytest.raises(ValidationError, match=r"(?s)income.*note.*rate.*loans"):
        risk.contract.model_validate({"name": "ada", "state": "CA", "amount": 1})


def test_one_table_can_be_looked_up_twice_by_two_keys(filled):
    class Pair(Contract):
        name: str
        guarantor: str

    pair = FeatureSet(
        "pair", request=Pair, tables=[borrowers, borrowers.renamed(name="guarantor").prefixed("g_")]
    )
    filled.put(borrowers, borrower("bo", 20, 0))
    served = filled.lookup(pair, {"name": "ada", "guarantor": "bo"})
    assert (served.row.income, served.row.g_income) == (10, 20)
    replayed = filled.join([{"name": "ada", "guarantor": "bo", "r": served.receipt}], pair, receipts="r")
    assert replayed.drop("r").to_dicts() == [served.row.model_dump()]


class Account(Contract):
    number: int
    at: datetime
    balance: float


@pytest.mark.parametrize("key", [2.9, True, "two", None, 2**63, -(2**63) - 1])
def test_a_key_passes_the_contract_and_is_never_rounded(memory, key):
    accounts = Table("accounts", Account, key="number", event_time="at")
    memory.ingest(accounts, [{"number": number, "at": hour(0), "balance": 1} for number in (1, 2)])
    assert memory.get(accounts, "2") == memory.get(accounts, 2.0) != memory.get(accounts, 1)
    with pytest.raises(ValidationError, match="number"):
        memory.get(accounts, key)
    with pytest.raises(ValidationError, match="number"):
        memory.get_many(accounts, [1, key])


def test_each_of_many_text_keys_passes_the_contract(memory):
    class Shouted(Contract):
        name: Annotated[str, AfterValidator(str.upper)]
        at: datetime

    shouted = Table("shouted", Shouted, key="name", event_time="at")
    memory.put(shouted, {"name": "ada", "at": hour(0)})
    assert memory.get_many(shouted, ["ada"])[0].name == "ADA"
    memory.put(borrowers, borrower("é", 1, 0))
    assert memory.get_many(borrowers, iter(["é", "bo"]))[0].income == 1
    with pytest.raises(ValidationError, match="name"):
        memory.get_many(borrowers, ["ada", "\ud800"])


def test_a_field_need_not_be_an_identifier(memory):
    fields = {"id": int, "at": datetime, "loan amount": float, "class": str}
    table = Table("odd", create_model("Odd", __base__=Contract, **fields), key="id", event_time="at")
    rows = [{"id": id, "at": hour(0), "loan amount": 1.5, "class": "a"} for id in (1, 2)]
    memory.put(table, rows[0])
    memory.ingest(table, rows[1:])
    assert [row.model_dump() for row in memory.get_many(table, [1, 2])] == rows


@pytest.mark.parametrize("count", [0, 1, 11, 12, 60])
def test_any_number_of_lookups_equals_as_many_single_ones(filled, count):
    names, states = ["ada", "bo", "ada"], ["CA", None]
    requests = [{"name": names[n % 3], "state": states[n % 2], "amount": n + 1} for n in range(count)]
    together = filled.lookup_many(risk, requests)
    assert together == [filled.lookup(risk, request) for request in requests]


@pytest.mark.parametrize("order", [1, -1])
def test_a_receipt_replays_each_view_of_a_table_whatever_their_order(filled, order):
    class Guaranteed(Contract):
        name: str | None
        guarantor: str | None

    views = [borrowers.renamed(name="guarantor").prefixed("guarantor_"), borrowers]
    pair = FeatureSet("pair", request=Guaranteed, tables=views[::order])
    requests = [{"name": None, "guarantor": "ada"}, {"name": "ada", "guarantor": None}]
    served = filled.lookup_many(pair, requests)
    logged = [request | {"receipt": each.receipt} for request, each in zip(requests, served, strict=True)]
    replayed = filled.join(logged, pair, receipts="receipt")
    assert replayed.select("income", "guarantor_income").rows() == [(None, 10), (10, None)]


class Visit(Contract):
    site: Annotated[str, AfterValidator(str.upper)]
    page: str
    user: UUID
    day: date
    paid: bool
    shard: int
    at: datetime
    count: int


def test_composite_keys_stay_apart_and_agree_on_every_path(store):
    key = ("site", "page", "user", "day", "paid", "shard")
    visits = Table("visits", Visit, key=key, event_time="at")
    texts = [("a|b", "c"), ("a", "b|c"), ("a%7Cb", "c"), ("", "%"), ("é\0", "%25")]
    keys = [(*pair, str(UUID(int=7)), date(999, 1, 2), True, -3) for pair in texts]
    rows = [dict(zip(key, parts, strict=True), at=hour(-1), count=n) for n, parts in enumerate(keys)]
    store.ingest(visits, rows[:3])
    store.put_many(visits, rows[3:])
    assert [row.count for row in store.get_many(visits, keys)] == [0, 1, 2, 3, 4]
    assert store.get(visits, dict(zip(key, keys[1], strict=True))).site == "A"
    assert store.join(pl.DataFrame(rows).drop("count"), visits, at=hour(-0.5))["count"].to_list() == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert store.history(visits).sort("count").select(key).rows() == [
        (site.upper(), *rest) for site, *rest in keys
    ]
    assert store.verify().keys == 5


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda store: store.get(borrowers, ("ada", 1)), r"key of table .* is \(name\)"),
        (lambda store: store.get(borrowers, {"nmae": "ada"}), "one value for each"),
        (lambda store: store.get_many(borrowers, "ada"), "give a list"),
        (lambda store: store.get("borrowers", "ada"), "not a Table"),
        (lambda store: store.get([borrowers], "ada"), "not a Table"),
        (lambda store: store.lookup_many(risk, {"name": "ada"}), "a list of requests"),
        (lambda store: store.put_many(borrowers, None), "a list of records"),
        (lambda store: store.lookup(borrowers, {"name": "ada"}), "not a FeatureSet"),
        (lambda store: store.rebuild_online(), "no online copy"),
        (lambda store: FeatureStore(7), "a path or a URL"),
    ],
)
def test_the_usual_slips_are_named(memory, call, problem):
    memory.put(borrowers, borrower("ada", 10, 0))
    with pytest.raises(UsageError, match=problem):
        call(memory)


def test_a_password_is_never_shown():
    assert "secret" not in repr(FeatureStore("postgresql://me:secret@localhost/db"))


def test_a_keyspace_can_read_a_table_and_cannot_write_it(on_file, clock):
    on_file.put(borrowers, borrower("ada", 10, 0))
    on_file.ingest(borrowers, [borrower("bo", 20, 0), borrower("cy", 30, 0)])
    on_file.delete(borrowers, "cy")
    with Keyspace(on_file.location, clock=clock) as keyspace:
        family = keyspace.get_column_family("table:borrowers")
        assert [(row.key, row["income"]) for row in family.range_query()] == [("ada", 10), ("bo", 20)]
        with pytest.raises(UsageError):
            family.put_row("ada", {"income": 0})


def test_serving_and_small_writes_load_neither_polars_nor_numpy(tmp_path):
    program = f"""
import sys, datetime, colonnade as cn
class Row(cn.Contract):
    name: str
    at: datetime.date
    income: int
class Request(cn.Contract):
    name: str
table = cn.Table("t", Row, key="name", event_time="at")
with cn.FeatureStore({str(tmp_path / "light.db")!r}) as store:
    store.put(table, dict(name="ada", at="2020-01-01", income=1))
    store.update(table, "ada", dict(income=2))
    store.tables()
    served = store.lookup(cn.FeatureSet("s", request=Request, tables=[table]), dict(name="ada"))
    print(store.get(table, "ada").income, served.row.income)
print(sorted({{"polars", "numpy", "sklearn"}} & set(sys.modules)))
"""
    Path(tmp_path, "program.py").write_text(program)
    assert subprocess.check_output([sys.executable, tmp_path / "program.py"], text=True) == "2 2\n[]\n"


def test_a_validator_that_the_request_and_the_key_share_runs_once(memory):
    pseudonym = Annotated[str, AfterValidator(lambda name: f"hash({name})")]

    class Secret(Contract):
        name: pseudonym
        updated_at: datetime
        income: int

    class Asking(Contract):
        name: pseudonym | None

    class Lowering(Contract):
        name: Annotated[str, AfterValidator(lambda name: name.lower())]

    secrets = Table("secrets", Secret, key="name", event_time="updated_at")
    memory.put(secrets, borrower("ada", 10, 0))
    for request, name in ((Asking, "ada"), (Lowering, "ADA")):
        feature_set = FeatureSet("set", request=request, tables=[secrets])
        assert memory.lookup(feature_set, {"name": name}).row.income == 10
        assert memory.join([{"name": name}], feature_set, at=hour(0))["income"].item() == 10
