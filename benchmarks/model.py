"""Scoring: one record beside pydantic and a scikit-learn Pipeline, and frames beside the bare estimator.

Each side fits the same estimator to the same loans, and must give the same mean probability. The bare
estimator is handed its matrix ready made, while Colonnade checks and encodes the frame.
"""

from typing import Literal

from benchmarks.harness import Timed, Work

TRAINING_ROWS = 30_000
NUMBERS = ["loan_amnt", "annual_inc", "int_rate", "dti"]
CATEGORIES = {"purpose": [f"purpose_{n:02}" for n in range(14)], "term": [36, 60]}
REQUEST = {
    "loan_amnt": 9000,
    "annual_inc": 45000,
    "int_rate": 11.5,
    "dti": 14.2,
    "purpose": "purpose_03",
    "term": 36,
}


def write_loans(data, rows, more_numbers):
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    numbers = {
        "loan_amnt": random.integers(10, 350, rows) * 100.0,
        "annual_inc": random.lognormal(11, 0.5, rows).round(),
        "int_rate": random.uniform(5, 25, rows).round(2),
        "dti": random.uniform(0, 30, rows).round(2),
    } | {f"x{n}": random.normal(size=rows) for n in range(more_numbers)}
    codes = {name: random.integers(len(values), size=rows) for name, values in CATEGORIES.items()}
    risk = sum(np.sin(2 * column / column.std()) for column in [*numbers.values(), *codes.values()])
    categories = {name: np.array(CATEGORIES[name])[codes[name]] for name in codes}
    default = risk + random.normal(size=rows) > 1
    pl.DataFrame(numbers | categories | {"default": default}).write_parquet(data / "loans.parquet")


def loans(data):
    write_loans(data, 1_000_000, 0)


def wide_loans(data):
    write_loans(data, 100_000, 194)


def read(data):
    import polars as pl

    frame = pl.read_parquet(data / "loans.parquet")
    return frame.drop("default"), frame.head(TRAINING_ROWS)


def request_class(base, frame):
    from pydantic import create_model

    numbers = {name: (float, ...) for name in frame.columns if name not in CATEGORIES}
    return create_model("Request", __base__=base, **numbers, purpose=(str, ...), term=(Literal[36, 60], ...))


def fitted(data, estimator=None):
    import colonnade as cn

    frame, training = read(data)
    return frame, cn.fit(
        training, contract=request_class(cn.Contract, frame), target="default", estimator=estimator
    )


def coded(frame):
    import polars as pl

    codes = (pl.col(name).replace_strict(values, range(len(values))) for name, values in CATEGORIES.items())
    return frame.with_columns(codes).cast(float).to_numpy()


def flagged(frame):
    import polars as pl

    flags = (
        (pl.col(name) == value).alias(f"{name}={value}") for name in CATEGORIES for value in CATEGORIES[name]
    )
    return frame.with_columns(flags).drop(CATEGORIES).cast(float).to_numpy()


def boosting(columns):
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(random_state=0, categorical_features=[columns - 2, columns - 1])


def bare(data, estimator=None):
    """The frame as a matrix, and an estimator that is fitted to it: a linear one, or gradient boosting."""
    frame, training = read(data)
    encoded, estimator = (coded, boosting(frame.width)) if estimator is None else (flagged, estimator)
    return encoded(frame), estimator.fit(encoded(training.drop("default")), training["default"].to_numpy())


def logistic():
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression())


def by_hand(data, encoder, estimator):
    """The usual way to serve a model: a pydantic class, a frame of one row and a Pipeline."""
    import polars as pl
    from pydantic import BaseModel
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline

    frame, training = read(data)
    request = request_class(BaseModel, frame)
    columns = make_column_transformer(("passthrough", NUMBERS), (encoder, list(CATEGORIES)))
    pipeline = make_pipeline(columns, estimator).fit(training.drop("default"), training["default"].to_numpy())
    return lambda: pipeline.predict_proba(pl.DataFrame([request(**REQUEST).model_dump()]))[0, 1]


def rounded(probability):
    return round(float(probability), 6)


record = Work("score-record", "Score one record", data=loans, times_peer=2)
linear = Work("score-record-linear", "Score one record, scaled logistic regression", data=loans, times_peer=2)
around = Work("score-record-own", "Score one record, with an estimator that does nothing", data=loans)
frame = Work("score-frame", "Score 1M × 6", data=loans, within_floor=1.2)
wide = Work("score-frame-wide", "Score 100,000 × 200", data=wide_loans, within_floor=1.2)
linear_frame = Work(
    "score-frame-linear", "Score 1M × 6, scaled logistic regression", data=loans, within_floor=1.2
)
linear_wide = Work(
    "score-frame-linear-wide",
    "Score 100,000 × 200, scaled logistic regression",
    data=wide_loans,
    within_floor=1.2,
)
unscaled = Work(
    "score-frame-unscaled", "Score 1M × 6, least squares with no scaler", data=loans, within_floor=1.2
)
WORKS = [record, linear, around, frame, wide, linear_frame, linear_wide, unscaled]


@record.ours
def _(data, scratch):
    _, model = fitted(data)
    yield Timed(lambda: model.score(REQUEST).probability, rounded)


@record.peer("pydantic + Pipeline")
def _(data, scratch):
    from sklearn.preprocessing import OrdinalEncoder

    yield Timed(by_hand(data, OrdinalEncoder(), boosting(len(REQUEST))), rounded)


@record.floor("bare estimator")
def _(data, scratch):
    import polars as pl

    _, estimator = bare(data)
    row = coded(pl.DataFrame([REQUEST]))
    yield Timed(lambda: estimator.predict_proba(row)[0, 1], rounded)


@linear.ours
def _(data, scratch):
    _, model = fitted(data, logistic())
    yield Timed(lambda: model.score(REQUEST).probability, rounded)


@linear.peer("pydantic + Pipeline")
def _(data, scratch):
    from sklearn.preprocessing import OneHotEncoder

    yield Timed(by_hand(data, OneHotEncoder(sparse_output=False), logistic()), rounded)


@linear.floor("bare estimator")
def _(data, scratch):
    import polars as pl

    _, estimator = bare(data, logistic())
    row = flagged(pl.DataFrame([REQUEST]))
    yield Timed(lambda: estimator.predict_proba(row)[0, 1], rounded)


class Idle:
    """Leaves only Colonnade's own work to time: checking, encoding and making the score."""

    def fit(self, matrix, targets):
        pass

    def predict_proba(self, matrix):
        return [[0.75, 0.25]] * len(matrix)

    def predict(self, matrix):
        return [False] * len(matrix)


@around.ours
def _(data, scratch):
    _, model = fitted(data, Idle())
    yield Timed(lambda: model.score(REQUEST).probability, rounded)


@frame.ours
@wide.ours
def _(data, scratch):
    rows, model = fitted(data)
    yield Timed(lambda: model.score_frame(rows), lambda scores: rounded(scores["probability"].mean()))


@frame.floor("bare estimator")
@wide.floor("bare estimator")
def _(data, scratch):
    matrix, estimator = bare(data)
    yield Timed(lambda: estimator.predict_proba(matrix), lambda scores: rounded(scores[:, 1].mean()))


@linear_frame.ours
@linear_wide.ours
def _(data, scratch):
    rows, model = fitted(data, logistic())
    yield Timed(lambda: model.score_frame(rows), lambda scores: rounded(scores["probability"].mean()))


@linear_frame.floor("bare estimator")
@linear_wide.floor("bare estimator")
def _(data, scratch):
    matrix, estimator = bare(data, logistic())
    yield Timed(lambda: estimator.predict_proba(matrix), lambda scores: rounded(scores[:, 1].mean()))


@unscaled.ours
def _(data, scratch):
    from sklearn.linear_model import LinearRegression

    rows, model = fitted(data, LinearRegression())
    yield Timed(lambda: model.score_frame(rows), lambda scores: rounded(scores["prediction"].mean()))


@unscaled.floor("bare estimator")
def _(data, scratch):
    from sklearn.linear_model import LinearRegression

    matrix, estimator = bare(data, LinearRegression())
    yield Timed(lambda: estimator.predict(matrix), lambda scores: rounded(scores.mean()))


@unscaled.step("checking the frame")
def _(data, scratch):
    import colonnade as cn

    rows, _ = read(data)
    contract = request_class(cn.Contract, rows)
    yield Timed(lambda: contract.validate_frame(rows))


@unscaled.step("making the matrix that the floor is given")
def _(data, scratch):
    rows, _ = read(data)
    yield Timed(lambda: flagged(rows))
