"""The words of an error: its place, its value, and pydantic's message with the fix added."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, cast

from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.rules import RuleInput
from colonnade.contracts.scalars import plain
from colonnade.errors import nearest
from colonnade.phrases import printable

LONGEST_SHOWN = 40
#: How many rows are shown as examples of one problem.
EXAMPLES = 3
#: A number with something that looks like a unit.
_NUMBER_WITH_UNIT = r"^ *[+-]?(?:([$€£¥₹]) *[0-9.,]+|[0-9][0-9.,]* *([%$€£¥₹°a-zA-Z][a-zA-Z/]{0,11})) *$"
_STARTS_AS_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"

# Finding the nearest name is slow, so it is done once a name, and for only so many names of a record.
_nearest = lru_cache(maxsize=256)(nearest)
_MOST_ADVISED = 100
#: Of a record's unknown fields, or a frame's unknown columns, only so many are reported.
MOST_UNKNOWN = 100
#: A record with more keys than this loses most of its unknown ones before it is checked.
MANY_KEYS = 1000
_NUMBER_TYPES = {"int_parsing": "int", "float_parsing": "float", "decimal_parsing": "Decimal"}
_TIME_TYPES = {"date_from_datetime_parsing": "date", "datetime_from_date_parsing": "datetime"}


def advised(problem: Mapping[str, Any], fields: Iterable[FieldSpec]) -> str:
    """The message for one of pydantic's errors."""
    kind, value, message = problem["type"], problem["input"], str(problem["msg"])
    if kind == "extra_forbidden":
        return unknown_name("field", str(problem["loc"][-1]), _fields_at(problem["loc"][:-1], fields))
    if (
        problem["loc"]
        and plain(value) is None
        and (kind.endswith("_type") or kind in ("literal_error", "enum"))
    ):
        return 'A value is required; to allow missing values, add "| None" to the type'
    if not isinstance(value, str):
        return message
    if kind in ("int_type", "float_type", "bool_type"):
        return "Input is text, which a strict field refuses; convert it, or drop strict=True"
    if kind in _NUMBER_TYPES and (match := re.match(_NUMBER_WITH_UNIT, value)):
        unit = match[1] or match[2]
        return (
            f'Input has the unit "{unit}"; convert it or, if that is the field\'s unit, declare '
            f'Annotated[{_NUMBER_TYPES[kind]}, Unit("{unit}")]'
        )
    if kind in _TIME_TYPES and not re.match(_STARTS_AS_ISO, value):
        return (
            "Input should start like 2024-01-15; for another spelling, declare one such as "
            f'Annotated[{_TIME_TYPES[kind]}, Format("%d/%m/%Y")]'
        )
    return message


def unknown_name(what: str, name: str, fields: Iterable[FieldSpec]) -> str:
    columns = tuple(column for spec in fields for column in spec.columns)
    if name in columns:
        return f"This {what} is given twice, under two of its names; keep one"
    match = _nearest(name[:200], columns)
    return f'Unknown {what}; did you mean "{match}"?' if match else f"Unknown {what}; remove it or declare it"


def without_most_unknown(record: dict[Any, Any], fields: Iterable[FieldSpec]) -> dict[Any, Any]:
    """A record that is refused just the same, without an error being made for each of a million keys."""
    known = {name for spec in fields for name in (spec.name, *spec.columns)}
    unknown = islice((key for key in record if key not in known), MOST_UNKNOWN)
    return {key: record[key] for key in (*(name for name in known if name in record), *unknown)}


def _fields_at(place: Iterable[object], fields: Iterable[FieldSpec]) -> Iterable[FieldSpec]:
    for step in place:
        inner = (spec.type.innermost.fields for spec in fields if step in (spec.name, *spec.columns))
        fields = next(inner, fields)
    return fields


def with_advice(error: ValidationError, fields: Iterable[FieldSpec], *, hide_input: bool) -> ValidationError:
    """The same errors, reworded by `advised`. Only a refused record pays for this."""
    problems = error.errors(include_url=False)
    messages = [advised(problem, fields) for problem in problems[:_MOST_ADVISED]]
    messages += [problem["msg"] for problem in problems[_MOST_ADVISED:]]
    if messages == [problem["msg"] for problem in problems]:
        return error
    details = [
        InitErrorDetails(
            type=PydanticCustomError(cast(Any, problem["type"]), cast(Any, message), problem.get("ctx")),
            loc=problem["loc"],
            input=problem["input"],
        )
        for problem, message in zip(problems, messages, strict=True)
    ]
    return ValidationError.from_exception_data(error.title, details, hide_input=hide_input)


def shown(value: Any) -> str:
    """A value for a message: text in quotes, on one line, and short."""
    text = value if isinstance(value, str) else "null" if value is None else str(value)
    start = text[: LONGEST_SHOWN + 1]
    escaped = printable(json.dumps(start, ensure_ascii=False)[1:-1])
    short = escaped if len(escaped) <= LONGEST_SHOWN else escaped[: LONGEST_SHOWN - 3] + "..."
    return f'"{short}"' if isinstance(value, str) else short


def place_of(row: int, line: int | None) -> str:
    return f"row {row}" if line is None else f"line {line}"


def explain(error: ValidationError) -> str:
    """Why a record was refused, one line a problem: the field, the value and the message."""
    lines = []
    for problem in error.errors(include_url=False):
        place = ".".join(map(str, problem["loc"]))
        has_value = place and problem["type"] not in ("missing", "extra_forbidden")
        value = shown(problem["input"]) if has_value else ""
        if isinstance(read := problem["input"], RuleInput):
            value = ", ".join(f"{name}={shown(each)}" for name, each in read.items())
        parts = (place, value, problem["msg"])
        lines.append(": ".join(part for part in parts if part))
    return "\n".join(lines)
