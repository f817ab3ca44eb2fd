"""A tree ensemble, scored from a table of leaves if its trees are small, and else by walking them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from colonnade.model.encoding import Matrix
from colonnade.model.predictors.leaf_table import leaf_table
from colonnade.model.predictors.outputs import Link, Outputs, through_link
from colonnade.model.predictors.tree import NODE, Split, Tree


class Forest(msgspec.Struct, frozen=True, dict=True, tag="trees"):
    """A tree ensemble. Each output is its baseline plus the sum of its leaves, or their mean.

    Either a leaf has a number for every output, or it has one and `trees` lists them output by output.
    """

    link: Link
    baselines: tuple[float, ...]
    trees: tuple[Tree, ...]
    averaged: bool = False

    def predict(self, matrix: Matrix) -> Outputs:
        sums = self._summer(matrix)
        if self.averaged:
            sums /= len(self.trees) * self.leaf_width // len(self.baselines)
        sums += self._baselines
        return through_link(self.link, sums)

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.link, self.baselines, self.trees, self.averaged)

    @cached_property
    def leaf_width(self) -> int:
        return int(self.trees[0].values.shape[1])

    def check(self, *, columns: int) -> None:
        for tree in self.trees:
            tree.check(columns=columns)
        outputs, widths = len(self.baselines), {tree.values.shape[1] for tree in self.trees}
        if not outputs or widths not in ({1}, {outputs}) or len(self.trees) * self.leaf_width % outputs:
            raise ValueError("its trees do not fit its outputs")

    @cached_property
    def _baselines(self) -> Matrix:
        return np.array(self.baselines)

    @cached_property
    def _summer(self) -> Callable[[Matrix], Matrix]:
        outputs = len(self.baselines)
        if table := leaf_table(self.trees, outputs=outputs):
            return table.sums
        # Treelite is slow to import, and most models never need it.
        from colonnade.model.predictors.tree_walk import walker

        return walker(self.trees, outputs=outputs)


class ForestV1(msgspec.Struct, frozen=True, tag="forest"):
    """Trees as version 1 of the model file holds them: splits by the leaves on their left, then leaves."""

    link: Link
    baselines: tuple[float, ...]
    trees: tuple[tuple[list[Split], list[float]], ...]

    def upgraded(self) -> Forest:
        return Forest(self.link, self.baselines, tuple(_upgraded(*tree) for tree in self.trees))


def _upgraded(splits: list[Split], leaves: list[float]) -> Tree:
    nodes = np.zeros(2 * len(leaves) - 1, NODE)
    nodes["column"] = -1
    categories = {}
    # Parents come before their children, so a split over leaves [first, end) takes the next free node.
    unplaced = sorted(splits, key=lambda split: (-split.left_leaves[0], split.left_leaves[1]))
    spans = [(0, len(leaves))]
    for node in range(len(nodes)):
        first, end = spans.pop()
        if end - first > 1:
            split = unplaced.pop()
            middle = split.left_leaves[1]
            threshold = split.goes_left if isinstance(split.goes_left, float) else 0
            if isinstance(split.goes_left, tuple):
                categories[node] = split.goes_left
            nodes[node] = (
                split.column,
                node + 1,
                node + 2 * (middle - first),
                split.missing_goes_left,
                threshold,
            )
            spans += [(middle, end), (first, middle)]
    return Tree(nodes.tobytes(), np.array(leaves, "<f8").tobytes(), categories)
