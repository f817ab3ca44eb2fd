"""Lengths of time as people type them: "90s", "15m", "1h", "7d"."""

import re
from contextlib import suppress
from datetime import timedelta

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SPAN = re.compile(rf"([0-9]{{1,12}}|[0-9]{{0,12}}\.[0-9]{{1,6}}) ?({'|'.join(_UNITS)})")


def read_span(text: str) -> timedelta | None:
    """None if the text is not a span."""
    if match := _SPAN.fullmatch(text.strip()):
        with suppress(OverflowError):
            return timedelta(**{_UNITS[match[2]]: float(match[1])})
    return None
