"""Writes the safe defaults into pydantic's core schema, so that they hold wherever the class is used."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from enum import Enum
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from colonnade.contracts.fields import BOUNDS, INT64_MAX, INT64_MIN, FieldSpec, ValueType
from colonnade.contracts.scalars import Reader, decimal_fitter, plain, reader_for
from colonnade.contracts.schemas import DESCRIPTION, VALIDATORS, Resolve, Schema, around, with_fields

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
        exact: Schema
        if leaf["type"] == "float":
            # Even a strict float takes anything that can become one, such as NumPy's True.
            exact = {"type": "chain", "steps": [{"type": "is-instance", "cls": float}, leaf]}
        elif leaf["type"] in ("int", "bool", "str", "date"):
            exact = {**leaf, "strict": True}
        elif leaf["type"] == "literal" and types[name].kind == "str":
            exact = leaf
        else:
            return guarded
        exact = exact if leaf is inner else {**inner, "schema": exact}
        return {"type": "union", "mode": "left_to_right", "choices": [exact, guarded]}

    return with_fields(schema, gate)


def without_reader(guarded: Schema) -> Schema:
    return guarded["schema"] if _READER in guarded.get("metadata", {}) else guarded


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
        schema = _guard_leaf({"type": "literal", "expected": list(settled.choices)}, settled)
    else:
        schema = _guard_leaf(schema, settled)
    return around("before", plain, {"type": "nullable", "schema": schema}) if settled.nullable else schema


def _guard_field(schema: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    if schema["type"] != "default":
        return _guard_value(schema, value_type, resolve)
    guarded = {**schema, "schema": _guard_value(schema["schema"], value_type, resolve)}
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
        case kind if kind in VALIDATORS:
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
        case "list" | "tuple" if value_type.item:
            return _guard_list(schema, value_type.item, resolve)
    return _guard_leaf(schema, value_type)


def _instance_checker(value_type: ValueType) -> Callable[[Any], Any]:
    """An instance of a class that is no contract was made without the safe defaults."""
    checks = {spec.name: type_checker(spec.type) for spec in value_type.fields if not spec.computed}

    def check(value: Any) -> Any:
        if not isinstance(value, value_type.cls):
            return plain(value)
        return value.model_copy(update={name: fit(getattr(value, name)) for name, fit in checks.items()})

    return check


def _guard_nullable(schema: Schema, inner: Schema) -> Schema:
    if _READER in inner.get("metadata", {}):
        # Every reader turns NaN into None and lets None through, so one call serves both.
        return {**inner, "schema": {**schema, "schema": inner["schema"]}}
    return around("before", plain, {**schema, "schema": inner})


def _guard_list(schema: Schema, item_type: ValueType, resolve: Resolve) -> Schema:
    def of(item: Schema) -> Schema:
        return {**schema, "items_schema": [item] if schema["type"] == "tuple" else item}

    declared = schema["items_schema"][0] if schema["type"] == "tuple" else schema["items_schema"]
    guarded = of(_guard_value(declared, item_type, resolve))
    if schema["type"] == "tuple":
        guarded = _by_input(json={**guarded, "strict": False}, python=guarded)
    if item_type.kind not in ("int", "float") or item_type.choices or not item_type.vectorised:
        return around("before", plain, guarded)
    number = _limited({"type": item_type.kind, **item_type.rules}, item_type)
    return around("wrap", _numbers_reader(of(number), int if item_type.kind == "int" else float), guarded)


def _numbers_reader(unguarded: Schema, number: type) -> Callable[[Any, Reader], Any]:
    """Spares an embedding a Python call for each of its numbers."""
    check, container = (
        SchemaValidator(unguarded).validate_python,
        tuple if unguarded["type"] == "tuple" else list,
    )

    def read(value: Any, validate: Reader) -> Any:
        value = plain(value)
        if type(value) is container and set(map(type, value)) == {number}:
            with suppress(ValidationError):
                return check(value)
        return validate(value)

    return read


def _guard_leaf(schema: Schema, value_type: ValueType) -> Schema:
    if value_type.strict and schema["type"] not in _NATIVE_TO_JSON:
        lax = _guard_leaf({**schema, "strict": False}, replace(value_type, strict=False))
        return _by_input(json=lax, python=_with_reader(schema, value_type))
    return _with_reader(schema, value_type)


def _with_reader(schema: Schema, value_type: ValueType) -> Schema:
    unit = {"x-unit": value_type.unit} if value_type.unit else {}
    # The JSON Schema shows what was declared, without the limits of a column.
    shown = {"pydantic_js_functions": [lambda _, export: export(schema) | unit]}
    leaf = {**_limited(schema, value_type), "metadata": shown}
    if value_type.kind == "decimal":
        leaf = around("after", _only_checking(decimal_fitter(value_type.decimal_places)), leaf)
    read = reader_for(value_type)
    if schema["type"] == "literal":
        read = _by_value(read or plain)
    return {**around("before", read, leaf), "metadata": {_READER: True}} if read else leaf


def _only_checking(convert: Reader) -> Reader:
    def check(value: Any) -> Any:
        convert(value)
        return value

    return check


def _by_value(read: Reader) -> Reader:
    """A class built from a description has a Literal in place of the Enum whose members it may be sent."""
    return lambda value: read(value.value if isinstance(value, Enum) else value)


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


def _by_input(*, json: Schema, python: Schema) -> Schema:
    """JSON has no dates or tuples, and a strict field no longer allows for that once a reader has run."""
    return {"type": "json-or-python", "json_schema": json, "python_schema": python}
