"""What feature tables raise, beside the errors that all of Colonnade shares."""

from colonnade.errors import DataError, UsageError


class TableNotFoundError(UsageError, LookupError):
    """The table has never been written to this store."""


class ContractChangeError(UsageError):
    """A table's declaration differs from the stored one in a way that its rows cannot follow."""


class DeclarationNeededError(ContractChangeError):
    """The call must run the code of a table's stored declaration, and was not given it."""


class HistoryDroppedError(UsageError):
    """The answer needs changes that the table's retention has dropped."""


class AmbiguousPastError(UsageError):
    """What a table served at a time can be read two ways: it had a gap, or a writer had a wrong clock."""


class PositionMovedError(UsageError):
    """Another sync of the table committed since this one read its source's position."""


class SnapshotError(DataError):
    """A snapshot would delete keys that may only be missing from a broken export."""


class KeyNotFoundError(DataError, LookupError):
    """An update found no row being served for its key."""


class FutureTimeError(DataError):
    """A time lies further ahead of the clock than clocks disagree."""


class ReadTooLargeError(UsageError):
    """The rows that one read names come to more than its `max_bytes`."""


class AggregateOverflowError(DataError):
    """An aggregate's exact result is larger than its column can hold."""


class DerivedFeatureError(DataError):
    """A derived feature's function raised, or gave a value that is not of its return type."""
