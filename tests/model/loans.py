"""Seeded loans whose outcome depends on a number, a category, a gap and a date."""

from datetime import date, timedelta
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from colonnade import Contract

PURPOSES = ["car", "house", "medical", "wedding"]
REQUEST = {"loan_amnt": 9000, "annual_inc": 45000, "purpose": "car", "term": 36, "issued": "2011-03-01"}


class Loan(Contract):
    loan_amnt: float = Field(gt=0)
    annual_inc: float | None = Field(ge=0)
    purpose: str
    term: Literal[36, 60]
    issued: date


def loans(rows=400, seed=0):
    """Loan's fields, an id, and three targets: `default`, `grade` and `loss`."""
    random = np.random.default_rng(seed)
    amount, income = random.uniform(1000, 30000, rows).round(), random.uniform(2e4, 9e4, rows).round()
    purpose, unknown = random.choice(PURPOSES, rows), random.random(rows) < 0.1
    risk = amount / 15000 + (purpose == "medical") + unknown + random.normal(0, 0.2, rows)
    return pl.DataFrame(
        {
            "id": range(rows),
            "loan_amnt": amount,
            "annual_inc": pl.Series(np.where(unknown, np.nan, income), nan_to_null=True),
            "purpose": purpose,
            "term": random.choice([36, 60], rows),
            "issued": [date(2010, 1, 1) + timedelta(days=int(day)) for day in random.integers(0, 700, rows)],
            "default": (risk > 1.5).astype(int),
            "grade": np.array(["A", "B", "C"])[np.digitize(risk, [1, 1.8])],
            "loss": risk * 1000 + 1000,
        }
    )


def records(frame):
    return frame.select(list(Loan.model_fields)).to_dicts()
