"""The engine for `postgresql://` locations: one keyspace for many machines, with transactions and logs."""

from colonnade.errors import MissingExtraError

try:
    from colonnade.store.engines.postgres.engine import PostgresEngine as PostgresEngine
except ImportError as error:
    raise MissingExtraError.needed_for("a postgresql:// location", extra="postgres") from error
