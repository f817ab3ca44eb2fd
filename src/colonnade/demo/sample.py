"""Made-up loans in the columns of a Lending Club file."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

LOANS = 12_000
DAYS = 3 * 365
STATES = {"CA": 26, "NY": 15, "FL": 12, "TX": 12, "NJ": 8, "IL": 7, "PA": 6, "VA": 5, "GA": 5, "OH": 4}
PURPOSES = {
    "debt_consolidation": 48,
    "credit_card": 16,
    "other": 12,
    "home_improvement": 9,
    "small_business": 7,
    "car": 5,
    "wedding": 3,
}


def synthetic_loans(seed: int = 0) -> pl.DataFrame:
    """The same loans on every run, issued up to yesterday so that their features are fresh."""
    random = np.random.default_rng(seed)
    today = np.datetime64(datetime.now(UTC).date(), "D")
    purpose = _drawn(random, PURPOSES)
    annual_inc = random.lognormal(11, 0.5, LOANS).round(-2)
    loan_amnt = (annual_inc * random.lognormal(-1.9, 0.6, LOANS)).clip(500, 35_000).round(-2)
    term = random.choice([36, 60], LOANS, p=[0.75, 0.25])
    int_rate = (random.normal(11, 3.2, LOANS) + 3 * (term == 60)).clip(5.4, 24.6).round(2)
    log_odds = -4.8 + 0.2 * int_rate + 2.5 * loan_amnt / annual_inc + 0.9 * (purpose == "small_business")
    days_ago = random.integers(1, DAYS + 1, LOANS).astype("timedelta64[D]")
    loans = pl.DataFrame(
        {
            "issue_d": np.sort(today - days_ago),
            "loan_amnt": loan_amnt,
            "annual_inc": annual_inc,
            "purpose": purpose,
            "addr_state": _drawn(random, STATES),
            "term": term,
            "int_rate": int_rate,
            "dti": (30 * random.beta(2.2, 2.7, LOANS)).round(2),
            "loan_status": np.where(random.logistic(size=LOANS) < log_odds, "Charged Off", "Fully Paid"),
        }
    )
    # As in the real files, a few have no income.
    return loans.with_columns(loans["annual_inc"].scatter(random.choice(LOANS, 3, replace=False), None))


def _drawn(random: np.random.Generator, percents: dict[str, int]) -> np.ndarray:
    return random.choice(list(percents), LOANS, p=np.array(list(percents.values())) / 100)
