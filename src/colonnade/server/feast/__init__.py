"""The three endpoints of Feast's feature server, in its shapes: a feature view is a table here."""

from colonnade.server.feast.reads import add_reads
from colonnade.server.feast.writes import add_writes

__all__ = ["add_reads", "add_writes"]
