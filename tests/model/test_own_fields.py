"""Any feature set serves a model that gives the model's own fields as they were at the fit."""

import pickle
from datetime import datetime
from typing import Annotated, Literal

import polars as pl
import pytest
from pydantic import AfterValidator, Field, create_model, model_validator
from sklearn.tree import DecisionTreeClassifier

import colonnade as cn
from colonnade.model import ContractDriftError
from tests.features.tables import hour

HALVED = Annotated[float, AfterValidator(lambda value: value / 2)]


def ordered(self):
    if self.amount == 37.5e3:
        raise ValueError("unlucky")
    return self


def positive(value):
    if value < 0:
        raise ValueError("negative")
    return value


def contract(name, fields, changed):
    fields = {key: each for key, each in (fields | (changed or {})).items() if each}
    validators = {"ordered": model_validator(mode="after")(ordered)}
    return create_model(name, __base__=cn.Contract, __validators__=validators, **fields)


def share(amount: float, spent: float) -> float:
    return amount / (1 + spent)


def doubled(amount: float) -> float:
    return 2 * amount


def features(*, name="fraud", request=None, payment=None, within="7d", windows=None, derived=(share,)):
    paid = {"payment": int, "card": str, "at": datetime, "amount": float, "fee": float}
    payments = cn.Table("payments", contract("Payment", paid, payment), key="payment", event_time="at")
    windows = (windows or {}) | {"spent": cn.Sum("amount", within=within)}
    asked = {
        "trace": Annotated[int, cn.Id()],
        "card": Annotated[str, cn.Id()],
        "amount": (float, Field(gt=0)),
        "kind": Literal["web", "shop"],
    }
    return cn.FeatureSet(
        name,
        request=contract("Attempt", asked, request),
        tables=[cn.Aggregate("activity", payments, by="card", features=windows)],
        derived=derived,
    )


def attempts(feature_set):
    every = [{"trace": n, "card": "c", "amount": 20.0 + n, "kind": "web", "more": 1.0} for n in range(40)]
    return [{name: row[name] for name in feature_set.request.model_fields} for row in every]


def joined(feature_set, clock):
    labels = pl.DataFrame(attempts(feature_set)).with_columns(bad=pl.col("amount") > 40, at=hour(0))
    with cn.FeatureStore(clock=clock) as store:
        table = feature_set.tables[0]
        paid = {"payment": 1, "card": "c", "at": hour(-1), "amount": 3.0, "fee": 1.0, "more": 1.0}
        store.put(table, {name: paid[name] for name in table.contract.model_fields})
        rows = [each.row for each in store.lookup_many(feature_set, attempts(feature_set))]
        return store.join(labels, feature_set, at="at"), rows


@pytest.fixture
def fitted(clock, path):
    rows, _ = joined(features(), clock)
    model = cn.fit(rows, contract=features().contract, target="bad", estimator=DecisionTreeClassifier())
    model.save(path)
    return model


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"request": {"more": HALVED}, "payment": {"more": HALVED}},
        {"request": {"trace": None}, "payment": {"fee": None}},
        {"request": {"amount": float, "kind": Literal["app", "shop", "web"]}},
        {"payment": {"fee": HALVED, "amount": Annotated[float, AfterValidator(positive)]}},
        {"windows": {"fees": cn.Sum("fee", within="1d")}, "derived": [doubled, share]},
    ],
)
def test_a_feature_set_that_differs_only_elsewhere_serves_the_model(fitted, path, clock, change):
    other = features(**change)
    frame, rows = joined(other, clock)
    assert [score.prediction for score in cn.Model.load(path).score_many(rows)] == frame["bad"].to_list()
    model = cn.Model.load(path, contract=other.contract)
    for each in frame, joined(features(), clock)[0]:
        assert model.evaluate(each).value == 1
        assert not model.skew(each).failed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"within": "1d"}, "spent: was .* 7 days"),
        ({"derived": []}, "share: removed"),
        ({"request": {"kind": int}}, "kind: type was"),
        ({"request": {"kind": (Literal["web", "shop"] | None, ...)}}, "kind: may now be None"),
        ({"request": {"kind": (Literal["web", "shop"], "web")}}, "kind: was required"),
        ({"request": {"amount": Annotated[float, cn.Unit("%")]}}, "amount: unit"),
        ({"request": {"amount": HALVED, "more": float}}, "amount: its Python code is new"),
        ({"payment": {"amount": HALVED}}, "payments.amount: its Python code is new"),
    ],
)
def test_a_feature_set_that_gives_one_of_its_fields_otherwise_is_refused(fitted, change, message):
    with pytest.raises(ContractDriftError, match=message):
        fitted.admit(features(**change).contract)


def test_a_model_of_a_plain_contract_is_served_by_a_feature_set_that_runs_the_same_code(clock, path):
    wider = features(request={"amount": HALVED, "more": float})
    plain = features(request={"amount": HALVED}).request
    raw = pl.DataFrame(attempts(wider)).with_columns(bad=pl.col("amount") > 40)
    model = cn.fit(raw, contract=plain, target="bad", estimator=DecisionTreeClassifier())
    assert model.score_many(joined(wider, clock)[1]) == model.score_many(attempts(features()))
    with pytest.raises(ContractDriftError, match="amount: its Python code is gone"):
        model.admit(features().contract)
    model.save(path)
    with pytest.raises(cn.ColonnadeError, match="not a feature set"):
        cn.Model.load(path, contract=wider.contract)


def test_a_version_follows_a_model_through_a_save_and_names_no_other(fitted, path, clock):
    assert fitted.version == cn.Model.load(path).version
    assert fitted.version == pickle.loads(pickle.dumps(cn.Model.load(path))).version
    rows, options = joined(features(), clock)[0], {"contract": features().contract, "target": "bad"}
    first, again, fewer = (cn.fit(each, **options).version for each in (rows, rows, rows[1:]))
    assert first == again
    assert len({first, fewer, fitted.version}) == 3
