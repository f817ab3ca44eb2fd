"""One cause of skew in one field."""

import re
from dataclasses import dataclass
from typing import Any, Literal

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
    # For a plot to mark: the labels that it is about, or a value from each such bin.
    marked: tuple[str | float, ...] = ()

    @property
    def severity(self) -> float:
        return _HARM[self.kind] * self.share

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
