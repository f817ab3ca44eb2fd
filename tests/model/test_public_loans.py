from datetime import date

import polars as pl

from colonnade import Contract, fit


class Request(Contract):
    loan_amnt: float
    annual_inc: float | None
    purpose: str
    term: int
    int_rate: float
    dti: float


def test_the_real_loans_reach_the_auc_of_scikit_learn_by_hand(public_data):
    loans = pl.read_csv(public_data / "loans" / "lending_club_2007_2011.csv.gz", try_parse_dates=True)
    model = fit(loans.filter(pl.col("issue_d") < date(2011, 7, 1)), contract=Request, target="default")
    assert model.evaluate(loans.filter(pl.col("issue_d") >= date(2011, 7, 1))).value > 0.69
