"""Values as a report writes them."""

import json
from datetime import date, timedelta

from colonnade.skew.profile import Role

_EPOCH = date(1970, 1, 1)
_MAX_LABEL_CHARS = 40


def number(value: float, *, digits: int = 12) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded + 0.0:,.12g}"


def measure(value: float, role: Role, *, digits: int = 12) -> str:
    """A value from the histogram of a field in this role."""
    if role != "time":
        return number(value, digits=digits)
    days = min(max(value, (date.min - _EPOCH).days), (date.max - _EPOCH).days)
    return (_EPOCH + timedelta(days=round(days))).isoformat()


def quoted(label: str) -> str:
    """A label in quotes, with whatever cannot be seen (a tab, a no-break space) spelled out."""
    shown = label if len(label) <= _MAX_LABEL_CHARS else label[: _MAX_LABEL_CHARS - 1] + "…"
    text = json.dumps(shown, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
