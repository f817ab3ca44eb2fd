"""Scores a forest of small trees, as boosting grows, without walking them (the QuickScorer method).

Number a tree's leaves from left to right, a bit each. A split that sends a row right rules out the leaves on
its left, and the row's leaf is the leftmost one that no split rules out. So a table, made once, holds what
each range of each column leaves open in every tree, and scoring a row is one lookup a column and an AND.
"""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import inf

import numpy as np
from numpy.typing import NDArray

from colonnade.model.encoding import MAX_CATEGORIES, Matrix
from colonnade.model.predictors.tree import Split, Tree

MAX_LEAVES = 64
MAX_TABLE_CELLS = 32_000_000

_FEW_ROWS = 8
_ROWS_A_TASK = 8192
_BYTES_IN_CACHE = 512_000


def leaf_table(forest: Sequence[Tree], *, outputs: int) -> LeafTable | None:
    """None if the trees are too large, or too many."""
    if forest[0].values.shape[1] > 1 or any(len(tree.values) > MAX_LEAVES for tree in forest):
        return None
    trees = [tree.from_the_left() for tree in forest]
    edges = _edges(split for splits, _ in trees for split in splits)
    if len(trees) * sum(len(ends) + 1 for ends in edges.values()) > MAX_TABLE_CELLS:
        return None
    return LeafTable(trees, edges, outputs=outputs)


def _edges(splits: Iterable[Split]) -> dict[int, list[float]]:
    """The upper end of each range of each column that the splits tell apart."""
    edges: defaultdict[int, set[float]] = defaultdict(lambda: {inf})
    for split in splits:
        if isinstance(split.goes_left, float):
            edges[split.column].add(split.goes_left)
        elif len(edges[split.column]) <= MAX_CATEGORIES:
            edges[split.column].update(map(float, range(MAX_CATEGORIES + 1)))
    return {column: sorted(ends) for column, ends in edges.items()}


class LeafTable:
    """A row for each range of each column and one for its NaN; in a row, each tree's open leaves."""

    def __init__(
        self, trees: list[tuple[list[Split], list[float]]], edges: dict[int, list[float]], *, outputs: int
    ) -> None:
        bits = 32 if all(len(leaves) <= 32 for _, leaves in trees) else MAX_LEAVES
        starts = np.cumsum([0, *(len(ends) + 1 for ends in edges.values())]).tolist()
        self._ranges = list(zip(edges, edges.values(), starts, strict=False))
        self._ends = list(map(np.array, edges.values()))
        self._outputs = outputs
        self._open = np.full((starts[-1], len(trees)), 2**bits - 1, dtype=f"uint{bits}")
        self._leaves = np.zeros((len(trees), bits))
        self._before_first_leaf = np.arange(len(trees)) * bits - 1

        start_of = dict(zip(edges, starts, strict=False))
        for place, (splits, leaves) in enumerate(trees):
            self._leaves[place, : len(leaves)] = leaves
            for split in splits:
                ends, start = edges[split.column], start_of[split.column]
                left = sum(1 << leaf for leaf in range(bits)[slice(*split.left_leaves)])
                of_tree = self._open[start : start + len(ends) + 1, place]
                of_tree[_ranges_going_right(split, ends)] &= 2**bits - 1 - left

    def sums(self, matrix: Matrix) -> Matrix:
        if len(matrix) <= _FEW_ROWS:
            return self._add_leaves(self._find_few(matrix))
        if len(matrix) <= _ROWS_A_TASK:
            return self._sums_of_many(matrix)
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            tasks = np.array_split(matrix, len(matrix) // _ROWS_A_TASK + 1)
            return np.concatenate(list(threads.map(self._sums_of_many, tasks)))

    def _find_few(self, matrix: Matrix) -> NDArray[np.intp]:
        """For a few rows, Python's own search is quicker than a NumPy call a column."""
        found = [
            start + (bisect_left(ends, value) if (value := row[column]) == value else len(ends))
            for row in matrix.tolist()
            for column, ends, start in self._ranges
        ]
        return np.array(found, dtype=np.intp).reshape(len(matrix), len(self._ranges)).T

    def _sums_of_many(self, matrix: Matrix) -> Matrix:
        found = np.empty((len(self._ranges), len(matrix)), dtype=np.intp)
        for place, (column, _, start) in enumerate(self._ranges):
            found[place] = start + self._ends[place].searchsorted(matrix[:, column])
        step = max(_BYTES_IN_CACHE // (len(self._leaves) * self._open.itemsize), 1)
        return np.concatenate(
            [self._add_leaves(found[:, at : at + step]) for at in range(0, len(matrix), step)]
        )

    def _add_leaves(self, found: NDArray[np.intp]) -> Matrix:
        rows = found.shape[1]
        if found.size * len(self._leaves) * self._open.itemsize <= _BYTES_IN_CACHE:
            still_open = np.bitwise_and.reduce(self._open.take(found, axis=0))
        else:
            still_open = np.bitwise_and.reduce(self._open.take(found[:1], axis=0))
            for of_column in found[1:]:
                still_open &= self._open.take(of_column, axis=0)
        leaves = self._leaves.take(self._before_first_leaf + np.bitwise_count(still_open ^ (still_open - 1)))
        outputs = self._outputs
        sums: Matrix = np.add.reduce(leaves.reshape(rows, outputs, len(self._leaves) // outputs), axis=2)
        return sums


def _ranges_going_right(split: Split, ends: list[float]) -> slice | NDArray[np.bool_]:
    """Among a column's ranges, of which NaN's is the last."""
    if isinstance(split.goes_left, float):
        return slice(bisect_right(ends, split.goes_left), len(ends) + (not split.missing_goes_left))
    left = set(split.goes_left)
    return np.array([*(end not in left for end in ends), not split.missing_goes_left])
