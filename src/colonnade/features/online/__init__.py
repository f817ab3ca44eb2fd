"""A copy of each table's current rows in Valkey, which serves reads when it can prove that it is right.

The copy can always be made again from the store. Read `buckets` for what Valkey holds,
`catching_up` for how it gets there, and `copy` for when a read trusts it.
"""

from colonnade.features.online.copy import OnlineCopy

__all__ = ["OnlineCopy"]
