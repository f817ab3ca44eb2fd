"""What has been seen in one column, gathered a batch at a time."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

import polars as pl

from colonnade.contracts.fields import INT64_MAX, INT64_MIN
from colonnade.contracts.infer.texts import TextStats

_KINDS = {
    pl.Boolean: "bool",
    pl.Binary: "bytes",
    pl.Date: "date",
    pl.Datetime: "datetime",
    pl.Time: "time",
    pl.Duration: "timedelta",
    pl.Decimal: "Decimal",
}


@dataclass
class ColumnStats:
    """The types, range and missing values of a column. A whole table is a column of structs."""

    kinds: set[str] = field(default_factory=set)
    count: int = 0
    nulls: int = 0
    low: Any = None
    high: Any = None
    #: Whether the numbers of each batch came in order.
    ascends: bool = True
    identifies: bool = False
    zoneless: bool = False
    decimal_places: int = 0
    texts: TextStats = field(default_factory=TextStats)
    lengths: set[int] = field(default_factory=set)
    #: A list's items, or a dict's entries as structs of `key` and `value`.
    item: "ColumnStats | None" = None
    fields: "dict[str, ColumnStats]" = field(default_factory=dict)

    def add_frame(self, frame: pl.DataFrame, *, from_text: bool = False, decimal: str | None = None) -> None:
        self.count += len(frame)
        self.kinds.add("struct")
        for column in frame:
            stats = self.fields.setdefault(column.name, ColumnStats(texts=TextStats(decimal=decimal)))
            stats.add_column(column, from_text=from_text)

    def add_column(self, column: pl.Series, *, from_text: bool = False) -> None:
        if column.dtype == pl.Object:
            self.add_values(column.to_list())
            return
        values = (column.fill_nan(None) if column.dtype.is_float() else column).drop_nulls()
        self.nulls += len(column) - len(values)
        dtype = values.dtype
        if isinstance(dtype, pl.Struct):
            self.add_frame(values.struct.unnest())
            return
        self.count += len(values)
        if isinstance(dtype, pl.List | pl.Array):
            lists = values.cast(pl.List(dtype.inner))
            self._items(lists.list.len().unique().to_list()).add_column(
                lists.filter(lists.list.len() > 0).explode()
            )
        elif isinstance(dtype, pl.Map):
            self.kinds.add("dict")
            entries = values.filter(values.map.len() > 0).map.entries().explode()
            self.item = self.item or ColumnStats()
            self.item.add_frame(entries.struct.unnest())
        elif dtype.is_integer() or dtype.is_float():
            self.ascends &= values.is_sorted()
            self._add_numbers("int" if dtype.is_integer() else "float", values.min(), values.max())
        elif dtype in (pl.String, pl.Categorical, pl.Enum):
            self.kinds.add("str")
            self.texts.add(values.cast(pl.String), from_text=from_text)
        elif dtype != pl.Null:
            self.kinds.add(_KINDS.get(type(dtype), str(dtype)))
            self.zoneless |= isinstance(dtype, pl.Datetime) and dtype.time_zone is None
            self.decimal_places = max(
                self.decimal_places, dtype.scale if isinstance(dtype, pl.Decimal) else 0
            )

    def add_values(self, values: list[Any]) -> None:
        """Add Python values, such as those of JSON or of a cursor, which may be of several types."""
        by_type: dict[type, list[Any]] = {}
        for value in values:
            by_type.setdefault(type(None) if value != value else type(value), []).append(value)
        self.nulls += len(by_type.pop(type(None), ()))
        for cls, found in by_type.items():
            self.count += len(found)
            if cls is dict:
                self._add_records(found)
            elif cls is list:
                self._items(list(map(len, found))).add_values([item for items in found for item in items])
            elif cls is str:
                self.kinds.add("str")
                self.texts.add(
                    pl.Series([text.encode(errors="replace") for text in found]).cast(pl.String),
                    from_text=False,
                )
            elif cls in (int, float):
                self.ascends &= found == sorted(found)
                self._add_numbers(cls.__name__, min(found), max(found))
            else:
                self.kinds.add(cls.__name__)
                self.zoneless |= cls is datetime and any(each.tzinfo is None for each in found)
                places = [-each.as_tuple().exponent for each in found if cls is Decimal and each.is_finite()]
                self.decimal_places = max([self.decimal_places, *places])

    def _add_records(self, records: list[dict[str, Any]]) -> None:
        self.kinds.add("struct")
        columns: dict[str, list[Any]] = {}
        for record in records:
            for name, value in record.items():
                columns.setdefault(name, []).append(value)
        for name, values in columns.items():
            self.fields.setdefault(name, ColumnStats()).add_values(values)

    def _add_numbers(self, kind: str, low: Any, high: Any) -> None:
        if low is not None:
            self.low = low if self.low is None else min(self.low, low)
            self.high = high if self.high is None else max(self.high, high)
        fits = kind == "float" or low is None or INT64_MIN <= low <= high <= INT64_MAX
        self.kinds.add(kind if fits else "Decimal")

    def _items(self, lengths: list[int]) -> "ColumnStats":
        self.kinds.add("list")
        self.lengths.update(lengths)
        self.item = self.item or ColumnStats()
        return self.item
