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


def reading(name, title, file, within_floor=1.5):
    work = Work(name, title, data=loans, within_floor=within_floor)

    work.ours(partial(checking, file))

    @work.floor("Polars")
    def _(data, scratch):
        import polars as pl

        contract, schema = loan_contract(), pl.read_parquet_schema(data / "clean.parquet")

        def read():
            if file.endswith(".parquet"):
                return pl.read_parquet(data / file)
            return (pl.read_csv if file.endswith(".csv") else pl.read_ndjson)(data / file, schema=schema)

        yield Timed(lambda: contract.validate_frame(read()), answer=totals)

    if file.endswith(".csv"):
        work.step("the floor's work")(work.sides[-1].setup)
        work.step("showing that the lines are regular")(partial(scanning, file))
    return work


def scanning(file, data, scratch):
    from colonnade import File
    from colonnade.contracts.files import Wanted
    from colonnade.contracts.files.delimited import DelimitedReader
    from colonnade.contracts.files.inputs import InputFile

    delimited = DelimitedReader(InputFile(file, data / file, File(file)), Wanted())
    yield Timed(lambda: sum(block.line_count for block in delimited.blocks()))


def european():
    title = "The same, with semicolons, decimal commas and day-first dates"
    work = Work("csv-european", title, data=loans, within_floor=2)
    work.ours(partial(checking, "european.csv"))
    work.floor("Colonnade, clean")(partial(checking, "clean.csv"))
    return work


WORKS = [
    reading("csv", "Read and check a clean CSV file, 1M × 12", "clean.csv"),
    reading("csv-accents", "The same, with accented text", "accents.csv"),
    reading("csv-quoted", "The same, with quoted text and Windows line ends", "quoted.csv"),
    reading("parquet", "The same, from Parquet", "clean.parquet"),
    european(),
    reading("jsonl", "The same, from JSON Lines", "clean.jsonl", within_floor=2),
]
