"""The families that belong to a feature store, which a `Keyspace` must not change."""

from colonnade.errors import UsageError

TABLE_PREFIX = "table:"
"""A feature table's current rows. A keyspace may read them."""

INTERNAL_PREFIX = "colonnade:"
"""A feature store's own records. They are not rows of cells, so a keyspace hides them."""


def is_reserved(family_name: str) -> bool:
    return family_name.startswith((TABLE_PREFIX, INTERNAL_PREFIX))


def refuse_reserved(family_name: str) -> None:
    if is_reserved(family_name):
        raise UsageError(
            f'family "{family_name}" is reserved for a feature store, which keeps its history in step; '
            "change a table through FeatureStore, or choose another name"
        )
