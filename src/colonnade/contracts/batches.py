"""`Batch`: rows on their way to a contract, from a file, a frame, a stream or a cursor alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any

import polars as pl

#: What is said of a row that never reaches the contract, such as a short row or a footer.
UNREADABLE = pl.Schema(
    {"line": pl.Int64, "field": pl.String, "type": pl.String, "value": pl.String, "message": pl.String}
)
#: A row of UNREADABLE.
Misfit = tuple[int, str | None, str, str, str | None]
_NONE_UNREADABLE = pl.DataFrame(schema={"row": pl.Int64, **UNREADABLE})


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Consecutive rows of one input. Only `data` is needed; the rest says where a file's rows came from."""

    #: A frame, in which mixed values are objects, or records.
    data: pl.DataFrame | list[Any]
    first_row: int = 0
    file: str | None = None
    #: The line of each row in `data`, if the file has lines.
    lines: pl.Series | None = None
    #: The rows that are not in `data`: `row`, from 0 in this batch, then the columns of UNREADABLE.
    unreadable: pl.DataFrame = field(default_factory=_NONE_UNREADABLE.clone)
    #: The columns that the contract lacks, if the reader has typed them to be alike in every batch.
    others: pl.DataFrame | None = None
    #: Gives the rows of `data` at these positions as the file has them, if `data` differs from that.
    written: Callable[[pl.Series], pl.DataFrame] | None = None
    #: Whether the values were cells of text, which have no type of their own.
    from_text: bool = False
    #: As in pandas, which has no other way to say so.
    nan_is_missing: bool = False

    @classmethod
    def at_lines(
        cls, data: pl.DataFrame | list[Any], lines: pl.Series, misfits: Iterable[Misfit] = ()
    ) -> "Batch":
        """A batch of rows and of `misfits`, each given in the order of their lines."""
        unreadable = pl.DataFrame(misfits, UNREADABLE, orient="row")
        rows = pl.int_range(len(unreadable), eager=True) + lines.search_sorted(unreadable["line"])
        return cls(data, lines=lines, unreadable=unreadable.insert_column(0, rows.alias("row")))

    @property
    def size(self) -> int:
        return len(self.data) + self.unreadable.height

    @cached_property
    def rows(self) -> pl.Series:
        """The place of each row of `data` in the whole input."""
        rows = pl.int_range(self.first_row, self.first_row + self.size, eager=True).alias("row")
        if self.unreadable.is_empty():
            return rows
        return rows.scatter(self.unreadable["row"], None).drop_nulls()

    @cached_property
    def names(self) -> list[str]:
        """Its columns, or every key of its records."""
        if isinstance(self.data, pl.DataFrame):
            return self.data.columns
        keys = dict.fromkeys(chain.from_iterable(record for record in self.data if type(record) is dict))
        return [key for key in keys if isinstance(key, str)]

    @property
    def frame(self) -> pl.DataFrame:
        """Whatever is held as columns: all of a frame, and of records only `others`."""
        if isinstance(self.data, pl.DataFrame):
            return self.data
        return pl.DataFrame() if self.others is None else self.others

    def as_written(self, positions: pl.Series) -> pl.DataFrame:
        return self.written(positions) if self.written else self.frame[positions]

    def set_aside(self, bad: pl.Series, *, type: str, message: str, field: str | None = None) -> "Batch":
        """This batch with the `bad` rows unreadable. `field` names the column at fault, if one is."""
        if not bad.any():
            return self
        bad = bad.fill_null(False)
        cells = self.as_written(bad.arg_true())
        shown = pl.nth(cells.columns.index(field)) if field else pl.all()
        aside = {
            "row": self.rows.filter(bad) - self.first_row,
            "line": None if self.lines is None else self.lines.filter(bad),
            "field": field,
            "type": type,
            "value": cells.select(
                pl.concat_str(shown.cast(pl.String).fill_null(""), separator=",")
            ).to_series(),
            "message": message,
        }
        kept = (~bad).arg_true()
        return replace(
            self,
            data=self.data[kept] if isinstance(self.data, pl.DataFrame) else list(compress(self.data, ~bad)),
            lines=None if self.lines is None else self.lines[kept],
            unreadable=pl.concat([self.unreadable, pl.DataFrame(aside, _NONE_UNREADABLE.schema)]).sort("row"),
            others=self.others[kept] if self.others is not None and self.others.width else self.others,
            written=lambda positions: self.as_written(kept[positions]),
        )


def objects(name: str, values: list[Any]) -> pl.Series:
    # Polars looks at the first value even when told the dtype, and would unwrap Enums.
    return pl.Series(name, [object(), *values], dtype=pl.Object).slice(1)


def as_text(value: Any) -> str | None:
    """Any value as text that a column can hold."""
    if value is None:
        return None
    if isinstance(value, int) and value.bit_length() > 10_000:
        return f"(an int of {value.bit_length()} bits)"
    text = str(value)
    # Python and JSON can hold half of a surrogate pair, and no column can.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
