"""A model of computed features is served, and trained, only beside the definitions and code that it knows."""

from datetime import datetime, timedelta
from typing import Annotated, Literal
from uuid import UUID

import polars as pl
import pytest
from pydantic import Field
from sklearn.tree import DecisionTreeClassifier

import colonnade as cn
from colonnade.contracts.behaviour import changes, code_of, record
from colonnade.errors import UsageError
from colonnade.model import ContractDriftError, train
from tests.features.tables import hour

ROWS = 60


class Payment(cn.Contract):
    payment: Annotated[int, cn.Id()]
    card: str
    at: datetime
    amount: float


class Shop(cn.Contract):
    shop: str
    at: datetime
    owner: str
    manager: str


class Person(cn.Contract):
    person: str
    at: datetime
    age: int


class Attempt(cn.Contract):
    card: Annotated[str, cn.Id()]
    other_card: Annotated[str, cn.Id()]
    shop: Annotated[str, cn.Id()]
    at: datetime
    sent_at: Annotated[datetime, cn.Id()]
    amount: float = Field(gt=0)


payments = cn.Table("payments", Payment, key="payment", event_time="at")
shops = cn.Table("shops", Shop, key="shop", event_time="at")
people = cn.Table("people", Person, key="person", event_time="at")


def share(amount: float, spent: float) -> float:
    return amount / (amount + spent)


def named_share(function):
    function.__name__ = "share"
    return function


@named_share
def refactored(spent: float, amount: float) -> float:
    total = spent + amount
    return amount * (1 / total)


@named_share
def edited(amount: float, spent: float) -> float:
    return amount / (amount + spent + 1)


def fraud(*, spent=None, derived=share, at="at", card="card", person="owner", more=()):
    features = {"spent": spent or cn.Sum("amount", within="7d"), "previous": cn.Last("payment")}
    tables = [
        cn.Aggregate("activity", payments, by="card", features=features).renamed(card=card),
        shops.select(person).renamed(**{person: "person"}),
        people,
    ]
    return cn.FeatureSet("fraud", request=Attempt, at=at, tables=tables, derived=[derived, *more])


def attempt(n):
    cards = {"card": f"c{n % 3}", "other_card": "c0"}
    return cards | {"shop": "cafe", "at": hour(-n), "sent_at": hour(-n), "amount": 1.0 + n % 7}


@pytest.fixture
def store(clock):
    with cn.FeatureStore(clock=clock) as store:
        paid = [{"payment": n, "card": f"c{n % 3}", "at": hour(-2 * n), "amount": 5.0} for n in range(ROWS)]
        store.ingest(payments, paid)
        store.put(shops, {"shop": "cafe", "at": hour(-999), "owner": "ada", "manager": "bob"})
        store.put(people, {"person": "ada", "at": hour(-999), "age": 36})
        yield store


def joined(store, features):
    return store.join([attempt(n) | {"bad": n % 7 > 3} for n in range(ROWS)], features)


def fitted(rows, features):
    return cn.fit(rows, contract=features.contract, target="bad", estimator=DecisionTreeClassifier())


@pytest.fixture
def path(store, tmp_path):
    fitted(joined(store, fraud()), fraud()).save(tmp_path / "fraud.model")
    return tmp_path / "fraud.model"


def test_ids_and_the_requests_time_are_neither_learned_nor_compared(store, path):
    model, rows = cn.Model.load(path), joined(store, fraud())
    assert model.columns == ("amount", "spent", "person=ada", "person.missing", "age", "share")
    later = rows.with_columns(pl.col("at") - timedelta(days=900), card=pl.lit("new"), previous=None)
    assert not model.skew(later).findings
    assert model.score(store.lookup(fraud(), attempt(4)).row).prediction is True


def test_an_id_inside_a_nested_contract_is_no_input_and_is_still_checked(tmp_path):
    class Item(cn.Contract):
        code: Annotated[int, cn.Id()] = Field(ge=0)
        price: float

    class Order(cn.Contract):
        item: Item

    orders = [{"item": {"code": n, "price": n % 2}, "bad": n % 2} for n in range(ROWS)]
    cn.fit(orders, contract=Order, target="bad", estimator=DecisionTreeClassifier()).save(tmp_path / "m")
    model = cn.Model.load(tmp_path / "m")
    assert model.columns == ("item.price",)
    with pytest.raises(ValueError, match="code"):
        model.score({"item": {"code": -1, "price": 1}})


def test_the_trial_holds_out_the_latest_rows_by_the_requests_time(store):
    rows = joined(store, fraud()).with_columns(at=pl.lit(hour(0)))
    with pytest.raises(cn.ColonnadeError, match='every row has the same "at"'):
        train(rows, contract=fraud().contract, target="bad")


CHANGES = [
    ({"derived": edited}, "share", r"share: .* gave .*, and now gives"),
    ({"spent": cn.Sum("amount", within="1d")}, "spent", "spent: was .* 7 days .*, and is now .* 1 day"),
    ({"spent": cn.Sum("amount", within="7d", where={"amount": 5})}, "spent", "where amount is 5"),
    ({"card": "other_card"}, "spent", "activity.key: was card, and is now other_card"),
    ({"person": "manager"}, "people.key", "people.key: was owner of shops, and is now manager of shops"),
]


@pytest.mark.parametrize(("change", "name", "message"), CHANGES)
def test_a_model_is_refused_beside_other_code_another_window_or_another_key(
    store, path, change, name, message
):
    changed = fraud(**change)
    with pytest.raises(ContractDriftError, match=message):
        cn.Model.load(path, contract=changed.contract)
    with pytest.raises(ContractDriftError, match=message):
        cn.Model.load(path).score(store.lookup(changed, attempt(0)).row)
    with pytest.raises(UsageError, match=f"another definition of {name}"):
        cn.Model.load(path).score_frame(joined(store, changed))
    with pytest.raises(UsageError, match=f"another definition of {name}.*join and train again"):
        fitted(joined(store, fraud()), changed)


def test_a_model_is_refused_once_its_windows_end_at_another_time(path):
    class Marked(Attempt):
        at: Annotated[datetime, cn.Id()]

    old = fraud()
    for at in "sent_at", None:
        new = cn.FeatureSet("fraud", request=Marked, at=at, tables=old.views, derived=[share])
        with pytest.raises(ContractDriftError, match=r"spent: was .* before the request's at, and is now"):
            cn.Model.load(path, contract=new.contract)


def test_a_refactoring_and_a_window_spelled_otherwise_pass(store, path):
    same = fraud(derived=refactored, spent=cn.Sum("amount", within=timedelta(hours=168)))
    model = cn.Model.load(path, contract=same.contract)
    assert model.score_frame(joined(store, same)).equals(model.score_frame(joined(store, fraud())))


@pytest.mark.parametrize(("change", "name", "_message"), [CHANGES[0], CHANGES[1], CHANGES[4]])
def test_a_change_that_is_accepted_by_name_is_kept_by_a_save(store, path, change, name, _message):
    changed = fraud(**change)
    cn.Model.load(path, contract=changed.contract, accept_changed=[name]).save(path)
    assert cn.Model.load(path).score_frame(joined(store, changed)).height == ROWS
    cn.Model.load(path, contract=changed.contract)
    with pytest.raises(ContractDriftError, match=name):
        cn.Model.load(path, contract=fraud().contract)


def test_rows_must_say_how_they_were_computed(store):
    rows = joined(store, fraud()).drop("_checked_by")
    with pytest.raises(UsageError, match='"fraud" computes features, and not every row has the _checked_by'):
        fitted(rows, fraud())
    assert fitted(rows.with_columns(_checked_by=pl.lit("Attempt")), fraud()).rows == ROWS


def test_rows_of_a_larger_feature_set_train_a_smaller_one(store):
    def doubled(amount: float) -> float:
        return 2 * amount

    rows = joined(store, fraud(more=[doubled]))
    assert fitted(rows, fraud()).rows == fitted(rows, cn.FeatureSet("bare", request=Attempt)).rows == ROWS


class Asked(cn.Contract):
    amount: float = Field(gt=0)
    spent: float | None
    count: int
    country: str
    tier: Literal["low", "mid", "top"]
    opened: datetime
    token: UUID


def difference(old, new):
    """What a model would say of one function of `Asked` after being fitted with another."""

    def code(source):
        parameters, _, body = source.partition(" => ")
        scope = {"datetime": datetime, "timedelta": timedelta, "UUID": UUID}
        exec(f"def made({parameters}) -> float: return 1.0 * {body}", scope)
        return code_of(cn.FeatureSet("asked", request=Asked, derived=[scope["made"]]).contract)

    return changes(record(code(old)), code(new))


@pytest.mark.parametrize(
    ("parameters", "old", "new"),
    [
        ("amount: float, spent: float", "(amount / spent > 3)", "(amount / spent > 3.2)"),
        ("amount: float, count: int", "(amount > 500 and count >= 3)", "(amount > 500 and count > 3)"),
        (
            "amount: float, country: str",
            "(country == 'FR' and amount > 500)",
            "(country == 'FR' and amount > 520)",
        ),
        ("country: str", "(country in ('FR', 'DE'))", "(country in ('FR', 'DE', 'IT'))"),
        ("country: str", "(country in ('FR', 'DE'))", "(country == 'FR')"),
        ("amount: float, country: str", "(amount * (country == 'FR'))", "(amount * (country == 'DE'))"),
        ("tier: str", "(tier in ('low', 'top'))", "(tier == 'low')"),
        ("tier: str", "(tier == 'low')", "(tier == 'mid')"),
        ("now: datetime, opened: datetime", "((now - opened).days < 30)", "((now - opened).days < 31)"),
        (
            "now: datetime, opened: datetime",
            "(now - opened < timedelta(minutes=5))",
            "(now - opened < timedelta(minutes=10))",
        ),
        ("now: datetime", "(now.hour >= 22)", "(now.hour >= 21)"),
        ("spent: float | None", "(spent or 0)", "(-1 if spent is None else spent)"),
        ("token: UUID", "(token.int % 7)", "(token.int % 11)"),
    ],
)
def test_a_small_edit_to_a_function_is_caught(parameters, old, new):
    assert difference(f"{parameters} => {old}", f"{parameters} => {new}").keys() == {"made"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("amount: float => amount / 100", "amount: float, count: int => amount / 100 * count"),
        ("spent: float => spent", "spent: float | None => (spent or 0)"),
    ],
)
def test_a_function_that_reads_more_is_caught(old, new):
    assert difference(old, new).keys() == {"made"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("amount: float, count: int => amount / 100", "amount: float => amount * 0.01"),
        ("amount: float => max(amount, 0)", "amount: float => amount"),
        (
            "amount: float, count: int => amount / count",
            "amount: float, count: int => (amount / count if count else 0)",
        ),
        ("country: str => (country in ('FR', 'DE'))", "country: str => (country == 'DE' or country == 'FR')"),
        ("country: str => (country.upper() == 'FR')", "country: str => (country.lower() == 'fr')"),
        ("country: str => len(country.strip('#'))", "country: str => len(country.lstrip('#').rstrip('#'))"),
        (
            "now: datetime, opened: datetime => (now - opened).days",
            "opened: datetime, now: datetime => ((now - opened) // timedelta(1))",
        ),
        ("count: int => (2**count % 5)", "count: int => (2**count % 5 + 0)"),
    ],
)
def test_a_refactoring_or_the_fix_of_a_crash_passes(old, new):
    assert difference(old, new) == {}
