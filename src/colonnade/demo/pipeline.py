"""The whole job on loans: check, store, join, fit, score, and watch for skew."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import polars as pl
from pydantic import ValidationError

import colonnade as cn
from colonnade.contracts import explain
from colonnade.contracts.files import write
from colonnade.demo.definitions import LoanRequest, lending, loans, market, risk
from colonnade.demo.promise import show_that_training_equals_serving
from colonnade.errors import DataError
from colonnade.phrases import aligned
from colonnade.report import write_skew_page
from colonnade.testing import FakeClock

TRAINING_SHARE = 0.7
REQUEST = {
    "loan_amnt": 10_000,
    "annual_inc": "45000",
    "purpose": "car",
    "addr_state": "CA",
    "term": 36,
    "int_rate": "10.65%",
    "dti": 12.5,
}


def run(rows: pl.DataFrame, folder: Path) -> None:
    print("\n1. Check the loans")
    rows = check(rows, folder)

    # The store's clock stands just after the last month of loans, so that old files have fresh features too.
    today = min(max(rows["issue_d"].dt.month_end()) + timedelta(days=1), datetime.now(UTC).date())
    clock = FakeClock(datetime.combine(today, time(), UTC))

    with cn.FeatureStore(folder / "colonnade.db", clock=clock) as store:
        print("\n2. Store the loans, and compute each state's last 31 days from them")
        print(store.ingest(loans, rows, ignore_extra=True))
        print(store.get(lending, "CA"))
        write(monthly_figures(store, rows, before=today), folder / "market.csv")
        print(store.ingest(market, folder / "market.csv"))

        print("\n3. Join as of each issue date, and fit")
        earlier, later = split_by_time(store.join(rows.drop_nulls("default"), risk, at="issue_d"))
        model = cn.fit(earlier, contract=risk.contract, target="default")
        model.save(folder / "risk.model")
        print(model.evaluate(later))

        print("\n4. Score a request through the same contract")
        score(store, model)

    print("\n5. A training row is what serving returned")
    show_that_training_equals_serving(REQUEST)

    print("\n6. Name the skew that a contract lets through")
    write(with_two_bugs(earlier), folder / "today.csv")
    report = model.skew(folder / "today.csv")
    write_skew_page(report, folder / "skew.html", subject="risk.model against today.csv")
    print(report)


def check(rows: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """The loans that would pass as requests, numbered. The rest are shown, and kept in a file."""
    errors = LoanRequest.check_frame(rows, ignore_extra=True).errors
    numbered = rows.with_row_index("row")
    passed = numbered.join(errors, on="row", how="anti", maintain_order="left").rename({"row": "loan_id"})
    set_aside = errors.select("row", "field", "message").join(numbered, on="row", maintain_order="left")
    write(passed.drop_nulls("default"), folder / "loans.csv")
    write(set_aside, folder / "set_aside.csv")

    print(f"{len(passed):,} loans pass; {len(rows) - len(passed):,} rows set aside (set_aside.csv)")
    if len(set_aside):
        shown = set_aside.head(10).select("row", "issue_d", "loan_amnt", "field", "message").cast(pl.String)
        print(aligned([shown.columns, *shown.rows()]))
    if passed.drop_nulls("default")["issue_d"].dt.month_end().n_unique() < 3:
        raise DataError("the demo tests on later loans than it fits on; give repaid loans of several months")
    if running := passed["default"].null_count():
        print(f"{running:,} loans are still running: they count in the figures, and are not trained on")
    return passed


def monthly_figures(store: cn.FeatureStore, rows: pl.DataFrame, *, before: date) -> pl.DataFrame:
    """The aggregate as it stood when each month was over, for the states that lent in that month."""
    months = (
        rows.select("addr_state", month_end=pl.col("issue_d").dt.month_end())
        .unique()
        .filter(pl.col("month_end") < before)
        .sort("month_end", "addr_state")
        .with_columns(next_day=pl.col("month_end") + timedelta(days=1))
    )
    figures: pl.DataFrame = store.join(months, lending.select("loans_issued", "mean_amount"), at="next_day")
    return figures.drop("next_day").with_columns(pl.col("mean_amount").round(2))


def split_by_time(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A model is used on loans that come after it, so that is how it is tested."""
    cutoff = rows["issue_d"].quantile(TRAINING_SHARE, "lower")
    earlier, later = rows.filter(pl.col("issue_d") <= cutoff), rows.filter(pl.col("issue_d") > cutoff)
    print(
        f"Fitting on {len(earlier):,} loans issued up to {cutoff:%Y-%m-%d}, testing on {len(later):,} after"
    )
    return earlier, later


def score(store: cn.FeatureStore, model: cn.Model) -> None:
    served = store.lookup(risk, REQUEST)
    print(f"request: {REQUEST}")
    print(f"served:  {served.row}")
    print(f"The chance of default is {model.score(served.row).probability:.1%} (receipt {served.receipt})")

    misspelt = {name.replace("annual", "anual"): value for name, value in REQUEST.items()}
    for request in (misspelt, REQUEST | {"annual_inc": "forty-five"}):
        try:
            store.lookup(risk, request)
        except ValidationError as error:
            print("Refused:", explain(error).replace("\n", "\n         "))


def with_two_bugs(rows: pl.DataFrame) -> pl.DataFrame:
    """A day's requests in which one sender writes cents, and another has a purpose that is new."""
    percentile = pl.int_range(pl.len()) % 100
    return rows.sample(min(len(rows), 5_000), seed=0, shuffle=True).with_columns(
        loan_amnt=pl.when(percentile < 2).then(pl.col("loan_amnt") * 100).otherwise("loan_amnt"),
        purpose=pl.when(percentile >= 97).then(pl.lit("crypto")).otherwise("purpose"),
    )
