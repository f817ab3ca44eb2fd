"""The whole job on loans: check, store, join, fit, score, and watch for skew."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import polars as pl
from pydantic import ValidationError

import colonnade as cn
from colonnade.contracts import explain
from colonnade.contracts.files import write
from colonnade.demo.definitions import LoanRequest, market, risk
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


def run(loans: pl.DataFrame, folder: Path) -> None:
    print("\n1. Check the loans")
    loans = check(loans, folder)

    # The store's clock stands just after the last month of loans, so that old files have fresh features too.
    figures = monthly_figures(loans)
    clock = FakeClock(min(midnight_after(max(figures["month_end"])), datetime.now(UTC)))

    with cn.FeatureStore(folder / "colonnade.db", clock=clock) as store:
        print("\n2. Store monthly figures per state")
        write(figures.filter(pl.col("month_end") < clock.now().date()), folder / "market.csv")
        print(store.ingest(market, folder / "market.csv"))

        print("\n3. Join as of each issue date, and fit")
        earlier, later = split_by_time(store.join(loans.drop_nulls("default"), risk, at="issue_d"))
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


def check(loans: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """The loans that would pass as requests. The rest are shown, and kept in a file."""
    errors = LoanRequest.check_frame(loans, ignore_extra=True).errors
    numbered = loans.with_row_index("row")
    passed = numbered.join(errors, on="row", how="anti", maintain_order="left").drop("row")
    set_aside = errors.select("row", "field", "message").join(numbered, on="row", maintain_order="left")
    write(passed.drop_nulls("default"), folder / "loans.csv")
    write(set_aside, folder / "set_aside.csv")

    print(f"{len(passed):,} loans pass; {len(loans) - len(passed):,} rows set aside (set_aside.csv)")
    if len(set_aside):
        shown = set_aside.head(10).select("row", "issue_d", "loan_amnt", "field", "message").cast(pl.String)
        print(aligned([shown.columns, *shown.rows()]))
    if passed.drop_nulls("default")["issue_d"].dt.month_end().n_unique() < 3:
        raise DataError("the demo tests on later loans than it fits on; give repaid loans of several months")
    if running := passed["default"].null_count():
        print(f"{running:,} loans are still running: they count in the figures, and are not trained on")
    return passed


def monthly_figures(loans: pl.DataFrame) -> pl.DataFrame:
    """Made only of what was known at each month's end: what was lent, never what became of it."""
    return (
        loans.group_by("addr_state", month_end=pl.col("issue_d").dt.month_end())
        .agg(loans_issued=pl.len(), mean_amount=pl.col("loan_amnt").mean().round(2))
        .sort("month_end", "addr_state")
    )


def midnight_after(day: date) -> datetime:
    return datetime.combine(day + timedelta(days=1), time(), UTC)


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
