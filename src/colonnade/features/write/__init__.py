"""Everything that changes a table's rows.

`changes` has the small writes, `ingest` the large ones, and `upkeep` retention and erasing. Each changes
current rows only through `current`. `differences` leaves out what history has already.
"""
