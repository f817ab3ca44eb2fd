"""Writes the safe defaults into pydantic's core schema, so that they hold wherever the class is used."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from enum import Enum
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from colonnade.contracts.fields import BOUNDS, INT64_MAX, INT64_MIN, FieldSpec, ValueType
from colonnade.contracts.scalars import decimal_fitter, plain, reader_for
from colonnade.contracts.schemas import (
    DESCRIPTION,
    VALIDATORS,
    Resolve,
    Schema,
    around,
    is_enum_value,
    with_fields,
)

_COLUMN_RANGES: dict[str, tuple[Any, Any]] = {
    "int": (INT64_MIN, INT64_MAX),
    "timedelta": (timedelta(microseconds=-INT64_MAX), timedelta(microseconds=INT64_MAX)),
}
_NATIVE_TO_JSON = ("int", "float", "bool", "str")
_READER = "colonnade_reader"


def guard_model(schema: Schema, fields: Iterable[FieldSpec], resolve: Resolve) -> Schema:
    by_name = {spec.name: spec for spec in fields}
    return with_fields(schema, lambda name, declared: _guard_field(declared, by_name[name].type, resolve))


def gated(schema: Schema, fields: Iterable[FieldSpec]) -> Schema:
    """A guarded model in which a value of exactly the right type skips its reader, and so skips Python.

    It gives the same values, but words its errors as a union's, so it is only for accepting records.
    """
    types = {spec.name: spec.type for spec in fields}

    def gate(name: str, guarded: Schema) -> Schema:
        if guarded["type"] == "default":
            return {**guarded, "schema": gate(name, guarded["schema"])}
        if _READER not in guarded.get("metadata", {}) or "allow_inf_nan" in types[name].rules:
            return guarded
        inner = guarded["schema"]
        leaf = inner["schema"] if inner["type"] == "nullable" else inner
        if leaf["type"] == "float":
            # Even a strict float takes anything that can become one, such as NumPy's True.
            exact = {"type": "chain", "steps": [{"type": "is-instance", "cls": float}, leaf]}
        elif leaf["type"] in ("int", "bool", "str", "date"):
            exact = {**leaf, "strict": True}
        else:
            return guarded
        exact = exact if leaf is inner else {**inner, "schema": exact}
        return {"type": "union", "mode": "left_to_right", "choices": [exact, guarded]}

    return with_fields(schema, gate)


def type_checker(value_type: ValueType) -> Callable[[Any], Any]:
    """Checks a value that user code made: a default, or what a validator or a computed field returned."""
    return SchemaValidator(_schema_of(value_type)).validate_python


def _schema_of(value_type: ValueType) -> Schema:
    settled = replace(value_type.settled(), cls=value_type.cls)
    schema: Schema = {"type": settled.kind, **settled.rules}
    if settled.kind == "struct":
        schema = {"type": "is-instance", "cls": settled.cls or object}
    elif value_type.item:
        items = around("before", plain, {**schema, "items_schema": _schema_of(value_type.item)})
        schema = around("after", tuple, items) if settled.cls else items
    elif settled.cls:
        schema = _guard_leaf({"type": "enum", "cls": settled.cls, "members": list(settled.cls)}, settled)
    elif settled.choices:
        schema = around(
            "before",
            _enum_value,
            _guard_leaf({"type": "literal", "expected": list(settled.choices)}, settled),
        )
    else:
        schema = _guard_leaf(schema, settled)
    return around("before", plain, {"type": "nullable", "schema": schema}) if settled.nullable else schema


def _enum_value(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value


def _guard_field(schema: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    if schema["type"] != "default":
        return _guard_value(schema, value_type, resolve)
    guarded = {**schema, "schema": _guard_value(schema["schema"], value_type, resolve)}
    if "default" in schema and not value_type.has_validators:
        return {**guarded, "default": type_checker(value_type)(schema["default"])}
    check = type_checker(value_type)
    if factory := schema.get("default_factory"):
        return {**guarded, "default_factory": lambda *data: check(factory(*data))}
    # With `validate_default`, the default is an input, which only its validators may be able to read.
    with suppress(ValidationError):
        guarded["default"] = check(schema["default"])
    return guarded


def _guard_value(schema: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    guarded = _guard_inside(schema, value_type, resolve)
    if not value_type.validators:
        return guarded
    # A validator sees the same input on both edges, and what it returns must still fit the column.
    return around("after", type_checker(value_type), around("before", plain, guarded))


def _guard_inside(declared: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    schema = {key: value for key, value in resolve(declared).items() if key != "ref"}
    if DESCRIPTION in schema.get("metadata", {}):
        return declared
    match schema["type"]:
        case "nullable":
            return _guard_nullable(schema, _guard_inside(schema["schema"], value_type, resolve))
        case kind if kind in VALIDATORS or is_enum_value(schema):
            return {**schema, "schema": _guard_inside(schema["schema"], value_type, resolve)}
        case "chain":
            first, *rest = schema["steps"]
            return {**schema, "steps": [_guard_inside(first, value_type, resolve), *rest]}
        case "function-plain" | "any":
            return schema
        case "model":
            return around(
                "before", _instance_checker(value_type), guard_model(schema, value_type.fields, resolve)
            )
        case "list" | "tuple":
            return _guard_list(schema, value_type, resolve)
    return _shown_as(declared, _guard_leaf(schema, value_type))


def _instance_checker(value_type: ValueType) -> Callable[[Any], Any]:
    """An instance of a class that is no contract was made without the safe defaults."""
    checks = {spec.name: type_checker(spec.type) for spec in value_type.fields if not spec.computed}

    def check(value: Any) -> Any:
        if not isinstance(value, value_type.cls):
            return plain(value)
        return value.model_copy(update={name: fit(getattr(value, name)) for name, fit in checks.items()})

    return check


def _guard_nullable(schema: Schema, inner: Schema) -> Schema:
    if "json_schema_input_schema" in inner and inner.get("metadata", {}).get(_READER):
        # Every reader turns NaN into None and lets None through, so one call serves both.
        return {**inner, "schema": {**schema, "schema": inner["schema"]}, "json_schema_input_schema": schema}
    return around("before", plain, {**schema, "schema": inner})


def _guard_list(schema: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    item_type = value_type.item
    assert item_type is not None
    if schema["type"] == "tuple":
        items = {**schema, "items_schema": [_guard_value(schema["items_schema"][0], item_type, resolve)]}
    else:
        items = {**schema, "items_schema": _guard_value(schema["items_schema"], item_type, resolve)}
    if (
        item_type.kind not in ("int", "float")
        or item_type.choices
        or item_type.validators
        or item_type.rules.get("allow_inf_nan")
    ):
        return around("before", plain, _strict_for_python(items, value_type))
    number = _limited({"type": item_type.kind, **item_type.rules}, item_type)
    unguarded = {**items, "items_schema": [number] if value_type.cls else number, "strict": value_type.strict}
    check = SchemaValidator(unguarded).validate_python
    usual = {int if item_type.kind == "int" else float}

    def read_numbers(value: Any, guarded: Callable[[Any], Any]) -> Any:
        """Spares an embedding a Python call for each of its numbers."""
        value = plain(value)
        if type(value) in (list, tuple) and set(map(type, value)) == usual:
            with suppress(ValidationError):
                return check(value)
        return guarded(value)

    return around("wrap", read_numbers, _strict_for_python(items, value_type))


def _guard_leaf(schema: Schema, value_type: ValueType) -> Schema:
    leaf = _strict_for_python(_limited(schema, value_type), value_type)
    if value_type.kind == "decimal":
        fit = decimal_fitter(value_type.decimal_places)
        leaf = around("after", lambda value: (fit(value), value)[1], leaf)
    read = reader_for(value_type)
    return {**around("before", read, leaf), "metadata": {_READER: True}} if read else leaf


def _limited(schema: Schema, value_type: ValueType) -> Schema:
    """The schema, refusing what its column cannot hold."""
    rules = value_type.rules
    match schema["type"]:
        case "int" | "timedelta":
            least, most = _COLUMN_RANGES[schema["type"]]
            if max(rules.get("ge", least), rules.get("gt", least)) <= least:
                schema = {**schema, "ge": least}
            if min(rules.get("le", most), rules.get("lt", most)) >= most:
                schema = {**schema, "le": most}
            return schema
        case "float":
            return {**schema, "allow_inf_nan": rules.get("allow_inf_nan", False)}
        case "str":
            # Any rule makes pydantic decode the text, and so refuse half of a surrogate pair.
            return {**schema, "min_length": rules.get("min_length", 0)}
        case "datetime":
            return {**schema, **{bound: rules[bound] for bound in BOUNDS if bound in rules}}
        case "time":
            return {**schema, "tz_constraint": "naive"}
    return schema


def _strict_for_python(schema: Schema, value_type: ValueType) -> Schema:
    """JSON has no dates or tuples, and pydantic no longer allows for that once a reader has run."""
    if not value_type.strict or schema["type"] in _NATIVE_TO_JSON:
        return schema
    return {"type": "json-or-python", "json_schema": {**schema, "strict": False}, "python_schema": schema}


def _shown_as(declared: Schema, guarded: Schema) -> Schema:
    """Keeps the limits of a column out of the JSON Schema."""
    if guarded["type"] == "function-before":
        return {**guarded, "json_schema_input_schema": declared}
    return guarded
