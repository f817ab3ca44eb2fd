"""What the reader hands to the checker."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from colonnade.contracts.files.grid import Grid


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file. `data`, `others`, `rows` and `lines` are aligned."""

    source: str
    data: pl.DataFrame | list[dict[str, Any]]
    """Values for the contract to judge: records from JSON, else a frame."""
    others: pl.DataFrame
    """The columns that the contract lacks, with the same types in every batch."""
    rows: pl.Series
    lines: pl.Series
    unreadable: pl.DataFrame
    """Rows that are not in `data`, such as short rows and footers: `row`, then the columns of UNREADABLE."""
    from_text: bool
    as_written: Callable[[pl.Series], pl.DataFrame]
    """Gives the rows under a mask as the file has them."""

    @classmethod
    def of(
        cls,
        source: str,
        data: pl.DataFrame | list[dict[str, Any]],
        others: pl.DataFrame,
        grid: Grid,
        *,
        written: Callable[[pl.Series], pl.DataFrame],
        from_text: bool = False,
    ) -> "Batch":
        """A batch whose rows, read or not, are numbered from 0 in the order of their lines."""
        lines, unreadable = grid.lines, grid.unreadable.sort("line")
        rows = pl.int_range(len(lines), eager=True).alias("row")
        skipped = pl.int_range(len(unreadable), eager=True).alias("row")
        if len(skipped):
            rows += unreadable["line"].search_sorted(lines)
            skipped += lines.search_sorted(unreadable["line"])
        return cls(
            source, data, others, rows, lines, unreadable.insert_column(0, skipped), from_text, written
        )

    def without_lines(self) -> "Batch":
        unreadable = self.unreadable.with_columns(line=pl.lit(None, pl.Int64))
        return replace(self, lines=self.lines.clear(len(self.lines)).alias("line"), unreadable=unreadable)

    def shifted(self, rows: int) -> "Batch":
        unreadable = self.unreadable.clone().replace_column(0, self.unreadable["row"] + rows)
        return replace(self, rows=self.rows + rows, unreadable=unreadable)
