"""The public loans and flights, with the columns that a model could use."""

import os
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import polars as pl
from pydantic import create_model

from colonnade import Contract

LOAN_COLUMNS = """loan_id loan_amnt term int_rate installment grade emp_length home_ownership annual_inc
    verification_status purpose addr_state dti delinq_2yrs inq_last_6mths revol_util mths_since_last_delinq
    open_acc pub_rec revol_bal total_acc""".split()  # noqa: SIM905
IDENTIFIERS = ("loan_id", "tailnum")


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    rows: pl.DataFrame
    # The year of each loan, or the month of each flight.
    period: pl.Series

    @cached_property
    def contract(self) -> type[Contract]:
        """Types alone, and every field nullable, so that no planted fault is caught by a rule."""
        fields = {name: (dtype.to_python() | None, ...) for name, dtype in self.rows.schema.items()}
        return create_model(self.name.title(), __base__=Contract, **fields)

    @property
    def numbers(self) -> list[str]:
        return [column.name for column in self.rows if column.dtype.is_numeric()]

    @property
    def categories(self) -> list[str]:
        return [name for name in self.rows.columns if name not in (*self.numbers, *IDENTIFIERS)]

    def during(self, period: int) -> pl.DataFrame:
        return self.rows.filter(self.period == period)


def _read(path: str) -> pl.DataFrame:
    if not (folder := os.environ.get("PUBLIC_DATA")):
        sys.exit("set PUBLIC_DATA to the folder of public data sets, which docs/contributing.md describes")
    return pl.read_csv(Path(folder, path), null_values="NA", infer_schema_length=None)


@cache
def loans() -> Source:
    rows = _read("loans/lending_club_2007_2011.csv.gz")
    return Source("loans", rows.select(LOAN_COLUMNS), rows["issue_d"].str.head(4).cast(pl.Int64))


@cache
def flights() -> Source:
    rows = _read("flights/flights.csv.gz")
    return Source("flights", rows.drop("year", "month", "time_hour"), rows["month"])
