"""The contracts, the tables and the features of the loans demo."""

from datetime import date, timedelta
from typing import Annotated

from pydantic import Field

import colonnade as cn


class LoanRequest(cn.Contract):
    """What is known of a loan when it is asked for. Nothing here is learned afterwards."""

    loan_amnt: float = Field(gt=0)
    annual_inc: float = Field(ge=0)
    purpose: str
    addr_state: str
    term: Annotated[int, cn.Unit("months")] = Field(gt=0)
    int_rate: Annotated[float, cn.Unit("%")] = Field(gt=0, lt=100)
    dti: float | None = None


class Loan(cn.Contract):
    """What was lent, never what became of it."""

    loan_id: int
    issue_d: date
    addr_state: str
    loan_amnt: float = Field(gt=0)
    int_rate: Annotated[float, cn.Unit("%")] = Field(gt=0, lt=100)


loans = cn.Table("loans", Loan, key="loan_id", event_time="issue_d")
lending = cn.Aggregate(
    "lending",
    loans,
    by="addr_state",
    features={
        "loans_issued": cn.Count(within="31d"),
        "mean_amount": cn.Mean("loan_amnt", within="31d"),
        "mean_rate": cn.Mean("int_rate", within="31d"),
    },
)


def rate_spread(int_rate: float, mean_rate: float) -> float:
    """How far the loan's rate is above its state's recent ones."""
    return int_rate - mean_rate


risk = cn.FeatureSet("risk", request=LoanRequest, tables=[lending], derived=[rate_spread])


class StateMarket(cn.Contract):
    """One state's lending as it stood at the end of a month: a report, kept as ready-made rows."""

    addr_state: str
    month_end: date
    loans_issued: int = Field(ge=0)
    mean_amount: float = Field(gt=0)


market = cn.Table("market", StateMarket, key="addr_state", event_time="month_end", ttl=timedelta(days=90))
