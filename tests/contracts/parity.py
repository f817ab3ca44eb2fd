"""Two edges, one verdict. `python -m tests.contracts.parity --cells 10000000` checks ten million cells."""

import argparse
import random
import struct
import sys
from collections import Counter, deque
from dataclasses import is_dataclass
from datetime import datetime
from enum import Enum
from ipaddress import IPv4Address, IPv6Address, IPv6Network
from pathlib import Path
from unittest.mock import patch
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
from pydantic import AnyUrl, BaseModel, ValidationError

from colonnade.contracts.frames import accepting, by_column, column_judge
from tests.contracts.generated import a_case, any_object
from tests.contracts.generated_rules import a_case_of_rules

AS_TEXT = (UUID, AnyUrl, IPv4Address, IPv6Address, IPv6Network, Path)


def arrow_type(dtype):
    return pl.Series(dtype=dtype).to_arrow().type


def series(rng, cells, dtype):
    if dtype.is_nested():
        return pl.Series(pa.array(cells, arrow_type(dtype)))
    column = pl.Series(cells, dtype=dtype)
    if dtype == pl.String and rng.random() < 0.1:
        return column.cast(pl.Categorical)
    if getattr(dtype, "time_unit", None) == "ns" and rng.random() < 0.5:
        return (column.to_physical() + rng.randrange(1000)).cast(dtype)
    return column


def mixed(rng, cells):
    share = rng.choice([0, 0.05, 0.5])
    return [any_object(rng) if rng.random() < share else cell for cell in cells]


def data_and_rows(rng, columns):
    """The cells as one kind of data, and each row as that library itself gives it."""
    kind = rng.choice(
        ["polars"] * 6 + ["lazy", "arrow", "numpy", "nullable", "arrow-backed", "objects", "records"]
    )
    if kind in ("objects", "records"):
        cells = {name: mixed(rng, cells) for name, (cells, _) in columns.items()}
        rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
        objects = {name: pd.Series(values, dtype=object) for name, values in cells.items()}
        return kind, rows if kind == "records" else pd.DataFrame(objects), rows
    frame = pl.DataFrame([series(rng, *column).alias(name) for name, column in columns.items()])
    if kind in ("polars", "lazy", "arrow"):
        data = {"polars": frame, "lazy": frame.lazy(), "arrow": frame.to_arrow()}[kind]
        return kind, data, frame.rows(named=True)
    nullable = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype(), pa.bool_(): pd.BooleanDtype()}
    mapper = {"numpy": None, "nullable": nullable.get, "arrow-backed": pd.ArrowDtype}[kind]
    data = frame.to_arrow().to_pandas(types_mapper=mapper)
    cells = [list(column.array) for _, column in data.items()]
    return kind, data, [dict(zip(data.columns, row, strict=True)) for row in zip(*cells, strict=True)]


def exactly(value):
    """A value in a form that is equal only if the type is too, and a float's every bit."""
    match value:
        case {"field_0": _}:
            return exactly(list(value.values()))
        case _ if is_dataclass(value):
            return exactly(vars(value))
        case BaseModel():
            names = [*type(value).model_fields, *type(value).model_computed_fields]
            return exactly({name: getattr(value, name) for name in names})
        case dict():
            return [(exactly(name), exactly(item)) for name, item in value.items()]
        case set() | frozenset():
            cells = [
                getattr(item, "value", str(item) if isinstance(item, AS_TEXT) else item) for item in value
            ]
            return exactly([None] * (None in cells) + sorted(cell for cell in cells if cell is not None))
        case list() | tuple() | deque():
            return [exactly(item) for item in value]
        case Enum():
            return exactly(value.value)
        case _ if isinstance(value, AS_TEXT):
            return exactly(str(value))
        case float():
            return struct.pack("d", value)
        case datetime():
            return value, value.utcoffset()
    return type(value), value


def by_records(contract, rows):
    valid, errors = [], []
    for number, row in enumerate(rows):
        try:
            valid.append(exactly(contract.model_validate(row)))
        except ValidationError as error:
            errors += [
                (number, ".".join(map(str, problem["loc"])) or None, problem["type"], problem["msg"])
                for problem in error.errors()
            ]
    return valid, errors


def by_frame(contract, data):
    checked = contract.check_frame(data)
    valid, rejected = checked.valid, checked.rejected
    if isinstance(valid, pl.LazyFrame):
        valid, rejected = valid.collect(), rejected.collect()
    valid = pl.from_pandas(valid) if isinstance(valid, pd.DataFrame) else pl.DataFrame(valid)
    assert len(rejected) == checked.errors["row"].n_unique()
    return exactly(valid.rows(named=True)), checked.errors.select("row", "field", "type", "message").rows()


def compare(seed, rows, make_case=a_case):
    """Raises if the two edges differ on this seed's case. Returns counts of what it covered."""
    rng = random.Random(seed)
    contract, columns = make_case(rng, rows)
    kind, data, records = data_and_rows(rng, columns)
    # pandas could not say whether a NaN in its result is a value or a missing one.
    while isinstance(data, pd.DataFrame) and "allow inf nan" in repr(contract.describe()):
        kind, data, records = data_and_rows(rng, columns)
    # The paths for long columns are taken at any length, half of the time.
    with (
        patch.object(column_judge, "FEW", rng.choice([0, column_judge.FEW])),
        patch.object(by_column, "LONG", rng.choice([0, by_column.LONG])),
    ):
        valid, errors = by_frame(contract, data)
    expected_valid, expected_errors = by_records(contract, records)
    case = (
        f"seed {seed}, {rows} rows, {kind}, {[dtype for _, dtype in columns.values()]}\n{contract.describe()}"
    )
    rules = contract.describe().rules
    case += f"\n{contract.__doc__}" if rules else ""
    if errors != expected_errors:
        odd = sorted(set(errors) ^ set(expected_errors), key=lambda error: error[0])[:2]
        sides = [("frame" if error in errors else "record", error, records[error[0]]) for error in odd]
        raise AssertionError(f"{case}\nonly one edge has: {sides}")
    for got, expected in zip(valid, expected_valid, strict=True):
        assert got == expected, f"{case}\nthe frame has {got}, the record {expected}"
    counts = Counter(
        contracts=1, cells=rows * len(columns), valid_rows=len(valid), bad_rows=rows - len(valid)
    )
    compiled = sum(accepting(rule, contract.describe()) is not None for rule in rules)
    return counts + Counter(
        cells_under_rules=counts["cells"] * bool(rules), rules=len(rules), compiled_rules=compiled
    )


def run(cells, seed):
    counts = Counter(differences=0)
    while counts["cells"] < cells:
        try:
            counts.update(compare(seed, (30, 300, 1500)[seed % 3], a_case if seed % 4 else a_case_of_rules))
        except AssertionError as difference:
            print(difference, file=sys.stderr)
            counts["differences"] += 1
        seed += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=0)
    totals = run(**vars(parser.parse_args()))
    print(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in totals.items()))
    sys.exit(bool(totals["differences"]))
