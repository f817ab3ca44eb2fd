"""A wide-column store: keyspace, column family, row, column."""
