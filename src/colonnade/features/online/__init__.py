"""A copy of each table's current rows in Valkey, which serves reads when it can prove that it is right.

The copy can always be made again from the primary, which is the store's own database. Read `buckets` for what
Valkey holds, `delivery` for how it gets there, `trust` for when a read believes it, and then `copy`.
"""

from colonnade.features.online.copy import OnlineCopy

__all__ = ["OnlineCopy"]
