"""The limits on keys, names, values and times. Each is checked at the write, so no read can fail on one."""

import math
import reprlib
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from typing import TypeAlias

from colonnade.errors import UsageError
from colonnade.store.errors import InvalidTTLError

Value: TypeAlias = bool | int | float | str | bytes | date | datetime | None
Duration: TypeAlias = float | timedelta

# A key this long still lies wholly inside one checksummed page of the database file.
MAX_KEY_BYTES = 900
MAX_NAME_BYTES = 255
MAX_VALUE_BYTES = 16 * 2**20
MAX_ROW_BYTES = 64 * 2**20

_ALWAYS_FIT = frozenset({type(None), bool, float, date})


def checked_key(key: object) -> str:
    if type(key) is str and key.isascii() and len(key) <= MAX_KEY_BYTES:
        return key
    return _checked_text(key, "row key", MAX_KEY_BYTES)


def checked_name(name: object, what: str = "column name") -> str:
    if type(name) is str and name.isascii() and len(name) <= MAX_NAME_BYTES:
        return name
    return _checked_text(name, what, MAX_NAME_BYTES)


def checked_value(value: object, name: str) -> Value:
    """`value` as it will be read back."""
    if type(value) in _ALWAYS_FIT:
        return value  # type: ignore[return-value]
    if type(value) is int:
        if -(2**63) <= value < 2**63:
            return value
        raise UsageError(f'column "{name}": the int needs more than 64 bits; store it as text')
    if type(value) is str:
        if value.isascii() and len(value) <= MAX_VALUE_BYTES:
            return value
        return _checked_text(value, f'column "{name}": the text', MAX_VALUE_BYTES)
    if type(value) is bytes:
        if len(value) <= MAX_VALUE_BYTES:
            return value
        raise _too_long(f'column "{name}": the value', len(value), MAX_VALUE_BYTES)
    if isinstance(value, datetime):
        return _checked_datetime(value, name)
    if (plain := _from_numpy(value)) is not value:
        return checked_value(plain, name)
    raise UsageError(
        f'column "{name}": cannot store the {type(value).__name__} {reprlib.repr(value)}; '
        "use None, bool, int, float, str, bytes, date or a datetime with a time zone"
    )


def checked_row(packed: bytes, key: str) -> bytes:
    if len(packed) > MAX_ROW_BYTES:
        raise _too_long(f'row "{key}" with this change', len(packed), MAX_ROW_BYTES)
    return packed


def checked_timestamp(timestamp: object) -> float:
    timestamp_s = _number(timestamp)
    if not math.isfinite(timestamp_s):
        raise UsageError(
            f"timestamp {reprlib.repr(timestamp)} is not a finite number; give seconds, as time.time() does"
        )
    return timestamp_s


def checked_ttl(ttl: object) -> float:
    ttl_s = seconds(ttl)
    if not 0 < ttl_s < math.inf:
        raise InvalidTTLError(
            f"ttl {reprlib.repr(ttl)} is not a positive, finite duration; "
            "give seconds or a timedelta, or no ttl to keep the cell for ever"
        )
    return ttl_s


def checked_grace(grace: object) -> float:
    grace_s = seconds(grace)
    if not grace_s >= 0:
        raise UsageError(
            f"grace {reprlib.repr(grace)} is not a duration; give seconds from 0, or a timedelta"
        )
    return grace_s


def seconds(duration: object) -> float:
    """A number or a timedelta as seconds, and NaN for anything else."""
    return duration.total_seconds() if isinstance(duration, timedelta) else _number(duration)


def _number(value: object) -> float:
    value = _from_numpy(value)
    if type(value) is float or (type(value) is int and abs(value) <= sys.float_info.max):
        return float(value)
    return math.nan


def _from_numpy(value: object) -> object:
    numpy = sys.modules.get("numpy")
    # NumPy's times are left out: at nanoseconds, their Python value is a bare int.
    if (
        numpy
        and isinstance(value, numpy.generic)
        and value.dtype.kind in "biufSU"
        and value.dtype.char != "g"
    ):
        return value.item()
    return value


def _checked_text(text: object, what: str, limit_bytes: int) -> str:
    if type(text) is not str:
        if not isinstance(text, str):
            raise UsageError(f"{what} {reprlib.repr(text)} is {type(text).__name__}, not text; pass a str")
        text = str.__str__(text)
    try:
        size_bytes = len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise UsageError(
            f"{what} {reprlib.repr(text)} is not valid Unicode; remove its lone surrogate"
        ) from None
    if size_bytes > limit_bytes:
        raise _too_long(f"{what} {reprlib.repr(text)}", size_bytes, limit_bytes)
    return text


def _too_long(what: str, size_bytes: int, limit_bytes: int) -> UsageError:
    return UsageError(f"{what} has {size_bytes:,} bytes; shorten it to {limit_bytes:,} or fewer")


def _checked_datetime(value: datetime, name: str) -> datetime:
    if type(value) is datetime and value.tzinfo is UTC:
        return value
    offset = None if value.tzinfo is None else value.utcoffset()
    if offset is None:
        raise UsageError(f'column "{name}": {value} has no time zone; give it one, such as tzinfo=UTC')
    if getattr(value, "nanosecond", 0):
        raise UsageError(f'column "{name}": {value} has nanoseconds; round it to microseconds')
    if offset.microseconds:
        raise UsageError(f'column "{name}": the offset of {value} is not whole seconds; convert it to UTC')
    fixed = datetime.combine(value.date(), value.time(), timezone(offset))
    try:
        fixed.astimezone(UTC)
    except OverflowError:
        raise UsageError(f'column "{name}": in UTC, {value} is outside the years 1 to 9999') from None
    return fixed
