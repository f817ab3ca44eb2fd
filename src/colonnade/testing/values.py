"""Hypothesis strategies for the values of one type, drawn from its rules."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from functools import partial
from typing import Any, Literal

from hypothesis import strategies as st

from colonnade.contracts import BOUNDS, FieldSpec, ValueType
from colonnade.contracts.fields import DECIMAL_DIGITS, INT64_MAX
from colonnade.contracts.text_types import made_up_text
from colonnade.errors import UsageError

_TICK = timedelta(microseconds=1)
_DAY = timedelta(days=1)
_PAST, _FUTURE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_USUALLY = 8
#: For each kind of time: its origin, its tick, and its least and greatest values.
_TIME_LINES: dict[str, tuple[Any, Any, Any, Any]] = {
    "date": (_EPOCH.date(), _DAY, date.min, date.max),
    "datetime": (_EPOCH, _TICK, datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)),
    "naive": (_EPOCH.replace(tzinfo=None), _TICK, datetime.min, datetime.max),
    "time": (_EPOCH, _TICK, _EPOCH, _EPOCH + _DAY - _TICK),
    "timedelta": (timedelta(), _TICK, -INT64_MAX * _TICK, INT64_MAX * _TICK),
}


def values_of(value_type: ValueType) -> st.SearchStrategy[Any]:
    """Python values that meet the type's rules, or mostly do where a pattern meets a length."""
    values = _present(value_type)
    return st.none() | values if value_type.nullable else values


def input_key(spec: FieldSpec) -> str:
    """The key under which a record gives this field."""
    for source in spec.sources or [(spec.name,)]:
        if len(source) == 1:
            return str(source[0])
    raise UsageError(f"{spec.name} is read only through an AliasPath; let it be given by name as well")


def _present(value_type: ValueType) -> st.SearchStrategy[Any]:
    rules = value_type.rules
    if value_type.choices:
        return st.sampled_from(list(value_type.cls or value_type.choices))
    if value_type.item:
        items = st.lists(values_of(value_type.item), **_sizes(rules), unique=value_type.form == "set")
        return items.map(value_type.cls or list)
    match value_type.kind:
        case "dict":
            return st.dictionaries(*(values_of(spec.type) for spec in value_type.fields), **_sizes(rules))
        case "str" if value_type.form:
            return st.integers(0, 2**32 - 1).map(partial(made_up_text, value_type))
        case "struct":
            given = [spec for spec in value_type.fields if not spec.computed]
            return st.fixed_dictionaries({input_key(spec): values_of(spec.type) for spec in given})
        case "bool":
            return st.booleans()
        case "str":
            return _texts(rules)
        case "bytes":
            return st.binary(**_sizes(rules))
        case "uuid":
            return st.uuids(version=rules.get("version", 4))
        case "int":
            return _multiples(rules, 1, *value_type.int_range).map(int)
        case "float":
            return _floats(rules, 32 if value_type.form else 64)
        case "decimal":
            return _decimals(value_type)
    return _times(value_type.kind, rules)


def _sizes(rules: Mapping[str, Any]) -> dict[str, Any]:
    least = rules.get("min_length", 0)
    return {"min_size": least, "max_size": rules.get("max_length", least + _LONGEST_USUALLY)}


def _texts(rules: Mapping[str, Any]) -> st.SearchStrategy[str]:
    alphabet = st.characters(codec="ascii" if "ascii_only" in rules else "utf-8")
    if "pattern" not in rules:
        return st.text(alphabet, **_sizes(rules))
    try:
        # The ASCII classes are those on which Python's and pydantic's patterns agree.
        pattern = re.compile(rules["pattern"], re.ASCII)
    except re.error:
        raise UsageError(
            f"cannot draw text for the pattern {rules['pattern']}; give that field's strategy in fields="
        ) from None
    return st.from_regex(pattern, fullmatch=True, alphabet=alphabet) | st.from_regex(
        pattern, alphabet=alphabet
    )


def _multiples(rules: Mapping[str, Any], step: Any, least: Any, most: Any) -> st.SearchStrategy[Fraction]:
    """Exact multiples of `multiple_of`, or else of `step`, within the bounds."""
    step = Fraction(str(rules.get("multiple_of", step)))
    low, high = math.ceil(Fraction(least) / step), math.floor(Fraction(most) / step)
    for name in rules.keys() & set(BOUNDS):
        steps = Fraction(min(max(rules[name], least - 1), most + 1)) / step
        if name in ("gt", "ge"):
            low = max(low, math.floor(steps) + 1 if name == "gt" else math.ceil(steps))
        else:
            high = min(high, math.ceil(steps) - 1 if name == "lt" else math.floor(steps))
    return st.integers(low, high).map(lambda count: count * step)


def _floats(rules: Mapping[str, Any], width: Literal[32, 64]) -> st.SearchStrategy[float]:
    if "multiple_of" in rules:
        # Far from zero, a float is too coarse to be a multiple of anything small.
        reach = abs(rules.get("ge", rules.get("gt", rules.get("le", rules.get("lt", 0)))))
        reach += 1e6 * rules["multiple_of"]
        return _multiples(rules, None, -reach, reach).map(float)
    return st.floats(
        rules.get("gt", rules.get("ge")),
        rules.get("lt", rules.get("le")),
        exclude_min="gt" in rules,
        exclude_max="lt" in rules,
        allow_nan=False,
        allow_infinity=False,
        width=width,
    )


def _decimals(value_type: ValueType) -> st.SearchStrategy[Decimal]:
    rules, digits = value_type.rules, value_type.rules.get("max_digits", DECIMAL_DIGITS)
    places = rules.get("decimal_places", min(digits // 2, value_type.decimal_places))
    # Python's own arithmetic on a Decimal keeps 28 digits.
    most = Fraction(10 ** min(digits, 28) - 1, 10**places)
    numbers = _multiples(rules, Fraction(1, 10**places), -most, most)
    # At its column's scale, so that a validator sees the same digits in a record and in a frame.
    scale, digits_held = Decimal(1).scaleb(-value_type.decimal_places), Context(prec=2 * DECIMAL_DIGITS)
    return numbers.map(lambda n: digits_held.quantize(Decimal(n.numerator) / n.denominator, scale))


def _times(kind: str, rules: Mapping[str, Any]) -> st.SearchStrategy[Any]:
    """Each kind is drawn as a count of ticks from its origin."""
    origin, tick, least, most = _TIME_LINES[kind]

    def ticks(moment: Any) -> int:
        if isinstance(moment, time):
            moment = datetime.combine(_EPOCH, moment, UTC)
        elif kind == "date" and isinstance(moment, datetime):
            moment = moment.date()
        elif kind == "naive":
            moment = moment.replace(tzinfo=None)
        return int((moment - origin) // tick)

    bounds = {name: ticks(rules[name]) for name in rules.keys() & {*BOUNDS, "multiple_of"}}
    least = _FUTURE if rules.get("now_op") == "future" else least
    most = _PAST if rules.get("now_op") == "past" else most
    moments = _multiples(bounds, 1, ticks(least), ticks(most)).map(lambda count: origin + int(count) * tick)
    return moments.map(datetime.time) if kind == "time" else moments
