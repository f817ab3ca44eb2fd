"""What the store raises, beside the errors that all of Colonnade shares."""

from colonnade.errors import ColonnadeError, PersistenceError, UsageError


class RowNotFoundError(ColonnadeError, LookupError):
    """The row has no live cell."""


class ColumnNotFoundError(ColonnadeError, LookupError):
    """The row is live, and this cell of it is absent, deleted or expired."""


class ColumnFamilyNotFoundError(ColonnadeError, LookupError):
    """The family was never created, or has been dropped."""


class ColumnFamilyAlreadyExistsError(ColonnadeError):
    """The keyspace already has a family of this name."""


class InvalidTTLError(UsageError):
    """A TTL is not a positive, finite duration."""


class StoreNotFoundError(PersistenceError):
    """There is no store at the location, and the caller asked not to create one."""
