"""How a contract's rows, as records or as a frame, become the estimator's matrix.

The `Encoder` has an encoding for each input, which `learn_encoding` picks by its type. An encoding gives the
same numbers for a cell (`one`) as for that cell in a column (`many`). A missing number is `None` from `one`
and NaN from `many`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, assert_never

import msgspec
import numpy as np
from numpy.typing import NDArray

from colonnade.contracts import Description, FieldSpec, ValueType
from colonnade.errors import DataError, UsageError

if TYPE_CHECKING:
    from polars import DataFrame, Series

# Gradient boosting tells 255 categories apart, and the last of them stands for all the others.
MAX_CATEGORIES = 254
MAX_COLUMNS = 100_000
RAREST_CATEGORY_ONE_IN = 10_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)
_DAY_US = 86_400e6


class Flags(NamedTuple):
    """`width` columns of 0 and 1, as the place of each row's 1. A row has none if its place is past them."""

    places: NDArray[np.int64]
    width: int


# One column, or several.
ColumnBlock = NDArray[Any] | Flags
Matrix = NDArray[np.float64]


class _Encoding(msgspec.Struct, frozen=True, dict=True, tag=str.lower):
    """How one field becomes numbers. A model file names it by its class, in lower case."""

    name: str

    def columns(self) -> list[str]:
        return [self.name]


class Number(_Encoding, frozen=True):
    """A number as itself, and a bool as 0 or 1."""

    def one(self, cell: Any) -> Sequence[Any]:
        return (cell,)

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        # Through its text, a decimal rounds to the same float as it does in Python.
        yield _floats(cells.cast(str) if cells.dtype.is_decimal() else cells)


class Seconds(_Encoding, frozen=True):
    """A duration, or a time of day, in seconds."""

    kind: Literal["time", "timedelta"]

    def one(self, cell: Any) -> Sequence[Any]:
        if cell is None:
            return (None,)
        if self.kind == "time":
            cell = datetime.combine(_EPOCH, cell, UTC) - _EPOCH
        return (cell // _MICROSECOND / 1e6,)

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        yield _floats(cells.to_physical() // (1000 if self.kind == "time" else 1)) / 1e6


class Day(_Encoding, frozen=True):
    """A date as days since 1970, its month and its weekday."""

    def columns(self) -> list[str]:
        return [self.name, f"{self.name}.month", f"{self.name}.weekday"]

    def one(self, cell: date | None) -> Sequence[Any]:
        if cell is None:
            return (None,) * 3
        return cell.toordinal() - _EPOCH_DAY, cell.month, cell.isoweekday()

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        return map(_floats, (cells.to_physical(), cells.dt.month(), cells.dt.weekday()))


class Instant(_Encoding, frozen=True):
    """A datetime as days since 1970, and its month, weekday and hour: in UTC, unless it has no zone."""

    def columns(self) -> list[str]:
        return [self.name, f"{self.name}.month", f"{self.name}.weekday", f"{self.name}.hour"]

    def one(self, cell: datetime | None) -> Sequence[Any]:
        if cell is None:
            return (None,) * 4
        cell = cell.astimezone(UTC) if cell.tzinfo else cell.replace(tzinfo=UTC)
        return (cell - _EPOCH) // _MICROSECOND / _DAY_US, cell.month, cell.isoweekday(), cell.hour

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        yield _floats(cells.to_physical()) / _DAY_US
        yield from map(_floats, (cells.dt.month(), cells.dt.weekday(), cells.dt.hour()))


class _Categories(_Encoding, frozen=True):
    """An encoding that knows the categories that were common in training."""

    known: tuple[str | int, ...]

    def columns(self) -> list[str]:
        return [f"{self.name}={value}" for value in self.known]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {value: place for place, value in enumerate(self.known)}

    def _codes(self, cells: Series, *, other: int, null: float) -> NDArray[Any]:
        if self.known:
            codes = cells.replace_strict(self._places, default=other).to_numpy()
        else:
            codes = np.full(len(cells), other)
        return np.where(cells.is_null().to_numpy(), null, codes) if cells.has_nulls() else codes


class Ordinal(_Categories, frozen=True, tag="code"):
    """A category as its place among the known ones. All others share the next place."""

    def columns(self) -> list[str]:
        return [self.name]

    def one(self, cell: Any) -> Sequence[Any]:
        return (None if cell is None else self._places.get(cell, len(self.known)),)

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        yield self._codes(cells, other=len(self.known), null=np.nan)


class OneHot(_Categories, frozen=True):
    """A column for each known category, and one for null. Any other category is all zeros."""

    nullable: bool

    def columns(self) -> list[str]:
        return [*super().columns(), *[f"{self.name}.missing"] * self.nullable]

    def one(self, cell: Any) -> Sequence[Any]:
        flags = [0.0] * len(self.known) + [cell is None] * self.nullable
        if cell in self._places:
            flags[self._places[cell]] = 1.0
        return flags

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        width = len(self.known) + self.nullable
        yield Flags(self._codes(cells, other=width, null=len(self.known)), width)


class Tags(_Categories, frozen=True):
    """A list of categories as a column for each known one: 1 if the list has it."""

    def one(self, cell: Any) -> Sequence[Any]:
        present = set(cell or ())
        return [value in present for value in self.known]

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        return (cells.list.contains(value).fill_null(False).to_numpy() for value in self.known)


class Vector(_Encoding, frozen=True):
    """A list of numbers as a column for each place, up to the longest list in training."""

    length: int
    #: Whether it is an embedding or the like, for which another length means other numbers altogether.
    fixed: bool = False

    def columns(self) -> list[str]:
        return [f"{self.name}[{place}]" for place in range(self.length)]

    def one(self, cell: Any) -> Sequence[Any]:
        if self.fixed and cell is not None and len(cell) != self.length:
            raise DataError(
                f"{self.name} has {len(cell):,} numbers, and the model was fitted on lists of "
                f"{self.length:,}; send as many, or train again"
            )
        items = list(cell or ())[: self.length]
        return items + [None] * (self.length - len(items))

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        if not cells.has_nulls() and (cells.list.len().to_numpy() == self.length).all():
            return iter(_floats(cells.explode(empty_as_null=False)).reshape(len(cells), self.length).T)
        return (_floats(cells.list.get(place, null_on_oob=True)) for place in range(self.length))


class Length(_Encoding, frozen=True):
    """Bytes, or a list of anything else, as its length."""

    kind: Literal["bytes", "list"]

    def columns(self) -> list[str]:
        return [f"{self.name}.length"]

    def one(self, cell: Any) -> Sequence[Any]:
        return (None if cell is None else len(cell),)

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        yield _floats(cells.bin.size() if self.kind == "bytes" else cells.list.len())


class Nested(_Encoding, frozen=True):
    """A contract as its fields' numbers, side by side."""

    parts: tuple[Encoding, ...]

    def columns(self) -> list[str]:
        return [f"{self.name}.{column}" for part in self.parts for column in part.columns()]

    def one(self, cell: Any) -> Sequence[Any]:
        return [number for part in self.parts for number in part.one(cell and cell[part.name])]

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        for part in self.parts:
            yield from part.many(cells.struct.field(part.name))


class Entries(Nested, frozen=True):
    """A dict as the numbers of each key that was common in training. An absent key is a missing value."""

    def one(self, cell: Any) -> Sequence[Any]:
        values = {str(key): value for key, value in (cell or {}).items()}
        return [number for part in self.parts for number in part.one(values.get(part.name))]

    def many(self, cells: Series) -> Iterable[ColumnBlock]:
        by_text = _with_text_keys(cells)
        for part in self.parts:
            yield from part.many(by_text.map.get(part.name))


Encoding = Number | Seconds | Day | Instant | Ordinal | OneHot | Tags | Vector | Length | Nested | Entries


def inputs_of(fields: Iterable[FieldSpec]) -> list[FieldSpec]:
    """The fields that an estimator is given."""
    return [field for field in fields if not field.identifies]


def learn_encoding(value_type: ValueType, cells: Series, *, codes: bool) -> Encoding:
    """The encoding of a training column. With `codes`, a category is one number and not a column each."""
    name, item = cells.name, value_type.item
    match "str" if _is_category(value_type) else value_type.kind:
        case "str" | "uuid":
            known = _common(cells, declared=value_type.choices is not None)
            return (
                Ordinal(name, known)
                if codes
                else OneHot(name, known, value_type.nullable or cells.has_nulls())
            )
        case "date":
            return Day(name)
        case "datetime" | "naive":
            return Instant(name)
        case "time" | "timedelta" as kind:
            return Seconds(name, kind)
        case "list" if item and _is_category(item):
            return Tags(name, _common(cells.explode(empty_as_null=False), declared=item.choices is not None))
        case "list" if item and item.kind in ("int", "float", "bool"):
            lengths = cells.list.len().drop_nulls().unique()
            longest = max(lengths, default=0)
            return Vector(name, longest, fixed=len(lengths) == 1 and longest > 1)
        case "list" | "bytes" as kind:
            return Length(name, kind)
        case "struct":
            fields = [(field.type, cells.struct.field(field.name)) for field in inputs_of(value_type.fields)]
            return Nested(name, tuple(learn_encoding(*field, codes=codes) for field in fields))
        case "dict":
            (key, value), by_text = value_type.fields, _with_text_keys(cells)
            known = _common(by_text.map.keys().explode(empty_as_null=False), declared=key.choices is not None)
            columns = (by_text.map.get(each).alias(str(each)) for each in known)
            optional = value.nullable_required().type
            return Entries(name, tuple(learn_encoding(optional, column, codes=codes) for column in columns))
        case "int" | "float" | "decimal" | "bool":
            return Number(name)
        case unknown:
            assert_never(unknown)


def _with_text_keys(cells: Series) -> Series:
    import polars as pl

    entry = pl.element().struct.with_fields(pl.field("key").cast(pl.String))
    return cells.map.entries().list.eval(entry).list.to_map()


def _is_category(value_type: ValueType) -> bool:
    return value_type.kind in ("str", "uuid") or (value_type.kind == "int" and value_type.choices is not None)


def _common(cells: Series, *, declared: bool) -> tuple[str | int, ...]:
    """The categories worth learning. That leaves out identifiers and free text, which do not repeat."""
    from colonnade.skew.profile.profiles import rare_below

    least = 1 if declared else max(rare_below(len(cells)), len(cells) // RAREST_CATEGORY_ONE_IN)
    counts = cells.drop_nulls().alias("value").value_counts()
    counts = counts.filter(counts["count"] >= least).sort("count", "value", descending=[True, False])
    return tuple(counts["value"].head(MAX_CATEGORIES).sort())


def _floats(cells: Series) -> NDArray[np.float64]:
    return cells.cast(float).to_numpy()


class Imputation(msgspec.Struct, frozen=True, dict=True):
    """For estimators that refuse NaN: missing values become the median, flagged if training had any."""

    medians: tuple[float, ...]
    flagged: tuple[int, ...]

    @classmethod
    def learn(cls, blocks: Iterable[ColumnBlock]) -> Imputation:
        medians, flagged = [], []
        for place, column in enumerate(_columns_in(blocks)):
            present = column[~np.isnan(column)]
            medians.append(
                float(np.quantile(present.astype(float), 0.5, method="lower")) if len(present) else 0.0
            )
            if len(present) < len(column):
                flagged.append(place)
        return cls(tuple(medians), tuple(flagged))

    @cached_property
    def _medians(self) -> Matrix:
        return np.array(self.medians)

    def fill(self, matrix: Matrix) -> Matrix:
        gaps = np.isnan(matrix)
        np.copyto(matrix, self._medians, where=gaps)
        return np.concatenate([matrix, gaps[:, self.flagged]], axis=1) if self.flagged else matrix

    def fill_blocks(self, blocks: Iterable[ColumnBlock]) -> Iterator[ColumnBlock]:
        place, flagged, flags = 0, set(self.flagged), []
        for block in blocks:
            if isinstance(block, Flags):
                yield block
                place += block.width
                continue
            gaps = np.isnan(block)
            yield np.where(gaps, self.medians[place], block) if gaps.any() else block
            if place in flagged:
                flags.append(gaps)
            place += 1
        yield from flags


class Encoder(msgspec.Struct, frozen=True, dict=True):
    """Every field's encoding, side by side, and the imputation of gaps if the estimator needs one."""

    parts: tuple[Encoding, ...]
    filling: Imputation | None = None

    @classmethod
    def learn(cls, description: Description, frame: DataFrame, *, codes: bool, takes_nan: bool) -> Encoder:
        fields = inputs_of(description.fields)
        encoder = cls(tuple(learn_encoding(field.type, frame[field.name], codes=codes) for field in fields))
        if not 0 < len(encoder.columns) <= MAX_COLUMNS:
            raise UsageError(
                f"{description.name} encodes to {len(encoder.columns):,} columns, and a model takes 1 to "
                f"{MAX_COLUMNS:,}; give the contract numbers, times or categories that repeat"
            )
        return encoder if takes_nan else cls(encoder.parts, Imputation.learn(encoder.blocks(frame)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """A name for each column of the matrix."""
        names = [column for part in self.parts for column in part.columns()]
        flags = [f"{names[place]}.missing" for place in self.filling.flagged] if self.filling else []
        return (*names, *flags)

    @cached_property
    def fixed_lengths(self) -> list[tuple[tuple[str, ...], int]]:
        """The path to each list that had one length throughout training, and that length."""
        return [
            (path, leaf.length)
            for path, leaf in _leaves(self.parts)
            if isinstance(leaf, Vector) and leaf.fixed
        ]

    def coded(self) -> list[bool]:
        """Whether each column holds a category's code."""
        return [isinstance(leaf, Ordinal) for _, leaf in _leaves(self.parts) for _ in leaf.columns()]

    def encode_records(self, records: Iterable[Mapping[str, Any]]) -> Matrix:
        rows = []
        for cells in records:
            row: list[Any] = []
            for part in self.parts:
                row += part.one(cells[part.name])
            rows.append(row)
        matrix = np.array(rows, dtype=np.float64)
        return self.filling.fill(matrix) if self.filling else matrix

    def encode_frame(self, frame: DataFrame) -> Matrix:
        matrix = np.empty((frame.height, len(self.columns)), order="F")
        for place, column in enumerate(_columns_in(self.blocks(frame))):
            matrix[:, place] = column
        return matrix

    def blocks(self, frame: DataFrame) -> Iterable[ColumnBlock]:
        """The matrix of `encode_frame`, from left to right, without making it."""
        blocks = (block for part in self.parts for block in part.many(frame.get_column(part.name)))
        return self.filling.fill_blocks(blocks) if self.filling else blocks


def _columns_in(blocks: Iterable[ColumnBlock]) -> Iterator[NDArray[Any]]:
    for block in blocks:
        if isinstance(block, Flags):
            yield from (block.places == place for place in range(block.width))
        else:
            yield block


def _leaves(parts: Iterable[Encoding], *within: str) -> Iterator[tuple[tuple[str, ...], Encoding]]:
    for part in parts:
        path = (*within, part.name)
        yield from _leaves(part.parts, *path) if isinstance(part, Nested) else [(path, part)]
