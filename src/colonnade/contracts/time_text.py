"""The one rule for reading a date or a time from text, wherever the text comes from.

A day is read if its spelling shows which part is the year, the month and the day, or if that order is given.
A clock and a zone may follow it. Each function turns text into ISO 8601, which pydantic then judges.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

Order = Literal["dmy", "mdy", "ymd"]

#: A time of day at the end of the text, with what joins it to its day. Polars reads this pattern too.
CLOCK = (
    r"(?i)(?:^|T|_|,? {1,9}(?:at )?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?"
    r"\s?(?P<half>[ap]\.?m\.?)?\s?(?P<utc>Z|UTC|GMT)?(?:(?P<hours>[-+][0-9]{2}):?(?P<minutes>[0-9]{2})?)?$"
)
#: Text without this is never read as a day.
_MAY_BE_A_DAY = (
    r"(?i)[0-9][-/., ]+[0-9]+[-/., ]|[0-9]{4}[-/]|[-/][0-9]{4}|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec"
)
_LONGEST_TEXT = 100
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH_NUMBERS = {
    spelling.lower(): number for number, name in enumerate(_MONTHS, 1) for spelling in (name, name[:3])
} | {"sept": 9}
_WEEKDAY = r"(?i)\A(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]? *"
_ORDINAL = r"(?i)(?<=\d)(?:st|nd|rd|th)\b"
_WORD = r"[0-9]+|[A-Za-z]+"

# A day's shape has Y for four digits, N for one or two, and M for a month's name. For each order in which
# it can be read, the strptime codes of its parts. The order is None where the shape has only one.
_LAYOUTS: dict[str, dict[Order | None, str]] = {
    "YNN": {None: "Ymd"},
    "YMN": {None: "Ybd"},
    "NMY": {None: "dbY"},
    "MNY": {None: "bdY"},
    "NMN": {None: "dby"},
    "MNN": {None: "bdy"},
    "MY": {None: "bY"},
    "YM": {None: "Yb"},
    "YN": {None: "Ym"},
    "NY": {None: "mY"},
    "NNY": {"dmy": "dmY", "mdy": "mdY"},
    "NNN": {"dmy": "dmy", "mdy": "mdy", "ymd": "ymd"},
    "NM": {"dmy": "db", "ymd": "yb"},
    "MN": {"mdy": "bd", "ymd": "by"},
}
# POSIX puts these two-digit years in this century, and spreadsheets in the last.
_DISPUTED_YEARS = range(30, 69)


class DayReading(NamedTuple):
    """One way to read a day."""

    day: date
    #: The day in ISO 8601. None where the text leaves out the year, or its century is disputed.
    iso: str | None
    words: str
    #: The `Format` that reads the text this way. None if it has no year.
    pattern: str | None

    @property
    def certain(self) -> bool:
        return self.iso is not None


def read_time(text: str) -> date | datetime | None:
    """The date or the time that `text` spells, with a zone only if it gives one. None if neither."""
    if iso := iso_time(text):
        with suppress(ValueError):
            return datetime.fromisoformat(iso) if "T" in iso else date.fromisoformat(iso)
    return None


def iso_time(text: str) -> str | None:
    """A day, with its clock if it has one, in ISO 8601."""
    text = text.strip()
    if len(text) > _LONGEST_TEXT or not re.search(_MAY_BE_A_DAY, text):
        return None
    clock = re.search(CLOCK, text)
    day = iso_day(text[: clock.start()] if clock else text, None)
    if day is None or clock is None:
        return day
    written = iso_clock(clock[0])
    return written and f"{day}T{written}"


def iso_day(text: str, order: Order | None) -> str | None:
    readings = day_readings(text)
    reading = readings.get(order) or readings.get(None)
    return reading.iso if reading else None


def iso_clock(text: str) -> str | None:
    """A time of day, with its zone if it has one, as `14:30:00+01:00`."""
    if not (parts := re.fullmatch(CLOCK, text)):
        return None
    hour = int(parts["hour"])
    if parts["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (parts["half"][0] in "pP")
    fraction = f".{parts['fraction']}" if parts["fraction"] else ""
    zone = f"{parts['hours']}:{parts['minutes'] or '00'}" if parts["hours"] else "Z" if parts["utc"] else ""
    return f"{hour:02}:{parts['minute']}:{parts['second'] or '00'}{fraction}{zone}"


def day_readings(text: str) -> Mapping[Order | None, DayReading]:
    """Each order in which `text` is a real day."""
    return _day_readings(text) if len(text) <= _LONGEST_TEXT else {}


# Each batch of a file asks after the same days.
@lru_cache(maxsize=2**15)
def _day_readings(text: str) -> Mapping[Order | None, DayReading]:
    bare = re.sub(_ORDINAL, "", re.sub(_WEEKDAY, "", text))
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z ,./-]{2,30}(?<=\w)", bare) or re.fullmatch(
        r"\d+[., ]\d+", bare
    ):
        return {}
    words = re.findall(_WORD, bare)
    found = {}
    for order, codes in _LAYOUTS.get("".join(map(_shape, words)), {}).items():
        with suppress(ValueError):
            found[order] = _reading(dict(zip(codes, words, strict=True)), _pattern(bare, codes))
    return found


def _shape(word: str) -> str:
    if word.isdigit():
        return {1: "N", 2: "N", 4: "Y"}.get(len(word), "?")
    return "M" if word.lower() in _MONTH_NUMBERS else "?"


def _reading(parts: dict[str, str], pattern: str) -> DayReading:
    month = _MONTH_NUMBERS[parts["b"].lower()] if "b" in parts else int(parts["m"])
    if "y" in parts and len(parts["y"]) != 2:
        raise ValueError("a year has two digits or four")
    short = int(parts.get("y", 0))
    year = int(parts["Y"]) if "Y" in parts else short + (1900 if short >= _DISPUTED_YEARS.stop else 2000)
    day = date(year, month, int(parts.get("d", 1)))
    words = f"{f'{day.day} ' if 'd' in parts else ''}{_MONTHS[month - 1]}"
    if "Y" not in parts and "y" not in parts:
        return DayReading(day, None, f"{words} of an unknown year", None)
    return DayReading(day, None if short in _DISPUTED_YEARS else day.isoformat(), f"{words} {year}", pattern)


def _pattern(text: str, codes: str) -> str:
    """The `strptime` format that reads `text` with its words in the roles of `codes`."""
    roles = iter(codes)
    return re.sub(
        _WORD, lambda word: "%B" if (code := next(roles)) == "b" and len(word[0]) > 4 else f"%{code}", text
    )
