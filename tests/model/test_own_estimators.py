"""Weights, arguments to `fit`, an estimator that was fitted elsewhere, and a field that gives the answer."""

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from pydantic import create_model
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from colonnade import ColonnadeError, Contract, ContractError, Model, fit
from colonnade.model import EstimatorError, encode, train
from tests.model.loans import REQUEST, Loan, loans, records

ROWS = loans().with_columns(weight=pl.col("id") % 5)


@pytest.mark.parametrize(
    "estimator",
    [
        DummyRegressor(),
        make_pipeline(StandardScaler(), DummyRegressor()),
        GridSearchCV(make_pipeline(StandardScaler(), DummyRegressor()), {}, cv=2),
    ],
)
def test_weights_reach_the_estimator_and_follow_their_rows(estimator, tmp_path):
    rows = ROWS.with_columns(loan_amnt=pl.when(pl.col("id") < 50).then(0).otherwise("loan_amnt"))
    options = {"estimator": estimator, "weight": "weight", "rejects": tmp_path / "bad.csv"}
    model, _ = train(rows, contract=Loan, target="loss", **options)
    expected = np.average(ROWS["loss"][50:], weights=ROWS["weight"][50:])
    assert model.score(REQUEST).prediction == pytest.approx(expected)


def test_a_field_may_be_the_weight_too():
    model = fit(ROWS, contract=Loan, target="loss", estimator=DummyRegressor(), weight="loan_amnt")
    assert model.score(REQUEST).prediction == pytest.approx(
        np.average(ROWS["loss"], weights=ROWS["loan_amnt"])
    )


@pytest.mark.parametrize("bad", ["-1", "heavy", None, "inf"])
def test_a_weight_that_is_no_number_of_zero_or_more_is_a_bad_row(bad):
    rows = ROWS.with_columns(weight=pl.when(id=7).then(pl.lit(bad)).otherwise(pl.lit("2")))
    with pytest.raises(ContractError, match=r"weight .* row 7"):
        fit(rows, contract=Loan, target="loss", weight="weight")


def test_fit_params_reach_the_estimators_fit():
    seen = []
    options = {"contract": Loan, "target": "default", "estimator": LGBMClassifier(n_estimators=3, verbose=-1)}
    fit(ROWS, **options, fit_params={"callbacks": [lambda state: seen.append(state.iteration)]})
    assert seen == [0, 1, 2]
    with pytest.raises(EstimatorError, match="unheard_of"):
        fit(ROWS, **options, fit_params={"unheard_of": 1})
    with pytest.raises(ColonnadeError, match="weight="):
        fit(ROWS, **options, fit_params={"sample_weight": ROWS["weight"]})


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (XGBClassifier(n_estimators=5), "grade"),
        (make_pipeline(StandardScaler(copy=False), LogisticRegression()), "grade"),
        (make_pipeline(StandardScaler(), LinearSVC()), "grade"),
        (Ridge(), "loss"),
    ],
)
def test_an_estimator_that_was_fitted_elsewhere_scores_as_it_predicts(estimator, target, path):
    encoded = encode(ROWS, contract=Loan, target=target)
    matrix = encoded.matrix.copy()
    estimator.fit(encoded.matrix, encoded.targets)
    encoded.model(estimator).save(path)
    expected = estimator.predict(matrix)
    expected = [encoded.classes[place] for place in expected] if encoded.classes else pytest.approx(expected)
    assert [score.prediction for score in Model.load(path).score_many(records(ROWS))] == expected


def test_a_model_keeps_how_it_did_on_the_rows_held_out(path):
    encoded = encode(ROWS, contract=Loan, target="default", keep_nan=True)
    matrix, targets = encoded.matrix, encoded.targets
    assert np.isnan(matrix).any()
    estimator = XGBClassifier(early_stopping_rounds=2)
    estimator.fit(matrix[:300], targets[:300], eval_set=[(matrix[300:], targets[300:])], verbose=False)
    encoded.model(estimator, held_out=slice(300, None)).save(path)
    area = roc_auc_score(targets[300:], estimator.predict_proba(matrix[300:])[:, 1])
    assert Model.load(path).evaluation.value == pytest.approx(area)


@pytest.mark.parametrize(
    ("target", "fitted", "message"),
    [
        ("grade", lambda x, y: DummyClassifier(), "not a fitted classifier"),
        ("grade", lambda x, y: LinearRegression().fit(x, y), "not a fitted classifier"),
        ("grade", lambda x, y: DummyClassifier().fit(x, y > 0), "knows the classes"),
        ("loss", lambda x, y: LinearRegression().fit(x[:, 1:], y), "was fitted on 11 columns"),
        ("loss", lambda x, y: LinearRegression(), "not fitted"),
    ],
)
def test_an_estimator_that_was_fitted_to_something_else_is_refused(target, fitted, message):
    encoded = encode(ROWS, contract=Loan, target=target)
    with pytest.raises(EstimatorError, match=message):
        encoded.model(fitted(encoded.matrix, encoded.targets))


NOISE = pl.Series(np.random.default_rng(0).normal(size=len(ROWS)))


@pytest.mark.parametrize(
    ("target", "kind", "leak"),
    [
        ("default", float, pl.col("default") * NOISE.abs()),
        ("default", str, pl.format("status {}{}", "default", pl.col("id") % 3)),
        ("default", float | None, pl.when(default=1).then(NOISE)),
        ("grade", str, pl.col("grade").str.to_lowercase()),
        ("loss", float, (-pl.col("loss") / 100 + NOISE / 10).exp()),
    ],
)
def test_a_field_that_all_but_gives_the_target_is_named(target, kind, leak, caplog):
    contract = create_model("Leaky", __base__=Loan, id=int, name=str, later=(kind, ...))
    rows = ROWS.with_columns(later=leak, name=pl.col("id").cast(str))
    estimator = DummyRegressor() if target == "loss" else DummyClassifier()
    assert list(fit(rows, contract=contract, target=target, estimator=estimator).leaks) == ["later"]
    assert f'gives away "{target}": later (' in caplog.text


def test_the_real_loans_name_only_what_is_known_afterwards(public_data):
    class Issued(Contract):
        int_rate: float
        sub_grade: str
        annual_inc: float | None
        recoveries: float
        loan_status: str

    file = public_data / "loans" / "lending_club_2007_2011.csv.gz"
    model = fit(file, contract=Issued, target="default", estimator=DummyClassifier())
    assert list(model.leaks) == ["recoveries", "loan_status"]
