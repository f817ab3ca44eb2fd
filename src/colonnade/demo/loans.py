"""Lending Club's loans, read as they are exported."""

from datetime import date

import polars as pl
from pydantic import Field

import colonnade as cn
from colonnade.demo.definitions import LoanRequest
from colonnade.demo.sample import synthetic_loans
from colonnade.paths import FilePath

DEFAULTED = "Charged Off|Default"
REPAID = "Fully Paid"


class IssuedLoan(LoanRequest):
    """A line of a Lending Club file. It may lack an income, which a request may not."""

    annual_inc: float | None = Field(ge=0)  # type: ignore[assignment]
    issue_d: date
    loan_status: str


def load_loans(path: FilePath | None = None) -> pl.DataFrame:
    """The loans of a Lending Club file, or with no path a seeded sample. It prints which.

    `default` is 1 or 0, and null while a loan is still running. A line that is no loan, such as a footer, is
    reported and left out. A bad cell or a missing column is a `ContractError`.
    """
    if path is None:
        loans = IssuedLoan.validate_frame(synthetic_loans())
        print(
            f"{len(loans):,} synthetic loans: a seeded sample, not real data. --loans FILE reads real ones."
        )
    else:
        checked = IssuedLoan.check_frame(path, ignore_extra=True)
        bad_cells = checked.errors.drop_nulls("field")
        if len(bad_cells):
            raise cn.ContractError(IssuedLoan.__name__, bad_cells)
        loans = checked.valid
        print(f"{len(loans):,} loans read from {path}")
        for line, text in checked.errors.select("line", "value").iter_rows():
            print(f"  line {line} is not a loan: {text[:70]!r}")
    status = pl.col("loan_status")
    default = pl.when(status.str.contains(DEFAULTED)).then(1).when(status.str.contains(REPAID)).then(0)
    return loans.with_columns(default=default.cast(pl.Int64)).drop("loan_status")
