"""The error of a frame or a file that breaks its contract."""

from typing import TYPE_CHECKING

from colonnade.errors import DataError

if TYPE_CHECKING:
    import polars as pl

#: How many row errors are kept for data that fails as a whole.
MOST_ERRORS_KEPT = 100_000


class ContractError(DataError):
    """Data broke its contract. `errors` has every problem, with a null `row` if no one row is at fault."""

    def __init__(self, contract: str, errors: "pl.DataFrame") -> None:
        super().__init__(contract, errors)
        self.contract = contract
        self.errors = errors

    @property
    def failures(self) -> list[str]:
        """Why the data failed as a whole, if it did. These come first in `errors`, with no row or field."""
        whole = self.errors.filter(self.errors["row"].is_null() & self.errors["field"].is_null())
        return [f"{kind}: {message}" for kind, message in whole.select("type", "message").rows()]

    def __str__(self) -> str:
        from colonnade.contracts.summary import report

        if not (failures := self.failures):
            return report(self.contract, self.errors)
        lines = [f"the data as a whole failed {self.contract}", *(f"  {each}" for each in failures)]
        of_rows = self.errors.slice(len(failures))
        if of_rows.height == MOST_ERRORS_KEPT:
            lines.append(f"Only the first {MOST_ERRORS_KEPT:,} problems are counted below.")
        return "\n".join([*lines, report(self.contract, of_rows)] if of_rows.height else lines)

    def __repr__(self) -> str:
        return f"<ContractError: {self}>"
