"""From a column of text to its values. What spells none stays text, for the contract to refuse."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import polars as pl

from colonnade.contracts import ValueType
from colonnade.contracts.files.days import Order
from colonnade.contracts.files.jsontext import parse_cell
from colonnade.contracts.files.numbers import respell_numbers, whole_numbers
from colonnade.contracts.files.times import iso_dates, iso_datetimes, respell_clocks, respell_times
from colonnade.contracts.frames.dtypes import objects
from colonnade.contracts.frames.lengths import collected, is_long
from colonnade.contracts.frames.shortcuts import among
from colonnade.contracts.json_spelling import value_reader

NUMBERS = ("int", "float", "decimal")
TIMES = ("date", "datetime")
MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"]
_TRUE_OR_FALSE = {"true": True, "false": False}
_BOOLS = (
    _TRUE_OR_FALSE
    | dict.fromkeys(["t", "yes", "y", "on", "1", "1.0"], True)
    | dict.fromkeys(["f", "no", "n", "off", "0", "0.0"], False)
)
_GLANCE = 100
_PARSED = ("int", "float", "bool", *TIMES)


@dataclass(frozen=True)
class Style:
    """What a whole column has decided."""

    decimal_comma: bool = False
    order: Order = "plain"


def trimmed(cells: pl.Series) -> pl.Series:
    """The cells without padding, and with null for each spelling of a missing value."""
    cells = cells.str.strip_chars()
    short = cells.filter(cells.str.len_bytes() <= 4).unique()
    missing = short.filter(short.str.to_lowercase().is_in(MISSING))
    return cells.set(cells.is_in(missing.implode()).fill_null(False), None) if len(missing) else cells


def plain_values(cells: pl.Series, kind: str, *, strict: bool = False) -> pl.Series:
    """The cells that spell a value of `kind` as a program would, and null for the rest."""
    match kind:
        case "int":
            return cells.cast(pl.Int64, strict=False)
        case "float":
            values = cells.cast(pl.Float64, strict=False)
            finite = values.is_finite()
            return values if finite.all() else values.set(~finite.fill_null(False), None)
        case "bool":
            spellings = _TRUE_OR_FALSE if strict else _BOOLS
            found = {cell: spellings.get(cell.lower()) for cell in cells.unique().drop_nulls()}
            return cells.replace_strict(found, default=None, return_dtype=pl.Boolean)
        case "date":
            return iso_dates(cells)
        case "datetime":
            return iso_datetimes(cells)
    return pl.Series(cells.name, dtype=pl.String).clear(len(cells))


def reads_all(values: pl.Series, cells: pl.Series) -> bool:
    return values.null_count() == cells.null_count()


def respelled(cells: pl.Series, kind: str, style: Style) -> pl.Series:
    """Trimmed cells in the spelling that `plain_values` reads."""
    if kind in NUMBERS:
        return respell_numbers(cells, decimal_comma=style.decimal_comma)
    if kind == "date":
        return respell_times(cells, style.order).str.strip_suffix("T00:00:00")
    if kind == "datetime":
        return respell_times(cells, style.order).str.replace(
            r"\A([0-9]{4}-[0-9]{2}-[0-9]{2})\z", "${1}T00:00:00"
        )
    return respell_clocks(cells) if kind == "time" else cells


def reads_itself(value_type: ValueType) -> bool:
    """Whether a `Format`, or a validator that comes before pydantic, expects the text as it was written."""
    return bool(value_type.format) or value_type.reads_raw


def clean_values(cells: pl.Series, value_type: ValueType) -> pl.Series | None:
    """A field's values if they need no decision of the column's, else None. Clean files stop here."""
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
        len(cells) > _GLANCE and clean_values(cells.head(_GLANCE), value_type) is None
    ):
        return None
    if not reads_all(values := plain_values(cells, kind, strict=value_type.strict), cells):
        cells = trimmed(cells)
        values = plain_values(cells, kind, strict=value_type.strict)
    return _members(values, value_type) if reads_all(values, cells) else None


def field_values(cells: pl.Series, value_type: ValueType, style: Style) -> pl.Series:
    """A field's column: typed if every cell spells its type, else text, or a mix if text would be refused."""
    if value_type.kind == "date" and is_long(len(cells)):
        # A long column of days has few distinct ones.
        days = cells.unique()
        values = _each_value(days, value_type, style)
        if values.dtype != pl.Object:
            return cells.replace_strict(days, values, return_dtype=values.dtype)
    return _each_value(cells, value_type, style)


def _each_value(cells: pl.Series, value_type: ValueType, style: Style) -> pl.Series:
    kind = value_type.kind
    cells = respelled(trimmed(cells), kind, style)
    if kind in ("list", "struct"):
        return _as_in_json(objects(cells.name, [cell and parse_cell(cell) for cell in cells]), value_type)
    if kind not in _PARSED:
        return _as_in_json(cells, value_type)
    values = plain_values(cells, kind, strict=value_type.strict)
    if kind == "int" and not value_type.strict and not reads_all(values, cells):
        cells = whole_numbers(cells)
        values = plain_values(cells, kind)
    if reads_all(values, cells):
        return _members(values, value_type)
    if value_type.strict or value_type.choices:
        mixed = [cell if value is None else value for value, cell in zip(values, cells, strict=True)]
        return _members(objects(cells.name, mixed), value_type)
    return values.cast(pl.String).fill_null(cells) if kind == "bool" else cells


def _choices(cells: pl.Series, choices: tuple[Any, ...]) -> pl.Series:
    texts = [choice for choice in choices if isinstance(choice, str)]
    if is_long(len(cells)) and _all_among(cells, texts):
        return cells
    meant: dict[str, str | None] = {}
    for cell in cells.unique().drop_nulls():
        if cell in texts:
            continue
        bare = cell.strip()
        fits = [bare] if bare in texts else [text for text in texts if caseless(text) == caseless(bare)]
        if len(fits) == 1:
            meant[cell] = fits[0]
        elif not fits and bare.lower() in MISSING:
            meant[cell] = None
    return cells.replace(meant) if meant else cells


def _all_among(cells: pl.Series, texts: list[str]) -> bool:
    return bool(collected(cells.to_frame().lazy().select(among(pl.first(), texts).all()), len(cells)).item())


def caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _members(values: pl.Series, value_type: ValueType) -> pl.Series:
    """A strict Enum takes only its members."""
    return _as_in_json(values, value_type) if value_type.strict and value_type.cls else values


def _as_in_json(values: pl.Series, value_type: ValueType) -> pl.Series:
    """What JSON spells as text, such as bytes or a strict UUID, is spelled the same way in a cell."""
    read = value_reader(value_type)
    return objects(values.name, list(map(read, values))) if read else values
