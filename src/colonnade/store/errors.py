"""The store's exceptions, beside those that all of Colonnade shares."""

from collections.abc import Iterable

from colonnade.errors import ColonnadeError, PersistenceError, UsageError, did_you_mean


class _NotFoundError(ColonnadeError, KeyError):
    """A `KeyError` whose message is a sentence."""

    def __str__(self) -> str:
        # A KeyError would put quotes round the whole message.
        return Exception.__str__(self)


class RowNotFoundError(_NotFoundError):
    """The row has no live cell."""


class ColumnNotFoundError(_NotFoundError):
    """The row is live, and this cell of it is absent, deleted or expired."""

    @classmethod
    def among(cls, live_names: Iterable[str], row_key: str, name: str) -> "ColumnNotFoundError":
        return cls(f'row "{row_key}" has no live column "{name}"{did_you_mean(name, live_names)}')


class ColumnFamilyNotFoundError(_NotFoundError):
    """The family was never created, or has been dropped."""


class ColumnFamilyAlreadyExistsError(ColonnadeError):
    """The keyspace already has a family of this name."""


class InvalidTTLError(UsageError):
    """A TTL is not a positive, finite duration."""


class StoreNotFoundError(PersistenceError):
    """There is no store at the location, and the caller asked not to create one."""
