"""Checking one record, and a frame in which every row is bad. `frames.py` checks real data sets."""

from datetime import UTC, date, datetime
from functools import partial

from benchmarks.checkers import annotations
from benchmarks.harness import Timed, Work

PURPOSES = ("car", "credit_card", "debt_consolidation", "house", "medical", "moving", "vacation", "wedding")
FIELDS = {
    "id": (int, {"ge": 0}),
    "amount": (float, {"gt": 0}),
    "income": (float, {"ge": 0, "nullable": True}),
    "rate": (float, {"ge": 0, "le": 100}),
    "accounts": (int, {"ge": 0, "le": 200}),
    "months": (int, {"gt": 0}),
    "purpose": (str, {"choices": PURPOSES}),
    "state": (str, {"pattern": "^[A-Z]{2}$"}),
    "title": (str, {"max_length": 40}),
    "verified": (bool, {}),
    "issued": (date, {}),
    "updated": (datetime, {}),
}
MILLION = 1_000_000


def loans(data):
    """A million rows: clean, and with one column all bad and distinct."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    states = pl.Series([first + second for first in "ACMNW" for second in "ADEHIJKLTY"])
    titles = pl.Series(["Loan", "Paying off my cards, no.", "Café fit-out", "A new start"])
    clean = pl.DataFrame(
        {
            "id": np.arange(MILLION),
            "amount": random.lognormal(9, 0.7, MILLION).round(2),
            "income": pl.Series(random.lognormal(11, 0.6, MILLION).round(2)).scatter(
                range(0, MILLION, 20), None
            ),
            "rate": random.uniform(5, 25, MILLION).round(2),
            "accounts": random.poisson(9, MILLION),
            "months": random.choice([36, 60], MILLION),
            "purpose": pl.Series(PURPOSES)[random.integers(len(PURPOSES), size=MILLION)],
            "state": states[random.integers(len(states), size=MILLION)],
            "title": titles[random.integers(4, size=MILLION)] + " " + pl.Series(np.arange(MILLION)).cast(str),
            "verified": random.random(MILLION) < 0.5,
            "issued": pl.Series(random.integers(15_000, 19_000, MILLION)).cast(pl.Date),
            "updated": pl.Series(random.integers(16 * 10**8, 17 * 10**8, MILLION) * 10**6).cast(
                pl.Datetime("us", "UTC")
            ),
        }
    )
    variants = {
        "clean": clean,
        "words": clean.with_columns(amount="no. " + pl.col("id").cast(str)),
        "negative": clean.with_columns(amount=-0.5 - pl.col("id")),
    }
    for name, frame in variants.items():
        frame.write_parquet(data / f"{name}.parquet")


def read(data, variant, *, rows=MILLION):
    import polars as pl

    return pl.read_parquet(data / f"{variant}.parquet", n_rows=rows).rechunk()


def judging(variant, data, scratch):
    """The least that pydantic can do to word an error for each value."""
    from pydantic_core import SchemaValidator, ValidationError, core_schema

    validate = SchemaValidator(core_schema.float_schema(gt=0)).validate_python
    amounts = read(data, variant)["amount"]

    def word_each():
        for amount in amounts.to_list():
            try:
                validate(amount)
            except ValidationError as error:
                error.errors(include_url=False, include_context=False)

    yield Timed(word_each)


def all_bad(variant, title):
    """The floor is our own time on the clean frame. Each side answers with the rows that it judged."""

    def setup(variant, data, scratch):
        from pydantic import Field, create_model

        from colonnade import Contract

        contract = create_model("Loan", __base__=Contract, **annotations(FIELDS, Field))
        frame = read(data, variant)
        yield Timed(lambda: contract.check_frame(frame), lambda split: len(split.valid) + len(split.errors))

    work = Work(f"all-{variant}", title, data=loans, within_floor=10)
    work.ours(partial(setup, variant))
    work.floor("Colonnade, clean")(partial(setup, "clean"))
    work.step("checking clean rows")(partial(setup, "clean"))
    work.step("pydantic's error for each value")(partial(judging, variant))
    return work


def one_record(base, data, scratch):
    from pydantic import BaseModel, Field, create_model

    from colonnade import Contract

    record = read(data, "clean", rows=2).row(1, named=True)
    record["updated"] = record["updated"].astimezone(UTC)
    base = {"contract": Contract, "bare": BaseModel}[base]
    validate = create_model("Loan", __base__=base, **annotations(FIELDS, Field)).model_validate
    yield Timed(lambda: validate(record), answer=lambda loan: loan.model_dump_json())


record = Work("record", "Check one record", data=loans, within_floor=1.5)
record.ours(partial(one_record, "contract"))
record.floor("bare pydantic")(partial(one_record, "bare"))

WORKS = [
    all_bad("words", "Check 1M × 12, a million distinct words in a float column"),
    all_bad("negative", "Check 1M × 12, a million distinct values out of bounds"),
    record,
]
