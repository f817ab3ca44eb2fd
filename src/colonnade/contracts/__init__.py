"""Contracts: one pydantic class that gives one verdict on a record and on each row of a frame.

Start at `contract.py`. To add a type of column, see `column_types.py`. Nothing imported here loads Polars:
`frames` checks frames, `files` reads and writes files, and `infer` drafts a contract from data.
"""

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES, LENGTHS, NESTED, Kind
from colonnade.contracts.contract import Contract, Definition, Description, Lookup, subset
from colonnade.contracts.core.cells import cells_of, from_cell, from_cells, to_cell
from colonnade.contracts.core.markers import Format, Id, References, Unique, Unit
from colonnade.contracts.core.model import as_record
from colonnade.contracts.core.revalidation import revise
from colonnade.contracts.core.user_code import validators_of
from colonnade.contracts.core.validators import field_checker, value_judge
from colonnade.contracts.errors import ContractError
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.messages import explain
from colonnade.contracts.rules import frame_rule, rule

__all__ = [
    "BOUNDS",
    "COLUMN_TYPES",
    "LENGTHS",
    "NESTED",
    "Contract",
    "ContractError",
    "Definition",
    "Description",
    "FieldSpec",
    "Format",
    "Id",
    "Kind",
    "Lookup",
    "References",
    "Unique",
    "Unit",
    "ValueType",
    "as_record",
    "cells_of",
    "explain",
    "field_checker",
    "frame_rule",
    "from_cell",
    "from_cells",
    "revise",
    "rule",
    "subset",
    "to_cell",
    "validators_of",
    "value_judge",
]
