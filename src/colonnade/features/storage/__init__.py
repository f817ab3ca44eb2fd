"""How a store holds feature tables.

Start at `stored`, which is one table, and `log`, which is the layout of its history. `history` reads that and
`runs` writes it. `catalog` finds a table, and checks a declaration against the stored one.
"""
