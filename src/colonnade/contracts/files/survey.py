"""One pass over a whole column, to decide how it is spelled and, with no contract to say, what it holds."""

from dataclasses import dataclass, field

import polars as pl

from colonnade.contracts.files.numbers import NumberVotes, shows_decimal_point
from colonnade.contracts.files.others import KINDS, other_values
from colonnade.contracts.files.spelling import (
    NUMBERS,
    TIMES,
    Style,
    plain_values,
    respelled,
    trimmed,
)
from colonnade.contracts.files.times import INSTANT, WALL_TIME, DayVotes, iso_dates
from colonnade.contracts.files.votes import Doubt

_PLAIN_INT = r"\A(?:0|-?[1-9][0-9]{0,14})\z"
_PLAIN_FLOAT = r"\A-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,2})?\z"
# Codes such as 007 and +4420, and ids too long for a float to keep.
_CODE = r"\A(?:-?0[0-9]|\+[0-9]+\z|-?[0-9]{16,}\z)"
# Without a four-digit year beside a month's name or two more numbers, it may be a version or a part number.
_SURELY_A_DAY = (
    r"[0-9]{4}(?:[-/.][0-9]{1,2}){2}|(?:[0-9]{1,2}[-/.]){2}[0-9]{4}"
    r"|[A-Za-z]{3}.*[0-9]{4}|[0-9]{4}.[A-Za-z]{3}"
)


@dataclass
class Survey:
    """A column whose kind is known."""

    kind: str
    declarable: bool = False
    numbers: NumberVotes = field(default_factory=NumberVotes)
    days: DayVotes = field(default_factory=DayVotes)

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        self.numbers.whole = self.kind == "int" and self.declarable
        if self.kind == "date":
            firsts = cells.arg_unique()
            cells, lines = cells.gather(firsts), lines.gather(firsts)
        (self.numbers if self.kind in NUMBERS else self.days).add(trimmed(cells), lines)

    def style(self, *, trust_points: bool) -> Style | Doubt:
        if self.kind in TIMES:
            order = self.days.order(declarable=self.declarable)
            return order if isinstance(order, Doubt) else Style(order=order)
        comma = self.numbers.decimal_comma(trust_points=trust_points)
        return comma if isinstance(comma, Doubt) else Style(decimal_comma=comma)

    def dtype(self, style: Style) -> pl.DataType:
        return pl.String()


@dataclass
class TimeSurvey(Survey):
    """A column that holds dates or instants, and does not say which."""

    kind: str = "datetime"
    clocks: bool = False
    zoned: bool = False
    zoneless: bool = False

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        self.add_trimmed(trimmed(cells), lines)

    def add_trimmed(self, cells: pl.Series, lines: pl.Series) -> None:
        self.days.add(cells, lines)
        clocks = cells.filter(cells.str.contains("[0-9]:[0-9]"))
        zoned = clocks.str.contains(r"(?i):.*(?:Z|UTC|GMT|[-+][0-9:]{2,5})\z")
        self.zoned |= bool(zoned.any())
        self.zoneless |= not zoned.all()
        # A spreadsheet keeps a date as its midnight.
        self.clocks |= not clocks.str.ends_with(" 00:00:00").all()

    def settle(self, source: str, column: str) -> tuple[pl.DataType, Style]:
        style = self.style(trust_points=True)
        if isinstance(style, Doubt):
            raise style.refusal(source, column)
        return self.dtype(style), style

    def dtype(self, style: Style) -> pl.DataType:
        return INSTANT if self.zoned else WALL_TIME if self.clocks else pl.Date()


@dataclass
class OpenSurvey(Survey):
    """A column that may hold anything: it is of the first type that every cell spells."""

    kind: str = "float"
    times: TimeSurvey | None = field(default_factory=TimeSurvey)
    may_be: set[tuple[str, bool]] = field(
        default_factory=lambda: {
            ("bool", False),
            *((kind, comma) for kind in NUMBERS[:2] for comma in (False, True)),
        }
    )
    """Each kind that still fits, with whether it does so under a decimal comma."""
    filled: bool = False

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        if cells.count() and (self.may_be or self.times) and not self._add_plain_numbers(cells):
            # Most columns show their kind at once, and then each later test is of one kind only.
            if len(cells) > 1000 and not self.filled:
                self._add_any(cells.head(100), lines.head(100))
            self._add_any(cells, lines)

    def _add_plain_numbers(self, cells: pl.Series) -> bool:
        if cells.str.contains(_PLAIN_INT).all():
            self.may_be.discard(("bool", False))
            self.numbers.bare = self.numbers.bare or bool((cells.str.len_bytes() <= 3).any())
        elif shows_decimal_point(cells) and cells.str.contains(_PLAIN_FLOAT).all():
            self.may_be &= {("float", False)}
            self.numbers.points += len(cells)
        else:
            return False
        self.filled, self.times = True, None
        return True

    def _add_any(self, cells: pl.Series, lines: pl.Series) -> None:
        if not (self.may_be or self.times):
            return
        cells = trimmed(cells)
        present = cells.drop_nulls()
        if present.is_empty():
            return
        self.filled = True
        self.may_be &= _number_kinds(present, self.may_be)
        if self.may_be - {("bool", False)}:
            self.numbers.add(cells, lines)
        if self.times and _are_times(present):
            self.times.add_trimmed(cells, lines)
        else:
            self.times = None

    def style(self, *, trust_points: bool) -> Style | Doubt:
        if self.times:
            return self.times.style(trust_points=trust_points)
        return super().style(trust_points=trust_points)

    def dtype(self, style: Style) -> pl.DataType:
        if not self.filled:
            return pl.Null()
        if self.times:
            mixed = self.times.zoned and self.times.zoneless
            return (
                pl.String() if mixed or not self.times.days.all_fit(style.order) else self.times.dtype(style)
            )
        fits = (dtype for dtype, kind in KINDS.items() if (kind, style.decimal_comma) in self.may_be)
        return next(fits, pl.String())


def _number_kinds(cells: pl.Series, may_be: set[tuple[str, bool]]) -> set[tuple[str, bool]]:
    if not may_be:
        return set()
    if ("bool", False) in may_be and cells.str.contains(r"(?i)\A(?:true|false)\z").all():
        return {("bool", False)}
    if not plain_values(cells, "int").has_nulls():
        if cells.str.contains(r"\A(?:-?0[0-9]|\+)").any():
            return set()
        exact = ("int",) if cells.str.contains(_CODE).any() else ("int", "float")
        return {(kind, comma) for kind, comma in may_be if kind in exact}
    if cells.str.contains(_CODE).any():
        return set()
    found = set()
    for comma in {comma for kind, comma in may_be if kind == "float"}:
        if comma and cells.str.contains(r"\.(?:[0-9]{1,2}|[0-9]{4,})\z").any():
            continue
        plain = respelled(cells, "float", Style(decimal_comma=comma))
        found |= {(kind, comma) for kind in NUMBERS[:2] if not plain_values(plain, kind).has_nulls()}
    return found


def _are_times(cells: pl.Series) -> bool:
    if not cells.str.contains(_SURELY_A_DAY).all():
        return False
    if not (iso_dates(cells).has_nulls() and plain_values(cells, "datetime").has_nulls()):
        return True
    styles = Style(order="day first"), Style(order="month first")
    read = [other_values(cells, dtype, style) for dtype in (WALL_TIME, INSTANT) for style in styles]
    return not pl.select(pl.coalesce(values.cast(pl.Int64) for values in read)).to_series().has_nulls()
