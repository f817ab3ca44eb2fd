"""What a column's cells show of its decimal mark, its order of day and month, and its type."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from colonnade.contracts.file_options import option
from colonnade.contracts.files.errors import AmbiguousFileError
from colonnade.contracts.files.spelling import (
    DIGITS,
    INSTANT,
    KINDS,
    NUMBER_PARTS,
    NUMBERS,
    TIMES,
    WALL_TIME,
    Spelling,
    day_parts,
    other_values,
    plain_values,
    respelled,
    trimmed,
)
from colonnade.contracts.time_text import DayReading, Order, day_readings

#: How far a file's format alone says that the point in `1.234` is a decimal point.
Points = Literal["certain", "likely", "doubtful"]

_PLAIN_INT = r"\A(?:0|-?[1-9][0-9]{0,14})\z"
_PLAIN_FLOAT = r"\A-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,2})?\z"
_SURE_DECIMAL = {
    mark: rf"\A-?(?:[0-9]+[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})|0[{mark}][0-9]{{3}})\z" for mark in ".,"
}
_TWO_WAYS = r"\A[1-9][0-9]{0,2}[.,][0-9]{3}\z"
# Codes such as 007 and +4420, and ids too long for a float to keep.
_CODE = r"\A(?:-?0[0-9]|\+[0-9]+\z|-?[0-9]{16,}\z)"
# Without a four-digit year beside a month's name or two more numbers, it may be a version or a part number.
_SURELY_A_DAY = (
    r"[0-9]{4}(?:[-/.][0-9]{1,2}){2}|(?:[0-9]{1,2}[-/.]){2}[0-9]{4}"
    r"|[A-Za-z]{3}.*[0-9]{4}|[0-9]{4}.[A-Za-z]{3}"
)


@dataclass(frozen=True)
class Ambiguity:
    """A cell that reads two ways."""

    line: int | None
    cell: str
    readings: tuple[str, ...]
    fix: str

    def refusal(self, file: str, column: str) -> AmbiguousFileError:
        place = file if self.line is None else f"{file}, line {self.line}"
        return AmbiguousFileError(
            f'{place}, {column}: "{self.cell}" could be {" or ".join(self.readings)}, '
            f"and the rest of the column does not settle it; {self.fix}"
        )


@dataclass
class NumberEvidence:
    #: For each decimal mark, how many cells can have no other.
    sure: Counter[str] = field(default_factory=Counter)
    #: For each mark, the first cell like `1.234`, in which it may be either decimal or thousands.
    two_ways: dict[str, Ambiguity] = field(default_factory=dict)
    #: Whether some cell is a whole number below 1,000.
    small: bool = False

    def add(self, cells: pl.Series, lines: pl.Series | None) -> None:
        point, comma = (cells.str.contains(_SURE_DECIMAL[mark]) for mark in ".,")
        self.sure.update({".": int(point.sum()), ",": int(comma.sum())})
        self.small = self.small or bool(cells.str.contains(r"\A[^0-9.,]*[1-9][0-9]{0,2}[^0-9.,]*\z").any())
        texts = cells.filter(~point & ~comma & cells.str.contains("[.,]")).unique(maintain_order=True)
        if texts.is_empty():
            return
        parts = texts.str.extract_groups(NUMBER_PARTS).struct.unnest()
        digits = parts["digits"]
        fits = {mark: digits.str.contains(pattern) for mark, pattern in DIGITS.items()}
        # Neither dollars nor pounds are written with a decimal comma, and no mantissa has thousands.
        fits[","] &= ~parts["before"].str.contains(r"\A[-+( ]*(US)?[$£]") | ~fits["."]
        either = digits.str.contains(_TWO_WAYS) & fits[","]
        mantissa = either & parts["after"].str.contains(r"\A[eE][-+]?[0-9]")
        for mark, other in (".,", ",."):
            has_mark = digits.str.contains(mark, literal=True)
            self.sure[mark] += int(((fits[mark] & ~fits[other]) | (mantissa & has_mark)).sum())
            if mark not in self.two_ways and len(found := texts.filter(either & ~mantissa & has_mark)):
                readings = tuple(respelled(found[:1], "float", Spelling(decimal))[0] for decimal in ".,")
                fix = f"give {option('decimal', '.')} or {option('decimal', ',')}"
                line = None if lines is None else lines.filter(cells == found[0])[0]
                self.two_ways[mark] = Ambiguity(line, found[0], readings, fix)

    @property
    def likelier(self) -> str | None:
        return max(".,", key=self.sure.__getitem__) if self.sure.total() else None

    def decimal(self, *, trust_points: bool, whole: bool = False) -> str | Ambiguity | None:
        """The decimal mark. With `trust_points`, `1.234` needs no more evidence, unless it is `whole`."""
        if mark := self.likelier:
            # Cells that read two ways follow the rest only if the rest agree.
            disputed = self.sure["."] and self.sure[","] and self.two_ways.get("." if mark == "," else ",")
            return disputed or mark
        if len(self.two_ways) != 1:
            return self.two_ways.get(",")
        [(mark, ambiguity)] = self.two_ways.items()
        if whole:
            # Whole numbers that were written to three places would have 950 as "950,000".
            return {".": ",", ",": "."}[mark] if self.small else ambiguity
        return "." if mark == "." and trust_points else ambiguity


@dataclass
class DayEvidence:
    #: Every distinct day, with the line and the cell where it first comes.
    seen: dict[str, tuple[int | None, str]] = field(default_factory=dict)

    def add(self, cells: pl.Series, lines: pl.Series | None) -> None:
        found = pl.DataFrame({"day": day_parts(cells), "line": lines, "cell": cells})
        for day, line, cell in found[found["day"].arg_unique()].drop_nulls("day").iter_rows():
            if day not in self.seen and day_readings(day):
                self.seen[day] = (line, cell)

    def order(self, given: Order | None = None, *, has_field: bool) -> Order | Ambiguity | None:
        """The order that most days fit. `has_field` is whether the column can be given a `Format`."""
        days = {text: day_readings(text) for text in self.seen}
        open_days = [found for found in days.values() if None not in found]
        fits = Counter(order for found in open_days for order in found)
        best = given or max(fits, key=fits.__getitem__, default=None)
        rivals = {order for order, count in fits.items() if count == fits[best]}
        rivals |= {order for found in open_days if best not in found for order in found}

        def span(order: Order | None) -> int:
            read = [found[order].day for found in open_days if order in found]
            return (max(read) - min(read)).days if read else 0

        # The order that keeps the days closest together is the likeliest, and is offered first.
        orders = (
            [None, given]
            if given
            else [None, *sorted(fits.keys() & rivals, key=lambda order: (span(order), order))]
        )
        for text, found in days.items():
            options = {order: found[order] for order in orders if order in found}
            if len({reading.day for reading in options.values()}) > 1 or not all(
                r.certain for r in options.values()
            ):
                return self._ambiguity(text, options, has_field=has_field)
        return best

    def all_fit(self, order: Order | None) -> bool:
        return all(day_readings(text).keys() & {order, None} for text in self.seen)

    def _ambiguity(self, text: str, options: dict[Order | None, DayReading], *, has_field: bool) -> Ambiguity:
        line, cell = self.seen[text]
        words = list(dict.fromkeys(reading.words for reading in options.values()))
        if len(words) == 1:
            words.append(re.sub(r"20(\d\d)\Z", r"19\1", words[0]))
        patterns = {order: reading.pattern for order, reading in options.items() if reading.pattern}
        fixes = ["write it like 2024-01-15"]
        # Python reads a two-digit year up to 68 in this century, so a Format can settle that too.
        if has_field and patterns:
            clock = _clock_pattern(cell.removeprefix(text))
            formats = " or ".join(f'Format("{pattern}{clock}")' for pattern in patterns.values())
            fixes.insert(0, f"annotate the field with {formats}")
        if len(options) > 1 and patterns:
            fixes.insert(0, "give " + " or ".join(option("date_order", order) for order in patterns))
        return Ambiguity(line, cell, tuple(dict.fromkeys(words)), ", or ".join(fixes))


@dataclass
class FormatEvidence:
    """The evidence of one column. With no `kind`, the column is of the first type that every cell spells."""

    kind: str | None
    has_field: bool = False
    numbers: NumberEvidence = field(default_factory=NumberEvidence)
    days: DayEvidence = field(default_factory=DayEvidence)
    #: With no `kind`: each that still fits, with the decimal mark under which it does.
    may_be: set[tuple[str, str]] = field(
        default_factory=lambda: {
            (kind, mark) for kind in ("bool", "int", "float", "datetime") for mark in ".,"
        }
    )
    #: What has been seen: any "values", bare "days", "clocks" past midnight, "zoned" or "zoneless" times.
    seen: set[str] = field(default_factory=set)

    def add(self, cells: pl.Series, lines: pl.Series | None) -> None:
        if self.kind is None and not self._narrow(cells):
            return
        cells = trimmed(cells)
        if not self._is_time:
            self.numbers.add(cells, lines)
            return
        self.days.add(cells, lines)
        clocks = cells.filter(cells.str.contains("[0-9]:[0-9]"))
        zoned = clocks.str.contains(r"(?i):.*(?:Z|UTC|GMT|[-+][0-9:]{2,5})\z")
        # A spreadsheet keeps a date as its midnight.
        found = {"zoned": zoned, "zoneless": ~zoned, "clocks": ~clocks.str.ends_with(" 00:00:00")}
        found["days"] = cells.str.contains(r"\A[^:]*[0-9][-/., ][^:]*\z|[A-Za-z][- ][0-9]+\z| 00:00:00\z")
        self.seen.update(name for name, mask in found.items() if mask.any())

    @property
    def _is_time(self) -> bool:
        return self.kind in TIMES if self.kind else ("datetime", ".") in self.may_be

    def _narrow(self, cells: pl.Series) -> bool:
        """Keeps the kinds that these cells fit. False if they have no more to show."""
        if not (self.may_be and cells.count()):
            return False
        if cells.str.contains(_PLAIN_INT).all():
            fitting = {(kind, mark) for kind, mark in self.may_be if kind in NUMBERS}
        elif shows_decimal_point(cells) and cells.str.contains(_PLAIN_FLOAT).all():
            fitting = {("float", ".")}
            self.numbers.sure["."] += len(cells)
        elif not (present := trimmed(cells).drop_nulls()).is_empty():
            # Most columns show their kind at once, and then each later test is of one kind only.
            for part in present.head(100), present:
                self.may_be = {(kind, mark) for kind, mark in self.may_be if _all_spell(part, kind, mark)}
            self.seen.add("values")
            return bool(self.may_be)
        else:
            return False
        self.may_be &= fitting
        self.seen.add("values")
        return False

    def spelling(self, given: Spelling, *, trust_points: bool) -> Spelling | Ambiguity:
        if self._is_time:
            order = self.days.order(given.date_order, has_field=self.has_field)
            return order if isinstance(order, Ambiguity) else Spelling(date_order=order)
        mark = given.decimal or self.numbers.decimal(trust_points=trust_points, whole=self.kind == "int")
        return mark if isinstance(mark, Ambiguity) else Spelling(decimal=mark)

    def dtype(self, spelling: Spelling) -> pl.DataType:
        if self.kind is None and "values" not in self.seen:
            return pl.Null()
        if not self._is_time:
            fits = (dtype for dtype, kind in KINDS.items() if (kind, spelling.decimal or ".") in self.may_be)
            return next(fits, pl.String())
        if self.kind is None and (
            {"zoned", "zoneless"} <= self.seen or not self.days.all_fit(spelling.date_order)
        ):
            return pl.String()
        if {"zoned", "days"} <= self.seen:
            return pl.String()
        return INSTANT if "zoned" in self.seen else WALL_TIME if "clocks" in self.seen else pl.Date()


def shows_decimal_point(cells: pl.Series) -> bool:
    return bool(cells.head(1000).str.contains(_SURE_DECIMAL["."]).any())


def needs_evidence(cells: pl.Series, kind: str, spelling: Spelling, *, is_clean: bool, wary: bool) -> bool:
    """Whether some cell cannot be read, or trusted, under what is known of its column's `spelling`.

    `is_clean` is whether `clean_values` read them, and `wary` whether the file hints at decimal commas.
    """
    if cells.dtype != pl.String or (is_clean and (kind in TIMES or spelling.decimal or not wary)):
        return False
    if kind in TIMES:
        days = day_parts(trimmed(cells)).unique().drop_nulls()
        found = filter(None, map(day_readings, days.filter(plain_values(days, "date").is_null())))
        readings = (options.get(spelling.date_order) or options.get(None) for options in found)
        return not all(reading and reading.certain for reading in readings)
    if spelling.decimal:
        evidence = NumberEvidence()
        evidence.add(trimmed(cells), None)
        return bool(evidence.sure["." if spelling.decimal == "," else ","])
    if not is_clean and cells.str.contains(r",[0-9]|\.[0-9]+\.[0-9]").any():
        return True
    doubts_points = (wary or kind == "int") and not shows_decimal_point(cells)
    return doubts_points and bool(cells.str.contains(r"[0-9]\.[0-9]{3}").any())


def _all_spell(cells: pl.Series, kind: str, mark: str) -> bool:
    if kind == "bool":
        return bool(cells.str.contains(r"(?i)\A(?:true|false)\z").all())
    if kind == "datetime":
        return mark == "." and bool(cells.str.contains(_SURELY_A_DAY).all()) and _are_times(cells)
    if not plain_values(cells, "int").has_nulls():
        return not cells.str.contains(r"\A(?:-?0[0-9]|\+)" if kind == "int" else _CODE).any()
    if cells.str.contains(_CODE).any() or (mark == "," and cells.str.contains(_SURE_DECIMAL["."]).any()):
        return False
    return not plain_values(respelled(cells, kind, Spelling(mark)), kind).has_nulls()


def _are_times(cells: pl.Series) -> bool:
    if not all(plain_values(cells, kind).has_nulls() for kind in TIMES):
        return True
    spellings = Spelling(date_order="dmy"), Spelling(date_order="mdy")
    read = [other_values(cells, dtype, spelling) for dtype in (WALL_TIME, INSTANT) for spelling in spellings]
    return not pl.select(pl.coalesce(values.cast(pl.Int64) for values in read)).to_series().has_nulls()


def _clock_pattern(clock: str) -> str:
    """The `strptime` format of the time of day after a date."""
    hour = "%I" if re.search("[ap]m", clock, re.I) else "%H"
    steps = {r"\d+:\d\d": f"{hour}:%M", r":\d\d": ":%S", r"(?<=S[.,])\d+": "%f", r"(?i)[ap]m": "%p"}
    clock = re.sub(r"Z\Z|[-+]\d\d:?\d\d\Z", "%z", clock)
    for written, code in steps.items():
        clock = re.sub(written, code, clock, count=1)
    return clock
