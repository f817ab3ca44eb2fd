"""The engine for `valkey://` locations: a keyspace on a Valkey or Redis Cluster, or on one server."""

from colonnade.errors import MissingExtraError

try:
    from colonnade.store.engines.valkey.engine import ValkeyEngine as ValkeyEngine
except ImportError as error:
    raise MissingExtraError.needed_for("a valkey:// location", extra="valkey") from error
