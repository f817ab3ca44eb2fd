"""The error of a frame or a file that breaks its contract."""

from typing import TYPE_CHECKING

from colonnade.errors import DataError

if TYPE_CHECKING:
    import polars as pl


class ContractError(DataError):
    """Prints as a short table. `errors` has every problem; its `row` is null for one with a whole column."""

    def __init__(self, contract: str, errors: "pl.DataFrame") -> None:
        super().__init__(contract, errors)
        self.contract = contract
        self.errors = errors

    def __str__(self) -> str:
        from colonnade.contracts.summary import report

        return report(self.contract, self.errors)

    def __repr__(self) -> str:
        return f"<ContractError: {self}>"
