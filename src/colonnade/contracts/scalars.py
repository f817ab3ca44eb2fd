"""The safe defaults for one value: what a contract does to it before pydantic judges it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticCustomError, PydanticKnownError

from colonnade.contracts.column_types import COLUMN_TYPES
from colonnade.contracts.fields import DECIMAL_DIGITS, EPOCH_SECONDS, ValueType, zone_named
from colonnade.contracts.time_text import iso_clock, iso_time

Reader = Callable[[Any], Any]

_DIGITS_ALONE = r"^ *[+-]?[0-9.]+([eE][+-]?[0-9]+)? *$"
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)?)?"
_PLAIN_TYPES = frozenset({int, str, bool, type(None), bytes, date, datetime, time, timedelta, list, dict})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_IF_SINCE_1970 = (
    ', or Format("%s") for seconds since 1970. '
    'Save milliseconds as ISO text instead, as pandas does with date_format="iso"'
)


def plain(value: Any) -> Any:
    """A NumPy or pandas scalar as its Python value, and every spelling of "missing" as None."""
    cls = type(value)
    if cls in _PLAIN_TYPES:
        return value
    if isinstance(value, float):
        return None if value != value else float(value)
    library = cls.__module__.partition(".")[0]
    if library == "numpy" and hasattr(value, "tolist"):
        return _from_numpy(value)
    if library == "pandas":
        return _from_pandas(value)
    return value


def plain_dict(value: Any) -> Any:
    """As `plain`, and a list of pairs as a dict, since that is how Arrow and pandas give a map."""
    value = plain(value)
    if type(value) is list and all(type(pair) is tuple and len(pair) == 2 for pair in value):
        with suppress(TypeError):
            return mapping if len(mapping := dict(value)) == len(value) else value
    return value


def _from_numpy(value: Any) -> Any:
    # In nanoseconds, `tolist` would give a bare integer.
    if value.dtype.kind in "Mm" and not value.dtype.str.endswith("8[D]"):
        value = value.astype(f"{value.dtype.kind}8[us]")
    python = value.tolist()
    return None if isinstance(python, float) and python != python else python


def _from_pandas(value: Any) -> Any:
    match type(value).__name__:
        case "NAType" | "NaTType":
            return None
        case "Timestamp" if 1 <= value.year <= 9999:
            return value.to_pydatetime(warn=False)
        case "Timestamp":
            return value.isoformat()
        case "Timedelta":
            # Nanoseconds are cut toward zero, as Polars cuts them.
            return timedelta(
                value.days, value.seconds, value.microseconds + (value.days < 0 < value.nanoseconds)
            )
    return value


def reader_for(value_type: ValueType) -> Reader | None:
    """What runs before pydantic for this type, or None where pydantic alone is safe."""
    match value_type.kind:
        case "int" | "float" | "decimal" | "timedelta":
            return _number_reader(value_type)
        case "datetime":
            return _instant_reader(value_type)
        case "date" | "time":
            return _time_reader(value_type)
        case "naive":
            return _time_reader(replace(value_type, kind="datetime"))
        case "bool" if value_type.choices:
            return _never_a_number
        case "str" if not value_type.nullable and "coerce_numbers_to_str" not in value_type.rules:
            return None
        case _:
            return plain


def _never_a_number(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise PydanticCustomError("literal_error", "Input should be true or false, not a number")
    return value


def _number_reader(value_type: ValueType) -> Reader:
    kind, unit = value_type.kind, value_type.unit
    usual = int if kind == "float" else COLUMN_TYPES[kind].python
    error_type = "time_delta_type" if kind == "timedelta" else f"{kind}_type"
    if value_type.choices is not None:
        error_type = "enum" if value_type.cls else "literal_error"

    def read(value: Any) -> Any:
        if type(value) is usual:
            return value
        value = plain(value)
        if value is True or value is False:
            raise PydanticCustomError(error_type, "Input should be a number, not true or false")
        return _without_unit(value, unit) if unit and isinstance(value, str) else value

    def read_float(value: Any) -> Any:
        return value if type(value) is float and value == value else read(value)

    def read_near_bounds(value: Any) -> Any:
        value = read_float(value)
        return bounds.get(value, value) if type(value) is float else value

    if bounds := value_type.float32_bounds:
        return read_near_bounds
    return read_float if kind == "float" else read


def _without_unit(text: str, unit: str) -> str:
    text = text.strip()
    sign = text[:1] if text.startswith(("+", "-")) else ""
    rest = text[len(sign) :]
    number = rest.removesuffix(unit) if rest.endswith(unit) else rest.removeprefix(unit)
    return sign + number.strip() if number else text


def _time_reader(value_type: ValueType) -> Reader:
    kind, pattern = value_type.kind, value_type.format
    usual = COLUMN_TYPES[kind].python
    respell, is_iso = iso_clock if kind == "time" else iso_time, re.compile(_ISO).fullmatch
    is_digits = re.compile(_DIGITS_ALONE).match

    def read(value: Any) -> Any:
        if type(value) is usual:
            return value
        if type(value) is not str:
            value = plain(value)
            if isinstance(value, bytes) and not value_type.strict:
                value = value.decode("latin-1")
        if value is None or isinstance(value, date | time):
            return value
        if pattern:
            return _as_formatted(value, pattern, kind)
        if isinstance(value, str) and not is_iso(value) and (iso := respell(value)):
            return iso
        if is_digits(value) if isinstance(value, str) else hasattr(value, "__float__"):
            raise PydanticCustomError(
                f"{kind}_type",
                f"A number is not a {kind}; say how to read it with "
                f'Annotated[{kind}, Format("{"%H%M" if kind == "time" else "%Y%m%d"}")]'
                + ("" if kind == "time" else _IF_SINCE_1970),
            )
        return value

    return read


def _as_formatted(value: Any, pattern: str, kind: str) -> Any:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    try:
        moment = _parse(text, pattern)
    except (ArithmeticError, ValueError):
        # ISO text is what a contract itself writes. It is ambiguous only beside a year-day-month format.
        iso = r"\d\d:\d\d" if kind == "time" else r"\d{4}-\d\d-\d\d"
        if isinstance(value, str) and re.match(iso, value) and not pattern.startswith(("%Y-%d", "%M:")):
            return iso_time(value) or value
        raise PydanticCustomError(
            f"{kind}_parsing", 'Input should be written as "{format}"', {"format": pattern}
        ) from None
    if kind == "time":
        return moment.timetz()
    return moment.date() if kind == "date" and moment.time() == time.min else moment


def _parse(text: str, pattern: str) -> datetime:
    if pattern == EPOCH_SECONDS:
        return _EPOCH + timedelta(seconds=float(text))
    moment = datetime.strptime(text, pattern)
    # With no separators, strptime would guess whether 2024115 is in January or November.
    if text.isdigit() and len(text) != len(moment.replace(year=2024).strftime(pattern)):
        raise ValueError(text)
    return moment


def _instant_reader(value_type: ValueType) -> Reader:
    read_time = _time_reader(value_type)
    parse = _datetime_parser(strict=value_type.strict)
    takes_zoneless = value_type.timezone and "tz_constraint" not in value_type.rules
    zone = zone_named(value_type.timezone) if takes_zoneless and value_type.timezone else None

    placed = _in_own_zone if value_type.keeps_zone else in_utc

    def read(value: Any) -> Any:
        if type(value) is datetime:
            return value if value.tzinfo is UTC else placed(value, zone)
        value = read_time(value)
        return None if value is None else placed(parse(value), zone)

    return read


@cache
def _datetime_parser(*, strict: bool) -> Reader:
    return TypeAdapter(datetime, config={"strict": strict}).validator.validate_python


def _in_own_zone(moment: datetime, zone: tzinfo | None) -> datetime:
    instant = in_utc(moment, zone)
    return instant.astimezone(zone) if moment.utcoffset() is None else moment


def in_utc(moment: datetime, zone: tzinfo | None) -> datetime:
    """The same instant in UTC. A zoneless time is read in `zone`, and never guessed."""
    if moment.utcoffset() is None:
        if zone is None:
            raise PydanticCustomError(
                "timezone_aware",
                "Input has no time zone; add one, or declare the zone to read it in: "
                'class C(Contract, timezone="UTC")',
            )
        moment = moment.replace(tzinfo=zone, fold=0)
        if zone is not UTC and moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise PydanticCustomError(
                "timezone_ambiguous",
                "The clocks of {zone} skipped or repeated this time; give it with its offset",
                {"zone": str(zone)},
            )
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise PydanticCustomError("datetime_range", "Input should be in the years 1 to 9999 in UTC") from None


def decimal_fitter(places: int) -> Callable[[Decimal], Decimal]:
    """Gives a Decimal as a column of this scale holds it, and refuses one that it would change."""
    step = Decimal(1).scaleb(-places)
    exactly = Context(prec=DECIMAL_DIGITS, traps=[Inexact, InvalidOperation])

    def fit(value: Decimal) -> Decimal:
        try:
            return value.quantize(step, context=exactly)
        except Inexact:
            raise PydanticKnownError("decimal_max_places", {"decimal_places": places}) from None
        except InvalidOperation:
            whole_digits = DECIMAL_DIGITS - places
            raise PydanticKnownError("decimal_whole_digits", {"whole_digits": whole_digits}) from None

    return fit
