"""How the tree ensembles of scikit-learn, LightGBM and XGBoost become a `Forest`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from colonnade.model.encoding import MAX_CATEGORIES, Matrix
from colonnade.model.predictors.forest import Forest
from colonnade.model.predictors.outputs import Link
from colonnade.model.predictors.tree import Tree

_OF_SCIKIT_LEARN = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.GradientBoostingClassifier,
    ensemble.GradientBoostingRegressor,
)
_LINKS: dict[str, Link] = {
    "identity": "identity",
    "exponential": "log",
    "sigmoid": "logit",
    "softmax": "softmax",
    "identity_multiclass": "shares",
}


def library_of(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def is_boosting(estimator: Any) -> bool:
    return type(estimator) in (HistGradientBoostingClassifier, HistGradientBoostingRegressor)


def blank_empty_columns(matrix: Matrix) -> None:
    """The estimator fails on a column with no value in the rows that it bins, which may be a sample."""
    least = 1 if len(matrix) <= 10_000 else max(10, len(matrix) // 10_000)
    for column in matrix.T:
        if np.count_nonzero(~np.isnan(column)) < least:
            column[:] = 0


def forest_of(estimator: Any) -> Forest | None:
    """The estimator's trees, or None for another kind of estimator. The caller compares their answers."""
    if is_boosting(estimator):
        # Treelite would send a category that training never saw right, where the estimator sends it with NaN.
        predictors = [tree for of_output in zip(*estimator._predictors, strict=True) for tree in of_output]
        columns, codes = _inputs(estimator)
        trees = tuple(_boosted_tree(predictor, columns, codes) for predictor in predictors)
        return Forest(_link(estimator), tuple(estimator._baseline_prediction.ravel().tolist()), trees)
    library = library_of(estimator)
    if library not in ("lightgbm", "xgboost") and type(estimator) not in _OF_SCIKIT_LEARN:
        return None
    import treelite

    try:
        if library == "lightgbm":
            return _imported(treelite.frontend.from_lightgbm(estimator.booster_), in_float32=False)
        if library == "xgboost":
            # With another number for a gap, it reads the matrix otherwise than its trees say.
            if not np.isnan(estimator.missing):
                return None
            booster = estimator.get_booster()
            # After early stopping, it keeps rounds that it does not predict with.
            used = booster[: booster.best_iteration + 1] if hasattr(booster, "best_iteration") else booster
            return _imported(treelite.frontend.from_xgboost(used), in_float32=True)
        return _imported(treelite.sklearn.import_model(estimator), in_float32=True)
    except (treelite.TreeliteError, NotImplementedError):
        return None


def _imported(model: Any, *, in_float32: bool) -> Forest | None:
    header = model.get_header_accessor().get_field
    places = np.argsort(header("class_id"), kind="stable").tolist()
    fields = [model.get_tree_accessor(place).get_field for place in places]
    if not fields or any(field("has_categorical_split")[0] for field in fields):
        return None
    link = _LINKS[header("postprocessor")]
    scale = float(header("sigmoid_alpha")[0]) if link == "logit" else 1.0
    # Of two shares the second says all, and leaves of one number are the quicker to add up.
    outputs = slice(1 if link == "shares" and header("num_class")[0] == 2 else 0, None)
    return Forest(
        link,
        tuple((header("base_scores")[outputs] * scale).tolist()),
        tuple(_imported_tree(field, scale, outputs, in_float32=in_float32) for field in fields),
        averaged=bool(header("average_tree_output")[0]),
    )


def _imported_tree(field: Any, scale: float, outputs: slice, *, in_float32: bool) -> Tree:
    is_leaf, thresholds, vectors = field("cleft") < 0, field("threshold"), field("leaf_vector")
    if len(vectors):
        starts = field("leaf_vector_begin")[is_leaf].astype(int)
        values = vectors[starts[:, None] + np.arange(len(vectors) // len(starts))[outputs]]
    else:
        values = field("leaf_value")[is_leaf]
    below = field("cmp") == 2  # Treelite's code for "<", where a `Tree` has "<=".
    thresholds = np.where(below, np.nextafter(thresholds, -np.inf), thresholds).astype(float)
    return Tree.of(
        values.astype(float) * scale,
        {},
        column=np.where(is_leaf, -1, field("split_index")),
        left=field("cleft"),
        right=field("cright"),
        missing_goes_left=field("default_left"),
        threshold=_before_rounding(thresholds) if in_float32 else thresholds,
    )


@np.errstate(over="ignore")
def _before_rounding(thresholds: Matrix) -> Matrix:
    """For each threshold, the greatest float64 that is at most that once it is rounded to a float32."""
    nearest = thresholds.astype(np.float32)
    last = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    halfway: Matrix = (last.astype(float) + np.nextafter(last, np.inf)) / 2
    rounds_up = halfway.astype(np.float32) > last
    halfway[rounds_up] = np.nextafter(halfway[rounds_up], -np.inf)
    return halfway


def _link(boosting: Any) -> Link:
    if isinstance(boosting, HistGradientBoostingClassifier):
        return "logit" if len(boosting.classes_) == 2 else "softmax"
    return "log" if boosting.loss in ("poisson", "gamma") else "identity"


def _inputs(boosting: Any) -> tuple[list[int], list[list[int]]]:
    """The estimator moves categorical columns to the front, and renumbers the codes that it saw in each."""
    if boosting.is_categorical_ is None:
        return list(range(boosting.n_features_in_)), []
    seen = boosting._preprocessor.named_transformers_["encoder"].categories_
    columns = np.argsort(~boosting.is_categorical_, kind="stable").tolist()
    return columns, [codes[~np.isnan(codes)].astype(int).tolist() for codes in seen]


def _boosted_tree(predictor: Any, columns: list[int], codes: list[list[int]]) -> Tree:
    nodes: NDArray[Any] = predictor.nodes
    is_leaf = nodes["is_leaf"] != 0
    categories = {
        place: _codes_going_left(
            predictor.raw_left_cat_bitsets[nodes["bitset_idx"][place]].tolist(),
            codes[nodes["feature_idx"][place]],
            unseen_too=bool(nodes["missing_go_to_left"][place]),
        )
        for place in np.flatnonzero((nodes["is_categorical"] != 0) & ~is_leaf).tolist()
    }
    return Tree.of(
        nodes["value"][is_leaf],
        categories,
        column=np.where(is_leaf, -1, np.take(columns, nodes["feature_idx"])),
        left=nodes["left"],
        right=nodes["right"],
        missing_goes_left=nodes["missing_go_to_left"],
        threshold=nodes["num_threshold"],
    )


def _codes_going_left(bitset: list[int], seen: list[int], *, unseen_too: bool) -> tuple[int, ...]:
    left = {code for bit, code in enumerate(seen) if bitset[bit // 32] >> bit % 32 & 1}
    unseen = set(range(MAX_CATEGORIES + 1)).difference(seen) if unseen_too else set()
    return tuple(sorted(left | unseen))
