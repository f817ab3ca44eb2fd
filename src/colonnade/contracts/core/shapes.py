"""Recognises the core schemas that a column holds in another shape than they were declared in.

Some are said again more simply, as `int | float` is a `float`. Some are held as text. A dataclass, a
`TypedDict` and a tuple of mixed types are all records: named parts, held as a struct.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from colonnade.contracts.core.schemas import NOT_RULES, Schema
from colonnade.contracts.fields import ValueType
from colonnade.contracts.text_types import text_class, text_types

#: The class of each schema that is held as a list.
CONTAINERS = {"list": None, "tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
RECORDS = ("dataclass", "typed-dict", "named-tuple", "tuple")


def simplified(schema: Schema) -> Schema:
    """A schema that takes the same values, and gives them in one type. It is `schema` if there is none."""
    simpler = _simpler(schema)
    if simpler is None:
        return schema
    return {**simpler, "metadata": simpler.get("metadata", {}) | schema.get("metadata", {})}


def _simpler(schema: Schema) -> Schema | None:
    match schema:
        case {"type": "union", "choices": choices}:
            return _one_for_all([each[0] if isinstance(each, tuple) else each for each in choices])
        case {"python_schema": {"steps": [{"cls": cls}, _]}, "json_schema": items} if (
            cls.__name__ == "Sequence"
        ):
            return {**items, "strict": False}
        case {"type": "tuple", "items_schema": [first, *rest]} if "variadic_item_index" not in schema:
            size = dict.fromkeys(("min_length", "max_length"), 1 + len(rest))
            is_uniform = all(item == first for item in rest)
            return (
                {**schema, "items_schema": [first], "variadic_item_index": 0, **size} if is_uniform else None
            )
        case {"type": "function-after", "function": {"function": function}, "schema": inner}:
            # Pydantic makes a function of a bound or a length where the schema has no place for one.
            is_rule = getattr(getattr(function, "func", None), "__module__", "").startswith(
                "pydantic._internal"
            )
            if (
                is_rule
                and (simpler := simplified(inner)) is not inner
                and simpler["type"] in ("float", "list")
            ):
                return {**simpler, **function.keywords}
    return None


def _one_for_all(choices: list[Schema]) -> Schema | None:
    values = [value for each in choices if each["type"] == "literal" for value in each["expected"]]
    others = {each["type"]: each for each in choices if each["type"] != "literal"}
    rules = [{name: each[name] for name in each.keys() - NOT_RULES} for each in choices]
    if not others:
        return {
            "type": "literal",
            "expected": [value for _, value in dict.fromkeys(zip(map(type, values), values, strict=True))],
        }
    if len(choices) == 2 and others.keys() == {"int", "float"} and rules[0] == rules[1]:
        return others["float"]
    if all(each == {"type": "str"} or each["type"] == "literal" for each in choices):
        return others["str"] if all(type(value) is str for value in values) else None
    return None


def text_class_in(schema: Schema) -> Any:
    """The class of `text_types`, or the subclass of one, that this is pydantic's schema for. Else None."""
    match schema:
        case {"type": "function-wrap", "function": call, "schema": {"type": "url" | "multi-host-url"}}:
            cls = inspect.getclosurevars(call["function"]).nonlocals.get("source")
        case {"type": "function-plain", "function": call}:
            cls = getattr(call["function"], "__self__", None)
        case {"type": "lax-or-strict", "strict_schema": {"python_schema": {"cls": cls}}}:
            pass
        case _:
            return None
    return cls if isinstance(cls, type) and issubclass(cls, tuple(text_types().values())) else None


def text_schema(value_type: ValueType) -> Schema:
    """Pydantic's lax schema for a type that is held as text, with its rules."""
    schema = _class_schema(text_class(value_type))
    if "schema" in schema:
        return {**schema, "schema": {**schema["schema"], **value_type.rules, "strict": False}}
    return {**schema, "strict": False} if schema["type"] == "lax-or-strict" else schema


@cache
def _class_schema(cls: type) -> Schema:
    return dict(TypeAdapter(cls).core_schema)


def parts_of(schema: Schema) -> dict[str, Schema]:
    """The fields of a record or a dict by name, each as a model's field is: a dict with its `schema`."""
    match schema["type"]:
        case "dict":
            return {
                part: {"schema": schema.get(f"{part}s_schema", {"type": "any"})} for part in ("key", "value")
            }
        case "tuple":
            return {f"field_{place}": {"schema": item} for place, item in enumerate(schema["items_schema"])}
        case "typed-dict":
            # A struct has every field, so a key that may be left out is None when it is.
            return {
                name: field if field["required"] or field["schema"]["type"] == "default" else _or_none(field)
                for name, field in schema["fields"].items()
            }
    return {field["name"]: field for field in schema.get("schema", schema)["fields"]}


def _or_none(field: Schema) -> Schema:
    return {**field, "schema": {"type": "default", "schema": field["schema"], "default": None}}


def with_parts(schema: Schema, change: Callable[[str, Schema], Schema]) -> Schema:
    """A copy of a record's or a dict's schema with each part's own schema changed."""
    parts = {
        name: {**part, "schema": change(name, part["schema"])} for name, part in parts_of(schema).items()
    }
    match schema["type"]:
        case "dict":
            return schema | {f"{name}s_schema": part["schema"] for name, part in parts.items()}
        case "tuple":
            return {**schema, "items_schema": [part["schema"] for part in parts.values()]}
        case "dataclass":
            return {**schema, "schema": {**schema["schema"], "fields": list(parts.values())}}
    return {**schema, "fields": parts if schema["type"] == "typed-dict" else list(parts.values())}


def record_values(record: Any, names: Sequence[str]) -> Any:
    """A dataclass's or a tuple's values by name, and anything else as it is."""
    if isinstance(record, tuple | list):
        return dict(zip(names, record, strict=True))
    return (
        {name: getattr(record, name) for name in names} if hasattr(record, "__dataclass_fields__") else record
    )


def record_of(cls: Any, values: Iterable[tuple[str, Any]]) -> Any:
    """A record with these values, which are in the order of its fields. None of its own code runs."""
    if issubclass(cls, dict):
        return dict(values)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [value for _, value in values])
    record = object.__new__(cls)
    for name, value in values:
        object.__setattr__(record, name, value)
    return record
