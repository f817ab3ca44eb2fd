"""The declarations that the tests of feature tables share."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import polars as pl
from pydantic import AfterValidator, Field

from colonnade import Contract, FeatureSet, Table

START = datetime(2024, 1, 1, tzinfo=UTC)


class Borrower(Contract):
    name: str
    updated_at: datetime
    income: int = Field(ge=0)
    note: str | None = None


class Market(Contract):
    state: str
    month_end: date
    rate: Annotated[float, AfterValidator(lambda percent: percent / 100)]
    loans: int = 0


class Request(Contract):
    name: str
    state: str | None
    amount: float = Field(gt=0)


def borrowers_with(**options):
    return Table("borrowers", Borrower, key="name", event_time="updated_at", **options)


borrowers = borrowers_with()
market = Table("market", Market, key="state", event_time="month_end")
risk = FeatureSet("risk", request=Request, tables=[borrowers, market])


def hour(hours):
    """A time counted from the fake clock's start."""
    return START + timedelta(hours=hours)


def borrower(name, income, at_hour, **others):
    return {"name": name, "updated_at": hour(at_hour), "income": income, **others}


def labels(*names_and_hours):
    names, hours = zip(*names_and_hours, strict=True)
    return pl.DataFrame({"name": names, "at": [hour(hours) for hours in hours]})


def incomes(store, table, *names_and_hours, **options):
    return store.join(labels(*names_and_hours), table, at="at", **options)["income"].to_list()
