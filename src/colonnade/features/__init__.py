"""Feature tables: current rows to serve, and a history from which a join rebuilds what was served."""

from colonnade.features.declarations.aggregate import (
    Aggregate,
    Count,
    Distinct,
    Last,
    Max,
    Mean,
    Min,
    SinceLast,
    Std,
    Sum,
)
from colonnade.features.declarations.feature_set import FeatureSet
from colonnade.features.declarations.table import Table, View
from colonnade.features.errors import (
    AggregateOverflowError,
    AmbiguousPastError,
    ContractChangeError,
    DerivedFeatureError,
    FutureTimeError,
    HistoryDroppedError,
    KeyNotFoundError,
    PositionMovedError,
    ReadTooLargeError,
    SnapshotError,
    TableNotFoundError,
)
from colonnade.features.read.current import LookupResult, ReadResult
from colonnade.features.read.explanation import AggregateExplanation, Explanation
from colonnade.features.read.readers import Answer
from colonnade.features.read.receipts import Receipt
from colonnade.features.reports import (
    Applied,
    Compaction,
    Dropped,
    Erased,
    IngestReport,
    JoinReport,
    Renamed,
    Reverted,
    SyncInfo,
    TableInfo,
    Verification,
    Written,
)
from colonnade.features.store import FeatureStore

__all__ = [
    "Aggregate",
    "AggregateExplanation",
    "AggregateOverflowError",
    "AmbiguousPastError",
    "Answer",
    "Applied",
    "Compaction",
    "ContractChangeError",
    "Count",
    "DerivedFeatureError",
    "Distinct",
    "Dropped",
    "Erased",
    "Explanation",
    "FeatureSet",
    "FeatureStore",
    "FutureTimeError",
    "HistoryDroppedError",
    "IngestReport",
    "JoinReport",
    "KeyNotFoundError",
    "Last",
    "LookupResult",
    "Max",
    "Mean",
    "Min",
    "PositionMovedError",
    "ReadResult",
    "ReadTooLargeError",
    "Receipt",
    "Renamed",
    "Reverted",
    "SinceLast",
    "SnapshotError",
    "Std",
    "Sum",
    "SyncInfo",
    "Table",
    "TableInfo",
    "TableNotFoundError",
    "Verification",
    "View",
    "Written",
]
