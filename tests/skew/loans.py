"""Made-up loans, and ways to spoil them."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from pydantic import Field, create_model

from colonnade import Contract, compare

PURPOSES = {"debt": 0.45, "card": 0.25, "home": 0.15, "car": 0.1, "wedding": 0.05}


class Loan(Contract):
    loan_id: str
    loan_amnt: float = Field(gt=0)
    annual_inc: float | None
    term: int
    purpose: str
    issued: date
    verified: bool = False


def loans(rows=5_000, *, seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "loan_id": [f"L{seed}-{row}" for row in range(rows)],
            "loan_amnt": random.lognormal(9.2, 0.6, rows).round(-2) + 100,
            "annual_inc": random.lognormal(11, 0.55, rows).round(2),
            "term": random.choice([36, 60], rows, p=[0.75, 0.25]),
            "purpose": random.choice(list(PURPOSES), rows, p=list(PURPOSES.values())),
            "issued": [date(2020, 1, 1) + timedelta(int(day)) for day in random.integers(700, size=rows)],
            "verified": random.random(rows) < 0.4,
        }
    )


TRAINING, TODAY = loans(seed=1), loans(seed=2)


def spoiled(name, to, *, every=1, frame=TODAY):
    """The frame with that field set to `to` in one row of `every`."""
    hit = pl.int_range(pl.len()) % every == 0
    value = to if isinstance(to, pl.Expr) else pl.lit(to)
    return frame.with_columns(pl.when(hit).then(value).otherwise(pl.col(name)).alias(name))


def findings(current, reference=TRAINING):
    return compare(Loan, reference, current).findings


def one_field(annotation, before, now, *, name="x"):
    """The report on a contract of one field."""
    contract = create_model("One", __base__=Contract, **{name: (annotation, ...)})
    return compare(contract, *(pl.DataFrame({name: values}) for values in (before, now)))


def kinds(report):
    return [finding.kind for finding in report.findings]
