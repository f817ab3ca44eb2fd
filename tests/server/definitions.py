"""The definitions that the server's tests serve, in this process and through `colonnade serve`."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, Field

from colonnade import Contract, FeatureSet, Table, Unit


class Borrower(Contract):
    borrower_id: int
    updated_at: datetime
    income: float = Field(ge=0)
    note: str | None = None


class Market(Contract):
    state: str = Field(max_length=2)
    purpose: str
    month_end: date
    rate: Annotated[float, AfterValidator(lambda percent: percent / 100)]


class Loan(Contract):
    borrower_id: int
    state: str
    purpose: str
    amount: float = Field(gt=0)
    term: Annotated[int, Unit("months")] = 36


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Size(Contract):
    width: float
    photo: bytes | None = None


class Oddment(Contract):
    serial: int = Field(strict=True)
    seen_at: datetime = Field(strict=True)
    day: date = Field(strict=True)
    opens: time
    lasts: timedelta
    price: Decimal = Field(decimal_places=2, max_digits=10)
    token: UUID = Field(strict=True)
    colour: Colour = Field(strict=True)
    grade: Literal[1, 2, 3]
    active: bool
    blob: bytes
    embedding: list[float]
    size: Size | None
    label: str = Field(alias="Label Text")


borrowers = Table("borrowers", Borrower, key="borrower_id", event_time="updated_at", ttl=timedelta(hours=24))
market = Table("market", Market, key=("state", "purpose"), event_time="month_end")
oddments = Table("oddments", Oddment, key="serial", event_time="seen_at")
risk = FeatureSet("risk", request=Loan, tables=[borrowers, market])
