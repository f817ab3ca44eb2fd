"""Checking a request's records against a contract, and naming each bad value by its row and field."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from colonnade.contracts import Contract
from colonnade.contracts.json_spelling import NotBase64, as_json, record_reader
from colonnade.errors import ColonnadeError, UsageError
from colonnade.serving.metrics import Metrics

MAX_BAD_VALUES = 1000
SHOWN_CHARACTERS = 200
MESSAGE_CHARACTERS = 1000

# The JSON types that mean a sender has changed, when they come for a field of this kind.
_COERCED_TYPES = {"int": (str, float), "float": (str,), "bool": (str, int, float)}


@dataclass(frozen=True)
class BadValue:
    """A refused value. `row` counts from 0, and is null outside any row; `field` is null for a whole row."""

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


class BadRequestError(ColonnadeError):
    """A request of `rows` records, with bad `values`. `rejections` has the labels under which each counts."""

    def __init__(
        self, values: Sequence[BadValue], rejections: Sequence[tuple[str, str, str]] = (), *, rows: int = 1
    ) -> None:
        more = f"; and {len(values) - 1:,} more" if len(values) > 1 else ""
        # A misspelt field is also a missing one, and the misspelling is the cause.
        unknown = (each for each in values if (each.row, each.type) == (values[0].row, "extra_forbidden"))
        super().__init__(f"{next(unknown, values[0])}{more}")
        self.values = values
        self.rejections = rejections
        self.rows = rows

    def __reduce__(self) -> tuple[Any, ...]:
        return BadRequestError, (self.values,), vars(self)


class RequestChecker:
    """Checks records as JSON spells them. The metrics count under `source`: a table, feature set or model."""

    def __init__(
        self,
        contract: type[Contract],
        source: str,
        metrics: Metrics,
        *,
        validate: Callable[[Any], Contract] | None = None,
    ) -> None:
        fields = contract.describe().fields
        self.contract = contract
        self._validate = validate or contract.model_validate
        self._source = source
        self._metrics = metrics
        self._read = record_reader(fields)
        self._field_names = {name: spec.name for spec in fields for name in (spec.name, *spec.aliases)}
        self._coerced = {
            (name, sent)
            for spec in fields
            for name in (spec.name, *spec.aliases)
            for sent in _COERCED_TYPES.get(spec.kind, ())
            if spec.unit is None or sent is not str
        }

    def check(self, records: Sequence[Any]) -> list[Contract]:
        """An instance for each record, or an error with every bad value."""
        decoded = list(map(self._read, records)) if self._read else records
        try:
            instances = list(map(self._validate, decoded))
        except ValidationError:
            raise self.error(
                bad_values_among(decoded, self._validate, field=None), rows=len(records)
            ) from None
        for record in records:
            if isinstance(record, dict):
                sent = zip(record, map(type, record.values()), strict=True)
                for name, _ in self._coerced.intersection(sent):
                    self._metrics.coercions(self._source, self._field_names[name]).inc()
        return instances

    def decoded(self, record: Any) -> Any:
        """The record, unchecked, with base64 and JSON's other stand-ins read."""
        return self._read(record) if self._read else record

    def error(self, values: Sequence[BadValue], *, rows: int = 1) -> BadRequestError:
        values = values[:MAX_BAD_VALUES]
        rejections = [
            (self._source, self._field_names.get((each.field or "").partition(".")[0], ""), each.type)
            for each in values
        ]
        return BadRequestError(values, rejections, rows=rows)


def parse_json(body: bytes) -> Any:
    """The body's value. `NaN` is let through, since Python sends it and a contract reads it as missing."""
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise UsageError(f"the body is not valid JSON in UTF-8: {error}") from None


def bad_values_in(error: ValidationError, *, row: int | None) -> list[BadValue]:
    """Pydantic's errors for one record."""
    return [
        BadValue(
            row=row,
            field=_shortened(".".join(map(str, detail["loc"]))) or None,
            type=detail["type"],
            value=None if detail["type"] == "missing" else _shortened(detail["input"]),
            message="Input should be base64"
            if isinstance(detail["input"], NotBase64)
            else detail["msg"][:MESSAGE_CHARACTERS],
        )
        for detail in error.errors(include_url=False, include_context=False)[:MAX_BAD_VALUES]
    ]


def bad_values_among(
    items: Iterable[Any], check: Callable[[Any], object], *, field: str | None
) -> list[BadValue]:
    """What `check` finds wrong with each item. `field` is blamed for an error that names none."""
    values: list[BadValue] = []
    for row, item in enumerate(items):
        try:
            check(item)
        except ValidationError as error:
            values += bad_values_in(error, row=row)
        except UsageError as error:
            values.append(BadValue(row, field, "invalid", _shortened(item), _shortened(str(error))))
        if len(values) >= MAX_BAD_VALUES:
            break
    return values[:MAX_BAD_VALUES]


def _shortened(value: Any) -> Any:
    if isinstance(value, str):
        # Half of a surrogate pair has no spelling in UTF-8.
        text = value = value[: SHOWN_CHARACTERS + 1].encode(errors="backslashreplace").decode()
    else:
        text = as_json(value).decode()
    return value if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."
