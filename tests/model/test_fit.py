from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from pydantic import Field
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from colonnade import Contract, ContractError, fit
from colonnade.errors import UsageError
from colonnade.model import EstimatorError, TargetError, train
from tests.model.loans import REQUEST, Loan, loans


class One(Contract):
    x: float | None


def fit_to(targets, **options):
    return fit(pl.DataFrame({"x": range(len(targets)), "y": targets}), contract=One, target="y", **options)


@pytest.mark.parametrize(
    ("target", "metric", "classes"),
    [("default", "AUC", (0, 1)), ("grade", "accuracy", ("A", "B", "C")), ("loss", "RMSE", ())],
)
def test_a_model_beats_the_baseline_on_rows_that_it_has_not_seen(target, metric, classes):
    model = fit(loans(), contract=Loan, target=target)
    result = model.evaluate(loans(seed=1))
    assert (model.classes, result.metric, result.rows) == (classes, metric, 400)
    assert result.beats_baseline
    assert result.value < result.baseline / 2 if metric == "RMSE" else result.value > 0.75


def test_the_metrics_are_the_usual_ones():
    model = fit_to([0.5, 1.5, 2.5], estimator=DummyRegressor())
    result = model.evaluate(pl.DataFrame({"x": [0, 0], "y": [2.5, 8.5]}))
    assert str(result) == "RMSE 5.000 on 2 rows (always the mean: 3.000)"
    assert not result.beats_baseline
    result = fit_to(list("aaabbbccc")).evaluate(pl.DataFrame({"x": [0, 4, 4, 8], "y": list("abbz")}))
    assert str(result) == "accuracy 0.750 on 4 rows (always the commonest class: 0.500)"


def test_evaluating_on_other_labels_is_refused(model):
    with pytest.raises(TargetError, match=r"classes, \[0, 1\]"):
        model.evaluate(loans().with_columns(default=pl.lit("yes")))


@pytest.mark.parametrize(
    ("targets", "classes"),
    [
        ([True, False] * 3, (False, True)),
        ([1.0, 0.0] * 3, (0, 1)),
        ([Decimal(1), Decimal(0)] * 3, (0, 1)),
        ([3, 1, 2] * 3, (1, 2, 3)),
        (pl.Series(["b", "a"] * 3, dtype=pl.Categorical), ("a", "b")),
        ([0.5, 1.5] * 3, ()),
        ([120, 300, 250, 410], ()),
        (list(range(30)) * 3, ()),
        ([str(n / 2) for n in range(30)], ()),
    ],
)
def test_the_task_follows_from_the_target(targets, classes):
    model = fit_to(targets)
    assert [(label, type(label)) for label in model.classes] == [(label, type(label)) for label in classes]


def test_the_task_can_be_stated_or_come_with_the_estimator():
    assert fit_to([1, 2, 3] * 3, task="regression").task == "regression"
    assert fit_to([1, 2, 3] * 3, estimator=LinearRegression()).task == "regression"
    assert fit_to([120, 300, 250], task="classification").classes == (120, 250, 300)


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ([1, 1], {}, "is 1 in every row"),
        (["a", "a\0", "b"], {}, "remove the NUL"),
        ([0.5, 1.5], {"task": "classification"}, "else use regression"),
        (["a", "b"], {"task": "regression"}, "holds 'a', which is not a number"),
        ([*map(str, range(30)), "n/a"], {}, "holds 'n/a', which is not a number"),
        ([0.5, float("inf")], {}, "holds inf"),
        ([f"id{n}" for n in range(101)], {}, "101 different texts"),
        ([date(2020, 1, 1), date(2020, 1, 2)], {}, "holds Date"),
        (pl.Series([], dtype=int), {}, "no rows"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused_with_the_reason(targets, options, message):
    with pytest.raises(TargetError, match=message):
        fit_to(targets, **options)


def test_a_target_that_is_also_a_feature_is_refused():
    class Aliased(Contract):
        outcome: int = Field(alias="default")

    for contract, target in [(Loan, "loan_amnt"), (Aliased, "default"), (Aliased, "outcome")]:
        with pytest.raises(UsageError, match="also a field"):
            fit(loans(), contract=contract, target=target)


def test_a_misspelt_target_gets_a_suggestion():
    with pytest.raises(ContractError, match=r"(?s)defualt.*default"):
        fit(loans(), contract=Loan, target="defualt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contract": Loan(**REQUEST)}, "must be a Contract class"),
        ({"task": "classify"}, "task must be"),
        ({"estimator": LogisticRegression}, r"pass LogisticRegression\(\)"),
        ({"estimator": "lightgbm"}, "needs fit and predict"),
        ({"estimator": LinearRegression(), "task": "classification"}, "is for regression"),
        ({"estimator": LogisticRegression(C=-1)}, "LogisticRegression could not fit"),
        ({"holdout": 20}, "share of the rows"),
        ({"at": "purpose"}, "not times"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        train(loans(), **{"contract": Loan, "target": "default"} | options)


def test_bad_rows_and_rows_with_no_target_stop_the_fit_or_are_set_aside(tmp_path):
    data = loans().with_columns(
        loan_amnt=pl.when(id=3).then(-1).otherwise("loan_amnt"),
        default=pl.when(id=5).then(None).when(id=6).then(float("nan")).otherwise("default"),
    )
    with pytest.raises(ContractError) as refused:
        fit(data, contract=Loan, target="default")
    assert refused.value.errors.select("row", "field").rows() == [
        (3, "loan_amnt"),
        (5, "default"),
        (6, "default"),
    ]
    assert "set it aside with rejects" in refused.value.errors["message"][1]

    model = fit(data, contract=Loan, target="default", rejects=tmp_path / "aside.csv")
    assert (model.rows, model.rows_rejected, model.classes) == (397, 3, (0, 1))
    assert pl.read_csv(tmp_path / "aside.csv")["id"].to_list() == [3, 5, 6]


def test_blank_text_is_no_class(tmp_path):
    assert fit_to(["a", "b", " ", ""] * 2, rejects=tmp_path / "aside.csv").classes == ("a", "b")
    with pytest.raises(TargetError, match="every row was set aside"):
        fit_to(["", ""], rejects=tmp_path / "aside.csv")


def test_the_given_estimator_is_left_unfitted():
    estimator = HistGradientBoostingClassifier(max_iter=2)
    fit(loans(), contract=Loan, target="default", estimator=estimator)
    assert vars(estimator) == vars(HistGradientBoostingClassifier(max_iter=2))


def test_a_class_of_one_row_among_many_rows_can_be_fitted():
    assert fit_to(["a"] * 5000 + ["b"] * 5001 + ["rare"]).classes == ("a", "b", "rare")


def test_gaps_are_filled_and_flagged_only_for_an_estimator_that_takes_none():
    data = pl.DataFrame({"x": [1, 2, 3, None], "y": [1.5, 2.5, 3.5, 9.5]})
    plain = fit(data, contract=One, target="y", estimator=LinearRegression())
    assert plain.columns == ("x", "x.missing")
    assert plain.score({"x": None}).prediction == pytest.approx(9.5)
    imputing = make_pipeline(SimpleImputer(strategy="constant", fill_value=9), LinearRegression())
    own = fit(data, contract=One, target="y", estimator=imputing)
    assert own.columns == ("x",)
    assert own.score({"x": None}) == own.score({"x": 9})


def test_identifiers_are_not_learned_as_categories(path):
    class Named(Contract):
        name: str
        x: int

    data = pl.DataFrame({"name": [f"secret-{n}" for n in range(300)], "x": range(300), "y": [0, 1] * 150})
    fit(data, contract=Named, target="y").save(path)
    assert b"secret-" not in path.read_bytes()


def test_a_contract_with_nothing_to_learn_from_is_refused():
    class Named(Contract):
        name: str

    with pytest.raises(UsageError, match="encodes to 0 columns"):
        fit(
            [{"name": "a", "y": 1}, {"name": "b", "y": 0}],
            contract=Named,
            target="y",
            estimator=RidgeClassifier(),
        )


def test_more_categories_than_boosting_takes_are_cut_to_the_commonest():
    class Coded(Contract):
        code: str

    codes = [f"c{n}" for n in range(400)] * 2 + ["zz"] * 200
    model = fit(
        pl.DataFrame({"code": codes, "y": [code == "zz" for code in codes]}), contract=Coded, target="y"
    )
    assert [model.score({"code": code}).prediction for code in ("zz", "c399", "new")] == [True, False, False]


def test_a_classifier_with_its_own_threshold_keeps_it():
    strict = FixedThresholdClassifier(make_pipeline(StandardScaler(), LogisticRegression()), threshold=0.9)
    scores = fit(loans(), contract=Loan, target="default", estimator=strict).score_frame(loans())
    assert scores["probability"].is_between(0.5, 0.9).any()
    assert (scores["prediction"] == (scores["probability"] >= 0.9)).all()


def test_a_classifier_with_no_probabilities_gives_its_classes():
    model = fit(
        loans(), contract=Loan, target="grade", estimator=make_pipeline(StandardScaler(), RidgeClassifier())
    )
    score = model.score(REQUEST)
    assert (score.probability, score.as_dict()) == (None, {"prediction": "A"})
    assert model.score_frame([REQUEST]).to_dicts() == [score.as_dict()]


def test_a_linear_model_with_another_link_is_asked_itself():
    model = fit_to([1.0, 2.1, 3.9, 8.2], estimator=PoissonRegressor())
    assert model.score({"x": 2}).prediction == model.estimator.predict([[2.0]])[0]


def test_an_estimator_needs_only_fit_and_predict():
    class Doubler:
        def fit(self, matrix, targets):
            pass

        def predict(self, matrix):
            return matrix[:, 0] * 2

    assert fit_to([0.5, 1.5], estimator=Doubler()).score({"x": 4}).prediction == 8


def test_a_value_that_the_estimator_refuses_is_an_error_of_ours():
    class Picky(DummyRegressor):
        def predict(self, matrix):
            np.asarray_chkfinite(np.where(matrix > 9, np.inf, matrix))
            return super().predict(matrix)

    with pytest.raises(EstimatorError, match="Picky could not predict"):
        fit_to([0.5, 1.5], estimator=Picky()).score({"x": 10})


def test_the_holdout_is_the_latest_rows_and_never_splits_a_time():
    data = pl.DataFrame(
        {"x": [0.0] * 10, "day": [date(2020, 1, day) for day in [9, 9, 9, 1, 2, 3, 4, 5, 6, 7]]}
    )
    data = data.with_columns(
        y=pl.when(pl.col("day").dt.day() == 9).then(100.5).otherwise(pl.int_range(10) - 5.5)
    )
    model, trial = train(data, contract=One, target="y", at="day", estimator=DummyRegressor())
    assert (trial.rows, trial.value) == (3, 100)
    assert model.score({"x": 0}).prediction == pytest.approx(data["y"].mean())


def test_a_random_holdout_takes_its_share_of_each_class_and_is_repeatable():
    data = pl.DataFrame({"x": range(105), "y": ["a"] * 80 + ["b"] * 15 + ["c"] * 10})
    first, second = (train(data, contract=One, target="y")[1] for _ in range(2))
    assert first == second
    assert (first.rows, first.baseline) == (21, 16 / 21)


@pytest.mark.parametrize(("days", "message"), [([1, 1, 1], "same"), ([1, 1, 2], "too little")])
def test_a_holdout_that_cannot_be_made_says_why(days, message):
    data = pl.DataFrame({"x": [1, 2, 3], "day": [date(2020, 1, day) for day in days], "y": [0, 0, 1]})
    with pytest.raises(TargetError, match=message):
        train(data, contract=One, target="y", at="day")
