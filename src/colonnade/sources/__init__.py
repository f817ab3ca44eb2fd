"""Where a table's rows come from. Each kind is a thin adapter on that system's own library."""

from colonnade.sources.delta import Delta
from colonnade.sources.kafka import Kafka
from colonnade.sources.sql import Sql

__all__ = ["Delta", "Kafka", "Sql"]
