"""The estimators that people bring fit, save and load with no trust, and answer as they did."""

import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import loguniform
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

from colonnade import Contract, Model, fit
from tests.model.loans import REQUEST, Loan, loans, records

LIGHT = {"n_estimators": 5, "verbose": -1, "n_jobs": 1}
TREES = [
    ("default", ensemble.RandomForestClassifier(4)),
    ("grade", ensemble.ExtraTreesClassifier(12)),
    ("loss", ensemble.RandomForestRegressor(4)),
    ("loss", ensemble.RandomForestRegressor(4, max_depth=3)),
    ("default", ensemble.GradientBoostingClassifier(n_estimators=4)),
    ("grade", ensemble.GradientBoostingClassifier(n_estimators=4)),
    ("loss", ensemble.GradientBoostingRegressor(n_estimators=4)),
    ("loss", ensemble.HistGradientBoostingRegressor(max_iter=3, max_leaf_nodes=200, min_samples_leaf=1)),
    ("grade", ensemble.GradientBoostingClassifier(n_estimators=5, max_depth=30, min_samples_leaf=2)),
    ("default", LGBMClassifier(**LIGHT)),
    ("grade", LGBMClassifier(**LIGHT)),
    ("loss", LGBMRegressor(objective="poisson", **LIGHT)),
    ("default", XGBClassifier(n_estimators=5)),
    ("grade", XGBClassifier(n_estimators=5)),
    ("loss", XGBRegressor(n_estimators=5, max_depth=12, reg_lambda=0)),
    ("grade", make_pipeline(StandardScaler(), XGBClassifier(n_estimators=3))),
    ("grade", GridSearchCV(XGBClassifier(n_estimators=3), {"max_depth": [2, 3]}, cv=2)),
]


def named(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(("target", "estimator"), TREES, ids=named)
def test_trees_are_saved_as_plain_data_and_answer_as_their_library_does(target, estimator, path):
    model = fit(loans(), contract=Loan, target=target, estimator=estimator)
    model.save(path)
    loaded = Model.load(path)
    assert loaded.estimator is None

    rows = records(loans(1500, seed=1).vstack(loans()))
    rows[0]["purpose"] = "never seen"
    scores, matrix = loaded.score_frame(rows), model._fitted.encoder.encode_frame(Loan.validate_frame(rows))
    theirs = (
        model.estimator.predict_proba(matrix)[:, -1] if model.classes else model.estimator.predict(matrix)
    )
    np.testing.assert_allclose(scores.drop("positive", strict=False)[:, -1], theirs, rtol=1e-5, atol=1e-9)
    assert [loaded.score(row).as_dict() for row in rows[::97]] == scores[::97].to_dicts()
    assert pickle.loads(pickle.dumps(loaded)).score(REQUEST) == model.score(REQUEST)
    assert loaded.evaluate(loans(seed=1)).beats_baseline


def test_saved_trees_need_none_of_the_libraries_that_grew_them(tmp_path):
    for place in (0, 9, 12):
        fit(loans(), contract=Loan, target="default", estimator=TREES[place][1]).save(tmp_path / str(place))
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'skops', 'lightgbm', 'xgboost']))\n"
        "from colonnade import Model\n"
        f"print([Model.load(n).score({REQUEST}).probability for n in ('0', '9', '12')])"
    )
    expected = [Model.load(tmp_path / name).score(REQUEST).probability for name in ("0", "9", "12")]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == f"{expected}\n"


@pytest.mark.parametrize(
    "estimator", [ensemble.ExtraTreesRegressor(1), XGBRegressor(n_estimators=3)], ids=named
)
def test_a_value_at_a_threshold_goes_the_way_that_float32_sends_it(estimator):
    class One(Contract):
        x: float

    steps = 2.0**24 + 2 * np.arange(40)
    model = fit(
        pl.DataFrame({"x": steps, "y": np.arange(40) + 0.5}), contract=One, target="y", estimator=estimator
    )
    between = 2.0**24 + np.arange(320) / 4
    ours = model.score_frame(pl.DataFrame({"x": between}))["prediction"]
    np.testing.assert_allclose(ours, model.estimator.predict(between[:, None]), rtol=1e-5)


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


PAIR = [("linear", scaled(LogisticRegression())), ("tree", DecisionTreeClassifier(max_depth=2))]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(),
        KNeighborsRegressor(algorithm="ball_tree", p=1),
        scaled(MLPClassifier((4,), max_iter=5)),
        CalibratedClassifierCV(PAIR[0][1], cv=KFold(2)),
        CalibratedClassifierCV(PAIR[1][1], cv=2, method="isotonic"),
        ensemble.VotingClassifier(PAIR, voting="soft"),
        ensemble.VotingClassifier(PAIR),
        ensemble.StackingClassifier(PAIR, cv=2),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [3, 5]}, cv=2, scoring="roc_auc"),
        scaled(RandomizedSearchCV(LogisticRegression(), {"C": loguniform(0.1, 9)}, n_iter=2, cv=2)),
    ],
    ids=named,
)
def test_other_estimators_load_with_no_trust(estimator, path):
    model = fit(loans(), contract=Loan, target="default", estimator=estimator)
    model.save(path)
    assert Model.load(path).score_frame(loans(seed=1)).equals(model.score_frame(loans(seed=1)))
