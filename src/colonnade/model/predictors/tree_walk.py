"""Scores a forest that is too large for a table of leaves, by having Treelite walk its trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from treelite import gtil
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from colonnade.model.encoding import Matrix
from colonnade.model.predictors.tree import Tree

_LEAF, _NUMERICAL, _CATEGORICAL = 0, 1, 2
_AT_MOST = 3
_ROWS_WORTH_THREADS = 1000
# Treelite takes a few rows through all of its trees at a time, so they should fit the cache together.
_TREES_AT_ONCE = 10


def walker(trees: tuple[Tree, ...], *, outputs: int) -> Callable[[Matrix], Matrix]:
    """Gives each output's sum of leaves. Treelite gets only arrays that were checked, and never a file."""
    count, width = len(trees), trees[0].values.shape[1]
    columns = 1 + max(0, *(int(tree.nodes["column"].max()) for tree in trees))
    of_output = [-1 if width > 1 else place * outputs // count for place in range(count)]
    groups = [slice(first, first + _TREES_AT_ONCE) for first in range(0, count, _TREES_AT_ONCE)]
    models = [_model(trees[each], of_output[each], columns=columns, outputs=outputs) for each in groups]

    def sums(matrix: Matrix) -> Matrix:
        threads = 1 if len(matrix) < _ROWS_WORTH_THREADS else -1
        rows, total = np.ascontiguousarray(matrix[:, :columns]), np.zeros((len(matrix), outputs))
        for model in models:
            total += gtil.predict(model, rows, nthread=threads, pred_margin=True).reshape(total.shape)
        return total

    return sums


def _model(trees: tuple[Tree, ...], of_output: list[int], *, columns: int, outputs: int) -> Any:
    count, width = len(trees), trees[0].values.shape[1]
    builder: Any = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(
            columns, "kMultiClf" if outputs > 1 else "kRegressor", False, 1, [outputs], (1, width)
        ),
        tree_annotation=TreeAnnotation(count, [0] * count, of_output),
        postprocessor=PostProcessorFunc("identity_multiclass" if outputs > 1 else "identity"),
        base_scores=[0.0] * outputs,
    )
    # The builder takes a call for each node, so it makes stumps, whose arrays are then replaced whole.
    for _ in trees:
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * width if width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    model = builder.commit()
    for place, tree in enumerate(trees):
        accessor = model.get_tree_accessor(place)
        for name, array in _fields(tree).items():
            if len(array):
                accessor.set_field(name, np.ascontiguousarray(array))
    return model


def _fields(tree: Tree) -> dict[str, Any]:
    nodes, is_leaf, width = tree.nodes, tree.is_leaf, tree.values.shape[1]
    kinds = np.where(is_leaf, _LEAF, _NUMERICAL).astype(np.int8)
    coded = sorted(tree.categories)
    kinds[coded] = _CATEGORICAL
    code_counts, leaf_values = np.zeros(len(nodes), np.uint64), np.zeros(len(nodes))
    code_counts[coded] = [len(tree.categories[node]) for node in coded]
    leaf_values[is_leaf] = tree.values[:, 0]
    vector_lengths = is_leaf.astype(np.uint64) * (width if width > 1 else 0)
    return {
        "num_nodes": np.array([len(nodes)], np.int32),
        "has_categorical_split": np.array([bool(coded)], np.uint8),
        "node_type": kinds,
        "cleft": np.where(is_leaf, -1, nodes["left"]),
        "cright": np.where(is_leaf, -1, nodes["right"]),
        "split_index": nodes["column"],
        "default_left": np.minimum(nodes["missing_goes_left"], 1),
        "threshold": nodes["threshold"],
        "cmp": np.full(len(nodes), _AT_MOST, np.int8),
        "leaf_value": leaf_values,
        "leaf_vector": tree.values.flatten() if width > 1 else (),
        "leaf_vector_begin": vector_lengths.cumsum() - vector_lengths,
        "leaf_vector_end": vector_lengths.cumsum(),
        "category_list_right_child": np.zeros(len(nodes), np.uint8),
        "category_list": np.array([code for node in coded for code in tree.categories[node]], np.uint32),
        "category_list_begin": code_counts.cumsum() - code_counts,
        "category_list_end": code_counts.cumsum(),
    }
