"""Linear models, scored so that a row gets the same bits alone and among others, which BLAS does not give."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from colonnade.model.encoding import ColumnBlock, Flags, Imputation, Matrix
from colonnade.model.predictors.outputs import Link, Outputs, through_link

_FEW_CELLS = 100_000


@dataclass(frozen=True)
class Linear:
    """Each output is its intercept plus its weighted columns, which are added from left to right."""

    link: Link
    weights: Matrix  # a row an output
    intercepts: Matrix
    filling: Imputation | None = None

    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, matrix: Matrix) -> Outputs:
        if len(matrix) * self.weights.size > _FEW_CELLS:
            return self.predict_blocks(matrix.T, rows=len(matrix))
        if self.filling:
            matrix = self.filling.fill(matrix)
        sums = np.add.accumulate(matrix[:, None] * self.weights, axis=2)[:, :, -1]
        return through_link(self.link, sums + self.intercepts)

    @np.errstate(over="ignore", invalid="ignore")
    def predict_blocks(self, blocks: Iterable[ColumnBlock], *, rows: int) -> Outputs:
        """`predict` with no matrix. Of a category's flags only one is not 0, so its weight is looked up."""
        sums, terms = np.zeros((2, len(self.weights), rows))
        at = 0
        for block in self.filling.fill_blocks(blocks) if self.filling else blocks:
            if isinstance(block, Flags):
                weights = np.pad(self.weights[:, at : at + block.width], [(0, 0), (0, 1)])
                sums += weights.take(block.places, axis=1, mode="clip", out=terms)
                at += block.width
            else:
                sums += np.multiply(self.weights[:, at, None], block, out=terms)
                at += 1
        return through_link(self.link, np.add(sums.T, self.intercepts, order="C"))
