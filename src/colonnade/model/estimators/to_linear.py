"""Turns a scikit-learn linear model, with the imputer and the scalers before it, into one `Linear`."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from colonnade.model.encoding import Imputation, Matrix
from colonnade.model.predictors.linear import Linear
from colonnade.model.predictors.outputs import Link

# A column's centre goes into the intercept, which loses a digit for each digit of centre over spread.
_MAX_CENTRE_SPREADS = 1e6


def folded(steps: list[Any], *, classes: int) -> tuple[list[Any], Linear] | None:
    """The first steps, which must still run, and a `Linear` for the rest. None for another kind of model."""
    *transformers, last = steps
    if not type(last).__module__.startswith("sklearn.linear_model"):
        return None
    weights = np.atleast_2d(last.coef_).astype(float)
    linear = Linear(_link(last, classes), weights, np.atleast_1d(last.intercept_).astype(float))
    while transformers and not linear.filling and (longer := _folded_in(transformers[-1], linear)):
        linear = longer
        transformers.pop()
    return transformers, linear


def _link(estimator: Any, classes: int) -> Link:
    if classes:
        return "logit" if classes == 2 else "softmax"
    return "log" if type(estimator).__name__ in ("PoissonRegressor", "GammaRegressor") else "identity"


def _folded_in(step: Any, linear: Linear) -> Linear | None:
    """What `linear` does after `step`, if that is a `Linear` too."""
    if type(step) is SimpleImputer:
        return replace(linear, filling=filling) if (filling := _filling(step)) else None
    if (scaling := _scaling(step)) is None:
        return None
    factors, offsets = np.broadcast_arrays(*scaling, linear.weights[0])[:2]
    if np.abs(offsets).max() > _MAX_CENTRE_SPREADS:
        return None
    return replace(
        linear, weights=linear.weights * factors, intercepts=linear.intercepts + linear.weights @ offsets
    )


def _filling(imputer: Any) -> Imputation | None:
    # An imputer drops a column that was empty in training, and may take some number for a gap.
    if np.isnan(imputer.statistics_.astype(float)).any() or imputer.missing_values == imputer.missing_values:
        return None
    flagged = imputer.indicator_.features_.tolist() if imputer.add_indicator else []
    return Imputation(tuple(imputer.statistics_.astype(float).tolist()), tuple(flagged))


def _scaling(step: Any) -> tuple[Matrix | float, Matrix | float] | None:
    """What a scaler multiplies each column by, and what it then adds."""
    if getattr(step, "clip", False):
        return None
    if type(step) is MinMaxScaler:
        return step.scale_, step.min_
    if type(step) is StandardScaler:
        centres = step.mean_ if step.with_mean else 0.0
    elif type(step) is RobustScaler:
        centres = step.center_ if step.with_centering else 0.0
    elif type(step) is MaxAbsScaler:
        centres = 0.0
    else:
        return None
    spreads = 1.0 if step.scale_ is None else step.scale_
    return 1 / spreads, -centres / spreads
