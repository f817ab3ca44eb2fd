"""The families that belong to a feature store, which a `Keyspace` must not change."""

TABLE_PREFIX = "table:"
"""A feature table's current rows. A keyspace may read them."""

INTERNAL_PREFIX = "colonnade:"
"""A feature store's own records. They are not rows of cells, so a keyspace hides them."""


def is_reserved(family_name: str) -> bool:
    return family_name.startswith((TABLE_PREFIX, INTERNAL_PREFIX))
