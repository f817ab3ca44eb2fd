"""One set of rules in each library. A checker takes a frame and gives its valid rows.

`fields` maps a name to its type and rules. With `split`, bad rows are set aside rather than raised.
"""

import operator
from datetime import date, datetime
from functools import cache, partial
from typing import Literal

BOUNDS = ("gt", "ge", "lt", "le")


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
    import polars as pl
    from pandera import Check
    from pandera.errors import SchemaErrors

    makers = {"choices": Check.isin, "pattern": Check.str_matches, "max_length": partial(Check.str_length, 0)}

    def schema(api, dtype):
        columns = {}
        for name, (kind, rules) in fields.items():
            checks = [
                (makers.get(rule) or getattr(Check, rule))(rules[rule])
                for rule in rules.keys() - {"nullable"}
            ]
            columns[name] = api.Column(dtype(kind), checks, nullable="nullable" in rules)
        return api.DataFrameSchema(columns, strict=True)

    @cache
    def for_polars():
        import pandera.polars

        return schema(pandera.polars, dtype_of)

    @cache
    def for_pandas():
        import pandera.pandas

        times = {date: "datetime64[ms]", datetime: "datetime64[us, UTC]"}
        return schema(pandera.pandas, lambda kind: times.get(kind, kind))

    def check(frame):
        is_polars = isinstance(frame, pl.DataFrame)
        try:
            if is_polars:
                return for_polars().validate(typed(frame, fields), lazy=split)
            return for_pandas().validate(frame, lazy=split)
        except SchemaErrors as errors:
            bad = errors.failure_cases["index"]
            return frame.filter(~pl.row_index().is_in(bad.implode())) if is_polars else frame.drop(bad)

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
