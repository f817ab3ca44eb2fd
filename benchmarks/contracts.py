"""Checking frames and records. Every side enforces the rules of `FIELDS` and answers with its valid rows."""

import operator
from datetime import UTC, date, datetime
from functools import partial
from typing import Literal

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
BOUNDS = ("gt", "ge", "lt", "le")
MILLION = 1_000_000


def loans(data):
    """A million rows: clean, with 1% bad, as text, and with one column all bad and distinct."""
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
    lot = pl.lit(pl.Series(random.integers(300, size=MILLION)))
    variants = {
        "clean": clean,
        "bad": clean.with_columns(
            amount=pl.when(lot == 0).then(-pl.col("amount")).otherwise("amount"),
            accounts=pl.when(lot == 1).then(pl.col("accounts") + 201).otherwise("accounts"),
            purpose=pl.when(lot == 2).then(pl.lit("yacht")).otherwise("purpose"),
        ),
        "text": clean.with_columns(pl.col("updated").dt.strftime("%Y-%m-%dT%H:%M:%SZ")).cast(pl.String),
        "words": clean.with_columns(amount="no. " + pl.col("id").cast(str)),
        "negative": clean.with_columns(amount=-0.5 - pl.col("id")),
    }
    for name, frame in variants.items():
        frame.write_parquet(data / f"{name}.parquet")


def widened(width):
    """The fields, repeated under numbered names to make up the width."""
    names = list(FIELDS)
    return {names[n % 12] + (f"_{n // 12}" if n >= 12 else ""): FIELDS[names[n % 12]] for n in range(width)}


def read(data, variant, *, rows, width, pandas):
    import polars as pl

    frame = pl.read_parquet(data / f"{variant}.parquet", n_rows=rows)
    frame = pl.concat([frame] * max(1, rows // MILLION)).rechunk()
    frame = frame.select(pl.col(name.partition("_")[0]).alias(name) for name in widened(width))
    return frame.to_pandas() if pandas else frame


def annotations(fields, field_class):
    declared = {}
    for name, (kind, rules) in fields.items():
        base = Literal[rules["choices"]] if "choices" in rules else kind
        options = {rule: value for rule, value in rules.items() if rule not in ("nullable", "choices")}
        declared[name] = (base | None if "nullable" in rules else base, field_class(**options))
    return declared


def dtype_of(kind):
    import polars as pl

    return pl.Datetime("us", "UTC") if kind is datetime else pl.DataType.from_python(kind)


def typed(frame, fields):
    """The help that the floor and the peers need: pandas made Polars, and text parsed."""
    import polars as pl

    if not isinstance(frame, pl.DataFrame):
        frame = pl.from_pandas(frame)
    casts = []
    for (name, (kind, _)), dtype in zip(fields.items(), frame.dtypes, strict=True):
        column = pl.col(name)
        if dtype == pl.String and kind is bool:
            casts.append(column.replace_strict({"true": True, "false": False}))
        elif dtype == pl.String and kind is datetime:
            casts.append(column.str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_zone="UTC", cache=False))
        elif dtype == pl.String and kind is date:
            casts.append(column.str.to_date("%Y-%m-%d", cache=False))
        elif dtype != dtype_of(kind):
            casts.append(column.cast(dtype_of(kind)))
    return frame.lazy().with_columns(casts).collect() if casts else frame


def colonnade(fields, *, split):
    from pydantic import Field, create_model

    from colonnade import Contract

    contract = create_model("Loan", __base__=Contract, **annotations(fields, Field))
    return (lambda frame: contract.check_frame(frame).valid) if split else contract.validate_frame


def by_hand(fields, *, split):
    import polars as pl

    checks = []
    for name, (kind, rules) in fields.items():
        column = pl.col(name)
        check = column.is_finite() if kind is float else column.is_not_null()
        for rule, value in rules.items():
            if rule in BOUNDS:
                check &= getattr(operator, rule)(column, value)
            elif rule == "choices":
                check &= column.is_in(value)
            elif rule == "pattern":
                check &= column.str.contains(value)
            elif rule == "max_length":
                check &= column.str.len_chars() <= value
        checks.append(check | column.is_null() if "nullable" in rules else check)

    def check(frame):
        frame = typed(frame, fields)
        engine = "streaming" if len(frame) > 10_000 else "in-memory"
        passed = frame.lazy().select(pl.all_horizontal(checks)).collect(engine=engine).to_series()
        if split:
            return (frame.filter(passed), frame.filter(~passed))[0]
        return frame if passed.all() else None

    return check


def pandera(fields, *, split):
    import pandas as pd
    import pandera.pandas
    import pandera.polars
    import polars as pl
    from pandera import Check
    from pandera.errors import SchemaErrors

    makers = {"choices": Check.isin, "pattern": Check.str_matches, "max_length": partial(Check.str_length, 0)}
    in_pandas = {date: "datetime64[ms]", datetime: pd.DatetimeTZDtype("us", "UTC")}

    def schema(api, dtype):
        columns = {}
        for name, (kind, rules) in fields.items():
            checks = [
                (makers.get(rule) or getattr(Check, rule))(rules[rule])
                for rule in rules.keys() - {"nullable"}
            ]
            columns[name] = api.Column(dtype(kind), checks, nullable="nullable" in rules)
        return api.DataFrameSchema(columns, strict=True)

    for_polars = schema(pandera.polars, dtype_of)
    for_pandas = schema(pandera.pandas, lambda kind: in_pandas.get(kind, kind))

    def check(frame):
        is_pandas = isinstance(frame, pd.DataFrame)
        if not is_pandas or frame["id"].dtype != "int64":
            frame, is_pandas = typed(frame, fields), False
        try:
            return (for_pandas if is_pandas else for_polars).validate(frame, lazy=split)
        except SchemaErrors as errors:
            bad = errors.failure_cases["index"]
            return frame.drop(bad) if is_pandas else frame.filter(~pl.row_index().is_in(bad.implode()))

    return check


def patito(fields, *, split):
    import patito
    from pydantic import create_model

    declared = annotations(fields, patito.Field)
    for name in (name for name, (kind, _) in fields.items() if kind is datetime):
        declared[name] = (datetime, patito.Field(dtype=dtype_of(datetime)))
    model = create_model("Loan", __base__=patito.Model, **declared)
    return lambda frame: model.validate(typed(frame, fields))


def dataframely(fields, *, split):
    import dataframely as dy

    kinds = {int: dy.Int64, float: dy.Float64, str: dy.String, bool: dy.Bool, date: dy.Date}
    kinds[datetime] = partial(dy.Datetime, time_zone="UTC")
    names = {"ge": "min", "gt": "min_exclusive", "le": "max", "pattern": "regex"}
    columns = {}
    for name, (kind, rules) in fields.items():
        options = {names.get(rule, rule): value for rule, value in rules.items()}
        if choices := options.pop("choices", None):
            options["check"] = lambda column, choices=choices: column.is_in(choices)
        columns[name] = kinds[kind](**options)
    schema = type("Loan", (dy.Schema,), columns)
    if split:
        return lambda frame: schema.filter(typed(frame, fields))[0]
    return lambda frame: schema.validate(typed(frame, fields))


def side(checker, variant, *, rows, width=12, pandas=False):
    def setup(data, scratch):
        frame = read(data, variant, rows=rows, width=width, pandas=pandas)
        check = checker(widened(width), split=variant not in ("clean", "text"))

        def call():
            valid = check(frame)
            # Rows that were parsed or split must come back as the kind of frame that went in.
            return valid if variant == "clean" or isinstance(valid, type(frame)) else valid.to_pandas()

        yield Timed(call, answer=lambda valid: [len(valid), int(valid["accounts"].sum())])

    return setup


def frames(name, title, variant, *, rows=MILLION, width=12, pandas=False, **target):
    work = Work(name, title, data=loans, **target)
    shape = {"rows": rows, "width": width, "pandas": pandas}
    work.ours(side(colonnade, variant, **shape))
    work.floor("Polars")(side(by_hand, variant, **shape))
    # patito cannot split a frame.
    for peer in (pandera, dataframely) if variant == "bad" else (pandera, patito, dataframely):
        work.peer(peer.__name__, environment="checks")(side(peer, variant, **shape))
    if pandas:
        work.step("converting to Polars")(partial(converting, variant, shape))
    if pandas or variant == "bad":
        cells = "clean" if variant == "bad" else variant
        work.step("checking clean rows in Polars")(side(colonnade, cells, rows=rows, width=width))
    if variant == "bad":
        work.step("checking the bad rows alone")(partial(refusing, shape))
        work.step("copying the valid rows")(partial(copying, shape))
    elif pandas:
        work.step("making a pandas frame of the same columns")(partial(rebuilding, variant, shape))
    return work


def converting(variant, shape, data, scratch):
    """By Colonnade's own way, which is faster than `polars.from_pandas`."""
    from colonnade.contracts.frames.pandas_arrow import from_pandas

    frame = read(data, variant, **shape)
    yield Timed(lambda: from_pandas(frame))


def rebuilding(variant, shape, data, scratch):
    frame = read(data, variant, **shape)
    yield Timed(lambda: type(frame)(dict(frame.items()), copy=False))


def valid_rows(frame):
    return (frame["amount"] > 0) & (frame["accounts"] <= 200) & (frame["purpose"] != "yacht")


def refusing(shape, data, scratch):
    frame, check = read(data, "bad", **shape | {"pandas": False}), colonnade(FIELDS, split=True)
    bad = frame.filter(~valid_rows(frame))
    yield Timed(lambda: check(bad))


def copying(shape, data, scratch):
    frame = read(data, "bad", **shape)
    valid = valid_rows(frame)
    yield Timed(lambda: frame[valid] if shape["pandas"] else frame.filter(valid))


def judging(variant, data, scratch):
    """The least that pydantic can do to word an error for each value."""
    from pydantic_core import SchemaValidator, ValidationError, core_schema

    validate = SchemaValidator(core_schema.float_schema(gt=0)).validate_python
    amounts = read(data, variant, rows=MILLION, width=12, pandas=False)["amount"]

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
        frame = read(data, variant, rows=MILLION, width=12, pandas=False)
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

    record = read(data, "clean", rows=2, width=12, pandas=False).row(1, named=True)
    record["updated"] = record["updated"].astimezone(UTC)
    base = {"contract": Contract, "bare": BaseModel}[base]
    validate = create_model("Loan", __base__=base, **annotations(FIELDS, Field)).model_validate
    yield Timed(lambda: validate(record), answer=lambda loan: loan.model_dump_json())


record = Work("record", "Check one record", data=loans, within_floor=1.5)
record.ours(partial(one_record, "contract"))
record.floor("bare pydantic")(partial(one_record, "bare"))

WORKS = [
    *(
        frames(f"{name}{suffix}", f"{title}{origin}", variant, pandas=bool(suffix), **options)
        for suffix, origin in (("", ""), ("-pandas", ", from pandas"))
        for name, title, variant, options in (
            ("clean", "Check 1M × 12, typed and clean", "clean", {"times_peer": 2.5}),
            ("split", "Check 1M × 12, 1% bad, and split", "bad", {"times_peer": 2}),
            (
                "text",
                "Check 1M × 12, all text",
                "text",
                {"times_peer": 2, "within_floor": 1.1, "either": True},
            ),
            ("small", "Check 1,000 × 12", "clean", {"rows": 1000, "times_peer": 2.5}),
            ("small-split", "Check 1,000 × 12, 1% bad", "bad", {"rows": 1000, "times_peer": 2}),
            ("wide", "Check 100,000 × 200", "clean", {"rows": 100_000, "width": 200, "times_peer": 2.5}),
            ("long", "Check 10M × 12", "clean", {"rows": 10 * MILLION, "times_peer": 2.5}),
        )
    ),
    all_bad("words", "Check 1M × 12, a million distinct words in a float column"),
    all_bad("negative", "Check 1M × 12, a million distinct values out of bounds"),
    record,
]
