"""Fits any scikit-learn-style estimator, and picks the fastest predictor that gives its answers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from colonnade.model.encoding import MAX_CATEGORIES, Matrix
from colonnade.model.errors import EstimatorError
from colonnade.model.estimators.to_forest import blank_empty_columns, forest_of, is_boosting, library_of
from colonnade.model.estimators.to_linear import folded
from colonnade.model.predictors.forest import Forest
from colonnade.model.predictors.linear import Linear
from colonnade.model.predictors.outputs import Outputs, Predictor, agree
from colonnade.model.target import Label, Task


@dataclass(frozen=True)
class EstimatorPredictor:
    """A predictor that calls the estimator's own methods."""

    estimator: Any
    classes: tuple[Label, ...]
    likeliest_wins: bool

    def predict(self, matrix: Matrix) -> Outputs:
        with _blaming(self.estimator, "predict"):
            if not self.classes:
                return Outputs(np.asarray(self.estimator.predict(matrix), dtype=float).reshape(len(matrix)))
            probabilities = None
            if hasattr(self.estimator, "predict_proba"):
                # If it is asked twice, it must not have scaled the matrix in place.
                given = matrix if self.likeliest_wins else matrix.copy()
                probabilities = np.asarray(self.estimator.predict_proba(given), dtype=float)
                if self.likeliest_wins:
                    return Outputs(probabilities.argmax(axis=1), probabilities)
            predictions = np.ravel(self.estimator.predict(matrix))
            return Outputs(np.searchsorted(self._labels, predictions), probabilities)

    @cached_property
    def _labels(self) -> NDArray[Any]:
        return np.asarray(getattr(self.estimator, "classes_", labels_for(self.estimator, self.classes)))


@dataclass(frozen=True)
class PipelinePredictor:
    """A linear model or a forest, after the other steps of its pipeline."""

    transformers: list[Any]
    last: Linear | Forest

    def predict(self, matrix: Matrix) -> Outputs:
        for transformer in self.transformers:
            with _blaming(transformer, "predict"):
                matrix = transformer.transform(matrix)
        matrix = np.array(matrix, dtype=float, order="F")
        return self.last.predict(matrix)


def labels_for(estimator: Any, classes: tuple[Label, ...]) -> NDArray[Any]:
    """The classes as the estimator knows them. XGBoost takes only 0, 1, 2 and so on."""
    parts = [estimator, *(estimator.get_params().values() if hasattr(estimator, "get_params") else ())]
    return np.arange(len(classes)) if "xgboost" in map(library_of, parts) else np.array(classes)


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
    # Asked of its class too, since a stack of estimators hides `predict` until it is fitted.
    if not all(hasattr(estimator, name) or hasattr(type(estimator), name) for name in ("fit", "predict")):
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


def fit_estimator(
    estimator: Any, matrix: Matrix, targets: NDArray[Any], *, coded: list[bool], arguments: Mapping[str, Any]
) -> None:
    if any(coded):
        estimator.set_params(categorical_features=coded)
    if is_boosting(_steps(estimator)[-1]):
        blank_empty_columns(matrix)
    with _blaming(estimator, "fit"):
        estimator.fit(matrix, targets, **arguments)


def weight_argument(estimator: Any) -> str:
    """The keyword by which weights reach the step that predicts."""
    if isinstance(estimator, BaseSearchCV):
        return weight_argument(estimator.estimator)
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{weight_argument(last)}"
    return "sample_weight"


def require_fitted(estimator: Any, classes: tuple[Label, ...], sample: Matrix) -> None:
    """Refuse an estimator that was fitted elsewhere, unless on such columns and these classes."""
    name = type(estimator).__name__
    if not hasattr(estimator, "predict") or (classes and not hasattr(estimator, "classes_")):
        need = "classifier, with predict and classes_" if classes else "regressor, with predict"
        raise EstimatorError(f"{name} is not a fitted {need} as in scikit-learn; fit one to .matrix")
    if not classes and task_of(estimator) == "classification":
        raise EstimatorError(f'{name} is a classifier; encode with task="classification"')
    if (width := getattr(estimator, "n_features_in_", sample.shape[1])) != sample.shape[1]:
        raise EstimatorError(
            f"{name} was fitted on {width:,} columns, and .matrix has {sample.shape[1]:,}; fit it to .matrix"
        )
    if classes and (own := np.ravel(estimator.classes_).tolist()) not in ([*range(len(classes))], [*classes]):
        raise EstimatorError(
            f"{name} knows the classes {own}, and the rows have {list(classes)}; fit it to .targets, with "
            "rows of every class"
        )


def likeliest_wins(estimator: Any, classes: tuple[Label, ...], sample: Matrix) -> bool:
    """Whether the predicted class is simply the likeliest, which saves asking the estimator twice."""
    if not classes or is_boosting(estimator):
        return bool(classes)
    outputs = EstimatorPredictor(estimator, classes, likeliest_wins=False).predict(sample.copy())
    if outputs.probabilities is None or "Threshold" in type(_steps(estimator)[-1]).__name__:
        return False
    return np.array_equal(outputs.predictions, outputs.probabilities.argmax(axis=1))


def fastest_predictor(direct: EstimatorPredictor, sample: Matrix) -> Predictor:
    """A `Forest` or a `Linear` if one gives the estimator's answers on `sample`, else the estimator."""
    estimator, classes = direct.estimator, direct.classes
    if classes and not direct.likeliest_wins:
        return direct
    # Stand-ins read attributes that another version of a library may keep elsewhere.
    with suppress(AttributeError, LookupError, ValueError):
        steps = _steps(estimator)
        if stand_in := _stand_in(steps, len(classes)):
            ours, theirs = (each.predict(sample.copy()).numbers() for each in (stand_in, direct))
            # XGBoost adds up its leaves in float32.
            if agree(ours, theirs, within=1e-4 if library_of(steps[-1]) == "xgboost" else 1e-6):
                return stand_in
    return direct


def _stand_in(steps: list[Any], classes: int) -> Predictor | None:
    forest = forest_of(steps[-1])
    match (steps[:-1], forest) if forest else folded(steps, classes=classes):
        case [], last:
            return last
        case transformers, last:
            return PipelinePredictor(transformers, last)
    return None


def _steps(estimator: Any) -> list[Any]:
    if isinstance(estimator, BaseSearchCV):
        return _steps(getattr(estimator, "best_estimator_", estimator.estimator))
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
