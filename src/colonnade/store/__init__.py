"""A wide-column store: keyspace, column family, row, column.

To read the source, start with `rules`, then `family` and `keyspace`. `engines` holds the databases.
"""

from colonnade.errors import PersistenceError
from colonnade.store.errors import (
    ColumnFamilyAlreadyExistsError,
    ColumnFamilyNotFoundError,
    ColumnNotFoundError,
    InvalidTTLError,
    RowNotFoundError,
    StoreNotFoundError,
)
from colonnade.store.family import ColumnFamily
from colonnade.store.keyspace import Keyspace
from colonnade.store.restoring import restore
from colonnade.store.values import Column, Row, Tombstone

__all__ = [
    "Column",
    "ColumnFamily",
    "ColumnFamilyAlreadyExistsError",
    "ColumnFamilyNotFoundError",
    "ColumnNotFoundError",
    "InvalidTTLError",
    "Keyspace",
    "PersistenceError",
    "Row",
    "RowNotFoundError",
    "StoreNotFoundError",
    "Tombstone",
    "restore",
]
