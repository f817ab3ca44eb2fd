"""Contracts: one pydantic class that gives one verdict on a record and on each row of a frame.

Nothing here loads Polars. The frame edge is `colonnade.contracts.frames`.
"""

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES, LENGTHS, Kind
from colonnade.contracts.contract import Contract, as_record
from colonnade.contracts.core.building import subset
from colonnade.contracts.core.cells import cells_of, from_cells, to_cell, trusted
from colonnade.contracts.core.markers import Format, Unique, Unit
from colonnade.contracts.core.validators import field_checker, revise, validators_of
from colonnade.contracts.description import Description, Lookup
from colonnade.contracts.errors import ContractError
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.messages import explain

__all__ = [
    "BOUNDS",
    "COLUMN_TYPES",
    "LENGTHS",
    "Contract",
    "ContractError",
    "Description",
    "FieldSpec",
    "Format",
    "Kind",
    "Lookup",
    "Unique",
    "Unit",
    "ValueType",
    "as_record",
    "cells_of",
    "explain",
    "field_checker",
    "from_cells",
    "revise",
    "subset",
    "to_cell",
    "trusted",
    "validators_of",
]
