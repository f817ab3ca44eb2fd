"""Feature tables: current rows to serve, and a history from which a join rebuilds what was served."""

from colonnade.features.errors import (
    AmbiguousPastError,
    ContractChangeError,
    FutureTimeError,
    HistoryDroppedError,
    KeyNotFoundError,
    ReadTooLargeError,
    TableNotFoundError,
)
from colonnade.features.explanation import Explanation
from colonnade.features.feature_set import FeatureSet
from colonnade.features.reads import Answer, Lookup, Reading
from colonnade.features.receipts import Receipt
from colonnade.features.reports import (
    Compaction,
    Erased,
    IngestReport,
    JoinReport,
    TableInfo,
    Verification,
    Written,
)
from colonnade.features.store import FeatureStore
from colonnade.features.table import Table, View

__all__ = [
    "AmbiguousPastError",
    "Answer",
    "Compaction",
    "ContractChangeError",
    "Erased",
    "Explanation",
    "FeatureSet",
    "FeatureStore",
    "FutureTimeError",
    "HistoryDroppedError",
    "IngestReport",
    "JoinReport",
    "KeyNotFoundError",
    "Lookup",
    "ReadTooLargeError",
    "Reading",
    "Receipt",
    "Table",
    "TableInfo",
    "TableNotFoundError",
    "Verification",
    "View",
    "Written",
]
