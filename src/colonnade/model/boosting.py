"""What is particular to scikit-learn's gradient boosting, and how its trees become a `Forest`."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from colonnade.model.encoder import Matrix
from colonnade.model.encodings import MAX_CATEGORIES
from colonnade.model.forest import MAX_LEAVES, MAX_TABLE_CELLS, Forest, Split, Tree
from colonnade.model.outputs import Link


def is_boosting(estimator: Any) -> bool:
    return type(estimator) in (HistGradientBoostingClassifier, HistGradientBoostingRegressor)


def blank_empty_columns(matrix: Matrix) -> None:
    """The estimator fails on a column with no value in the rows that it bins, which may be a sample."""
    least = 1 if len(matrix) <= 10_000 else max(10, len(matrix) // 10_000)
    for column in matrix.T:
        if np.count_nonzero(~np.isnan(column)) < least:
            column[:] = 0


def forest_of(boosting: Any) -> Forest | None:
    """The estimator's trees, or None if they are too large for a `Forest`."""
    predictors = [tree for of_output in zip(*boosting._predictors, strict=True) for tree in of_output]
    if any(tree.get_n_leaf_nodes() > MAX_LEAVES for tree in predictors):
        return None
    columns, codes = _inputs(boosting)
    trees = tuple(_tree(predictor, columns, codes) for predictor in predictors)
    forest = Forest(_link(boosting), tuple(boosting._baseline_prediction.ravel().tolist()), trees)
    return forest if forest.table_cells() <= MAX_TABLE_CELLS else None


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


def _tree(predictor: Any, columns: list[int], codes: list[list[int]]) -> Tree:
    splits: list[Split] = []
    leaves: list[float] = []

    def visit(node: Any) -> None:
        if node["is_leaf"]:
            leaves.append(float(node["value"]))
            return
        first, feature, missing_left = len(leaves), node["feature_idx"], bool(node["missing_go_to_left"])
        visit(predictor.nodes[node["left"]])
        goes_left: float | tuple[int, ...] = float(node["num_threshold"])
        if node["is_categorical"]:
            bitset = predictor.raw_left_cat_bitsets[node["bitset_idx"]].tolist()
            goes_left = _codes_going_left(bitset, codes[feature], unseen_too=missing_left)
        splits.append(Split(columns[feature], goes_left, missing_left, (first, len(leaves))))
        visit(predictor.nodes[node["right"]])

    visit(predictor.nodes[0])
    return Tree(tuple(splits), tuple(leaves))


def _codes_going_left(bitset: list[int], seen: list[int], *, unseen_too: bool) -> tuple[int, ...]:
    left = {code for bit, code in enumerate(seen) if bitset[bit // 32] >> bit % 32 & 1}
    unseen = set(range(MAX_CATEGORIES + 1)).difference(seen) if unseen_too else set()
    return tuple(sorted(left | unseen))
