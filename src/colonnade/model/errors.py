"""What can go wrong between a model, its contract and its estimator."""

from typing import Any

from colonnade.errors import DataError, UsageError


class TargetError(DataError):
    """The target's values cannot be learned, or cannot judge a model."""


class EstimatorError(UsageError):
    """The estimator refused to fit, predict or be saved."""


class ContractDriftError(UsageError):
    """A contract class differs from the one that the model was fitted with."""


class UntrustedTypeError(UsageError):
    """A model file holds types that load only when the caller trusts them."""


class ContractNeededError(UsageError):
    """A model's contract runs Python code, which a model file never holds."""

    def __init__(self, message: str, contract_name: str, feature_set: str | None) -> None:
        super().__init__(message)
        self.contract_name = contract_name
        self.feature_set = feature_set

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.contract_name, self.feature_set)
