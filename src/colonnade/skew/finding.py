"""One cause of skew in one field."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["coercion", "unit", "new_category", "missing", "distribution"]

MAX_EXAMPLES = 5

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
    """`share` is the part of the field's values that is affected. Only a `unit` finding has a `factor`."""

    field: str
    kind: Kind
    message: str
    share: float
    examples: tuple[str, ...] = ()
    factor: float | None = None

    @property
    def severity(self) -> float:
        return _HARM[self.kind] * self.share

    def __str__(self) -> str:
        return self.message
