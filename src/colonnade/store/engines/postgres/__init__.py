"""The engine for `postgresql://` locations: many machines share one keyspace, with every guarantee."""

from colonnade.errors import MissingExtraError

try:
    from colonnade.store.engines.postgres.engine import PostgresEngine as PostgresEngine
except ImportError as error:
    raise MissingExtraError.needed_for("a postgresql:// location", extra="postgres") from error
