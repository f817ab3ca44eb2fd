"""A record scores as its row of a frame does, before and after a save."""

import enum
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import Literal
from uuid import UUID

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from colonnade import Contract, Model, fit
from colonnade.model.predictors.linear import Linear
from tests.model.loans import Loan, loans, records


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Address(Contract):
    city: str
    floor: int | None


class Everything(Contract):
    amount: float | None
    count: int | None
    flag: bool | None
    word: str | None
    size: Literal[1, 2, 3] | None
    colour: Colour | None
    day: date | None
    moment: datetime | None
    hour: time | None
    wait: timedelta | None
    price: Decimal | None = Field(max_digits=20, decimal_places=4)
    token: UUID | None
    blob: bytes | None
    vector: list[float] | None
    tags: list[str] | None
    days: list[date] | None
    address: Address | None


def last_number(scores):
    return scores.drop("positive", strict=False)[:, -1]


WORDS = ["a", "b", "c"]
VALUES = {
    "amount": st.floats(-1e30, 1e30),
    "count": st.integers(-(2**63), 2**63 - 1),
    "flag": st.booleans(),
    "word": st.sampled_from(WORDS) | st.text(max_size=3),
    "size": st.sampled_from([1, 2, 3]),
    "colour": st.sampled_from([*Colour, "red"]),
    "day": st.dates(),
    "moment": st.datetimes(timezones=st.just(UTC)),
    "hour": st.times(),
    "wait": st.timedeltas(timedelta(days=-1e6), timedelta(days=1e6)),
    "price": st.decimals(-(10**15), 10**15, places=4),
    "token": st.uuids(),
    "blob": st.binary(max_size=4),
    "vector": st.lists(st.floats(-10, 10), max_size=4),
    "tags": st.lists(st.sampled_from([*WORDS, "new"]), max_size=3),
    "days": st.lists(st.dates(), max_size=2),
    "address": st.fixed_dictionaries(
        {"city": st.sampled_from([*WORDS, "new"]), "floor": st.none() | st.integers(0, 9)}
    ),
}
ROWS = st.lists(
    st.fixed_dictionaries({name: st.none() | values for name, values in VALUES.items()}),
    min_size=1,
    max_size=12,
)


def training_row(random):
    row = {
        "amount": random.gauss(0, 1),
        "count": random.randrange(100),
        "flag": random.random() < 0.5,
        "word": random.choice(WORDS),
        "size": random.choice([1, 2]),
        "colour": random.choice(list(Colour)),
        "day": date(2020, 1, 1) + timedelta(days=random.randrange(900)),
        "moment": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=random.randrange(9000)),
        "hour": time(random.randrange(24)),
        "wait": timedelta(seconds=random.randrange(999)),
        "price": Decimal(random.randrange(9999)) / 100,
        "token": UUID(int=random.getrandbits(128)),
        "blob": b"x" * random.randrange(4),
        "vector": [random.random() for _ in range(random.choice([2, 3]))],
        "tags": random.sample(WORDS, random.randrange(3)),
        "days": [date(2020, 1, 1)] * random.randrange(3),
        "address": {"city": random.choice(WORDS), "floor": random.randrange(9)},
    }
    targets = {"two": random.random() < 0.5, "three": random.choice("xyz"), "amount_due": random.random()}
    return {name: None if random.random() < 0.1 else value for name, value in row.items()} | targets


CASES = {
    "default, two classes": ("two", None),
    "default, three classes": ("three", None),
    "default, regression": ("amount_due", None),
    "linear": ("amount_due", LinearRegression()),
    "pipeline, two classes": ("two", make_pipeline(StandardScaler(), LogisticRegression())),
    "pipeline, three classes": ("three", make_pipeline(StandardScaler(), LogisticRegression())),
    "imputer": (
        "two",
        make_pipeline(SimpleImputer(add_indicator=True), MinMaxScaler(), LogisticRegression()),
    ),
    "clipping scaler": ("three", make_pipeline(MinMaxScaler(clip=True), LogisticRegression())),
    "forest": ("three", RandomForestClassifier(5, random_state=0)),
    "deep forest": ("amount_due", RandomForestRegressor(5, random_state=0)),
    "lightgbm": ("three", lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)),
}


@cache
def fitted_and_loaded(case, folder):
    target, estimator = CASES[case]
    random = Random(0)
    model = fit(
        [training_row(random) for _ in range(200)], contract=Everything, target=target, estimator=estimator
    )
    model.save(folder / "parity.model")
    return model, Model.load(folder / "parity.model")


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=settings().max_examples // 5)
@given(rows=ROWS)
def test_a_record_scores_exactly_as_its_row_of_a_frame(case, tmp_path_factory, rows):
    model, loaded = fitted_and_loaded(case, tmp_path_factory.getbasetemp())
    expected = model.score_frame(rows).to_dicts()
    assert loaded.score_frame(rows).to_dicts() == expected
    for scorer in (model, loaded):
        assert [scorer.score(row).as_dict() for row in rows] == expected
        assert [score.as_dict() for score in scorer.score_many(rows)] == expected


@pytest.mark.parametrize("case", ["default, two classes", "linear"])
def test_a_field_that_was_always_null_in_training_changes_no_score(case):
    target, estimator = CASES[case]
    random, nothing = Random(0), dict.fromkeys(VALUES)
    rows = [training_row(random) | nothing | {"amount": n} for n in range(30)]
    model = fit(rows, contract=Everything, target=target, estimator=estimator)
    full = {name: value for name, value in training_row(random).items() if name in VALUES} | {"amount": 3}
    assert model.score(full).as_dict() == pytest.approx(model.score(nothing | {"amount": 3}).as_dict())
    assert model.score_frame([full]).to_dicts() == [model.score(full).as_dict()]


@pytest.mark.parametrize("case", ["default, two classes", "linear"])
@settings(max_examples=settings().max_examples // 2)
@given(rows=ROWS)
def test_a_record_encodes_exactly_as_its_row_of_a_frame(case, tmp_path_factory, rows):
    model, _ = fitted_and_loaded(case, tmp_path_factory.getbasetemp())
    encoder = model._fitted.encoder
    from_frame = encoder.encode_frame(Everything.validate_frame(rows))
    np.testing.assert_array_equal(encoder.encode_records(map(model._cells, rows)), from_frame)
    assert from_frame.shape == (len(rows), len(model.columns))


@pytest.mark.parametrize(
    ("target", "estimator"),
    [
        ("default", None),
        ("grade", None),
        ("loss", None),
        ("loss", HistGradientBoostingRegressor(loss="poisson", max_iter=10)),
        ("loss", HistGradientBoostingRegressor(max_leaf_nodes=64, min_samples_leaf=1, max_iter=5)),
        ("default", HistGradientBoostingClassifier(min_samples_leaf=1000, max_iter=3)),
    ],
)
def test_the_saved_trees_answer_as_scikit_learn_does(target, estimator, path):
    model = fit(loans(), contract=Loan, target=target, estimator=estimator)
    model.save(path)
    loaded = Model.load(path)
    assert loaded.estimator is None

    rows = records(loans(9000, seed=1).vstack(loans()))
    rows[0]["purpose"] = "never seen"
    frame = Loan.validate_frame(rows)
    matrix, scores = model._fitted.encoder.encode_frame(frame), loaded.score_frame(frame)
    if model.classes:
        assert scores["prediction"].to_list() == model.estimator.predict(matrix).tolist()
        theirs = model.estimator.predict_proba(matrix)[:, -1]
    else:
        theirs = model.estimator.predict(matrix)
    np.testing.assert_allclose(last_number(scores), theirs, rtol=1e-12)
    assert [loaded.score(row).as_dict() for row in rows[::97]] == scores[::97].to_dicts()


@pytest.mark.parametrize(
    ("target", "steps", "folds"),
    [
        ("default", [StandardScaler(), LogisticRegression()], True),
        ("grade", [StandardScaler(), LogisticRegression()], True),
        (
            "grade",
            [SimpleImputer(add_indicator=True), RobustScaler(), MaxAbsScaler(), LogisticRegression()],
            True,
        ),
        ("loss", [StandardScaler(with_mean=False), MinMaxScaler(), PoissonRegressor()], True),
        ("loss", [StandardScaler(with_std=False), RobustScaler(with_centering=False), Ridge()], True),
        ("loss", [MinMaxScaler(clip=True), StandardScaler(), Ridge()], False),
    ],
)
def test_a_linear_model_answers_as_scikit_learn_does(target, steps, folds):
    model = fit(loans(), contract=Loan, target=target, estimator=make_pipeline(*steps))
    assert isinstance(model._fitted.predictor, Linear) == folds
    frame = Loan.validate_frame(loans(30_000, seed=1), ignore_extra=True)
    scores, matrix = model.score_frame(frame), model._fitted.encoder.encode_frame(frame)
    theirs = (
        model.estimator.predict_proba(matrix)[:, -1] if model.classes else model.estimator.predict(matrix)
    )
    np.testing.assert_allclose(last_number(scores), theirs, rtol=1e-9)
    assert [model.score(row).as_dict() for row in records(frame[::997])] == scores[::997].to_dicts()
    assert [score.as_dict() for score in model.score_many(records(frame[:15_000]))] == scores[
        :15_000
    ].to_dicts()


def test_a_column_far_from_zero_for_its_spread_loses_no_digits():
    class Reading(Contract):
        stamp: float

    rows = [{"stamp": 1e12 + n / 8, "y": n * 0.37} for n in range(50)]
    model = fit(
        rows, contract=Reading, target="y", estimator=make_pipeline(StandardScaler(), LinearRegression())
    )
    assert model.score({"stamp": 1e12 + 1}).prediction == pytest.approx(8 * 0.37, rel=1e-12)
