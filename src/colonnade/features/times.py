"""Instants as whole microseconds since 1970 in UTC, which compare exactly in Python, NumPy and Parquet."""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from colonnade.contracts.time_text import read_time
from colonnade.errors import UsageError
from colonnade.features.errors import FutureTimeError
from colonnade.phrases import counted

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
DAY_US = 86_400_000_000
LATEST_US = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
EARLIEST_US = (datetime.min.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
MAX_AHEAD_US = 5 * 60_000_000

Moment = datetime | date | str


def from_seconds(time_s: float) -> int:
    # The fraction is rounded alone, as `datetime.fromtimestamp` does, so that both name one microsecond.
    whole_s = int(time_s)
    return whole_s * 1_000_000 + round((time_s - whole_s) * 1e6)


def to_us(moment: date, timezone: str | None = None) -> int:
    """An aware datetime, or the start of a day in a zone, which by default is UTC."""
    if isinstance(moment, datetime):
        return (moment - EPOCH) // MICROSECOND
    return from_local((moment - EPOCH.date()).days * DAY_US, timezone)


@lru_cache(maxsize=4096)
def from_local(local_us: int, timezone: str | None) -> int:
    """When a zone's clocks first show a time. One that they skip is read with the offset from before."""
    if timezone is None:
        return local_us
    local = to_datetime(min(max(local_us, EARLIEST_US), LATEST_US)).replace(tzinfo=ZoneInfo(timezone))
    return local_us - (local.utcoffset() or timedelta(0)) // MICROSECOND


def day_end_us(day_us: int, timezone: str | None) -> int:
    """The last microsecond of a day in a zone, which is where a date lies in a window.

    The day is given as its midnight in UTC.
    """
    return from_local(day_us + DAY_US, timezone) - 1


def day_of(time_us: int, timezone: str | None) -> date:
    moment = to_datetime(max(time_us, EARLIEST_US + DAY_US))
    return (moment.astimezone(ZoneInfo(timezone)) if timezone else moment).date()


def to_datetime(time_us: int) -> datetime:
    return EPOCH + timedelta(microseconds=time_us)


def given_us(moment: object, *, argument: str, timezone: str | None, now_us: int) -> int:
    """A time that a caller passed: a date, a datetime, or either as ISO text."""
    if isinstance(moment, str):
        moment = read_time(moment) or moment
    # pandas' NaT is a datetime that does not equal itself.
    if not isinstance(moment, date) or moment != moment:
        raise UsageError(
            f"{argument}: {moment!r} is not a time; give one like 2024-01-31 or 2024-01-31T09:30:00Z"
        )
    if isinstance(moment, datetime) and moment.utcoffset() is None:
        moment = _in_zone(moment, timezone, argument)
    return not_ahead(to_us(moment, timezone), now_us, place=argument)


def not_ahead(time_us: int, now_us: int, *, place: str) -> int:
    if time_us > now_us + MAX_AHEAD_US:
        raise FutureTimeError(f"{place}: {show_time(time_us)} {ahead_of(now_us)}")
    return time_us


def ahead_of(now_us: int) -> str:
    clock = show_time(now_us - now_us % 1_000_000)
    return f"is more than five minutes ahead of the clock ({clock}); check its time zone and its unit"


def show_time(time_us: int) -> str:
    return to_datetime(time_us).isoformat().replace("+00:00", "Z")


def show_span(span: timedelta) -> str:
    """A duration in the largest unit that divides it: "90 days", "36 hours"."""
    for unit, size_s in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        count, rest = divmod(span, timedelta(seconds=size_s))
        if count and not rest:
            return counted(count, unit)
    return f"{span.total_seconds():,.6f}".rstrip("0").rstrip(".") + " s"


def _in_zone(moment: datetime, timezone: str | None, argument: str) -> datetime:
    if timezone is not None:
        first, second = (moment.replace(tzinfo=ZoneInfo(timezone), fold=fold) for fold in (0, 1))
        if first.utcoffset() == second.utcoffset():
            return first
    problem = "has no time zone" if timezone is None else f"falls in a change of the clocks in {timezone}"
    raise UsageError(f"{argument}: {moment} {problem}; give its offset, as in {moment.isoformat()}Z")
