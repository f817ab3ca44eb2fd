"""The three endpoints of Feast's feature server, in its shapes: a feature view is a table here."""

from colonnade.server.feast.reads import FeastReads
from colonnade.server.feast.writes import FeastWrites

__all__ = ["FeastReads", "FeastWrites"]
