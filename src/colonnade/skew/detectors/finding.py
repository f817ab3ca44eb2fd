"""What a detector takes and gives, and how its messages write values."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from os.path import commonprefix
from typing import Any, Literal

from colonnade.contracts import FieldSpec
from colonnade.phrases import printable
from colonnade.skew.detectors.significance import Significance
from colonnade.skew.profile.profiles import FieldProfile, Role
from colonnade.theme import number

Kind = Literal["coercion", "unit", "new_category", "missing", "distribution"]

MAX_EXAMPLES = 5
_EPOCH = datetime(1970, 1, 1)
_HOUR = 1 / 24
_MOST_DIGITS = 12
_MAX_LABEL_CHARS = 40

# The harm done to one row: a wrong value is worse than an absent or shifted one, and a coerced one is right.
_HARM: dict[Kind, float] = {
    "unit": 100,
    "new_category": 10,
    "missing": 10,
    "distribution": 1,
    "coercion": 0.01,
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause of skew in one field.

    `share` is the part of the field's values that is affected. Only a `unit` finding has a `factor`.
    """

    field: str
    kind: Kind
    message: str
    share: float
    examples: tuple[str, ...] = ()
    factor: float | None = None
    # For a plot to mark: the labels that it is about, or a value from each such bin.
    marked: tuple[str | float, ...] = ()

    @property
    def severity(self) -> float:
        return _HARM[self.kind] * self.share

    @property
    def is_grave(self) -> bool:
        """Whether values are wrong or lost, and have not only shifted or come in another type."""
        return _HARM[self.kind] > 1

    @property
    def further_examples(self) -> list[str]:
        """The examples that say more than the message does."""
        if self.kind == "new_category" and len(self.examples) == 1:
            return []
        said = f" {self.message} "
        return [each for each in self.examples if not re.search(rf" {re.escape(each)}[,?]? ", said)]

    def to_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("field", "kind", "message", "share")}
        return facts | {"examples": list(self.examples), "factor": self.factor}

    def __repr__(self) -> str:
        return f"<Finding {self.kind}: {self.message}>"

    def __str__(self) -> str:
        return self.message


@dataclass(kw_only=True)
class FieldComparison:
    """What a detector is given: one field, in training and now.

    A detector that explains some values replaces `before` and `now` with profiles that lack them, so that
    later ones see the rest.
    """

    spec: FieldSpec
    before: FieldProfile
    now: FieldProfile
    test: Significance
    # The field's table, if more lookups in it find nothing than did in training.
    failing_table: str | None

    def has_values(self, *roles: Role) -> bool:
        """Whether the field has one of these roles, and values on both sides."""
        return self.before.role in roles and bool(self.before.present and self.now.present)


def measure(value: float, role: Role, *, digits: int = 12) -> str:
    """A value from the histogram of a field in this role."""
    if role != "time":
        return number(value, digits=digits)
    # The middle of a date's bin may lie a little before its midnight.
    return moment(value + _HOUR)[:10]


def measures(values: Sequence[float], role: Role, *, digits: int) -> list[str]:
    """Labels for values that stand side by side, with as many more digits as it takes to tell them apart."""
    for more in range(digits, _MOST_DIGITS + 1):
        labels = [measure(value, role, digits=more) for value in values]
        if len(set(labels)) == len(labels):
            return labels
    return list(map(moment, values)) if role == "time" else labels


def moment(days: float) -> str:
    """Days since 1970, as "2024-01-15 09:30"."""
    days = min(max(days, (datetime.min - _EPOCH).days), (datetime.max - _EPOCH).days)
    return (_EPOCH + timedelta(days=days)).isoformat(" ", "minutes")


def quoted(label: str, beside: Iterable[str] = ()) -> str:
    """A label in quotes, with whatever cannot be seen (a tab, a no-break space) spelled out."""
    return printable(json.dumps(shortened(label, beside), ensure_ascii=False))


def shortened(label: str, beside: Iterable[str]) -> str:
    """A long label's start, and the part that tells it from the labels `beside` it."""
    if len(label) <= _MAX_LABEL_CHARS:
        return label
    shared = max((len(commonprefix([label, other])) for other in beside if other != label), default=0)  # noqa: RUF071
    if shared < _MAX_LABEL_CHARS - 8:
        return label[: _MAX_LABEL_CHARS - 1] + "…"
    start = shared - 12
    return f"{label[:14]}…{label[start : start + 24]}{'…' * (start + 24 < len(label))}"
