"""What a predictor gives for a matrix, and the links from raw sums to that."""

from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from colonnade.model.encoding import Matrix

Link = Literal["identity", "log", "logit", "softmax", "shares"]

# Past this, exp overflows. The probability there is already 0 to three hundred places.
_MAX_EXPONENT = 700.0


class Outputs(NamedTuple):
    """A predictor's answers for a matrix."""

    predictions: NDArray[Any]  # a number a row, or the place of its class
    probabilities: Matrix | None = None  # a column a class

    def numbers(self) -> Matrix:
        """The probabilities if there are any, else the predictions as a column."""
        return self.predictions[:, None].astype(float) if self.probabilities is None else self.probabilities


class Predictor(Protocol):
    """Anything that answers for a matrix: a forest, a linear model, or the estimator itself."""

    def predict(self, matrix: Matrix) -> Outputs: ...


def concatenated(parts: list[Outputs]) -> Outputs:
    each = [part.probabilities for part in parts if part.probabilities is not None]
    return Outputs(
        np.concatenate([part.predictions for part in parts]), np.concatenate(each) if each else None
    )


def through_link(link: Link, raw: Matrix) -> Outputs:
    """Outputs from raw sums, which are a column for each of over two classes, and else one column."""
    if link == "identity":
        return Outputs(raw[:, 0])
    if link == "log":
        return Outputs(np.exp(raw[:, 0]))
    if link == "shares":
        if raw.shape[1] == 1:
            raw = np.concatenate([1 - raw, raw], axis=1)
        return Outputs(raw.argmax(axis=1), raw)
    if link == "logit":
        second = 1 / (1 + np.exp(np.minimum(-raw[:, 0], _MAX_EXPONENT)))
        return Outputs((second > 0.5).astype(np.uint32), np.array([1 - second, second]).T)
    odds = np.exp(raw - raw.max(axis=1, keepdims=True))
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    return Outputs(probabilities.argmax(axis=1), probabilities)


def agree(ours: Matrix, theirs: Matrix, *, within: float = 1e-6) -> bool:
    """Whether two predictors gave the same numbers, rounding aside."""
    slack = within * np.abs(theirs).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=slack)
