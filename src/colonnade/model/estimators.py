"""Fits any scikit-learn-style estimator, and picks the quickest faithful way to ask it for predictions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from colonnade.model.boosting import blank_empty_columns, forest_of, is_boosting
from colonnade.model.encoder import Matrix
from colonnade.model.encodings import MAX_CATEGORIES
from colonnade.model.errors import EstimatorError
from colonnade.model.folding import folded
from colonnade.model.linear import Linear
from colonnade.model.outputs import Outputs, Predictor, agree
from colonnade.model.target import Label, Task


@dataclass(frozen=True)
class Asked:
    """Predictions from the estimator's own methods."""

    estimator: Any
    classes: tuple[Label, ...]
    likeliest_wins: bool

    def predict(self, matrix: Matrix) -> Outputs:
        with _blaming(self.estimator, "predict"):
            if not self.classes:
                return Outputs(np.asarray(self.estimator.predict(matrix), dtype=float).reshape(len(matrix)))
            probabilities = None
            if hasattr(self.estimator, "predict_proba"):
                probabilities = np.asarray(self.estimator.predict_proba(matrix), dtype=float)
                if self.likeliest_wins:
                    return Outputs(probabilities.argmax(axis=1), probabilities)
            return Outputs(
                np.searchsorted(self.classes, np.ravel(self.estimator.predict(matrix))), probabilities
            )


@dataclass(frozen=True)
class Transformed:
    """A linear model after those steps of its pipeline that could not be folded into it."""

    estimator: Any
    transformers: list[Any]
    linear: Linear

    def predict(self, matrix: Matrix) -> Outputs:
        with _blaming(self.estimator, "predict"):
            for transformer in self.transformers:
                matrix = transformer.transform(matrix)
            return self.linear.predict(np.array(matrix, dtype=float, order="F"))


def default_estimator(task: Task, targets: NDArray[Any]) -> Any:
    # scikit-learn's 20 rows a leaf would leave a first small trial with no split at all.
    options = {"random_state": 0, "min_samples_leaf": min(20, max(1, len(targets) // 10))}
    if task == "regression":
        return HistGradientBoostingRegressor(**options)
    # Early stopping holds out a share of each class, which a class of one row cannot give.
    can_stop_early = np.unique_counts(targets).counts.min() > 1
    return HistGradientBoostingClassifier(early_stopping="auto" if can_stop_early else False, **options)


def unfitted_copy(estimator: Any) -> Any:
    if isinstance(estimator, type):
        raise EstimatorError(f"estimator is the class {estimator.__name__}; pass {estimator.__name__}()")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise EstimatorError(f"estimator {estimator!r} needs fit and predict methods, as in scikit-learn")
    return clone(estimator, safe=False)


def task_of(estimator: Any) -> Task | None:
    tasks: dict[str | None, Task] = {"classifier": "classification", "regressor": "regression"}
    if hasattr(estimator, "__sklearn_tags__"):
        return tasks.get(get_tags(estimator).estimator_type)
    return "classification" if hasattr(estimator, "predict_proba") else None


def takes_nan(estimator: Any) -> bool:
    imputes = any(type(step).__module__.startswith("sklearn.impute") for step in _steps(estimator)[:1])
    return imputes or (hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.allow_nan)


def takes_codes(estimator: Any) -> bool:
    """Whether the estimator is gradient boosting that leaves its categorical columns to us."""
    if not is_boosting(estimator) or estimator.max_bins <= MAX_CATEGORIES:
        return False
    return isinstance(estimator.categorical_features, str)


def fit_estimator(estimator: Any, matrix: Matrix, targets: NDArray[Any], *, coded: list[bool]) -> None:
    if any(coded):
        estimator.set_params(categorical_features=coded)
    if is_boosting(_steps(estimator)[-1]):
        blank_empty_columns(matrix)
    with _blaming(estimator, "fit"):
        estimator.fit(matrix, targets)


def likeliest_wins(estimator: Any, classes: tuple[Label, ...], sample: Matrix) -> bool:
    """Whether the predicted class is simply the likeliest, which saves asking the estimator twice."""
    if not classes or is_boosting(estimator):
        return bool(classes)
    outputs = Asked(estimator, classes, likeliest_wins=False).predict(sample.copy())
    if outputs.probabilities is None or "Threshold" in type(_steps(estimator)[-1]).__name__:
        return False
    return np.array_equal(outputs.predictions, outputs.probabilities.argmax(axis=1))


def quickest(asked: Asked, sample: Matrix) -> Predictor:
    """A quicker stand-in if one gives the estimator's answers on `sample`, else the estimator."""
    estimator, classes = asked.estimator, asked.classes
    if classes and not asked.likeliest_wins:
        return asked
    # Stand-ins read attributes that another version of scikit-learn may keep elsewhere.
    with suppress(AttributeError, LookupError, ValueError):
        stand_in = forest_of(estimator) if is_boosting(estimator) else _linear(estimator, len(classes))
        if stand_in and agree(
            stand_in.predict(sample.copy()).numbers(), asked.predict(sample.copy()).numbers()
        ):
            return stand_in
    return asked


def _linear(estimator: Any, classes: int) -> Predictor | None:
    match folded(_steps(estimator), classes=classes):
        case [], linear:
            return linear
        case transformers, linear:
            return Transformed(estimator, transformers, linear)
    return None


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    return [leaf for _, step in estimator.steps if step not in (None, "passthrough") for leaf in _steps(step)]


@contextmanager
def _blaming(estimator: Any, doing: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise EstimatorError(
            f"{type(estimator).__name__} could not {doing} on the encoded rows, a NumPy matrix: {error}"
        ) from error
