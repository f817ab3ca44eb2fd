"""Tree ensembles as plain arrays, whichever library grew them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from colonnade.model.encoder import Matrix
from colonnade.model.outputs import Link, Outputs, through_link

#: A row goes left if its value is at most the threshold. A leaf has the column -1, and no children.
NODE = np.dtype(
    [("column", "<i4"), ("left", "<i4"), ("right", "<i4"), ("missing_goes_left", "u1"), ("threshold", "<f8")]
)


class Split(NamedTuple):
    column: int
    goes_left: float | tuple[int, ...]  # values up to this threshold, or these category codes
    missing_goes_left: bool
    left_leaves: tuple[int, int]  # counted from the left: from, and up to but without


class Tree(msgspec.Struct, frozen=True, dict=True, array_like=True):
    packed_nodes: bytes
    packed_values: bytes
    #: For a node that splits on categories, the codes that go left.
    categories: dict[int, tuple[int, ...]] = {}

    @classmethod
    def of(cls, values: NDArray[Any], categories: dict[int, tuple[int, ...]], **fields: Any) -> Tree:
        """`values` has the leaves' numbers in node order, and `fields` an array for each part of `NODE`."""
        nodes = np.rec.fromarrays([fields[name] for name in NODE.names or ()], dtype=NODE)
        return cls(nodes.tobytes(), values.astype("<f8").tobytes(), categories)

    @cached_property
    def nodes(self) -> NDArray[Any]:
        return np.frombuffer(self.packed_nodes, NODE)

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        return self.nodes["column"] < 0

    @cached_property
    def values(self) -> Matrix:
        """A row for each leaf."""
        return np.frombuffer(self.packed_values, "<f8").reshape(int(self.is_leaf.sum()), -1)

    def check(self, *, columns: int) -> None:
        """Every path must end in a leaf, since native code follows these indices unchecked."""
        places = np.flatnonzero(~self.is_leaf)
        splits = self.nodes[places]
        children = np.stack([splits["left"], splits["right"]])
        if not (
            len(self.nodes)
            and ((places < children) & (children < len(self.nodes))).all()
            and np.bincount(children.ravel()).max(initial=0) <= 1
            and (splits["column"] < columns).all()
            and not np.isnan(splits["threshold"]).any()
            and all(0 <= node < len(self.nodes) and not self.is_leaf[node] for node in self.categories)
            and all(0 <= code < 256 for codes in self.categories.values() for code in codes)
        ):
            raise ValueError("a tree points outside its nodes, its columns or its categories")

    def from_the_left(self) -> tuple[list[Split], list[float]]:
        """A small tree's splits, and the value of each leaf from left to right."""
        nodes = self.nodes.tolist()
        values = dict(zip(np.flatnonzero(self.is_leaf).tolist(), self.values[:, 0].tolist(), strict=True))
        splits: list[Split] = []
        leaves: list[float] = []

        def visit(node: int) -> None:
            column, left, right, missing_goes_left, threshold = nodes[node]
            if column < 0:
                leaves.append(values[node])
                return
            first = len(leaves)
            visit(left)
            goes_left = self.categories.get(node, threshold)
            splits.append(Split(column, goes_left, bool(missing_goes_left), (first, len(leaves))))
            visit(right)

        visit(0)
        return splits, leaves


class Forest(msgspec.Struct, frozen=True, dict=True, tag="trees"):
    """Each output is its baseline plus the sum of its leaves, or their mean.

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
        from colonnade.model.leaf_table import leaf_table

        if table := leaf_table(self):
            return table.sums
        from colonnade.model.walking import walker

        return walker(self)


class _SplitV1(msgspec.Struct, array_like=True):
    column: int
    goes_left: float | tuple[int, ...]
    missing_goes_left: bool
    left_leaves: tuple[int, int]


class ForestV1(msgspec.Struct, frozen=True, tag="forest"):
    """Trees as version 1 of the model file holds them: splits by the leaves on their left, then leaves."""

    link: Link
    baselines: tuple[float, ...]
    trees: tuple[tuple[list[_SplitV1], list[float]], ...]

    def upgraded(self) -> Forest:
        return Forest(self.link, self.baselines, tuple(_upgraded(*tree) for tree in self.trees))


def _upgraded(splits: list[_SplitV1], leaves: list[float]) -> Tree:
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
