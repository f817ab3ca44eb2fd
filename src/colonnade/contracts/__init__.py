"""Contracts: one pydantic class that gives one verdict on a record and on each row of a frame.

Nothing here loads Polars. The frame edge is `colonnade.contracts.frames`.
"""

from colonnade.contracts.cells import trusted
from colonnade.contracts.contract import Contract
from colonnade.contracts.description import Description, Lookup
from colonnade.contracts.errors import ContractError
from colonnade.contracts.fields import FieldSpec, Kind, ValueType
from colonnade.contracts.markers import Format, Unique, Unit
from colonnade.contracts.messages import explain

__all__ = [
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
    "explain",
    "trusted",
]
