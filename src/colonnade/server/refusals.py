"""How the server says no: one shape for every refusal."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from colonnade.contracts.json_spelling import NotBase64, as_json
from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.features import ContractChangeError, KeyNotFoundError, TableNotFoundError

MAX_PROBLEMS = 1000
SHOWN_CHARACTERS = 200
MESSAGE_CHARACTERS = 1000

logger = logging.getLogger("colonnade.server")

_STATUSES = (
    (TableNotFoundError, 404),
    (KeyNotFoundError, 404),
    (ContractChangeError, 409),
    (PersistenceError, 503),
    (ColonnadeError, 422),
)


@dataclass(frozen=True)
class Problem:
    """One bad value. `row` counts from 0, and is null outside any row; `field` is null for a whole row."""

    row: int | None
    field: str | None
    type: str
    value: Any
    message: str

    def __str__(self) -> str:
        parts = [None if self.row is None else f"row {self.row}", self.field]
        place = ", ".join(filter(None, parts)) or "the body"
        got = "" if self.type == "missing" else f" (got {as_json(self.value).decode()})"
        return f"{place}: {self.message}{got}"


class Refusal(ColonnadeError):
    """A request that gets an error status, a message and, for bad data, each problem."""

    def __init__(
        self,
        message: str,
        status: int = 422,
        *,
        problems: Sequence[Problem] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.problems = problems
        self.headers = headers
        #: The source, field and type of each problem, for the metrics to count if this is sent.
        self.rejections: Sequence[tuple[str, str, str]] = ()

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "Refusal":
        more = f"; {len(problems) - 1:,} more under errors" if len(problems) > 1 else ""
        # A misspelt field is also a missing one, and the misspelling is the cause.
        unknown = (each for each in problems if (each.row, each.type) == (problems[0].row, "extra_forbidden"))
        return cls(f"{next(unknown, problems[0])}{more}", problems=problems)

    def body(self) -> bytes:
        return as_json({"error": str(self), "errors": self.problems})


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return Refusal(str(error), status)
    logger.error("a request failed", exc_info=error)
    return Refusal(f"the server failed with {type(error).__name__}; its log has the traceback", 500)


def problems_in(error: ValidationError, *, row: int | None) -> list[Problem]:
    """Pydantic's errors for one record."""
    return [
        Problem(
            row=row,
            field=_shortened(".".join(map(str, detail["loc"]))) or None,
            type=detail["type"],
            value=None if detail["type"] == "missing" else _shortened(detail["input"]),
            message="Input should be base64"
            if isinstance(detail["input"], NotBase64)
            else detail["msg"][:MESSAGE_CHARACTERS],
        )
        for detail in error.errors(include_url=False, include_context=False)[:MAX_PROBLEMS]
    ]


def problems_among(
    items: Iterable[Any], check: Callable[[Any], object], *, field: str | None
) -> list[Problem]:
    """What `check` finds wrong with each item. `field` is blamed for an error that names none."""
    problems: list[Problem] = []
    for row, item in enumerate(items):
        try:
            check(item)
        except ValidationError as error:
            problems += problems_in(error, row=row)
        except UsageError as error:
            problems.append(Problem(row, field, "invalid", _shortened(item), _shortened(str(error))))
        if len(problems) >= MAX_PROBLEMS:
            break
    return problems[:MAX_PROBLEMS]


def _shortened(value: Any) -> Any:
    text = value if isinstance(value, str) else as_json(value).decode()
    return value if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."
