"""The contracts, the table and the feature set of the loans demo."""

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


class StateMarket(cn.Contract):
    """One state's lending in one month."""

    addr_state: str
    month_end: date
    loans_issued: int = Field(ge=0)
    mean_amount: float = Field(gt=0)


market = cn.Table("market", StateMarket, key="addr_state", event_time="month_end", ttl=timedelta(days=90))
risk = cn.FeatureSet("risk", request=LoanRequest, tables=[market])
