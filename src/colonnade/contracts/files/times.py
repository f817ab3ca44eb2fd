"""Columns of dates and instants, in any ordinary spelling."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from colonnade.contracts.files.days import Order, Reading, readings
from colonnade.contracts.files.votes import Doubt

_CLOCK = (
    r"(?i)(?:\A|T|,? +(?:at )?)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})"
    r"(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?"
    r"\s*(?<half>[ap]\.?m\.?)?\s*(?:(?<utc>Z|UTC|GMT)?(?:(?<hours>[-+][0-9]{2}):?(?<minutes>[0-9]{2})?)?)\z"
)
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_CLOCK = rf"\A{_ISO_DAY}[T ][0-9]{{2}}:[0-9]{{2}}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
_ISO_ZONE = r"(?:Z|[-+](?:[01][0-9]|2[0-3]):?[0-5][0-9])"
INSTANT = pl.Datetime("us", "UTC")
WALL_TIME = pl.Datetime("us")


def iso_dates(cells: pl.Series) -> pl.Series:
    """The cells that are `2024-01-15`, and null for the rest."""
    days = cells.str.to_date("%Y-%m-%d", strict=False, cache=False)
    # Polars also reads "24-01-15", as the year 24.
    plain = (cells.str.len_bytes() == 10) & (days >= date.min)
    return days if plain.all() else days.set(~plain.fill_null(False), None)


def iso_datetimes(cells: pl.Series) -> pl.Series:
    """The ISO 8601 cells that, like the first, have a zone or lack one, and null for the rest."""
    first = cells.drop_nulls().first()
    zoned = isinstance(first, str) and re.search(rf":.*{_ISO_ZONE}\Z", first) is not None
    plain = (
        cells.str.contains(rf"{_ISO_CLOCK}{_ISO_ZONE if zoned else ''}\z")
        & (cells >= "0002")
        & (cells < "9999")
    )
    texts = cells if plain.all() else cells.set(~plain.fill_null(False), None)
    if texts.str.contains(" ", literal=True).any():
        texts = texts.str.replace(" ", "T", literal=True, n=1)
    # The fewer parts a format has, the faster Polars reads it.
    offsets = zoned and not texts.str.ends_with("Z").all()
    fraction = "%.f" if texts.str.contains(".", literal=True).any() else ""
    layout = f"%Y-%m-%dT%H:%M:%S{fraction}{'%#z' if offsets else 'Z' if zoned else ''}"
    times = texts.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    return times.dt.replace_time_zone("UTC" if zoned else None)


@dataclass
class DayVotes:
    """Every distinct day of one column, with the line and the cell where it first comes."""

    seen: dict[str, tuple[int | None, str]] = field(default_factory=dict)

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        found = pl.DataFrame({"day": _day_parts(cells), "line": lines, "cell": cells})
        # A column of free text has no end of distinct values, and few of this shape.
        found = found.filter(pl.col("day").str.contains(r"\A.{0,20}[0-9].{0,20}\z"))
        for day, line, cell in found.unique("day", keep="first", maintain_order=True).iter_rows():
            if day not in self.seen and readings(day):
                self.seen[day] = (line, cell)

    def order(self, *, declarable: bool) -> Order | Doubt:
        """The order that most days fit. `declarable` is whether the column can be given a `Format`."""
        days = {text: readings(text) for text in self.seen}
        open_days = {text: found for text, found in days.items() if "plain" not in found}
        fits = Counter(order for found in open_days.values() for order in found)
        best = fits.most_common(1)[0][0] if fits else "plain"
        rivals = {order for order, count in fits.items() if count == fits[best]}
        rivals |= {order for found in open_days.values() if best not in found for order in found}
        for text, found in days.items():
            options = [reading for order, reading in found.items() if order in rivals or order == "plain"]
            if len({reading.words for reading in options}) > 1 or any(not reading.day for reading in options):
                return self._doubt(text, options, list(found.values()), declarable)
        return best

    def all_fit(self, order: Order) -> bool:
        return all(readings(text).keys() & {order, "plain"} for text in self.seen)

    def _doubt(self, text: str, options: list[Reading], every: list[Reading], declarable: bool) -> Doubt:
        line, cell = self.seen[text]
        shown = list({reading.words: reading for reading in [*options, *every]}.values())[:2]
        words = [reading.words for reading in shown]
        if len(words) == 1:
            words.append(re.sub(r"20(\d\d)\Z", r"19\1", words[0]))
        fix = "write it like 2024-01-15"
        # Python reads a two-digit year up to 68 in this century, so a Format can settle that too.
        patterns = [
            r.pattern + _clock_pattern(cell.removeprefix(text)) for r in shown if "unknown" not in r.words
        ]
        if declarable and patterns:
            formats = " or ".join(f'Format("{pattern}")' for pattern in patterns)
            fix = f"annotate the field with {formats}, or {fix}"
        return Doubt(line, cell, (words[0], words[1]), fix)


def needs_order(cells: pl.Series) -> bool:
    """Whether some cell does not read one way by itself."""
    days = _day_parts(cells).unique().drop_nulls()
    days = days.filter(iso_dates(days).is_null() & days.str.contains("[0-9]"))
    return any(order != "plain" or not found.day for day in days for order, found in readings(day).items())


def respell_times(cells: pl.Series, order: Order) -> pl.Series:
    """Each date or instant in ISO 8601. Other cells are left as they are."""
    days = _day_parts(cells)
    distinct = days.unique().drop_nulls()
    is_iso = iso_dates(distinct).is_not_null() & distinct.str.contains(rf"\A{_ISO_DAY}\z")
    iso = {text: text for text in distinct.filter(is_iso)}
    for text in distinct.filter(~is_iso):
        found = readings(text)
        if (reading := found.get(order) or found.get("plain")) and reading.day:
            iso[text] = reading.day.isoformat()
    day = days.replace_strict(iso, default=None, return_dtype=pl.String)
    if not (days == cells).all():
        day = day.zip_with(days == cells, day + "T" + _clocks(cells))
    return day.fill_null(cells).alias(cells.name)


def respell_clocks(cells: pl.Series) -> pl.Series:
    """Each time of day as `14:30:00`. A spreadsheet keeps one as a time on the last day of 1899."""
    alone = _day_parts(cells).is_in(["", "1899-12-31"])
    return _clocks(cells).zip_with(alone, cells).fill_null(cells).alias(cells.name)


def _day_parts(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_CLOCK, "") if cells.str.contains(":", literal=True).any() else cells


def _clocks(cells: pl.Series) -> pl.Series:
    hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.head(1).str.to_lowercase()
    of_24 = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + (half == "p") * 12)
    offset = pl.concat_str("hours", pl.col("minutes").fill_null("00"), separator=":")
    clock = pl.concat_str(
        pl.concat_str(
            of_24.cast(pl.String).str.zfill(2), "minute", pl.col("second").fill_null("00"), separator=":"
        ),
        ("." + pl.col("fraction")).fill_null(""),
        pl.coalesce(offset, pl.when(pl.col("utc").is_not_null()).then(pl.lit("Z")), pl.lit("")),
    )
    return cells.str.extract_groups(_CLOCK).struct.unnest().select(clock).to_series()


def _clock_pattern(clock: str) -> str:
    """The `strptime` format of the time of day after a date."""
    hour = "%I" if re.search("[ap]m", clock, re.I) else "%H"
    steps = {r"\d+:\d\d": f"{hour}:%M", r":\d\d": ":%S", r"(?<=S[.,])\d+": "%f", r"(?i)[ap]m": "%p"}
    clock = re.sub(r"Z\Z|[-+]\d\d:?\d\d\Z", "%z", clock)
    for written, code in steps.items():
        clock = re.sub(written, code, clock, count=1)
    return clock
