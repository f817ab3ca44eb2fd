"""Hypothesis strategies for the data that passes a contract."""

from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

from hypothesis import strategies as st
from pydantic import ValidationError

from colonnade.contracts import Contract, ContractError, ValueType, field_checker
from colonnade.testing.values import input_key, values_of

if TYPE_CHECKING:
    import polars as pl

C = TypeVar("C", bound=Contract)
Overrides = Mapping[str, st.SearchStrategy[Any]]


def records(
    contract: type[Contract], *, fields: Overrides | None = None
) -> st.SearchStrategy[dict[str, Any]]:
    """Dicts that pass the contract, with every field given.

    Values are drawn from each field's type and rules, and those that a validator refuses are thrown away.
    Where a validator refuses most, give that field's strategy in `fields`.
    """
    description = contract.describe()
    chosen = {description[name].name: strategy for name, strategy in (fields or {}).items()}
    values = {}
    for spec in description.input_fields:
        strategy = chosen[spec.name] if spec.name in chosen else values_of(spec.type)
        judged_alone = not spec.reads_row and not description.reshapes_records
        values[input_key(spec)] = (
            strategy.filter(_passes(field_checker(contract, spec.name))) if judged_alone else strategy
        )
    return st.fixed_dictionaries(values).filter(_passes(contract.model_validate))


def instances(contract: type[C], *, fields: Overrides | None = None) -> st.SearchStrategy[C]:
    """Instances of the contract, made from `records`."""
    return records(contract, fields=fields).map(contract.model_validate)


def frames(
    contract: type[Contract], *, min_size: int = 0, max_size: int = 20, fields: Overrides | None = None
) -> "st.SearchStrategy[pl.DataFrame]":
    """Polars frames that pass the contract and all its rules but `References`. Their rows are `records`."""
    unique_by = (
        tuple(itemgetter(input_key(spec)) for spec in contract.describe().fields if spec.unique) or None
    )
    rows = st.lists(
        records(contract, fields=fields), min_size=min_size, max_size=max_size, unique_by=unique_by
    )
    drawn = rows.map(lambda drawn: _frame(contract, drawn, overridden=fields or {}))
    # A validator can make two values the same.
    return drawn.filter(partial(_passes_whole, contract)) if unique_by or contract.__rules__ else drawn


def _passes_whole(contract: type[Contract], frame: "pl.DataFrame") -> bool:
    unchecked = {rule.code.contract: None for rule in contract.describe().rules_of("references")}
    try:
        return contract.check_frame(frame, references=unchecked).passed
    except ContractError:
        return False


def _passes(check: Callable[[Any], object]) -> Callable[[Any], bool]:
    def passes_the_contract(value: Any) -> bool:
        try:
            check(value)
        except ValidationError:
            return False
        return True

    return passes_the_contract


def _frame(contract: type[Contract], rows: list[dict[str, Any]], *, overridden: Overrides) -> "pl.DataFrame":
    from colonnade.contracts.frames import exact_series, series_of, side_by_side

    columns = []
    for spec in contract.describe().input_fields:
        key = input_key(spec)
        values = [row[key] for row in rows]
        if _passes_as_cells(spec.type) and spec.name not in overridden:
            columns.append(series_of(spec.type, list(map(_cell, values))).alias(key))
        else:
            columns.append(exact_series(key, values))
    return side_by_side(columns, len(rows))


def _passes_as_cells(value_type: ValueType) -> bool:
    """A strict Enum, UUID or tuple must stay a Python object, and a nested alias must keep its key."""
    if value_type.wants_instances or any(spec.sources or spec.computed for spec in value_type.fields):
        return False
    inside = [value_type.item] if value_type.item else [spec.type for spec in value_type.fields]
    return all(map(_passes_as_cells, inside))


def _cell(value: Any) -> Any:
    match value:
        case Enum():
            return value.value
        case UUID():
            return str(value)
        case list() | tuple() | set() | frozenset() | deque():
            return list(map(_cell, value))
        case dict():
            return {_cell(name): _cell(item) for name, item in value.items()}
    return value
