"""Models that carry their contract: fit one, then score records and frames through the same encoder."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from colonnade.model.errors import (
    ContractDriftError,
    ContractNeededError,
    EstimatorError,
    TargetError,
    UntrustedTypeError,
)
from colonnade.model.metrics import Evaluation
from colonnade.model.model import Model
from colonnade.model.scoring import Score

if TYPE_CHECKING:
    from colonnade.model.training import Encoded, encode, fit, train
else:

    def __getattr__(name: str) -> Any:
        # Training needs Polars and scikit-learn. A server that only loads and scores needs neither.
        if name in ("Encoded", "encode", "fit", "train"):
            return getattr(import_module("colonnade.model.training"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "ContractDriftError",
    "ContractNeededError",
    "Encoded",
    "EstimatorError",
    "Evaluation",
    "Model",
    "Score",
    "TargetError",
    "UntrustedTypeError",
    "encode",
    "fit",
    "train",
]
