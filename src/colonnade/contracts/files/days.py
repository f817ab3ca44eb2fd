"""The ways that one day can be written."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Literal

Order = Literal["day first", "month first", "year first", "plain"]

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH_NUMBERS = {
    spelling.lower(): number for number, name in enumerate(MONTHS, 1) for spelling in (name, name[:3])
} | {"sept": 9}
_WEEKDAY = re.compile(r"\A(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]? *", re.I)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b", re.I)
_LONGEST_DAY = 50
_WORD = re.compile(r"[0-9]+|[A-Za-z]+")

# A day's shape has Y for four digits, N for one or two, and M for a month's name.
_LAYOUTS: dict[str, dict[Order, str]] = {
    "YNN": {"plain": "Ymd"},
    "YMN": {"plain": "Ybd"},
    "NMY": {"plain": "dbY"},
    "MNY": {"plain": "bdY"},
    "NMN": {"plain": "dby"},
    "MNN": {"plain": "bdy"},
    "MY": {"plain": "bY"},
    "YM": {"plain": "Yb"},
    "YN": {"plain": "Ym"},
    "NY": {"plain": "mY"},
    "NNY": {"day first": "dmY", "month first": "mdY"},
    "NNN": {"day first": "dmy", "month first": "mdy", "year first": "ymd"},
    "NM": {"day first": "db", "year first": "yb"},
    "MN": {"month first": "bd", "year first": "by"},
}
# POSIX puts these two-digit years in this century, and spreadsheets in the last.
_DISPUTED_YEARS = range(30, 69)


@dataclass(frozen=True)
class Reading:
    """One way to read a day. `day` is None where the text leaves out the year or its century."""

    day: date | None
    words: str
    pattern: str


def readings(text: str) -> Mapping[Order, Reading]:
    """Each order of day, month and year in which `text` is a real day."""
    return _readings(text) if len(text) <= _LONGEST_DAY else {}


# Each batch of a file asks after the same days, once for its survey and again for its values.
@lru_cache(maxsize=2**15)
def _readings(text: str) -> Mapping[Order, Reading]:
    bare = _ORDINAL.sub("", _WEEKDAY.sub("", text))
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z ,./-]{2,30}", bare) or re.fullmatch(r"\d+[.,]\d+", bare):
        return {}
    words = _WORD.findall(bare)
    found = {}
    for order, codes in _LAYOUTS.get("".join(map(_shape, words)), {}).items():
        with suppress(ValueError):
            found[order] = _read(dict(zip(codes, words, strict=True)), _pattern(bare, codes))
    return found


def _shape(word: str) -> str:
    if word.isdigit():
        return {1: "N", 2: "N", 4: "Y"}.get(len(word), "?")
    return "M" if word.lower() in _MONTH_NUMBERS else "?"


def _read(parts: dict[str, str], pattern: str) -> Reading:
    month = _MONTH_NUMBERS[parts["b"].lower()] if "b" in parts else int(parts["m"])
    if "y" in parts and len(parts["y"]) != 2:
        raise ValueError("a year has two digits or four")
    short = int(parts.get("y", 0))
    year = int(parts["Y"]) if "Y" in parts else short + (1900 if short >= _DISPUTED_YEARS.stop else 2000)
    day = date(year, month, int(parts.get("d", 1)))
    words = f"{f'{day.day} ' if 'd' in parts else ''}{MONTHS[month - 1]}"
    if "Y" not in parts and "y" not in parts:
        return Reading(None, f"{words} of an unknown year", pattern)
    return Reading(None if short in _DISPUTED_YEARS else day, f"{words} {year}", pattern)


def _pattern(text: str, codes: str) -> str:
    """The `strptime` format that reads `text` with its words in the roles of `codes`."""
    roles = iter(codes)
    return _WORD.sub(
        lambda word: "%B" if (code := next(roles)) == "b" and len(word[0]) > 4 else f"%{code}", text
    )
