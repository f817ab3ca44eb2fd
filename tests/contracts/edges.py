"""One value through every edge."""

from dataclasses import dataclass

import pandas as pd
import polars as pl
from pydantic import ValidationError, create_model

from colonnade import Contract
from colonnade.contracts.frames.dtypes import exact_series, storable
from tests.contracts.parity import exactly


@dataclass(frozen=True)
class Refused:
    type: str


def contract_of(annotation, **options):
    return create_model("One", __base__=Contract, __cls_kwargs__=options, x=(annotation, ...))


def verdict(annotation, value, **options):
    """The field's value, or `Refused`. Fails unless a record and each kind of frame agree on it."""
    contract = contract_of(annotation, **options)
    try:
        outcome, types = contract.model_validate({"x": value}).x, []
    except ValidationError as error:
        types = [problem["type"] for problem in error.errors()]
        outcome = Refused(types[0])
    kinds = [[{"x": value}], pd.DataFrame({"x": pd.Series([value], dtype=object)})]
    typed = storable(exact_series("x", [value]))
    if type(cell := typed.to_list()[0]) is type(value) and exactly(cell) == exactly(value):
        kinds.append(typed.to_frame())
    for data in kinds:
        checked = contract.check_frame(data)
        assert checked.errors["type"].to_list() == types
        valid = pl.from_pandas(checked.valid) if isinstance(data, pd.DataFrame) else checked.valid
        assert exactly(valid["x"].to_list()) == ([] if types else [exactly(outcome)])
    return outcome


def message(annotation, value, **options):
    contract = contract_of(annotation, **options)
    (in_frame,) = contract.check_frame([{"x": value}]).errors["message"]
    try:
        contract(x=value)
    except ValidationError as error:
        assert [problem["msg"] for problem in error.errors()] == [in_frame]
        return in_frame
    raise AssertionError("the record passed")
