"""Reading and checking a file, against a plain typed read with Polars and the same check of its frame."""

from functools import partial

from benchmarks.harness import Timed, Work

ROWS = 1_000_000


def loans(data):
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "loan_id": np.arange(ROWS),
            "issue_d": pl.Series(random.integers(13_000, 19_000, ROWS), dtype=pl.Int32).cast(pl.Date),
            "loan_amnt": random.integers(20, 1400, ROWS) * 25.0,
            "term": random.choice([36, 60], ROWS),
            "int_rate": random.uniform(5, 25, ROWS).round(2),
            "annual_inc": pl.Series(random.lognormal(11, 0.5, ROWS).round(2)).scatter(
                np.arange(0, ROWS, 50), None
            ),
            "dti": random.uniform(0, 30, ROWS).round(2),
            "open_acc": random.integers(0, 40, ROWS),
            "grade": random.choice(list("ABCDEFG"), ROWS),
            "purpose": random.choice(["car", "credit_card", "debt_consolidation", "house"], ROWS),
            "addr_state": random.choice(["CA", "NY", "TX", "FL", "WA"], ROWS),
            "verified": random.random(ROWS) < 0.6,
        }
    )
    frame.write_csv(data / "clean.csv")
    frame.write_csv(data / "quoted.csv", quote_style="non_numeric", line_terminator="\r\n")
    frame.with_columns(pl.col("purpose").replace("house", "rénovation")).write_csv(data / "accents.csv")
    european = frame.with_columns(pl.col("issue_d").dt.strftime("%d.%m.%Y"))
    european.write_csv(data / "european.csv", separator=";", decimal_comma=True)
    frame.write_ndjson(data / "clean.jsonl")
    frame.write_parquet(data / "clean.parquet")


def loan_contract():
    from datetime import date
    from typing import Literal

    from pydantic import Field

    from colonnade import Contract

    class Loan(Contract):
        loan_id: int = Field(ge=0)
        issue_d: date
        loan_amnt: float = Field(gt=0)
        term: Literal[36, 60]
        int_rate: float = Field(gt=0, lt=100)
        annual_inc: float | None = Field(ge=0)
        dti: float = Field(ge=0)
        open_acc: int = Field(ge=0)
        grade: Literal["A", "B", "C", "D", "E", "F", "G"]
        purpose: str
        addr_state: str = Field(min_length=2, max_length=2)
        verified: bool

    return Loan


def totals(frame):
    return [
        frame.height,
        frame["loan_amnt"].sum(),
        frame["annual_inc"].null_count(),
        str(frame["issue_d"].max()),
    ]


def checking(file, data, scratch):
    contract = loan_contract()
    yield Timed(lambda: contract.validate_frame(data / file), answer=totals)


def reading(name, title, file):
    work = Work(name, title, data=loans, within_floor=1.5)

    work.ours(partial(checking, file))

    @work.floor("Polars")
    def _(data, scratch):
        import polars as pl

        contract, schema = loan_contract(), pl.read_parquet_schema(data / "clean.parquet")

        def read():
            return (
                pl.read_csv(data / file, schema=schema)
                if file.endswith(".csv")
                else pl.read_parquet(data / file)
            )

        yield Timed(lambda: contract.validate_frame(read()), answer=totals)

    if file.endswith(".csv"):
        work.step("the floor's work")(work.sides[-1].setup)
        work.step("showing that the lines are regular")(partial(scanning, file))
    return work


def scanning(file, data, scratch):
    from colonnade.contracts.files.delimited import DelimitedFile
    from colonnade.contracts.files.sources import Source

    delimited = DelimitedFile.open(Source(file, data / file), ())
    yield Timed(lambda: sum(rows.line_count for rows, _ in delimited.blocks()))


def spelled(name, title, file):
    """A form with no target, beside our own time on the clean CSV file."""
    work = Work(name, title, data=loans)
    work.ours(partial(checking, file))
    work.floor("Colonnade, clean")(partial(checking, "clean.csv"))
    return work


WORKS = [
    reading("csv", "Read and check a clean CSV file, 1M × 12", "clean.csv"),
    reading("csv-accents", "The same, with accented text", "accents.csv"),
    reading("csv-quoted", "The same, with quoted text and Windows line ends", "quoted.csv"),
    reading("parquet", "The same, from Parquet", "clean.parquet"),
    spelled("csv-european", "The same, with semicolons, decimal commas and day-first dates", "european.csv"),
    spelled("jsonl", "The same, from JSON Lines", "clean.jsonl"),
]
