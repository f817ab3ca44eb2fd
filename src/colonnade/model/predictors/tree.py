"""One decision tree as plain arrays, whichever library grew it."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from colonnade.model.encoding import Matrix

#: A row goes left if its value is at most the threshold. A leaf has the column -1, and no children.
NODE = np.dtype(
    [("column", "<i4"), ("left", "<i4"), ("right", "<i4"), ("missing_goes_left", "u1"), ("threshold", "<f8")]
)


class Split(NamedTuple):
    """A node that is no leaf, placed by the leaves on its left."""

    column: int
    goes_left: float | tuple[int, ...]  # values up to this threshold, or these category codes
    missing_goes_left: bool
    left_leaves: tuple[int, int]  # counted from the left: from, and up to but without


class Tree(msgspec.Struct, frozen=True, dict=True, array_like=True):
    """A tree's nodes and its leaves' values, packed as a model file holds them."""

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
