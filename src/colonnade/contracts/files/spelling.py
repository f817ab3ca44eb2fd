"""From a column of text to its values. A cell that spells none stays text, for the contract to refuse."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import polars as pl

from colonnade.contracts.batches import objects
from colonnade.contracts.column_types import NESTED
from colonnade.contracts.fields import ValueType
from colonnade.contracts.json_spelling import read_cell, value_reader
from colonnade.contracts.time_text import CLOCK, Order, day_readings, iso_clock, iso_day

NUMBERS = ("int", "float", "decimal")
TIMES = ("date", "datetime")
MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"]
INSTANT = pl.Datetime("us", "UTC")
WALL_TIME = pl.Datetime("us")
#: The types that a column outside the contract can have, besides text, each with its kind of field.
KINDS: dict[pl.DataType, str] = {
    pl.Int64(): "int",
    pl.Float64(): "float",
    pl.Boolean(): "bool",
    pl.Date(): "date",
    WALL_TIME: "datetime",
    INSTANT: "datetime",
}

_GAP = "[ '’\xa0\u202f\u2009]"
_SPACED = rf"(?:{_GAP}[0-9]{{3}})+"
#: For each decimal mark, the digits that it allows, with or without thousands separators.
DIGITS = {
    ".": rf"\A(?:[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2,3}})*,[0-9]{{3}}|{_SPACED})|[0-9]*)(?:\.[0-9]+)?\z",
    ",": rf"\A(?:[1-9][0-9]{{0,2}}(?:(?:\.[0-9]{{3}})+|{_SPACED})|[0-9]*)(?:,[0-9]+)?\z",
}
#: A sign or a unit may come before or after the digits. Whether the unit is right is the contract's to say.
NUMBER_PARTS = (
    rf"\A(?<before>[^0-9.,]*)(?<digits>[.,]?[0-9](?:(?:[.,]|{_GAP})?[0-9])*)(?<after>(?:[^0-9.,].*)?)\z"
)

_TRUE_OR_FALSE = {"true": True, "false": False}
_BOOLS = (
    _TRUE_OR_FALSE
    | dict.fromkeys(["t", "yes", "y", "on", "1", "1.0"], True)
    | dict.fromkeys(["f", "no", "n", "off", "0", "0.0"], False)
)
_ISO_CLOCK = r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,9})?"
_ISO_ZONE = r"(?:Z| UTC|[-+](?:[01][0-9]|2[0-3])(?::?[0-5][0-9])?)"
_PARSED = ("int", "float", "bool", *TIMES)
_GLANCE = 100


@dataclass(frozen=True)
class Spelling:
    """How a column writes its numbers and its days. What is None is not known, and may not matter."""

    decimal: str | None = None
    date_order: Order | None = None


def reads_itself(value_type: ValueType) -> bool:
    """Whether a `Format`, or a validator that comes before pydantic, expects the text as it was written."""
    return bool(value_type.format) or value_type.reads_raw


def clean_values(cells: pl.Series, value_type: ValueType, spelling: Spelling) -> pl.Series | None:
    """A field's values if every cell is written as a program would write it, else None."""
    kind = value_type.kind
    if cells.dtype != pl.String:
        return _members(cells, value_type)
    if kind == "str":
        return _members(_choices(cells, value_type.choices), value_type) if value_type.choices else cells
    if kind == "bytes":
        return _as_in_json(cells, value_type)
    if reads_itself(value_type):
        return trimmed(cells)
    if kind not in _PARSED or (
        len(cells) > _GLANCE and clean_values(cells.head(_GLANCE), value_type, spelling) is None
    ):
        return None
    if kind == "float" and spelling.decimal == ",":
        if cells.cast(pl.Binary).bin.contains(b".").any():
            return None
        cells = cells.str.replace(",", ".", literal=True)
    if kind == "date" and spelling.date_order:
        days = _dates_like_the_first(cells, spelling.date_order)
        return _members(days, value_type) if reads_all(days, cells) else None
    if not reads_all(values := plain_values(cells, kind, strict=value_type.strict), cells):
        cells = trimmed(cells)
        values = plain_values(cells, kind, strict=value_type.strict)
    return _members(values, value_type) if reads_all(values, cells) else None


def field_values(cells: pl.Series, value_type: ValueType, spelling: Spelling) -> pl.Series:
    """A field's column: typed if every cell spells its type, else text, or a mix if text would be refused."""
    kind = value_type.kind
    cells = respelled(trimmed(cells), kind, spelling)
    if kind in NESTED:
        return _as_in_json(objects(cells.name, [cell and read_cell(cell) for cell in cells]), value_type)
    if kind not in _PARSED:
        return _as_in_json(cells, value_type)
    values = plain_values(cells, kind, strict=value_type.strict)
    if kind == "int" and not value_type.strict and not reads_all(values, cells):
        cells = _whole_numbers(cells)
        values = plain_values(cells, kind)
    if reads_all(values, cells):
        return _members(values, value_type)
    if value_type.strict or value_type.choices:
        mixed = [cell if value is None else value for value, cell in zip(values, cells, strict=True)]
        return _members(objects(cells.name, mixed), value_type)
    return values.cast(pl.String).fill_null(cells) if kind == "bool" else cells


def other_values(cells: pl.Series, dtype: pl.DataType, spelling: Spelling) -> pl.Series:
    """A column outside the contract as `dtype`, with null for a cell that spells no such value."""
    if cells.dtype != pl.String:
        return cells.fill_nan(None) if cells.dtype == pl.Float64 else cells
    if dtype not in KINDS:
        return cells
    kind = KINDS[dtype]
    values = plain_values(cells, kind, strict=True)
    if spelling.decimal == "," or values.dtype != dtype or not reads_all(values, cells):
        cells = respelled(trimmed(cells), kind, spelling)
        if kind == "datetime":
            has_zone = cells.str.contains(r"T.*(?:Z|[-+][0-9:]+)\z")
            cells = _only(cells, has_zone == (dtype == INSTANT))
        values = plain_values(cells, kind, strict=True)
    return values.cast(dtype)


def time_values(cells: pl.Series, dtype: pl.DataType, spelling: Spelling) -> pl.Series:
    """A column of times as `dtype`. A mix of dates and instants is ISO text, since a date has no zone."""
    cells = cells.cast(pl.String)
    if dtype != pl.String:
        return other_values(cells, dtype, spelling)
    instants = other_values(cells, INSTANT, spelling).dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ")
    return instants.fill_null(other_values(cells, pl.Date(), spelling).cast(pl.String))


def trimmed(cells: pl.Series) -> pl.Series:
    """The cells without padding, and with null for each spelling of a missing value."""
    cells = cells.str.strip_chars()
    short = cells.filter(cells.str.len_bytes() <= 4).unique()
    missing = short.filter(short.str.to_lowercase().is_in(MISSING))
    return cells.set(cells.is_in(missing.implode()).fill_null(False), None) if len(missing) else cells


def reads_all(values: pl.Series, cells: pl.Series) -> bool:
    return values.null_count() == cells.null_count()


def plain_values(cells: pl.Series, kind: str, *, strict: bool = False) -> pl.Series:
    """The cells that spell a value of `kind` as a program would, and null for the rest."""
    match kind:
        case "int":
            return cells.cast(pl.Int64, strict=False)
        case "float":
            values = cells.cast(pl.Float64, strict=False)
            return _only(values, values.is_finite())
        case "bool":
            spellings = _TRUE_OR_FALSE if strict else _BOOLS
            return _each_distinct(cells, lambda cell: spellings.get(cell.lower()), pl.Boolean)
        case "date":
            days = cells.str.to_date("%Y-%m-%d", strict=False, cache=False)
            # Polars also reads "24-01-15", as the year 24.
            return _only(days, (cells.str.len_bytes() == 10) & (days >= date.min))
    return _iso_datetimes(cells)


def _dates_like_the_first(cells: pl.Series, order: Order) -> pl.Series:
    """The cells that are written as the first is, if that has a year of four digits."""
    reading = day_readings(str(cells.drop_nulls().first())).get(order)
    if not (reading and reading.pattern and "%Y" in reading.pattern):
        return plain_values(cells, "date")
    days = cells.str.to_date(reading.pattern, strict=False, cache=False)
    return _only(days, days.is_between(date(1000, 1, 1), date.max))


def _iso_datetimes(cells: pl.Series) -> pl.Series:
    """The cells that, like the first, have a zone or lack one."""
    first = cells.drop_nulls().first()
    zoned = isinstance(first, str) and re.search(rf":.*{_ISO_ZONE}\Z", first) is not None
    is_iso = cells.str.contains(rf"{_ISO_CLOCK}{_ISO_ZONE if zoned else ''}\z")
    texts = _only(cells, is_iso & (cells >= "0002") & (cells < "9999"))
    if texts.str.contains(" ", literal=True).any():
        texts = texts.str.replace(" UTC", "Z", literal=True).str.replace(" ", "T", literal=True)
    # The fewer parts a format has, the faster Polars reads it.
    offsets = zoned and not texts.str.ends_with("Z").all()
    fraction = "%.f" if texts.str.contains(".", literal=True).any() else ""
    layout = f"%Y-%m-%dT%H:%M:%S{fraction}{'%#z' if offsets else 'Z' if zoned else ''}"
    times = texts.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    return times.dt.replace_time_zone("UTC" if zoned else None)


def respelled(cells: pl.Series, kind: str, spelling: Spelling) -> pl.Series:
    """Trimmed cells in the spelling that `plain_values` reads. Those that spell no `kind` are left."""
    if kind in NUMBERS:
        return _respelled_numbers(cells, spelling.decimal or ".")
    if kind == "time":
        return _each_distinct(cells, iso_clock).fill_null(cells)
    if kind not in TIMES:
        return cells
    days = day_parts(cells)
    iso = _each_distinct(days, partial(iso_day, order=spelling.date_order))
    midnight = "T00:00:00" if kind == "datetime" else ""

    def after_day(clock: str) -> str | None:
        written = iso_clock(clock) if clock else "00:00:00"
        return midnight if written == "00:00:00" else written and f"T{written}"

    clocks = pl.select(pl.lit(cells).str.slice(days.str.len_chars())).to_series()
    return (iso + _each_distinct(clocks, after_day)).fill_null(cells).alias(cells.name)


def day_parts(cells: pl.Series) -> pl.Series:
    """The cells without their clocks."""
    return cells.str.replace(CLOCK, "") if cells.str.contains(":", literal=True).any() else cells


def _respelled_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    if cells.str.contains("−", literal=True).any():
        cells = cells.str.replace("−", "-", literal=True)
    if not cells.str.contains(f"[0-9]{_GAP}[0-9]|[,{'.' if decimal == ',' else ''}][0-9]").any():
        return cells
    digits = pl.col("digits")
    plain = digits.str.replace_all(f"[^0-9{decimal}]", "").str.replace(",", ".", literal=True)
    number = pl.when(digits.str.contains(DIGITS[decimal])).then(pl.concat_str("before", plain, "after"))
    parts = cells.str.extract_groups(NUMBER_PARTS).struct.unnest()
    return parts.select(number.otherwise(cells)).to_series().alias(cells.name)


def _whole_numbers(cells: pl.Series) -> pl.Series:
    """`5.0` and `1.200e3` as integers. `1.2E+11` is left: it is what a spreadsheet makes of a long id."""
    cells = cells.str.replace(r"\A([-+]?[0-9]+)\.0+\z", "$1")
    parts = cells.str.extract_groups(r"\A[-+]?[0-9]\.?(?<decimals>[0-9]*)[eE]\+?(?<exponent>[0-9]{1,2})\z")
    exponent, value = pl.col("exponent").cast(pl.Int64), pl.lit(cells).cast(pl.Float64, strict=False)
    exact = (pl.col("decimals").str.len_bytes() >= exponent) & (exponent < 15) & (value == value.round())
    whole = pl.when(exact).then(value.cast(pl.Int64, strict=False).cast(pl.String)).otherwise(cells)
    return parts.struct.unnest().select(whole).to_series().alias(cells.name)


def _choices(cells: pl.Series, choices: tuple[Any, ...]) -> pl.Series:
    """Each cell as the one choice that it matches, whatever its case and padding."""
    texts = [choice for choice in choices if isinstance(choice, str)]
    meant: dict[str, str | None] = {}
    for cell in set(cells.unique().drop_nulls()).difference(texts):
        bare = cell.strip()
        fits = [bare] if bare in texts else [text for text in texts if caseless(text) == caseless(bare)]
        if len(fits) == 1:
            meant[cell] = fits[0]
        elif not fits and bare.lower() in MISSING:
            meant[cell] = None
    return cells.replace(meant) if meant else cells


def caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _each_distinct(
    cells: pl.Series, read: Callable[[str], Any], dtype: type[pl.DataType] = pl.String
) -> pl.Series:
    """What `read` gives for each cell. It is called once for each distinct one."""
    distinct = cells.unique().drop_nulls()
    values = pl.Series(list(map(read, distinct.to_list())), dtype=dtype)
    return values.gather(cells.cast(pl.Enum(distinct)).to_physical()).alias(cells.name)


def _only(values: pl.Series, kept: pl.Series) -> pl.Series:
    return values if kept.all() else values.set(~kept.fill_null(False), None)


def _members(values: pl.Series, value_type: ValueType) -> pl.Series:
    """A strict Enum takes only its members."""
    return _as_in_json(values, value_type) if value_type.strict and value_type.cls else values


def _as_in_json(values: pl.Series, value_type: ValueType) -> pl.Series:
    """What JSON spells as text, such as bytes or a strict UUID, is spelled the same way in a cell."""
    read = value_reader(value_type)
    return objects(values.name, list(map(read, values))) if read else values
